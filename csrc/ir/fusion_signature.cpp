// Fusion::signature: what a graph takes and gives, and the checks that it can run.
#include <algorithm>
#include <unordered_set>

#include "base/error.h"
#include "ir/fusion.h"
#include "ir/operands.h"
#include "ir/step_loops.h"

namespace fusewright {
namespace {

// Every launch-time expression that the operation was written with.
std::vector<Expr> exprsOf(const Operation& operation) {
  std::vector<Expr> exprs = {operation.gather_extent};
  if (operation.steps) exprs.push_back(operation.steps->length);
  for (const IterDomain* axis : operation.domain.root()) exprs.push_back(axis->extent());
  for (const Transform& transform : operation.domain.transforms())
    exprs.insert(exprs.end(), {transform.factor, transform.offset});
  for (const Operand& operand : operation.operands) {
    exprs.insert(exprs.end(), operand.map.coordinates.begin(), operand.map.coordinates.end());
    if (const Expr* expr = operand.scalar.asExpr()) exprs.push_back(*expr);
  }
  if (operation.library_call)
    std::ranges::copy(exprsOf(*operation.library_call), std::back_inserter(exprs));
  return exprs;
}

void noteDivisions(const Expr& expr, std::vector<Expr>& divisions) {
  for (const Expr& operand : expr.operands()) noteDivisions(operand, divisions);
  if (expr.isDivision() && !expr.varies() && !expr.operands()[1].asConstant() &&
      std::ranges::count(divisions, expr) == 0)
    divisions.push_back(expr);
}

}  // namespace

Signature Fusion::signature() const {
  FW_CHECK(!outputs_.empty() || std::ranges::any_of(operations_,
                                                    [](const auto& each) {
                                                      return each->external_id ||
                                                             changesInput(*each);
                                                    }),
           "the fusion has no output; call addOutput");
  Signature result{.requirements = requirements_};
  std::unordered_map<const TensorView*, size_t> input_number;
  std::unordered_set<std::string> given;
  for (const Input& input : inputs_) {
    if (const auto* tensor = std::get_if<TensorView*>(&input)) {
      input_number[*tensor] = result.inputs.size();
      Signature::Input& entry = result.inputs.emplace_back(declared_.at((*tensor)->id()));
      entry.name = describe(*tensor);
      for (Expr& stride : entry.strides) stride = resolve(stride);
      for (const Expr& size : entry.sizes) given.insert(size.name());
      for (const Expr& stride : entry.strides) given.insert(stride.name());
      given.insert(entry.symbol.value_or(0).name());
    } else {
      const auto& scalar = std::get<Scalar>(input);
      result.inputs.push_back(
          {.name = toString(scalar), .dtype = scalar.dtype(), .is_tensor = false});
      if (scalar.asExpr() != nullptr) result.inputs.back().symbol = *scalar.asExpr();
      given.insert(toString(scalar));
    }
  }
  // An operation that leads to no output may have used tensors that are not inputs.
  std::erase_if(result.requirements, [&](const Signature::Requirement& requirement) {
    return std::ranges::any_of(symbolsOf(requirement.left - requirement.right),
                               [&](const Expr& symbol) { return !given.contains(symbol.name()); });
  });
  const std::vector<Operation*> used = operations();
  const StepLoops checked(*this, used);
  for (const Operation* operation : used) {
    const TensorView* output = operation->outputs[0];
    FW_CHECK(!output->isFusionInput() || input_number.contains(output), describe(output),
             " is used, but is not an input; call addInput");
    const auto checkGiven = [&](const std::string& name) {
      FW_CHECK(given.contains(name), describe(output), " uses ", name,
               ", which no input gives; call addInput");
    };
    for (const Operand& operand : operation->operands) {
      if (operand.scalar.asParameter() != nullptr) checkGiven(toString(operand.scalar));
    }
    for (const Expr& expr : exprsOf(*operation)) {
      if (expr.asConstant()) continue;
      for (const Expr& symbol : symbolsOf(expr)) {
        if (symbol.varies() || given.contains(symbol.name())) continue;
        const auto* type = std::ranges::find(kLaunchTypes, symbol, parallelDim);
        if (type != kLaunchTypes.end()) {
          // The graph's values do not depend on it, and lowering refuses one that is not set.
          result.launch_extents[symbol] = launch_[*type].value_or(1);
        } else {
          checkGiven(symbol.name());
        }
      }
      noteDivisions(expr, result.divisions);
    }
    if (operation->scatters()) {
      const auto input = input_number.find(memoryOwnerOf(output));
      if (input != input_number.end()) result.scattered.push_back(input->second);
    } else if (operation->overwrites) {
      const auto input = input_number.find(operation->operands[*operation->overwrites].tensor);
      if (input != input_number.end()) result.overwritten.push_back(input->second);
    }
    for (const Transform& transform : operation->domain.transforms()) {
      if (!transform.isSplit() || transform.factor.asConstant()) continue;
      const auto known = [&](const auto& each) {
        return each.left == 1 && each.right == transform.factor;
      };
      if (std::ranges::any_of(result.requirements, known)) continue;
      result.requirements.push_back(
          {1, transform.factor, false,
           str("the split factor ", transform.factor, " must be at least 1")});
    }
  }
  for (const auto& [tensor, strides, updates] : outputs_) {
    Signature::Output& entry = result.outputs.emplace_back(
        Signature::Output{describe(tensor), tensor->dtype(), tensor->sizes(),
                          strides.empty() ? rowMajorStrides(tensor->sizes()) : strides});
    for (Expr& stride : entry.strides) stride = resolve(stride);
    if (updates == nullptr) continue;
    FW_CHECK(input_number.contains(updates), describe(updates),
             " is overwritten, but is not an input; call addInput");
    entry.updates = input_number.at(updates);
  }
  return result;
}

}  // namespace fusewright
