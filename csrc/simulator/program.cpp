#include "simulator/program.h"

#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <utility>

#include "base/arithmetic.h"
#include "kernel_ir/printer.h"
#include "kernel_ir/roles.h"
#include "simulator/simulator.h"
#include "simulator/tiles.h"

namespace fusewright::sim {
namespace {

template <Cell (*function)(Cell, Cell, Cell)>
void mapRow(Cell* out, size_t count, Row a, Row b, Row c) {
  for (size_t i = 0; i < count; ++i) out[i] = function(a[i], b[i], c[i]);
}

// Idle threads compute indices too, so overflow must be harmless.
Cell multiplyAdd(Cell a, Cell b, Cell c) {
  return static_cast<Cell>(static_cast<uint64_t>(a) * b + c);
}
Cell quotient(Cell a, Cell b, Cell /*c*/) { return floorDiv(a, b); }
Cell modulo(Cell a, Cell b, Cell /*c*/) { return floorMod(a, b); }
Cell lesser(Cell a, Cell b, Cell /*c*/) { return std::min(a, b); }
Cell greater(Cell a, Cell b, Cell /*c*/) { return std::max(a, b); }
Cell andZero(Cell mask, Cell value, Cell /*c*/) { return mask & Cell{value == 0}; }
Cell andNonNegative(Cell mask, Cell value, Cell /*c*/) { return mask & Cell{value >= 0}; }
Cell select(Cell mask, Cell a, Cell b) { return mask != 0 ? a : b; }

// An index or a mask, with the innermost scope whose variable it depends on. It is computed in that
// scope, and so not again in the loops within.
struct Index {
  Slot slot;
  size_t depth = 0;
};

struct Scope {
  std::vector<Step> steps;
  std::vector<Expr> cached;  // the expressions that lose their meaning when it ends
};

class Compiler {
 public:
  Compiler(const kir::Kernel& kernel, const Arguments& arguments, const Bindings& bindings,
           const kir::LaunchConfig& config)
      : kernel_(kernel),
        arguments_(arguments),
        bindings_(bindings),
        threads_(kernel.roles.empty() ? config.threads() : kernel.threadsOfShape().offset()),
        has_allocate_(kernel.buffers.size()) {}

  Program run() && {
    kir::forEachStmt(kernel_.body, [&](const kir::Stmt& stmt) {
      if (const auto* allocate = stmt.as<kir::Allocate>()) has_allocate_[allocate->buffer] = true;
    });
    scopes_.resize(1);  // the launch's; the next is the block's
    for (ParallelType type : kLaunchTypes) {
      const Slot slot = program_.launch_indices[type] = newSlot(isThread(type));
      indices_[kir::launchIndex(type)] = {slot, isThread(type) ? 0U : 1U};
    }
    everyone_ = mask_ = constant(1);
    program_.roles.resize(std::max<size_t>(kernel_.roles.size(), 1));
    std::vector<std::vector<Step>> steps;
    for (size_t number = 0; number < program_.roles.size(); ++number) {
      role_ = &program_.roles[number];
      *role_ = {kernel_.body, 0, threads_};
      if (!kernel_.roles.empty()) {
        *role_ = {kir::bodyOf(kernel_, number),
                  static_cast<size_t>(kernel_.roles[number].first_warp * kWarpSize),
                  static_cast<size_t>(kernel_.roles[number].warps * kWarpSize)};
      }
      scopes_.resize(2);
      compileNested(role_->body);
      steps.push_back(closeScope());
    }
    for (size_t number = 0; number < steps.size(); ++number) {
      program_.roles[number].begin = scopes_[0].steps.size();
      emitAll(steps[number]);
      program_.roles[number].end = scopes_[0].steps.size();
    }
    program_.steps = std::move(scopes_[0].steps);
    return std::move(program_);
  }

 private:
  using Values = absl::flat_hash_map<const kir::ValueNode*, Slot>;

  Slot newSlot(bool per_thread) {
    const Slot slot{program_.cell_count, per_thread ? 1U : 0U};
    program_.cell_count += per_thread ? threads_ : 1;
    return slot;
  }

  // A row that lasts until the statement's end.
  Slot temporary() {
    if (temporaries_in_use_ == temporaries_.size()) temporaries_.push_back(newSlot(true));
    return temporaries_[temporaries_in_use_++];
  }

