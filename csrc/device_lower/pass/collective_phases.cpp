#include "device_lower/pass/collective_phases.h"

#include <algorithm>
#include <iterator>
#include <span>
#include <utility>

#include "base/text.h"
#include "device_lower/rank.h"
#include "kernel_ir/combiners.h"
#include "kernel_ir/traversal.h"

namespace fusewright {
namespace {

// Up to this many partial results are cheaper to read one by one than to shuffle.
constexpr int64_t kFewPartials = 4;
// With more than this, a tree of them is worth its barriers even for a single result.
constexpr int64_t kManyPartials = 32;

kir::Stmt loopOver(const Expr& index, const Expr& extent, kir::Body body) {
  return {kir::For{index, extent, ParallelType::Serial, std::move(body)}};
}

class Expander {
 public:
  Expander(kir::Kernel& kernel, kir::Collective collective)
      : kernel_(kernel),
        collective_(std::move(collective)),
        elements_(kernel.buffers[collective_.buffers[0]].elements),
        element_(Expr::symbol("e", Expr::Role::Index)),
        step_(Expr::symbol("p", Expr::Role::Index)) {
    const Expr& x = kernel.launch[ParallelType::TIDx];
    if (crosses(ParallelType::TIDx) && floorMod(kernel.threadsPerBlock(), kWarpSize) == 0) {
      if (floorMod(x, kWarpSize) == 0) lanes_ = kWarpSize;
      if (x.asConstant() && floorMod(kWarpSize, x) == 0) lanes_ = x.offset();
    }
  }

  CollectivePhases expand() {
    const auto blocks = std::ranges::count_if(collective_.across, isBlock);
    const bool is_cluster = blocks == 1 && kernel_.cluster && crosses(*kernel_.cluster);
    // Without shuffles each thread has a partial result, which are too many to send to each block.
    const bool takes_two_rounds =
        is_cluster && lanes_ == 1 && rankAmong(kThreadTypes, true).count != 1;
    if (takes_two_rounds) acrossThreads({});
    acrossThreads(is_cluster ? rankAmong(kBlockTypes, true) : Rank{}, takes_two_rounds);
    if (blocks > 0 && !is_cluster) {
      acrossBlocks();
      acrossThreads({});
    }
    endPhase();
    return {std::move(phases_), scratch_bytes_};
  }

 private:
  bool crosses(ParallelType type) const { return std::ranges::count(collective_.across, type) > 0; }
  void endPhase() { phases_.push_back(std::exchange(body_, {})); }

  Expr element() const { return elements_ == 1 ? 0 : element_; }

  Rank rankAmong(std::span<const ParallelType> types, bool crossed) const {
    Rank rank;
    for (const ParallelType type : types) {
      if (crosses(type) == crossed) rank.prepend(kir::launchIndex(type), kernel_.launch[type]);
    }
    return rank;
  }

  // One like each buffer of the tuple.
  std::vector<kir::BufferId> addBuffers(const char* role, MemoryType memory, const Expr& elements) {
    std::vector<kir::BufferId> ids;
    for (const kir::BufferId total : collective_.buffers) {
      std::string name = str(kernel_.buffers[total].name, "_", role);
      while (std::ranges::count(kernel_.buffers, name, &kir::Buffer::name) > 0) name += "_again";
      ids.push_back(
          kernel_.addBuffer({.name = name,
                             .dtype = kernel_.buffers[total].dtype,
                             .memory = memory,
                             .elements = elements,
                             .note = memory == MemoryType::Local ? "" : "reduction scratch",
                             .crosses_blocks = memory == MemoryType::Global,
                             .is_scratch = true}));
      if (memory != MemoryType::Global) body_.push_back({kir::Allocate{ids.back()}});
    }
    return ids;
  }

  std::vector<kir::Value> loads(const std::vector<kir::BufferId>& ids, const Expr& index) const {
    return kir::loadTuple(kernel_, ids, index);
  }

  kir::Stmt setTotal(std::vector<kir::Value> values) const {
    return kir::storeTuple(collective_.buffers, element(), std::move(values));
  }

  kir::Stmt foldIn(const std::vector<kir::BufferId>& ids, const Expr& index) const {
    return setTotal(kir::combine(collective_.combiner, loads(collective_.buffers, element()),
                                 loads(ids, index), collective_.approximate));
  }

  void butterfly(int64_t lanes, kir::Body& body) {
    if (lanes > 1 && peers_.empty()) peers_ = addBuffers("peer", MemoryType::Local, 1);
    for (auto mask = static_cast<int>(lanes / 2); mask > 0; mask /= 2) {
      for (size_t i = 0; i < peers_.size(); ++i)
        body.push_back({kir::Shuffle{{peers_[i]}, {collective_.buffers[i], element()}, mask}});
      body.push_back(
          setTotal(kir::combineAlike(collective_.combiner, loads(collective_.buffers, element()),
                                     loads(peers_, 0), collective_.approximate)));
    }
  }

