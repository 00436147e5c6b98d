#include "scheduler/recurrence/step_work.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "ops/define.h"
#include "scheduler/stage/builder.h"

namespace fusewright {
namespace {

bool isTotal(const TensorView* tensor) {
  return tensor != nullptr && tensor->definition()->kind == Operation::Kind::Reduce;
}

class StepAnalyzer {
 public:
  StepAnalyzer(const StepFusion& step, const BoundFusion& bound)
      : step_(step),
        bound_(bound),
        fusion_(*step.fusion),
        space_(withoutOnes(fusion_.outputs()[0].tensor->sizes())),
        work_{step, bound} {
    work_.is_exchanged.resize(step.parts.states.size());
  }

  std::variant<StepWork, std::string> analyze() {
    std::vector<TensorView*> results;
    for (const Fusion::Output& output : fusion_.outputs()) results.push_back(output.tensor);
    if (!isSuitable() || !expand(space_, results, work_.elements)) return objection_;
    for (const std::vector<Stage::NodeId>& run : runsOfTotals()) {
      if (!addReduction(run)) return objection_;
    }
    chooseShardedAxes();
    describeLoads(work_.elements, nullptr, work_.loads);
    for (StepWork::Reduction& reduction : work_.reductions)
      describeLoads(reduction.terms, &reduction, reduction.loads);
    return std::move(work_);
  }

 private:
  bool object(std::string why) {
    objection_ = std::move(why);
    return false;
  }

  bool isSuitable() {
    for (const Operation* operation : fusion_.operations()) {
      if (operation->kind == Operation::Kind::Gather)
        return object(str("its body has a gather (", operation->name, ")"));
      if (std::ranges::any_of(operation->outputs,
                              [&](const TensorView* each) { return fusion_.isCutAfter(each); }))
        return object("the user cut its body");
      if (std::ranges::count(operation->domain.root(), 0, &IterDomain::extent) > 0)
        return object("its body has an empty tensor");
    }
    return true;
  }

  bool expand(const std::vector<Expr>& extents, const std::vector<TensorView*>& tensors,
              Stage& stage) {
    Group group{extents, std::vector<bool>(extents.size())};
    for (const TensorView* tensor : tensors) {
      if (!fits(bound_, group, group.stored.emplace_back(Group::Member{tensor, true})))
        return object(str("its states and results differ in shape: ", tensors[0]->sizes(), " and ",
                          tensor->sizes()));
    }
    size_t values = 0;
    std::optional<BuiltKernel> built = buildKernel(bound_, group, [&](const TensorView* tensor) {
      if (++values > 2 * kMostNodesInValue) return Provision::Impossible;
      return isTotal(tensor) ? Provision::Load : Provision::Compute;
    });
    if (!built) return object("its body is too large for one kernel");
    stage = built->graph->stages[0];
    return true;
  }

  // The loads of one reduction's results at evenly spaced places, in order. They can share the
  // operands that are the same for all.
  std::vector<std::vector<Stage::NodeId>> runsOfTotals() const {
    const std::vector<Stage::Node>& nodes = work_.elements.nodes;
    std::vector<Stage::NodeId> loads;
    for (Stage::NodeId id = 0; id < nodes.size(); ++id) {
      if (isTotal(nodes[id].source)) loads.push_back(id);
    }
    std::ranges::stable_sort(loads, {},
                             [&](Stage::NodeId id) { return nodes[id].address.offset(); });
    std::vector<std::vector<Stage::NodeId>> runs;
    for (const Stage::NodeId id : loads) {
      const auto run = std::ranges::find_if(runs, [&](const std::vector<Stage::NodeId>& each) {
        const Stage::Node& last = nodes[each.back()];
        const std::optional<int64_t> distance = (nodes[id].address - last.address).asConstant();
        return last.source->definition() == nodes[id].source->definition() &&
               last.valid == nodes[id].valid && distance &&
               (distance == 0 || spacingOf(each) == 0 || distance == spacingOf(each));
      });
      (run != runs.end() ? *run : runs.emplace_back()).push_back(id);
    }
    // What needs no state can be computed while the blocks wait for each other.
    std::ranges::stable_partition(
        runs, [&](const auto& run) { return !readsState(nodes[run[0]].source); });
    return runs;
  }

  // 0 while all are at one place.
  int64_t spacingOf(const std::vector<Stage::NodeId>& run) const {
    const std::vector<Stage::Node>& nodes = work_.elements.nodes;
    for (const Stage::NodeId id : run) {
      if (const Expr distance = nodes[id].address - nodes[run[0]].address; distance != 0)
        return distance.offset();
    }
    return 0;
  }

  bool readsState(const TensorView* tensor) const {
    std::vector<bool> follows_state(fusion_.tensorCount());
    for (const Operation* operation : fusion_.operations()) {
      const bool follows =
          operation->kind == Operation::Kind::Input
              ? inputOf(operation->outputs[0]) < step_.parts.states.size()
              : std::ranges::any_of(
                    operation->operands,
                    [&](const Operand& each) {
                      return each.tensor != nullptr && follows_state[each.tensor->id()];
                    });
      for (const TensorView* output : operation->outputs) follows_state[output->id()] = follows;
    }
    return follows_state[tensor->id()];
  }

