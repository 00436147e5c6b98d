#include "device_lower/pass/bulk_copies.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/error.h"
#include "device_lower/analysis/lanes.h"
#include "kernel_ir/launch_facts.h"
#include "machine/machine.h"

namespace fusewright {
namespace {

// A remainder may stand as u - d * (u / d). Writing u as d * q + r cancels the difference.
bool isNonNegative(const Expr& expr, int depth = 0) {
  constexpr int kMostDepth = 16;
  if (expr.plainlyNonNegative() || depth == kMostDepth) return expr.plainlyNonNegative();
  std::vector<Expr> atoms;
  for (const Expr::Term& term : expr.terms())
    std::ranges::copy(term.monomial.factors(), std::back_inserter(atoms));
  for (const Expr& quotient : atoms) {
    if (quotient.kind() != Expr::Kind::FloorDiv || !quotient.varies() ||
        !quotient.plainlyNonNegative())
      continue;
    const Expr& dividend = quotient.operands()[0];
    // A persistent block's tile number is a sum, which must first become one symbol.
    for (const auto& [coefficient, symbol] : dividend.terms()) {
      if (dividend.kind() != Expr::Kind::Sum || coefficient != 1 ||
          symbol.kind() != Expr::Kind::Symbol || !symbol.varies() ||
          (dividend - symbol).contains(symbol))
        continue;
      const Expr sum = Expr::symbol(str("sum", depth), Expr::Role::Index);
      return isNonNegative(substitute(expr, {{symbol, sum - (dividend - symbol)}}), depth + 1);
    }
    for (const Expr& whole : atoms) {
      const bool is_finer = whole.kind() == Expr::Kind::FloorDiv && whole.operands()[0] == dividend;
      if (whole == quotient || (whole != dividend && !is_finer)) continue;
      const auto [divisor, left] =
          divideTerms(quotient.operands()[1], is_finer ? whole.operands()[1] : 1);
      if (left != 0) continue;
      const Expr q = Expr::symbol(str("quotient", depth), Expr::Role::Index);
      const Expr r = Expr::symbol(str("remainder", depth), Expr::Role::Index);
      return isNonNegative(
          substitute(expr,
                     {{quotient, q}, {floorMod(whole, divisor), r}, {whole, divisor * q + r}}),
          depth + 1);
    }
  }
  return false;
}

class BoxMatcher {
 public:
  BoxMatcher(kir::Kernel& kernel, PassContext& context, const kir::For& rows)
      : kernel_(kernel), context_(context), rows_(rows) {
    kir::forEachStmt(rows.body, [&](const kir::Stmt& stmt) {
      if (const auto* loop = stmt.as<kir::For>()) columns_ = loop;
      if (const auto* branch = stmt.as<kir::If>()) guard_ = both(guard_, branch->guard);
      if (const auto* assignment = stmt.as<kir::Assign>()) copy_ = assignment;
    });
  }

  kir::BulkCopy match() {
    constexpr int kTargetAlignment = 128;
    kir::Buffer& target = kernel_.buffers[copy_->targets[0].buffer];
    require(machineOf(context_.options.target).has_bulk_copies,
            "a copy engine needs sm_90 or later");
    require(columns_ != nullptr && rows_.body.size() == 1 &&
                rows_.body[0].as<kir::For>() == columns_ && columns_->type == ParallelType::Bulk,
            "bind its innermost axes, and no others, to Bulk");
    require(target.memory == MemoryType::Shared,
            "it must be in shared memory; call setMemoryType(MemoryType::Shared)");
    std::erase_if(guard_, picksThread);
    require(
        guard_.empty() || !target.is_tight,
        "its buffer has no room for whole tiles; leave out trimStorage, and store its loop axes");
    target.stages = std::max<int64_t>(target.stages, 1);
    const int element = sizeOf(target.dtype);
    const int64_t width = columns_->extent.offset();
    const int64_t height = rows_.extent.offset();
    require(
        std::max(width, height) <= kLongestBulkSide && width * element % kMaxVectorBytes == 0 &&
            (target.swizzle == 0 || target.swizzle == width * element),
        "its rows must be multiples of 16 bytes, as long as its swizzle, and no side above 256");
    target.alignment = std::max(target.alignment, kTargetAlignment);
    kir::BulkCopy result{.target = {copy_->targets[0].buffer,
                                    copy_->targets[0].index -
                                        (height == 1 ? 0 : rows_.index * width) - columns_->index},
                         .map = kernel_.tensor_maps.size()};
    require(isOutsideBox(result.target.index) &&
                isMultiple(result.target.index, target.alignment / element),
            "its buffer must hold the box row after row, from an aligned start");

    const kir::ValueNode& load = source();
    result.source = load.access.buffer;
    auto [row_stride, within_row] = divideTerms(load.access.index, rows_.index);
    kir::TensorMap map{result.source, width, height, row_stride, width, height, target.swizzle};
    std::array<bool, 2> is_bounded = {};
    Expr is_absent = 0;
    for (const Condition& condition : both(guard_, load.guard)) {
      if (!condition.is_equality && isOutsideBox(condition.slack)) {
        is_absent = maxOf(is_absent, minOf(-condition.slack, 1));
        continue;
      }
      const size_t axis = condition.slack.contains(columns_->index) ? 0 : 1;
      require(!condition.is_equality && !std::exchange(is_bounded.at(axis), true),
              "each axis may have one upper bound");
      (axis == 0 ? map.width : map.height) =
          splitBound(condition.slack + (axis == 0 ? columns_ : &rows_)->index, result.at.at(axis));
    }
    const int64_t lanes = kMaxVectorBytes / element;
    if (height == 1) row_stride = map.row_stride = roundUp(map.width, lanes);
    const Expr rest = within_row - columns_->index - result.at[0] - result.at[1] * row_stride;
    const Expr address =
        kernel_.signature.inputs[kernel_.buffers[result.source].input.value_or(0)].symbol.value_or(
            0);
    require(isOutsideBox(rest) && isNonNegative(rest) && !row_stride.varies() &&
                holds(atMost(1, row_stride)),
            "its rows must be contiguous in the input, and evenly spaced");
    require(isMultiple(row_stride, lanes) && isMultiple(rest, lanes) &&
                isMultiple(result.at[0], lanes) && holds(multipleOf(address, kMaxVectorBytes)),
            "its rows must be aligned to 16 bytes in the input");
    constexpr int64_t kMostCoordinates = (int64_t{1} << 31) - 2 * kLongestBulkSide;
    require(holds(atMost(1, map.width)) && holds(atMost(1, map.height)) &&
                holds(atMost(maxOf(map.width, map.height), kMostCoordinates)) &&
                holds(atMost(kernel_.buffers[result.source].elements, kMostCoordinates * lanes)),
            "its input is empty or too large");
    require(holds(atMost(map.width, row_stride)),
            "its rows overlap in the input, which a tensor map may not describe");
    // Its mbarrier expects the bytes even so, so a box that is not there is read from past the end.
    if (is_absent != 0) result.at[1] = maxOf(result.at[1], is_absent * map.height);
    result.at[2] = floorDiv(rest, lanes);
    kernel_.tensor_maps.push_back(std::move(map));
    return result;
  }

