// Finds slow kernels without a GPU. It follows one warp through each lowered kernel of large
// programs of random shapes, and uses nothing of the cost function.

#include <gtest/gtest.h>

#include <set>

#include "base/arithmetic.h"
#include "base/text.h"
#include "kernel_ir/launch.h"
#include "runtime/step_bindings.h"
#include "scheduler/shaped_programs.h"

namespace fusewright::test {
namespace {

constexpr int64_t kSector = 32;
constexpr int64_t kLargeBytes = 4'000'000;

// Of the accesses to large tensors in global memory.
struct Traffic {
  double coalesced;   // the share of the touched sectors' bytes that is wanted
  double vectorized;  // the share of the bytes that move 8 or more at a time
  double divisions;   // for each element, other than by powers of two
  double blocks_per_sm;
};

class WarpWalker {
 public:
  WarpWalker(const kir::Kernel& kernel, const Bindings& bindings)
      : kernel_(kernel), config_(kir::launchConfig(kernel, bindings, kernel.target)) {
    for (int64_t thread = 0; thread < std::min(config_.threads(), kWarpSize); ++thread) {
      Bindings& own = threads_.emplace_back(bindings);
      int64_t rest = thread;
      for (const ParallelType type : kThreadTypes) {
        own[kir::launchIndex(type)] = rest % config_.dims[type];
        rest /= config_.dims[type];
      }
      for (const ParallelType type : kBlockTypes)
        own[kir::launchIndex(type)] = config_.dims[type] / 3;
    }
  }

  std::optional<Traffic> traffic() {
    std::vector<Bindings*> all;
    for (Bindings& thread : threads_) all.push_back(&thread);
    walk(kernel_.body, all);
    if (elements_ == 0) return std::nullopt;
    const auto count = [](const auto& items) { return static_cast<double>(items.size()); };
    return Traffic{
        count(bytes_) / (count(sectors_) * kSector), wide_bytes_ / moved_bytes_,
        count(divisions_) * count(threads_) / elements_,
        static_cast<double>(config_.blocks()) / static_cast<double>(kernel_.target.sm_count)};
  }

 private:
  void walk(const kir::Body& body, const std::vector<Bindings*>& active) {
    constexpr int64_t kMostSerialSteps = 2;
    for (const kir::Stmt& stmt : body) {
      if (active.empty()) return;
      for (const Expr& expr : kir::exprsOf(stmt)) noteDivisions(expr, *active[0]);
      if (const auto* loop = stmt.as<kir::For>()) {
        const int64_t extent = loop->isTrivial() ? 1 : evaluate(loop->extent, *active[0]);
        const bool is_unrolled = loop->type == ParallelType::Unroll;
        for (int64_t step = 0; step < (is_unrolled ? extent : std::min(extent, kMostSerialSteps));
             ++step) {
          for (Bindings* thread : active) {
            if (!isLaunch(loop->type)) (*thread)[loop->index] = step;
          }
          walk(loop->body, active);
        }
      } else if (const auto* branch = stmt.as<kir::If>()) {
        std::array<std::vector<Bindings*>, 2> sides;
        for (Bindings* thread : active)
          sides.at(holds(branch->guard, *thread) ? 0 : 1).push_back(thread);
        walk(branch->body, sides[0]);
        walk(branch->otherwise, sides[1]);
      } else {
        for (const kir::Effect& effect : kir::effectsOf(stmt)) noteAccess(effect, active);
      }
    }
  }

  // The CUDA compiler computes a quotient once for each value of its dividend.
  void noteDivisions(const Expr& expr, const Bindings& thread) {
    if (!expr.varies()) return;
    for (const Expr& operand : expr.operands()) noteDivisions(operand, thread);
    if (!expr.isDivision()) return;
    const int64_t divisor = evaluate(expr.operands()[1], thread);
    const std::optional<int64_t> dividend = tryEvaluate(expr.operands()[0], thread);
    if (dividend && divisor != floorPowerOfTwo(divisor)) divisions_.emplace(*dividend, divisor);
  }

