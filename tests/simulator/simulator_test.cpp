// Each check catches a deliberately broken kernel, and passes its repaired twin.

#include "simulator/simulator.h"

#include <gmock/gmock.h>

#include <numeric>

namespace fusewright {
namespace {

using namespace kir;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using Kind = SimulatorError::Kind;

constexpr int64_t kThreads = 64;

// A kernel from float x[size] to float y[size], run on x = 0, 1, 2, ...
class Simulator : public ::testing::Test {
 protected:
  Simulator() { setShape(kThreads, 1, kThreads); }

  void setShape(int64_t elements, int64_t blocks, int64_t threads) {
    size = elements;
    kernel.signature.inputs = {{"x", DataType::Float, true, {size}, {1}}};
    kernel.signature.outputs = {{"y", DataType::Float, {size}, {1}}};
    kernel.buffers = {{.name = "x", .memory = MemoryType::Global, .elements = size, .input = 0},
                      {.name = "y", .memory = MemoryType::Global, .elements = size, .output = 0}};
    kernel.launch[ParallelType::BIDx] = blocks;
    kernel.launch[ParallelType::TIDx] = threads;
  }

  BufferId shared(const char* name, int64_t offset, DataType dtype = DataType::Float) {
    kernel.shared_bytes = maxOf(kernel.shared_bytes, offset + kThreads * sizeOf(dtype));
    return kernel.addBuffer({.name = name,
                             .dtype = dtype,
                             .memory = MemoryType::Shared,
                             .elements = kThreads,
                             .offset = offset});
  }
  BufferId local(const char* name, int64_t elements, std::optional<BufferId> host = std::nullopt) {
    return kernel.addBuffer({.name = name, .elements = elements, .alias = host});
  }

  Value read(BufferId buffer, const Expr& index, int width = 1) const {
    return load({buffer, index, width}, kernel.buffers[buffer].dtype);
  }
  Stmt copy(BufferId to, const Expr& to_index, BufferId from, const Expr& from_index,
            int width = 1) const {
    return assign({to, to_index, width},
                  cast(read(from, from_index, width), kernel.buffers[to].dtype));
  }
  static Stmt loop(const Expr& index, const Expr& extent, Body body) {
    return {For{index, extent, ParallelType::Serial, std::move(body)}};
  }

  Tensor ramp() const {
    std::vector<double> values(size);
    std::iota(values.begin(), values.end(), 0);
    return Tensor::fromValues({size}, values);
  }
  std::vector<double> run(Body body) {
    kernel.body = std::move(body);
    number(kernel.body);
    return simulate(kernel, {input.value_or(ramp())}).at(0).values();
  }
  std::string expectCaught(Kind kind, Body body) {
    try {
      run(std::move(body));
    } catch (const SimulatorError& error) {
      EXPECT_EQ(error.kind(), kind) << error.what();
      return error.what();
    }
    ADD_FAILURE() << "the broken kernel passed";
    return "";
  }

