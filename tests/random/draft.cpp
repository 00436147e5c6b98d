#include "random/draft.h"

#include <numeric>

#include "base/error.h"
#include "random/accuracy.h"

namespace fusewright::fuzz {

int64_t countOf(const Shape& sizes) {
  return std::accumulate(sizes.begin(), sizes.end(), int64_t{1}, std::multiplies());
}

std::optional<int> Draft::tryStep(Step step) {
  const int64_t max_elements = program_.mode == Mode::Hand ? 3000 : 100'000;
  const bool in_graph = step.action < Action::Split;
  std::vector<Step>& steps = in_graph ? program_.graph : program_.schedule;
  step.id = next_id_++;
  steps.push_back(step);
  try {
    builder_.apply(step);
    if (in_graph && builder_.tensors().contains(step.id)) {
      // An empty tensor's strides still span its other axes, and reducing can leave just those.
      Shape sizes = shapeOf(step.id);
      std::erase(sizes, 0);
      FW_CHECK(std::ranges::all_of(sizes, [](int64_t size) { return size > 0; }),
               "a window is longer than its symbolic axis");
      FW_CHECK(countOf(sizes) <= max_elements, "too many elements");
      AccuracyModel(builder_).of(tensor(step.id));
    }
    return step.id;
  } catch (const Error&) {
    steps.pop_back();
    builder_ = Builder();
    builder_.apply(program_.graph);
    builder_.apply(program_.schedule);
    return std::nullopt;
  }
}

std::vector<int> Draft::tensorIds() const {
  std::vector<int> ids;
  for (const auto& [id, tensor] : builder_.tensors()) ids.push_back(id);
  return ids;
}

Program generate(Mode mode, uint64_t seed) {
  Draft draft(mode, seed);
  try {
    addGraph(draft);
    if (mode == Mode::Hand) addSchedule(draft);
  } catch (const std::logic_error&) {  // NOLINT(bugprone-empty-catch)
    // Checking the program meets the bug again, and reports it.
  }
  Program program = draft.program();
  program.specialized = draft.dice.percent(80);
  program.has_small_target = mode != Mode::Hand && draft.dice.percent(40);
  return program;
}

}  // namespace fusewright::fuzz
