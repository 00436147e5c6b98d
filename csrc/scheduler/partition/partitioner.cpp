#include "scheduler/partition/partitioner.h"

#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <cmath>
#include <ranges>
#include <set>
#include <unordered_set>
#include <utility>

#include "base/error.h"
#include "ir/operands.h"
#include "machine/machine.h"
#include "ops/bounded_mean.h"
#include "ops/matmul.h"
#include "scheduler/chain/chain.h"
#include "scheduler/partition/find_chains.h"
#include "scheduler/partition/joining.h"
#include "scheduler/stage/builder.h"

namespace fusewright {
namespace {

// They bound a kernel's registers and compile time, and the partitioner's own work for each
// operation.
constexpr size_t kMostNodes = 2 * kMostNodesInValue;
constexpr size_t kMostLoads = kMostLoadsInValue + 8;
constexpr size_t kMostResults = 12;
constexpr size_t kMostKernelsTried = 4;
// A split must win by this factor, since the estimate is rough and memory for intermediates is not
// free.
constexpr double kSplitMargin = 0.95;
// Work must save this much to take a product away from a library, which is the better tuned.
constexpr double kLibraryMargin = 0.97;

size_t countNodes(const KernelGraph& graph) {
  size_t count = 0;
  for (const Stage& stage : graph.stages) count += stage.nodes.size();
  return count;
}

// A mean counts once, so that its bounds do not push it out of a kernel.
size_t countResults(const Group& group) {
  return std::ranges::count_if(group.stored, [](const Group::Member& member) {
    return !isBoundOfMean(*member.tensor->definition());
  });
}

class Partitioner {
 public:
  Partitioner(const BoundFusion& bound, Boundaries boundaries, KernelCache& cache, bool fuse_always)
      : bound_(bound),
        cache_(cache),
        fuse_always_(fuse_always),
        boundaries_(std::move(boundaries)),
        why_stored_(boundaries_) {
    for (const Fusion::Output& output : bound.fusion().outputs()) outputs_.insert(output.tensor);
    if (fuse_always) return;
    why_stored_.merge(findTables(bound, boundaries_, cache.target()));
    why_stored_.merge(findSmallPieces(bound));
  }

  Partition run(const Chains& chains) {
    const std::vector<Operation*>& operations = chains.operations;
    for (const auto& [last, chain] : chains.graphs) {
      for (const TensorView* source : chain->sources()) {
        if (!source->isGiven()) why_stored_.emplace(source, "a chain of products reads it");
      }
      for (const TensorView* result : chain->results())
        why_stored_.emplace(result, "a chain of products gives it");
    }
    markRoundedProducts(operations);
    findReduced(operations);
    for (const Operation* operation : operations) {
      if (operation->scatters())
        why_stored_.emplace(operation->outputs[0], "only the indexed elements, in place");
      if (operation->role == Operation::Role::LeadingSorted)
        why_stored_.emplace(operation->outputs[0], "a later kernel needs the first of the sort");
      if (!operation->external_id) continue;
      for (const Operand& input : operation->operands)
        why_stored_.emplace(input.tensor, operation->name + " reads it");
    }
    for (const Operation* operation : operations) {
      if (const auto chain = chains.graphs.find(operation); chain != chains.graphs.end()) {
        addChain(chain->second);
      } else if (operation->kind == Operation::Kind::External) {
        if (operation->external_id) kernels_.emplace_back();
        const size_t call = operation->external_id
                                ? kernels_.size() - 1
                                : homes_.at(operation->operands[0].tensor).kernel;
        kernels_[call].external.push_back(operation);
        for (const Operand& input : operation->operands) external_readers_[input.tensor] = call;
        homes_[operation->outputs[0]] = {call, true};
      } else if (operation->role == Operation::Role::InParts) {
        Home& home = homes_[operation->outputs[0]] = {0, true};
        for (const Operand& part : operation->operands)
          home.kernel = std::max(home.kernel, homes_.at(part.tensor).kernel);
      } else if ((operation->takesRows() && !bound_.isNeedlessBound(*operation)) ||
                 (operation->kind != Operation::Kind::Input && isStored(operation->outputs[0]) &&
                  !offered_.contains(operation->outputs[0]))) {
        if (!operation->takesRows()) offerRowValues(*operation);
        add(*operation);
        noteOfferedReads(*operation);
      } else {
        offerRowValues(*operation);
      }
    }
    return finish();
  }

