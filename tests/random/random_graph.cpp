// Grows a graph one operation at a time, mostly from its newest tensor.

#include <algorithm>
#include <limits>
#include <numeric>
#include <set>

#include "random/draft.h"

namespace fusewright::fuzz {
namespace {

using enum DataType;

class GraphMaker {
 public:
  explicit GraphMaker(Draft& draft)
      : draft_(draft),
        dice_(draft.dice),
        automatic_(draft.program().mode != Mode::Hand),
        symbolic_(dice_.percent(automatic_ ? 60 : 30)),
        mixed_types_(dice_.percent(50)),
        non_finite_(dice_.percent(30)),
        movement_(dice_.pick({0, 15, 40})) {}

  void run() {
    const bool has_long_rows = automatic_ && dice_.percent(25);
    const bool starts_with_product = !has_long_rows && dice_.percent(automatic_ ? 20 : 5);
    std::optional<int> first;
    while (!first) {
      first = starts_with_product
                  ? addInput({productExtent(), productExtent()}, dice_.pick({Half, BFloat16}))
                  : addInput(has_long_rows ? longRows() : randomShape(), randomType());
    }
    if (starts_with_product) addProduct(*first);
    for (int64_t left = dice_.between(3, 12); left > 0; --left) {
      const std::vector<int> ids = draft_.tensorIds();
      const int x = dice_.percent(80) ? ids.back() : dice_.pick(ids);
      if (draft_.program().mode == Mode::Irregular && dice_.percent(35)) {
        addIrregular(draft_, x, std::bind_front(&GraphMaker::addInput, this));
      } else if (dice_.percent(movement_)) {
        addMovement(x);
      } else if (dice_.percent(20)) {
        addReduction(x);
      } else if (dice_.percent(5)) {
        addProduct(x);
      } else {
        addPointwise(x);
      }
    }
    addOutputs();
  }

 private:
  std::optional<int> add(Action action, std::vector<int> tensors, int64_t option = 0,
                         Shape numbers = {}) {
    return draft_.tryStep({action, std::move(tensors), option, std::move(numbers)});
  }
  std::optional<int> apply(Opcode opcode, std::vector<int> tensors, Shape constant = {}) {
    return add(Action::Pointwise, std::move(tensors), static_cast<int64_t>(opcode),
               std::move(constant));
  }

  int64_t randomExtent() {
    if (dice_.percent(automatic_ ? 10 : 5)) return automatic_ && dice_.percent(35) ? 0 : 1;
    if (automatic_ && dice_.percent(20))
      return dice_.pick({128, 255, 512, 1000, 1031, 4096, 20000});
    if (dice_.percent(25)) return dice_.pick({31, 32, 33, 48, 64, 65, 96, 130});
    return dice_.pick({2, 3, 4, 4, 5, 6, 7, 8, 8, 9, 12, 13, 16, 17});
  }

  Shape randomShape() {
    Shape sizes(dice_.pick({1, 1, 2, 2, 2, 2, 2, 3, 3, 4}));
    for (int64_t& size : sizes) size = randomExtent();
    return sizes;
  }

