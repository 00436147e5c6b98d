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
#include "scheduler/partition/finisher.h"
#include "scheduler/partition/joining.h"

namespace fusewright {
namespace {

// They bound a kernel's registers and compile time, and the partitioner's own work for each
// operation.
constexpr size_t kMostNodes = 2 * kMostNodesInValue;
constexpr size_t kMostLoads = kMostLoadsInValue + 8;
constexpr size_t kMostResults = 12;
constexpr size_t kMostKernelsTried = 4;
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
  Partitioner(const BoundFusion& bound, StoredValues& stored, KernelCache& cache, bool fuse_always)
      : bound_(bound),
        stored_(stored),
        cache_(cache),
        fuse_always_(fuse_always),
        finisher_(bound, stored, cache, fuse_always) {}

  Partition run(const Chains& chains) {
    findReduced(chains.operations);
    for (const Operation* operation : chains.operations) {
      if (const auto chain = chains.graphs.find(operation); chain != chains.graphs.end()) {
        addChain(chain->second);
      } else if (operation->kind == Operation::Kind::External) {
        if (operation->external_id) kernels_.emplace_back();
        const size_t call = operation->external_id
                                ? kernels_.size() - 1
                                : stored_.homes.at(operation->operands[0].tensor).kernel;
        kernels_[call].external.push_back(operation);
        for (const Operand& input : operation->operands) external_readers_[input.tensor] = call;
        stored_.homes[operation->outputs[0]] = {call, true};
      } else if (operation->role == Operation::Role::InParts) {
        Home& home = stored_.homes[operation->outputs[0]] = {0, true};
        for (const Operand& part : operation->operands)
          home.kernel = std::max(home.kernel, stored_.homes.at(part.tensor).kernel);
      } else if ((operation->takesRows() && !bound_.isNeedlessBound(*operation)) ||
                 (operation->kind != Operation::Kind::Input &&
                  stored_.isStored(operation->outputs[0]) &&
                  !offered_.contains(operation->outputs[0]))) {
        if (!operation->takesRows()) offerRowValues(*operation);
        add(*operation);
        noteOfferedReads(*operation);
      } else {
        offerRowValues(*operation);
      }
    }
    return finisher_.finish(kernels_);
  }

 private:
  using Home = StoredValues::Home;

  struct RowValue {
    std::optional<size_t> kernel;  // that has the last reduction that it follows from
    int instructions = 0;
  };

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
      if (is_total && stored_.homes.contains(tensor) &&
          !kernels_[stored_.homes.at(tensor).kernel].chain)
        row_values_[tensor] = {stored_.homes.at(tensor).kernel};
      const auto found = row_values_.find(tensor);
      if (found == row_values_.end()) continue;
      const auto [kernel, instructions] = found->second;
      if (bound_.elementsOf(reader.outputs[0]) < kFewestRepeats * bound_.elementsOf(tensor)) {
        own.kernel = std::max(own.kernel.value_or(0), *kernel);
        own.instructions += instructions;
      } else if (instructions >= kFewestInstructions && !stored_.homes.contains(tensor) &&
                 !stored_.isStored(tensor)) {
        Group group = kernels_[*kernel].group;
        group.stored = {{tensor, false}};
        if (!fits(bound_, group, group.stored[0]) || !stored_.build(group, *kernel, false))
          continue;
        stored_.homes[tensor] = {*kernel, false};
        kernels_[*kernel].storable.push_back(tensor);
        stored_.markWorthStoring(tensor);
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
      last = std::max(last, stored_.homes.at(operation.outputs[0]).kernel);
    }
  }