 private:
  struct Kernel {
    Group group;  // its stores include every reduction's results, until `finish` drops the unread
    std::string why_apart;
    double time = 0;
    std::vector<const Operation*> external;
    std::vector<const TensorView*> storable;  // those that have their home here, unless stored
    SharedGraph chain;                        // in the place of a group; nothing joins it
  };
  struct RowValue {
    std::optional<size_t> kernel;  // that has the last reduction that it follows from
    int instructions = 0;
  };
  struct Home {
    size_t kernel;
    bool per_element;
  };

  // A later kernel should read a product as it was rounded, rather than its float sums.
  void markRoundedProducts(const std::vector<Operation*>& operations) {
    std::unordered_set<const TensorView*> unrounded;
    for (const Operation* operation : operations) {
      const TensorView* result = operation->outputs[0];
      const bool follows = !operation->takesRows() && !result->isGiven() &&
                           std::ranges::any_of(operation->operands, [&](const Operand& each) {
                             return unrounded.contains(each.tensor) &&
                                    bound_.elementsOf(each.tensor) == bound_.elementsOf(result);
                           });
      if (follows && isHalfType(result->dtype())) {
        why_stored_.emplace(result, "a matrix product is computed only once");
      } else if (follows || multiplicationOf(*operation) != nullptr) {
        unrounded.insert(result);
      }
    }
  }

  bool isStored(const TensorView* tensor) const {
    return tensor->isGiven() || outputs_.contains(tensor) || why_stored_.contains(tensor);
  }

  // Whether writing and reading it beats computing it again from what is stored.
  bool isWorthStoring(const TensorView* tensor) {
    const auto [verdict, is_new] = worth_storing_.try_emplace(tensor, false);
    const Operation& definition = *tensor->definition();
    const bool is_view = definition.kind == Operation::Kind::Move &&
                         definition.operands[0].tensor != nullptr &&
                         definition.operands.size() == 1 &&
                         sizeOf(definition.operands[0].tensor->dtype()) <= sizeOf(tensor->dtype());
    if (!is_new || is_view) return verdict->second;
    double bytes = 0;
    double instructions = -machineOf(cache_.target()).rates.hidden_instructions;
    std::unordered_set<const TensorView*> seen = {tensor};
    for (std::vector<const TensorView*> pending = {tensor}; !pending.empty();) {
      const TensorView* next = pending.back();
      pending.pop_back();
      const Operation& operation = *next->definition();
      if (operation.takesRows() || isStored(next)) {
        bytes += static_cast<double>(std::min(bound_.elementsOf(next), bound_.elementsOf(tensor)) *
                                     sizeOf(next->dtype()));
        continue;
      }
      instructions += instructionsFor(operation);
      for (const TensorView* source : tensorsReadBy(operation)) {
        if (seen.insert(source).second) pending.push_back(source);
      }
    }
    bytes += std::max(instructions, 0.0) * static_cast<double>(bound_.elementsOf(tensor)) *
             bytesPerInstruction(cache_.target());
    return verdict->second = bytes > 2 * static_cast<double>(bound_.bytesOf(tensor));
  }

  Provision provide(const TensorView* tensor, size_t kernel, bool may_store_more) {
    const auto home = homes_.find(tensor);
    const bool is_earlier = home != homes_.end() && home->second.kernel < kernel;
    const bool is_total = tensor->definition()->takesRows();
    if (is_earlier && (is_total || isStored(tensor) || (may_store_more && isWorthStoring(tensor))))
      return Provision::Load;
    if (tensor->isGiven() || boundaries_.contains(tensor)) return Provision::Impossible;
    return Provision::Compute;
  }

  std::optional<BuiltKernel> build(const Group& group, size_t kernel, bool may_store_more = true) {
    return buildKernel(bound_, group, [&](const TensorView* tensor) {
      return provide(tensor, kernel, may_store_more);
    });
  }

