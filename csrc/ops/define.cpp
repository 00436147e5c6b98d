#include "ops/define.h"

#include <algorithm>

#include "base/error.h"
#include "ops/pointwise.h"

namespace fusewright {

TensorView* nonNull(TensorView* tensor, const char* operation) {
  FW_CHECK(tensor != nullptr, operation, ": a tensor is null");
  return tensor;
}

TensorView* defineMove(Fusion* fusion, std::string name, const std::vector<Expr>& sizes,
                       std::vector<Operand> operands, DataType dtype) {
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    if (sizes[axis].plainlyNonNegative()) continue;
    fusion->requireAtMost(0, sizes[axis],
                          str(name, ": the size of axis ", axis, " must not be negative"));
  }
  Operation move{.kind = Operation::Kind::Move,
                 .name = std::move(name),
                 .operands = std::move(operands),
                 .domain = Domain(fusion, sizes, {})};
  return fusion->define(std::move(move), {dtype})->outputs[0];
}

TensorView* defineZeroFilled(Fusion* fusion, std::string name, const std::vector<Expr>& sizes,
                             const Operand& source, DataType dtype) {
  std::vector<Operand> operands = {source};
  if (!source.map.valid.empty()) operands.emplace_back();
  return defineMove(fusion, std::move(name), sizes, std::move(operands), dtype);
}

TensorView* defineProducts(std::vector<Operand> factors, const std::vector<Expr>& sizes) {
  Fusion* fusion = factors[0].tensor->fusion();
  const DataType wide = computeType(factors[0].tensor->dtype());
  Operation products{.kind = Operation::Kind::Pointwise,
                     .name = "mul",
                     .operands = std::move(factors),
                     .opcode = Opcode::Mul,
                     .operand_type = wide,
                     .domain = Domain(fusion, sizes, {})};
  return fusion->define(std::move(products), {wide})->outputs[0]->fold();
}

std::vector<TensorView*> defineAlongAxis(Operation operation, const std::vector<TensorView*>& tuple,
                                         int64_t axis) {
  const TensorView* first = tuple[0];
  const std::string what = str(operation.name, " of ", describe(first));
  operation.along = wrapAxis(axis, first->rank(), what);
  std::vector<DataType> types;
  for (TensorView* component : tuple) {
    FW_CHECK(component->rank() == first->rank(), what, ": ", describe(component),
             " must have its rank, ", first->rank(), ", but has rank ", component->rank());
    for (int64_t i = 0; i < first->rank(); ++i) {
      first->fusion()->requireEqual(
          first->size(i), component->size(i),
          str(what, ": axis ", i, " must be equal in ", describe(component)));
    }
    operation.operands.push_back(whole(component));
    types.push_back(component->dtype());
  }
  if (first->size(axis) == 1) {
    std::vector<TensorView*> copies;
    for (TensorView* component : tuple) copies.push_back(set(component));
    return copies;
  }
  operation.domain = Domain(first->fusion(), first->sizes(), {});
  return first->fusion()->define(std::move(operation), types)->outputs;
}

TensorView* positionsAlong(TensorView* x, int64_t axis, const char* operation) {
  const size_t along = wrapAxis(axis, x->rank(), str(operation, " of ", describe(x)));
  const bool is_short = x->size(axis).asConstant().value_or(INT64_MAX) <= INT32_MAX;
  return defineMove(x->fusion(), "iota", x->sizes(), {{.scalar = coordinate(along)}},
                    is_short ? DataType::Int32 : DataType::Int64)
      ->fold();
}

TensorView* inType(DataType dtype, TensorView* x) {
  return x == nullptr || x->dtype() == dtype ? x : castOp(dtype, x);
}

TensorView* asBool(TensorView* x, const char* operation) {
  return nonNull(x, operation)->dtype() == DataType::Bool ? x : ne(x, 0);
}

DataType realComputeType(TensorView* x, const char* operation) {
  FW_CHECK(isFloating(nonNull(x, operation)->dtype()), operation, " of ", describe(x),
           " needs reals, but got ", x->dtype(), "; cast it first");
  return computeType(x->dtype());
}

std::vector<bool> axisFlags(TensorView* tensor, const std::vector<int64_t>& axes,
                            const char* operation) {
  std::vector<bool> flags(nonNull(tensor, operation)->rank());
  const std::string what = str(operation, " of ", describe(tensor));
  for (const int64_t axis : axes) {
    const size_t position = wrapAxis(axis, tensor->rank(), what);
    FW_CHECK(!flags[position], what, ": axis ", position, " is named twice");
    flags[position] = true;
  }
  return flags;
}

DataType promoteTypes(DataType a, DataType b) {
  if (a == b || b == DataType::Bool) return a;
  if (a == DataType::Bool) return b;
  if (isFloating(a) != isFloating(b)) return isFloating(a) ? a : b;
  if (sizeOf(a) != sizeOf(b)) return sizeOf(a) > sizeOf(b) ? a : b;
  // Neither holds the other: half and bfloat16, or uint8 and int8.
  return isFloating(a) ? DataType::Float : DataType::Int16;
}

Expr rowMajorIndex(const std::vector<Expr>& coordinates, const std::vector<Expr>& sizes) {
  Expr index = 0;
  for (size_t axis = 0; axis < sizes.size(); ++axis)
    index = index * sizes[axis] + coordinates[axis];
  return index;
}

std::vector<Expr> rowMajorCoordinates(Expr index, const std::vector<Expr>& sizes) {
  std::vector<Expr> coordinates(sizes.size(), 0);
  const size_t outermost =
      std::ranges::find_if(sizes, [](const Expr& size) { return size != 1; }) - sizes.begin();
  for (size_t axis = sizes.size(); axis-- > outermost;) {
    coordinates[axis] = axis == outermost ? index : floorMod(index, sizes[axis]);
    index = floorDiv(index, sizes[axis]);
  }
  return coordinates;
}

// Keeps apart the runs of axes that a reshape does not mix, so that their indices stay simple.
std::vector<Expr> reshapeCoordinates(const std::vector<Expr>& from, const std::vector<Expr>& to) {
  std::vector<Expr> coordinates(from.size(), 0);
  const auto regroup = [&](size_t from_begin, size_t from_end, size_t to_begin, size_t to_end) {
    Expr index = 0;
    for (size_t k = to_begin; k < to_end; ++k) {
      if (to[k] != 1) index = index * to[k] + coordinate(k);
    }
    const auto first = static_cast<ptrdiff_t>(from_begin);
    std::ranges::copy(rowMajorCoordinates(index, {from.begin() + first,
                                                  from.begin() + static_cast<ptrdiff_t>(from_end)}),
                      coordinates.begin() + first);
  };
  size_t from_done = 0;
  size_t to_done = 0;
  for (size_t i = 1; i < from.size(); ++i) {
    const Expr tail = productOf({from.begin() + static_cast<ptrdiff_t>(i), from.end()});
    const Expr head = productOf({from.begin(), from.begin() + static_cast<ptrdiff_t>(i)});
    for (size_t k = to_done + 1; k < to.size() && tail != 0 && head != 0; ++k) {
      const auto cut = to.begin() + static_cast<ptrdiff_t>(k);
      if (productOf({cut, to.end()}) != tail && productOf({to.begin(), cut}) != head) continue;
      regroup(from_done, i, to_done, k);
      from_done = i;
      to_done = k;
      break;
    }
  }
  regroup(from_done, from.size(), to_done, to.size());
  return coordinates;
}

}  // namespace fusewright
