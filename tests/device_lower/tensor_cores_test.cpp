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

  // What the simulator says once `edit` has been applied to every statement.
  std::string reportAfter(const std::function<void(kir::Stmt&)>& edit) const {
    kir::Kernel broken = kernel;
    kir::forEachBody(broken.body, [&](kir::Body& body) { std::ranges::for_each(body, edit); });
    try {
      simulate(broken, arguments);
    } catch (const SimulatorError& error) {
      return error.what();
    }
    return "";
  }

  // Threads write the tile of A, which GroupMma then reads.
  void expectAFenceAfterThreadsWrite(ParallelType lanes, int64_t stages) {
    define(kOnHopper, 264);
    bindAxes(tiled.a, {BIDx, Serial, Serial, Serial});
    tiled.a->merge(2)->split(2, 8)->split(2, 32)->split(2, 4)->split(2, 2);
    bindAxes(tiled.a, {BIDx, Serial, Unroll, TIDz, TIDy, TIDx, lanes})->circularBuffer(stages);
    run();
    EXPECT_THAT(emitCuda(kernel).text,
                ::testing::ContainsRegex("proxyFence\\(\\);\n *__syncthreads"));
    EXPECT_THAT(reportAfter([](kir::Stmt& stmt) {
                  if (auto* sync = stmt.as<kir::Sync>()) sync->has_proxy_fence = false;
                }),
                mentions({"has stored", "no proxy fence"}));
  }

  // The copy engine brings tiles of [8, 32] in two nested loops, and threads load them.
  void copyTilesOf(TensorView* x) {
    TensorView* tile = shared(set(x), "tile");
    TensorView* y = output(neg(tile));
    for (TensorView* tensor : {tile, y}) tensor->split(0, 8)->split(0, 5);
    bindAxes(tile, {Serial, Serial, Bulk, Bulk})->inlineAt(2)->circularBuffer(2);
    bindAxes(y, {Serial, Serial, Serial, TIDx});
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

TEST_F(TensorCores, ProductsOverlapPastOtherWorkUnlessItUsesTheirTotals) {
  define(kOnHopper, 264);
  for (const bool uses_totals : {false, true}) {
    const auto addWork = [&](std::string_view pass, kir::Kernel& lowered) {
      if (pass != "collectives") return;
      kir::forEachBody(lowered.body, [&](kir::Body& body) {
        const auto* wait = body.empty() ? nullptr : body.back().as<kir::MmaSync>();
        if (wait == nullptr) return;
        const kir::Access total{wait->total.buffer};
        body.insert(body.begin(), uses_totals
                                      ? kir::assign(total, kir::load(total, DataType::Float))
                                      : kir::Stmt{kir::Sync{}});
      });
    };
    kernel = lower(
        fusion, {.example = bindArguments(fusion.signature(), arguments), .after_pass = addWork});
    bool overlaps = false;
    kir::forEachStmt(kernel.body, [&](const kir::Stmt& stmt) {
      overlaps |= stmt.as<kir::MmaSync>() != nullptr && stmt.as<kir::MmaSync>()->in_flight == 1;
    });
    EXPECT_EQ(overlaps, !uses_totals);
    testValidate(fusion, simulate(kernel, arguments), arguments);
  }
}

TEST_F(TensorCores, EveryWaitAndBarrierOfTheHopperPipelineIsNeeded) {
  if (currentTarget().architecture != 90) GTEST_SKIP() << "it needs sm_90";
  define(kOnHopper, 264);
  promoteOperands();
  EXPECT_TRUE(shareBytes(run(), "A", "C") || shareBytes(run(), "B", "C"));
  EXPECT_THAT(emitCuda(kernel).text, mentions({"wgmma", "cp.async.bulk.tensor", "mbarrier"}));
  EXPECT_EQ(needlessBarriers(), 0);
  EXPECT_THAT(toString(kernel), ::testing::Not(::testing::ContainsRegex("proxy fence|invalidate")));
  EXPECT_TRUE(isReportedWithout([](const kir::Stmt& stmt) {
    return stmt.as<kir::Mbarrier>() != nullptr && stmt.as<kir::Mbarrier>()->waits();
  }));
  for (const std::optional<int64_t> in_flight : {std::optional<int64_t>(), {0}, {1}}) {
    EXPECT_TRUE(isReportedWithout([&](const kir::Stmt& stmt) {
      return stmt.as<kir::MmaSync>() != nullptr && stmt.as<kir::MmaSync>()->in_flight == in_flight;
    }));
  }
}

TEST_F(TensorCores, GroupMmaNeedsAProxyFenceAfterStores) {
  if (currentTarget().architecture != 90) GTEST_SKIP() << "it needs sm_90";
  expectAFenceAfterThreadsWrite(Unroll, 1);
}

TEST_F(TensorCores, GroupMmaNeedsAProxyFenceAfterAsynchronousCopies) {
  if (currentTarget().architecture != 90) GTEST_SKIP() << "it needs sm_90";
  expectAFenceAfterThreadsWrite(TryVectorize, 3);
}

TEST_F(TensorCores, TheCopyEngineNeedsAProxyFenceAfterLoads) {
  if (currentTarget().architecture < 90) GTEST_SKIP() << "it needs sm_90";
  copyTilesOf(input({120, 32}));
  run();
  EXPECT_THAT(emitCuda(kernel).text,
              ::testing::ContainsRegex("proxyFence\\(\\);\n *if .isFirstThread... copyBox"));
  EXPECT_THAT(reportAfter([](kir::Stmt& stmt) {
                if (auto* copy = stmt.as<kir::BulkCopy>()) copy->has_proxy_fence = false;
              }),
              mentions({"has loaded", "no proxy fence"}));
}

TEST_F(TensorCores, MbarriersInALoopAreInvalidatedBeforeTheirNextSetUp) {
  if (currentTarget().architecture < 90) GTEST_SKIP() << "it needs sm_90";
  copyTilesOf(input({120, 32}));
  run();
  EXPECT_THAT(emitCuda(kernel).text, HasSubstr("  invalidateMbarriers("));
  EXPECT_THAT(reportAfter([](kir::Stmt& stmt) {
                const auto* mbarrier = stmt.as<kir::Mbarrier>();
                if (mbarrier != nullptr && mbarrier->invalidates) stmt.node = kir::If{};
              }),
              HasSubstr("must be invalidated first"));
}

TEST_F(TensorCores, TheCopyEngineTakesNoRowsThatOverlap) {
  TensorView* x = fusion.defineInput({120, 32}, DataType::Float, /*contiguous=*/false);
  fusion.addInput(x);
  copyTilesOf(x);
  const auto lowerFor = [&](int64_t row_stride) {
    const Tensor rows = Tensor::random({120 * 32}).asStrided({120, 32}, {row_stride, 1});
    return lower(fusion, {.example = bindArguments(fusion.signature(), {rows})});
  };
  EXPECT_EQ(lowerFor(32).tensor_maps.size(), 1);
  EXPECT_THAT(refusalOf([&] { lowerFor(16); }), HasSubstr("its rows overlap"));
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
