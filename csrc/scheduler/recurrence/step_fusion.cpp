#include "scheduler/recurrence/step_fusion.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "ops/pointwise.h"

namespace fusewright {
namespace {

void addStandIn(Arguments& arguments, DataType dtype, const ExecutionPlan::View& view,
                int64_t misalignment) {
  const SymbolicValue value{dtype,
                            {view.sizes.begin(), view.sizes.end()},
                            {view.strides.begin(), view.strides.end()},
                            misalignment};
  arguments.push_back(value.standIn({}, arguments.size()));
}

using Window = ExecutionPlan::Loop::Window;

class StepCopier {
 public:
  explicit StepCopier(StepFusion& step)
      : step_(step),
        outer_(step.outer),
        parts_(step.parts),
        fusion_(*step.fusion),
        loop_(step.loop) {}

  void copy() {
    loop_.length = concrete(parts_.steps.length).offset();
    loop_.stacks = parts_.stacks.size();
    for (const RecurrenceParts::State& state : parts_.states) {
      addInput(state.state, /*contiguous=*/true);
      loop_.initial.push_back(windowOf(state.initial));
    }
    for (const RecurrenceParts::Origin& read : parts_.reads) {
      addInput(read.view, /*contiguous=*/false)->setLabel(read.source->label());
      loop_.windows.push_back(windowOf(read));
    }
    std::vector<TensorView*> places;
    for (const RecurrenceParts::Stack& stack : parts_.stacks) places.push_back(addPlace(stack));
    for (const Operation* operation : parts_.body) copyOperation(*operation);

    // Copies, so that no value of the body takes an output's layout.
    const auto result = [&](const TensorView* original) {
      TensorView* copy = set(copies_.at(original));
      if (outer_.fusion().isCutAfter(original)) fusion_.cutAfter(copy);
      return copy;
    };
    for (const RecurrenceParts::State& state : parts_.states) {
      fusion_.addOutput(result(state.next));
      const Shape sizes = shapeOf(state.state);
      loop_.results.emplace_back(nullptr, state.state->dtype(), sizes, contiguousStrides(sizes));
    }
    for (size_t i = 0; i < places.size(); ++i)
      fusion_.aliasOutputToInput(result(parts_.stacks[i].value), places[i]);
  }

 private:
  Expr concrete(const Expr& expr) const {
    const Expr specialized = outer_.specialize(expr);
    Substitution values;
    for (const Expr& symbol : symbolsOf(specialized)) {
      if (!symbol.varies()) values.emplace(symbol, outer_.fix(symbol, "plan a time step"));
    }
    return substitute(specialized, values);
  }

  Shape shapeOf(const TensorView* tensor) const {
    Shape sizes;
    for (const Expr& size : outer_.sizesOf(tensor)) sizes.push_back(concrete(size).offset());
    return sizes;
  }

  TensorView* addInput(const TensorView* original, bool contiguous) {
    const Shape sizes = shapeOf(original);
    TensorView* input =
        fusion_.defineInput({sizes.begin(), sizes.end()}, original->dtype(), contiguous);
    fusion_.addInput(input);
    return copies_[original] = input;
  }

  size_t addOperand(KernelInput source) {
    step_.sources.push_back(std::move(source));
    return loop_.stacks + step_.sources.size() - 1;
  }

  Window windowOf(const RecurrenceParts::Origin& origin) {
    const std::vector<Expr> strides = outer_.stridesOf(origin.source);
    Expr address = 0;
    for (size_t axis = 0; axis < strides.size(); ++axis)
      address = address + concrete(origin.coordinates[axis]) * concrete(strides[axis]);
    Window window{addOperand({origin.source}), {shapeOf(origin.view)}};
    for (size_t axis = 0; axis < window.view.sizes.size(); ++axis)
      window.view.strides.push_back(divideTerms(address, coordinate(axis)).quotient.offset());
    if (std::ranges::count(window.view.sizes, 0) > 0) return window;
    window.offset = address.offset();
    window.stride = divideTerms(address, parts_.steps.index).quotient.offset();
    return window;
  }

  TensorView* addPlace(const RecurrenceParts::Stack& stack) {
    const Tensor& all =
        loop_.results.emplace_back(nullptr, stack.stacked->dtype(), shapeOf(stack.stacked),
                                   evaluate(outer_.stridesOf(stack.stacked), outer_.bindings()));
    ExecutionPlan::View view{shapeOf(stack.value),
                             {all.strides().begin() + 1, all.strides().end()}};
    // With no steps, strides that hold the length are 0.
    if (loop_.length == 0) view.strides = contiguousStrides(view.sizes);
    const bool is_empty = std::ranges::count(view.sizes, 0) > 0;
    loop_.windows.push_back({loop_.results.size() - 1, view, 0, is_empty ? 0 : all.strides()[0]});
    TensorView* place =
        fusion_.defineInput({view.sizes.begin(), view.sizes.end()}, all.dtype(),
                            std::vector<Expr>(view.strides.begin(), view.strides.end()));
    fusion_.addInput(place);
    return place;
  }

