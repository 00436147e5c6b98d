#include "device_lower/pass/prefetch.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "device_lower/pass/pipelines.h"
#include "kernel_ir/traversal.h"

namespace fusewright {
namespace {

// The statements that fill one buffer.
struct Fetch {
  kir::BufferId buffer;
  kir::Body body;
};

// What `body` does in another iteration of `loop`, if there is such an iteration.
kir::Stmt inIteration(kir::Body body, const kir::For& loop, const Expr& iteration) {
  kir::substitute(body, {{loop.index, iteration}});
  return {kir::If{{lessThan(iteration, loop.extent)}, std::move(body)}};
}

// Outside all loops, mbarriers are set up once, and their bytes serve nothing else afterwards.
// Ending them there would only cost a barrier.
void dropLastInvalidations(kir::Body& body) {
  std::erase_if(body, [](const kir::Stmt& stmt) {
    return stmt.as<kir::Mbarrier>() != nullptr && stmt.as<kir::Mbarrier>()->invalidates;
  });
  for (kir::Stmt& stmt : body) {
    if (auto* loop = stmt.as<kir::For>(); loop != nullptr && loop->isTrivial())
      dropLastInvalidations(loop->body);
  }
}

class Prefetcher {
 public:
  explicit Prefetcher(kir::Kernel& kernel) : kernel_(kernel) {}

  void pipelineLoops(kir::Body& body) {
    kir::Body result;
    for (kir::Stmt& stmt : body) {
      kir::Body after;
      if (auto* loop = stmt.as<kir::For>(); loop != nullptr && !loop->isTrivial())
        pipeline(*loop, result, after);
      result.push_back(std::move(stmt));
      result.insert(result.end(), after.begin(), after.end());
    }
    body = std::move(result);
  }

  // For the buffers that no loop has taken. Neighbouring copies share one wait.
  void awaitPlainCopies(kir::Body& body) const {
    std::vector<kir::BufferId> buffers;
    kir::Body result;
    bool is_in_flight = false;
    for (kir::Stmt& stmt : body) {
      if (const auto* allocate = stmt.as<kir::Allocate>()) {
        const kir::Buffer& buffer = kernel_.buffers[allocate->buffer];
        if (buffer.stages > 0 && buffer.memory == MemoryType::Shared &&
            std::ranges::count(pipelined_, allocate->buffer) == 0)
          buffers.push_back(allocate->buffer);
        result.push_back(std::move(stmt));
        continue;
      }
      kir::Body one = {std::move(stmt)};
      const bool is_copy =
          std::ranges::any_of(buffers, [&](kir::BufferId id) { return writesTo(one[0], id); }) &&
          makeAsync(one);
      if (is_in_flight && !is_copy) result.push_back({kir::AwaitCopies{}});
      is_in_flight = is_copy;
      result.push_back(std::move(one[0]));
    }
    if (is_in_flight) result.push_back({kir::AwaitCopies{}});
    body = std::move(result);
  }

  // For the bulk copies that no loop has taken. Each buffer has an mbarrier, and is awaited at
  // once.
  void awaitPlainBulkCopies(kir::Body& body) {
    std::vector<kir::BufferId> buffers;
    kir::Body result;
    for (kir::Stmt& stmt : body) {
      const auto* allocate = stmt.as<kir::Allocate>();
      if (allocate != nullptr && kernel_.buffers[allocate->buffer].stages > 0 &&
          std::ranges::count(pipelined_, allocate->buffer) == 0)
        buffers.push_back(allocate->buffer);
      const auto filled =
          std::ranges::find_if(buffers, [&](kir::BufferId id) { return writesTo(stmt, id); });
      kir::Body copies = {std::move(stmt)};
      if (filled == buffers.end() || bulkCopiesIn(copies) == 0) {
        result.push_back(std::move(copies[0]));
        continue;
      }
      const kir::Access signal{
          addMbarriers(kernel_, kernel_.buffers[*filled].name + "_arrived", 1)};
      signalAt(copies, signal);
      setUp(signal.buffer, copies, result);
      result.push_back(std::move(copies[0]));
      result.push_back({kir::Mbarrier{.at = signal}});
      result.push_back({kir::Mbarrier{.at = signal, .invalidates = true}});
    }
    body = std::move(result);
  }