  Shape longRows() {
    const int64_t width =
        dice_.pick({100, 256, 1000, 4096, 9000, 24000, 48000}) + dice_.pick({0, 0, 1, 3});
    return {dice_.between(2, std::max<int64_t>(3, 50'000 / width)), width};
  }

  // Often a multiple of 8, as the copy engine needs.
  int64_t productExtent() {
    return automatic_ && dice_.percent(65) ? dice_.pick({8, 24, 40, 64, 72, 136}) : randomExtent();
  }

  DataType randomType() {
    if (!mixed_types_) return Float;
    return dice_.pick(
        {Float, Float, Half, Half, BFloat16, Double, Int64, Int32, Int16, Int8, UInt8, Bool});
  }

  std::optional<int> addInput(const Shape& sizes, DataType dtype) {
    const int64_t last_layout = static_cast<int64_t>(Layout::Expanded);
    Step input{.action = Action::Input,
               .option = dice_.percent(automatic_ ? 50 : 25) ? dice_.between(1, last_layout) : 0,
               .numbers = sizes,
               .dtype = dtype,
               .symbolic_axes = symbolic_ ? symbolicAxes(sizes) : 0};
    if (non_finite_ && isFloating(dtype) && dice_.percent(60)) {
      constexpr double kInfinity = std::numeric_limits<double>::infinity();
      input.non_finite.resize(dice_.between(1, 3));
      for (double& value : input.non_finite)
        value = dice_.pick({std::numeric_limits<double>::quiet_NaN(), kInfinity, -kInfinity});
      // Mostly few, or every sum would be NaN.
      input.spacing = dice_.percent(20) ? dice_.between(1, 3)
                                        : dice_.between(countOf(sizes) / 4, countOf(sizes)) + 1;
    }
    return draft_.tryStep(std::move(input));
  }

  // A symbolic axis of one element does not broadcast, so only the first input may have one.
  uint64_t symbolicAxes(const Shape& sizes) {
    uint64_t axes = 0;
    for (size_t axis = 0; axis < sizes.size(); ++axis) {
      const bool allowed = sizes[axis] != 1 || draft_.program().graph.empty();
      if (allowed && dice_.percent(70)) axes |= uint64_t{1} << axis;
    }
    return axes;
  }

  bool broadcastTogether(int a, int b) const {
    const TensorView* x = draft_.tensor(a);
    const TensorView* y = draft_.tensor(b);
    for (int64_t axis = -std::min(x->rank(), y->rank()); axis < 0; ++axis) {
      if (x->size(axis) != 1 && y->size(axis) != 1 &&
          draft_.valueOf(x->size(axis)) != draft_.valueOf(y->size(axis))) {
        return false;
      }
    }
    return true;
  }

  // A tensor that can be combined with x: an earlier one, or a new source.
  int partnerOf(int x) {
    std::vector<int> earlier = draft_.tensorIds();
    std::erase_if(earlier, [&](int id) { return id == x || !broadcastTogether(x, id); });
    if (!earlier.empty() && dice_.percent(65)) return dice_.pick(earlier);
    Shape sizes = draft_.shapeOf(x);
    for (int64_t& size : sizes) size = dice_.percent(20) ? 1 : size;
    if (!sizes.empty() && dice_.percent(20)) sizes.erase(sizes.begin());
    if (dice_.percent(80)) return addInput(sizes, randomType()).value_or(x);
    const bool counts = !sizes.empty() && dice_.percent(60);
    return draft_
        .tryStep({.action = counts ? Action::Iota : Action::Full,
                  .option = dice_.between(0, 3),
                  .numbers = counts ? Shape{sizes.back()} : sizes,
                  .dtype = randomType()})
        .value_or(x);
  }

  void addPointwise(int x) {
    using enum Opcode;
    const int64_t choice = dice_.below(100);
    if (choice < 40) {
      apply(dice_.pick({Add, Add, Add, Sub, Sub, Mul, Maximum, Minimum, BitwiseXor}),
            {x, partnerOf(x)});
    } else if (choice < 60) {
      apply(dice_.pick({Add, Add, Sub, Mul, Remainder, FloorDivide}), {x}, {dice_.between(2, 7)});
    } else if (choice < 64) {
      add(Action::WithScalar, {x}, static_cast<int64_t>(dice_.pick({Add, Mul})),
          {dice_.between(2, 5)});
    } else if (choice < 76) {
      apply(dice_.pick({Neg, Neg, Neg, Neg, Abs, Tanh, Sin}), {x});
    } else if (choice < 81) {
      const int other = partnerOf(x);
      if (const auto condition = apply(dice_.pick({Lt, Ge, Ne}), {x, other})) {
        apply(Where, {*condition, other, x});
      }
    } else if (choice < 88) {
      add(Action::Set, {x});
    } else {
      draft_.tryStep({.action = Action::Cast, .tensors = {x}, .dtype = randomType()});
    }
  }

  void addReduction(int x) {
    using enum Reduction;
    const Shape sizes = draft_.shapeOf(x);
    if (sizes.empty()) return;
    const int64_t surely =
        dice_.percent(50) ? std::ssize(sizes) - 1 : dice_.below(std::ssize(sizes));
    Shape axes;
    for (int64_t axis = 0; axis < std::ssize(sizes); ++axis) {
      if (axis == surely || dice_.percent(20)) axes.push_back(axis);
    }
    const bool over_nothing = std::ranges::any_of(axes, [&](int64_t i) { return sizes[i] == 0; });
    const Reduction kind = over_nothing
                               ? Sum
                               : dice_.pick({Sum, Sum, Sum, Sum, Sum, Max, Max, Min, ArgMax, ArgMin,
                                             Any, Prod, Mean, Welford, Welford, MaxSum});
    std::optional<int> result = add(Action::Reduce, {x}, static_cast<int64_t>(kind), axes);
    if (result && kind == Welford && dice_.percent(60)) {
      result = add(Action::Sibling, {*result}, dice_.pick({1, 1, 2}));
    }
    if (result && kind == MaxSum && dice_.percent(70)) result = add(Action::Sibling, {*result}, 1);
    // As a normalization's backward pass does, sum the other way too.
    if (automatic_ && axes.size() == 1 && sizes.size() == 2 && dice_.percent(30))
      add(Action::Reduce, {x}, static_cast<int64_t>(Sum), {1 - axes[0]});
    // As a normalization does, bring the result back to its operand.
    if (!dice_.percent(60)) return;
    for (const int64_t axis : axes) {
      if (result) result = add(Action::Unsqueeze, {*result}, axis);
    }
    if (result) apply(dice_.pick({Opcode::Sub, Opcode::Add}), {x, *result});
  }

  // x times a new matrix, a batch of them or a vector, on either side.
  void addProduct(int x) {
    const Shape sizes = draft_.shapeOf(x);
    if (sizes.empty()) return;
    DataType dtype = draft_.tensor(x)->dtype();
    if (!isFloating(dtype) || dice_.percent(30)) {
      dtype = dice_.pick({Half, BFloat16});
      x = draft_.tryStep({.action = Action::Cast, .tensors = {x}, .dtype = dtype}).value_or(x);
    }
    const bool is_left = sizes.size() == 1 || dice_.percent(75);
    const int64_t depth = sizes[sizes.size() - (is_left ? 1 : 2)];
    const int64_t width = productExtent();
    if (countOf(sizes) * width > (automatic_ ? 1'000'000 : 10'000)) return;
    Shape other = is_left ? Shape{depth, width} : Shape{width, depth};
    if (dice_.percent(10)) {
      other = {depth};
    } else if (dice_.percent(25)) {
      other.insert(other.begin(), sizes.size() > 2 ? sizes[sizes.size() - 3] : 2);
    }
    const std::optional<int> y = addInput(other, dtype);
    if (!y) return;
    const std::optional<int> product =
        add(Action::Matmul, is_left ? std::vector{x, *y} : std::vector{*y, x});
    if (product && dice_.percent(60))
      draft_.tryStep({.action = Action::Cast, .tensors = {*product}, .dtype = dtype});
  }

  void addMovement(int x) {
    const Shape sizes = draft_.shapeOf(x);
    const int64_t rank = std::ssize(sizes);
    if (rank == 0) return addBroadcast(x);
    const int64_t axis = dice_.below(rank);
    const int64_t size = sizes[axis];
    switch (dice_.below(9)) {
      case 0: return addBroadcast(x);
      case 1: return addReshape(x, axis);
      case 2: return addCat(x, axis);
      case 3: return addGather(x, axis);
      case 4: add(Action::Flip, {x}, axis); break;
      case 5: {
        const int64_t start = dice_.between(0, size / 2);
        const int64_t stop = dice_.between(std::min(start + 1, size), size);
        add(Action::Slice, {x}, axis, {start, stop, dice_.pick({1, 1, 1, 2, 3})});
        break;
      }
      case 6: {
        Shape widths(2 * (rank - axis));
        widths[widths.size() - 2] = dice_.between(size > 2 ? -1 : 0, 4);
        widths.back() = dice_.between(size > 2 ? -1 : 0, 4);
        add(Action::Pad, {x}, dice_.between(0, 1), widths);
        break;
      }
      default: {
        if (rank == 1) return addReshape(x, axis);
        Shape order(rank);
        std::iota(order.begin(), order.end(), 0);
        std::swap(order[axis], order[(axis + dice_.between(1, rank - 1)) % rank]);
        add(Action::Permute, {x}, 0, order);
      }
    }
  }

  void addBroadcast(int x) {
    const int64_t rank = draft_.tensor(x)->rank();
    if (rank >= 4) return;
    const int64_t axis = dice_.between(0, rank);
    const std::optional<int> wider = add(Action::Unsqueeze, {x}, axis);
    if (!wider) return;
    Shape sizes = draft_.shapeOf(*wider);
    sizes[axis] = dice_.between(2, 6);
    if (dice_.percent(70)) {
      if (const auto other = addInput(sizes, randomType())) apply(Opcode::Add, {*wider, *other});
      return;
    }
    Shape stretched(rank + 1, -1);
    stretched[axis] = sizes[axis];
    add(Action::Expand, {*wider}, 0, stretched);
  }

  void addReshape(int x, int64_t axis) {
    const Shape sizes = draft_.shapeOf(x);
    if (draft_.tensor(x)->size(axis) == 1) {
      add(Action::Squeeze, {x}, axis);
    } else if (axis + 1 < std::ssize(sizes) && dice_.percent(50)) {
      add(Action::Flatten, {x}, axis);
    } else {
      int64_t left = countOf(sizes);
      Shape regrouped;
      for (int64_t tries = dice_.between(1, 3); tries > 0; --tries) {
        const int64_t factor = std::gcd(left, dice_.pick({2, 4, 6, 12, 15, 35, 64}));
        regrouped.insert(regrouped.begin(), factor);
        left /= factor;
      }
      regrouped.insert(regrouped.begin(), left > 0 && dice_.percent(50) ? -1 : left);
      add(Action::Reshape, {x}, 0, regrouped);
    }
  }

  void addCat(int x, int64_t axis) {
    Shape sizes = draft_.shapeOf(x);
    sizes[axis] = dice_.between(automatic_ ? 0 : 1, 8);
    const int other = (dice_.percent(50) ? apply(Opcode::Add, {x}, {1})
                                         : addInput(sizes, draft_.tensor(x)->dtype()))
                          .value_or(x);
    add(Action::Cat, dice_.percent(70) ? std::vector{x, other} : std::vector{other, x, other},
        axis);
  }

  void addGather(int x, int64_t axis) {
    Shape sizes = draft_.shapeOf(x);
    if (sizes[axis] == 0) return;
    const bool selects = dice_.percent(50);
    sizes[axis] = dice_.between(1, 9);
    std::optional<int> index =
        addInput(selects ? Shape{sizes[axis]} : sizes, dice_.pick({Int64, Int32}));
    if (index) index = add(Action::WrapIndex, {x, *index}, axis);
    if (index) add(selects ? Action::IndexSelect : Action::Gather, {x, *index}, axis);
  }

  // An input that `x` could overwrite.
  std::optional<int> updatableBy(int x) const {
    for (const Step& step : draft_.program().graph) {
      if (step.action == Action::Input && static_cast<Layout>(step.option) != Layout::Expanded &&
          step.numbers == draft_.shapeOf(x) && step.dtype == draft_.tensor(x)->dtype()) {
        return step.id;
      }
    }
    return std::nullopt;
  }

  Shape paddedStrides(int x) const {
    Shape sizes = draft_.shapeOf(x);
    for (int64_t& size : sizes) ++size;
    std::ranges::reverse(sizes);
    const Shape strides = contiguousStrides(sizes);
    return {strides.rbegin(), strides.rend()};
  }

  // Whatever nothing reads is an output, and so are a few others.
  void addOutputs() {
    std::set<int> read;
    for (const Step& step : draft_.program().graph)
      read.insert(step.tensors.begin(), step.tensors.end());
    const std::vector<int> ids = draft_.tensorIds();
    for (const int id : ids) {
      const bool is_input = draft_.tensor(id)->isFusionInput();
      if (automatic_ && !is_input && dice_.percent(3)) add(Action::CutAfter, {id});
      if (id != ids.back() && (is_input || read.contains(id)) && !dice_.percent(5)) continue;
      const std::optional<int> input = updatableBy(id);
      if (input && dice_.percent(10) && add(Action::Update, {id, *input})) continue;
      if (!dice_.percent(6) || !add(Action::StridedOutput, {id}, 0, paddedStrides(id))) {
        add(Action::Output, {id});
      }
    }
  }

  Draft& draft_;
  Dice& dice_;
  const bool automatic_;
  const bool symbolic_;
  const bool mixed_types_;
  const bool non_finite_;
  const int movement_;  // the chance of a movement operation
};

}  // namespace

void addGraph(Draft& draft) { GraphMaker(draft).run(); }

}  // namespace fusewright::fuzz
