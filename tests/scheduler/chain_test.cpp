// Chains of products through the automatic scheduler, on both kinds of tensor core.

#include "ops/automatic_fixture.h"

namespace fusewright::test {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;

class Chain : public AutomaticTest, public ::testing::WithParamInterface<bool> {
 protected:
  TensorView* matrix(int64_t rows, int64_t columns) {
    return randomInput({2, rows, columns}, DataType::BFloat16);
  }

  TensorView* scores(int64_t rows, int64_t columns, int64_t depth) {
    TensorView* queries = matrix(rows, depth);
    return castOp(DataType::Float, matmul(queries, transpose(matrix(columns, depth), 1, 2)));
  }

  // Gives its description. In parts, a kernel that merges them follows it.
  std::string expectOneChain(TensorView* weights, int64_t columns, int64_t width) {
    TensorView* result = matmul(castOp(DataType::BFloat16, weights), matrix(columns, width));
    LowerOptions options{.fuse_always = true, .target = currentTarget()};
    if (!GetParam()) options.target.architecture = 80;
    FusionExecutorCache cache = cacheFor({result}, options);
    validate(cache, arguments);
    const std::vector<ExecutionPlan::Step> steps = cache.plan(arguments).steps;
    EXPECT_EQ(steps.size(), steps.at(0).scheduler.ends_with("parts") ? 2 : 1);
    EXPECT_THAT(steps[0].scheduler,
                AllOf(HasSubstr("chain of products"),
                      HasSubstr(options.target.architecture == 90 ? "by wgmma" : "by mma.sync")));
    compileCuda(emitCuda(*steps[0].kernel).text, options.target.architecture);
    return steps[0].scheduler;
  }
};

INSTANTIATE_TEST_SUITE_P(Each, Chain, ::testing::Bool(),
                         [](const auto& info) { return info.param ? "Hopper" : "Ampere"; });

TEST_P(Chain, ASoftmaxOverRaggedTiles) {
  expectOneChain(softmax(mul(scores(70, 200, 40), 0.125), -1), 200, 72);
}

TEST_P(Chain, OneRowInPartsAndTheirMerge) {
  EXPECT_THAT(expectOneChain(softmax(mul(scores(1, 1100, 64), 0.125), -1), 1100, 64),
              HasSubstr("parts"));
}

TEST_P(Chain, WeightsWithoutAReduction) {
  expectOneChain(sigmoid(mul(scores(128, 128, 64), 0.125)), 128, 64);
}

}  // namespace
}  // namespace fusewright::test
