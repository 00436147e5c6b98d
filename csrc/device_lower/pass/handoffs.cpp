#include "device_lower/pass/handoffs.h"

#include <algorithm>
#include <bit>
#include <map>

#include "base/error.h"
#include "device_lower/pass/pipelines.h"
#include "kernel_ir/roles.h"
#include "kernel_ir/traversal.h"
#include "symbolic/facts.h"

namespace fusewright {
namespace {

// One role's side of a channel: the statements of a list from `first` to `last`.
struct ChannelEnd {
  kir::RoleSet role = 0;
  size_t first = 0;
  size_t last = 0;
  bool is_group_mma = false;  // all that reads is, so one lane can speak for its warp

  bool operator==(const ChannelEnd&) const = default;
};

// Buffers that change hands together.
struct Channel {
  std::vector<kir::BufferId> buffers;
  ChannelEnd writer;
  ChannelEnd reader;
  int64_t slots = 1;
  int64_t bulk_copies = 0;  // into one slot
};

// A role's place in a channel. It counts to twice the slots, since an mbarrier's phases alternate.
struct Cursor {
  kir::Access counter;
  int64_t slots;
  Expr count;

  Expr slot(int64_t back = 0) const { return floorMod(count + back * (slots - 1), slots); }
  Expr parity() const { return floorDiv(count, slots); }
};

class HandoffWriter {
 public:
  explicit HandoffWriter(kir::Kernel& kernel) : kernel_(kernel), readers_(kernel.buffers.size()) {
    kir::forEachStmt(kernel.body, [&](const kir::Stmt& stmt) {
      for (const kir::Effect& effect : kir::effectsOf(stmt))
        readers_[effect.access.buffer] |= effect.writes ? 0 : kir::rolesOf(kernel, stmt);
    });
  }

  void run() {
    kir::Body unused;
    rewrite(kernel_.body, nullptr, unused);
    if (set_up_.empty()) return;
    set_up_.push_back({kir::Sync{.reason = "the mbarriers are set up before any role uses them",
                                 .roles = kernel_.allRoles()}});
    kernel_.body.insert(kernel_.body.begin(), set_up_.begin(), set_up_.end());
  }

 private:
  // What goes ahead of each statement of a list, and what follows it.
  struct Edits {
    std::map<size_t, kir::Body> before;
    std::map<size_t, kir::Body> after;
  };

  bool changesHands(kir::BufferId id) const {
    const kir::Buffer& buffer = kernel_.buffers[id];
    if (buffer.memory != MemoryType::Shared) return false;
    const bool does = (readers_[id] & ~buffer.roles) != 0;
    if (does && !std::has_single_bit(readers_[id]))
      throw ScheduleError(str(describe(buffer), " is written by ", kir::describeRoles(buffer.roles),
                              " and read by ", kir::describeRoles(readers_[id]),
                              "; only one other role may read it, so give each a copy"));
    if (!does && buffer.stages > 0 && buffer.roles != kir::kMainRole)
      throw ScheduleError(describe(buffer) +
                          " is fetched ahead for its own role, which only role 0 can do; let "
                          "another role read it, or make it a plain copy");
    return does;
  }

  Channel channelOf(const kir::Body& body, kir::BufferId id) const {
    const kir::Buffer& buffer = kernel_.buffers[id];
    Channel channel{.buffers = {id}, .slots = std::max<int64_t>(buffer.stages, 1)};
    for (size_t i = 0; i < body.size(); ++i) {
      for (const bool writes : {true, false}) {
        if (!kir::hasEffect(body[i], [&](const kir::Effect& effect) {
              return effect.access.buffer == id && effect.writes == writes;
            }))
          continue;
        ChannelEnd& end = writes ? channel.writer : channel.reader;
        end = {writes ? buffer.roles : readers_[id], end.role == 0 ? i : end.first, i};
        if (writes) channel.bulk_copies += bulkCopiesIn({body[i]});
      }
    }
    channel.reader.is_group_mma = !isUsedOutsideProducts(
        id, {body.begin() + static_cast<ptrdiff_t>(channel.reader.first), body.end()});
    if (channel.writer.last >= channel.reader.first)
      throw ScheduleError(describe(buffer) +
                          " passes to another role, so it must be whole before it is read; leave "
                          "out computeWith, and keep a recurrence's state in one role");
    return channel;
  }

