#include "device_lower/pass/tensor_cores.h"

#include <algorithm>
#include <span>
#include <utility>

#include "base/error.h"
#include "device_lower/analysis/lanes.h"
#include "machine/machine.h"

namespace fusewright {
namespace {

bool isMmaLoop(const kir::For* loop) {
  return loop != nullptr &&
         (loop->type == ParallelType::Mma || loop->type == ParallelType::GroupMma);
}

class ProductMatcher {
 public:
  ProductMatcher(const kir::Kernel& kernel, PassContext& context, const kir::For& outermost,
                 const Facts& facts)
      : kernel_(kernel), context_(context), facts_(facts) {
    for (const kir::For* loop = &outermost; isMmaLoop(loop);
         loop = loop->body.size() == 1 ? loop->body[0].as<kir::For>() : nullptr)
      loops_.push_back(loop);
    kir::forEachStmt(loops_.back()->body, [&](const kir::Stmt& stmt) {
      if (update_ == nullptr) update_ = stmt.as<kir::Assign>();
    });
  }

  // Only whole blocks may be left out.
  Guard guard() const {
    const kir::Body& body = loops_.back()->body;
    const auto* branch = body[0].as<kir::If>();
    require(
        body.size() == 1 &&
            (branch == nullptr
                 ? body[0].as<kir::Assign>() != nullptr
                 : branch->body.size() == 1 && branch->body[0].as<kir::Assign>() != nullptr &&
                       std::ranges::none_of(branch->guard, kir::variesInBlock, &Condition::slack)),
        "its tile has a guard; pad the operands to whole tiles");
    return branch == nullptr ? Guard{} : branch->guard;
  }

  kir::Mma match() const {
    const kir::ValueNode& sum = *update_->values[0];
    require(sum.kind == kir::ValueNode::Kind::Apply && sum.opcode == Opcode::Fma &&
                sum.dtype == DataType::Float &&
                sum.operands[2]->kind == kir::ValueNode::Kind::Load &&
                sum.operands[2]->access == update_->targets[0] &&
                kernel_.buffers[update_->targets[0].buffer].memory == MemoryType::Local,
            "it is not a float sum of products in registers");
    require(kernel_.launch[ParallelType::TIDx] == kWarpSize || hasLaneGroups(),
            "TIDx must have extent 32, or else 4 with a TIDy of 8");
    const auto endsWith = [&](size_t from_end, int64_t extent) {
      return loops_[loops_.size() - from_end]->extent == extent;
    };
    require(loops_.size() >= 3 && endsWith(1, kWarpMma.k) && endsWith(2, 2) && endsWith(3, 2),
            "its innermost axes must have extents 2, 2 and 16");

    const kir::Access a = factor(*sum.operands[0], /*may_be_fragment=*/true);
    const kir::Access b = factor(*sum.operands[1], /*may_be_fragment=*/false);
    require(kernel_.buffers[a.buffer].dtype == kernel_.buffers[b.buffer].dtype,
            "its operands differ in type");
    kir::Mma product{.total = totals(), .by_warpgroup = loops_[0]->type == ParallelType::GroupMma};
    // The loops ahead of those three go first over the rows of a, and then over those of b.
    const auto tiles = std::span(loops_).first(loops_.size() - 3);
    const size_t count =
        std::ranges::find_if(tiles,
                             [&](const kir::For* loop) { return b.index.contains(loop->index); }) -
        tiles.begin();
    std::vector<const kir::For*> a_loops(tiles.begin(),
                                         tiles.begin() + static_cast<ptrdiff_t>(count));
    a_loops.push_back(loops_[loops_.size() - 3]);
    const Expr& x = kir::launchIndex(ParallelType::TIDx);
    const Expr g = hasLaneGroups() ? kir::launchIndex(ParallelType::TIDy) : floorDiv(x, 4);
    const Expr t = hasLaneGroups() ? x : floorMod(x, 4);
    const Expr& e = loops_[loops_.size() - 2]->index;
    if (hasLaneGroups()) product.lane = 4 * g + t;
    product.a = kernel_.buffers[a.buffer].memory == MemoryType::Local
                    ? fragmentOf(a, a_loops)
                    : matrixOf(a, a_loops, {{g, 1}});
    product.b = matrixOf(b, tiles.subspan(count), {{e, 1}, {t, 2}});
    for (const kir::Matrix* matrix : {&product.a, &product.b}) {
      const std::vector<int64_t>& groups = matrix->groups;
      require(groups.size() % 2 == 0 || (groups.size() == 1 && !product.by_warpgroup),
              "it needs an even number of groups of 8 columns");
      for (size_t i = 0; i + 1 < groups.size(); i += 2)
        require(groups[i + 1] - groups[i] == groups[1] - groups[0],
                "its groups of 8 do not come in like pairs");
    }
    if (product.by_warpgroup) describeForWarpgroup(product);
    return product;
  }

