#include "kernel_ir/launch.h"

#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/arithmetic.h"
#include "base/error.h"
#include "kernel_ir/traversal.h"
#include "machine/machine.h"

namespace fusewright::kir {
namespace {

// Upper bounds on magnitudes. In floating point, since a bound may pass 64 bits.
class Magnitudes {
 public:
  explicit Magnitudes(const Bindings& bindings) : bindings_(bindings) {}

  void limitIndex(const Expr& symbol, double highest) {
    auto& limit = index_limits_[symbol];
    if (highest > limit) known_.clear();
    limit = std::max(limit, highest);
  }

  double of(const Expr& expr) {
    if (const auto constant = expr.asConstant()) {
      const double size = std::abs(static_cast<double>(*constant));
      highest_ = std::max(highest_, size);
      return size;
    }
    if (const auto found = known_.find(expr); found != known_.end()) return found->second;
    double result = compute(expr);
    highest_ = std::max(highest_, result);
    if (!expr.varies() && result < 0x1p62) {
      result = std::abs(static_cast<double>(evaluate(expr, bindings_)));
    }
    return known_[expr] = result;
  }

  double highest() const { return highest_; }

 private:
  double compute(const Expr& expr) {
    const std::vector<Expr>& operands = expr.operands();
    switch (expr.kind()) {
      case Expr::Kind::Symbol:
        return expr.varies() ? index_limits_[expr]
                             : std::abs(static_cast<double>(evaluate(expr, bindings_)));
      case Expr::Kind::FloorDiv: {
        const double divisor = of(operands[1]);
        const double quotient =
            of(operands[0]) / (operands[1].varies() ? 1 : std::max(divisor, 1.0));
        return operands[0].plainlyNonNegative() ? std::floor(quotient) : std::ceil(quotient);
      }
      case Expr::Kind::Mod: {
        const double dividend = of(operands[0]);
        const double below_divisor = std::max(of(operands[1]) - 1, 0.0);
        return operands[0].plainlyNonNegative() ? std::min(dividend, below_divisor) : below_divisor;
      }
      case Expr::Kind::Min:
      case Expr::Kind::Max: return std::max(of(operands[0]), of(operands[1]));
      case Expr::Kind::Product: {
        double product = 1;  // a zero factor must not hide the others' product
        for (const Expr& factor : operands) product *= std::max(of(factor), 1.0);
        return product;
      }
      default: break;
    }
    // A partial sum is at most the larger of the positive and the negative side.
    std::array<double, 2> sides = {};
    const auto add = [&](int64_t coefficient, double size, bool has_sign) {
      const double term = std::abs(static_cast<double>(coefficient)) * size;
      if (has_sign || coefficient > 0) sides[0] += term;
      if (has_sign || coefficient < 0) sides[1] += term;
    };
    add(expr.offset(), 1, false);
    for (const auto& [coefficient, monomial] : expr.terms()) {
      add(coefficient, std::max(of(monomial), 1.0), !monomial.plainlyNonNegative());
    }
    return std::max(sides[0], sides[1]);
  }

