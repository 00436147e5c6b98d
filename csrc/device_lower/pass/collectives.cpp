#include "device_lower/pass/collectives.h"

#include <algorithm>
#include <bit>
#include <span>
#include <utility>

#include "base/error.h"

namespace fusewright {
namespace {

// With more scratch than this, elements take turns through it and pay barriers instead of bytes.
constexpr int64_t kMostScratchBytes = int64_t{16} * 1024;
// Up to this many partial results are cheaper to read one by one than to shuffle.
constexpr int64_t kFewPartials = 4;

// A position among `count`, made from launch indices.
struct Rank {
  Expr index = 0;
  Expr count = 1;

  void prepend(const Expr& outer_index, const Expr& outer_count) {
    if (outer_count == 1) return;
    index = outer_index * count + index;
    count = outer_count * count;
  }
};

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

  kir::Body expand() {
    acrossThreads();
    if (std::ranges::any_of(collective_.across, isBlock)) {
      acrossBlocks();
      acrossThreads();
    }
    return std::move(body_);
  }

 private:
  bool crosses(ParallelType type) const { return std::ranges::count(collective_.across, type) > 0; }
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
    std::vector<kir::Value> values;
    values.reserve(ids.size());
    for (const kir::BufferId id : ids)
      values.push_back(kir::load({id, index}, kernel_.buffers[id].dtype));
    return values;
  }

  static kir::Stmt store(const std::vector<kir::BufferId>& ids, const Expr& index,
                         std::vector<kir::Value> values) {
    kir::Assign assignment{.values = std::move(values)};
    for (const kir::BufferId id : ids) assignment.targets.push_back({id, index});
    return {std::move(assignment)};
  }

  kir::Stmt setTotal(std::vector<kir::Value> values) const {
    return store(collective_.buffers, element(), std::move(values));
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
      body.push_back(foldIn(peers_, 0));
    }
  }

  // Each of `readers` takes its share of `count` partial results, at first + stride * k.
  void gatherShare(const std::vector<kir::BufferId>& scratch, const Expr& first, const Expr& stride,
                   const Expr& count, const Rank& readers, kir::Body& body) const {
    std::vector<kir::Value> identity;
    for (size_t i = 0; i < scratch.size(); ++i) {
      const DataType type = kernel_.buffers[scratch[i]].dtype;
      identity.push_back(kir::constant(identityOf(collective_.combiner, i, type), type));
    }
    body.push_back(setTotal(std::move(identity)));
    const Expr steps = ceilDiv(count, readers.count);
    const Expr k = (steps == 1 ? 0 : step_) * readers.count + readers.index;
    Guard guard;
    if (steps * readers.count != count) addTo(guard, lessThan(k, count));
    body.push_back(
        loopOver(step_, steps, {kir::guarded(guard, foldIn(scratch, first + stride * k))}));
  }

  void forEachElement(kir::Body body) {
    if (!body.empty()) body_.push_back(loopOver(element_, elements_, std::move(body)));
  }

  void acrossThreads() {
    kir::Body publish;
    butterfly(lanes_, publish);
    const Expr& x = kir::launchIndex(ParallelType::TIDx);
    Rank partial;
    if (crosses(ParallelType::TIDx))
      partial.prepend(floorDiv(x, lanes_), floorDiv(kernel_.launch[ParallelType::TIDx], lanes_));
    const Rank rows = rankAmong(std::span(kThreadTypes).subspan(1), true);
    partial.prepend(rows.index, rows.count);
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
    // Whichever of the two runs along threadIdx.x is innermost, to spread over the banks.
    const Expr stride = crosses(ParallelType::TIDx) ? 1 : group.count;
    const Expr first = (all_at_once ? element() * per_element : 0) +
                       group.index * (crosses(ParallelType::TIDx) ? partial.count : 1);

    Guard is_leader;
    addTo(is_leader, multipleOf(x, lanes_));
    publish.push_back(kir::guarded(is_leader, store(scratch, first + stride * partial.index,
                                                    loads(collective_.buffers, element()))));
    kir::Body collect;
    const int64_t count = partial.count.asConstant().value_or(0);
    if (lanes_ == 1 && all_at_once && count > kFewPartials && elements_ != 1 &&
        elements_.offset() <= count) {
      forEachElement(std::move(publish));
      return shareOutElements(scratch, first, stride, partial, group);
    }

    if (lanes_ == 1 || (count > 0 && count <= kFewPartials)) {
      gatherShare(scratch, first, stride, partial.count, {}, collect);
    } else if (count > 0 && lanes_ % count == 0) {
      collect.push_back(setTotal(loads(scratch, first + stride * floorMod(x, count))));
      butterfly(count, collect);
    } else {
      gatherShare(scratch, first, stride, partial.count, {floorMod(x, lanes_), lanes_}, collect);
      butterfly(lanes_, collect);
    }
    if (all_at_once) forEachElement(std::exchange(publish, {}));
    std::ranges::move(collect, std::back_inserter(publish));
    forEachElement(std::move(publish));
  }

  // Rather than every thread reading every partial result, thread e of a group finishes element e.
  void shareOutElements(const std::vector<kir::BufferId>& scratch, const Expr& first,
                        const Expr& stride, const Rank& partial, const Rank& group) {
    const std::vector<kir::BufferId> totals =
        addBuffers("totals", MemoryType::Shared, elements_ * group.count);
    const Expr elements =
        std::exchange(elements_, 1);  // the first register serves as the accumulator
    kir::Body finish;
    gatherShare(scratch, substitute(first, {{element_, partial.index}}), stride, partial.count, {},
                finish);
    finish.push_back(
        store(totals, partial.index * group.count + group.index, loads(collective_.buffers, 0)));
    elements_ = elements;
    body_.push_back({kir::If{{lessThan(partial.index, elements_)}, std::move(finish)}});
    forEachElement({setTotal(loads(totals, element_ * group.count + group.index))});
  }

  // Every block publishes its result and then reads them all, in a fixed order.
  void acrossBlocks() {
    const Rank block = rankAmong(kBlockTypes, true);
    const Rank thread = rankAmong(kThreadTypes, true);
    const Rank group = rankAmong(kLaunchTypes, false);
    const std::vector<kir::BufferId> scratch =
        addBuffers("of_blocks", MemoryType::Global, group.count * elements_ * block.count);
    const Expr first = (group.index * elements_ + element()) * block.count;
    Guard is_leader;
    addTo(is_leader, equalTo(thread.index, 0));
    forEachElement({kir::guarded(
        is_leader, store(scratch, first + block.index, loads(collective_.buffers, element())))});
    kir::Body collect;
    gatherShare(scratch, first, 1, block.count, thread, collect);
    forEachElement(std::move(collect));
  }

  kir::Kernel& kernel_;
  kir::Collective collective_;
  Expr elements_;
  Expr element_;
  Expr step_;
  int64_t lanes_ = 1;  // how many neighbours along threadIdx.x can combine by shuffles
  std::vector<kir::BufferId> peers_;
  kir::Body body_;
};

}  // namespace

void expandCollectives(kir::Kernel& kernel, PassContext& /*context*/) {
  kir::forEachBody(kernel.body, [&](kir::Body& body) {
    kir::Body expanded;
    for (kir::Stmt& stmt : body) {
      if (auto* collective = stmt.as<kir::Collective>()) {
        std::ranges::move(Expander(kernel, std::move(*collective)).expand(),
                          std::back_inserter(expanded));
      } else {
        expanded.push_back(std::move(stmt));
      }
    }
    body = std::move(expanded);
  });
}

}  // namespace fusewright