 private:
  void require(bool is_met, const char* why) const {
    if (!is_met)
      throw ScheduleError(str(describe(kernel_.buffers[copy_->targets[0].buffer]),
                              " cannot be copied in bulk: ", why));
  }

  bool holds(const Condition& condition) const {
    return context_.assumptions.demand(condition, "copy in bulk");
  }

  bool isMultiple(const Expr& expr, int64_t factor) const {
    return demandMultiple(expr, factor, context_.assumptions, "copy in bulk");
  }

  static bool picksThread(const Condition& condition) {
    return std::ranges::any_of(kThreadTypes, [&](ParallelType type) {
      return condition == equalTo(kir::launchIndex(type), 0);
    });
  }

  bool isOutsideBox(const Expr& expr) const {
    return !expr.contains(rows_.index) && !expr.contains(columns_->index) &&
           !kir::dependsOnThread(expr);
  }

  const kir::ValueNode& source() const {
    const kir::ValueNode* value = copy_->values[0].get();
    Guard unpadded;
    for (; value->kind == kir::ValueNode::Kind::Choose; value = value->operands[0].get()) {
      const kir::ValueNode& filling = *value->operands[1];
      require(filling.kind == kir::ValueNode::Kind::Constant && toDouble(filling.constant) == 0 &&
                  !std::signbit(toDouble(filling.constant)),
              "it may be padded only with zeros");
      unpadded = both(unpadded, value->guard);
    }
    require(unpadded.empty() || std::ranges::is_permutation(unpadded, value->guard),
            "it may be padded only with zeros");
    require(value->kind == kir::ValueNode::Kind::Load && copy_->lookups.empty() &&
                kernel_.isReadOnly(value->access.buffer),
            "it must be a plain copy of an input that nothing overwrites");
    return *value;
  }

  // Takes `slack` as extent - 1 - start, sets `start` and gives the extent.
  Expr splitBound(const Expr& slack, Expr& start) const {
    for (const auto& [coefficient, monomial] : slack.terms()) {
      if (monomial.varies()) start = start - monomial * coefficient;
    }
    require(isOutsideBox(start) && start.plainlyNonNegative(),
            "each axis may have one upper bound");
    return slack + start + 1;
  }

  kir::Kernel& kernel_;
  PassContext& context_;
  const kir::For& rows_;
  const kir::For* columns_ = nullptr;
  const kir::Assign* copy_ = nullptr;
  Guard guard_;
};

int bulkLoopsWithin(const kir::For& loop) {
  int count = 0;
  kir::forEachStmt(loop.body, [&](const kir::Stmt& stmt) {
    count +=
        stmt.as<kir::For>() != nullptr && stmt.as<kir::For>()->type == ParallelType::Bulk ? 1 : 0;
  });
  return count;
}

void replaceBoxes(kir::Kernel& kernel, PassContext& context, kir::Body& body) {
  for (kir::Stmt& stmt : body) {
    auto* loop = stmt.as<kir::For>();
    if (loop == nullptr) continue;
    const int inner = loop->type == ParallelType::Bulk ? bulkLoopsWithin(*loop) : 0;
    if (inner > 1) loop->type = ParallelType::Unroll;
    if (loop->type != ParallelType::Bulk) {
      replaceBoxes(kernel, context, loop->body);
      continue;
    }
    const kir::For rows =
        inner == 1
            ? *loop
            : kir::For{Expr::symbol("row", Expr::Role::Index), 1, ParallelType::Bulk, {stmt}};
    stmt.node = BoxMatcher(kernel, context, rows).match();
  }
}

}  // namespace

void makeBulkCopies(kir::Kernel& kernel, PassContext& context) {
  replaceBoxes(kernel, context, kernel.body);
}

}  // namespace fusewright