 private:
  void require(bool holds, const char* why) const {
    if (!holds)
      throw ScheduleError(str(describe(kernel_.buffers[update_->targets[0].buffer]),
                              " cannot use tensor cores: ", why,
                              ". tiledMatmul makes a schedule that can"));
  }

  // Whether a warp is 8 groups of 4 lanes, rather than one row of 32.
  bool hasLaneGroups() const {
    return kernel_.launch[ParallelType::TIDx] == 4 && kernel_.launch[ParallelType::TIDy] == 8;
  }

  kir::Access factor(const kir::ValueNode& cast, bool may_be_fragment) const {
    const kir::ValueNode& load = cast.kind == kir::ValueNode::Kind::Cast ? *cast.operands[0] : cast;
    require(load.kind == kir::ValueNode::Kind::Load && load.guard.empty() && isHalfType(load.dtype),
            "its operands must be half or bfloat16, and stored rather than folded");
    const MemoryType memory = kernel_.buffers[load.access.buffer].memory;
    require(memory == MemoryType::Shared || (memory == MemoryType::Local && may_be_fragment),
            "its operands must be in shared memory, or the first in registers");
    return load.access;
  }

  // Takes the term in `atom` out of `index`, and gives its coefficient.
  int64_t takeSlope(Expr& index, const Expr& atom) const {
    const auto [slope, rest] = divideTerms(index, atom);
    require(slope.asConstant().has_value(), "an operand's layout is not linear in the tile");
    index = rest;
    return slope.offset();
  }

  void requireOutsideTile(const Expr& origin) const {
    require(!origin.contains(kir::launchIndex(ParallelType::TIDx)) &&
                !(hasLaneGroups() && origin.contains(kir::launchIndex(ParallelType::TIDy))) &&
                std::ranges::none_of(
                    loops_, [&](const kir::For* loop) { return origin.contains(loop->index); }),
            "its lanes do not hold the elements that the hardware's do");
  }

  kir::Access totals() const {
    kir::Access total = update_->targets[0];
    for (size_t i = loops_.size() - 1; i-- > 0;) {
      require(loops_[i]->extent == 1 || takeSlope(total.index, loops_[i]->index) == total.width,
              "its registers are not in the order of its axes");
      total.width *= static_cast<int>(loops_[i]->extent.offset());
    }
    requireOutsideTile(total.index);
    return total;
  }

  // Takes the last of the tile's terms out of `index`, and gives the start of each group.
  std::vector<int64_t> takeGroups(Expr& index, std::span<const kir::For* const> group_loops) const {
    std::vector<int64_t> groups = {0};
    for (const kir::For* loop : group_loops) {
      const int64_t step = loop->extent == 1 ? 0 : takeSlope(index, loop->index);
      for (const int64_t start : std::exchange(groups, {})) {
        for (int64_t i = 0; i < loop->extent.offset(); ++i) groups.push_back(start + i * step);
      }
    }
    requireOutsideTile(index);
    return groups;
  }

  // The front stage has checked which lane holds each element. This is about its registers.
  kir::Matrix fragmentOf(kir::Access access, std::span<const kir::For* const> group_loops) const {
    const Expr& k = loops_.back()->index;
    const bool has_pairs = takeSlope(access.index, floorMod(k, 2)) == 1;
    kir::Matrix matrix{.is_fragment = true};
    matrix.pitch = takeSlope(access.index, floorDiv(k, 8));
    matrix.groups = takeGroups(access.index, group_loops);
    const auto isEven = [](int64_t offset) { return offset % 2 == 0; };
    require(has_pairs && isEven(matrix.pitch) && std::ranges::all_of(matrix.groups, isEven) &&
                floorMod(access.index, 2) == 0,
            "an operand in registers must have each pair along k as its innermost axis");
    matrix.origin = std::move(access);
    return matrix;
  }

  // The row within a group is the sum of the `row` atoms, each times its weight.
  kir::Matrix matrixOf(kir::Access access, std::span<const kir::For* const> group_loops,
                       const std::vector<std::pair<Expr, int64_t>>& row) const {
    const int64_t k_step = takeSlope(access.index, loops_.back()->index);
    const int64_t row_step = takeSlope(access.index, row[0].first);
    for (const auto& [atom, weight] : std::span(row).subspan(1))
      require(takeSlope(access.index, atom) == weight * row_step,
              "its lanes do not hold the elements that the hardware's do");
    kir::Matrix matrix{.is_along_k = k_step == 1, .pitch = k_step == 1 ? row_step : k_step};
    matrix.groups = takeGroups(access.index, group_loops);
    const auto isAligned = [](int64_t offset) { return offset % 8 == 0; };
    require((k_step == 1 || row_step == 1) && isAligned(matrix.pitch) &&
                std::ranges::all_of(matrix.groups, isAligned) &&
                demandMultiple(access.index, 8, context_.assumptions, "use tensor cores"),
            "an operand is not made of aligned lines of 16 bytes");
    matrix.origin = std::move(access);
    return matrix;
  }

