// Buffers in each memory: their values, and the instructions that move them.

#include <gmock/gmock.h>

#include "codegen/kernel_builder.h"
#include "runtime/nvrtc.h"

namespace fusewright::test {
namespace {

using namespace kir;
using enum DataType;
using ::testing::ContainsRegex;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;

TEST(CudaStorage, VectorsOfEveryWidthPassThroughEveryMemory) {
  constexpr int64_t kThreads = 4;
  KernelBuilder k(kThreads);
  Arguments inputs;
  int64_t offset = 0;
  for (const DataType type : {Bool, Int8, BFloat16, Float, Double}) {
    for (int width = 1; width * sizeOf(type) <= kMaxVectorBytes; width *= 2) {
      const int64_t size = kThreads * 2 * width;
      inputs.emplace_back(Tensor::random({size}, type));
      const BufferId x = k.input(size, type);
      const BufferId registers = k.local(int64_t{2} * width, type);
      const BufferId tile = k.shared(size, type, offset);
      const BufferId spare = k.scratch(size, type);
      const BufferId y = k.output(size, type);
      offset += kThreads * 2 * kMaxVectorBytes;
      const Expr i = loopIndex("i");
      const Expr at = (i * kThreads + k.thread) * width;
      k.add(loop(i, 2, {k.copy(registers, i * width, x, at, width)}, ParallelType::Unroll));
      k.add(loop(i, 2,
                 {k.copy(tile, at, registers, i * width, width), k.copy(spare, at, tile, at, width),
                  k.copy(y, at, spare, at, width)},
                 ParallelType::Unroll));
    }
  }
  const std::vector<Tensor> results = k.run(inputs);
  for (size_t i = 0; i < results.size(); ++i) {
    EXPECT_EQ(results[i].values(), inputs[i].tensor().values()) << toString(results[i]);
  }
}

TEST(CudaStorage, AConstantFillsAVector) {
  KernelBuilder k(2);
  k.add(assign({k.output(16, Half), k.thread * 8, 8}, constant(-2.5, Half)));
  EXPECT_THAT(k.run({})[0].values(), Each(-2.5));
}

TEST(CudaStorage, AHalfRowStaysPackedAndMovesInSixteenByteAccesses) {
  constexpr int64_t kThreads = 64;
  constexpr int64_t kVectors = 16;
  const Expr n = Expr::symbol("n", Expr::Role::Size);
  KernelBuilder k(kThreads);
  const BufferId x = k.input(n, BFloat16);
  const BufferId y = k.output(n, BFloat16);
  const BufferId row = k.local(kVectors * 8, BFloat16);
  const BufferId wide = k.local(8);
  const Expr i = loopIndex("i");
  const Expr j = loopIndex("j");
  const Expr at = (i * kThreads + k.thread) * 8;
  const Guard inside = {lessThan(at, n)};
  const Value negated = apply(Opcode::Neg, {cast(k.read(row, i * 8 + j), Float)});
  k.add(loop(i, kVectors, {guarded(inside, k.copy(row, i * 8, x, at, 8))}, ParallelType::Unroll));
  k.add({Sync{}});
  k.add(loop(i, kVectors,
             {{If{inside,
                  {loop(j, 8, {assign({wide, j}, negated)}, ParallelType::Unroll),
                   k.copy(y, at, wide, 0, 8)}}}},
             ParallelType::Unroll));

  const std::string ptx = k.ptx();
  EXPECT_THAT(ptx, ContainsRegex("ld.global.nc.v4..32"));
  EXPECT_THAT(ptx, HasSubstr("st.global.v4.u32"));
  EXPECT_THAT(ptx, HasSubstr("cvt.rn.bf16x2.f32"));
  const CudaBinary binary = compileCuda(k.cuda(), 90);
  EXPECT_EQ(binary.stack_bytes, 0);
  EXPECT_GE(binary.registers, kVectors * 4);
  EXPECT_LT(binary.registers, kVectors * 8);

  const Tensor input = Tensor::random({1000}, BFloat16);
  std::vector<double> expected = input.values();
  for (double& value : expected) value = -value;
  EXPECT_EQ(k.run({input})[0].values(), expected);
}

TEST(CudaStorage, BuffersOfDifferentTypesShareBytes) {
  for (const MemoryType memory : {MemoryType::Local, MemoryType::Shared}) {
    KernelBuilder k(1);
    const BufferId x = k.input(4);
    const BufferId y = k.output(4);
    const BufferId between = k.local(4);
    const Expr i = loopIndex("i");
    std::optional<BufferId> host;
    k.add(loop(i, 4, {k.copy(between, i, x, i)}, ParallelType::Unroll));
    for (const DataType type : {Double, Int16, Int64, Int8, Float, Half}) {
      const BufferId next =
          memory == MemoryType::Local ? k.local(4, type, host) : k.shared(4, type);
      host = host.value_or(next);
      k.add(loop(i, 4, {k.copy(next, i, between, i)}, ParallelType::Unroll));
      k.add(loop(i, 4, {k.copy(between, 3 - i, next, i)}, ParallelType::Unroll));
    }
    k.add(loop(i, 4, {k.copy(y, i, between, i)}, ParallelType::Unroll));
    EXPECT_EQ(compileCuda(k.cuda(), 90).stack_bytes, 0);
    EXPECT_THAT(k.run({Tensor::fromValues({4}, {-1, 2.5, -3, 4})})[0].values(),
                ElementsAre(-1, 2, -3, 4));
  }
}

TEST(CudaStorage, AGuestOfTheSameTypeIsAnotherNameForItsHost) {
  KernelBuilder k(1);
  const BufferId host = k.local(1);
  k.add(k.copy(host, 0, k.input(1), 0));
  const BufferId guest = k.local(1, Float, host);
  k.add(assign({guest, 0}, apply(Opcode::Neg, {k.read(host, 0)})));
  k.add(k.copy(k.output(1), 0, guest, 0));
  EXPECT_THAT(k.cuda(), HasSubstr("auto& T2 = T0;"));
  EXPECT_THAT(k.run({Tensor::fromValues({1}, {3})})[0].values(), ElementsAre(-3));
}

TEST(CudaStorage, SharedMemoryGoesPastFortyEightKilobytes) {
  KernelBuilder k(32);
  const BufferId tile = k.shared(32, Float, int64_t{90} * 1024);
  k.add(k.copy(tile, k.thread, k.input(32), k.thread));
  k.add({Sync{}});
  k.add(k.copy(k.output(32), k.thread, tile, 31 - k.thread));
  EXPECT_EQ(k.run({ramp(32)})[0].values()[1], 30);
}

TEST(CudaStorage, AnUpdatedInputAvoidsTheNonCoherentCache) {
  KernelBuilder k(2);
  const BufferId x = k.input(8);
  k.add(k.copy(k.output(8), k.thread * 4, x, k.thread * 4, 4));
  k.add(assign({k.update(x), k.thread * 4, 4}, constant(1.0, Float)));
  EXPECT_THAT(k.ptx(), Not(HasSubstr("ld.global.nc")));
  const Tensor input = ramp(8);
  EXPECT_EQ(k.run({input})[0].values(), ramp(8).values());
  EXPECT_THAT(input.values(), Each(1));
}

}  // namespace
}  // namespace fusewright::test
