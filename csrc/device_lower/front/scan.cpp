// A scan goes up through the parts of its axis, each handing its totals to the next: registers,
// lanes, warps, blocks, and at last the serial loops, which carry one running total. On the way
// back down, each part learns the fold of all that lies ahead of it.
#include <algorithm>

#include "device_lower/front/held_rows.h"
#include "kernel_ir/traversal.h"

namespace fusewright {
namespace {

class ScanWriter : HeldRows {
 public:
  ScanWriter(const Frame& frame, const Operation& operation, OperationCode& code)
      : HeldRows(frame, operation), body_(code.combination[depth]) {
    const std::vector<LoopNests::Level>& levels = frame.nests.placementOf(&operation).levels;
    const Axes axes = operation.partsOfAxis();
    std::optional<size_t> first_step;
    Loops rows = others;  // each has a running total of its own
    for (size_t level = 0; level < depth; ++level) {
      const kir::For& loop = frame.loops.loop(levels[level].loop);
      if (loop.isTrivial()) continue;
      around_.insert(around_.begin(), loop);
      if (std::ranges::count(axes, levels[level].axis) > 0) {
        first_step = first_step.value_or(level);
      } else if (first_step) {
        rows.push_back({loop.index, loop.extent});
      }
    }
    if (!first_step) return;
    if (!rankIn(rows).count.asConstant())
      refuse("has a serial loop around one of no constant extent; reorder it within that loop");
    kir::Body& start = code.before[*first_step];
    carried_ = allocate("carried", MemoryType::Local, rankIn(rows), start);
    kir::append(start, kir::nestedIn(rows, {set(*carried_, identity())}));
  }

  void write() {
    const Place before = ahead(0, elements);
    forEach(0, {set(elements, merge(get(before), get(elements)))});
  }

 private:
  Tuple merge(const Tuple& earlier, const Tuple& later) const {
    return operation.merge->apply(earlier, later, [&](const Merge::Step& step, const Tuple& in) {
      if (in.empty()) return kir::constant(step.constant, step.dtype);
      return step.opcode ? kir::apply(*step.opcode, in, frame.precision.mayApproximate(operation))
                         : kir::cast(in[0], step.dtype);
    });
  }

  // The loops over a thread's totals, once the parts below `part` are folded.
  Loops loopsFrom(size_t part) const {
    Loops loops;
    std::copy_if(parts.begin() + static_cast<ptrdiff_t>(part), parts.end(),
                 std::back_inserter(loops),
                 [](const kir::For& each) { return !isLaunch(each.type); });
    loops.insert(loops.end(), others.begin(), others.end());
    return loops;
  }

  void forEach(size_t part, kir::Body body) {
    kir::append(body_, kir::nestedIn(loopsFrom(part), std::move(body)));
  }

  Place registers(const char* role, size_t part) {
    return allocate(role, MemoryType::Local, rankIn(loopsFrom(part)), body_);
  }

  bool isNeeded(size_t part) const { return part < parts.size() || carried_; }

  // For each of `totals`, the fold of all that lies ahead of it in the row.
  Place ahead(size_t part, const Place& totals) {
    if (part < parts.size())
      return isLaunch(parts[part].type) ? acrossLaunch(part, totals) : inThread(part, totals);
    const Place before = registers("before", part);
    forEach(part, {set(before, carried_ ? get(*carried_) : identity())});
    if (carried_) forEach(part, {set(*carried_, merge(get(*carried_), get(totals)))});
    return before;
  }

  Place inThread(size_t part, const Place& totals) {
    const Place total = registers("total", part + 1);
    if (isNeeded(part + 1)) {
      forEach(part + 1, {set(total, identity())});
      forEach(part, {set(total, merge(get(total), get(totals)))});
    }
    const Place running = ahead(part + 1, total);
    const Place before = registers("before", part);
    forEach(part, {set(before, get(running)), set(running, merge(get(running), get(totals)))});
    return before;
  }

  // Each of the first `count` lanes folds those before it into its own.
  void scanLanes(const Place& own, int64_t count, kir::Body& body) {
    if (count > 1 && !peer_) peer_ = allocate("peer", MemoryType::Local, {}, body_);
    for (int64_t distance = 1; peer_ && distance < count; distance *= 2) {
      shuffle(*peer_, own, lanes_, lanes_.index - distance, body);
      body.push_back(set(
          own, choose({atMost(distance, lanes_.index)}, merge(get(*peer_), get(own)), get(own))));
    }
  }