  // A dear value that follows from a reduction and is then broadcast, such as a norm's inverse
  // deviation, can be stored by that reduction's kernel. A later kernel would compute it again for
  // each element.
  void offerRowValues(const Operation& reader) {
    constexpr int64_t kFewestRepeats = 8;
    constexpr int kFewestInstructions = 6;
    if (reader.kind == Operation::Kind::Input) return;
    RowValue own{.instructions = instructionsFor(reader)};
    for (const TensorView* tensor : tensorsReadBy(reader)) {
      const bool is_total = tensor->definition()->kind == Operation::Kind::Reduce;
      if (is_total && homes_.contains(tensor) && !kernels_[homes_.at(tensor).kernel].chain)
        row_values_[tensor] = {homes_.at(tensor).kernel};
      const auto found = row_values_.find(tensor);
      if (found == row_values_.end()) continue;
      const auto [kernel, instructions] = found->second;
      if (bound_.elementsOf(reader.outputs[0]) < kFewestRepeats * bound_.elementsOf(tensor)) {
        own.kernel = std::max(own.kernel.value_or(0), *kernel);
        own.instructions += instructions;
      } else if (instructions >= kFewestInstructions && !homes_.contains(tensor) &&
                 !isStored(tensor)) {
        Group group = kernels_[*kernel].group;
        group.stored = {{tensor, false}};
        if (!fits(bound_, group, group.stored[0]) || !build(group, *kernel, false)) continue;
        homes_[tensor] = {*kernel, false};
        kernels_[*kernel].storable.push_back(tensor);
        worth_storing_[tensor] = true;
      }
    }
    if (own.kernel) row_values_[reader.outputs[0]] = own;
  }

  // A library would read the tensors that a product's operands view, even if its kernel does not.
  void noteOfferedReads(const Operation& operation) {
    const LibraryOffer* offer = bound_.fusion().offerFor(operation);
    if (offer == nullptr) return;
    for (const size_t input : offer->inputs) {
      size_t& last = external_readers_[bound_.fusion().tensor(input)];
      last = std::max(last, homes_.at(operation.outputs[0]).kernel);
    }
  }

  // A scatter follows every step that gives or reads the values that it overwrites.
  size_t firstKernelFor(const TensorView* stored) const {
    const TensorView* old = overwrittenBy(stored);
    if (old == nullptr) return 0;
    size_t first = homes_.contains(old) ? homes_.at(old).kernel + 1 : 0;
    if (external_readers_.contains(old)) first = std::max(first, external_readers_.at(old) + 1);
    if (const auto readers = readers_.find(old); readers != readers_.end())
      first = std::max(first, std::ranges::max(readers->second) + 1);
    return first;
  }

  // The kernels that share data with a stage and run late enough to take its work, latest first.
  std::vector<size_t> possibleHomes(const Group& group, const KernelGraph& graph) const {
    size_t earliest = firstKernelFor(group.stored[0].tensor);
    std::set<size_t, std::greater<>> kernels;
    for (const TensorView* source : graph.sources()) {
      if (const auto home = homes_.find(source); home != homes_.end()) {
        if (isStored(source) || source->definition()->takesRows())
          earliest = std::max(earliest, home->second.kernel);
        if (!source->isGiven()) kernels.insert(home->second.kernel);
      }
      if (const auto readers = readers_.find(source); readers != readers_.end()) {
        for (const size_t reader :
             readers->second | std::views::reverse | std::views::take(kMostKernelsTried))
          kernels.insert(reader);
      }
    }
    std::vector<size_t> result(kernels.begin(), kernels.upper_bound(earliest));
    result.resize(std::min(result.size(), kMostKernelsTried));
    if (const auto alike = latest_small_.find({group.extents, group.reduced});
        isSmall(group, graph) && alike != latest_small_.end() && alike->second >= earliest &&
        !kernels.contains(alike->second))
      result.push_back(alike->second);
    return result;
  }