  void noteAccess(const kir::Effect& effect, const std::vector<Bindings*>& active) {
    const kir::Buffer& buffer = kernel_.buffers[effect.access.buffer];
    if (buffer.memory != MemoryType::Global || evaluate(buffer.bytes(), *active[0]) < kLargeBytes)
      return;
    const int64_t size = sizeOf(buffer.dtype) * int64_t{effect.access.width};
    for (const Bindings* thread : active) {
      if (!holds(effect.guard, *thread)) continue;
      const int64_t start = evaluate(effect.access.index, *thread) * sizeOf(buffer.dtype);
      for (int64_t byte = start; byte < start + size; ++byte) {
        bytes_.emplace(effect.access.buffer, byte);
        sectors_.emplace(effect.access.buffer, byte / kSector);
      }
      elements_ += effect.access.width;
      moved_bytes_ += static_cast<double>(size);
      wide_bytes_ += size >= 8 ? static_cast<double>(size) : 0;
    }
  }

  const kir::Kernel& kernel_;
  kir::LaunchConfig config_;
  std::vector<Bindings> threads_;
  std::set<std::pair<size_t, int64_t>> bytes_;
  std::set<std::pair<size_t, int64_t>> sectors_;
  std::set<std::pair<int64_t, int64_t>> divisions_;
  double elements_ = 0;
  double moved_bytes_ = 0;
  double wide_bytes_ = 0;
};

class Cliffs : public ::testing::TestWithParam<int> {};

TEST_P(Cliffs, NoKernelOfALargeProgramWastesSectorsDividesOftenOrLeavesSmsIdle) {
  constexpr int kShapes = 12;
  double vectorized = 0;
  double kernels = 0;
  for (int seed = 0; seed < kShapes; ++seed) {
    const ShapedProgram program(GetParam(), seed, 16'000'000, /*is_symbolic=*/seed % 3 == 2);
    const Arguments arguments = program.argumentsWithoutData();
    const ExecutionPlan plan =
        FusionExecutorCache(program.fusion).planFor(arguments, Target::named("h100"));
    SCOPED_TRACE(program.describe() + "\n" + plan.explanation);
    const std::vector<Bindings> bindings = bindSteps(plan, arguments);
    for (size_t i = 0; i < plan.steps.size(); ++i) {
      const std::optional<Traffic> traffic =
          WarpWalker(*plan.steps[i].kernel, bindings[i]).traffic();
      if (!traffic) continue;
      EXPECT_GE(traffic->coalesced, 0.5) << "kernel " << i;
      EXPECT_LE(traffic->divisions, 1.5) << "kernel " << i;
      EXPECT_GE(traffic->blocks_per_sm, 0.7) << "kernel " << i;
      vectorized += traffic->vectorized;
      ++kernels;
    }
  }
  EXPECT_GE(kernels, kShapes);
  EXPECT_GE(vectorized / kernels, 0.5);
}

INSTANTIATE_TEST_SUITE_P(Kinds, Cliffs, ::testing::Range(0, ShapedProgram::kOrdinaryKinds));

// Each thread takes a row, so a warp uses an eighth of each sector.
TEST(CliffsCheck, SeesAStridedAccess) {
  Fusion fusion;
  const FusionGuard guard(&fusion);
  TensorView* x = makeContigConcreteTensor({1 << 15, 128});
  fusion.addInput(x);
  TensorView* y = neg(x)->split(0, 128)->split(2, 1);
  fusion.addOutput(y);
  y->axis(0)->parallelize(ParallelType::BIDx);
  y->axis(1)->parallelize(ParallelType::TIDx);
  y->axis(2)->parallelize(ParallelType::BIDy);
  const Bindings bindings = bindSizes(fusion.signature(), {{1 << 15, 128}});
  const kir::Kernel kernel = lower(fusion);
  const Traffic traffic = WarpWalker(kernel, bindings).traffic().value_or(Traffic{});
  EXPECT_EQ(traffic.coalesced, 0.125);
  EXPECT_EQ(traffic.vectorized, 0);
}

}  // namespace
}  // namespace fusewright::test