 private:
  // Only a lone copy qualifies: the pieces of a pad or a concatenation overwrite each other.
  bool makeAsync(kir::Body& body) const {
    constexpr int kNarrowestBytes = 4;
    std::vector<const kir::Assign*> fillings;
    kir::forEachStmt(body, [&](const kir::Stmt& stmt) {
      const auto* branch = stmt.as<kir::If>();
      if (branch != nullptr && branch->otherwise.size() == 1)
        fillings.push_back(branch->otherwise[0].as<kir::Assign>());
    });
    std::vector<kir::Assign*> widest;
    kir::forEach<kir::Assign>(body, [&](kir::Assign& assignment) {
      if (std::ranges::count(fillings, &assignment) > 0) return;
      if (!widest.empty() && assignment.targets[0].width > widest[0]->targets[0].width)
        widest.clear();
      if (widest.empty() || assignment.targets[0].width == widest[0]->targets[0].width)
        widest.push_back(&assignment);
    });
    if (widest.size() != 1) return false;
    const kir::ValueNode& source = *widest[0]->values[0];
    return widest[0]->is_async = source.kind == kir::ValueNode::Kind::Load &&
                                 source.guard.empty() && !source.access.is_unaligned &&
                                 kernel_.buffers[source.access.buffer].input &&
                                 source.access.width * sizeOf(source.dtype) >= kNarrowestBytes;
  }

  // Takes them out of the body, with their allocations.
  void extractFetches(kir::Body& body, std::vector<Fetch>& fetches) const {
    const size_t inherited = fetches.size();
    kir::Body rest;
    for (kir::Stmt& stmt : body) {
      if (const auto* allocate = stmt.as<kir::Allocate>();
          allocate != nullptr && kernel_.buffers[allocate->buffer].stages > 1 &&
          std::ranges::count(pipelined_, allocate->buffer) == 0) {
        fetches.push_back({allocate->buffer});
        continue;
      }
      const auto fetch =
          std::find_if(fetches.begin() + static_cast<ptrdiff_t>(inherited), fetches.end(),
                       [&](const Fetch& each) { return writesTo(stmt, each.buffer); });
      if (fetch != fetches.end()) {
        fetch->body.push_back(std::move(stmt));
        continue;
      }
      if (auto* loop = stmt.as<kir::For>(); loop != nullptr && loop->isTrivial())
        extractFetches(loop->body, fetches);
      rest.push_back(std::move(stmt));
    }
    body = std::move(rest);
  }

  void checkSources(const Fetch& fetch, const std::vector<Fetch>& all, const kir::For& loop) const {
    const auto isWrittenIn = [](const kir::Body& body, kir::BufferId id) {
      return std::ranges::any_of(body, [&](const kir::Stmt& stmt) { return writesTo(stmt, id); });
    };
    kir::forEachStmt(fetch.body, [&](const kir::Stmt& stmt) {
      for (const kir::Effect& effect : kir::effectsOf(stmt)) {
        const kir::BufferId source = effect.access.buffer;
        if (effect.writes || kernel_.buffers[source].input ||
            (!isWrittenIn(loop.body, source) && std::ranges::none_of(all, [&](const Fetch& each) {
              return isWrittenIn(each.body, source);
            })))
          continue;
        throw ScheduleError(str(describe(kernel_.buffers[fetch.buffer]),
                                " cannot be fetched ahead: it reads ",
                                describe(kernel_.buffers[source]),
                                ", which the kernel computes in the same loop; inline that less "
                                "deeply, or use a copy that cacheAfter makes of an input"));
      }
    });
  }

