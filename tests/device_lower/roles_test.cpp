// Warp roles: their handoffs, their memory plans, and what the simulator and lowering catch.

#include "../../examples/warp_roles.h"
#include "device_lower/schedule_fixture.h"
#include "random/draft.h"

namespace fusewright::test {
namespace {

using ::testing::ElementsAre;
using ::testing::Field;
using ::testing::Not;

constexpr MatmulTiles kWithCopyRole = {.m = 64,
                                       .n = 64,
                                       .k = 64,
                                       .stages = 3,
                                       .warps_m = 4,
                                       .warps_n = 1,
                                       .on_hopper = true,
                                       .b_along_k = true,
                                       .has_copy_role = true};

MatmulTiles persistent(int64_t epilogue_warps) {
  MatmulTiles tiles = kWithCopyRole;
  tiles.blocks = 2;
  tiles.epilogue_warps = epilogue_warps;
  return tiles;
}

class Roles : public ScheduleTest {
 protected:
  // Rows of 96 that one role doubles into S, and that another reads backwards.
  void definePipeline(int64_t slots) {
    staged = shared(set(mul(input({7, 96}), 2.0)->fold()), "S");
    result = output(neg(reversed(staged)));
    for (TensorView* tensor : {staged, result}) bindAxes(tensor, {Serial, TIDx});
    staged->inlineAt(1)->setRole(1);
    if (slots > 1) staged->circularBuffer(slots);
  }

  void defineProduct(const MatmulTiles& tiles, const Shape& sizes = {136, 120, 264},
                     bool has_bias = false) {
    const auto operand = [&](int64_t rows, int64_t columns, bool as_it_is) {
      return as_it_is ? input({rows, columns}, DataType::Half)
                      : transpose(input({columns, rows}, DataType::Half))->fold();
    };
    TensorView* a = operand(sizes[0], sizes[2], tiles.a_along_k);
    TensorView* b = operand(sizes[2], sizes[1], !tiles.b_along_k);
    TensorView* bias = has_bias ? input({sizes[1]}, DataType::Half) : nullptr;
    tiled = tiledMatmul(a, b, bias, tiles);
    plain = has_bias ? add(wideMatmul(a, b), bias) : wideMatmul(a, b);
    tiled.a->setLabel("A");
    tiled.b->setLabel("B");
    tiled.c->setLabel("C");
    result = scheduleEpilogue(output(set(tiled.result)), tiles);
  }

  // What the simulator says of the kernel once `edit` has changed each statement list.
  std::string reportAfter(const std::function<void(kir::Body&)>& edit) const {
    kir::Kernel broken = kernel;
    kir::forEachBody(broken.body, edit);
    try {
      simulate(broken, arguments);
    } catch (const SimulatorError& error) {
      return error.what();
    }
    return "";
  }

  // The simulator objects if any one barrier, wait or arrival is taken away.
  void expectEachSynchronizationIsNeeded(int least) const {
    int tried = 0;
    kir::forEachStmt(kernel.body, [&](const kir::Stmt& stmt) {
      const auto* mbarrier = stmt.as<kir::Mbarrier>();
      if (mbarrier == nullptr && stmt.as<kir::Sync>() == nullptr &&
          stmt.as<kir::MmaSync>() == nullptr)
        return;
      ++tried;
      const auto isIt = [&](const kir::Stmt& each) {
        return each.position == stmt.position && each.node.index() == stmt.node.index();
      };
      EXPECT_NE(reportAfter([&](kir::Body& body) { std::erase_if(body, isIt); }), "")
          << "without " << toString(stmt, kernel);
    });
    EXPECT_GE(tried, least);
  }

