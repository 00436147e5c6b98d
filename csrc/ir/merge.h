// How a scan folds a later tuple into an earlier one: a small graph of pointwise operations.
#pragma once

#include <optional>
#include <vector>

#include "base/opcode.h"

namespace fusewright {

// Its values are numbered: the earlier tuple's components, the later one's, and then the steps.
struct Merge {
  // `constant` if it has no operands, and otherwise `opcode`, or without one a cast.
  struct Step {
    DataType dtype;
    std::vector<size_t> operands = {};
    std::optional<Opcode> opcode = std::nullopt;
    Number constant = false;
  };

  std::vector<Step> steps;
  std::vector<size_t> results;
  std::vector<Number> identity;  // the tuple that changes no other, on either side

  // `compute(step, operands)` gives a step's value.
  template <class Value, class Compute>
  std::vector<Value> apply(std::vector<Value> values, const std::vector<Value>& later,
                           const Compute& compute) const {
    const auto pick = [&](const std::vector<size_t>& numbers) {
      std::vector<Value> picked;
      for (const size_t number : numbers) picked.push_back(values[number]);
      return picked;
    };
    values.insert(values.end(), later.begin(), later.end());
    for (const Step& step : steps) values.push_back(compute(step, pick(step.operands)));
    return pick(results);
  }
};

}  // namespace fusewright
