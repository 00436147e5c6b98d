// A program under construction, with the fusion that it has built so far.
#pragma once

#include <functional>
#include <optional>
#include <random>

#include "random/builder.h"

namespace fusewright::fuzz {

// The standard distributions differ between libraries, and a seed must mean one program everywhere.
class Dice {
 public:
  explicit Dice(uint64_t seed) : engine_(seed) {}

  int64_t below(int64_t limit) { return static_cast<int64_t>(engine_() % limit); }
  int64_t between(int64_t low, int64_t high) { return low + below(high - low + 1); }
  bool percent(int chance) { return below(100) < chance; }
  template <class T>
  T pick(const std::vector<T>& items) {
    return items[below(std::ssize(items))];
  }
  template <class T>
  T pick(std::initializer_list<T> items) {
    return items.begin()[below(std::ssize(items))];
  }

 private:
  std::mt19937_64 engine_;
};

class Draft {
 public:
  Draft(Mode mode, uint64_t seed) : dice(seed), program_{mode, seed} {}

  // The step's id, or nothing if the API refuses it or its result could not be judged. A step that
  // shows a bug stays, as the program's last.
  std::optional<int> tryStep(Step step);

  const Program& program() const { return program_; }
  TensorView* tensor(int id) const { return builder_.tensors().at(id); }
  std::vector<int> tensorIds() const;
  int64_t valueOf(const Expr& extent) const { return evaluate(extent, builder_.bindings()); }
  Shape shapeOf(int id) const { return evaluate(tensor(id)->sizes(), builder_.bindings()); }

  Dice dice;

 private:
  Program program_;
  Builder builder_;
  int next_id_ = 0;
};

int64_t countOf(const Shape& sizes);

// The two halves of generation.
void addGraph(Draft& draft);
void addSchedule(Draft& draft);

// Gives a new input of these sizes and this type, in a random layout.
using AddInput = std::function<std::optional<int>(const Shape&, DataType)>;
// One scan, sort, scatter, window, chain of products or cast to 8 bits, on the tensor `x`.
void addIrregular(Draft& draft, int x, const AddInput& add_input);

// The same program for the same arguments.
Program generate(Mode mode, uint64_t seed);

}  // namespace fusewright::fuzz
