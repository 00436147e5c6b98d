// Hand schedules on tensor cores: their plans, and what the simulator and lowering catch.

#include "device_lower/schedule_fixture.h"

namespace fusewright::test {
namespace {

constexpr MatmulTiles kOnHopper = {
    .m = 128, .n = 128, .k = 64, .stages = 3, .warps_m = 8, .warps_n = 1, .on_hopper = true};

class TensorCores : public ScheduleTest {
 protected:
  void define(const MatmulTiles& tiles, int64_t depth) {
    const auto operand = [&](int64_t rows, int64_t columns, bool as_it_is) {
      return as_it_is ? input({rows, columns}, DataType::Half)
                      : transpose(input({columns, rows}, DataType::Half))->fold();
    };
    TensorView* a = operand(tiles.m + 8, depth, tiles.a_along_k);
    tiled = tiledMatmul(a, operand(depth, tiles.n - 8, !tiles.b_along_k), tiles);
    tiled.a->setLabel("A");
    tiled.b->setLabel("B");
    tiled.c->setLabel("C");
    scheduleEpilogue(output(set(tiled.result)), tiles);
  }

  void promoteOperands() const {
    tiled.a->promoteReuse();
    tiled.b->promoteReuse();
  }

  void expectFigures(int64_t apart, int64_t promoted) {
    EXPECT_EQ(memoryPlan(lower(fusion, kStack)).shared_bytes, apart);
    EXPECT_LE(memoryPlan(lower(fusion, kPacked)).shared_bytes, apart);
    promoteOperands();
    EXPECT_EQ(run(kStack).shared_bytes, promoted);
    const MemoryPlan plan = run(kPacked);
    EXPECT_EQ(plan.shared_bytes, promoted);
    for (const auto& access : plan.shared_accesses) {
      EXPECT_TRUE(access.buffer == tiled.c->name() || access.bank_conflict_ways == 1)
          << access.buffer;
    }
  }

  bool isReportedWithout(const std::function<bool(const kir::Stmt&)>& matches) const {
    kir::Kernel broken = kernel;
    kir::forEachBody(broken.body, [&](kir::Body& body) { std::erase_if(body, matches); });
    try {
      simulate(broken, arguments);
    } catch (const SimulatorError&) {
      return true;
    }
    return false;
  }

  TiledMatmul tiled{};
};

TEST_F(TensorCores, OneStageOfASmallTile) {
  define({.m = 64, .n = 128, .k = 32, .stages = 1}, 40);
  expectFigures(45056, 32768);
  EXPECT_THAT(emitCuda(kernel).text, mentions({"ldmatrix", "mma.sync", "cp.async"}));
}

TEST_F(TensorCores, FourStagesOfALargeTile) {
  define({.m = 128, .n = 128, .k = 32, .stages = 4}, 136);
  expectFigures(131072, 65536);
}

TEST_F(TensorCores, WideTilesInTheOtherLayouts) {
  if (currentTarget().architecture != 90) GTEST_SKIP() << "it needs sm_90";
  define({.m = 128,
          .n = 256,
          .k = 32,
          .stages = 2,
          .warps_m = 4,
          .warps_n = 1,
          .on_hopper = true,
          .a_along_k = false,
          .b_along_k = false},
         40);
  run();
}

TEST_F(TensorCores, EveryWaitAndBarrierOfTheHopperPipelineIsNeeded) {
  if (currentTarget().architecture != 90) GTEST_SKIP() << "it needs sm_90";
  define(kOnHopper, 264);
  promoteOperands();
  EXPECT_TRUE(shareBytes(run(), "A", "C") || shareBytes(run(), "B", "C"));
  EXPECT_THAT(emitCuda(kernel).text, mentions({"wgmma", "cp.async.bulk.tensor", "mbarrier"}));
  EXPECT_EQ(needlessBarriers(), 0);
  EXPECT_TRUE(isReportedWithout([](const kir::Stmt& stmt) {
    return stmt.as<kir::Mbarrier>() != nullptr && stmt.as<kir::Mbarrier>()->arrivals == 0;
  }));
  for (const std::optional<int64_t> in_flight : {std::optional<int64_t>(), {0}, {1}}) {
    EXPECT_TRUE(isReportedWithout([&](const kir::Stmt& stmt) {
      return stmt.as<kir::MmaSync>() != nullptr && stmt.as<kir::MmaSync>()->in_flight == in_flight;
    }));
  }
}

TEST_F(TensorCores, AScheduleThatTheHardwareWouldReadOtherwiseIsRefused) {
  define({}, 64);
  tiled.c->definition()->operands[0].tensor->reorder({{-2, -3}});
  EXPECT_THAT(refusal(), HasSubstr("cannot use tensor cores"));
}

TEST_F(TensorCores, TheCopyEngineNeedsAlignedRows) {
  define(kOnHopper, 100);
  EXPECT_THAT(refusalOf([&] { lower(fusion); }), HasSubstr("aligned to 16 bytes"));
  EXPECT_THAT(refusalOf([&] { lower(fusion, {.target = Target::named("a100")}); }),
              HasSubstr("sm_90"));
}

}  // namespace
}  // namespace fusewright::test