  const Bindings& bindings_;
  absl::flat_hash_map<Expr, double> index_limits_;
  absl::flat_hash_map<Expr, double> known_;
  double highest_ = 0;
};

// The integer inputs that a statement takes as they are, as 64-bit values rather than as indices.
std::vector<Expr> scalarValuesOf(const Stmt& stmt) {
  std::vector<Expr> symbols;
  if (const auto* assignment = stmt.as<Assign>()) {
    for (const ValueNode* node : nodesOf(assignment->values)) {
      const bool is_input =
          node->index.kind() == Expr::Kind::Symbol && !node->index.plainlyNonNegative();
      if (is_input) symbols.push_back(node->index);
    }
  }
  return symbols;
}

std::string largestBuffers(const Kernel& kernel, MemoryType memory, const Bindings& bindings) {
  std::vector<std::pair<int64_t, const Buffer*>> sizes;
  for (const Buffer& buffer : kernel.buffers) {
    if (buffer.memory == memory && !buffer.alias) {
      sizes.emplace_back(evaluate(buffer.bytes(), bindings), &buffer);
    }
  }
  std::ranges::stable_sort(sizes, std::greater{}, &std::pair<int64_t, const Buffer*>::first);
  sizes.resize(std::min<size_t>(sizes.size(), 3));
  return join(sizes, ", ", [](const auto& entry) {
    const auto& [bytes, buffer] = entry;
    return str(describe(*buffer), " (", bytes, " bytes)");
  });
}

template <class... Parts>
void require(bool fits, const Parts&... message) {
  if (!fits) throw ResourceError(str(message...));
}

// The kernel may have been lowered for another GPU.
void checkInstructions(const Kernel& kernel, const Target& target) {
  require(kernel.blocksPerCluster() <= target.largestCluster(), "the kernel has a cluster of ",
          kernel.blocksPerCluster(), " blocks, but ", target.name,
          target.largestCluster() == 1 ? " has none" : str(" allows ", target.largestCluster()));
  const bool has_group_mma = anyStmt(kernel.body, is<MmaSync>);
  const Machine machine = machineOf(target);
  require(kernel.roles.empty() || kernel.roles[0].registers == 0 || machine.has_group_mma,
          "the kernel moves registers between roles as sm_90 does, but ", target.name, " is sm_",
          target.architecture, "; lower it for that target");
  require((!has_group_mma || machine.has_group_mma) &&
              (kernel.tensor_maps.empty() || machine.has_bulk_copies),
          "the kernel has ", has_group_mma ? "GroupMma" : "Bulk", " instructions of sm_90, but ",
          target.name, " is sm_", target.architecture, "; lower it for that target");
}

}  // namespace

int64_t LaunchConfig::blocks() const {
  return dims[ParallelType::BIDx] * dims[ParallelType::BIDy] * dims[ParallelType::BIDz];
}

int64_t LaunchConfig::threads() const {
  return dims[ParallelType::TIDx] * dims[ParallelType::TIDy] * dims[ParallelType::TIDz];
}

std::string toString(const LaunchConfig& config) {
  const auto dims = [&](const auto& types) {
    return join(types, ", ", [&](ParallelType type) { return str(config.dims[type]); });
  };
  return str("grid (", dims(kBlockTypes), "), block (", dims(kThreadTypes), "), ",
             config.shared_bytes, " shared bytes");
}

LaunchConfig launchConfig(const Kernel& kernel, const Bindings& bindings, const Target& target) {
  LaunchConfig config{.shared_bytes = evaluate(kernel.shared_bytes, bindings)};
  for (size_t i = 0; i < kLaunchTypes.size(); ++i) {
    const ParallelType type = kLaunchTypes.at(i);
    const int64_t limit = (isBlock(type) ? target.max_grid : target.max_block).at(i % 3);
    config.dims[type] = evaluate(kernel.launched(type), bindings);
    require(config.dims[type] <= limit, "an axis bound to ", type, " has extent ",
            config.dims[type], ", but ", target.name, " allows ", limit,
            "; split it, and bind only one part");
  }
  require(config.threads() <= target.threads_per_block, "a block would have ", config.threads(),
          " threads, but ", target.name, " allows ", target.threads_per_block,
          "; bind shorter axes to threads");
  if (config.shared_bytes > target.shared_bytes_per_block) {
    throw ResourceError(str("the kernel needs ", config.shared_bytes,
                            " bytes of shared memory a block, but ", target.name, " has ",
                            target.shared_bytes_per_block, " available. The largest buffers are ",
                            largestBuffers(kernel, MemoryType::Shared, bindings),
                            ". Split them over blocks, or inline them more deeply"));
  }
  checkAssumptions(kernel.assumptions, bindings);
  FW_CHECK(
      kernel.index_type == DataType::Int64 || indicesFitInt32(kernel, bindings),
      "the kernel has 32-bit indices, which these arguments overflow; lower it again for them");
  int64_t local_bytes = 0;
  for (const Buffer& buffer : kernel.buffers) {
    if (buffer.memory == MemoryType::Local && !buffer.alias) {
      local_bytes += evaluate(buffer.bytes(), bindings);
    }
  }
  if (local_bytes > target.local_bytes_per_thread) {
    throw ResourceError(str("the kernel needs ", local_bytes,
                            " bytes of local memory a thread, but ", target.name, " has ",
                            target.local_bytes_per_thread, " available. The largest buffers are ",
                            largestBuffers(kernel, MemoryType::Local, bindings),
                            ". Bind their axes to threads, or inline them more deeply"));
  }
  checkInstructions(kernel, target);
  if (kernel.isCooperative() && config.blocks() > 1) {
    require(target.has_cooperative_launch, "the kernel has a grid barrier, but ", target.name,
            " has no cooperative launch; split the fusion in two");
    const int64_t resident =
        target.sm_count *
        occupancy(target, config.threads(), estimateRegisters(kernel), config.shared_bytes)
            .blocks_per_sm;
    require(config.blocks() <= resident, "the kernel has a grid barrier, so its ", config.blocks(),
            " blocks must all be resident, but ", target.name, " holds ", resident,
            "; use fewer blocks with a serial loop in each, or split the fusion in two");
  }
  return config;
}

IndexUses indexUsesOf(const Kernel& kernel) {
  IndexUses uses;
  for (const ParallelType type : kLaunchTypes)
    uses.extents.emplace_back(launchIndex(type), kernel.launch[type]);
  forEachStmt(kernel.body, [&](const Stmt& stmt) {
    if (const auto* loop = stmt.as<For>(); loop != nullptr && !loop->isTrivial()) {
      uses.extents.emplace_back(loop->index, loop->extent);
    } else if (const auto* uniform = stmt.as<UniformIndex>()) {
      uses.extents.emplace_back(uniform->symbol, uniform->most + 1);
    } else if (const auto* assignment = stmt.as<Assign>()) {
      for (const Lookup& lookup : assignment->lookups) {
        uses.extents.emplace_back(lookup.symbol, lookup.extent + 1);
      }
    }
  });
  const bool takes_integers =
      std::ranges::any_of(kernel.signature.inputs, [](const Signature::Input& input) {
        return !input.is_tensor && input.symbol && !input.symbol->plainlyNonNegative();
      });
  forEachStmt(kernel.body, [&](const Stmt& stmt) {
    const std::vector<Expr> values = takes_integers ? scalarValuesOf(stmt) : std::vector<Expr>{};
    std::vector<Expr> exprs = exprsOf(stmt);
    for (const Expr& value : values) exprs.erase(std::ranges::find(exprs, value));
    std::ranges::move(exprs, std::back_inserter(uses.exprs));
  });
  return uses;
}

bool indicesFitInt32(const Kernel& kernel, const Bindings& bindings) {
  const IndexUses uses = indexUsesOf(kernel);
  Magnitudes magnitudes(bindings);
  for (const auto& [symbol, extent] : uses.extents)
    magnitudes.limitIndex(symbol, magnitudes.of(extent) - 1);
  for (const Expr& expr : uses.exprs) magnitudes.of(expr);
  // The margin covers a vector's last lane, and the 1 by which a printed comparison may differ.
  return magnitudes.highest() < std::numeric_limits<int32_t>::max() - kMaxVectorBytes;
}

int64_t estimateRegisters(const Kernel& kernel) {
  constexpr int64_t kForAddressesAndTemporaries = 24;
  std::vector<std::pair<int, int64_t>> changes;  // position, registers
  for (const Buffer& buffer : kernel.buffers) {
    if (buffer.memory != MemoryType::Local) continue;
    const int64_t registers = ceilDiv(buffer.bytes().asConstant().value_or(0), 4);
    changes.emplace_back(buffer.lifetime.outer.first, registers);
    changes.emplace_back(std::max(buffer.lifetime.outer.last, buffer.lifetime.outer.first + 1),
                         -registers);
  }
  std::ranges::sort(changes);
  int64_t live = 0;
  int64_t peak = 0;
  for (const auto& [position, change] : changes) peak = std::max(peak, live += change);
  // The CUDA compiler spills rather than use more than a block can have.
  const int64_t most =
      registersAllowed(kernel.target, kernel.threadsPerBlock().asConstant().value_or(1));
  return std::min(peak + kForAddressesAndTemporaries, most);
}

}  // namespace fusewright::kir
