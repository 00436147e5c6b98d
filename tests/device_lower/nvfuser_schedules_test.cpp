// Schedules of the kinds that nvFuser's users write.
#include <fusewright_nvfuser.h>

#include "device_lower/schedule_fixture.h"

namespace fusewright::test {
namespace {

using ::testing::ElementsAre;
using ::testing::ThrowsMessage;

std::vector<std::string> loopsOf(const TensorView* tensor) {
  std::vector<std::string> loops;
  for (const IterDomain* axis : tensor->getLoopDomain()) loops.push_back(toString(*axis));
  return loops;
}

using ReductionIntoOutput = ScheduleTest;

TEST_F(ReductionIntoOutput, AccumulatesOneRowAtATime) {
  TensorView* total = bindAxes(output(sum(symbolicInput({6, 70}), {1})), {Serial, TIDx});
  EXPECT_EQ(run().buffer(total->name() + "_total").bytes, 4);
}

TEST_F(ReductionIntoOutput, AWelfordsUnusedResultsHoldOneRowToo) {
  const WelfordResult result = Welford(symbolicInput({5, 70}), {1});
  bindAxes(output(result.avg), {Serial, TIDx});
  EXPECT_EQ(run().buffer(result.var_sum->name()).bytes, 4);
}

TEST_F(ReductionIntoOutput, ARowWithinAReducedLoopKeepsItsTotalsInGlobalMemory) {
  const WelfordResult result = Welford(symbolicInput({3, 5, 40}), {0, 2});
  output(result.avg);
  bindAxes(output(result.var_sum), {Serial, Serial, TIDx});
  output(sum(symbolicInput({300, 3}, DataType::Half), {0}));
  output(argmax(symbolicInput({7, 3}), {0}));
  inlineMost();
  run();
}

TEST_F(ReductionIntoOutput, AGlobalTemporaryNeedsNoCopyEither) {
  TensorView* total = sum(symbolicInput({6, 70}), {1})->setMemoryType(MemoryType::Global);
  output(neg(total));
  bindAxes(total, {Serial, TIDx});
  run();
}

using ComputeAtModes = ScheduleTest;

TEST_F(ComputeAtModes, OnlyAModeOrdersTheAxesPastThePosition) {
  TensorView* total = sum(input({2, 3, 4, 5}), {1});
  TensorView* out = output(neg(total))->reorder({{1, 2}});
  total->computeAt(out, 1);
  EXPECT_THAT(loopsOf(total), ElementsAre("2", "r:3", "4", "5"));
  total->computeAt(out, 1, ComputeAtMode::Standard);
  EXPECT_THAT(loopsOf(total), ElementsAre("2", "5", "4", "r:3"));
  run();
}

TEST_F(ComputeAtModes, ReachAsFarAsTheCommonConsumer) {
  fusion.setComputeAtMode(ComputeAtMode::Standard);
  TensorView* common = neg(symbolicInput({100}));
  TensorView* left = exp(common);
  TensorView* joined = add(left, cos(sin(common)))->setMemoryType(MemoryType::Global);
  TensorView* beyond = output(neg(joined));
  common->computeAt(left->split(0, 32), 1);
  EXPECT_EQ(joined->nDims(), 2);
  EXPECT_EQ(joined->getComputeAtPosition(), 0);
  EXPECT_EQ(beyond->nDims(), 1);
  EXPECT_EQ(run().buffer(left->name()).bytes, 32 * 4);
}

TEST_F(ComputeAtModes, DifferInHowDeepTheyGo) {
  TensorView* e = exp(input({4, 6}));
  TensorView* out = output(div(e, sum(e, {1}, /*keep_dim=*/true)));
  e->computeAt(out, 0, ComputeAtMode::MostInlined);
  EXPECT_EQ(e->getComputeAtPosition(), 1);
  e->computeAt(out, -1, ComputeAtMode::BestEffort);
  run();
  e->computeAt(out, -1, ComputeAtMode::Standard);
  EXPECT_THAT(refusal(), HasSubstr("cannot be inlined at 2"));
}

TEST_F(ComputeAtModes, AGlobalTemporaryHasACopyForEachWidenedPosition) {
  TensorView* channel = neg(symbolicInput({4}));
  TensorView* out = output(add(broadcast(channel, {true, false}), symbolicInput({3, 4})));
  channel->computeAt(out->merge(0)->split(0, 5), 1, ComputeAtMode::Standard);
  channel->setMemoryType(MemoryType::Global);
  parallelizeAllLike(bindAxes(out, {BIDx, TIDx}));
  const MemoryPlan plan = run();
  EXPECT_EQ(plan.buffer(channel->name()).bytes, 3 * 4 * 4);
  EXPECT_EQ(plan.barriers, 0);
}

TEST_F(ComputeAtModes, ConsumersThatStretchABroadcastDifferentlyEachGetACopy) {
  TensorView* first = unsqueeze(symbolicInput({5}), 1);
  TensorView* column = shared(exp(first), "column");
  TensorView* wide = output(add(column, symbolicInput({5, 6})));
  for (TensorView* tensor : {first, column, wide, output(neg(column))})
    bindAxes(tensor->merge(0), {BIDx})->inlineAt(1);
  inferMemoryTypes(fusion);
  EXPECT_EQ(std::ranges::count(run().buffers, "column", &MemoryPlan::Buffer::label), 2);
}

TEST_F(ComputeAtModes, InliningMakesThoseCopiesItself) {
  fusion.setComputeAtMode(ComputeAtMode::Standard);
  TensorView* column = unsqueeze(neg(symbolicInput({5})), 1);
  output(exp(column));
  transformAllLike(output(add(column, symbolicInput({5, 6})))->merge(0));
  inlineMost();
  EXPECT_EQ(run().buffers.size(), 4);
}

TEST_F(ComputeAtModes, AnOutputThatIsStretchedIsStoredOnce) {
  TensorView* column = output(unsqueeze(symbolicInput({5}), 1));
  TensorView* wide = output(add(column, symbolicInput({5, 6})))->merge(0)->split(0, 4);
  column->computeAt(wide, 1, ComputeAtMode::Standard);
  EXPECT_EQ(run().buffers.at(0).bytes, 4 * 4);
}

using Placement = ScheduleTest;

TEST_F(Placement, InlineSelectedAtLeavesTheOthers) {
  TensorView* a = neg(input({4, 6}));
  TensorView* b = exp(a);
  inlineSelectedAt({a}, output(sin(b)), 1);
  EXPECT_EQ(a->getComputeAtPosition(), 1);
  EXPECT_EQ(b->getComputeAtPosition(), 0);
  run();
}

TEST_F(Placement, ComputeWithSharesALoopAndKeepsTheBuffer) {
  TensorView* e = exp(input({4, 6}));
  output(div(e, sum(e, {1}, /*keep_dim=*/true)));
  inlineMost();
  const auto loops = [&] {
    int count = 0;
    kir::forEachStmt(kernel.body,
                     [&](const kir::Stmt& stmt) { count += stmt.as<kir::For>() ? 1 : 0; });
    return count;
  };
  run();
  const int before = loops();
  e->computeWith(-1);
  EXPECT_EQ(run().buffer(e->name()).bytes, 6 * 4);
  EXPECT_EQ(loops(), before - 1);
}

TEST_F(Placement, ComputeWithIsRefusedWhereAnotherReaderCannotWait) {
  TensorView* e = exp(input({6}))->setLabel("e");
  output(add(e, reversed(e)));
  e->computeWith(1);
  EXPECT_THAT(refusal(), mentions({"'e'", "leave out computeWith"}));
  e->computeWith(1, /*best_effort=*/true);
  run();
}

TEST_F(Placement, CacheForkKeepsAnOutputsReadersOnChip) {
  TensorView* first = output(neg(input({8})));
  output(exp(first));
  TensorView* fork = first->cacheFork();
  EXPECT_EQ(fusion.outputs()[0].tensor, fork);
  EXPECT_EQ(run().buffer(first->name()).memory, MemoryType::Local);
  EXPECT_THAT(refusalOf([&] { fork->cacheFork(); }), HasSubstr("also read"));
}

TEST_F(Placement, GroupedReductionsShareTheirBarrier) {
  TensorView* x = input({128});
  TensorView* total = bindAxes(output(sum(x, {0})), {TIDx});
  TensorView* twice = output(mul(total, 2));
  TensorView* highest = bindAxes(output(max(x, {0})), {TIDx});
  const int64_t apart = run().barriers;
  groupReductions({total, highest});
  EXPECT_EQ(run().barriers, 1);
  EXPECT_GT(apart, 1);
  TensorView* dependent = sum(add(x, twice), {0});
  EXPECT_THAT(refusalOf([&] { groupReductions({total, dependent}); }), HasSubstr("is needed for"));
}

using Layouts = ScheduleTest;

TEST_F(Layouts, AnExpandedAxisTakesNoStorage) {
  TensorView* tile = shared(exp(expand(unsqueeze(input({64}), 0), {1024, 64})), "tile");
  TensorView* out = output(add(tile, input({1024, 64})));
  EXPECT_EQ(run().shared_bytes, 64 * 4);
  for (TensorView* tensor : {tile, out}) bindAxes(tensor->merge(0)->split(0, 96), {Serial, TIDx});
  tile->definition()->operands[0].tensor->definition()->operands[0].tensor->fold();
  tile->definition()->operands[0].tensor->fold();
  EXPECT_EQ(run().shared_bytes, 64 * 4);
}

TEST_F(Layouts, AVectorAlongAnExpandedAxisKeepsItStored) {
  TensorView* tile = shared(expand(input({8, 1}), {8, 4}), "tile");
  bindAxes(output(set(tile)), {TIDx, Vectorize});
  EXPECT_EQ(run().shared_bytes, 8 * 4 * 4);
}

TEST_F(Layouts, AnAllocationDomainOrdersASharedBuffer) {
  TensorView* tile = bindAxes(shared(set(input({32, 32})), "tile"), {TIDx});
  bindAxes(output(neg(tile)), {TIDx});
  EXPECT_EQ(run().shared_accesses[0].bank_conflict_ways, 32);
  tile->setAllocationDomain({tile->axis(1), tile->axis(0)});
  EXPECT_EQ(run().shared_accesses[0].bank_conflict_ways, 1);
  EXPECT_THAT(refusalOf([&] { tile->setAllocationDomain({tile->axis(1)}); }),
              HasSubstr("each of its axes once"));
}

TEST_F(Layouts, ARowThatIsHeldWholeIsNotOverrunByAVector) {
  TensorView* tile = shared(set(input({3, 6})), "tile");
  output(neg(tile));
  tile->setAllocationDomain(tile->getLogicalDomain());
  bindAxes(tile->split(1, 4), {TIDx, Serial, TryVectorize});
  EXPECT_EQ(run().shared_bytes, 3 * 6 * 4);
}

TEST_F(Layouts, AllocationDomainsGiveInputsAndOutputsTheirStrides) {
  TensorView* x = symbolicInput({2, 4, 3});
  TensorView* out = output(set(x));
  x->setAllocationDomain({x->axis(0), x->axis(2), x->axis(1)}, true);
  arguments[0] = Tensor::random({24}).asStrided({2, 4, 3}, {12, 1, 4});
  out->reorder({{1, 2}})->flatten()->split(0, 4)->setAllocationDomain(out->getLoopDomain(), true);
  bindAxes(out, {TIDx, Vectorize});
  run();
  EXPECT_EQ(widestAccess(kernel, x), 4);
  EXPECT_EQ(simulate(kernel, arguments)[0].strides(), (Shape{12, 1, 4}));
  EXPECT_THAT(refusalOf([&] { out->setAllocationDomain({out->axis(1), out->axis(0)}); }),
              HasSubstr("one stride"));
}

TEST_F(Layouts, ASharedTileIsLaidOutForItsVectorReader) {
  TensorView* tile = shared(transpose(input({32, 32})), "tile")->reorder({{0, 1}});
  TensorView* out = output(set(tile));
  for (TensorView* tensor : {tile, out}) bindAxes(tensor->merge(0)->split(0, 4), {TIDx});
  out->axis(1)->parallelize(Vectorize);
  run();
  EXPECT_EQ(widestAccess(kernel, tile), 4);
}

using VectorAxes = ScheduleTest;

TEST_F(VectorAxes, MayStandAheadOfAThreadAxis) {
  TensorView* out = output(set(input({512})))->split(0, 4)->split(0, 32)->reorder({{2, 1}});
  bindAxes(out, {BIDx, Vectorize, TIDx});
  run();
  EXPECT_EQ(widestAccess(kernel, out), 4);
}

TEST_F(VectorAxes, AChoiceBetweenAConstantAndALoadIsWide) {
  TensorView* x = input({9, 8});
  TensorView* by_row = output(where(input({9, 1}, DataType::Bool), x, 0.5));
  TensorView* by_element = output(where(input({9, 8}, DataType::Bool), -1.0, x));
  for (TensorView* out : {by_row, by_element})
    bindAxes(out->split(1, 4), {TIDx, Serial, Vectorize});
  run();
  for (const TensorView* tensor : {x, by_row, by_element})
    EXPECT_EQ(widestAccess(kernel, tensor), 4);
}

class FetchingAhead : public ScheduleTest,
                      public ::testing::WithParamInterface<std::pair<int, int>> {};

TEST_P(FetchingAhead, FromGlobalToSharedToRegisters) {
  const auto [slots, distance] = GetParam();
  TensorView* tile = shared(set(symbolicInput({1000})), "tile");
  TensorView* fragment = set(tile);
  TensorView* out = output(neg(fragment));
  transformAllLike(out->split(0, 160)->split(1, 32));
  parallelizeAllLike(bindAxes(out, {Serial, Serial, TIDx}));
  tile->inlineAt(1)->circularBuffer(slots, distance);
  fragment->inlineAt(2)->circularBuffer(slots, distance);
  const MemoryPlan plan = run();
  EXPECT_EQ(plan.shared_bytes, slots * 160 * 4);
  EXPECT_EQ(std::ranges::count(plan.buffers, MemoryType::Local, &MemoryPlan::Buffer::memory),
            1 + distance);
  tile->inlineAt(2);
  EXPECT_THAT(refusal(), mentions({"'tile'", "in the same loop"}));
}

TEST_P(FetchingAhead, InBulkWithRaggedTilesOfRankThree) {
  const auto [slots, distance] = GetParam();
  TensorView* x = symbolicInput({3, 7, 100});
  TensorView* out = output(exp(x));
  TensorView* tile = shared(x->cacheAfter(), "tile");
  out->split(2, 32)->split(1, 4)->split(0, 2)->reorder({{2, 1}, {4, 2}, {1, 3}, {3, 4}});
  transformAllLike(out);
  bindAxes(out, {BIDx, BIDy, Serial, Serial, Serial, TIDx});
  bindAxes(tile, {BIDx, BIDy, Serial, Bulk, Bulk, Bulk})
      ->inlineAt(3)
      ->circularBuffer(slots, distance);
  run();
  EXPECT_EQ(kernel.tensor_maps.size(), 1);
}

INSTANTIATE_TEST_SUITE_P(SlotsAndDistances, FetchingAhead,
                         ::testing::Values(std::pair(2, 1), std::pair(4, 3), std::pair(4, 1),
                                           std::pair(3, 0)));

using BulkCopies = ScheduleTest;

TEST_F(BulkCopies, NeedNeitherRowsNorACircularBuffer) {
  TensorView* x = symbolicInput({1001});
  TensorView* out = output(exp(x));
  TensorView* tile = shared(x->cacheAfter(), "tile");
  transformAllLike(out->split(0, 64));
  bindAxes(out, {Serial, TIDx});
  bindAxes(tile, {Serial, Bulk})->inlineAt(1);
  run();
  for (TensorView* tensor : {tile, out}) bindAxes(tensor, {BIDx});
  run();
  EXPECT_EQ(kernel.tensor_maps.size(), 1);
  tile->setAllocationDomain(tile->getLogicalDomain())->inlineAt(0);
  for (TensorView* tensor : {tile, out}) bindAxes(tensor, {Serial});
  EXPECT_THAT(refusal(), mentions({"'tile'", "no room for whole tiles"}));
}

using Launching = ScheduleTest;

TEST_F(Launching, PaddingRoundsTheBlockUp) {
  TensorView* out = bindAxes(output(neg(symbolicInput({40}))), {TIDx});
  out->axis(0)->padToMultipleOfWarp();
  EXPECT_EQ(run().threads, 64);
  out->axis(0)->padToMultipleOfWarp(96);
  EXPECT_EQ(run().threads, 96);
  EXPECT_THAT(refusalOf([&] { out->axis(0)->padToMultipleOfWarp(48); }),
              HasSubstr("multiple of 32"));
}

TEST_F(Launching, LaunchParamsGiveASplitItsFactor) {
  TensorView* total = output(sum(symbolicInput({3, 500}), {1}))->split(1, parallelDim(TIDx));
  for (TensorView* tensor : {total->rFactor({1}), total}) {
    bindAxes(tensor, {BIDx})->axis(-1)->parallelize(TIDx);
  }
  EXPECT_THAT(refusal(), HasSubstr("parallelDim(TIDx), which has no value"));
  KernelExecutor executor;
  executor.compile(&fusion, arguments, LaunchParams(-1, -1, -1, 64, -1, -1));
  testValidate(fusion, executor.run(arguments, {}), arguments);
  EXPECT_EQ(executor.kernel().launch[TIDx], 64);
  testValidate(fusion, executor.run(arguments, {}, LaunchParams(5, -1, -1, 100, -1, -1)),
               arguments);
  EXPECT_EQ(executor.kernel().launch[BIDx], 5);
  EXPECT_EQ(executor.kernel().launch[TIDx], 100);
  EXPECT_THAT(refusalOf([&] { executor.run(arguments, {}, LaunchParams(2, -1, -1, 64, -1, -1)); }),
              HasSubstr("longer than the 2 that LaunchParams gives BIDx"));
}

TEST_F(Launching, ARunFillsTheOutputsThatItIsGiven) {
  TensorView* x = input({4, 6});
  output(neg(x));
  output(sum(x, {1}));
  KernelExecutor executor;
  executor.compile(fusion, arguments, {});
  const std::vector<Tensor> given = {Tensor::empty({4, 6}), Tensor::empty({4})};
  EXPECT_EQ(executor.run(arguments, given)[1].data(), given[1].data());
  testValidate(fusion, given, arguments);
  const auto refuses = [&](const std::vector<Tensor>& outputs, const char* why) {
    EXPECT_THAT([&] { executor.run(arguments, outputs); }, ThrowsMessage<Error>(HasSubstr(why)));
  };
  refuses({given[0]}, "has 2 outputs");
  refuses({given[0], Tensor::empty({5})}, "must be float[4]");
  refuses({arguments[0].tensor(), given[1]}, "overlaps argument 0");
  refuses({given[0], given[0].asStrided({4}, {1})}, "overlaps output 0");
}

using Spellings = ScheduleTest;

TEST_F(Spellings, BuildTheSameGraph) {
  TensorView* x = input({2, 3});
  arguments[0] = Tensor::fromValues({2, 3}, {1, 2, 3, -4, -5, -6});
  TensorView* shifted = nvfuser::binaryOp(BinaryOpType::Add, unaryOp(UnaryOpType::Neg, x),
                                          IrBuilder::create<Val>(1.0));
  TensorView* total = output(reductionOp(BinaryOpType::Add, {1}, 0.0, shifted));
  output(reductionOp(BinaryOpType::Max, {1}, 2.0, shifted));
  const TransformPropagator propagator(total->split(1, 2));
  MaxLogicalDomainInfoSpanningTree(total).traverse(&propagator);
  inlineMost(std::unordered_set{shifted});
  EXPECT_EQ(shifted->getLoopDomain().size(), 3);
  run();
  const std::vector<Tensor> outputs = simulate(kernel, arguments);
  EXPECT_THAT(outputs[0].values(), ElementsAre(-3, 18));
  EXPECT_THAT(outputs[1].values(), ElementsAre(2, 7));
}

}  // namespace
}  // namespace fusewright::test
