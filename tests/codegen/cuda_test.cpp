// The shape of the printed text, and the statements other than assignments.

#include "codegen/cuda.h"

#include <gmock/gmock.h>

#include <sstream>

#include "base/error.h"
#include "codegen/kernel_builder.h"

namespace fusewright::test {
namespace {

using namespace kir;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;
using ::testing::ThrowsMessage;

std::vector<std::string> linesOf(const std::string& text) {
  std::vector<std::string> lines;
  std::istringstream stream(text);
  for (std::string line; std::getline(stream, line);) lines.push_back(line);
  return lines;
}

TEST(CudaPrinter, ASimpleKernelReadsAsWrittenByHand) {
  KernelBuilder k(32);
  const BufferId x = k.input(64);
  const BufferId y = k.output(64);
  k.kernel.buffers[x].label = "weights";
  const Expr i = loopIndex("i");
  const Expr lane = loopIndex("lane");
  const Value element = k.read(x, i * 32 + lane);
  const Value sum = apply(Opcode::Add, {element, constant(1.5, DataType::Float)});
  const Stmt store = assign({y, i * 32 + lane}, apply(Opcode::Mul, {sum, element}));
  k.add(loop(i, 2, {loop(lane, 32, {store}, ParallelType::TIDx)}, ParallelType::Unroll));
  EXPECT_EQ(k.cuda(), R"(using Index = int;

extern "C" __global__ void __launch_bounds__(32) fusewright_kernel(
    const float* __restrict__ T0,  // weights
    float* T1
) {
  const Index TIDx = threadIdx.x;
#pragma unroll
  for (Index i = 0; i < 2; ++i) {
    const float value0 = T0[i * 32 + TIDx];
    T1[i * 32 + TIDx] = (value0 + 1.5f) * value0;
  }
}
)");
  EXPECT_EQ(k.run({ramp(64)})[0].values()[40], 41.5 * 40);
}

TEST(CudaPrinter, EachLineKnowsItsStatement) {
  KernelBuilder k(1);
  const BufferId y = k.output(1);
  k.add({Sync{.reason = "before T0 is written"}});
  k.add(assign({y, 0}, constant(1.0, DataType::Float)));
  number(k.kernel.body);
  const CudaSource source = emitCuda(k.kernel);
  const std::vector<std::string> lines = linesOf(source.text);
  ASSERT_EQ(source.line_positions.size(), lines.size());
  const size_t barrier = lines.size() - 3;
  EXPECT_EQ(lines[barrier], "  __syncthreads();  // before T0 is written");
  EXPECT_EQ(source.line_positions[barrier - 1], -1);
  EXPECT_EQ(source.line_positions[barrier], k.kernel.body[0].position);
  EXPECT_EQ(source.line_positions[barrier + 1], k.kernel.body[1].position);
}

TEST(CudaPrinter, LabelsStayInTheirComments) {
  KernelBuilder k(1);
  const BufferId x = k.input(1);
  const BufferId y = k.output(1);
  const BufferId middle = k.local(1);
  k.kernel.name = "a name; with \xc3\xa9";
  k.kernel.buffers[x].label = std::string("a\nb\r*/ \xc3\xa9\0c", 11);
  k.kernel.buffers[y].label = "trigraph ?\?/";
  k.kernel.buffers[middle].label = "continued\\";
  k.add(k.copy(middle, 0, x, 0));
  k.add(k.copy(y, 0, middle, 0));
  EXPECT_THAT(k.cuda(), HasSubstr(R"(// a\x0ab\x0d*\x2f \xc3\xa9\x00c)"));
  EXPECT_THAT(k.cuda(), HasSubstr(R"(// trigraph ?\x3f/)"));
  EXPECT_THAT(k.cuda(), HasSubstr(R"(// continued\x5c)"));
  EXPECT_THAT(k.run({Tensor::fromValues({1}, {7})})[0].values(), ElementsAre(7));
}

TEST(CudaPrinter, ALongChainOfValuesMakesShortLines) {
  KernelBuilder k(1);
  Value value = k.read(k.input(1), 0);
  for (int i = 0; i < 5000; ++i)
    value = apply(Opcode::Add, {value, constant(1.0, DataType::Float)});
  k.add(assign({k.output(1), 0}, value));
  for (const std::string& line : linesOf(k.cuda())) ASSERT_LE(line.size(), 120);
  EXPECT_THAT(k.run({ramp(1)})[0].values(), ElementsAre(5000));
}

TEST(CudaPrinter, AllValuesAreComputedBeforeAnyIsStored) {
  KernelBuilder k(1);
  const BufferId x = k.input(2);
  const BufferId y = k.output(2);
  const BufferId pair = k.local(2);
  for (int i : {0, 1}) k.add(k.copy(pair, i, x, i));
  k.add({Assign{{{pair, 0}, {pair, 1}}, {k.read(pair, 1), k.read(pair, 0)}}});
  for (int i : {0, 1}) k.add(k.copy(y, i, pair, i));
  EXPECT_THAT(k.cuda(), HasSubstr("T2[0] = value0;\n  T2[1] = value1;"));
  EXPECT_THAT(k.run({ramp(2)})[0].values(), ElementsAre(1, 0));
}

TEST(CudaPrinter, IndexDivisionRoundsDownAndSurvivesZero) {
  const Expr n = Expr::symbol("n", Expr::Role::Size);
  for (const DataType index_type : {DataType::Int32, DataType::Int64}) {
    KernelBuilder k(32);
    k.kernel.index_type = index_type;
    k.input(n);
    std::vector<Expr> exprs;
    for (const Expr& dividend : {k.thread, k.thread - 17}) {
      for (const Expr& divisor : {Expr(4), Expr(7), n}) {
        exprs.insert(exprs.end(), {floorDiv(dividend, divisor), floorMod(dividend, divisor)});
      }
      exprs.insert(exprs.end(), {minOf(dividend, n), 3 - 2 * maxOf(dividend, 5) * n});
    }
    for (const Expr& expr : exprs) {
      k.add(assign({k.output(32, DataType::Int64), k.thread}, indexValue(expr)));
    }
    for (const int64_t size : {0, 5}) {
      const std::vector<Tensor> results = k.run({ramp(size)});
      for (size_t i = 0; i < exprs.size(); ++i) {
        for (int64_t thread = 0; thread < 32; ++thread) {
          ASSERT_EQ(toInt64(results[i].get(thread)),
                    evaluate(exprs[i], {{n, size}, {k.thread, thread}}))
              << toString(exprs[i]) << " at " << thread << " and " << size;
        }
      }
    }
  }
}

TEST(CudaPrinter, AnIntegerInputStaysWideAsAValue) {
  KernelBuilder k(2);
  const Expr seed = k.integerInput();
  k.add(assign({k.output(2, DataType::Int64), k.thread}, indexValue(seed + 3 * k.thread)));
  EXPECT_THAT(k.cuda(), HasSubstr("long long s0"));
  EXPECT_THAT(k.cuda(), HasSubstr("(long long)TIDx * 3 + s0"));
  EXPECT_THAT(k.run({-5})[0].values(), ElementsAre(-5, -2));
}

TEST(CudaPrinter, GuardsChooseValuesAndBranches) {
  KernelBuilder k(4);
  const BufferId x = k.input(2);
  const Value padded =
      load({x, k.thread - 1}, DataType::Float, {atMost(1, k.thread), lessThan(k.thread, 3)});
  const Value nine = constant(9.0, DataType::Float);
  k.add(assign({k.output(4), k.thread}, choose({lessThan(k.thread, 3)}, padded, nine)));
  const BufferId y = k.output(4);
  k.add(
      {If{{multipleOf(k.thread, 2)}, {assign({y, k.thread}, nine)}, {k.copy(y, k.thread, x, 1)}}});
  const std::vector<Tensor> results = k.run({Tensor::fromValues({2}, {5, 6})});
  EXPECT_THAT(results[0].values(), ElementsAre(0, 5, 6, 9));
  EXPECT_THAT(results[1].values(), ElementsAre(9, 6, 9, 6));
}

TEST(CudaPrinter, ALookupReportsAPositionOutOfRange) {
  KernelBuilder k(3);
  k.kernel.faults = {"another fault", "the position is out of range"};
  const BufferId table = k.input(4);
  const BufferId positions = k.input(3, DataType::Int64);
  const Expr at = loopIndex("at");
  k.add({Assign{{{k.output(3), k.thread}},
                {load({table, at}, DataType::Float, {lessThan(at, 4)})},
                {{at, k.read(positions, k.thread), 4, {lessThan(k.thread, 2)}, 1}}}});
  const auto run = [&](const std::vector<double>& values) {
    return k.run({ramp(4), Tensor::fromValues({3}, values, DataType::Int64)})[0].values();
  };
  EXPECT_THAT(run({3, 1, 99}), ElementsAre(3, 1, 0));
  for (const double bad : {-1.0, 4.0, 0x1p32}) {
    EXPECT_THAT([&] { run({0, bad, 0}); }, ThrowsMessage<Error>(HasSubstr("out of range")));
  }
}

TEST(CudaPrinter, AGridBarrierCanBeUsedAgainAndAgain) {
  constexpr int64_t kBlocks = 20;
  constexpr int64_t kSize = kBlocks * 32;
  constexpr int64_t kRounds = 5;
  KernelBuilder k(32, kBlocks);
  const BufferId x = k.input(kSize);
  const BufferId y = k.output(kSize);
  const BufferId board = k.scratch(kSize);
  k.kernel.buffers[board].crosses_blocks = true;
  const BufferId held = k.local(1);
  const Expr own = k.block * 32 + k.thread;
  const Stmt barrier = {Sync{.scope = SyncScope::Grid}};
  k.add(k.copy(held, 0, x, own));
  k.add(loop(loopIndex("round"), kRounds,
             {k.copy(board, own, held, 0), barrier,
              k.copy(held, 0, board, floorMod(own + 32, kSize)), barrier}));
  k.add(k.copy(y, own, held, 0));
  EXPECT_THAT(k.cuda(), Not(HasSubstr("__restrict__ T2")));
  const std::vector<double> values = k.run({ramp(kSize)})[0].values();
  for (int64_t i = 0; i < kSize; ++i) ASSERT_EQ(values[i], (i + kRounds * 32) % kSize);
}

}  // namespace
}  // namespace fusewright::test