  // Those that the same statements read share their mbarriers.
  std::vector<Channel> channelsIn(const kir::Body& body) const {
    std::vector<Channel> channels;
    for (const kir::Stmt& stmt : body) {
      const auto* allocate = stmt.as<kir::Allocate>();
      if (allocate == nullptr || !changesHands(allocate->buffer)) continue;
      const Channel own = channelOf(body, allocate->buffer);
      const auto alike = std::ranges::find_if(channels, [&](const Channel& each) {
        return each.reader == own.reader && each.writer.role == own.writer.role &&
               each.slots == own.slots && (each.bulk_copies > 0) == (own.bulk_copies > 0);
      });
      if (alike == channels.end()) {
        channels.push_back(own);
        continue;
      }
      alike->buffers.push_back(allocate->buffer);
      alike->writer.first = std::min(alike->writer.first, own.writer.first);
      alike->writer.last = std::max(alike->writer.last, own.writer.last);
      alike->bulk_copies += own.bulk_copies;
    }
    return channels;
  }

  int64_t arrivalsOf(const ChannelEnd& end) const {
    return kernel_.roles[std::countr_zero(end.role)].warps * (end.is_group_mma ? 1 : kWarpSize);
  }

  kir::BufferId addSignals(const std::string& name, int64_t slots, int64_t arrivals) {
    const kir::BufferId id = addMbarriers(kernel_, name, slots);
    set_up_.insert(set_up_.end(), {{kir::Allocate{id}}, {kir::Mbarrier{{id}, arrivals}}});
    return id;
  }

  Cursor addCursor(const std::string& name, const ChannelEnd& end, int64_t slots) {
    const kir::Access counter{kernel_.addBuffer(
        {.name = name, .dtype = DataType::Int32, .elements = 1, .is_scratch = true})};
    kernel_.buffers[counter.buffer].roles = end.role;
    set_up_.push_back({kir::Allocate{counter.buffer}});
    set_up_.push_back(kir::assign(counter, kir::constant(int64_t{0}, DataType::Int32)));
    return {counter, slots};
  }

  void readCount(Cursor& cursor, kir::Body& body) {
    cursor.count = Expr::symbol(str("turn", turns_++), Expr::Role::Index);
    body.push_back({kir::UniformIndex{cursor.count, cursor.counter, 2 * cursor.slots - 1}});
  }

  void takeTurn(Cursor& cursor, kir::Body& body) {
    readCount(cursor, body);
    const kir::Value next = kir::choose({lessThan(cursor.count, 2 * cursor.slots - 1)},
                                        kir::indexValue(cursor.count + 1), kir::indexValue(0));
    body.push_back(kir::assign(cursor.counter, kir::cast(next, DataType::Int32)));
  }

  static kir::Stmt arrival(const ChannelEnd& end, kir::BufferId signals, const Expr& slot) {
    return {kir::Mbarrier{
        .at = {signals, slot}, .arrives = true, .by_warp = end.is_group_mma, .roles = end.role}};
  }

  // Points the accesses of both ends at their slots, and the bulk copies at their mbarrier.
  void address(kir::Body& body, const Channel& channel, const std::array<Cursor, 2>& cursors,
               kir::BufferId full) {
    for (const kir::BufferId id : channel.buffers) {
      kir::Buffer& buffer = kernel_.buffers[id];
      buffer.stages = channel.slots;
      const Expr slot_size = makeRoomForSlots(buffer);
      buffer.stages = 0;  // nothing is left to prefetch
      buffer.note = str(channel.slots > 1 ? str(channel.slots, " slots, ") : "", "from ",
                        kir::describeRoles(channel.writer.role), " to ",
                        kir::describeRoles(channel.reader.role));
      for (size_t i = channel.writer.first; i <= channel.reader.last; ++i) {
        const Expr slot = cursors.at(i < channel.reader.first ? 0 : 1).slot();
        kir::Body one = {std::move(body[i])};
        redirect(one, id, id, slot * slot_size);
        if (writesTo(one[0], id)) signalAt(one, {full, slot});
        body[i] = std::move(one[0]);
      }
    }
  }

