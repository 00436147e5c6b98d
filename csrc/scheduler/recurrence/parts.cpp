#include "scheduler/recurrence/parts.h"

#include <algorithm>

#include "ir/operands.h"
#include "ir/step_loops.h"

namespace fusewright {
namespace {

// Time may run backwards, but a view's own strides are never negative.
bool isStrided(const Expr& position, const Expr& step) {
  return std::ranges::all_of(position.terms(), [&](const Expr::Term& term) {
    return !term.monomial.varies() || term.monomial == step ||
           (term.monomial.kind() == Expr::Kind::Symbol && term.coefficient > 0);
  });
}

// Follows it back through further views, as far as they are strided.
RecurrenceParts::Origin traced(RecurrenceParts::Origin origin, const Expr& step) {
  const auto isStored = [](const TensorView* tensor) {
    return tensor->isFusionOutput() || tensor->fusion()->isCutAfter(tensor);
  };
  while (origin.source->definition()->isView() && !isStored(origin.source)) {
    const Operand& operand = origin.source->definition()->operands[0];
    std::vector<Expr> coordinates = operand.map.coordinates;
    for (Expr& each : coordinates) each = substitute(each, atCoordinates(origin.coordinates));
    if (!std::ranges::all_of(coordinates, [&](const Expr& each) { return isStrided(each, step); }))
      break;
    origin = {origin.view, operand.tensor, std::move(coordinates)};
  }
  return origin;
}

RecurrenceParts::Origin originOf(TensorView* view, const Expr& step) {
  return traced({view, view, AccessMap::identity(view->rank()).coordinates}, step);
}

class Separator {
 public:
  explicit Separator(Fusion& fusion)
      : fusion_(fusion), operations_(fusion.operations()), step_loops_(fusion, operations_) {
    for (Operation* operation : operations_) {
      for (const TensorView* source : tensorsReadBy(*operation)) {
        if (source->definition()->kind == Operation::Kind::Carry)
          uses_of_last_[source].push_back(operation);
      }
    }
  }

  Recurrences separate() {
    // Each is described before any is changed.
    std::vector<RecurrenceParts> all;
    for (const std::vector<Operation*>& loop : step_loops_.loops()) all.push_back(partsOf(loop));
    Recurrences by_call;
    for (size_t i = 0; i < all.size(); ++i) {
      const Operation* call = replace(step_loops_.loops()[i], all[i]);
      by_call.emplace(call, std::move(all[i]));
    }
    return by_call;
  }

 private:
  RecurrenceParts partsOf(const std::vector<Operation*>& loop) const {
    RecurrenceParts parts{*step_loops_.around(loop[0])};
    const Expr& step = parts.steps.index;
    for (const Operation* operation : loop) {
      TensorView* result = operation->outputs[0];
      if (operation->steps && !operation->boundsRecurrence()) {
        const Operand& sequence = operation->operands[0];
        parts.reads.push_back(traced({result, sequence.tensor, sequence.map.coordinates}, step));
        continue;
      }
      for (const Operand& operand : operation->operands) {
        if (operand.tensor != nullptr && !step_loops_.varies(operand.tensor) &&
            std::ranges::count(parts.reads, operand.tensor, &RecurrenceParts::Origin::view) == 0)
          parts.reads.push_back(originOf(operand.tensor, step));
      }
      if (operation->kind == Operation::Kind::Carry) {
        const TensorView* state = stateOf(*operation);
        parts.states.push_back({state, operation->operands[0].tensor,
                                originOf(state->definition()->operands[0].tensor, step)});
      } else if (operation->kind == Operation::Kind::Stack) {
        parts.stacks.push_back({operation->operands[0].tensor, result});
      } else {
        parts.body.push_back(operation);
      }
    }
    return parts;
  }

  const Operation* replace(const std::vector<Operation*>& loop, RecurrenceParts& parts) {
    Operation call{.kind = Operation::Kind::External,
                   .name = "a recurrence",
                   .external_id = 0,
                   .domain = Domain(&fusion_, {}, {})};
    for (const RecurrenceParts::State& state : parts.states)
      call.operands.push_back({state.initial.source});
    for (const RecurrenceParts::Origin& read : parts.reads) call.operands.push_back({read.source});
    const Operation* first = *std::ranges::find_if(loop, &Operation::boundsRecurrence);
    TensorView* token = fusion_.define(std::move(call), {DataType::Bool}, first)->outputs[0];
    auto state = parts.states.begin();
    for (Operation* operation : loop) {
      if (operation->kind == Operation::Kind::Stack) makeResult(*operation, token);
      if (operation->kind == Operation::Kind::Carry) state++->last = lastValue(*operation, token);
    }
    return token->definition();
  }

  static TensorView* makeResult(Operation& operation, TensorView* token) {
    operation.kind = Operation::Kind::External;
    operation.operands = {{token}};
    operation.steps.reset();
    return operation.outputs[0];
  }

  // The recurrence writes a plain output itself. Any other use goes through a view of its result.
  TensorView* lastValue(Operation& carry, TensorView* token) {
    const std::vector<Operation*>& uses = uses_of_last_[carry.outputs[0]];
    if (uses.empty()) return nullptr;
    const std::vector<Expr> sizes = carry.outputs[0]->sizes();
    const auto output =
        std::ranges::find(fusion_.outputs(), uses[0]->outputs[0], &Fusion::Output::tensor);
    const bool is_plain_output =
        uses.size() == 1 && output != fusion_.outputs().end() && output->strides.empty() &&
        output->updates == nullptr && uses[0]->isView() && output->tensor->sizes() == sizes &&
        uses[0]->operands[0].map.coordinates == AccessMap::identity(sizes.size()).coordinates;
    if (is_plain_output) return makeResult(*uses[0], token);
    Operation* result = fusion_.define({.name = "last", .domain = Domain(&fusion_, sizes, {})},
                                       {carry.outputs[0]->dtype()}, &carry);
    carry.kind = Operation::Kind::Move;
    carry.operands = {whole(makeResult(*result, token))};
    carry.steps.reset();
    return result->outputs[0];
  }

  Fusion& fusion_;
  std::vector<Operation*> operations_;
  StepLoops step_loops_;
  std::unordered_map<const TensorView*, std::vector<Operation*>> uses_of_last_;
};

}  // namespace

SeparatedFusion separateRecurrences(const Fusion& fusion) {
  if (std::ranges::none_of(fusion.operations(), &Operation::boundsRecurrence)) return {};
  SeparatedFusion separated{std::make_unique<Fusion>(fusion)};
  separated.recurrences = Separator(*separated.outer).separate();
  return separated;
}

}  // namespace fusewright
