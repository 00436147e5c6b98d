#include "scheduler/plan_writer.h"

#include <algorithm>
#include <ranges>

#include "base/arithmetic.h"
#include "base/error.h"
#include "scheduler/early_starts.h"
#include "scheduler/stage/group.h"

namespace fusewright {
namespace {

std::string explainValues(const Candidate& candidate) {
  constexpr std::array kHeadings = {"reads", "computes in registers", "keeps in registers",
                                    "keeps in shared memory"};
  std::array<std::vector<std::string>, kHeadings.size()> lists;
  const KernelGraph& graph = *candidate.graph;
  for (const Stage& stage : graph.stages) {
    for (size_t id = 0; id < stage.nodes.size(); ++id) {
      const Stage::Node& node = stage.nodes[id];
      const TensorView* tensor = node.operation != nullptr && node.source == nullptr
                                     ? node.operation->outputs[0]
                                     : node.source;
      const auto list = [&](size_t heading) {
        const std::string name =
            tensor != nullptr ? describe(tensor) : str("a ", node.dtype, " value");
        if (std::ranges::count(lists.at(heading), name) == 0) lists.at(heading).push_back(name);
      };
      if (tensor != nullptr) list(node.source != nullptr ? 0 : 1);
      if (&stage == &graph.stages[graph.main] && id < candidate.storage.size() &&
          candidate.storage[id] != NodeStorage::None)
        list(candidate.storage[id] == NodeStorage::Registers ? 2 : 3);
    }
  }
  std::string text;
  for (size_t i = 0; i < lists.size(); ++i) {
    if (!lists.at(i).empty()) text += str("  ", kHeadings.at(i), " ", join(lists.at(i)), "\n");
  }
  return text;
}

ExecutionPlan::Account accountOf(const BoundFusion& bound, const Candidate& candidate,
                                 const Target& target) {
  ExecutionPlan::Account account{.bytes = static_cast<int64_t>(candidate.work.bytes),
                                 .microseconds = estimateTime(candidate.work, target)};
  const auto note = [&](const TensorView* tensor) {
    if (tensor->fusion() == &bound.fusion()) account.tensors.push_back(tensor->id());
  };
  for (const Stage& stage : candidate.graph->stages) {
    for (const Stage::Node& node : stage.nodes) {
      if (node.operation != nullptr) note(node.operation->outputs[0]);
    }
  }
  std::ranges::for_each(candidate.graph->results(), note);
  return account;
}

class PlanWriter {
 public:
  PlanWriter(const BoundFusion& bound, KernelCache& cache, Partition partition, RangePlan& range,
             const PickCandidate& pick)
      : bound_(bound),
        fusion_(bound.fusion()),
        cache_(cache),
        partition_(std::move(partition)),
        early_starts_(bound, cache.target()),
        range_(range),
        pick_(pick) {
    for (const Fusion::Input& input : fusion_.inputs()) {
      if (const auto* tensor = std::get_if<TensorView*>(&input)) {
        newSlot(*tensor);
      } else {
        scalar_slots_[std::get<Scalar>(input).key()] = plan_.slot_count++;
        contents_.push_back({toString(std::get<Scalar>(input))});
        range_.slots.emplace_back();
      }
    }
    for (const PlannedKernel& planned : partition_.kernels) {
      for (const TensorView* input : planned.inputs) last_reader_[input] = &planned;
    }
    for (const Fusion::Output& output : fusion_.outputs()) {
      if (output.updates != nullptr && !output.tensor->definition()->scatters())
        updates_[output.tensor] = output.updates;
    }
  }

  ExecutionPlan write(const Recurrences& recurrences, const PlanFusion& plan_fusion) {
    for (const PlannedKernel& planned : partition_.kernels) {
      if (planned.graph) {
        guardRanges(*planned.graph);
        addKernels(planned, planned.graph, planned.why_apart);
      } else if (const auto parts = recurrences.find(planned.external[0]);
                 parts != recurrences.end()) {
        const PlannedRecurrence recurrence =
            planRecurrence(bound_, parts->second, cache_, plan_fusion);
        addRecurrence(recurrence);
        accountFor(*planned.external[0], planned.inputs, recurrence.results);
      } else {
        addExternalStep(planned);
      }
    }
    addCopiesBack();
    for (const Fusion::Output& output : fusion_.outputs()) {
      plan_.outputs.push_back({slots_.at(output.tensor)});
      range_.outputs.push_back(valueOf(output.tensor));
      if (output.updates != nullptr) contents_[slots_.at(output.updates)].is_overwritten = true;
    }
    plan_.guards = bound_.guards();
    range_.definitions = bound_.definitions();
    range_.contents = std::move(contents_);
    return range_.complete(std::move(plan_), bound_.bindings(),
                           [](auto steps, auto buffers, const auto& bytes, const auto& /*slots*/) {
                             return planArena(std::move(steps), std::move(buffers), bytes);
                           });
  }