  // Appends to `before` and `after` what must run around the loop.
  void pipeline(kir::For& loop, kir::Body& before, kir::Body& after) {
    std::vector<Fetch> fetches;
    extractFetches(loop.body, fetches);
    for (const Fetch& fetch : fetches) checkSources(fetch, fetches, loop);
    kir::Body head;
    std::vector<Fetch> in_shared;
    for (Fetch& fetch : fetches) {
      pipelined_.push_back(fetch.buffer);
      if (kernel_.buffers[fetch.buffer].memory == MemoryType::Shared) {
        in_shared.push_back(std::move(fetch));
      } else {
        throughRegisters(fetch, loop, before, head);
      }
    }
    const auto bulk = std::ranges::stable_partition(
        in_shared, [](const Fetch& fetch) { return bulkCopiesIn(fetch.body) == 0; });
    std::vector<Fetch> in_bulk(bulk.begin(), bulk.end());
    in_shared.erase(bulk.begin(), bulk.end());
    if (!in_shared.empty()) throughShared(in_shared, loop, before, head);
    if (!in_bulk.empty()) throughCopyEngine(in_bulk, loop, before, head, after);
    loop.body.insert(loop.body.begin(), head.begin(), head.end());
  }

  void throughRegisters(const Fetch& fetch, const kir::For& loop, kir::Body& before,
                        kir::Body& head) {
    const kir::Buffer original = kernel_.buffers[fetch.buffer];
    const auto into = [&](kir::BufferId slot) {
      kir::Body body = fetch.body;
      redirect(body, fetch.buffer, slot, 0);
      return body;
    };
    head.push_back({kir::Allocate{fetch.buffer}});
    kir::BufferId last = fetch.buffer;
    const auto addStep = [&](kir::Body body, int64_t ahead) {
      if (ahead > 0) body = {inIteration(std::move(body), loop, loop.index + ahead)};
      kir::append(head, std::move(body));
    };
    for (int64_t ahead = 0; ahead < original.iterationsAhead(); ++ahead) {
      kir::Buffer twin = original;
      twin.name += ahead == 0 ? "_next" : str("_next", ahead + 1);
      const kir::BufferId next = pipelined_.emplace_back(kernel_.addBuffer(twin));
      before.push_back({kir::Allocate{next}});
      before.push_back(inIteration(into(next), loop, ahead));
      kir::Body take = into(last);
      kir::forEach<kir::Assign>(take, [&](kir::Assign& assignment) {
        const kir::Access target = assignment.targets[0];
        assignment = {{target}, {kir::load({next, target.index, target.width}, twin.dtype)}};
      });
      addStep(std::move(take), ahead);
      last = next;
    }
    addStep(into(last), original.iterationsAhead());
  }

  void giveStages(Fetch& fetch, kir::For& loop, kir::Body& before) {
    kir::Buffer& buffer = kernel_.buffers[fetch.buffer];
    const Expr stage = floorMod(loop.index, buffer.stages) * makeRoomForSlots(buffer);
    redirect(fetch.body, fetch.buffer, fetch.buffer, stage);
    redirect(loop.body, fetch.buffer, fetch.buffer, stage);
    before.push_back({kir::Allocate{fetch.buffer}});
  }

  static void setUp(kir::BufferId mbarriers, const kir::Body& copies, kir::Body& body) {
    body.push_back({kir::Allocate{mbarriers}});
    body.push_back({kir::Mbarrier{{mbarriers}, bulkCopiesIn(copies)}});
    body.push_back(
        {kir::Sync{.reason = "the mbarriers are set up before other threads wait at them"}});
  }