  // A launch is much of the time of such work, so it joins its like even if they share no data.
  // Larger work may too if it reads little but inputs, as an optimizer does: no intermediate then
  // leaves the cache before its reader runs.
  bool isSmall(const Group& group, const KernelGraph& graph) const {
    constexpr int64_t kMostElements = int64_t{1} << 16;
    constexpr int64_t kMostElementsOfInputs = int64_t{1} << 23;
    const int64_t elements = bound_.hint(productOf(group.extents));
    if (group.product != nullptr) return false;
    if (group.reductions.empty() && elements <= kMostElements) return true;
    return elements <= kMostElementsOfInputs &&
           std::ranges::count(group.reduced, group.reductions.empty()) == 0 &&
           !group.runsAlongRows() && std::ranges::all_of(graph.sources(), [&](const auto* source) {
             return source->definition()->kind == Operation::Kind::Input ||
                    bound_.elementsOf(source) == 1;
           });
  }

  struct Alone {
    Group group;
    BuiltKernel built;
    double time;
  };

  Alone planAlone(const Group& group) {
    std::optional<BuiltKernel> built = build(group, kernels_.size());
    FW_ASSERT(built.has_value(), describe(group.stored[0].tensor),
              " cannot be computed on its own");
    const double time = timeOf(kernels_.size(), group, built->graph);
    return {group, *std::move(built), time};
  }

  // A product with a vector uses each element of the matrix once, so it is a reduction like any
  // other.
  Alone planProduct(const Operation& product) {
    const std::vector<Expr> extents = withoutOnes(bound_.sizesOf(product.outputs[0]));
    Group tiles{
        .extents = extents,
        .reduced = std::vector<bool>(extents.size()),
        .stored = {{.tensor = product.outputs[0], .per_element = true, .is_provisional = true}},
        .product = &product};
    Group rows = groupOf(bound_, product);
    // A library stores the rounded result, so that is part of the kernel from the start.
    if (const LibraryOffer* offer = bound_.fusion().offerFor(product)) {
      const TensorView* result = *offered_.insert(bound_.fusion().tensor(offer->result)).first;
      tiles.stored.push_back(
          {.tensor = result, .per_element = true, .is_provisional = !outputs_.contains(result)});
      rows.stored.push_back({result, false});
    }
    Alone tiled = planAlone(tiles);
    const Operation& terms = *multiplicationOf(product);
    const bool has_vector = std::ranges::any_of(terms.operands, [&](const Operand& factor) {
      return bound_.elementsOf(factor.tensor) == bound_.elementsOf(terms.outputs[0]);
    });
    // Tiles that only lack room are an error, rather than a kernel that is far slower.
    if (!has_vector &&
        (!std::isinf(tiled.time) || cache_.choose(bound_, tiled.built.graph).too_large))
      return tiled;
    Alone reduced = planAlone(rows);
    return reduced.time < tiled.time ? reduced : tiled;
  }

  // The time of a product with `added` in its epilogue, and the most that would be worth it.
  std::pair<double, double> timeAgainstLibrary(const SharedGraph& graph, const TensorView& added,
                                               double apart) {
    const Choice choice = cache_.choose(bound_, graph, apart * kLibraryMargin);
    // A reduction's kernel would have taken the same work along, and must now read it instead.
    const bool is_read_again =
        feeds_reduction_.contains(&added) && choice.candidate && !choice.candidate->rest;
    const double again = machineOf(cache_.target()).rates.launch +
                         real(bound_.bytesOf(&added)) / cache_.target().bytes_per_microsecond;
    return {choice.time, (apart - (is_read_again ? again : 0)) * kLibraryMargin};
  }

  void findReduced(const std::vector<Operation*>& operations) {
    for (const Operation* operation : std::views::reverse(operations)) {
      const bool reduces = operation->kind == Operation::Kind::Reduce;
      if (reduces ? multiplicationOf(*operation) != nullptr
                  : operation->outputs[0]->isGiven() ||
                        !feeds_reduction_.contains(operation->outputs[0]))
        continue;
      for (const Operand& operand : operation->operands) feeds_reduction_.insert(operand.tensor);
    }
  }

  static bool isTooLarge(const Group& group, const KernelGraph& graph) {
    return countResults(group) > kMostResults || countNodes(graph) > kMostNodes ||
           graph.sources().size() > kMostLoads;
  }