 private:
  // The choices were made for these sizes, and serve those within a few times of them.
  void guardRanges(const KernelGraph& graph) {
    constexpr int64_t kReach = 4;
    constexpr int64_t kReachOfWidth = 2;  // which decides whether a row stays on chip
    const auto guard = [&](const Expr& size, int64_t reach) {
      bound_.holds(atMost(ceilDiv(bound_.hint(size), reach), size), "keep a schedule");
      bound_.holds(atMost(ceilDiv(size, reach), bound_.hint(size)), "keep a schedule");
    };
    for (const Stage& stage : graph.stages) {
      for (const Expr& extent : stage.extents) guard(extent, kReach);
      guard(productOf(stage.extents), kReach);
      guard(stage.rowLength(), kReachOfWidth);
    }
  }

  RangePlan::ValueId valueOf(const TensorView* tensor) {
    return range_.add({tensor->dtype(), bound_.sizesOf(tensor), bound_.stridesOf(tensor)});
  }

  // Null stands for a last state that nothing reads.
  size_t newSlot(const TensorView* tensor) {
    if (tensor == nullptr) {
      contents_.push_back({"unread"});
      range_.slots.emplace_back();
      return plan_.slot_count++;
    }
    contents_.push_back(
        {tensor->fusion() == &fusion_ ? tensor->name() : tensor->label(), tensor->dtype()});
    range_.slots.emplace_back(valueOf(tensor));
    return slots_[tensor] = plan_.slot_count++;
  }

  ExecutionPlan::Step& newStep(ExecutionPlan::Step step,
                               const std::vector<KernelInput>& inputs = {}) {
    RangePlan::Step& symbolic = range_.steps.emplace_back();
    for (const KernelInput& input : inputs) {
      step.inputs.push_back(sourceFor(input));
      symbolic.inputs.push_back(range_.add(input.value(bound_)));
    }
    return plan_.steps.emplace_back(std::move(step));
  }

  // For the last step, which reads and writes whole tensors.
  void accountFor(const Operation& call, std::vector<const TensorView*> inputs,
                  const std::vector<const TensorView*>& results) {
    ExecutionPlan::Account& account = plan_.steps.back().account;
    account.tensors = {call.outputs[0]->id()};
    for (const TensorView* result : results) {
      if (result != nullptr) account.tensors.push_back(inputs.emplace_back(result)->id());
    }
    for (const TensorView* tensor : std::unordered_set(inputs.begin(), inputs.end()))
      account.bytes += bound_.bytesOf(tensor);
  }

  void addExternalStep(const PlannedKernel& planned) {
    const Operation& call = *planned.external[0];
    if (call.overwrites) {
      const TensorView* old = call.operands[*call.overwrites].tensor;
      FW_ASSERT(last_reader_.at(old) == &planned, old->name(), " is read too late");
      contents_[slots_.at(old)].is_overwritten = true;
    }
    std::vector<const TensorView*> results;
    for (const Operation* result : planned.external | std::views::drop(1))
      results.push_back(result->outputs[0]);
    addExternalStep(
        {.id = call.external_id.value_or(0), .name = call.name, .overwrites = call.overwrites},
        call.library_call.get(), planned.inputs, results);
    accountFor(call, planned.inputs, results);
  }

  void addExternalStep(ExecutionPlan::External external, const LibraryCall* call,
                       const std::vector<const TensorView*>& inputs,
                       const std::vector<const TensorView*>& results) {
    ExecutionPlan::Step& step = newStep({.scheduler = "external"});
    RangePlan::Step& symbolic = range_.steps.back();
    if (call != nullptr) symbolic.call = *call;
    for (const TensorView* input : inputs) {
      step.inputs.emplace_back(ExecutionPlan::Slot{slots_.at(input)});
      symbolic.inputs.push_back(valueOf(input));
    }
    for (const TensorView* result : results) {
      step.outputs.push_back(newSlot(result));
      symbolic.results.push_back(valueOf(result));
    }
    plan_.explanation += str("external ", plan_.steps.size() - 1, ": ", external.name, "\n");
    step.external = std::move(external);
  }

  void addRecurrence(PlannedRecurrence planned) {
    ExecutionPlan::Step& step = newStep(std::move(planned.step), planned.sources);
    for (const TensorView* result : planned.results) step.outputs.push_back(newSlot(result));
    plan_.explanation +=
        str(step.loop ? "loop " : "kernel ", plan_.steps.size() - 1, ": ", planned.explanation);
  }

