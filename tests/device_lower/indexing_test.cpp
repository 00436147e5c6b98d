// Guards, alignment and inlining where an index is easy to get wrong.
#include "device_lower/schedule_fixture.h"

namespace fusewright::test {
namespace {

using Indexing = ScheduleTest;
using SharedMemoryIndexing = ScheduleTest;

TEST_F(SharedMemoryIndexing, BuffersOfOddSizesAreAlignedForVectors) {
  std::vector<TensorView*> sums = {shared(set(input({3, 4, 7, 2, 5})), "copy")};
  for (int i = 1; i <= 4; ++i) sums.push_back(shared(sum(sums.back(), {-1}), str("sum", i)));
  output(set(sums[1]))->axis(-1)->parallelize(Vectorize);
  output(set(sums[3]))->axis(-1)->parallelize(Vectorize);
  output(set(sums[4]));
  for (const bool promote : {false, true}) {
    for (TensorView* tensor : sums) tensor->promoteReuse(promote);
    for (const LowerOptions& options : {kStack, kPacked}) {
      const MemoryPlan plan = run(options);
      EXPECT_EQ(widestAccess(kernel, sums[1]), 2);
      EXPECT_EQ(widestAccess(kernel, sums[3]), 4);
      EXPECT_EQ(plan.buffer("sum1").offset.value_or(1) % 8, 0);
      EXPECT_EQ(plan.buffer("sum3").offset.value_or(1) % 16, 0);
    }
  }
}

TEST_F(SharedMemoryIndexing, BuffersOfMixedTypesAreAlignedForVectors) {
  TensorView* flags = shared(set(input({3}, DataType::Bool)), "flags");
  TensorView* doubles = shared(set(input({5}, DataType::Double)), "doubles");
  TensorView* halves = bindAxes(shared(set(input({8}, DataType::Half)), "halves"), {Vectorize});
  bindAxes(output(set(halves)), {Vectorize});
  output(set(doubles));
  output(set(flags));
  for (const LowerOptions& options : {kStack, kPacked}) {
    const MemoryPlan plan = run(options);
    EXPECT_EQ(widestAccess(kernel, halves), 8);
    EXPECT_EQ(plan.buffer("doubles").offset.value_or(1) % 8, 0);
    EXPECT_EQ(plan.buffer("halves").offset.value_or(1) % 16, 0);
  }
}

TEST_F(SharedMemoryIndexing, ASmallFillInALargeBlockIsGuarded) {
  TensorView* fill = shared(zeros({8}), "fill");
  for (TensorView* tensor : {output(add(input({128}), 1)), fill, output(add(fill, 1))})
    bindAxes(tensor, {TIDx});
  const MemoryPlan plan = run();
  EXPECT_EQ(plan.threads, 128);
  EXPECT_EQ(plan.shared_bytes, 32);
}

class SharedMemoryInnerSplit : public ScheduleTest {
 protected:
  // Powers of two, so that the sum says which elements were counted.
  void expectEachCountsOnce(int64_t size, int64_t first_factor, int64_t second_factor) {
    TensorView* total = output(sum(input({size}), {0}));
    for (int64_t i = 0; i < size; ++i) arguments[0].tensor().set(i, int64_t{1} << i);
    total->split(0, first_factor)->split(1, second_factor);
    for (const ParallelType innermost : {Serial, Unroll, TIDx}) {
      total->axis(2)->parallelize(innermost);
      run();
      EXPECT_EQ(simulate(kernel, arguments)[0].values()[0], (1 << size) - 1);
    }
  }
};

TEST_F(SharedMemoryInnerSplit, OfAnAxisOfOneCountsEachElementOnce) {
  expectEachCountsOnce(8, 1, 4);
}

TEST_F(SharedMemoryInnerSplit, ThatDoesNotDivideCountsEachElementOnce) {
  expectEachCountsOnce(24, 5, 3);
}

class IndexingOfMergedBroadcasts : public ScheduleTest {
 protected:
  IndexingOfMergedBroadcasts() {
    out->split(2, 4)->split(1, 3)->split(0, 2)->reorder({{2, 1}, {4, 2}});
    out->merge(0)->merge(0)->merge(1)->merge(1);
  }

  TensorView* copy = set(input({7}));
  TensorView* row = unsqueeze(copy, 0);
  TensorView* t = add(row, input({5, 7}));
  TensorView* out = output(add(unsqueeze(t, 0), input({3, 5, 7})));
};

TEST_F(IndexingOfMergedBroadcasts, ComputeAtCoversWhatTheConsumerReads) {
  copy->computeAt(out, 1);
  EXPECT_EQ(copy->getComputeAtPosition(), 1);
  run();
}

TEST_F(IndexingOfMergedBroadcasts, InliningCoversWhatTheConsumerReads) {
  transformAllLike(out);
  inlineAllAt(out, 1);
  EXPECT_EQ(copy->getComputeAtPosition(), 1);
  run();
}

TEST_F(IndexingOfMergedBroadcasts, AProducerWithItsOwnLoopsIsRefused) {
  row->computeAt(out, 1);
  copy->inlineAt(1);
  EXPECT_THAT(refusal(), mentions({copy->name(), "axis 0", "inline it at 0"}));
}

TEST_F(Indexing, AGatherReadsATensorWhoseBroadcastAxisIsSplitAndMerged) {
  TensorView* whole = input({2, 4});
  TensorView* reference = output(neg(whole));
  TensorView* column = slice(whole, {Slice{}, Slice{3, 4}});
  output(indexSelect(column, 0, remainder(castOp(DataType::Int64, input({4})), 2)));
  transformAllLike(reference->split(1, 2)->merge(2, 1)->merge(0, 1));
  run();
}

TEST_F(Indexing, AnEmptyTensorRunsNoElement) {
  TensorView* total = output(sum(symbolicInput({5, 0}), {1}));
  bindAxes(total, {TIDx});
  run();
  EXPECT_EQ(simulate(kernel, arguments)[0].values(), std::vector<double>(5, 0));
}

TEST_F(Indexing, IsWideOnlyWhereTheSizesNeedIt) {
  bindAxes(output(neg(symbolicInput({1000})))->split(0, 256), {BIDx, TIDx});
  run();
  EXPECT_EQ(kernel.index_type, DataType::Int32);
  const Bindings huge = bindSizes(fusion.signature(), {{int64_t{1} << 31}});
  EXPECT_EQ(lower(fusion, {.example = huge}).index_type, DataType::Int64);
}

}  // namespace
}  // namespace fusewright::test
