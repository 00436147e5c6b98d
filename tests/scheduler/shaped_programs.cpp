#include "scheduler/shaped_programs.h"

#include <numeric>
#include <ranges>
#include <utility>

#include "base/text.h"

namespace fusewright::test {
namespace {

int64_t elementsOf(const Shape& shape) {
  return std::reduce(shape.begin(), shape.end(), int64_t{1}, std::multiplies{});
}

TensorView* standardized(TensorView* x, const Shape& axes) {
  TensorView* wide = castOp(DataType::Float, x);
  TensorView* centred = sub(wide, mean(wide, axes, true));
  return castOp(x->dtype(), mul(centred, rsqrt(add(mean(square(centred), axes, true), 0.5))));
}

TensorView* partOf(TensorView* x, int64_t axis, const Expr& start, const Expr& stop) {
  std::vector<Slice> ranges(x->rank());
  ranges[axis] = {start, stop};
  return slice(x, ranges);
}

}  // namespace

ShapedProgram::ShapedProgram(int kind, uint64_t seed, int64_t fewest, bool is_symbolic)
    : kind_(kind) {
  fuzz::Dice dice(seed * kKinds + kind);
  shape.resize(dice.between(2, 4));
  while (elementsOf(shape) < fewest || elementsOf(shape) > 4 * fewest) {
    for (int64_t& size : shape) {
      size = dice.pick({2,   3,   5,   6,   8,   13,  16,   20,   32,   48,   63,   64,    100,
                        128, 192, 255, 256, 500, 512, 1024, 1025, 2000, 4096, 8191, 16384, 100000});
    }
  }
  axis = dice.below(std::ssize(shape));
  dtype_ = dice.pick({DataType::BFloat16, DataType::Half, DataType::Float});
  order_.resize(shape.size());
  std::iota(order_.begin(), order_.end(), 0);
  if (dice.percent(35)) std::swap(order_.back(), order_[dice.below(std::ssize(shape) - 1)]);

  const FusionGuard guard(&fusion);
  const Shape declared = is_symbolic ? Shape(shape.size(), -1) : shape;
  TensorView* x = makeConcreteTensor(declared, dtype_);
  TensorView* y = makeContigConcreteTensor(declared, dtype_);
  TensorView* vector = makeContigConcreteTensor({declared[axis]}, dtype_);
  for (TensorView* input : {x, y, vector}) fusion.addInput(input);
  std::vector<bool> is_new(shape.size(), true);
  is_new[axis] = false;
  define(x, y, broadcast(vector, is_new));
}

void ShapedProgram::define(TensorView* x, TensorView* y, TensorView* along) {
  Shape others(shape.size());
  std::iota(others.begin(), others.end(), 0);
  std::erase(others, axis);
  const auto give = [&](const auto&... results) { (fusion.addOutput(results), ...); };
  const auto wide = [](TensorView* tensor) { return castOp(DataType::Float, tensor); };
  const Expr half = floorDiv(x->size(axis), 2);
  // One block can sort it.
  const int64_t shorter = shape[axis] <= 2000 ? axis : others[0];
  switch (kind_) {
    case 0: return give(add(x, y));
    case 1: return give(silu(mul(x, along)));
    case 2: return give(mul(partOf(x, axis, 0, half), partOf(x, axis, half, 2 * half)));
    case 3: return give(cat({x, mul(x, along)}, axis));
    case 4: return give(transpose(add(x, along), axis, axis + 1 < x->rank() ? -1 : 0));
    case 5: return give(sum(wide(mul(x, along)), {axis}));
    case 6: return give(sum(square(wide(x)), others));
    case 7: return give(softmax(x, axis));
    case 8: return give(mul(standardized(x, {axis}), along));
    case 9: return give(mul(standardized(x, others), along));
    case 10: return give(layerNorm(add(x, y), 1, nullptr, nullptr, 0.5).output);
    case 11: {
      TensorView* product = mul(x, y);
      return give(product, sum(wide(product), others));
    }
    case 12: return give(argmax(x, others), max(x, others));
    case 13: return give(var(wide(x), {axis}, 0, false), sum(gt(x, y), {axis}));
    case 14: return give(Welford(add(wide(x), wide(along)), others).avg, any(gt(x, 3), others));
    case 15: return give(sum(mul(softmax(wide(x), axis), logSoftmax(wide(y), axis)), {axis}));
    case 16: return give(sum(wide(flip(pad(x, {1, 2}, 1), {axis})), others));
    case 17: return give(add(wide(flatten(x)), iota(flatten(x)->size(0))), gt(x, along));
    case 18: {
      TensorView* next = sub(y, x);
      fusion.aliasOutputToInput(next, y);
      return give(min(next, others));
    }
    case 19: return give(indexSelect(x, axis, flip(iota(x->size(axis)), {0})), neg(x));
    case 20: return give(cat({x, neg(x), abs(x)}, axis), transpose(cat({y, x}, axis)));
    case 21: return give(transpose(softmax(add(x, along), axis)), mean(wide(y), {axis}));
    case 22: return give(add(cumsum(wide(mul(x, along)), axis), y));
    case 23: return give(flip(cummax(flip(x, {axis}), axis).indices, {axis}), max(y, {axis}));
    case 24: return give(cumsum(softmax(wide(x), axis), axis), logcumsumexp(wide(y), axis));
    case 25: {
      TensorView* pairs = floorDivide(iota(x->size(axis)), 2);
      return give(relu(indexAdd(wide(y), axis, pairs, wide(mul(x, along)))));
    }
    case 26: {
      const auto [values, indices] = sort(x, shorter, {.descending = axis % 2 == 0});
      return give(add(values, y), indices);
    }
    case 27: return give(topk(neg(x), 2, shorter).indices, topk(y, 1, shorter).values);
    case 28: return give(sum(unfold(pad(wide(relu(x)), {1, 1}), -1, 3), {-1}));
    case 29:
      return give(sum(wide(padByEdges(padByEdges(x, axis, 3, 5), -1, 1, 1, true)), {0}),
                  padByEdges(mul(y, along), -1, 8, 8));
    default: {
      TensorView* windows = unfold(unfold(pad(x, {2, 1, 0, 1}, 1), -2, 2), -2, 3, 2);
      return give(max(windows, {-2, -1}));
    }
  }
}

std::vector<Tensor> ShapedProgram::layouts() const {
  Shape strides(shape.size());
  int64_t stride = 1;
  for (const int64_t each : std::views::reverse(order_))
    strides[each] = std::exchange(stride, stride * shape[each]);
  return {{nullptr, dtype_, shape, strides},
          {nullptr, dtype_, shape, contiguousStrides(shape)},
          {nullptr, dtype_, {shape[axis]}, {1}}};
}

Arguments ShapedProgram::randomArguments() const {
  Arguments arguments;
  for (const Tensor& layout : layouts()) {
    arguments.emplace_back(Tensor::random({layout.numel()}, dtype_, arguments.size())
                               .asStrided(layout.sizes(), layout.strides()));
  }
  return arguments;
}

Arguments ShapedProgram::argumentsWithoutData() const {
  const std::vector<Tensor> tensors = layouts();
  return {tensors.begin(), tensors.end()};
}

std::string ShapedProgram::describe() const {
  return str("kind ", kind_, " of ", dtype_, shape, " in the order ", order_, ", along axis ",
             axis);
}

}  // namespace fusewright::test
