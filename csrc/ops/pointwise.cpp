#include "ops/pointwise.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>

#include "base/error.h"
#include "ops/define.h"

namespace fusewright {
namespace {

int category(DataType type) { return isFloating(type) ? 2 : type == DataType::Bool ? 0 : 1; }

// Tensors with axes decide. Those of rank 0, and then scalars, count only if their category
// (bool, integer, real) is higher.
DataType promote(const std::vector<Val>& operands, size_t first) {
  std::array<std::optional<DataType>, 3> by_standing;
  for (size_t i = first; i < operands.size(); ++i) {
    const TensorView* tensor = operands[i].tensor();
    DataType type = operands[i].dtype();
    if (tensor == nullptr && isFloating(type)) type = DataType::Float;
    std::optional<DataType>& best = by_standing.at(tensor == nullptr     ? 2
                                                   : tensor->rank() == 0 ? 1
                                                                         : 0);
    best = promoteTypes(best.value_or(type), type);
  }
  std::optional<DataType> result;
  for (const std::optional<DataType>& type : by_standing) {
    if (type && (!result || category(*type) > category(*result))) result = type;
  }
  return result.value_or(DataType::Float);
}

DataType operandType(Opcode opcode, const std::vector<Val>& operands) {
  const Typing typing = info(opcode).typing;
  FW_CHECK(typing != Typing::Select || operands[0].dtype() == DataType::Bool, opcode,
           ": the condition must be a bool, but is a ", operands[0].dtype());
  const DataType type = promote(operands, typing == Typing::Select ? 1 : 0);
  FW_CHECK((typing != Typing::Numeric || type != DataType::Bool) &&
               (typing != Typing::Bits || !isFloating(type)),
           opcode, " is not defined for ", type, "; cast the operands first");
  FW_CHECK(typing != Typing::Bitcast ||
               (sizeOf(type) >= 4 && isFloating(type) == (opcode == Opcode::ToBits)),
           opcode, " is not defined for ", type, "; cast the operand first");
  FW_CHECK(opcode != Opcode::Nextafter || !isNarrowReal(type), opcode, " is not defined for ", type,
           ", which is computed as float");
  if (typing != Typing::Real || isFloating(type)) return type;
  return DataType::Float;
}

std::vector<Expr> broadcastShape(Opcode opcode, const std::vector<Val>& operands, Fusion* fusion) {
  int64_t rank = 0;
  for (const Val& operand : operands) {
    if (operand.tensor() != nullptr) rank = std::max(rank, operand.tensor()->rank());
  }
  std::vector<Expr> sizes(rank, 1);
  for (int64_t axis = -rank; axis < 0; ++axis) {
    const TensorView* first = nullptr;
    for (const Val& operand : operands) {
      const TensorView* tensor = operand.tensor();
      if (tensor == nullptr || tensor->rank() < -axis || tensor->size(axis) == 1) continue;
      if (first == nullptr) {
        first = tensor;
        sizes[rank + axis] = tensor->size(axis);
      } else if (first->size(axis) != tensor->size(axis)) {
        fusion->requireEqual(
            first->size(axis), tensor->size(axis),
            str(opcode, ": axis ", first->rank() + axis, " of ", describe(first), " and axis ",
                tensor->rank() + axis, " of ", describe(tensor), " must be equal",
                first->rank() == tensor->rank()
                    ? ""
                    : " (axes are matched from the last, so a reduction may need keep_dim)"));
      }
    }
  }
  return sizes;
}

double largestFinite(DataType type) {
  if (type == DataType::Float8_e4m3fn) return 448;  // the number after it stands for NaN
  const TypeTraits& real = traitsOf(isFloating(type) ? type : DataType::Double);
  return std::ldexp(2 - std::ldexp(1.0, 1 - real.significand_bits), real.largest_exponent);
}

TensorView* unlessNan(TensorView* a, TensorView* b, TensorView* result) {
  return where(isnan(a), b, where(isnan(b), a, result));
}

}  // namespace

Val::Val(TensorView* tensor) : tensor_(nonNull(tensor, "a pointwise operation")) {}

TensorView* pointwise(Opcode opcode, const std::vector<Val>& operands) {
  FW_CHECK(std::ssize(operands) == info(opcode).arity, opcode, " takes ", info(opcode).arity,
           " operands, but got ", operands.size());
  Fusion* fusion = nullptr;
  for (const Val& operand : operands) {
    if (operand.tensor() == nullptr) continue;
    FW_CHECK(fusion == nullptr || fusion == operand.tensor()->fusion(), opcode, ": ",
             describe(operand.tensor()), " belongs to another fusion");
    fusion = operand.tensor()->fusion();
  }
  const bool has_tensor = fusion != nullptr;
  if (!has_tensor) fusion = FusionGuard::getCurFusion();
  DataType type = operandType(opcode, operands);
  if (!has_tensor && isFloating(type)) type = DataType::Double;
  const bool is_predicate = info(opcode).typing == Typing::Predicate;
  const std::vector<Expr> sizes = broadcastShape(opcode, operands, fusion);

  Operation operation{.kind = Operation::Kind::Pointwise,
                      .name = toString(opcode),
                      .opcode = opcode,
                      .operand_type = computeType(type),
                      .domain = Domain(fusion, sizes, {})};
  for (const Val& operand : operands) {
    Operand& added =
        operation.operands.emplace_back(Operand{operand.tensor(), {}, operand.scalar()});
    // A comparison is made in the operands' own type: half(0.1) == 0.1.
    if (is_predicate && isNarrowReal(type) && added.tensor == nullptr) {
      if (const Number* number = added.scalar.asNumber()) {
        added.scalar = castNumber(*number, type);
      } else {
        added = {defineMove(fusion, "full", {}, {added}, type)};
      }
    }
    if (added.tensor == nullptr) continue;
    if (is_predicate && isNarrowReal(type)) added.tensor = inType(type, added.tensor);
    const size_t skipped = sizes.size() - added.tensor->rank();
    for (size_t axis = skipped; axis < sizes.size(); ++axis) {
      const bool stretched =
          added.tensor->size(static_cast<int64_t>(axis - skipped)) == 1 && sizes[axis] != 1;
      added.map.coordinates.push_back(stretched ? 0 : coordinate(axis));
    }
  }
  return fusion->define(std::move(operation), {resultType(opcode, type)})->outputs[0];
}

TensorView* set(TensorView* x) {
  return nonNull(x, "set")->fusion()->define(copyOf(x), {x->dtype()})->outputs[0];
}

TensorView* castOp(DataType dtype, TensorView* x) {
  nonNull(x, "castOp");
  return defineMove(x->fusion(), "cast", x->sizes(), {{x, AccessMap::identity(x->rank())}}, dtype);
}

TensorView* square(TensorView* x) {
  if (nonNull(x, "square")->dtype() == DataType::Bool) x = castOp(DataType::Int64, x);
  return mul(x, x);
}

TensorView* frac(TensorView* x) { return sub(x, trunc(x)); }
TensorView* isfinite(TensorView* x) { return bitwiseNot(bitwiseOr(isnan(x), isinf(x))); }

TensorView* clamp(TensorView* x, const Val& low, const Val& high) {
  return minimum(maximum(x, low), high);
}

// From the nearer end, so that a weight of 1 gives `end` exactly.
TensorView* lerp(TensorView* start, TensorView* end, const Val& weight) {
  TensorView* span = sub(end, start);
  TensorView* share = weight.tensor() != nullptr
                          ? weight.tensor()
                          : defineMove(span->fusion(), "full", {}, {{.scalar = weight.scalar()}},
                                       computeType(span->dtype()));
  TensorView* result =
      where(lt(abs(share), 0.5), add(start, mul(span, share)), sub(end, mul(span, sub(1, share))));
  return inType(span->dtype(), result);
}

TensorView* fmax(TensorView* a, TensorView* b) { return unlessNan(a, b, maximum(a, b)); }
TensorView* fmin(TensorView* a, TensorView* b) { return unlessNan(a, b, minimum(a, b)); }

TensorView* nanToNum(TensorView* x, double nan, std::optional<double> positive,
                     std::optional<double> negative) {
  if (!isFloating(nonNull(x, "nanToNum")->dtype())) return set(x);

  const double largest = largestFinite(x->dtype());
  TensorView* bound = where(isinf(x), positive.value_or(largest), x);
  bound =
      where(eq(x, -std::numeric_limits<double>::infinity()), negative.value_or(-largest), bound);
  return where(isnan(x), nan, bound);
}

TensorView* heaviside(TensorView* x, const Val& at_zero) {
  TensorView* step = gt(x, 0);
  return where(eq(x, 0), at_zero, inType(x->dtype(), step));
}

TensorView* logaddexp(TensorView* a, TensorView* b) {
  const DataType type = operandType(Opcode::Div, {a, b});
  a = inType(computeType(type), a);
  b = inType(computeType(type), b);
  // Equal infinities have no difference.
  TensorView* gap = where(eq(a, b), 0, abs(sub(a, b)));
  return inType(type, add(maximum(a, b), log1p(exp(neg(gap)))));
}

TensorView* xlogy(TensorView* a, TensorView* b) {
  const DataType type = operandType(Opcode::Div, {a, b});
  TensorView* product = mul(a, log(inType(computeType(type), b)));
  return inType(type, where(bitwiseAnd(eq(a, 0), bitwiseNot(isnan(b))), 0, product));
}

TensorView* logit(TensorView* x) {
  const DataType type = operandType(Opcode::Log, {x});
  TensorView* wide = inType(computeType(type), x);
  return inType(type, log(div(wide, sub(1, wide))));
}

TensorView* sinc(TensorView* x) {
  const DataType type = operandType(Opcode::Sin, {x});
  TensorView* angle = mul(inType(computeType(type), x), std::numbers::pi);
  return inType(type, where(eq(angle, 0), 1, div(sin(angle), angle)));
}

TensorView* lcm(TensorView* a, TensorView* b) { return abs(mul(truncDivide(a, gcd(a, b)), b)); }

TensorView* ldexp(TensorView* x, TensorView* exponent) {
  return isFloating(nonNull(exponent, "ldexp")->dtype()) ? mul(x, exp2(exponent))
                                                         : scalbn(x, exponent);
}

FrexpResult frexp(TensorView* x) {
  TensorView* wide = inType(realComputeType(x, "frexp"), x);
  TensorView* exponent = where(bitwiseAnd(isfinite(wide), ne(wide, 0)), add(logb(wide), 1), 0);
  return {inType(x->dtype(), scalbn(wide, neg(exponent))), castOp(DataType::Int32, exponent)};
}

TensorView* logicalNot(TensorView* x) { return bitwiseNot(asBool(x, "logicalNot")); }
TensorView* logicalAnd(TensorView* a, TensorView* b) {
  return bitwiseAnd(asBool(a, "logicalAnd"), asBool(b, "logicalAnd"));
}
TensorView* logicalOr(TensorView* a, TensorView* b) {
  return bitwiseOr(asBool(a, "logicalOr"), asBool(b, "logicalOr"));
}
TensorView* logicalXor(TensorView* a, TensorView* b) {
  return bitwiseXor(asBool(a, "logicalXor"), asBool(b, "logicalXor"));
}

}  // namespace fusewright