  // Reductions of two inputs share no data, and so get a kernel each, until something reads the
  // results of both. Nothing runs between the last two kernels, so those can then become one.
  bool joinsLastTwo(const Group& own, const KernelGraph& alone, double own_time) {
    if (kernels_.size() < 2 || own.product != nullptr) return false;
    const size_t last = kernels_.size() - 1;
    const std::vector<const TensorView*> sources = alone.sources();
    for (const size_t index : {last - 1, last}) {
      const auto isThere = [&](const TensorView* source) {
        return homes_.contains(source) && homes_.at(source).kernel == index &&
               !homes_.at(source).per_element;
      };
      const Group& group = kernels_[index].group;
      if (group.reductions.empty() || group.product != nullptr ||
          !group.column_reductions.empty() || group.extents != kernels_[last].group.extents ||
          group.reduced != kernels_[last].group.reduced || std::ranges::none_of(sources, isThere))
        return false;
    }
    Kernel& earlier = kernels_[last - 1];
    const auto moveHomes = [&](size_t index) {
      for (const Group::Member& member : earlier.group.stored)
        homes_.at(member.tensor).kernel = index;
      for (const TensorView* tensor : earlier.storable) homes_.at(tensor).kernel = index;
    };
    moveHomes(last);
    const double apart = earlier.time + kernels_[last].time + own_time;
    for (const Group& both : joined(bound_, earlier.group, kernels_[last].group)) {
      for (const Group& all : joined(bound_, both, own)) {
        const std::optional<BuiltKernel> built = build(all, last);
        if (!built || isTooLarge(all, *built->graph)) continue;
        const double time = timeOf(last, all, built->graph);
        if (time >= apart && !(fuse_always_ && std::isfinite(time))) continue;
        const Kernel emptied = std::exchange(earlier, {});
        std::ranges::copy(emptied.storable, std::back_inserter(kernels_[last].storable));
        commit(last, {all, emptied.why_apart, time}, *built);
        return true;
      }
    }
    moveHomes(last - 1);
    return false;
  }

  void addChain(const SharedGraph& chain) {
    for (const TensorView* source : chain->sources()) external_readers_[source] = kernels_.size();
    for (const TensorView* result : chain->results()) homes_[result] = {kernels_.size(), true};
    kernels_.push_back({.why_apart = "it is a chain of products", .chain = chain});
  }

  void add(const Operation& operation) {
    const auto [own, alone, own_time] = multiplicationOf(operation) != nullptr
                                            ? planProduct(operation)
                                            : planAlone(groupOf(bound_, operation));
    if (joinsLastTwo(own, *alone.graph, own_time)) return;
    const std::string name = operation.outputs[0]->name();
    std::string why_apart;
    for (const size_t index : possibleHomes(own, *alone.graph)) {
      if (kernels_[index].chain) continue;
      const auto refuse = [&](const auto&... why) {
        if (why_apart.empty()) why_apart = str(name, " ", why...);
      };
      const std::vector<Group> groups = joined(bound_, kernels_[index].group, own);
      if (groups.empty()) {
        refuse(
            "has another shape, or reduces other axes, than the kernel that it shares data with");
        continue;
      }
      auto group = groups.begin();
      std::optional<BuiltKernel> built = build(*group, index);
      while (!built && ++group != groups.end()) built = build(*group, index);
      if (!built) {
        refuse("reads a value that must be complete in global memory first");
      } else if (isTooLarge(*group, *built->graph)) {
        refuse("would make a kernel too large");
      } else {
        const double apart = kernels_[index].time + own_time;
        const bool has_offer = libraryOfferFor(bound_, *built->graph) != nullptr;
        const auto [time, most] =
            has_offer && !fuse_always_
                ? timeAgainstLibrary(built->graph, *operation.outputs[0], apart)
                : std::pair(timeOf(index, *group, built->graph), apart / kSplitMargin);
        if (std::isinf(time)) {
          refuse(has_offer ? "follows a product that is left to its library"
                 : group->product != nullptr
                     ? "reduces more than the rows of a product's tile"
                     : "would need more running totals than a block can hold");
          continue;
        }
        if (fuse_always_ || time <= most)
          return commit(index, {*group, kernels_[index].why_apart, time}, *built);
        refuse("is faster apart: ", microseconds(apart), " against ", microseconds(time), " fused");
      }
    }
    if (why_apart.empty()) why_apart = name + " shares no data with a kernel that could take it";
    commit(kernels_.size(), {own, std::move(why_apart), own_time}, alone);
  }