  Candidate choose(const SharedGraph& graph) {
    Choice choice = cache_.choose(bound_, graph);
    if (choice.candidate) return *std::move(choice.candidate);
    throw ResourceError(str("no schedule of ", describe(graph->results()[0]), " fits in the ",
                            formatBytes(cache_.target().shared_bytes_per_block),
                            " of shared memory that a block has on ", cache_.target().name,
                            "; choose a target with more"));
  }

  void addKernels(const PlannedKernel& planned, const SharedGraph& graph,
                  const std::string& why_apart) {
    const Candidate candidate = pick_ && graph == planned.graph
                                    ? pick_(cache_.allCandidates(bound_, graph))
                                    : choose(graph);
    for (const Condition& condition : candidate.needs)
      bound_.holds(condition, "split a row evenly");
    if (const LibraryOffer* offer = candidate.offer) {
      addExternalStep({offer->id, offer->name}, &offer->call, planned.inputs,
                      {fusion_.tensor(offer->result)});
      plan_.steps.back().account = accountOf(bound_, candidate, cache_.target());
    } else if (candidate.rest) {
      for (const TensorView* result : candidate.graph->results()) {
        if (result->fusion() != &fusion_)
          partition_.why_stored[result] = "the next kernel adds them up";
      }
      addStep(why_apart, lowerInPlaceIfSafe(planned, candidate));
      addKernels(planned, candidate.rest, "it needs the partial sums of every block");
    } else {
      addStep(why_apart, lowerInPlaceIfSafe(planned, candidate));
    }
  }

  // Nothing is known of what runs before the plan or in a library, so those must end first.
  bool followsKernel() const {
    return !plan_.steps.empty() && plan_.steps.back().kernel &&
           !plan_.steps.back().kernel->isCooperative();
  }

  // An input may be overwritten by its last reader, if that reads each element where it writes it.
  LoweredKernel lowerInPlaceIfSafe(const PlannedKernel& planned, const Candidate& candidate) {
    const KernelGraph& graph = *candidate.graph;
    const Stage& stage = graph.stages[graph.main];
    const std::vector<const TensorView*> sources = graph.sources();
    Updates in_place;
    for (const Stage::Store& store : stage.stores) {
      if (const TensorView* old = overwrittenBy(store.tensor)) {
        FW_ASSERT(!last_reader_.contains(old) || std::less<>{}(last_reader_.at(old), &planned),
                  old->name(), " is read too late");
        contents_[slots_.at(old)].is_overwritten = memoryOwnerOf(old)->isFusionInput();
      }
      if (!updates_.contains(store.tensor) || store.length || graph.chain) continue;
      const TensorView* input = updates_.at(store.tensor);
      const auto is_same_element = [&](const Stage::Node& node) {
        return node.source == input && node.address == store.address() && node.operands.empty() &&
               node.per_element == store.per_element;
      };
      const bool is_read_later =
          (last_reader_.contains(input) && std::greater<>{}(last_reader_.at(input), &planned)) ||
          (candidate.rest && std::ranges::count(candidate.rest->sources(), input) > 0);
      if (!is_read_later &&
          std::ranges::count_if(stage.nodes, is_same_element) == std::ranges::count(sources, input))
        in_place[store.tensor] = input;
    }

    const bool is_last = &planned == &partition_.kernels.back() && !candidate.rest;
    const IsSettled is_settled = early_starts_.decide(candidate, followsKernel(), is_last);
    if (in_place.empty()) return cache_.lower(bound_, candidate, {}, is_settled);
    try {
      LoweredKernel lowered = cache_.lower(bound_, candidate, in_place, is_settled);
      for (const auto& [output, input] : in_place) updates_.erase(output);
      return lowered;
    } catch (const ScheduleError&) {
      return cache_.lower(bound_, candidate, {}, is_settled);
    }
  }

