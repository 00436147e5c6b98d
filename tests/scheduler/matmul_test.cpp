// Matrix products through the automatic scheduler.

#include "ops/automatic_fixture.h"
#include "scheduler/any_candidate.h"

namespace fusewright::test {
namespace {

using enum DataType;
using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::StartsWith;

class Matmul : public AutomaticTest, public ::testing::WithParamInterface<bool> {
 protected:
  TensorView* matrix(int64_t rows, int64_t columns, bool transposed = false,
                     DataType dtype = BFloat16) {
    return transposed ? transpose(randomInput({columns, rows}, dtype))
                      : randomInput({rows, columns}, dtype);
  }

  static bool onHopper() { return GetParam() && currentTarget().architecture == 90; }

  // The names of the kernels.
  std::vector<std::string> validated(const std::vector<TensorView*>& outputs) {
    LowerOptions options{.fuse_always = true, .target = currentTarget()};
    if (!GetParam()) options.target.architecture = 80;
    FusionExecutorCache cache = cacheFor(outputs, options);
    validate(cache, arguments);
    std::vector<std::string> names;
    for (const ExecutionPlan::Step& step : cache.plan(arguments).steps) {
      names.push_back(step.scheduler);
      compileCuda(emitCuda(*step.kernel).text, options.target.architecture);
    }
    return names;
  }