  Index constant(Cell value) {
    return {program_.constants.emplace_back(newSlot(false), value).first};
  }

  void emit(const Step& step) { scopes_.back().steps.push_back(step); }
  void emitAll(const std::vector<Step>& steps) {
    scopes_.back().steps.insert(scopes_.back().steps.end(), steps.begin(), steps.end());
  }

  std::vector<Step> closeScope() {
    Scope scope = std::move(scopes_.back());
    scopes_.pop_back();
    for (const Expr& expr : scope.cached) indices_.erase(expr);
    return std::move(scope.steps);
  }

  // Until the innermost scope ends.
  void bind(const Expr& symbol, Slot slot) {
    const bool is_new = indices_.emplace(symbol, Index{slot, scopes_.size() - 1}).second;
    FW_ASSERT(is_new, "the index ", symbol, " is bound twice");
    scopes_.back().cached.push_back(symbol);
  }

  template <Cell (*function)(Cell, Cell, Cell)>
  Index derive(Index a, Index b, Index c = {}) {
    const Index result{newSlot(a.slot.stride + b.slot.stride + c.slot.stride > 0),
                       std::max({a.depth, b.depth, c.depth})};
    scopes_[result.depth].steps.emplace_back(
        Compute{mapRow<function>, result.slot, a.slot, b.slot, c.slot});
    return result;
  }

  Index compileIndex(const Expr& expr) {
    if (const auto known = indices_.find(expr); known != indices_.end()) return known->second;
    const Index result = expr.varies() ? compileVarying(expr) : constant(evaluate(expr, bindings_));
    indices_.emplace(expr, result);
    scopes_[result.depth].cached.push_back(expr);
    return result;
  }

  Index compileVarying(const Expr& expr) {
    const auto operand = [&](size_t i) { return compileIndex(expr.operands()[i]); };
    switch (expr.kind()) {
      case Expr::Kind::FloorDiv: return derive<quotient>(operand(0), operand(1));
      case Expr::Kind::Mod: return derive<modulo>(operand(0), operand(1));
      case Expr::Kind::Min: return derive<lesser>(operand(0), operand(1));
      case Expr::Kind::Max: return derive<greater>(operand(0), operand(1));
      case Expr::Kind::Sum: return compileSum(expr);
      case Expr::Kind::Product: {
        Index product = operand(0);
        for (size_t i = 1; i < expr.operands().size(); ++i) {
          product = derive<multiplyAdd>(product, operand(i), compileIndex(0));
        }
        return product;
      }
      default: FW_BUG("the index ", expr, " is used outside the statement that defines it");
    }
  }

  // Outer terms are added first, so that inner loops repeat only their own.
  Index compileSum(const Expr& expr) {
    std::vector<std::pair<Index, int64_t>> terms;
    for (const Expr::Term& term : expr.terms()) {
      terms.emplace_back(compileIndex(term.monomial), term.coefficient);
    }
    std::ranges::sort(terms, {}, [](const auto& term) { return term.first.depth; });
    Index total = constant(expr.offset());
    for (const auto& [monomial, coefficient] : terms) {
      total = derive<multiplyAdd>(monomial, constant(coefficient), total);
    }
    return total;
  }

  Index narrow(Index mask, const Guard& guard) {
    for (const Condition& condition : guard) {
      const Index slack = compileIndex(condition.slack);
      mask = condition.is_equality ? derive<andZero>(mask, slack)
                                   : derive<andNonNegative>(mask, slack);
    }
    return mask;
  }

  void checkDeclared(kir::BufferId buffer) const {
    if (kernel_.buffers[buffer].memory != MemoryType::Local) return;
    for (kir::BufferId needed : {kernel_.hostOf(buffer), buffer}) {
      const bool exempt = kernel_.buffers[needed].alias && !has_allocate_[needed];
      if (exempt || std::ranges::find(declared_, needed) != declared_.end()) continue;
      throw SimulatorError(
          SimulatorError::Kind::OutOfBounds,
          str("`", toString(*stmt_, kernel_), "` uses ", kernel_.buffers[buffer].name,
              " outside the scope that allocates ", kernel_.buffers[needed].name));
    }
  }