  // Those of one shape share a kernel.
  void addCopiesBack() {
    constexpr size_t kMostCopiesInKernel = 16;
    std::vector<Stage> copies;
    for (const Fusion::Output& output : fusion_.outputs()) {
      if (!updates_.contains(output.tensor)) continue;
      const std::vector<Expr>& sizes = bound_.sizesOf(output.tensor);
      const std::vector<Expr> extents = withoutOnes(sizes);
      auto copy = std::ranges::find_if(copies, [&](const Stage& each) {
        return each.extents == extents && each.stores.size() < kMostCopiesInKernel;
      });
      if (copy == copies.end())
        copy = copies.insert(copy, {extents, std::vector<bool>(extents.size())});
      Stage::Store& store =
          copy->stores.emplace_back(Stage::Store{output.tensor, copy->nodes.size(), false});
      const std::vector<Expr> strides = bound_.stridesOf(output.tensor);
      for (size_t axis = 0; axis < sizes.size(); ++axis) {
        if (sizes[axis] != 1) store.strides.push_back(strides[axis]);
      }
      copy->nodes.push_back({.kind = Stage::Node::Kind::Load,
                             .dtype = output.tensor->dtype(),
                             .source = output.tensor,
                             .address = store.address()});
    }
    for (const Stage& copy : copies) {
      Updates made;
      for (const Stage::Store& store : copy.stores)
        made.emplace(store.tensor, updates_.at(store.tensor));
      addStep(str(made.at(copy.stores[0].tensor)->name(),
                  " is overwritten only once nothing else reads it"),
              cache_.lower(bound_, choose(graphOf(copy)), made));
    }
  }

  ExecutionPlan::Source sourceFor(const KernelInput& source) const {
    if (source.tensor != nullptr) return ExecutionPlan::Slot{slots_.at(source.tensor)};
    const auto input = scalar_slots_.find(source.scalar.key());
    if (input != scalar_slots_.end()) return ExecutionPlan::Slot{input->second};
    return int64_t{0};
  }

  void placeLastOutput(ExecutionPlan::Step& step, const BoundFusion::Part& part) {
    if (!slots_.contains(part.whole))
      step.begins.push_back({newSlot(part.whole), {nullptr, part.whole->dtype(), {}, {}}});
    step.parts.resize(step.outputs.size());
    step.parts.back() = {slots_.at(part.whole)};
    range_.steps.back().offsets.resize(step.outputs.size());
    range_.steps.back().offsets.back() = part.offset;
  }

  void addStep(const std::string& why_apart, const LoweredKernel& lowered) {
    const KernelGraph& graph = *lowered.candidate.graph;
    const char* why_early = lowered.kernel->starts_early && followsKernel()
                                ? early_starts_.reasonToOverlap(lowered.candidate)
                                : nullptr;
    ExecutionPlan::Step& step = newStep({lowered.kernel, lowered.candidate.name}, lowered.inputs);
    step.overlaps_previous = why_early != nullptr;
    step.account = accountOf(bound_, lowered.candidate, cache_.target());
    for (const TensorView* result : graph.results()) {
      // A scatter into a tensor of the plan's own keeps that tensor's slot, and so its memory.
      const TensorView* owner = overwrittenBy(result) != nullptr ? memoryOwnerOf(result) : nullptr;
      step.outputs.push_back(owner != nullptr && !owner->isFusionInput()
                                 ? slots_[result] = slots_.at(owner)
                                 : newSlot(result));
      if (const BoundFusion::Part* part = bound_.partOf(result)) placeLastOutput(step, *part);
    }

    std::string& text = plan_.explanation;
    text += str("kernel ", plan_.steps.size() - 1, ": ", step.scheduler, " over ",
                evaluate(graph.stages[graph.main].extents, bound_.bindings()), ", ",
                lowered.shared_bytes, " shared bytes, about ",
                microseconds(estimateTime(lowered.candidate.work, cache_.target())), "\n");
    if (plan_.steps.size() > 1) text += str("  cut: ", why_apart, "\n");
    if (why_early != nullptr)
      text += str("  starts while the kernel before it ends: ", why_early, "\n");
    text += lowered.candidate.details + explainValues(lowered.candidate);
    for (const TensorView* result : graph.results()) {
      const auto reason = partition_.why_stored.find(result);
      text += str(
          "  writes to global memory ", describe(result), " (", formatBytes(bound_.bytesOf(result)),
          "): ", reason != partition_.why_stored.end() ? reason->second : "an output", "\n");
    }
  }

  const BoundFusion& bound_;
  const Fusion& fusion_;
  KernelCache& cache_;
  Partition partition_;
  EarlyStarts early_starts_;
  RangePlan& range_;
  const PickCandidate& pick_;
  ExecutionPlan plan_;
  std::vector<SlotContents> contents_;
  std::unordered_map<const TensorView*, size_t> slots_;
  std::unordered_map<Scalar::Key, size_t> scalar_slots_;
  std::unordered_map<const TensorView*, const PlannedKernel*> last_reader_;
  Updates updates_;  // those still to be made
};

}  // namespace

ExecutionPlan writePlan(const BoundFusion& bound, KernelCache& cache, PlanParts parts,
                        RangePlan& range) {
  return PlanWriter(bound, cache, std::move(parts.partition), range, parts.pick)
      .write(parts.recurrences, parts.plan_fusion);
}

}  // namespace fusewright