  kir::Stmt reset() const {
    std::vector<kir::Value> identity;
    for (size_t i = 0; i < collective_.buffers.size(); ++i) {
      const DataType type = kernel_.buffers[collective_.buffers[i]].dtype;
      identity.push_back(kir::constant(identityOf(collective_.combiner, i, type), type));
    }
    return setTotal(std::move(identity));
  }

  // Each of `readers` folds in its share of `count` partial results, at first + stride * k. With
  // `each_element`, one step takes all the elements, so that their loads overlap.
  kir::Stmt foldShare(const std::vector<kir::BufferId>& scratch, const Expr& first,
                      const Expr& stride, const Expr& count, const Rank& readers,
                      bool each_element = false) const {
    const Expr steps = ceilDiv(count, readers.count);
    const Expr k = (steps == 1 ? 0 : step_) * readers.count + readers.index;
    Guard guard;
    if (steps * readers.count != count) addTo(guard, lessThan(k, count));
    kir::Stmt fold = kir::guarded(guard, foldIn(scratch, first + stride * k));
    if (each_element) fold = loopOver(element_, elements_, {std::move(fold)});
    return loopOver(step_, steps, {std::move(fold)});
  }

  void forEachElement(kir::Body body) {
    if (!body.empty()) body_.push_back(loopOver(element_, elements_, std::move(body)));
  }

  // One of the `peers`, which all hold the total, stores it; in a cluster, to every block.
  kir::Stmt publishAt(const std::vector<kir::BufferId>& scratch, const Expr& index,
                      const Rank& peers, const Rank& cluster) const {
    const int64_t blocks = cluster.count.offset();
    const bool has_peer_for_each = blocks > 1 && peers.count.asConstant().value_or(0) >= blocks;
    // One statement, since a loop over the blocks would seem to overwrite what it had written.
    kir::Assign assignment;
    for (int64_t block = 0; block < (has_peer_for_each ? 1 : blocks); ++block) {
      std::ranges::copy(loads(collective_.buffers, element()),
                        std::back_inserter(assignment.values));
      for (const kir::BufferId id : scratch) {
        assignment.targets.push_back({id, index});
        if (blocks > 1) assignment.targets.back().block = has_peer_for_each ? peers.index : block;
      }
    }
    Guard is_leader;
    addTo(is_leader, has_peer_for_each ? lessThan(peers.index, blocks) : equalTo(peers.index, 0));
    return kir::guarded(is_leader, {std::move(assignment)});
  }

  // And across the blocks of `cluster`; only across those, if the threads of a block `agree`.
  void acrossThreads(const Rank& cluster, bool agree = false) {
    kir::Body publish;
    butterfly(lanes_, publish);
    const Expr& x = kir::launchIndex(ParallelType::TIDx);
    Rank partial;
    if (crosses(ParallelType::TIDx))
      partial.prepend(floorDiv(x, lanes_), floorDiv(kernel_.launch[ParallelType::TIDx], lanes_));
    const Rank rows = rankAmong(std::span(kThreadTypes).subspan(1), true);
    partial.prepend(rows.index, rows.count);
    const Rank in_block = partial;
    if (agree) partial = {};
    partial.prepend(cluster.index, cluster.count);
    if (partial.count == 1) return forEachElement(std::move(publish));

    const Rank group = rankAmong(kThreadTypes, false);
    const Expr per_element = group.count * partial.count;
    int64_t tuple_bytes = 0;
    for (const kir::BufferId id : collective_.buffers)
      tuple_bytes += sizeOf(kernel_.buffers[id].dtype);
    const int64_t slots = per_element.asConstant().value_or(
        lanes_ == kWarpSize ? kWarpSize : kernel_.target.threads_per_block);
    const bool all_at_once = elements_.offset() * slots * tuple_bytes <= kMostScratchBytes;
    const std::vector<kir::BufferId> scratch = addBuffers(
        "partials", MemoryType::Shared, all_at_once ? elements_ * per_element : per_element);
    for (const kir::BufferId id : scratch) kernel_.buffers[id].crosses_blocks = cluster.count != 1;
    scratch_bytes_ = (all_at_once ? elements_.offset() : 1) * slots * tuple_bytes;

    // Whichever of the two runs along threadIdx.x is innermost, to spread over the banks.
    const Expr stride = crosses(ParallelType::TIDx) ? 1 : group.count;
    const Expr first = (all_at_once ? element() * per_element : 0) +
                       group.index * (crosses(ParallelType::TIDx) ? partial.count : 1);

    const Rank peers = agree ? in_block : Rank{floorMod(x, lanes_), lanes_};
    publish.push_back(publishAt(scratch, first + stride * partial.index, peers, cluster));
    kir::Body collect;
    const int64_t count = partial.count.asConstant().value_or(0);
    if (lanes_ == 1 && all_at_once && count > (elements_ == 1 ? kManyPartials : kFewPartials) &&
        elements_.offset() <= in_block.count.offset()) {
      forEachElement(std::move(publish));
      return shareOutElements(scratch, first, stride, count, in_block, group);
    }

    if (lanes_ == 1 || (count > 0 && count <= kFewPartials)) {
      collect = {reset(), foldShare(scratch, first, stride, partial.count, {})};
    } else if (count > 0 && lanes_ % count == 0) {
      collect.push_back(setTotal(loads(scratch, first + stride * floorMod(x, count))));
      butterfly(count, collect);
    } else {
      collect = {reset(),
                 foldShare(scratch, first, stride, partial.count, {floorMod(x, lanes_), lanes_})};
      butterfly(lanes_, collect);
    }
    if (all_at_once) {
      forEachElement(std::exchange(publish, {}));
      endPhase();
    }
    kir::append(publish, std::move(collect));
    forEachElement(std::move(publish));
  }