  void transfer(const kir::Access& access, int element, Slot value, Index mask, bool writes) {
    checkDeclared(access.buffer);
    const auto site = static_cast<SiteId>(program_.sites.size());
    const auto* assign = stmt_->as<kir::Assign>();
    const bool scatters = writes && assign != nullptr && !kir::storeGuardOf(*assign).empty();
    program_.sites.push_back({stmt_, access.buffer, writes, scatters,
                              scatters ? kir::combinerOf(*assign) : std::nullopt});
    Transfer step{site, value, compileIndex(access.index).slot, mask.slot, element, access.width};
    if (access.block) step.block = compileIndex(*access.block).slot;
    const auto* product = stmt_->as<kir::Mma>();
    if (writes && assign != nullptr && assign->is_async) step.wait = Transfer::Wait::Copies;
    if (product != nullptr && product->by_warpgroup &&
        kernel_.buffers[access.buffer].memory == MemoryType::Shared)
      step.wait = Transfer::Wait::Products;
    if (const auto* copy = stmt_->as<kir::BulkCopy>(); copy != nullptr && writes) {
      step.wait = Transfer::Wait::Mbarrier;
      step.signal = byteOf(copy->signal.value_or(kir::Access{}));
    }
    program_.uses_async_proxy |= step.takesAsyncProxy();
    step.is_unaligned = access.is_unaligned;
    emit(step);
  }

  Slot load(const kir::Access& access, int element, Index mask) {
    const Slot value = temporary();
    transfer(access, element, value, mask, false);
    return value;
  }

  // A product reads a fragment in the registers of other lanes.
  Slot fromItsLane(const kir::Access& access, Slot own) {
    const auto* product = stmt_->as<kir::Mma>();
    if (product == nullptr || !product->a.is_fragment || access.buffer != product->a.origin.buffer)
      return own;
    const Slot received = temporary();
    emit(Exchange{stmt_, received, own, mask_.slot, 0,
                  compileIndex(laneHoldingFragment(kernel_)).slot});
    return received;
  }

  Slot compute(RowFunction function, Slot a, Slot b, Slot c) {
    const Slot out = a.stride + b.stride + c.stride > 0 ? temporary() : newSlot(false);
    emit(Compute{function, out, a, b, c});
    return out;
  }

  Slot compileNode(const kir::ValueNode& node, int element, const Values& values) {
    using Kind = kir::ValueNode::Kind;
    const auto operand = [&](size_t i) {
      return i < node.operands.size() ? values.at(node.operands[i].get()) : Slot{};
    };
    switch (node.kind) {
      case Kind::Constant: return constant(cellOf(node.constant, node.dtype)).slot;
      case Kind::Parameter:
        return constant(cellOf(arguments_.at(node.input).number(), node.dtype)).slot;
      case Kind::Index: return compileIndex(node.index).slot;
      case Kind::Load:
        FW_ASSERT(node.dtype == kernel_.buffers[node.access.buffer].dtype,
                  "a load of the wrong type in ", toString(*stmt_, kernel_));
        return fromItsLane(node.access, load(node.access, node.access.width > 1 ? element : 0,
                                             narrow(mask_, node.guard)));
      case Kind::Cast:
        return compute(castFunction(node.operands[0]->dtype, node.dtype), operand(0), {}, {});
      case Kind::Apply:
        return compute(opcodeFunction(node.opcode, node.operands.back()->dtype), operand(0),
                       operand(1), operand(2));
      case Kind::Choose:
        return compute(mapRow<select>, narrow(everyone_, node.guard).slot, operand(0), operand(1));
    }
    FW_BUG("unknown kind of value");
  }

  // Adds the nodes that `values` lacks.
  void compileValues(const std::vector<kir::Value>& roots, int element, Values& values) {
    for (const kir::ValueNode* node : kir::nodesOf(roots)) {
      if (values.contains(node)) continue;
      const Slot slot = compileNode(*node, element, values);
      values.emplace(node, slot);
    }
  }

  void compileStmt(const kir::Assign& assign) {
    scopes_.emplace_back();
    std::vector<Values> elements(assign.targets.at(0).width);
    for (const kir::Lookup& lookup : assign.lookups) {
      compileValues({lookup.value}, 0, elements[0]);
      const Slot checked = temporary();
      emit(CheckIndex{checked, elements[0].at(lookup.value.get()), compileIndex(lookup.extent).slot,
                      narrow(mask_, lookup.guard).slot, lookup.fault, lookup.skipped});
      bind(lookup.symbol, checked);
    }
    for (int element = 0; element < std::ssize(elements); ++element) {
      compileValues(assign.values, element, elements[element]);
    }
    const Index stores = narrow(mask_, kir::storeGuardOf(assign));
    for (size_t i = 0; i < assign.targets.size(); ++i) {
      const kir::Access& target = assign.targets[i];
      FW_ASSERT(assign.values.at(i)->dtype == kernel_.buffers[target.buffer].dtype,
                "a store of the wrong type in ", toString(*stmt_, kernel_));
      for (int element = 0; element < target.width; ++element) {
        transfer(target, element, elements.at(element).at(assign.values[i].get()), stores, true);
      }
    }
    emitAll(closeScope());
  }