  void commit(size_t index, Kernel kernel, const BuiltKernel& built) {
    // What it could have stored from another space may not fit the new one.
    if (index < kernels_.size() && (kernels_[index].group.extents != kernel.group.extents ||
                                    kernels_[index].group.reduced != kernel.group.reduced)) {
      for (const TensorView* tensor : kernels_[index].storable) homes_.erase(tensor);
    } else if (index < kernels_.size()) {
      kernel.storable = std::move(kernels_[index].storable);
    }
    kernels_.resize(std::max(kernels_.size(), index + 1));
    for (const Group::Member& member : kernel.group.stored)
      homes_[member.tensor] = {index, member.per_element};
    for (const Group::Member& member : built.storable) {
      if (!isStored(member.tensor) &&
          homes_.emplace(member.tensor, Home{index, member.per_element}).second)
        kernel.storable.push_back(member.tensor);
    }
    if (isSmall(kernel.group, *built.graph)) {
      size_t& latest = latest_small_[{kernel.group.extents, kernel.group.reduced}];
      latest = std::max(latest, index);
    }
    kernels_[index] = std::move(kernel);
    for (const TensorView* source : built.graph->sources()) {
      std::vector<size_t>& readers = readers_[source];
      if (readers.empty() || readers.back() != index) readers.push_back(index);
      if (isStored(source) || source->definition()->takesRows()) continue;
      why_stored_[source] = "storing it costs less than computing it again";
      kernels_[homes_.at(source).kernel].group.stored.push_back(
          {source, homes_.at(source).per_element});
    }
  }

  // A kernel with reductions may have too few or too hungry blocks for the work that feeds them.
  struct Split {
    const TensorView* tensor;  // that the first stage stores
    SharedGraph first;
    SharedGraph rest;
    double time;
  };

  // A way to run that work as a kernel of its own, if the two are clearly faster than `fused_time`.
  std::optional<Split> splitOffFirstStage(size_t index, const Group& group, double fused_time,
                                          bool may_store_more) {
    constexpr size_t kMostCutsTried = 4;
    if (fuse_always_ || group.reductions.empty() ||
        multiplicationOf(*group.reductions[0]) != nullptr)
      return std::nullopt;
    const TensorView* tensor = group.reductions[0]->operands[0].tensor;
    for (size_t tried = 0; tried < kMostCutsTried && tensor != nullptr; ++tried) {
      const Operation& definition = *tensor->definition();
      if (isStored(tensor) || split_off_.contains(tensor) || definition.takesRows()) break;
      if (isWorthStoring(tensor)) {
        std::optional<BuiltKernel> first =
            build(groupOf(bound_, definition), index, may_store_more);
        std::optional<BuiltKernel> rest = buildKernel(bound_, group, [&](const TensorView* each) {
          return each == tensor ? Provision::Load : provide(each, index, may_store_more);
        });
        if (!first || !rest) break;
        const double time =
            cache_.timeOf(bound_, first->graph) + cache_.timeOf(bound_, rest->graph);
        if (time < kSplitMargin * fused_time)
          return Split{tensor, std::move(first->graph), std::move(rest->graph), time};
      }
      tensor = definition.operands[0].tensor;
    }
    return std::nullopt;
  }

  // As one kernel, or as two if `finish` will split it.
  double timeOf(size_t index, const Group& group, const SharedGraph& graph) {
    const double fused = cache_.timeOf(bound_, graph);
    const std::optional<Split> split = splitOffFirstStage(index, group, fused, true);
    return split ? split->time : fused;
  }

