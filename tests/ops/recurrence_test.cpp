// What a recurrence means, whichever way it runs.

#include "ops/automatic_fixture.h"

namespace fusewright::test {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using Tensors = std::vector<TensorView*>;

// With the parameter set, each body is cut, and so runs step by step.
class Recurrences : public AutomaticTest, public ::testing::WithParamInterface<bool> {
 protected:
  Recurrence scan(const Tensors& initial, const Tensors& sequences, const RecurrenceBody& body,
                  const std::optional<Expr>& length = std::nullopt) {
    return recurrence(
        initial, sequences,
        [&](const Tensors& states, const Tensors& inputs) {
          Recurrence step = body(states, inputs);
          for (Tensors* results : {&step.states, &step.outputs}) {
            for (TensorView*& result : *results) {
              if (GetParam()) fusion.cutAfter(result = set(result));
            }
          }
          return step;
        },
        length);
  }

  Recurrence runningSum(TensorView* initial, TensorView* x) {
    return scan({initial}, {x}, [](const Tensors& states, const Tensors& inputs) {
      TensorView* total = add(states[0], inputs[0]);
      return Recurrence{{total}, {total}};
    });
  }

  std::string explanationOf(const Tensors& outputs) {
    return cacheFor(outputs).plan(arguments).explanation;
  }
};
INSTANTIATE_TEST_SUITE_P(Run, Recurrences, ::testing::Bool(),
                         [](const auto& info) { return info.param ? "StepByStep" : "Resident"; });

TEST_P(Recurrences, GivesEachStepAndTheLastState) {
  const Recurrence sums = runningSum(list({10, 20}), counting({3, 2}));
  expectTensor(sums.outputs[0], {3, 2}, {10, 21, 12, 24, 16, 29});
  expectValues(sums.states[0], {16, 29});
  EXPECT_THAT(explanationOf(sums.outputs), HasSubstr(GetParam() ? "step by step" : "persistent"));
}

TEST_P(Recurrences, WithNoStepsTheLastStateIsTheFirst) {
  const Recurrence sums = runningSum(list({10, 20}), counting({0, 2}));
  expectTensor(sums.outputs[0], {0, 2}, {});
  expectValues(sums.states[0], {10, 20});
}

TEST_P(Recurrences, StatesChangeTogether) {
  const auto fibonacci = [](const Tensors& states, const Tensors&) {
    return Recurrence{{states[1], add(states[0], states[1])}, {states[0]}};
  };
  const Recurrence all = scan({input({}, {0}, DataType::Int64), input({}, {1}, DataType::Int64)},
                              {}, fibonacci, scalarInput(int64_t{8}));
  expectValues(all.outputs[0], {0, 1, 1, 2, 3, 5, 8, 13});
  expectValues(all.states[1], {34});
}

TEST_P(Recurrences, AStateIsKeptIfOnlyAnotherReadsIt) {
  const auto delay = [](const Tensors& states, const Tensors& inputs) {
    return Recurrence{{states[1], states[2], inputs[0]}, {states[0]}};
  };
  expectValues(
      scan({list({7, 7}), list({8, 8}), list({9, 9})}, {counting({5, 2})}, delay).outputs[0],
      {7, 7, 8, 8, 9, 9, 0, 1, 2, 3});
}

TEST_P(Recurrences, AnElementMayReadItsNeighbours) {
  const auto pascal = [](const Tensors& states, const Tensors&) {
    return Recurrence{{add(states[0], pad(states[0], {1, -1}))}, {}};
  };
  expectValues(scan({list({1, 0, 0, 0, 0, 0})}, {}, pascal, 4).states[0], {1, 4, 6, 4, 1, 0});
}

TEST_P(Recurrences, ViewsOfItsOperandsNeedNoKernel) {
  // Batch first, backwards in time, from a state that is the same for the whole batch.
  TensorView* x = flip(transpose(counting({2, 3}), 0, 1), {0});
  TensorView* totals = runningSum(expand(input({1}, {100}), {2}), x).outputs[0];
  expectValues(totals, {102, 105, 103, 109, 103, 112});
  EXPECT_EQ(cacheFor({totals}).plan(arguments).steps.size(), 1);
}

TEST_P(Recurrences, WhatNoStepChangesIsComputedAhead) {
  TensorView* weights = list({1, 2, 3});
  const Scalar decay = scalarInput(0.5);
  const Scalar shift = scalarInput(int64_t{3});
  const Recurrence all =
      scan({list({8, 0})}, {counting({2, 2})}, [&](const Tensors& states, const Tensors& inputs) {
        TensorView* gain = sum(weights, {0});
        return Recurrence{{add(add(mul(states[0], decay), mul(inputs[0], gain)), shift)}, {}};
      });
  expectValues(all.states[0], {18.5, 25.5});
  EXPECT_THAT(explanationOf(all.states), HasSubstr("a recurrence reads it"));
}

TEST_P(Recurrences, OneFollowsAnother) {
  TensorView* zero = list({0, 0});
  const Recurrence first = runningSum(zero, counting({3, 2}));
  const Recurrence second = runningSum(first.states[0], mul(first.outputs[0], 2));
  expectValues(sum(second.outputs[0], {1}), {17, 29, 59});
  expectValues(neg(first.states[0]), {-6, -9});
}

TEST_P(Recurrences, AnOutputThatCopiesALastStateMayStartAnother) {
  TensorView* x = counting({3, 2});
  TensorView* middle = set(runningSum(list({0, 0}), x).states[0]);
  expectValues(middle, {6, 9});
  expectValues(runningSum(middle, x).states[0], {12, 18});
}

TEST_P(Recurrences, ABatchFirstResultMayHaveNoSteps) {
  TensorView* x = counting({0, 2});
  TensorView* stacked = runningSum(list({1, 2}), x).outputs[0];
  fusion.setStrides(stacked, {1, x->size(0)});
  expectTensor(stacked, {0, 2}, {});
}

TEST_P(Recurrences, AnyReductionMayReadTheState) {
  // The best path through two states, and where each step came from.
  TensorView* gains = input({2, 2}, {0, 5, 1, -1});
  const Recurrence paths =
      scan({list({0, 0})}, {counting({3, 2})}, [&](const Tensors& states, const Tensors& inputs) {
        TensorView* scores = add(unsqueeze(states[0], 1), gains);
        return Recurrence{{add(max(scores, {0}), inputs[0])}, {argmax(scores, {0})}};
      });
  expectValues(paths.outputs[0], {1, 0, 1, 0, 1, 0});
  expectValues(paths.states[0], {14, 19});
}

TEST_P(Recurrences, ResultsTakeAnyLayoutAndMayOverwriteInputs) {
  TensorView* initial = list({10, 20});
  const Recurrence sums = runningSum(initial, counting({3, 2}));
  Fusion copy(fusion);
  copy.addOutput(copy.tensor(sums.outputs[0]->id()), {1, 3});
  copy.aliasOutputToInput(copy.tensor(sums.states[0]->id()), copy.tensor(initial->id()));
  const Tensor stacked = FusionExecutorCache(copy).run(arguments)[0];
  EXPECT_THAT(stacked.strides(), ElementsAre(1, 3));
  EXPECT_THAT(stacked.values(), ElementsAre(10, 21, 12, 24, 16, 29));
  EXPECT_THAT(arguments[0].tensor().values(), ElementsAre(16, 29));
}

using RecurrenceLimits = AutomaticTest;

TEST_F(RecurrenceLimits, ABodyThatOneKernelCannotTakeSaysWhy) {
  TensorView* state = randomInput({2, 6});
  TensorView* weight = randomInput({6, 6});
  TensorView* indices = input({3, 2}, {0, 5, 2, 2, 1, 4}, DataType::Int64);
  const auto expectWhy = [&](const char* why, const RecurrenceBody& body) {
    const Recurrence all = recurrence({state}, {indices}, body);
    const Tensors outputs = {all.states[0], all.outputs[0]};
    EXPECT_THAT(cacheFor(outputs).plan(arguments).explanation, HasSubstr(why));
    validate(outputs);
  };
  expectWhy("has a gather", [&](const Tensors& states, const Tensors& inputs) {
    return Recurrence{{add(states[0], embedding(weight, inputs[0]))}, states};
  });
  expectWhy("reduces the results of another reduction", [&](const Tensors& states, const Tensors&) {
    return Recurrence{{matmul(tanh(matmul(states[0], weight)), weight)}, states};
  });
  expectWhy("differ in shape", [&](const Tensors& states, const Tensors&) {
    return Recurrence{{sin(states[0])}, {sum(states[0], {1})}};
  });
}

TEST_F(RecurrenceLimits, AGridThatCannotBeResidentRunsStepByStep) {
  TensorView* last = recurrence(
                         {randomInput({9000})}, {},
                         [](const Tensors& states, const Tensors&) {
                           return Recurrence{{sub(flip(states[0], {0}), states[0])}, {}};
                         },
                         3)
                         .states[0];
  FusionExecutorCache cache = cacheFor({last}, {.target = {.sm_count = 2}});
  EXPECT_THAT(cache.plan(arguments).explanation, HasSubstr("its grid could not be resident"));
  validate(cache, arguments);
}

TEST_F(RecurrenceLimits, ALengthInTheBodyOrInAStrideNeedsNoNewKernel) {
  TensorView* initial = randomInput({2, 4});
  TensorView* x = randomInput({3, 2, 4});
  TensorView* means = recurrence({initial}, {x}, [&](const Tensors& states, const Tensors& inputs) {
                        TensorView* mean = add(states[0], div(inputs[0], x->size(0)));
                        return Recurrence{{mean}, {mean}};
                      }).outputs[0];
  fusion.setStrides(means, {4, 4 * x->size(0), 1});
  FusionExecutorCache cache = cacheFor({means});
  for (const int64_t length : {3, 4, 9})
    validate(cache, {arguments[0], randomTensor({length, 2, 4})});
  EXPECT_EQ(cache.compiledKernelCount(), 1);
}

TEST_F(RecurrenceLimits, MistakesNameTheirCause) {
  TensorView* state = list({1, 2});
  TensorView* x = counting({3, 2});
  TensorView* longer = counting({4, 2});
  const auto errorWith = [&](const Tensors& sequences, const RecurrenceBody& body) {
    return errorOf([&] { compute(recurrence({state}, sequences, body).states.at(0)); });
  };
  const auto same = [](const Tensors& states, const Tensors&) { return Recurrence{states, {}}; };
  EXPECT_THAT(errorWith({}, same), HasSubstr("needs a length"));
  EXPECT_THAT(errorWith({sum(state, {0})}, same), HasSubstr("no axis to step along"));
  EXPECT_THAT(errorWith({x}, [](auto&, auto&) { return Recurrence{}; }),
              HasSubstr("must give 1 next states, but gave 0"));
  EXPECT_THAT(
      errorWith({x}, [](auto& states,
                        auto&) { return Recurrence{{castOp(DataType::Half, states[0])}, {}}; }),
      HasSubstr("must have one type and shape"));
  EXPECT_THAT(errorWith({x}, [&](auto& states, auto&) { return recurrence(states, {x}, same); }),
              HasSubstr("recurrences do not nest"));
  TensorView* leaked = nullptr;
  recurrence({state}, {x}, [&](const Tensors& states, const Tensors&) {
    return Recurrence{{leaked = neg(states[0])}, {}};
  });
  EXPECT_THAT(errorOf([&] { compute(neg(leaked)); }),
              HasSubstr("has a value for each step of a recurrence, so it cannot be an output"));
  EXPECT_THAT(errorWith({x, longer}, same), HasSubstr("must be as long as there are steps"));
}

}  // namespace
}  // namespace fusewright::test
