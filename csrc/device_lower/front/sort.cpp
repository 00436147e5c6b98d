// A bitonic network. A sort may take its input in any order, so each thread's elements count as
// neighbours, whatever the schedule. That keeps most steps within a thread, and one pass through
// shared memory then brings each result to the thread that the schedule names.
//
// For the first k alone, runs of k are sorted, and each merge keeps only the lower of two runs.
#include <algorithm>
#include <bit>

#include "base/arithmetic.h"
#include "base/text.h"
#include "device_lower/front/held_rows.h"
#include "kernel_ir/traversal.h"

namespace fusewright {
namespace {

// `position` xor `mask`, which is a run of low bits and at most one more.
Expr flipped(const Expr& position, int64_t mask) {
  const int64_t run = int64_t{1} << std::countr_one<uint64_t>(mask);
  const int64_t bit = mask - (run - 1);
  const Expr low = position + run - 1 - 2 * floorMod(position, run);
  return bit == 0 ? low : low + bit - 2 * bit * floorMod(floorDiv(position, bit), 2);
}

class SortWriter : HeldRows {
 public:
  SortWriter(const Frame& frame, const Operation& operation) : HeldRows(frame, operation) {
    for (const kir::For& part : parts) {
      if (!isLaunch(part.type)) {
        own_.push_back(part);
        continue;
      }
      const int64_t count = part.extent.asConstant().value_or(0);
      if (isBlock(part.type) || threads_ > 1 || !std::has_single_bit<uint64_t>(count)) {
        refuse(str("may lie along one thread dimension, of a constant power of two, but has ",
                   part.extent, " along ", part.type));
      }
      threads_ = count;
      thread_ = part.index;
      lanes_ = lanesAlong(part.type);
      row_ = rankAmong(kThreadTypes, {part.type});
    }
    held_ = ceilPowerOfTwo(rankIn(own_).count.offset());
    run_ = held_ * threads_;
    if (operation.leading > 0) run_ = std::min(run_, ceilPowerOfTwo(operation.leading));
  }

  kir::Body write() {
    work_ = allocate("work", MemoryType::Local, {element_, held_}, body_);
    if (threads_ > 1) received_ = allocate("received", MemoryType::Local, {element_, held_}, body_);
    if (threads_ > lanes_.count) {
      const int64_t row = live() * threads_;
      exchanged_ =
          allocate("exchanged", MemoryType::Shared, {row_.index * row, row_.count * row}, body_);
    }
    if (rankIn(own_).count != held_) forEach(held_, {set(work_, identity())});
    kir::append(body_, kir::nestedIn(own_, {set(work_.at(rankIn(own_).index), get(elements))}));
    for (int64_t merged = 2; merged <= held_ * threads_; merged *= 2) {
      const int64_t half = std::min(merged / 2, run_);
      step(merged / 2 | (half - 1));
      for (int64_t distance = half / 2; distance > 0; distance /= 2) step(distance);
    }
    deliver();
    return kir::nestedIn(others, std::move(body_));
  }

 private:
  // Of a thread's elements, once it has merged its own.
  int64_t live() const { return std::min(held_, run_); }

  void forEach(int64_t count, kir::Body body) {
    body_.push_back({kir::For{element_, count, ParallelType::Unroll, std::move(body)}});
  }

  // The lesser and the greater.
  static std::pair<Tuple, Tuple> ordered(const Tuple& a, const Tuple& b) {
    if (a.size() == 1 && a[0]->dtype == DataType::Int32)
      return {{kir::apply(Opcode::Minimum, {a[0], b[0]})},
              {kir::apply(Opcode::Maximum, {a[0], b[0]})}};
    const kir::Value swaps = precedes(b, a);
    return {select(swaps, b, a), select(swaps, a, b)};
  }

  static kir::Value precedes(const Tuple& a, const Tuple& b) {
    kir::Value less = kir::apply(Opcode::Lt, {a.back(), b.back()});
    for (size_t i = a.size() - 1; i-- > 0;) {
      less = kir::apply(Opcode::Where, {kir::apply(Opcode::Eq, {a[i], b[i]}), less,
                                        kir::apply(Opcode::Lt, {a[i], b[i]})});
    }
    return less;
  }

  static Tuple select(const kir::Value& condition, Tuple a, const Tuple& b) {
    for (size_t i = 0; i < a.size(); ++i) a[i] = kir::apply(Opcode::Where, {condition, a[i], b[i]});
    return a;
  }