  TensorView* staged = nullptr;
  TensorView* result = nullptr;
  TensorView* plain = nullptr;  // the product, without tiles
  TiledMatmul tiled = {};
};

class RolesOnHopper : public Roles {
 protected:
  void SetUp() override {
    if (currentTarget().architecture != 90) GTEST_SKIP() << "needs sm_90";
  }
};

TEST_F(Roles, APipelineNeedsNoBarrierButTheFirst) {
  definePipeline(3);
  const MemoryPlan plan = run();
  EXPECT_EQ(plan.threads, 192);
  EXPECT_EQ(plan.buffer("S").bytes, 3 * 96 * 4);
  EXPECT_EQ(plan.buffer("S").note, "3 slots, from role 1 to role 0");
  EXPECT_EQ(plan.barriers, 1);
  EXPECT_THAT(toString(plan), mentions({"role 1: 3 warps", "waits for T2_empty 'S'"}));
  EXPECT_THAT(toJson(plan), HasSubstr(R"("mbarrier": "T2_full", "waits": true)"));
  expectEachSynchronizationIsNeeded(7);
}

TEST_F(Roles, ABufferOutsideLoopsIsNeverGivenBack) {
  definePipeline(1);
  staged->inlineAt(0);
  const MemoryPlan plan = run();
  EXPECT_THAT(plan.roles[0].signals, ElementsAre(Field(&MemoryPlan::Signal::waits, true)));
  EXPECT_THAT(plan.roles[1].signals, ElementsAre(Field(&MemoryPlan::Signal::waits, false)));
  expectEachSynchronizationIsNeeded(4);
}

TEST_F(Roles, TheSimulatorNamesWhatIsMissing) {
  definePipeline(2);
  run();
  const auto edited = [&](kir::RoleSet role, bool arrives, const auto& edit) {
    return reportAfter([&](kir::Body& body) {
      for (size_t i = body.size(); i-- > 0;) {
        auto* mbarrier = body[i].as<kir::Mbarrier>();
        if (mbarrier != nullptr && !mbarrier->changes() && mbarrier->roles == role &&
            mbarrier->arrives == arrives)
          return edit(body, i);
      }
    });
  };
  const auto drop = [](kir::Body& body, size_t i) {
    body.erase(body.begin() + static_cast<ptrdiff_t>(i));
  };
  const auto flip = [](kir::Body& body, size_t i) {
    Expr& parity = body[i].as<kir::Mbarrier>()->parity;
    parity = 1 - parity;
  };
  const auto hasten = [](kir::Body& body, size_t i) { std::swap(body[i - 1], body[i]); };
  EXPECT_THAT(edited(1, true, drop), mentions({"a deadlock", "of role 1", "T2_empty"}));
  EXPECT_THAT(edited(2, false, flip), HasSubstr("a deadlock"));
  EXPECT_THAT(edited(1, false, flip), HasSubstr("would miss it"));
  EXPECT_THAT(edited(1, true, hasten), HasSubstr("with no arrival and wait between them"));
  EXPECT_THAT(edited(2, true, hasten), HasSubstr("with no arrival and wait between them"));
}

TEST_F(Roles, ARoleHasItsOwnBarriers) {
  TensorView* inner = shared(neg(input({5, 64})), "I");
  staged = shared(exp(reversed(inner)), "S");
  result = output(set(staged));
  for (TensorView* tensor : {inner, staged, result}) bindAxes(tensor, {Serial, TIDx});
  for (TensorView* tensor : {inner, staged}) tensor->inlineAt(1)->setRole(1);
  const MemoryPlan plan = run();
  EXPECT_FALSE(shareBytes(plan, "I", "S"));
  EXPECT_THAT(emitCuda(kernel).text, mentions({"barrier.sync 2, 64;", "barrier.sync 0, 128;"}));
  EXPECT_THAT(emitCuda(kernel).text, Not(HasSubstr("__syncthreads")));
}

TEST_F(Roles, RegistersAreComputedByEachRoleThatReadsThem) {
  TensorView* both = exp(input({5, 32}));
  staged = shared(neg(both), "S")->setRole(1);
  result = output(add(both, reversed(staged)));
  for (TensorView* tensor : {both, staged, result}) bindAxes(tensor, {Serial, TIDx});
  for (TensorView* tensor : {both, staged}) tensor->inlineAt(1);
  run();
  EXPECT_EQ(kernel.buffers[kernel.findBuffer(both->name())].roles, 3);
}

// In the list of statements, the first is dead before the second is born.
TEST_F(Roles, AWriterThatRunsAheadTakesNoBytesOfEarlierBuffers) {
  TensorView* x = input({64});
  TensorView* early = shared(neg(x), "E");
  TensorView* first = output(set(reversed(early)));
  staged = shared(exp(x), "S")->setRole(1);
  result = output(set(reversed(staged)));
  for (TensorView* tensor : {early, first, staged, result}) bindAxes(tensor, {TIDx});
  early->promoteReuse();
  for (const LowerOptions& options : {kStack, kPacked}) {
    const MemoryPlan plan = run(options);
    EXPECT_FALSE(shareBytes(plan, "E", "S"));
    EXPECT_THAT(whyNot(plan, "E", "S").reason, HasSubstr("role 1"));
  }
}

TEST_F(Roles, WhatAnotherRoleWritesAndNoOneReadsKeepsItsBytes) {
  const auto [largest, total] = maxAndSumExp(input({2, 4}), {1});
  shared(largest, "L")->setRole(1);
  staged = shared(neg(input({32, 2})), "S");
  result = output(add(staged, total));
  for (TensorView* tensor : {staged, result}) bindAxes(tensor, {TIDx});
  shared(total, "T")->setRole(1);
  EXPECT_FALSE(shareBytes(run(), "L", "S"));
}

TEST_F(Roles, SchedulesThatCannotRunAreRefused) {
  definePipeline(2);
  EXPECT_THAT(refusalOf([&] { staged->setRole(8); }), HasSubstr("a role is 0 to 7"));
  EXPECT_THAT(refusalOf([&] { staged->setRole(1, 20); }), HasSubstr("a multiple of 8 from 24"));
  staged->setRole(2);
  EXPECT_THAT(refusal(), HasSubstr("role 1 computes nothing"));
  staged->setRole(1);
  TensorView* second = bindAxes(output(exp(staged)), {Serial, TIDx})->setRole(2);
  EXPECT_THAT(refusal(), HasSubstr("read by roles 0, 2; only one other role may read it"));
  second->setRole(0);
  bindAxes(output(neg(second)), {Serial, TIDx})->setRole(1);
  EXPECT_THAT(refusal(), HasSubstr("roles exchange values through shared memory"));
}

TEST_F(RolesOnHopper, TheResultTakesTheSlotsOfAnotherRolesCopies) {
  defineProduct(kWithCopyRole);
  for (TensorView* operand : {tiled.a, tiled.b}) operand->promoteReuse();
  for (const LowerOptions& options : {kStack, kPacked}) {
    const MemoryPlan plan = run(options);
    EXPECT_TRUE(shareBytes(plan, "A", "C") || shareBytes(plan, "B", "C"));
    EXPECT_EQ(plan.threads, 160);
  }
}

TEST_F(RolesOnHopper, PersistentBlocksKeepTheirSlotsAndNeedEveryWait) {
  defineProduct(persistent(2), {136, 120, 264}, /*has_bias=*/true);
  for (TensorView* operand : {tiled.a, tiled.b}) operand->promoteReuse();
  const MemoryPlan plan = run();
  EXPECT_FALSE(shareBytes(plan, "A", "C") || shareBytes(plan, "B", "C"));
  EXPECT_EQ(plan.threads, 32 * (4 + 1 + 2));
  EXPECT_THAT(emitCuda(kernel).text, HasSubstr("wgmma.wait_group.sync.aligned 1"));
}

TEST_F(RolesOnHopper, EachWaitOfTheExampleIsNeeded) {
  using namespace roles_example;
  define(fusion);
  arguments = {Tensor::random({kM, kK}, DataType::BFloat16),
               Tensor::random({kN, kK}, DataType::BFloat16, 1)};
  run();
  expectEachSynchronizationIsNeeded(16);
}

TEST_F(RolesOnHopper, OnlyTheThreadThatIssuesCopiesWaitsForTheirSlot) {
  defineProduct(kWithCopyRole);
  run();
  EXPECT_THAT(emitCuda(kernel).text, HasSubstr("if (threadIdx.x == 128) awaitPhase("));
  const auto letAllWait = [](kir::Body& body) {
    for (kir::Stmt& stmt : body) {
      if (auto* mbarrier = stmt.as<kir::Mbarrier>()) mbarrier->by_issuer = false;
    }
  };
  EXPECT_THAT(reportAfter(letAllWait), HasSubstr("would miss it and wait forever"));
}

TEST_F(RolesOnHopper, SlotsThatAreFilledEarlyAreNotAwaited) {
  defineProduct(kWithCopyRole);
  const LowerOptions settled{.settled_inputs = std::vector<size_t>{1}};
  run(settled);
  // In a channel of its own, nothing holds the reader back until the writer enters its loop.
  tiled.b->setRole(2);
  run(settled);
  const auto awaitFirstTurns = [](kir::Body& body) {
    for (kir::Stmt& stmt : body) {
      auto* branch = stmt.as<kir::If>();
      if (branch == nullptr || branch->body.size() != 1) continue;
      const auto* mbarrier = branch->body[0].as<kir::Mbarrier>();
      if (mbarrier != nullptr && mbarrier->by_issuer) branch->guard.clear();
    }
  };
  EXPECT_THAT(reportAfter(awaitFirstTurns), HasSubstr("would miss it and wait forever"));
}

TEST_F(RolesOnHopper, ThreadsThatFillAnOperandMakeAProxyFence) {
  defineProduct(kWithCopyRole);
  bindAxes(tiled.a, {BIDx, Serial, Serial, Serial});
  tiled.a->merge(2)->split(2, 8)->split(2, 32)->split(2, 2);
  bindAxes(tiled.a, {BIDx, Serial, Unroll, TIDy, TIDx, TryVectorize})->setRole(2);
  run();
  const auto unfence = [](kir::Body& body) {
    for (kir::Stmt& stmt : body) {
      if (auto* mbarrier = stmt.as<kir::Mbarrier>()) mbarrier->has_proxy_fence = false;
    }
  };
  EXPECT_THAT(reportAfter(unfence), HasSubstr("with no proxy fence since"));
}

TEST_F(RolesOnHopper, RolesThatNameNoRegistersShareTheRest) {
  defineProduct(persistent(4));
  tiled.a->setRole(1, 24);
  const MemoryPlan plan = run();
  EXPECT_EQ(plan.threads, 384);
  EXPECT_EQ(plan.roles[0].registers, 240);
  EXPECT_THAT(emitCuda(kernel).text, mentions({"setmaxnreg.dec.sync.aligned.u32 24",
                                               "setmaxnreg.inc.sync.aligned.u32 240"}));
  tiled.a->setRole(1, 256);
  result->setRole(2, 256);
  EXPECT_THAT(refusal(), HasSubstr("too many registers"));
}

class RandomRoles : public RolesOnHopper, public ::testing::WithParamInterface<int> {};

TEST_P(RandomRoles, Product) {
  fuzz::Dice dice(GetParam());
  MatmulTiles tiles = kWithCopyRole;
  tiles.m = dice.pick({64, 128});
  tiles.warps_m = tiles.m / 16;
  tiles.n = dice.pick({16, 32, 64, 128, 192});
  tiles.stages = dice.between(1, 4);
  tiles.a_along_k = dice.percent(50);
  tiles.b_along_k = tiles.n < 64 || dice.percent(50);
  tiles.result = dice.pick({DataType::Float, DataType::Half});
  tiles.pads_result = dice.percent(50);
  tiles.blocks = dice.pick({0, 1, 2, 3, 7});
  tiles.epilogue_warps = dice.pick({0, 1, 2, 3, 4, tiles.m > 64 && tiles.n < 192 ? 8 : 0});
  tiles.band = dice.pick({0, 0, 1, 2});
  if (tiles.m + tiles.n > 256) tiles.stages = std::min<int64_t>(tiles.stages, 2);
  defineProduct(tiles, {8 * dice.between(1, 30), 8 * dice.between(1, 40), 8 * dice.between(1, 26)},
                dice.percent(50));
  EXPECT_EQ(run(dice.percent(50) ? kStack : kPacked).roles.size(),
            tiles.epilogue_warps > 0 ? 3 : 2);
  // The tiles' own graph could be wrong, and so could its reference.
  const Tensor got = simulate(kernel, arguments)[0];
  fusion.addOutput(castOp(tiles.result, plain));
  testValidate(fusion, {got, got}, arguments);
}

INSTANTIATE_TEST_SUITE_P(Seed, RandomRoles, ::testing::Range(0, 24));

}  // namespace
}  // namespace fusewright::test
