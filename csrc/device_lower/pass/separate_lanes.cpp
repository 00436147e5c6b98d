#include "device_lower/pass/separate_lanes.h"

#include <algorithm>

#include "device_lower/analysis/lanes.h"
#include "kernel_ir/traversal.h"

namespace fusewright {
namespace {

bool dividesIndex(const Expr& expr, const Expr& index) {
  return expr.contains(index) &&
         (expr.isDivision() || std::ranges::any_of(expr.operands(), [&](const Expr& operand) {
            return dividesIndex(operand, index);
          }));
}

void separateLanesOf(kir::For& loop, Assumptions& assumptions) {
  const int64_t width = loop.extent.asConstant().value_or(0);
  if ((loop.type != ParallelType::Unroll && !isVector(loop.type)) || width < 2 ||
      width > kMaxVectorBytes)
    return;
  const Lanes lanes(loop.index, width, assumptions, /*is_required=*/false,
                    "share a division among lanes");
  const auto isTangled = [&](const Expr& expr) { return dividesIndex(expr, loop.index); };
  for (kir::Stmt& outer : loop.body) {
    auto* branch = outer.as<kir::If>();
    kir::Stmt& stmt = branch != nullptr && branch->body.size() == 1 ? branch->body[0] : outer;
    auto* assignment = stmt.as<kir::Assign>();
    if (assignment == nullptr || std::ranges::none_of(kir::exprsOf(stmt), isTangled)) continue;
    *assignment = kir::rewriteExprs(*assignment, [&](const Expr& expr) {
      return isTangled(expr) ? lanes.separated(expr) : expr;
    });
  }
}

}  // namespace

void separateLanes(kir::Kernel& kernel, PassContext& context) {
  kir::forEach<kir::For>(kernel.body,
                         [&](kir::For& loop) { separateLanesOf(loop, context.assumptions); });
}

}  // namespace fusewright