  // Each position meets the one that is its own xor `mask`, and the lower takes the lesser tuple.
  void step(int64_t mask) {
    const auto top = static_cast<int64_t>(std::bit_floor<uint64_t>(mask));
    if (mask < held_) {
      const Expr lower = floorDiv(element_, top) * 2 * top + floorMod(element_, top);
      const Expr upper =
          floorDiv(element_, top) * 2 * top + top + flipped(floorMod(element_, top), mask - top);
      const auto [less, more] = ordered(get(work_.at(lower)), get(work_.at(upper)));
      kir::Stmt both = set(work_.at(lower), less);
      kir::Assign& assignment = std::get<kir::Assign>(both.node);
      for (size_t i = 0; i < more.size(); ++i) {
        assignment.targets.push_back({work_.buffers[i], upper});
        assignment.values.push_back(more[i]);
      }
      return forEach(held_ / 2, {std::move(both)});
    }
    receive(mask / held_, flipped(element_, mask % held_));
    const Guard is_lower = {lessThan(floorMod(thread_, 2 * top / held_), top / held_)};
    const Tuple own = get(work_);
    const Tuple other = get(received_);
    const auto [less, more] = ordered(own, other);
    // One comparison and one choice, unless an instruction picks either extreme.
    const kir::Value takes =
        kir::apply(Opcode::Eq,
                   {precedes(other, own), kir::choose(is_lower, kir::constant(true, DataType::Bool),
                                                      kir::constant(false, DataType::Bool))});
    const bool has_extremes = less[0]->opcode == Opcode::Minimum;
    forEach(live(),
            {set(work_, has_extremes ? choose(is_lower, less, more) : select(takes, other, own))});
  }

  // Element `theirs` of the thread that is this one xor `mask`.
  void receive(int64_t mask, const Expr& theirs) {
    if (mask < lanes_.count) {
      kir::Body shuffles;
      for (size_t i = 0; i < work_.buffers.size(); ++i) {
        shuffles.push_back({kir::Shuffle{{received_.buffers[i], element_},
                                         {work_.buffers[i], theirs},
                                         static_cast<int>(mask * lanes_.stride)}});
      }
      return forEach(live(), std::move(shuffles));
    }
    const Expr& row = exchanged_.index;
    forEach(live(), {set(exchanged_.at(row + element_ * threads_ + thread_), get(work_))});
    forEach(live(),
            {set(received_, get(exchanged_.at(row + theirs * threads_ + flipped(thread_, mask))))});
  }

  void deliver() {
    const Indexer indexer(frame, operation, Indexer::Extent::Everything);
    const Expr position = indexer.index(coordinate(operation.along));
    Place result = work_.at(position);
    if (threads_ > 1) {
      // A gap after each line of banks spreads the threads' runs over them.
      const int64_t line = 128 / sizeOf(operation.outputs[0]->dtype());
      const auto spread = [&](const Expr& rank) {
        const Expr at = row_.index * run_ + rank;
        return at + floorDiv(at, line);
      };
      const Expr count = row_.count * run_;
      result = allocate("sorted", MemoryType::Shared,
                        {spread(position), count + floorDiv(count, line)}, body_);
      Guard is_live;
      if (run_ < held_ * threads_) is_live = {lessThan(thread_, ceilDiv(run_, held_))};
      forEach(
          live(),
          {kir::guarded(is_live, set(result.at(spread(thread_ * live() + element_)), get(work_)))});
    }
    Guard is_leading;
    if (operation.leading > 0) is_leading = {lessThan(position, operation.leading)};
    kir::append(
        body_,
        kir::nestedIn(own_, {kir::guarded(indexer.guard(),
                                          set(elements, choose(is_leading, get(result, is_leading),
                                                               identity())))}));
  }

  const Expr element_ = Expr::symbol("e", Expr::Role::Index);
  Loops own_;  // over a thread's elements of one row
  int64_t held_ = 1;
  int64_t threads_ = 1;
  int64_t run_ = 1;  // how many of the row end up in order
  Expr thread_ = 0;
  Lanes lanes_;
  Rank row_;  // among those of the block
  Place work_;
  Place received_;
  Place exchanged_;
  kir::Body body_;
};

}  // namespace

void writeSort(const Frame& frame, const Operation& operation, OperationCode& code) {
  code.combination[frame.storage.accumulatorDepth(&operation)] =
      SortWriter(frame, operation).write();
}

}  // namespace fusewright
