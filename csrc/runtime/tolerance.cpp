#include "runtime/tolerance.h"

#include <algorithm>
#include <cmath>
#include <random>
#include <unordered_set>

#include "base/error.h"
#include "ir/operands.h"
#include "ir/step_loops.h"
#include "simulator/reference.h"

namespace fusewright::runtime {
namespace {

constexpr int kDisturbedRuns = 4;
// Covers the few units in the last place that each of CUDA's math functions may be off.
constexpr double kBaseRoundings = 32;

// The largest relative error of one rounding.
double roundoff(DataType type) {
  return isFloating(type) ? std::ldexp(1.0, -traitsOf(type).significand_bits) : 0;
}

// The least subnormal.
double smallestStep(DataType type) {
  const TypeTraits& real = traitsOf(isFloating(type) ? type : DataType::Double);
  return std::ldexp(1.0, 2 - real.largest_exponent - real.significand_bits);
}

// Whether its elements are its operands' own, or constants that its type holds.
bool isExact(const TensorView* tensor) {
  const Operation& operation = *tensor->definition();
  if (operation.kind == Operation::Kind::Input || operation.kind == Operation::Kind::Gather ||
      (operation.scatters() && !operation.combines) || operation.boundsRecurrence()) {
    return true;
  }
  return operation.kind == Operation::Kind::Move &&
         std::ranges::all_of(operation.operands, [&](const Operand& operand) {
           if (operand.tensor != nullptr) return operand.tensor->dtype() == tensor->dtype();
           const Number* number = operand.scalar.asNumber();
           return number != nullptr &&
                  toDouble(castNumber(*number, tensor->dtype())) == toDouble(*number);
         });
}

double reducedLength(const Operation& operation, const Bindings& bindings) {
  const Axes& root = operation.domain.root();
  if (operation.kind == Operation::Kind::Scan)
    return static_cast<double>(evaluate(root[operation.along]->extent(), bindings));
  if (operation.kind != Operation::Kind::Reduce) return 0;
  double length = 1;
  for (const IterDomain* axis : root) {
    if (axis->isReduction()) length *= static_cast<double>(evaluate(axis->extent(), bindings));
  }
  return length;
}

// Roundings add up like a random walk. A 16-bit intermediate may or may not be rounded.
double noiseOf(const TensorView* output, const Bindings& bindings) {
  double unit = 0;
  double roundings = 0;
  double longest_reduction = 0;
  double half_unit = 0;
  double half_roundings = 0;
  double steps = 1;
  // With each tensor, whether the output is a plain copy of it.
  std::vector<std::pair<const TensorView*, bool>> pending = {{output, true}};
  std::unordered_set<const TensorView*> seen = {output};
  while (!pending.empty()) {
    const auto [tensor, is_result] = pending.back();
    pending.pop_back();
    const bool exact = isExact(tensor);
    if (!exact && isFloating(tensor->dtype())) {
      unit = std::max(unit, roundoff(computeType(tensor->dtype())));
      roundings += 1;
      longest_reduction =
          std::max(longest_reduction, reducedLength(*tensor->definition(), bindings));
      // A scatter rounds each time that it combines.
      if (isNarrowReal(tensor->dtype()) && (!is_result || tensor->definition()->combines)) {
        half_unit = std::max(half_unit, roundoff(tensor->dtype()));
        half_roundings += 1;
      }
    }
    if (const Operation& definition = *tensor->definition();
        definition.kind == Operation::Kind::State) {
      // A state holds what its Carry got, with the roundings of all the steps before.
      steps = std::max(steps, static_cast<double>(
                                  evaluate(definition.steps.value_or(Steps{}).length, bindings)));
      for (const Operation* use : tensor->fusion()->usesOf(tensor)) {
        if (use->kind == Operation::Kind::Carry && stateOf(*use) == tensor)
          pending.emplace_back(use->operands[0].tensor, false);
      }
    }
    for (const TensorView* source : tensorsReadBy(*tensor->definition())) {
      if (seen.insert(source).second) pending.emplace_back(source, is_result && exact);
    }
  }
  return unit * (kBaseRoundings + 4 * std::sqrt(roundings * steps) + std::sqrt(longest_reduction)) +
         half_unit * 2 * std::sqrt(half_roundings);
}

// Of the finite elements that are not zero.
double medianMagnitude(const Tensor& tensor) {
  std::vector<double> values = tensor.values();
  std::erase_if(values, [](double value) { return value == 0 || !std::isfinite(value); });
  if (values.empty()) return 0;
  const auto middle = values.begin() + (std::ssize(values) - 1) / 2;
  std::ranges::nth_element(values, middle, {}, [](double value) { return std::fabs(value); });
  return std::fabs(*middle);
}

bool isReal(const Argument& input) {
  return input.isTensor() && isFloating(input.tensor().dtype());
}

// Each element moves by between half and one and a half times `amount` of itself.
Tensor disturbed(const Tensor& tensor, double amount, std::mt19937_64& engine) {
  std::uniform_real_distribution<double> uniform(-1, 1);
  Tensor result = Tensor::emptyStrided(tensor.sizes(), tensor.strides(), tensor.dtype());
  for (int64_t i = 0, count = tensor.numel(); i < count; ++i) {
    const double draw = uniform(engine);
    result.set(i, toDouble(tensor.get(i)) * (1 + amount * (draw + std::copysign(0.5, draw))));
  }
  return result;
}

}  // namespace

Tolerance::Tolerance(const Fusion& fusion, const Arguments& inputs, size_t output,
                     const Tensor& expected)
    : fusion_(fusion), inputs_(inputs), output_(output), expected_(expected) {
  if (!isFloating(expected.dtype())) return;
  noise_ = noiseOf(fusion.outputs()[output].tensor, bindArguments(fusion.signature(), inputs));
  median_ = medianMagnitude(expected);
}

double Tolerance::at(int64_t position) const {
  if (noise_ == 0) return 0;
  const double magnitude = std::fabs(toDouble(expected_.get(position)));
  const double last_place =
      std::max(2 * roundoff(expected_.dtype()) * magnitude, smallestStep(expected_.dtype()));
  return last_place + noise_ * magnitude + noise_ * median_ +
         (sensitivity_.empty() ? 0 : 2 * sensitivity_[position]);
}

bool Tolerance::allows(int64_t position, double error) {
  if (error > at(position) && noise_ > 0 && sensitivity_.empty()) measureSensitivity();
  return error <= at(position);
}

void Tolerance::measureSensitivity() {
  // A 16-bit input cannot move by less than its last place, so the effect is scaled back.
  double amount = noise_;
  for (const Argument& input : inputs_) {
    if (isReal(input)) amount = std::max(amount, 2 * roundoff(input.tensor().dtype()));
  }
  sensitivity_.assign(expected_.numel(), 0);
  for (int run = 0; run < kDisturbedRuns; ++run) {
    std::mt19937_64 engine(run);
    Arguments nearby = inputs_;
    for (Argument& input : nearby) {
      if (isReal(input)) input = disturbed(input.tensor(), amount, engine);
    }
    std::vector<double> values;
    try {
      values = evaluateReference(fusion_, nearby)[output_].values();
    } catch (const Error&) {
      continue;  // a gather index that was computed from a real has left its range
    }
    for (int64_t i = 0; i < std::ssize(values); ++i) {
      const double moved = std::fabs(values[i] - toDouble(expected_.get(i))) * noise_ / amount;
      if (std::isfinite(moved)) sensitivity_[i] = std::max(sensitivity_[i], moved);
    }
  }
}

}  // namespace fusewright::runtime