  bool followsLength(const Scalar& scalar) const {
    const Expr* expr = scalar.asExpr();
    return expr != nullptr && !expr->varies() &&
           std::ranges::any_of(
               symbolsOf(outer_.fusion().resolve(parts_.steps.length)),
               [&](const Expr& symbol) { return outer_.fusion().resolve(*expr).contains(symbol); });
  }

  // The kernels must serve any value of an input, and should serve any length.
  Scalar copyScalar(const Scalar& scalar) {
    const bool is_input = outer_.fusion().positionOf(scalar).has_value();
    if (!is_input && !followsLength(scalar))
      return scalar.asExpr() != nullptr ? Scalar(concrete(*scalar.asExpr())) : scalar;
    if (const auto known = scalars_.find(scalar.key()); known != scalars_.end())
      return known->second;
    const Scalar input = fusion_.defineScalar(scalar.dtype());
    fusion_.addInput(input);
    loop_.windows.push_back({addOperand({.scalar = is_input ? scalar : Scalar(concrete(scalar))})});
    return scalars_.emplace(scalar.key(), input).first->second;
  }

  void copyOperation(const Operation& original) {
    Operation copy = original.withoutGraph();
    copy.gather_extent = concrete(original.gather_extent);
    copy.operands = original.operands;
    for (Operand& operand : copy.operands) {
      if (const TensorView* read = operand.tensor) {
        operand.tensor = copies_.at(read);
        // A cut after a result needs no kernel of its own, so only a reader makes one.
        if (outer_.fusion().isCutAfter(read) && !operand.tensor->isFusionInput())
          fusion_.cutAfter(operand.tensor);
      }
      operand.scalar = copyScalar(operand.scalar);
      for (Expr& each : operand.map.coordinates) each = concrete(each);
      for (Condition& condition : operand.map.valid) condition.slack = concrete(condition.slack);
    }
    std::vector<Expr> extents;
    std::vector<IterType> kinds;
    for (const IterDomain* axis : original.domain.root()) {
      extents.push_back(concrete(axis->extent()));
      kinds.push_back(axis->isReduction() ? IterType::Reduction : IterType::Iteration);
    }
    copy.domain = Domain(&fusion_, extents, kinds);
    std::vector<DataType> types;
    for (const TensorView* output : original.outputs) types.push_back(output->dtype());
    const Operation* added = fusion_.define(std::move(copy), types);
    for (size_t i = 0; i < types.size(); ++i) {
      copies_[original.outputs[i]] = added->outputs[i]->setLabel(original.outputs[i]->label());
    }
  }

  StepFusion& step_;
  const BoundFusion& outer_;
  const RecurrenceParts& parts_;
  Fusion& fusion_;
  ExecutionPlan::Loop& loop_;
  std::unordered_map<const TensorView*, TensorView*> copies_;
  std::unordered_map<Scalar::Key, Scalar> scalars_;
};

void addExamples(const StepFusion& step, const std::vector<Window>& windows, int64_t number,
                 Arguments& arguments) {
  for (const auto& [operand, view, offset, stride] : windows) {
    const bool is_result = operand < step.loop.stacks;
    const TensorView* tensor = is_result ? step.parts.stacks[operand].stacked
                                         : step.sources[operand - step.loop.stacks].tensor;
    if (tensor == nullptr) {
      arguments.emplace_back(0);
      continue;
    }
    const int64_t start =
        step.outer.misalignmentOf(tensor) + (offset + number * stride) * sizeOf(tensor->dtype());
    addStandIn(arguments, tensor->dtype(), view, floorMod(start, kMaxVectorBytes));
  }
}

}  // namespace

StepFusion::StepFusion(const BoundFusion& outer, const RecurrenceParts& parts)
    : outer(outer), parts(parts), fusion(std::make_unique<Fusion>()) {
  StepCopier(*this).copy();
}

Arguments StepFusion::exampleAt(int64_t step) const {
  Arguments arguments;
  for (size_t i = loop.stacks; i < loop.results.size(); ++i) {
    const Tensor& state = loop.results[i];
    addStandIn(arguments, state.dtype(), {state.sizes(), state.strides()}, 0);
  }
  addExamples(*this, loop.windows, step, arguments);
  return arguments;
}

Arguments StepFusion::initialExample() const {
  Arguments arguments;
  addExamples(*this, loop.initial, 0, arguments);
  return arguments;
}

}  // namespace fusewright
