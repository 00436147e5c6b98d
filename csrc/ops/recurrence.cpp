#include "ops/recurrence.h"

#include "base/error.h"
#include "ops/define.h"
#include "ops/recurrence_builder.h"

namespace fusewright {

Recurrence recurrence(const std::vector<TensorView*>& initial,
                      const std::vector<TensorView*>& sequences, const RecurrenceBody& body,
                      std::optional<Expr> length) {
  constexpr const char* kName = "recurrence";
  FW_CHECK(!initial.empty() || !sequences.empty(), "recurrence needs a state or a sequence");
  FW_CHECK(length || !sequences.empty(), "recurrence has no sequence, so it needs a length");
  FW_CHECK(body != nullptr, "recurrence: the body is null");
  Fusion* fusion = nonNull(initial.empty() ? sequences[0] : initial[0], kName)->fusion();
  for (TensorView* sequence : sequences) {
    FW_CHECK(nonNull(sequence, kName)->rank() > 0, "recurrence: the sequence ", describe(sequence),
             " has no axis to step along; use it directly in the body");
  }
  if (!length) length = sequences[0]->size(0);
  FW_CHECK(!length->varies(), "recurrence: the length ", *length, " must be known at launch");
  fusion->requireAtMost(0, *length, "recurrence: 0 must be at most the length");

  const RecurrenceBuilder builder(fusion, *length);
  std::vector<TensorView*> states;
  std::vector<TensorView*> inputs;
  states.reserve(initial.size());
  inputs.reserve(sequences.size());
  for (TensorView* tensor : initial) states.push_back(builder.state(nonNull(tensor, kName)));
  for (TensorView* sequence : sequences) inputs.push_back(builder.stepOf(sequence));
  Recurrence result = body(states, inputs);
  FW_CHECK(result.states.size() == states.size(), "recurrence: the body must give ", states.size(),
           " next states, but gave ", result.states.size());
  for (size_t i = 0; i < states.size(); ++i)
    result.states[i] = builder.nextValue(states[i], nonNull(result.states[i], kName), i);
  for (TensorView*& output : result.outputs) output = builder.stack(nonNull(output, kName));
  for (size_t i = 0; i < states.size(); ++i)
    result.states[i] = builder.carry(states[i], result.states[i]);
  return result;
}

}  // namespace fusewright