  void compileStmt(const kir::Shuffle& shuffle) {
    FW_ASSERT(shuffle.lane_mask >= 0 && shuffle.lane_mask < kWarpSize);
    FW_ASSERT(shuffle.source.width == 1 && shuffle.target.width == 1);
    const Slot source = load(shuffle.source, 0, mask_);
    const Slot received = temporary();
    emit(Exchange{stmt_, received, source, mask_.slot, shuffle.lane_mask,
                  shuffle.lane ? std::optional(compileIndex(*shuffle.lane).slot) : std::nullopt});
    transfer(shuffle.target, 0, received, mask_, true);
  }

  void compileStmt(const kir::UniformIndex& uniform) {
    const Slot value = newSlot(false);
    emit(
        TakeUniform{stmt_, value, load(uniform.source, 0, mask_), compileIndex(uniform.most).slot});
    bind(uniform.symbol, value);
  }

  void compileStmt(const kir::Sync& sync) {
    if (sync.has_proxy_fence) emit(ProxyFence{});
    emit(Barrier{stmt_, mask_.slot, sync.scope,
                 sync.has_arrived ? Barrier::Half::Wait : Barrier::Half::Both,
                 !std::has_single_bit(sync.roles)});
  }
  void compileStmt(const kir::Arrive& arrive) {
    emit(Barrier{stmt_, mask_.slot, arrive.scope, Barrier::Half::Arrival});
  }

  Slot byteOf(const kir::Access& access) {
    const kir::Buffer& buffer = kernel_.buffers[access.buffer];
    return compileIndex(buffer.offset.value_or(0) + access.index * sizeOf(buffer.dtype)).slot;
  }

  // The tile statements run as the scalar programs that define them.
  void compileStmt(const kir::Mma& product) {
    emit(
        Exchange{stmt_, temporary(), mask_.slot, mask_.slot, 0});  // only to see the warp converged
    if (product.by_warpgroup) emit(IssueProduct{stmt_, product.total.buffer});
    compileBuilt(asScalars(kernel_, product));
  }

  void compileStmt(const kir::BulkCopy& copy) {
    FW_ASSERT(copy.signal.has_value(), "a bulk copy has no mbarrier");
    if (copy.has_proxy_fence) emit(ProxyFence{});
    compileBuilt(asScalars(kernel_, copy, static_cast<int64_t>(role_->threads)));
    const kir::Access signal = copy.signal.value_or(kir::Access{});
    load(signal, 0, mask_);
    emit(MbarrierStep{stmt_, MbarrierStep::Action::Arrive, byteOf(signal), constant(1).slot,
                      /*by_issuer=*/true});
  }

  // Reports name the statement that it stands for.
  void compileBuilt(const kir::Stmt& built) {
    is_built_ = true;
    std::visit([&](const auto& node) { compileStmt(node); }, built.node);
    is_built_ = false;
  }

  void compileStmt(const kir::MmaSync& sync) { emit(&sync); }

  void compileStmt(const kir::Mbarrier& mbarrier) {
    if (mbarrier.arrives) {
      if (mbarrier.has_proxy_fence) emit(ProxyFence{});
      load(mbarrier.at, 0, mask_);
      return emit(MbarrierStep{
          stmt_, MbarrierStep::Action::Arrive, byteOf(mbarrier.at),
          constant(static_cast<Cell>(role_->threads) / (mbarrier.by_warp ? kWarpSize : 1)).slot});
    }
    if (mbarrier.waits()) {
      load(mbarrier.at, 0, mask_);
      return emit(MbarrierStep{stmt_, MbarrierStep::Action::Wait, byteOf(mbarrier.at),
                               compileIndex(mbarrier.parity).slot, mbarrier.by_issuer});
    }
    Guard is_first;
    for (const ParallelType type : kThreadTypes)
      addTo(is_first, equalTo(kir::launchIndex(type), 0));
    for (int64_t i = 0; i < kernel_.buffers[mbarrier.at.buffer].elements.offset(); ++i) {
      transfer({mbarrier.at.buffer, i}, 0, constant(0).slot, narrow(mask_, is_first), true);
      emit(MbarrierStep{
          stmt_,
          mbarrier.invalidates ? MbarrierStep::Action::Invalidate : MbarrierStep::Action::SetUp,
          byteOf({mbarrier.at.buffer, i}), constant(mbarrier.arrivals).slot});
    }
    if (!mbarrier.invalidates) emit(ProxyFence{});
  }