  Kernel kernel;
  int64_t size = 0;
  std::optional<Tensor> input;
  const BufferId x = 0;
  const BufferId y = 1;
  const Expr t = launchIndex(ParallelType::TIDx);
  const Expr b = launchIndex(ParallelType::BIDx);
  const Expr i = Expr::symbol("i", Expr::Role::Index);
  const Expr mirrored = kThreads - 1 - t;
  const Stmt barrier{Sync{}};
  const Stmt grid_barrier{Sync{SyncScope::Grid}};
};

TEST_F(Simulator, ReadAfterWriteNeedsABarrier) {
  const BufferId s = shared("S", 16);
  const std::string report = expectCaught(Kind::Race, {copy(s, t, x, t), copy(y, t, s, mirrored)});
  for (const char* part : {"statement 0", "statement 1", "S[63]", "thread (0, 0, 0)",
                           "thread (63, 0, 0)", "byte 268"}) {
    EXPECT_THAT(report, HasSubstr(part));
  }
  EXPECT_EQ(run({copy(s, t, x, t), barrier, copy(y, t, s, mirrored)})[0], 63);
}

TEST_F(Simulator, WriteAfterReadOnABackEdgeNeedsABarrier) {
  setShape(2 * kThreads, 1, kThreads);
  const BufferId s = shared("S", 0);
  Body body = {copy(s, t, x, kThreads * i + t), barrier, copy(y, kThreads * i + t, s, mirrored)};
  expectCaught(Kind::Race, {loop(i, 2, body)});
  body.push_back(barrier);
  EXPECT_EQ(run({loop(i, 2, body)})[kThreads], 127);
}

TEST_F(Simulator, WriterRacesWithEveryOtherReader) {
  const BufferId s = shared("S", 0);
  for (int64_t writer : {0, 17, 63}) {
    const Stmt write = guarded({equalTo(t, writer)}, copy(s, 0, x, t));
    expectCaught(Kind::Race, {write, barrier, copy(y, t, s, 0), write});
    EXPECT_EQ(run({write, barrier, copy(y, t, s, 0), barrier, write})[5], writer);
  }
}

TEST_F(Simulator, TwoWritesRace) {
  expectCaught(Kind::Race, {copy(y, t, x, t), copy(y, mirrored, x, t)});
  EXPECT_EQ(run({copy(y, t, x, t), barrier, copy(y, mirrored, x, t)})[0], 63);
}

TEST_F(Simulator, AShuffleOrdersNoMemory) {
  const BufferId s = shared("S", 0);
  const BufferId r = local("R", 1);
  const Expr neighbour = t + 1 - 2 * floorMod(t, 2);
  Body body = {{Allocate{r}},
               copy(r, 0, x, t),
               copy(s, t, x, t),
               {Shuffle{{r, 0}, {r, 0}, 1}},
               copy(y, t, s, neighbour)};
  expectCaught(Kind::Race, body);
  body[3] = barrier;
  EXPECT_EQ(run(body)[6], 7);
}

TEST_F(Simulator, OverlappingBuffersOfTwoWidthsRace) {
  const BufferId narrow = shared("H", 0, DataType::Half);
  const BufferId wide = shared("F", 0);
  Body body = {copy(narrow, t, x, t), copy(y, t, narrow, t), copy(wide, t, y, t),
               copy(y, t, wide, t)};
  EXPECT_THAT(expectCaught(Kind::Race, body), HasSubstr("as H"));
  body.insert(body.begin() + 2, barrier);
  EXPECT_EQ(run(body), ramp().values());
}

TEST_F(Simulator, OnlyAGridBarrierOrdersBlocks) {
  setShape(2 * kThreads, 2, kThreads);
  const BufferId g =
      kernel.addBuffer({.name = "G", .memory = MemoryType::Global, .elements = size});
  const Expr own = kThreads * b + t;
  const Stmt write = copy(g, own, x, own);
  const Stmt read_first_half = copy(y, own, g, t);
  EXPECT_THAT(expectCaught(Kind::Race, {write, barrier, read_first_half}),
              HasSubstr("no grid barrier"));
  EXPECT_EQ(run({write, grid_barrier, copy(y, own, g, size - 1 - own)})[0], 127);

  // The last block's own read, and its barrier, must not hide the first block's read.
  const Stmt overwrite = guarded({equalTo(b, 1)}, copy(g, t, x, own));
  expectCaught(Kind::Race, {write, grid_barrier, read_first_half, barrier, overwrite});
  EXPECT_EQ(run({write, grid_barrier, read_first_half, grid_barrier, overwrite})[70], 6);
}

TEST_F(Simulator, BlocksKeepTheirStateAcrossGridBarriers) {
  setShape(3 * kThreads, 3, kThreads);
  const BufferId s = shared("S", 0);
  const Expr own = kThreads * b + t;
  const Stmt twice = assign({s, t}, apply(Opcode::Add, {read(s, t), read(s, t)}));
  EXPECT_EQ(run({copy(s, t, x, own), loop(i, 3, {grid_barrier, twice}), copy(y, own, s, t)})[100],
            800);
}

TEST_F(Simulator, SharedMemoryStartsUnwrittenInEachBlock) {
  setShape(2 * kThreads, 2, kThreads);
  const BufferId s = shared("S", 0);
  const Stmt use = copy(y, kThreads * b + t, s, t);
  expectCaught(Kind::UnwrittenRead, {guarded({equalTo(b, 0)}, copy(s, t, x, t)), use});
  EXPECT_EQ(run({copy(s, t, x, t), use})[kThreads + 3], 3);
}

TEST_F(Simulator, AllocateForgetsARegisterBuffer) {
  const BufferId r = local("R", 1);
  const Stmt fill = guarded({equalTo(i, 0)}, copy(r, 0, x, t));
  expectCaught(Kind::UnwrittenRead, {loop(i, 2, {{Allocate{r}}, fill, copy(y, t, r, 0)})});
  EXPECT_EQ(run({{Allocate{r}}, loop(i, 2, {fill, copy(y, t, r, 0)})}), ramp().values());
}

TEST_F(Simulator, SharedBytesBelongToTheirLastWriter) {
  const BufferId first = shared("A", 0);
  const BufferId second = shared("B", 0);
  const Body body = {copy(first, t, x, t), copy(second, t, x, t), copy(y, t, first, t)};
  EXPECT_THAT(expectCaught(Kind::ClobberedRead, body), HasSubstr("written as B"));
  kernel.buffers[second].offset = 256;
  kernel.shared_bytes = 512;
  EXPECT_EQ(run(body), ramp().values());
}

TEST_F(Simulator, ARegisterGuestOverwritesItsHost) {
  const BufferId host = local("A", 1);
  const BufferId guest = local("B", 1, host);
  Body body = {{Allocate{host}},
               copy(host, 0, x, t),
               {Allocate{guest}},
               copy(guest, 0, x, mirrored),
               copy(y, t, host, 0)};
  expectCaught(Kind::ClobberedRead, body);
  std::swap(body[3], body[4]);
  EXPECT_EQ(run(body), ramp().values());
}

TEST_F(Simulator, RegistersEndWithTheirScope) {
  const BufferId host = local("A", 1);
  const BufferId guest = local("B", 1, host);
  const Body rest = {{Allocate{guest}}, copy(guest, 0, x, t), copy(y, t, guest, 0)};
  const auto after = [&](Stmt first) { return Body{std::move(first), loop(i, 2, rest)}; };
  EXPECT_THAT(expectCaught(Kind::OutOfBounds, after(loop(i, 2, {{Allocate{host}}}))),
              HasSubstr("scope that allocates A"));
  EXPECT_EQ(run(after({For{b, 1, ParallelType::BIDx, {{Allocate{host}}}}})), ramp().values());
}

TEST_F(Simulator, AccessesStayWithinTheirBuffer) {
  const BufferId s = shared("S", 0);
  shared("Next", 256);
  const BufferId r = local("R", 2);
  expectCaught(Kind::OutOfBounds, {copy(y, t, x, t + 1)});
  expectCaught(Kind::OutOfBounds, {copy(y, t - 1, x, t)});
  expectCaught(Kind::OutOfBounds, {copy(s, t + 1, x, t)});
  expectCaught(Kind::OutOfBounds, {{Allocate{r}}, copy(r, 2, x, t)});
  expectCaught(Kind::OutOfBounds, {copy(x, t, x, t)});
  const Value guarded_load = load({x, t + 1}, DataType::Float, {lessThan(t + 1, size)});
  const std::vector<double> shifted = run({assign({y, t}, guarded_load)});
  EXPECT_EQ(shifted[62], 63);
  EXPECT_EQ(shifted[63], 0);
}

TEST_F(Simulator, AccessesStayWithinTheArenaAndTheHost) {
  const BufferId s = shared("S", 16);
  const BufferId guest = local("B", 2, local("A", 1));
  const Body body = {copy(s, t, x, t), copy(y, t, s, t)};
  EXPECT_EQ(run(body), ramp().values());
  expectCaught(Kind::OutOfBounds, {{Allocate{kernel.hostOf(guest)}}, copy(guest, 1, x, t)});
  kernel.shared_bytes = 256;
  EXPECT_THAT(expectCaught(Kind::OutOfBounds, body), HasSubstr("arena"));
}

TEST_F(Simulator, VectorsAreAligned) {
  setShape(kThreads, 1, kThreads / 4);
  const BufferId s = shared("S", 16);
  const Body body = {copy(s, 4 * t, x, 4 * t, 4), copy(y, 4 * t, s, 4 * t, 4)};
  EXPECT_EQ(run(body), ramp().values());
  input = Tensor::random({size + 1}).asStrided({size}, {1}, 1);
  expectCaught(Kind::Misaligned, body);
  input.reset();
  kernel.buffers[s].offset = 8;
  expectCaught(Kind::Misaligned, body);
}

TEST_F(Simulator, AllThreadsReachABarrier) {
  const Stmt work = copy(y, t, x, t);
  EXPECT_THAT(expectCaught(Kind::Divergence, {work, guarded({lessThan(t, 32)}, barrier)}),
              HasSubstr("thread (32, 0, 0)"));
  expectCaught(Kind::Divergence, {work, {If{{lessThan(t, 32)}, {barrier}, {barrier}}}});
  EXPECT_EQ(run({{If{{equalTo(b, 1)}, {barrier}, {barrier, work}}}}), ramp().values());
}

TEST_F(Simulator, WholeWarpsReachAShuffle) {
  const BufferId r = local("R", 1);
  const auto shuffleBelow = [&](int64_t limit) {
    return Body{{Allocate{r}},
                copy(r, 0, x, t),
                guarded({lessThan(t, limit)}, {Shuffle{{r, 0}, {r, 0}, 4}}),
                copy(y, t, r, 0)};
  };
  expectCaught(Kind::Divergence, shuffleBelow(40));
  const std::vector<double> values = run(shuffleBelow(32));
  EXPECT_THAT((std::vector{values[1], values[5], values[33]}), ElementsAre(5, 1, 33));
  kernel.launch[ParallelType::TIDx] = 48;
  EXPECT_THAT(expectCaught(Kind::Divergence, shuffleBelow(48)), HasSubstr("only 16 threads"));
}

TEST_F(Simulator, AllBlocksReachAGridBarrier) {
  setShape(2 * kThreads, 2, kThreads);
  const Stmt work = copy(y, kThreads * b + t, x, kThreads * b + t);
  expectCaught(Kind::Deadlock, {work, loop(i, b + 1, {grid_barrier})});
  EXPECT_EQ(run({work, loop(i, 2, {grid_barrier})}), ramp().values());
}

TEST_F(Simulator, ACooperativeGridMustBeResident) {
  kernel.launch[ParallelType::BIDx] = 100'000;
  EXPECT_THROW(run({grid_barrier}), ResourceError);
}

TEST_F(Simulator, OutputsAreWrittenExactly) {
  EXPECT_THAT(expectCaught(Kind::UnwrittenOutput, {guarded({lessThan(t, 63)}, copy(y, t, x, t))}),
              HasSubstr("[63]"));
  kernel.signature.outputs[0].strides = {2};
  const Stmt spread = copy(y, 2 * t, x, t);
  expectCaught(Kind::OutOfBounds, {spread, guarded({equalTo(t, 0)}, copy(y, 1, x, t))});
  EXPECT_EQ(run({spread}), ramp().values());
}

TEST_F(Simulator, AnUpdateSharesItsInputsMemory) {
  kernel.signature.outputs[0].updates = 0;
  const BufferId r = local("R", 1);
  expectCaught(Kind::Race, {copy(y, t, x, mirrored)});
  expectCaught(Kind::ClobberedRead, {copy(y, t, x, t), copy(y, t, x, t)});
  input = ramp();
  run({{Allocate{r}}, copy(r, 0, x, mirrored), barrier, copy(y, t, r, 0)});
  EXPECT_EQ(input->values()[0], 63);
}

TEST_F(Simulator, ALookupReportsItsFault) {
  kernel.faults = {"another", "the index is out of range"};
  const auto gatherWhere = [&](Guard guard) {
    const Value index = cast(apply(Opcode::Add, {read(x, t), read(x, t)}), DataType::Int64);
    return Body{{Assign{{{y, t}},
                        {load({x, i}, DataType::Float, {lessThan(i, size)})},
                        {{i, index, size, std::move(guard), 1}}}}};
  };
  EXPECT_THAT([&] { run(gatherWhere({})); }, ::testing::ThrowsMessage<Error>(kernel.faults[1]));
  const std::vector<double> values = run(gatherWhere({lessThan(t, 32)}));
  EXPECT_THAT((std::vector{values[31], values[32]}), ElementsAre(62, 0));
}

TEST_F(Simulator, AnAssignComputesAllValuesBeforeItStores) {
  const BufferId r = local("R", 2);
  const Stmt swap{Assign{{{r, 0}, {r, 1}}, {read(r, 1), read(r, 0)}}};
  EXPECT_EQ(run({{Allocate{r}}, copy(r, 0, x, t), copy(r, 1, x, 0), swap, copy(y, t, r, 1)}),
            ramp().values());
}

TEST_F(Simulator, ALoopMayRunZeroTimes) {
  EXPECT_EQ(run({loop(i, b, {copy(y, -1, x, -1)}), copy(y, t, x, t)}), ramp().values());
}

TEST_F(Simulator, DeepValuesRun) {
  Value value = read(x, t);
  for (int n = 0; n < 5000; ++n) value = apply(Opcode::Add, {value, constant(1.0, value->dtype)});
  EXPECT_EQ(run({assign({y, t}, value)})[7], 5007);
}

}  // namespace
}  // namespace fusewright
