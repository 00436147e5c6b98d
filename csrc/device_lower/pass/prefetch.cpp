#include "device_lower/pass/prefetch.h"

#include <algorithm>
#include <functional>
#include <iterator>

#include "base/text.h"

namespace fusewright {
namespace {

// The statements that fill one buffer.
struct Fetch {
  kir::BufferId buffer;
  kir::Body body;
};

bool writesTo(const kir::Stmt& stmt, kir::BufferId buffer) {
  return kir::hasEffect(stmt, [&](const kir::Effect& effect) {
    return effect.writes && effect.access.buffer == buffer;
  });
}

void forEachAssign(kir::Body& body, const std::function<void(kir::Assign&)>& visit) {
  kir::forEachBody(body, [&](kir::Body& list) {
    for (kir::Stmt& stmt : list) {
      if (auto* assignment = stmt.as<kir::Assign>()) visit(*assignment);
    }
  });
}

void redirect(kir::Body& body, kir::BufferId from, kir::BufferId to, const Expr& distance) {
  forEachAssign(body, [&](kir::Assign& assignment) {
    assignment = kir::rewriteAccesses(assignment, [&](kir::Access access) {
      if (access.buffer != from) return access;
      access.buffer = to;
      access.index = access.index + distance;
      return access;
    });
  });
}

// What `body` does in another iteration of `loop`, if there is such an iteration.
kir::Stmt inIteration(kir::Body body, const kir::For& loop, const Expr& iteration) {
  kir::substitute(body, {{loop.index, iteration}});
  return {kir::If{{lessThan(iteration, loop.extent)}, std::move(body)}};
}

class Prefetcher {
 public:
  explicit Prefetcher(kir::Kernel& kernel) : kernel_(kernel) {}

  void pipelineLoops(kir::Body& body) {
    kir::Body result;
    for (kir::Stmt& stmt : body) {
      if (auto* loop = stmt.as<kir::For>(); loop != nullptr && !loop->isTrivial())
        pipeline(*loop, result);
      result.push_back(std::move(stmt));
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

 private:
  // Only a lone copy qualifies: the pieces of a pad or a concatenation overwrite each other.
  bool makeAsync(kir::Body& body) const {
    constexpr int kNarrowestBytes = 4;
    std::vector<kir::Assign*> widest;
    forEachAssign(body, [&](kir::Assign& assignment) {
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

  // Appends to `before` what must run ahead of the loop.
  void pipeline(kir::For& loop, kir::Body& before) {
    std::vector<Fetch> fetches;
    extractFetches(loop.body, fetches);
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
    if (!in_shared.empty()) throughShared(in_shared, loop, before, head);
    loop.body.insert(loop.body.begin(), head.begin(), head.end());
  }

  void throughRegisters(const Fetch& fetch, const kir::For& loop, kir::Body& before,
                        kir::Body& head) {
    kir::Buffer twin = kernel_.buffers[fetch.buffer];
    twin.name += "_next";
    const kir::BufferId next = pipelined_.emplace_back(kernel_.addBuffer(twin));
    kir::Body ahead = fetch.body;
    redirect(ahead, fetch.buffer, next, 0);
    before.push_back({kir::Allocate{next}});
    before.push_back(inIteration(ahead, loop, 0));

    kir::Body take = fetch.body;
    forEachAssign(take, [&](kir::Assign& assignment) {
      const kir::Access target = assignment.targets[0];
      assignment = {{target}, {kir::load({next, target.index, target.width}, twin.dtype)}};
    });
    head.push_back({kir::Allocate{fetch.buffer}});
    std::ranges::move(take, std::back_inserter(head));
    head.push_back(inIteration(ahead, loop, loop.index + 1));
  }

  void throughShared(std::vector<Fetch>& fetches, kir::For& loop, kir::Body& before,
                     kir::Body& head) {
    const Expr early = Expr::symbol(loop.index.name() + "_early", Expr::Role::Index);
    const auto stagesOf = [&](const Fetch& fetch) { return kernel_.buffers[fetch.buffer].stages; };
    kir::For prologue{early, stagesOf(std::ranges::max(fetches, {}, stagesOf)) - 1,
                      ParallelType::Unroll};
    for (Fetch& fetch : fetches) {
      kir::Buffer& buffer = kernel_.buffers[fetch.buffer];
      const Expr stage_size = roundUp(buffer.elements, kMaxVectorBytes / sizeOf(buffer.dtype));
      buffer.elements = stage_size * buffer.stages;
      makeAsync(fetch.body);
      const Expr stage = floorMod(loop.index, buffer.stages) * stage_size;
      redirect(fetch.body, fetch.buffer, fetch.buffer, stage);
      redirect(loop.body, fetch.buffer, fetch.buffer, stage);
      before.push_back({kir::Allocate{fetch.buffer}});
      Guard is_ahead;
      if (prologue.extent != buffer.stages - 1) addTo(is_ahead, lessThan(early, buffer.stages - 1));
      prologue.body.push_back(kir::guarded(is_ahead, inIteration(fetch.body, loop, early)));
      head.push_back(inIteration(fetch.body, loop, loop.index + buffer.stages - 1));
    }
    const kir::AwaitCopies wait{stagesOf(std::ranges::min(fetches, {}, stagesOf)) - 1};
    prologue.body.push_back({wait});
    before.push_back({std::move(prologue)});
    head.push_back({wait});
  }

  kir::Kernel& kernel_;
  std::vector<kir::BufferId> pipelined_;
};

}  // namespace

void prefetch(kir::Kernel& kernel, PassContext& /*context*/) {
  if (std::ranges::none_of(kernel.buffers,
                           [](const kir::Buffer& buffer) { return buffer.stages > 0; }))
    return;
  Prefetcher prefetcher(kernel);
  kir::forEachBody(kernel.body, [&](kir::Body& body) { prefetcher.pipelineLoops(body); });
  kir::forEachBody(kernel.body, [&](kir::Body& body) { prefetcher.awaitPlainCopies(body); });
}

}  // namespace fusewright
