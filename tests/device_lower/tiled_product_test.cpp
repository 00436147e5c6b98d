// Matrix products from plain multiply and sum, with their operands in shared memory.
#include <algorithm>

#include "device_lower/schedule_fixture.h"

namespace fusewright::test {
namespace {

constexpr int64_t kTileA = int64_t{64} * 32 * 2;
constexpr int64_t kTileB = int64_t{32} * 128 * 2;
constexpr int64_t kTileC = int64_t{64} * 128 * 4;

// [rows, columns] becomes [row tiles, column tiles, height, width].
TensorView* tile(TensorView* tensor, int64_t height, int64_t width) {
  return tensor->split(1, width)->split(0, height)->reorder({{2, 1}});
}

// The last two axes are dealt out to 16 x 16 threads.
TensorView* spreadOverThreads(TensorView* tensor) {
  tensor->merge(-2)->split(-1, 16)->split(-2, 16);
  tensor->axis(-2)->parallelize(TIDy);
  tensor->axis(-1)->parallelize(TIDx);
  return tensor;
}

class SharedMemoryTiledProduct : public ScheduleTest {
 protected:
  // Tiles of 64 x 128 x 32. The result is staged through C.
  void define(int64_t depth) {
    a = shared(set(input({70, depth}, DataType::Half)), "A");
    b = shared(set(input({depth, 130}, DataType::Half)), "B");
    const auto operand = [](TensorView* x, int64_t axis) {
      return castOp(DataType::Float, unsqueeze(x, axis)->fold())->fold();
    };
    TensorView* total = sum(mul(operand(a, 2), operand(b, 0))->fold(), {1});
    c = shared(set(total), "C");

    total->reorder({{1, 2}})->split(2, 32);
    tile(total, 64, 128)->reorder({{4, 2}, {5, 3}});
    for (TensorView* tensor : {total, tile(c, 64, 128)}) {
      bindAxes(tensor, {BIDy, BIDx})->split(-1, 16)->split(-3, 16);
      tensor->axis(-3)->parallelize(TIDy);
      tensor->axis(-1)->parallelize(TIDx);
      tensor->inlineAt(2);
    }
    spreadOverThreads(tile(a, 64, 32))->inlineAt(2);
    spreadOverThreads(tile(b, 32, 128)->reorder({{1, 0}}))->inlineAt(2);
  }

  void finish(TensorView* result) {
    spreadOverThreads(bindAxes(tile(output(result), 64, 128), {BIDy, BIDx}));
  }

  void promoteOperands() {
    a->promoteReuse();
    b->promoteReuse();
  }

  TensorView* a = nullptr;
  TensorView* b = nullptr;
  TensorView* c = nullptr;
};

TEST_F(SharedMemoryTiledProduct, NeedsAllThreeTilesWithoutPromotion) {
  define(40);
  finish(set(c));
  const MemoryPlan plan = run(kStack);
  EXPECT_EQ(plan.buffer("A").bytes, kTileA);
  EXPECT_EQ(plan.buffer("B").bytes, kTileB);
  EXPECT_EQ(plan.buffer("C").bytes, kTileC);
  EXPECT_EQ(plan.shared_bytes, 45056);
}

TEST_F(SharedMemoryTiledProduct, PromotedOperandsMakeRoomForTheResult) {
  define(40);
  finish(set(c));
  promoteOperands();
  for (const LowerOptions& options : {kStack, kPacked}) {
    const MemoryPlan plan = run(options);
    EXPECT_EQ(plan.shared_bytes, 32768);
    EXPECT_EQ(plan.buffer("C").offset, 0);
    EXPECT_FALSE(shareBytes(plan, "A", "B"));
  }
}

TEST_F(SharedMemoryTiledProduct, AnOperandThatTheEpilogueReadsIsNotFree) {
  define(32);
  finish(add(c, slice(a, {{}, {5, 6}})->fold()));
  a->inlineAt(1);
  promoteOperands();
  for (const LowerOptions& options : {kStack, kPacked}) {
    const MemoryPlan plan = run(options);
    EXPECT_EQ(plan.shared_bytes, kTileA + kTileC);
    EXPECT_FALSE(shareBytes(plan, "A", "C"));
    EXPECT_TRUE(shareBytes(plan, "B", "C"));
  }
}

// Walks the kernel for every thread of the launch, and counts the loads of each element.
class LoadCounter {
 public:
  LoadCounter(const kir::Kernel& kernel, kir::BufferId buffer, Bindings bindings)
      : buffer_(buffer), bindings_(std::move(bindings)) {
    counts.resize(evaluate(kernel.buffers[buffer].elements, bindings_));
    kir::Body nest = kernel.body;
    for (const ParallelType type : kLaunchTypes)
      nest = {loop(kir::launchIndex(type), kernel.launch[type], nest)};
    prune(nest);
    walk(nest);
  }