  bool addReduction(const std::vector<Stage::NodeId>& run) {
    const Stage::Node& first = work_.elements.nodes[run[0]];
    const Operation& operation = *first.source->definition();
    const int64_t spacing = std::max<int64_t>(spacingOf(run), 1);
    int64_t parts = 0;
    for (const Stage::NodeId id : run) {
      const Stage::Node& load = work_.elements.nodes[id];
      parts = (load.address - first.address).offset() / spacing + 1;
      const size_t component =
          std::ranges::find(operation.outputs, load.source) - operation.outputs.begin();
      work_.totals[id] = {work_.reductions.size(), parts - 1, component};
    }
    std::vector<Expr> reduced;
    for (const IterDomain* axis : operation.domain.root()) {
      if (axis->isReduction()) reduced.push_back(axis->extent());
    }
    StepWork::Reduction reduction{{.kind = Stage::Node::Kind::Reduce,
                                   .operation = &operation,
                                   .approximate = bound_.mayApproximate(operation)},
                                  parts,
                                  productOf(reduced).offset()};
    std::vector<Expr> sizes = space_;
    sizes.insert(sizes.end(), {parts, reduction.depth});
    const std::vector<Expr> kept = rowMajorCoordinates(
        first.address + coordinate(space_.size()) * spacing, first.source->sizes());
    const std::vector<Expr> within = rowMajorCoordinates(coordinate(space_.size() + 1), reduced);
    std::vector<Expr> root;
    auto next_kept = kept.begin();
    auto next_within = within.begin();
    for (const IterDomain* axis : operation.domain.root())
      root.push_back(axis->isReduction() ? *next_within++ : *next_kept++);

    std::vector<TensorView*> terms;
    for (const Operand& operand : operation.operands)
      terms.push_back(defineTerm(operand, atCoordinates(root), first.valid, sizes));
    if (!expand(withoutOnes(sizes), terms, reduction.terms)) return false;
    if (std::ranges::any_of(reduction.terms.nodes, isTotal, &Stage::Node::source))
      return object(str("its ", operation.name,
                        " reduces the results of another reduction of the same step"));
    work_.reductions.push_back(std::move(reduction));
    return true;
  }

  TensorView* defineTerm(Operand operand, const Substitution& at, const Guard& valid,
                         const std::vector<Expr>& sizes) {
    for (Expr& each : operand.map.coordinates) each = substitute(each, at);
    if (const Expr* value = operand.scalar.asExpr()) operand.scalar = substitute(*value, at);
    operand.map.valid = valid;
    const DataType type =
        operand.tensor != nullptr ? operand.tensor->dtype() : operand.scalar.dtype();
    return defineMove(&fusion_, "term", sizes, {operand, {}}, type);
  }

  size_t inputOf(const TensorView* tensor) const {
    const std::optional<size_t> position = fusion_.positionOf(fusion_.tensor(tensor->id()));
    FW_ASSERT(position.has_value(), tensor->name(), " is not an input of the step");
    return *position;
  }

  StepWork::Source sourceOf(size_t input) const {
    if (input < step_.parts.states.size()) return StepWork::Source::State;
    const RecurrenceParts::Origin& read = step_.parts.reads[input - step_.parts.states.size()];
    return read.view->definition()->steps ? StepWork::Source::Sequence
                                          : StepWork::Source::Invariant;
  }

  void chooseShardedAxes() {
    work_.is_sharded.assign(space_.size(), work_.reductions.empty());
    if (!space_.empty()) work_.is_sharded.back() = true;
    int64_t largest = 0;
    for (const StepWork::Reduction& reduction : work_.reductions) {
      for (const Stage::Node& node : reduction.terms.nodes) {
        if (node.source == nullptr || sourceOf(inputOf(node.source)) != StepWork::Source::Invariant)
          continue;
        std::vector<bool> axes;
        int64_t elements = 1;
        for (size_t axis = 0; axis < reduction.terms.extents.size(); ++axis) {
          if (node.variesAlong(axis)) elements *= reduction.terms.extents[axis].offset();
          if (axis < space_.size()) axes.push_back(node.variesAlong(axis));
        }
        if (elements <= largest || std::ranges::count(axes, true) == 0) continue;
        largest = elements;
        work_.is_sharded = std::move(axes);
      }
    }
    for (size_t axis = 0; axis < space_.size(); ++axis)
      (work_.is_sharded[axis] ? work_.rows : work_.batch) *= space_[axis].offset();
  }

  void describeLoads(const Stage& stage, const StepWork::Reduction* reduction,
                     std::unordered_map<Stage::NodeId, StepWork::Load>& loads) {
    const Expr own = rowMajorIndex(AccessMap::identity(space_.size()).coordinates, space_);
    for (Stage::NodeId id = 0; id < stage.nodes.size(); ++id) {
      const Stage::Node& node = stage.nodes[id];
      if (node.source == nullptr || isTotal(node.source)) continue;
      const size_t input = inputOf(node.source);
      StepWork::Load& load = loads[id] = {sourceOf(input), input};
      for (size_t axis = 0; axis < stage.extents.size(); ++axis) {
        const bool is_depth =
            reduction != nullptr && reduction->depth > 1 && axis + 1 == stage.extents.size();
        bool& flag = is_depth                                          ? load.by_depth
                     : axis >= space_.size() || work_.is_sharded[axis] ? load.by_row
                                                                       : load.by_batch;
        flag |= node.variesAlong(axis);
      }
      if (load.source == StepWork::Source::State && (reduction != nullptr || node.address != own))
        work_.is_exchanged[input] = true;
    }
  }

  const StepFusion& step_;
  const BoundFusion& bound_;
  Fusion& fusion_;
  std::vector<Expr> space_;
  StepWork work_;
  std::string objection_;
};

}  // namespace

std::variant<StepWork, std::string> analyzeStep(const StepFusion& step, const BoundFusion& bound) {
  return StepAnalyzer(step, bound).analyze();
}

}  // namespace fusewright