  // Four warps name their operands by a start and two strides, so the layouts must be regular.
  void describeForWarpgroup(kir::Mma& product) const {
    const ParallelType warps = hasLaneGroups() ? ParallelType::TIDz : ParallelType::TIDy;
    const Expr& warp = kir::launchIndex(warps);
    require(machineOf(context_.options.target).has_group_mma, "GroupMma needs sm_90; use Mma");
    require(floorMod(kernel_.launch[warps], kGroupMma.warps) == 0 && product.a.groups.size() == 2 &&
                std::ssize(product.b.groups) <= kGroupMma.n / kWarpMma.n,
            "four warps along TIDy take 64 rows and at most 256 columns");
    if (!product.a.is_fragment) product.warp_stride = takeSlope(product.a.origin.index, warp);
    require((product.a.is_fragment || product.warp_stride == 2 * product.a.groups[1]) &&
                !product.a.origin.index.contains(warp) && !product.b.origin.index.contains(warp),
            "each of four warps must take the next 16 rows");
    const Expr group = facts_.simplify(floorDiv(warp, kGroupMma.warps));
    product.a.origin.index =
        product.a.origin.index + group * (kGroupMma.warps * product.warp_stride);
    for (const kir::Matrix* matrix : {&product.a, &product.b}) {
      if (matrix->is_fragment) continue;
      const int64_t pitch = matrix->pitch;
      require(2 * pitch == kernel_.buffers[matrix->origin.buffer].swizzle &&
                  (matrix->is_along_k || pitch == 64),
              "an operand's rows must be as long as its swizzle");
      const int64_t panel = matrix->groups.size() > 8 ? matrix->groups[8] : 0;
      for (int64_t i = 0; i < std::ssize(matrix->groups); ++i) {
        require(
            matrix->groups[i] == (matrix->is_along_k ? 8 * pitch * i : i % 8 * 8 + i / 8 * panel) &&
                panel % (8 * pitch) == 0,
            "an operand's groups of 8 are not evenly spaced");
      }
      // It starts a period of the swizzle, but for a step along k within the first row.
      const Expr within = divideTerms(matrix->origin.index, 8 * pitch).rest;
      require(matrix->is_along_k ? facts_.provesWithin(within, pitch - 15) : within == 0,
              "an operand starts within its swizzle");
    }
  }

  const kir::Kernel& kernel_;
  PassContext& context_;
  const Facts& facts_;
  std::vector<const kir::For*> loops_;
  const kir::Assign* update_ = nullptr;
};

// Within `stmt`, if it is nothing but one Mma by warpgroup in unrolled loops.
const kir::Mma* groupProductIn(const kir::Stmt& stmt) {
  const auto* loop = stmt.as<kir::For>();
  if (loop != nullptr && loop->type == ParallelType::Unroll && loop->body.size() == 1)
    return groupProductIn(loop->body[0]);
  if (const auto* branch = stmt.as<kir::If>()) return groupProductIn(branch->body[0]);
  const auto* product = stmt.as<kir::Mma>();
  return product != nullptr && product->by_warpgroup ? product : nullptr;
}

void replaceNests(const kir::Kernel& kernel, PassContext& context, kir::Body& body,
                  const Facts& facts) {
  for (kir::Stmt& stmt : body) {
    auto* loop = stmt.as<kir::For>();
    if (loop == nullptr) continue;
    if (isMmaLoop(loop)) {
      const ProductMatcher matcher(kernel, context, *loop, facts);
      const Guard guard = matcher.guard();
      stmt = kir::guarded(guard, {matcher.match()});
      continue;
    }
    Facts inside = facts;
    if (!isLaunch(loop->type)) inside.bound(loop->index, loop->extent);
    replaceNests(kernel, context, loop->body, inside);
  }
}

void encloseGroups(const kir::Kernel& kernel, kir::Body& body) {
  kir::Body result;
  for (kir::Stmt& stmt : body) {
    const kir::Mma* product = groupProductIn(stmt);
    if (product == nullptr) {
      if (auto* loop = stmt.as<kir::For>()) encloseGroups(kernel, loop->body);
      result.push_back(std::move(stmt));
      continue;
    }
    const auto whole = [&](const kir::Access& registers) {
      return kir::Access{registers.buffer, 0,
                         static_cast<int>(kernel.buffers[registers.buffer].elements.offset())};
    };
    kir::MmaSync open{.total = whole(product->total)};
    kir::MmaSync wait{0, open.total, {{product->a.origin.buffer}, {product->b.origin.buffer}}};
    if (product->a.is_fragment) open.operands = {wait.operands[0] = whole(product->a.origin)};
    result.insert(result.end(), {{open}, stmt, {wait}});
  }
  body = std::move(result);
}

}  // namespace

void useTensorCores(kir::Kernel& kernel, PassContext& context) {
  replaceNests(kernel, context, kernel.body, launchFacts(kernel));
  encloseGroups(kernel, kernel.body);
}

}  // namespace fusewright
