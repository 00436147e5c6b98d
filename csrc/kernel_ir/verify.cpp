#include "kernel_ir/verify.h"

#include <algorithm>

#include "base/error.h"
#include "kernel_ir/launch_facts.h"
#include "kernel_ir/printer.h"

namespace fusewright::kir {
namespace {

class Verifier {
 public:
  explicit Verifier(const Kernel& kernel) : kernel_(kernel) {
    for (const ParallelType type : kLaunchTypes) indices_.push_back(launchIndex(type));
  }

  void check(const Body& body, bool is_divergent) {
    const size_t outer_uniform = uniform_.size();
    for (const Stmt& stmt : body) {
      const size_t outer_indices = indices_.size();
      const auto require = [&](bool holds, const char* rule) {
        if (!holds) FW_BUG(rule, ", in `", toString(stmt, kernel_), "`");
      };
      require(stmt.as<Collective>() == nullptr, "a collective was not expanded");
      require(!is_divergent || !needsAllThreads(stmt), "not every thread gets here");
      if (const auto* assignment = stmt.as<Assign>()) {
        for (const Lookup& lookup : assignment->lookups) indices_.push_back(lookup.symbol);
        require(std::ranges::equal(assignment->targets, assignment->values,
                                   [&](const Access& target, const Value& value) {
                                     return kernel_.buffers[target.buffer].dtype == value->dtype;
                                   }),
                "a value's type is not its target's");
      }
      require(std::ranges::all_of(exprsOf(stmt), [&](const Expr& expr) { return isInScope(expr); }),
              "an index is not in scope");
      if (const auto* loop = stmt.as<For>()) {
        require(isUniform(loop->extent), "a loop's extent is not uniform");
        require(!loop->extent.varies() || !waitsForOtherBlocks(stmt),
                "not every block gets to a barrier");
        indices_.push_back(loop->index);
        check(loop->body, is_divergent);
      } else if (const auto* branch = stmt.as<If>()) {
        const bool diverges =
            is_divergent || std::ranges::any_of(branch->guard, dependsOnThread, &Condition::slack);
        check(branch->body, diverges);
        check(branch->otherwise, diverges);
      }
      indices_.resize(outer_indices);
      if (const auto* uniform = stmt.as<UniformIndex>()) uniform_.push_back(uniform->symbol);
    }
    uniform_.resize(outer_uniform);
  }

 private:
  bool isUniform(const Expr& expr) const {
    return std::ranges::all_of(symbolsOf(expr), [&](const Expr& symbol) {
      return !symbol.varies() || std::ranges::count(uniform_, symbol) > 0 ||
             std::ranges::count(kBlockTypes, symbol, launchIndex) > 0;
    });
  }

  bool isInScope(const Expr& expr) const {
    if (!expr.varies()) return true;
    if (expr.kind() == Expr::Kind::Symbol)
      return std::ranges::count(indices_, expr) + std::ranges::count(uniform_, expr) > 0;
    return std::ranges::all_of(expr.operands(),
                               [&](const Expr& operand) { return isInScope(operand); });
  }

  const Kernel& kernel_;
  std::vector<Expr> indices_;
  std::vector<Expr> uniform_;  // the symbols of UniformIndex that are in scope
};

}  // namespace

void verify(const Kernel& kernel) {
  for (const Buffer& buffer : kernel.buffers) {
    FW_ASSERT(buffer.memory != MemoryType::Shared || buffer.offset, buffer.name, " has no offset");
    FW_ASSERT(buffer.memory != MemoryType::Local || buffer.elements.asConstant(), buffer.name,
              " has no constant size");
    FW_ASSERT(buffer.swizzle == 0 || floorMod(buffer.offset.value_or(0), 8 * buffer.swizzle) == 0,
              buffer.name, " is swizzled, but not aligned");
    FW_ASSERT(!buffer.alias || !kernel.buffers[*buffer.alias].alias, buffer.name,
              " is the guest of a guest");
  }
  Verifier(kernel).check(kernel.body, false);
}

}  // namespace fusewright::kir
