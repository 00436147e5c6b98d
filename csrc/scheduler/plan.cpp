#include "scheduler/plan.h"

#include <algorithm>
#include <deque>
#include <unordered_set>

#include "base/dump.h"
#include "base/error.h"
#include "scheduler/plan_writer.h"

namespace fusewright {
namespace {

// Whether an integer input does more than be a value: an extent, a position or a guard holds it.
std::vector<bool> inputsThatShapePlans(const Fusion& fusion, const Signature& signature) {
  std::unordered_set<Expr> used;
  const auto note = [&](const Expr& expr) {
    for (const Expr& symbol : symbolsOf(expr)) used.insert(symbol);
  };
  for (const Signature::Requirement& requirement : signature.requirements)
    note(requirement.left - requirement.right);
  for (const Signature::Input& input : signature.inputs) std::ranges::for_each(input.strides, note);
  for (const Signature::Output& output : signature.outputs)
    std::ranges::for_each(output.strides, note);
  for (const auto& [id, strides] : fusion.layouts()) std::ranges::for_each(strides, note);
  for (const Operation* operation : fusion.operations()) {
    if (operation->steps) note(operation->steps->length);
    if (const LibraryOffer* offer = fusion.offerFor(*operation))
      std::ranges::for_each(exprsOf(offer->call), note);
    if (operation->library_call) std::ranges::for_each(exprsOf(*operation->library_call), note);
    for (const IterDomain* axis : operation->domain.root()) note(axis->extent());
    for (const Operand& operand : operation->operands) {
      std::ranges::for_each(operand.map.coordinates, note);
      for (const Condition& condition : operand.map.valid) note(condition.slack);
      const Expr* value = operand.scalar.asExpr();
      if (value != nullptr && value->kind() != Expr::Kind::Symbol) note(*value);
    }
  }
  std::vector<bool> flags;
  for (const Signature::Input& input : signature.inputs)
    flags.push_back(!input.is_tensor && input.symbol && used.contains(*input.symbol));
  return flags;
}

}  // namespace

// What is known of a fusion before its arguments are.
struct Plannable {
  explicit Plannable(const Fusion& whole)
      : signature(whole.signature()),
        separated(separateRecurrences(whole)),
        fusion(separated.outer ? *separated.outer : whole),
        boundaries(findBoundaries(fusion)) {}

  Signature signature;
  SeparatedFusion separated;
  const Fusion& fusion;
  FusionBoundaries boundaries;

  ExecutionPlan plan(const Bindings& bindings, KernelCache& cache, bool fuse_always,
                     RangePlan& range, PickCandidate pick = {}) const {
    const BoundFusion bound(fusion, signature, bindings);
    const auto planPart = [&](const Fusion& part, const Arguments& arguments) {
      const Plannable inner(part);
      RangePlan unused;
      return inner.plan(bindArguments(inner.signature, arguments), cache, fuse_always, unused);
    };
    return writePlan(bound, cache,
                     {partition(bound, boundaries, cache, fuse_always), separated.recurrences,
                      planPart, std::move(pick)},
                     range);
  }
};

ExecutionPlan planWith(const Fusion& fusion, const Bindings& bindings, const LowerOptions& options,
                       PickCandidate pick) {
  KernelCache cache(options);
  RangePlan unused;
  return Plannable(fusion).plan(bindings, cache, options.fuse_always, unused, std::move(pick));
}

struct Planner::State {
  const Fusion& fusion;
  Plannable plannable;
  std::vector<bool> shapes_plans;
  bool fuse_always;
  KernelCache cache;
  std::deque<RangePlan> ranges = {};  // the oldest first, so that a size keeps its plan
};

Planner::Planner(const Fusion& fusion, LowerOptions options) {
  for (const TensorView* tensor : fusion.allTvs()) {
    const bool is_partial = tensor->domain().isPartial();
    FW_CHECK(!is_partial && tensor->definition()->start() == nullptr, describe(tensor),
             " comes from ", is_partial ? "rFactor" : "accumulateInPlace",
             "; run a fusion that is scheduled by hand with KernelExecutor");
  }
  Plannable plannable(fusion);
  std::vector<bool> shapes_plans = inputsThatShapePlans(fusion, plannable.signature);
  const bool fuse_always = options.fuse_always;
  state_ = std::make_unique<State>(State{fusion, std::move(plannable), std::move(shapes_plans),
                                         fuse_always, KernelCache(std::move(options))});
}

Planner::~Planner() = default;

ExecutionPlan Planner::plan(const Bindings& bindings) {
  constexpr size_t kMostRanges = 64;
  for (const RangePlan& range : state_->ranges) {
    if (std::optional<ExecutionPlan> plan = range.at(bindings)) return *std::move(plan);
  }
  RangePlan range;
  ExecutionPlan plan = this->plan(bindings, range);
  // A recurrence's windows and its grid are worked out for the sizes at hand.
  if (state_->plannable.separated.recurrences.empty()) state_->ranges.push_back(std::move(range));
  if (state_->ranges.size() > kMostRanges) state_->ranges.pop_front();
  return plan;
}

ExecutionPlan Planner::plan(const Bindings& bindings, RangePlan& range) {
  ExecutionPlan plan = state_->plannable.plan(bindings, state_->cache, state_->fuse_always, range);
  if (dumpEnabled(Dump::Segments)) dump(toString(state_->fusion) + plan.explanation);
  return plan;
}

bool Planner::dependsOnValueOf(size_t input) const { return state_->shapes_plans.at(input); }

}  // namespace fusewright