  // Each stage has an mbarrier. The next copies are issued last, so that a barrier is all that
  // stands between one iteration's products and the next's.
  void throughCopyEngine(std::vector<Fetch>& fetches, kir::For& loop, kir::Body& before,
                         kir::Body& head, kir::Body& after) {
    const kir::Buffer first = kernel_.buffers[fetches[0].buffer];
    const kir::BufferId mbarriers = addMbarriers(kernel_, first.name + "_arrived", first.stages);
    const kir::Access signal{mbarriers, floorMod(loop.index, first.stages)};
    kir::Body copies;
    std::vector<kir::BufferId> buffers;
    for (Fetch& fetch : fetches) {
      buffers.push_back(fetch.buffer);
      const kir::Buffer& buffer = kernel_.buffers[fetch.buffer];
      if (buffer.stages != first.stages || buffer.iterationsAhead() != first.iterationsAhead())
        throw ScheduleError(str(describe(first), " and ", describe(buffer),
                                " are copied in bulk in one loop, so they need as many stages as "
                                "each other, and one prefetch distance"));
      giveStages(fetch, loop, before);
      copies.insert(copies.end(), fetch.body.begin(), fetch.body.end());
    }
    signalAt(copies, signal);
    setUp(mbarriers, copies, before);
    const int64_t ahead = first.iterationsAhead();
    const Expr early = Expr::symbol(loop.index.name() + "_early", Expr::Role::Index);
    if (ahead == 0) {
      head.insert(head.end(), copies.begin(), copies.end());
    } else {
      before.push_back(
          {kir::For{early, ahead, ParallelType::Unroll, {inIteration(copies, loop, early)}}});
    }
    head.push_back(
        {kir::Mbarrier{.at = signal, .parity = floorMod(floorDiv(loop.index, first.stages), 2)}});
    if (!loop.body.empty()) letProductsOverlap(loop.body, loop.body.back(), buffers, after);
    after.push_back({kir::Mbarrier{.at = {mbarriers}, .invalidates = true}});
    if (ahead > 0) loop.body.push_back(inIteration(copies, loop, loop.index + ahead));
  }

  void throughShared(std::vector<Fetch>& fetches, kir::For& loop, kir::Body& before,
                     kir::Body& head) {
    const Expr early = Expr::symbol(loop.index.name() + "_early", Expr::Role::Index);
    const auto aheadOf = [&](const Fetch& fetch) {
      return kernel_.buffers[fetch.buffer].iterationsAhead();
    };
    kir::For prologue{early, aheadOf(std::ranges::max(fetches, {}, aheadOf)), ParallelType::Unroll};
    for (Fetch& fetch : fetches) {
      const int64_t ahead = aheadOf(fetch);
      makeAsync(fetch.body);
      giveStages(fetch, loop, before);
      Guard is_ahead;
      if (prologue.extent != ahead) addTo(is_ahead, lessThan(early, ahead));
      prologue.body.push_back(kir::guarded(is_ahead, inIteration(fetch.body, loop, early)));
      head.push_back(inIteration(fetch.body, loop, loop.index + ahead));
    }
    const kir::AwaitCopies wait{aheadOf(std::ranges::min(fetches, {}, aheadOf))};
    prologue.body.push_back({kir::AwaitCopies{wait.in_flight, /*ends_prologue=*/true}});
    if (prologue.extent != 0) before.push_back({std::move(prologue)});
    head.push_back({wait});
  }

  kir::Kernel& kernel_;
  std::vector<kir::BufferId> pipelined_;
};

}  // namespace

void prefetch(kir::Kernel& kernel, PassContext& context) {
  if (std::ranges::none_of(kernel.buffers,
                           [](const kir::Buffer& buffer) { return buffer.stages > 0; }))
    return;
  Prefetcher prefetcher(kernel);
  kir::forEachBody(kernel.body, [&](kir::Body& body) { prefetcher.pipelineLoops(body); });
  // A strategy counts on the refusal below: its costs are those of copies that overlap its work.
  if (context.is_by_hand)
    kir::forEachBody(kernel.body, [&](kir::Body& body) { prefetcher.awaitPlainBulkCopies(body); });
  dropLastInvalidations(kernel.body);
  kir::forEachBody(kernel.body, [&](kir::Body& body) { prefetcher.awaitPlainCopies(body); });
  kir::forEachStmt(kernel.body, [&](const kir::Stmt& stmt) {
    const auto* copy = stmt.as<kir::BulkCopy>();
    if (copy != nullptr && !copy->signal)
      throw ScheduleError(describe(kernel.buffers[copy->target.buffer]) +
                          " is copied in bulk, so it needs a loop of several iterations to be a "
                          "circular buffer in");
  });
}

}  // namespace fusewright