  void compileStmt(const kir::AwaitCopies& wait) { emit(wait); }
  void compileStmt(const kir::ClusterStart& start) { emit(start); }
  void compileStmt(kir::AwaitPredecessor /*wait*/) { emit(PredecessorWait{mask_.slot}); }

  void compileStmt(const kir::Allocate& allocate) {
    if (kernel_.buffers[allocate.buffer].memory != MemoryType::Local) return;
    declared_.push_back(allocate.buffer);
    emit(Forget{allocate.buffer});
  }

  static void compileStmt(const kir::Collective& /*collective*/) {
    FW_BUG("a collective must be expanded before the kernel runs");
  }

  void compileStmt(const kir::If& branch) {
    const Index taken = narrow(mask_, branch.guard);
    compileBranch(taken, branch.body);
    if (!branch.otherwise.empty()) compileBranch(derive<andZero>(mask_, taken), branch.otherwise);
  }

  void compileBranch(Index mask, const kir::Body& body) {
    const Index outer_mask = std::exchange(mask_, mask);
    scopes_.emplace_back();
    compileNested(body);
    const std::vector<Step> steps = closeScope();
    emit(Branch{mask.slot, steps.size()});
    emitAll(steps);
    mask_ = outer_mask;
  }

  void compileStmt(const kir::For& loop) {
    if (loop.isTrivial()) return compileTrivialLoop(loop);
    const Slot extent = compileIndex(loop.extent).slot;
    FW_ASSERT(extent.stride == 0, "the extent ", loop.extent, " differs between threads");
    const Slot index = newSlot(false);
    scopes_.emplace_back();
    bind(loop.index, index);
    compileNested(loop.body);
    const std::vector<Step> steps = closeScope();
    emit(LoopStart{index, extent, steps.size()});
    emitAll(steps);
    emit(LoopEnd{index, extent, steps.size()});
  }

  void compileTrivialLoop(const kir::For& loop) {
    const Expr value = isLaunch(loop.type) ? kir::launchIndex(loop.type) : Expr(0);
    scopes_.emplace_back();
    if (loop.index != value) bind(loop.index, compileIndex(value).slot);
    compileBody(loop.body);
    emitAll(closeScope());
  }

  // A body whose register arrays end with it.
  void compileNested(const kir::Body& body) {
    const size_t declared_outside = declared_.size();
    compileBody(body);
    declared_.resize(declared_outside);
  }

  void compileBody(const kir::Body& body) {
    for (const kir::Stmt& stmt : body) {
      if (!is_built_) stmt_ = &stmt;
      temporaries_in_use_ = 0;
      std::visit([&](const auto& node) { compileStmt(node); }, stmt.node);
    }
  }

  const kir::Kernel& kernel_;
  const Arguments& arguments_;
  const Bindings& bindings_;
  const size_t threads_;

  Program program_;
  Program::Role* role_ = nullptr;
  std::vector<Scope> scopes_;
  absl::flat_hash_map<Expr, Index, std::hash<Expr>> indices_;
  std::vector<Slot> temporaries_;
  size_t temporaries_in_use_ = 0;
  std::vector<bool> has_allocate_;       // by buffer
  std::vector<kir::BufferId> declared_;  // the register buffers in scope
  const kir::Stmt* stmt_ = nullptr;
  bool is_built_ = false;
  Index everyone_;
  Index mask_;  // the threads that run the current statement
};

}  // namespace

Program compile(const kir::Kernel& kernel, const Arguments& arguments, const Bindings& bindings,
                const kir::LaunchConfig& config) {
  return Compiler(kernel, arguments, bindings, config).run();
}

}  // namespace fusewright::sim