  // A scatter follows every step that gives or reads the values that it overwrites.
  size_t firstKernelFor(const TensorView* stored) const {
    const TensorView* old = overwrittenBy(stored);
    if (old == nullptr) return 0;
    size_t first = stored_.homes.contains(old) ? stored_.homes.at(old).kernel + 1 : 0;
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
      if (const auto home = stored_.homes.find(source); home != stored_.homes.end()) {
        if (stored_.isStored(source) || source->definition()->takesRows())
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
    std::optional<BuiltKernel> built = stored_.build(group, kernels_.size());
    FW_ASSERT(built.has_value(), describe(group.stored[0].tensor),
              " cannot be computed on its own");
    const double time = finisher_.timeOf(kernels_.size(), group, built->graph);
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
      tiles.stored.push_back({.tensor = result,
                              .per_element = true,
                              .is_provisional = !stored_.outputs().contains(result)});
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
        return stored_.homes.contains(source) && stored_.homes.at(source).kernel == index &&
               !stored_.homes.at(source).per_element;
      };
      const Group& group = kernels_[index].group;
      if (group.reductions.empty() || group.product != nullptr ||
          !group.column_reductions.empty() || group.extents != kernels_[last].group.extents ||
          group.reduced != kernels_[last].group.reduced || std::ranges::none_of(sources, isThere))
        return false;
    }
    DraftKernel& earlier = kernels_[last - 1];
    const auto moveHomes = [&](size_t index) {
      for (const Group::Member& member : earlier.group.stored)
        stored_.homes.at(member.tensor).kernel = index;
      for (const TensorView* tensor : earlier.storable) stored_.homes.at(tensor).kernel = index;
    };
    moveHomes(last);
    const double apart = earlier.time + kernels_[last].time + own_time;
    for (const Group& both : joined(bound_, earlier.group, kernels_[last].group)) {
      for (const Group& all : joined(bound_, both, own)) {
        const std::optional<BuiltKernel> built = stored_.build(all, last);
        if (!built || isTooLarge(all, *built->graph)) continue;
        const double time = finisher_.timeOf(last, all, built->graph);
        if (time >= apart && !(fuse_always_ && std::isfinite(time))) continue;
        const DraftKernel emptied = std::exchange(earlier, {});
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
    for (const TensorView* result : chain->results())
      stored_.homes[result] = {kernels_.size(), true};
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
      std::optional<BuiltKernel> built = stored_.build(*group, index);
      while (!built && ++group != groups.end()) built = stored_.build(*group, index);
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
                : std::pair(finisher_.timeOf(index, *group, built->graph), apart / kSplitMargin);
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

  void commit(size_t index, DraftKernel kernel, const BuiltKernel& built) {
    // What it could have stored from another space may not fit the new one.
    if (index < kernels_.size() && (kernels_[index].group.extents != kernel.group.extents ||
                                    kernels_[index].group.reduced != kernel.group.reduced)) {
      for (const TensorView* tensor : kernels_[index].storable) stored_.homes.erase(tensor);
    } else if (index < kernels_.size()) {
      kernel.storable = std::move(kernels_[index].storable);
    }
    kernels_.resize(std::max(kernels_.size(), index + 1));
    for (const Group::Member& member : kernel.group.stored)
      stored_.homes[member.tensor] = {index, member.per_element};
    for (const Group::Member& member : built.storable) {
      if (!stored_.isStored(member.tensor) &&
          stored_.homes.emplace(member.tensor, Home{index, member.per_element}).second)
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
      if (stored_.isStored(source) || source->definition()->takesRows()) continue;
      stored_.why_stored[source] = "storing it costs less than computing it again";
      kernels_[stored_.homes.at(source).kernel].group.stored.push_back(
          {source, stored_.homes.at(source).per_element});
    }
  }

  const BoundFusion& bound_;
  StoredValues& stored_;
  KernelCache& cache_;
  bool fuse_always_;
  Finisher finisher_;
  std::unordered_set<const TensorView*> offered_;          // the results that a library could give
  std::unordered_set<const TensorView*> feeds_reduction_;  // other than a product
  std::vector<DraftKernel> kernels_;
  std::unordered_map<const TensorView*, std::vector<size_t>> readers_;
  std::unordered_map<const TensorView*, size_t> external_readers_;  // the last of each
  std::unordered_map<const TensorView*, RowValue> row_values_;
  // A kernel, by its extents and which of them it reduces.
  absl::flat_hash_map<std::pair<std::vector<Expr>, std::vector<bool>>, size_t> latest_small_;
};

}  // namespace

Partition partition(const BoundFusion& bound, const FusionBoundaries& boundaries,
                    KernelCache& cache, bool fuse_always) {
  const Chains chains = findChains(bound, boundaries.firm, cache, fuse_always);
  StoredValues stored(bound, boundariesFor(bound, boundaries), chains, cache.target(), fuse_always);
  return Partitioner(bound, stored, cache, fuse_always).run(chains);
}

}  // namespace fusewright