  std::vector<int> counts;

 private:
  void prune(kir::Body& nest) const {
    kir::forEachBody(nest, [&](kir::Body& body) {
      std::erase_if(body, [&](const kir::Stmt& stmt) {
        if (const auto* inner = stmt.as<kir::For>()) return inner->body.empty();
        if (const auto* branch = stmt.as<kir::If>())
          return branch->body.empty() && branch->otherwise.empty();
        return std::ranges::none_of(kir::effectsOf(stmt), [&](const kir::Effect& effect) {
          return effect.access.buffer == buffer_;
        });
      });
    });
  }

  void walk(const kir::Body& body) {
    for (const kir::Stmt& stmt : body) {
      if (const auto* inner = stmt.as<kir::For>()) {
        const int64_t trips = inner->isTrivial() ? 1 : evaluate(inner->extent, bindings_);
        for (int64_t i = 0; i < trips; ++i) {
          if (!isLaunch(inner->type)) bindings_[inner->index] = i;
          walk(inner->body);
        }
      } else if (const auto* branch = stmt.as<kir::If>()) {
        walk(holds(branch->guard, bindings_) ? branch->body : branch->otherwise);
      } else {
        for (const auto& [access, writes, guard] : kir::effectsOf(stmt)) {
          if (access.buffer != buffer_ || writes || !holds(guard, bindings_)) continue;
          const int64_t first = evaluate(access.index, bindings_);
          for (int lane = 0; lane < access.width; ++lane) ++counts.at(first + lane);
        }
      }
    }
  }

  kir::BufferId buffer_;
  Bindings bindings_;
};

class SharedMemoryPersistentWeight : public ScheduleTest {
 protected:
  static constexpr int64_t kSteps = 3;

  // y[t, o] = sum over i of x[t, i] * w[i, o], with each block owning a strip of the outputs.
  void define(int64_t blocks) {
    TensorView* x = symbolicInput({kSteps, 256});
    cache = shared(set(weight), "weight");
    TensorView* y = output(sum(mul(unsqueeze(x, 2)->fold(), cache)->fold(), {1}));
    y->split(2, blocks, /*inner_split=*/false)->reorder({{2, 0}, {3, 2}});
    bindAxes(y, {BIDx, Serial, TIDx});
    cache->split(1, blocks, /*inner_split=*/false)->reorder({{1, 0}});
    bindAxes(cache, {BIDx, Serial, TIDx})->inlineAt(1);
  }

  std::vector<int> loadsOfTheWeight() const {
    return LoadCounter(kernel, kernel.findBuffer(weight->name()),
                       bindArguments(kernel.signature, arguments))
        .counts;
  }

  TensorView* weight = input({256, 256});
  TensorView* cache = nullptr;
};

class SharedMemoryWeightOverBlocks : public SharedMemoryPersistentWeight,
                                     public ::testing::WithParamInterface<int64_t> {};

TEST_P(SharedMemoryWeightOverBlocks, TakesItsShareAndIsLoadedOnce) {
  define(GetParam());
  EXPECT_EQ(run().shared_bytes, int64_t{256} * 1024 / GetParam());
  EXPECT_EQ(std::ranges::count(loadsOfTheWeight(), 1), 256 * 256);
}

INSTANTIATE_TEST_SUITE_P(, SharedMemoryWeightOverBlocks, ::testing::Values(2, 4, 8));

TEST_F(SharedMemoryPersistentWeight, InsideTheTimeLoopItIsLoadedAtEveryStep) {
  define(4);
  cache->inlineAt(0)->reorder({{2, 1}})->inlineAt(2);
  EXPECT_EQ(run().shared_bytes, 64 * 1024);
  EXPECT_EQ(std::ranges::count(loadsOfTheWeight(), kSteps), 256 * 256);
}

TEST_F(SharedMemoryPersistentWeight, LeftWholeItIsRefusedBeforeLaunch) {
  define(1);
  EXPECT_THAT([&] { KernelExecutor().compile(fusion, arguments); },
              ::testing::ThrowsMessage<ResourceError>(
                  mentions({"needs 262144 bytes", str(currentTarget().shared_bytes_per_block),
                            "'weight' (262144 bytes)", "Split them over blocks"})));
}

}  // namespace
}  // namespace fusewright::test