  static auto isProduct() { return HasSubstr(onHopper() ? "by wgmma" : "by mma.sync"); }
};

INSTANTIATE_TEST_SUITE_P(Each, Matmul, ::testing::Bool(),
                         [](const auto& info) { return info.param ? "Hopper" : "Ampere"; });

TEST_P(Matmul, EveryLayoutWithRaggedTiles) {
  std::vector<TensorView*> products;
  for (const int layout : {0, 1, 2, 3}) {
    const DataType dtype = layout % 3 == 0 ? Half : BFloat16;
    TensorView* a = matrix(72, 328, layout % 2 == 1, dtype);
    products.push_back(matmul(a, matrix(328, 40, layout / 2 == 1, dtype)));
  }
  EXPECT_THAT(validated(products), ElementsAre(isProduct(), isProduct(), isProduct(), isProduct()));
}

TEST_P(Matmul, OddSizesTakeTheGeneralPath) {
  TensorView* a = matrix(67, 45);
  EXPECT_THAT(validated({matmul(a, matrix(45, 71))}), ElementsAre(HasSubstr("by mma.sync")));
}

// With a branch for each element of a partial vector, ptxas runs out of convergence barriers.
TEST_P(Matmul, APartialVectorOfAnOperandIsOneBranch) {
  TensorView* a = matrix(127, 394);
  FusionExecutorCache cache = cacheFor({matmul(a, matrix(394, 127, true))});
  const ExecutionPlan plan = cache.planFor(arguments, Target::named(GetParam() ? "h100" : "a100"));
  int two_sided = 0;
  kir::forEachStmt(plan.steps[0].kernel->body, [&](const kir::Stmt& stmt) {
    const auto* branch = stmt.as<kir::If>();
    if (branch == nullptr || branch->otherwise.empty()) return;
    ++two_sided;
    EXPECT_FALSE(branch->body.empty());
  });
  EXPECT_GT(two_sided, 0);
}

TEST_P(Matmul, RowsThatOverlapTakeTheGeneralPath) {
  for (const int64_t depth : {136, 128}) {
    TensorView* windows =
        input(randomTensor({64 * 72 + 128}, BFloat16).asStrided({64, depth}, {72, 1}));
    EXPECT_THAT(validated({matmul(windows, matrix(depth, 64))}),
                ElementsAre(HasSubstr("by mma.sync")));
  }
}

// As the heads of an attention's queries do.
TEST_P(Matmul, BatchesMayLieWithinARow) {
  const auto heads = [&](int64_t rows) {
    TensorView* x = makeContigConcreteTensor({rows, 2, 128}, BFloat16);
    fusion.addInput(x);
    arguments.emplace_back(randomTensor({rows, 2, 128}, BFloat16));
    return permute(x, {1, 0, 2});
  };
  TensorView* a = heads(64);
  EXPECT_THAT(validated({matmul(a, transpose(heads(128)))}), ElementsAre(isProduct()));
}

TEST_P(Matmul, FewRowsBecomeTheColumnsOfNarrowTiles) {
  TensorView* weight = matrix(200, 136);
  TensorView* x = matrix(5, 136);
  TensorView* y = add(silu(linear(x, weight, randomInput({200}, BFloat16))), matrix(5, 200));
  EXPECT_THAT(validated({y}), ElementsAre(AllOf(isProduct(), HasSubstr("64 x 16 x 64"))));
  EXPECT_THAT(validated({matmul(matrix(24, 136, true), matrix(136, 200))}),
              ElementsAre(isProduct()));
  EXPECT_THAT(validated({linear(weight, matrix(24, 136))}), ElementsAre(HasSubstr("64 x 32 x 64")));
}

TEST_P(Matmul, BytesAreWidenedOnTheirWayToTheTensorCores) {
  for (const bool transposed : {false, true}) {
    TensorView* weight = castOp(BFloat16, matrix(200, 336, transposed, Int8));
    TensorView* scaled = mul(weight, randomInput({200, 1}, BFloat16));
    EXPECT_THAT(validated({linear(matrix(9, 336), scaled)}), ElementsAre(isProduct()));
  }
}

TEST_P(Matmul, FourBitWeightsAreUnpackedOnTheirWay) {
  for (const int64_t depth : {352, 1024}) {
    TensorView* packed = unsqueeze(matrix(200, depth / 2, false, UInt8), 2);
    TensorView* nibbles = cat({bitwiseAnd(packed, 15), rightShift(packed, 4)}, 2);
    TensorView* groups = reshape(sub(castOp(Half, nibbles), 8), {200, depth / 32, 32});
    TensorView* weight =
        reshape(mul(groups, randomInput({200, depth / 32, 1}, Half)), {200, depth});
    const std::vector<std::string> names =
        validated({linear(matrix(8, depth, false, Half), weight)});
    EXPECT_THAT(names[0], isProduct());
  }
}

// Past the end of the depth it would be exp(0).
TEST_P(Matmul, AComputedFactorIsPaddedWithZeros) {
  TensorView* weight = matrix(520, 137);
  EXPECT_THAT(validated({matmul(exp(weight), matrix(137, 7)),
                         matmul(reciprocal(exp(neg(weight))), matrix(137, 20))}),
              ::testing::Contains(HasSubstr("matmul")));
}

TEST_P(Matmul, AFactorThatManyTilesReadIsStoredFirst) {
  TensorView* weight = castOp(BFloat16, matrix(256, 256, false, Int8));
  EXPECT_THAT(validated({linear(matrix(136, 256), weight)}), ElementsAre("pointwise", isProduct()));
}

TEST_P(Matmul, BatchesBroadcast) {
  TensorView* a = randomInput({2, 1, 16, 72}, Half);
  TensorView* b = randomInput({3, 72, 24}, Half);
  TensorView* c = randomInput({3, 24, 16}, Half);
  validated({matmul(a, b), matmul(b, c)});
}

TEST_P(Matmul, VectorsAndEmptyOperands) {
  TensorView* v = randomInput({40}, Half);
  TensorView* m = matrix(40, 24, false, Half);
  TensorView* nothing = matrix(5, 0, false, Half);
  validated({matmul(v, m), matmul(transpose(m), v), matmul(v, v),
             matmul(nothing, transpose(nothing)), matmul(transpose(nothing), nothing)});
}

TEST_P(Matmul, ProductsWithOneVectorAreOneReduction) {
  TensorView* x = matrix(1, 328);
  TensorView* gate = linear(x, matrix(40, 328));
  EXPECT_THAT(validated({mul(silu(gate), linear(x, matrix(40, 328)))}),
              ElementsAre("inner reduction"));
}

TEST_P(Matmul, AnEpilogueWithInputsAndOutputsOfItsOwnFuses) {
  TensorView* x = randomInput({2, 40, 80}, BFloat16);
  TensorView* weight = matrix(72, 80);
  TensorView* hidden = linear(x, weight, randomInput({72}, BFloat16));
  EXPECT_THAT(validated({hidden, add(gelu(hidden), randomInput({2, 40, 72}, BFloat16))}),
              ElementsAre(isProduct()));
}

TEST_P(Matmul, AnOperandMayBeReadAgainByTheEpilogue) {
  TensorView* a = matrix(80, 72);
  EXPECT_THAT(validated({add(matmul(a, matrix(72, 72)), a)}), ElementsAre(isProduct()));
}

TEST_P(Matmul, ARowThatATileSpansIsReducedInTheSameKernel) {
  TensorView* a = randomInput({2, 24, 72}, Half);
  TensorView* scores = matmul(a, transpose(randomInput({2, 100, 72}, Half)));
  EXPECT_THAT(validated({softmax(mul(scores, 0.0625), 2), max(scores, {2})}),
              ElementsAre(isProduct()));
}

TEST_P(Matmul, WiderRowsAndColumnsAreReducedApart) {
  TensorView* a = matrix(8, 72);
  TensorView* product = matmul(a, matrix(72, 264));
  EXPECT_THAT(validated({max(product, {1})}), ElementsAre(isProduct(), StartsWith("inner")));
  EXPECT_THAT(validated({max(product, {0})}), ElementsAre(isProduct(), StartsWith("outer")));
}

TEST_P(Matmul, AComputedOperandIsStoredFirst) {
  TensorView* a = abs(matrix(16, 72));
  EXPECT_THAT(validated({matmul(a, transpose(a))}), ElementsAre("pointwise", isProduct()));
}

TEST_P(Matmul, ValuesAndRefusals) {
  TensorView* a = input({2, 3}, {1, 2, 3, 4, 5, 6}, Half);
  TensorView* b = input({3, 2}, {1, 0, -1, 2, 0.5, 1}, Half);
  expectTensor(matmul(a, b), {2, 2}, {0.5, 7, 2, 16});
  expectValues(matmul(castOp(Double, a), castOp(Double, b)), {0.5, 7, 2, 16});
  expectValues(linear(a, a, list({1, -1}, Half)), {15, 31, 33, 76});
  EXPECT_THAT(errorOf([&] { matmul(a, castOp(Float, b)); }), HasSubstr("reals of one type"));
}

class PersistentMatmul : public AutomaticTest {};

TEST_F(PersistentMatmul, EveryCandidateTakesABiasAndAnEpilogue) {
  TensorView* x = randomInput({264, 72}, BFloat16);
  // Ragged for every tile but that of 192 columns, which would not be offered then.
  TensorView* y = linear(x, randomInput({576, 72}, BFloat16), randomInput({576}, BFloat16));
  fusion.addOutput(y);
  fusion.addOutput(mul(relu(y), randomInput({264, 576}, BFloat16)));
  Target target = Target::named("h100");
  target.sm_count = 2;
  int tried = 0;
  for (const std::string& name : namesOffered(fusion, arguments, target)) {
    if (!name.ends_with("persistent")) continue;
    for (const uint64_t seed : {0, 1, 2}) {
      const ForcedRun run = runAs(name, fusion, arguments, target, seed);
      testValidate(fusion, run.outputs, arguments);
      tried += run.explanation.find("persistent") != std::string::npos ? 1 : 0;
    }
  }
  EXPECT_EQ(tried, 9);
}

TEST(MatmulOnTinyTarget, IsRefusedWithItsCause) {
  Fusion fusion;
  const FusionGuard guard(&fusion);
  TensorView* x = makeContigConcreteTensor({64, 64}, DataType::Half);
  fusion.addInput(x);
  fusion.addOutput(matmul(x, x));
  FusionExecutorCache cache(fusion, {.target = {.shared_bytes_per_block = 1024}});
  EXPECT_THAT([&] { cache.plan({Tensor::empty({64, 64}, DataType::Half)}); },
              ::testing::ThrowsMessage<ResourceError>(::testing::HasSubstr("of shared memory")));
}

}  // namespace
}  // namespace fusewright::test