  // Rather than every thread reading every partial result, each of `threads` takes one element, and
  // shares it with others if there are many to read.
  void shareOutElements(const std::vector<kir::BufferId>& scratch, const Expr& first,
                        const Expr& stride, int64_t count, const Rank& threads, const Rank& group) {
    constexpr int64_t kShare = 8;
    endPhase();
    const int64_t elements = elements_.offset();
    const int64_t shares =
        std::clamp<int64_t>(count / kShare, 1, threads.count.offset() / elements);
    const std::vector<kir::BufferId> totals =
        addBuffers("totals", MemoryType::Shared, elements * shares * group.count);
    const Expr own = shares == 1 ? threads.index : floorMod(threads.index, elements);
    const Expr share = shares == 1 ? 0 : floorDiv(threads.index, elements);
    elements_ = 1;  // the first register serves as the accumulator
    body_.push_back({kir::If{
        {lessThan(threads.index, elements * shares)},
        {reset(),
         foldShare(scratch, substitute(first, {{element_, own}}), stride, count, {share, shares}),
         kir::storeTuple(totals, threads.index * group.count + group.index,
                         loads(collective_.buffers, 0))}}});
    elements_ = elements;
    const Expr place = element_ * group.count + group.index;
    if (shares > 1)
      return shareOutElements(totals, place, elements * group.count, shares, threads, group);
    endPhase();
    forEachElement({setTotal(loads(totals, place))});
  }

  // Every block publishes its result and then reads them all, in a fixed order.
  void acrossBlocks() {
    const Rank block = rankAmong(kBlockTypes, true);
    const Rank thread = rankAmong(kThreadTypes, true);
    Rank group = rankAmong(kThreadTypes, false);
    const Rank other_blocks = rankAmong(kBlockTypes, false);
    group.prepend(other_blocks.index, other_blocks.count);
    const std::vector<kir::BufferId> scratch =
        addBuffers("of_blocks", MemoryType::Global, group.count * elements_ * block.count);
    // Neighbours along threadIdx.x read neighbouring words.
    const bool spreads_blocks = crosses(ParallelType::TIDx);
    const Expr first = spreads_blocks ? (group.index * elements_ + element()) * block.count
                                      : element() * group.count + group.index;
    const Expr stride = spreads_blocks ? 1 : elements_ * group.count;
    Guard is_leader;
    addTo(is_leader, equalTo(thread.index, 0));
    forEachElement(
        {kir::guarded(is_leader, kir::storeTuple(scratch, first + stride * block.index,
                                                 loads(collective_.buffers, element())))});
    endPhase();
    forEachElement({reset()});
    body_.push_back(foldShare(scratch, first, stride, block.count, thread, /*each_element=*/true));
  }

  kir::Kernel& kernel_;
  kir::Collective collective_;
  Expr elements_;
  Expr element_;
  Expr step_;
  int64_t lanes_ = 1;  // how many neighbours along threadIdx.x can combine by shuffles
  std::vector<kir::BufferId> peers_;
  kir::Body body_;
  std::vector<kir::Body> phases_;
  int64_t scratch_bytes_ = 0;
};

}  // namespace

CollectivePhases phasesOf(kir::Kernel& kernel, const kir::Collective& collective) {
  return Expander(kernel, collective).expand();
}

}  // namespace fusewright