  // Last kernel first, so that each stores only what is read.
  Partition finish() {
    Partition result;
    std::unordered_set<const TensorView*> needed = outputs_;
    const auto take = [&](PlannedKernel planned) {
      if (planned.inputs.empty()) planned.inputs = planned.graph->sources();
      needed.insert(planned.inputs.begin(), planned.inputs.end());
      for (const TensorView* tensor : planned.graph->results()) {
        if (const TensorView* old = overwrittenBy(tensor)) needed.insert(old);
        if (outputs_.contains(tensor)) continue;
        const Boundaries& reasons = split_off_.contains(tensor) ? split_off_ : why_stored_;
        result.why_stored[tensor] =
            reasons.contains(tensor) ? reasons.at(tensor) : "a later kernel needs this reduction";
      }
      result.kernels.push_back(std::move(planned));
    };
    for (size_t index = kernels_.size(); index-- > 0;) {
      if (const std::vector<const Operation*>& external = kernels_[index].external;
          !external.empty()) {
        PlannedKernel& call = result.kernels.emplace_back(PlannedKernel{.external = external});
        for (const Operand& input : external[0]->operands)
          needed.insert(call.inputs.emplace_back(input.tensor));
        continue;
      }
      const auto isUnread = [&](const auto& stored) {
        const BoundFusion::Part* part = bound_.partOf(stored.tensor);
        return !needed.contains(part != nullptr ? part->whole : stored.tensor) &&
               !stored.tensor->definition()->scatters();
      };
      if (const SharedGraph& chain = kernels_[index].chain) {
        auto graph = std::make_shared<KernelGraph>(*chain);
        std::vector<Stage::Store>& stores = graph->stages[0].stores;
        if (std::ranges::all_of(stores, isUnread)) continue;
        const auto rows = stores.begin() + std::ssize(chain->chain->products);
        stores.erase(std::remove_if(rows, stores.end(), isUnread), stores.end());
        take({std::move(graph), kernels_[index].why_apart});
        continue;
      }
      Group group = kernels_[index].group;
      std::erase_if(group.stored, isUnread);
      if (group.stored.empty()) continue;
      for (Group::Member& member : group.stored) member.is_provisional = false;
      std::optional<BuiltKernel> built = build(group, index, false);
      FW_ASSERT(built.has_value(), "kernel ", index, " can no longer be built");
      const Choice fused = group.product != nullptr
                               ? cache_.choose(bound_, built->graph)
                               : Choice{.time = cache_.timeOf(bound_, built->graph)};
      std::optional<Split> split = splitOffFirstStage(index, group, fused.time, false);
      if (!split) {
        PlannedKernel whole{std::move(built->graph), kernels_[index].why_apart};
        if (fused.candidate && fused.candidate->offer != nullptr) {
          for (const size_t id : fused.candidate->offer->inputs)
            whole.inputs.push_back(bound_.fusion().tensor(id));
        }
        take(std::move(whole));
        continue;
      }
      split_off_[split->tensor] =
          str("the reduction after it would starve its computation: ", microseconds(split->time),
              " apart against ", microseconds(fused.time), " fused");
      take({std::move(split->rest), str("it is faster apart from ", split->tensor->name())});
      take({std::move(split->first), kernels_[index].why_apart});
    }
    std::ranges::reverse(result.kernels);
    return result;
  }

  const BoundFusion& bound_;
  KernelCache& cache_;
  bool fuse_always_;
  Boundaries boundaries_;
  Boundaries why_stored_;
  Boundaries split_off_;
  std::unordered_set<const TensorView*> outputs_;
  std::unordered_set<const TensorView*> offered_;          // the results that a library could give
  std::unordered_set<const TensorView*> feeds_reduction_;  // other than a product
  std::vector<Kernel> kernels_;
  std::unordered_map<const TensorView*, Home> homes_;  // the first kernel that could store it
  std::unordered_map<const TensorView*, std::vector<size_t>> readers_;
  std::unordered_map<const TensorView*, size_t> external_readers_;  // the last of each
  std::unordered_map<const TensorView*, bool> worth_storing_;
  std::unordered_map<const TensorView*, RowValue> row_values_;
  // A kernel, by its extents and which of them it reduces.
  absl::flat_hash_map<std::pair<std::vector<Expr>, std::vector<bool>>, size_t> latest_small_;
};

}  // namespace

Partition partition(const BoundFusion& bound, const FusionBoundaries& boundaries,
                    KernelCache& cache, bool fuse_always) {
  return Partitioner(bound, boundariesFor(bound, boundaries), cache, fuse_always)
      .run(findChains(bound, boundaries.firm, cache, fuse_always));
}

}  // namespace fusewright