  // Every thread gets the fold of the first `wanted` of `count` tuples from `first` on. The lanes
  // take a run of them each.
  Place foldFirst(size_t part, const Place& first, const Expr& wanted, const Expr& count) {
    const int64_t lanes = std::min(lanes_.count, count.asConstant().value_or(kWarpSize));
    const Expr run = ceilDiv(count, lanes);
    const Expr step = Expr::symbol("p", Expr::Role::Index);
    const Expr at = lanes_.index * run + (run == 1 ? 0 : step);
    const Guard is_wanted = {lessThan(at, wanted)};
    const Place share = registers("share", part);
    const Tuple next = choose(is_wanted, get(first.at(first.index + at), is_wanted), identity());
    kir::Body body = {set(share, run == 1 ? next : identity())};
    if (run != 1)
      body.push_back(
          {kir::For{step, run, ParallelType::Serial, {set(share, merge(get(share), next))}}});
    scanLanes(share, lanes, body);
    const Place folded = lanes > 1 ? registers("folded", part) : share;
    if (lanes > 1) shuffle(folded, share, lanes_, lanes - 1, body);
    forEach(part, std::move(body));
    return folded;
  }

  Place acrossLaunch(size_t part, const Place& totals) {
    const ParallelType type = parts[part].type;
    Rank groups{parts[part].index, parts[part].extent};
    Place total = registers("total", part);
    const Place before = registers("before", part);
    kir::Body body = {set(total, get(totals)), set(before, identity())};
    Guard publishes;
    for (const ParallelType each : folded_) {
      if (isThread(each) || isBlock(type)) addTo(publishes, equalTo(kir::launchIndex(each), 0));
    }
    const Lanes lanes = isThread(type) ? lanesAlong(type) : Lanes{};
    if (lanes.count > 1) {
      lanes_ = lanes;
      groups = {floorDiv(groups.index, lanes.count), floorDiv(groups.count, lanes.count)};
      addTo(publishes, equalTo(lanes.index, lanes.count - 1));
      scanLanes(total, lanes.count, body);
      const Place peer = peer_.value_or(Place{});
      shuffle(peer, total, lanes, lanes.index - 1, body);
      body.push_back(set(before, choose({atMost(1, lanes.index)}, get(peer), identity())));
      if (groups.count == 1 && isNeeded(part + 1)) {
        shuffle(peer, total, lanes, lanes.count - 1, body);
        body.push_back(set(total, get(peer)));
      }
    }
    forEach(part, std::move(body));
    folded_.push_back(type);

    if (groups.count != 1) {
      const Place first = scratchFor(part, groups.count);
      forEach(part,
              {kir::guarded(publishes, set(first.at(first.index + groups.index), get(total)))});
      const Place earlier = foldFirst(part, first, groups.index, groups.count);
      forEach(part, {set(before, merge(get(earlier), get(before)))});
      if (isNeeded(part + 1)) total = foldFirst(part, first, groups.count, groups.count);
    }
    if (isNeeded(part + 1)) {
      const Place outer = ahead(part + 1, total);
      forEach(part, {set(before, merge(get(outer), get(before)))});
    }
    return before;
  }

  // In global memory each step of the loops around has its own, which spares a grid barrier.
  Place scratchFor(size_t part, const Expr& count) {
    const bool is_global = isBlock(parts[part].type);
    Rank rank{0, count};
    for (const Rank& outer : {rankIn(loopsFrom(part)), rankAmong(kThreadTypes, folded_),
                              is_global ? rankAmong(kBlockTypes, folded_) : Rank{},
                              is_global ? rankIn(around_) : Rank{}})
      rank.prepend(outer.index, outer.count);
    return allocate(is_global ? "of_blocks" : "of_warps",
                    is_global ? MemoryType::Global : MemoryType::Shared, rank, body_);
  }

  kir::Body& body_;
  Loops around_;
  std::optional<Place> carried_;
  std::optional<Place> peer_;
  std::vector<ParallelType> folded_;  // the launch dimensions along which totals are now the same
  Lanes lanes_;                       // among those
};

}  // namespace

void writeScan(const Frame& frame, const Operation& operation, OperationCode& code) {
  ScanWriter(frame, operation, code).write();
}

}  // namespace fusewright