  static void noteTurn(kir::Body& body, kir::BufferId full, const Expr& turn) {
    kir::forEach<kir::BulkCopy>(body, [&](kir::BulkCopy& copy) {
      if (copy.signal && copy.signal->buffer == full) copy.turn = turn;
    });
  }

  void connect(kir::Body& body, Channel channel, const kir::For* loop, bool repeats, Edits& edits,
               kir::Body& after_loop) {
    const std::string name = kernel_.buffers[channel.buffers[0]].name;
    const auto& [buffers, writer, reader, slots, bulk_copies] = channel;
    if (!repeats) channel.slots = 1;
    const kir::BufferId full =
        addSignals(name + "_full", slots, bulk_copies > 0 ? bulk_copies : arrivalsOf(writer));
    std::array<Cursor, 2> cursors = {Cursor{{}, slots}, Cursor{{}, slots}};
    auto& [filled, used] = cursors;
    kir::BufferId empty = 0;
    if (repeats) {
      empty = addSignals(name + "_empty", slots, arrivalsOf(reader));
      cursors = {addCursor(name + "_filled", writer, slots),
                 addCursor(name + "_used", reader, slots)};
      takeTurn(filled, edits.before[writer.first]);
      takeTurn(used, edits.before[reader.first]);
      // A fresh mbarrier reports the phase before its first as over, so the slots start empty.
      edits.before[writer.first].push_back({kir::Mbarrier{.at = {empty, filled.slot()},
                                                          .parity = 1 - filled.parity(),
                                                          .by_issuer = bulk_copies > 0,
                                                          .roles = writer.role}});
    }
    address(body, channel, cursors, full);
    if (loop != nullptr && loops_around_ == 1) noteTurn(body, full, filled.count);
    if (bulk_copies == 0) edits.after[writer.last].push_back(arrival(writer, full, filled.slot()));
    edits.before[reader.first].push_back(
        {kir::Mbarrier{.at = {full, used.slot()}, .parity = used.parity(), .roles = reader.role}});
    if (!repeats) return;

    // Products that run on into the next iteration hold their slot until then.
    if (loop == nullptr || slots == 1 ||
        !letProductsOverlap(body, body[reader.last], buffers, after_loop))
      return edits.after[reader.last].push_back(arrival(reader, empty, used.slot()));
    edits.after[reader.last].push_back(
        kir::guarded({atMost(1, loop->index)}, arrival(reader, empty, used.slot(1))));
    readCount(used, after_loop);
    after_loop.push_back(kir::guarded(Facts().simplify(Guard{atMost(1, loop->extent)}),
                                      arrival(reader, empty, used.slot(1))));
  }

  // `loop` is the one whose body this is, unless that is trivial.
  void rewrite(kir::Body& body, const kir::For* loop, kir::Body& after_loop) {
    Edits edits;
    for (Channel& channel : channelsIn(body))
      connect(body, std::move(channel), loop, loops_around_ > 0, edits, after_loop);
    kir::Body result;
    for (size_t i = 0; i < body.size(); ++i) {
      kir::Body after;
      if (auto* inner = body[i].as<kir::For>()) {
        const int added = inner->isTrivial() ? 0 : 1;
        loops_around_ += added;
        rewrite(inner->body, added > 0 ? inner : nullptr, after);
        loops_around_ -= added;
      }
      kir::append(result, std::move(edits.before[i]));
      result.push_back(std::move(body[i]));
      kir::append(result, std::move(after));
      kir::append(result, std::move(edits.after[i]));
    }
    body = std::move(result);
  }

  kir::Kernel& kernel_;
  std::vector<kir::RoleSet> readers_;  // by buffer
  kir::Body set_up_;
  int turns_ = 0;
  int loops_around_ = 0;  // that are not trivial
};

}  // namespace

void insertHandoffs(kir::Kernel& kernel, PassContext& /*context*/) {
  if (!kernel.roles.empty()) HandoffWriter(kernel).run();
}

}  // namespace fusewright
