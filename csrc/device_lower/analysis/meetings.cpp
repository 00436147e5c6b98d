#include "device_lower/analysis/meetings.h"

#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <limits>

namespace fusewright {
namespace {

constexpr int64_t kMostTouchesOfSite = 1 << 16;
constexpr int64_t kSampledIterations = 2;

// A guest has not been given its host's offset yet.
Expr distanceOf(const Outline& outline, const Hazard& hazard) {
  const auto offsetOf = [&](size_t site) {
    const kir::BufferId host = outline.kernel.hostOf(outline.sites[site].access.buffer);
    return outline.kernel.buffers[host].offset.value_or(0);
  };
  return offsetOf(hazard.later) - offsetOf(hazard.earlier);
}

// The launch indices and the loop indices around a site, and the gathered indices that its guard
// bounds, each with its extent.
std::vector<std::pair<Expr, Expr>> indicesAround(const Outline& outline, const Site& site) {
  std::vector<std::pair<Expr, Expr>> indices;
  for (const ParallelType type : kLaunchTypes)
    indices.emplace_back(kir::launchIndex(type), outline.kernel.launch[type]);
  for (size_t scope = site.scope; scope != 0; scope = outline.scopes[scope].parent) {
    if (const std::optional<Expr>& index = outline.scopes[scope].index)
      indices.emplace_back(*index, outline.scopes[scope].extent);
  }
  for (const Expr& index : symbolsOf(site.access.index)) {
    const auto bounds = [&](const Condition& each) {
      return !each.is_equality && !(each.slack + index).varies();
    };
    const auto bound = std::ranges::find_if(site.guard, bounds);
    if (index.varies() && bound != site.guard.end() &&
        std::ranges::count(indices, index, &std::pair<Expr, Expr>::first) == 0)
      indices.emplace_back(index, bound->slack + index + 1);
  }
  return indices;
}

std::vector<Expr> exprsOfSite(const Site& site) {
  std::vector<Expr> exprs = {site.access.index};
  for (const Condition& condition : site.guard) exprs.push_back(condition.slack);
  for (const Guard& guard : site.unless) {
    for (const Condition& condition : guard) exprs.push_back(condition.slack);
  }
  return exprs;
}

bool mentions(const Site& site, const Expr& index) {
  return std::ranges::any_of(exprsOfSite(site),
                             [&](const Expr& each) { return each.contains(index); });
}

// Whether two threads that differ in this index are the ones that the hazard is about.
bool tellsThreadsApart(const Hazard& hazard, const Expr& index) {
  return std::ranges::any_of(kLaunchTypes, [&](ParallelType type) {
    return index == kir::launchIndex(type) &&
           (isThread(type) || hazard.reach != kir::SyncScope::Block);
  });
}

}  // namespace

// Every value of the indices that one site depends on. A condition that cannot be evaluated is
// taken to let the access happen.
class MeetingSearch::Sweep {
 public:
  Sweep(const Outline& outline, const Hazard& hazard, const Site& site, Bindings known,
        bool is_sample)
      : site_(site), at_(std::move(known)) {
    for (const auto& [index, extent] : indicesAround(outline, site)) {
      const bool is_thread = tellsThreadsApart(hazard, index);
      const bool is_used = mentions(site, index);
      const std::optional<int64_t> count = tryEvaluate(extent, at_);
      if (is_used && count) {
        ranges_.push_back(
            {index, is_sample && !is_thread ? std::min(*count, kSampledIterations) : *count, true});
      } else if (is_thread || count == 0) {
        // Two threads stand for any number that do the same.
        ranges_.push_back({index, std::min<int64_t>(count.value_or(2), 2), false});
      }
    }
  }

  int64_t touches() const {
    int64_t count = 1;
    for (const Range& range : ranges_)
      count = std::min(count * std::clamp<int64_t>(range.count, 0, kMostTouchesOfSite + 1),
                       kMostTouchesOfSite + 1);
    return count;
  }

  bool covers(const Expr& index) const {
    return std::ranges::any_of(
        ranges_, [&](const Range& each) { return each.is_bound && each.index == index; });
  }
  // 0 for an index that it does not run over.
  int64_t valueOf(const Expr& index) const {
    const auto range = std::ranges::find(ranges_, index, &Range::index);
    return range == ranges_.end() ? 0 : range->value;
  }

  // Until `visit` gives false. False if an address could not be evaluated.
  template <class Visit>
  bool run(const Visit& visit) {
    for (int64_t number = 0, count = touches(); number < count; ++number) {
      int64_t rest = number;
      for (Range& range : ranges_) {
        range.value = rest % range.count;
        rest /= range.count;
        if (range.is_bound) at_[range.index] = range.value;
      }
      if (isExcluded()) continue;
      const std::optional<int64_t> element = tryEvaluate(site_.access.index, at_);
      if (!element) return false;
      Meeting::Touch touch{*element};
      for (const ParallelType type : kLaunchTypes)
        touch.thread[type] = valueOf(kir::launchIndex(type));
      if (!visit(touch)) break;
    }
    return true;
  }

 private:
  struct Range {
    Expr index;
    int64_t count;
    bool is_bound;
    int64_t value = 0;
  };

  bool isExcluded() const {
    const auto isKnownTo = [&](bool hold) {
      return [this, hold](const Condition& condition) {
        const std::optional<int64_t> slack = tryEvaluate(condition.slack, at_);
        return slack && condition.holdsAt(*slack) == hold;
      };
    };
    return std::ranges::any_of(site_.guard, isKnownTo(false)) ||
           std::ranges::any_of(site_.unless, [&](const Guard& guard) {
             return std::ranges::all_of(guard, isKnownTo(true));
           });
  }

  const Site& site_;
  Bindings at_;
  std::vector<Range> ranges_;
};

bool MeetingSearch::search(const Hazard& hazard, const Bindings& known, bool is_sample,
                           std::optional<Meeting>& found) {
  const Site& earlier = outline_.sites[hazard.earlier];
  const Site& later = outline_.sites[hazard.later];
  const kir::Buffer& first = outline_.kernel.buffers[earlier.access.buffer];
  const kir::Buffer& second = outline_.kernel.buffers[later.access.buffer];
  if (first.memory == MemoryType::Shared && (first.crosses_blocks || second.crosses_blocks))
    return false;
  const std::optional<int64_t> distance =
      is_sample ? 0 : tryEvaluate(distanceOf(outline_, hazard), known);
  Sweep before(outline_, hazard, earlier, known, is_sample);
  Sweep after(outline_, hazard, later, known, is_sample);
  if (!distance || std::max(before.touches(), after.touches()) > kMostTouchesOfSite) return false;
  steps_left_ -= 1 + before.touches() + after.touches();
  if (steps_left_ < 0) return false;

  // A copy that is in flight may land in any iteration.
  const bool is_timed = first.stages == 0 && second.stages == 0;
  const Scope& loop = outline_.scopes[hazard.scope];
  const std::optional<Expr> turn = is_timed && hazard.crosses_back_edge ? loop.index : std::nullopt;
  const int64_t last_turn =
      tryEvaluate(loop.extent - 1, known).value_or(std::numeric_limits<int64_t>::max());
  // Both are in the same block, and in the same iteration of the loops around the hazard.
  std::vector<Expr> common;
  for (const ParallelType type : kBlockTypes) {
    if (hazard.reach == kir::SyncScope::Block) common.push_back(kir::launchIndex(type));
  }
  for (size_t scope = turn ? loop.parent : hazard.scope; is_timed && scope != 0;
       scope = outline_.scopes[scope].parent)
    common.push_back(outline_.scopes[scope].index.value_or(0));
  std::erase_if(common,
                [&](const Expr& index) { return !before.covers(index) || !after.covers(index); });

  const int64_t granule = std::min(sizeOf(first.dtype), sizeOf(second.dtype));
  const auto placesOf = [&](const Sweep& sweep, const Site& site, int64_t element, int64_t start) {
    const kir::Buffer& buffer = outline_.kernel.buffers[site.access.buffer];
    std::vector<Shape> places;
    for (int64_t byte = 0; byte < site.access.width * sizeOf(buffer.dtype); byte += granule) {
      Shape& place =
          places.emplace_back(1, start + buffer.swizzled(element * sizeOf(buffer.dtype) + byte));
      for (const Expr& index : common) place.push_back(sweep.valueOf(index));
    }
    return places;
  };
  const auto differ = [&](const Meeting::Touch& a, const Meeting::Touch& b) {
    return std::ranges::any_of(kLaunchTypes, [&](ParallelType type) {
      return a.thread[type] != b.thread[type] && tellsThreadsApart(hazard, kir::launchIndex(type));
    });
  };
  absl::flat_hash_map<Shape, std::vector<std::pair<Meeting::Touch, int64_t>>> touched;
  const auto record = [&](const Meeting::Touch& touch) {
    for (Shape& place : placesOf(before, earlier, touch.element, 0))
      touched[std::move(place)].emplace_back(touch, turn ? before.valueOf(*turn) : -1);
    return true;
  };
  const auto lookUp = [&](const Meeting::Touch& touch) {
    const int64_t now = !turn ? 0 : after.covers(*turn) ? after.valueOf(*turn) : last_turn;
    for (const Shape& place : placesOf(after, later, touch.element, *distance)) {
      for (const auto& [other, then] : touched[place]) {
        if (then < now && differ(other, touch) && !found) found = {other, touch};
        --steps_left_;
      }
    }
    return !found && steps_left_ >= 0;
  };
  return before.run(record) && after.run(lookUp) && steps_left_ >= 0;
}

bool MeetingSearch::rulesOut(const Hazard& hazard, const Bindings& known) {
  std::optional<Meeting> found;
  return search(hazard, known, /*is_sample=*/false, found) && !found;
}

std::optional<Meeting> MeetingSearch::exampleOf(const Hazard& hazard, const Bindings& known) {
  std::optional<Meeting> found;
  search(hazard, known, /*is_sample=*/true, found);
  return found;
}

std::vector<Expr> MeetingSearch::symbolsDeciding(const Hazard& hazard) const {
  std::vector<Expr> exprs = {distanceOf(outline_, hazard)};
  if (hazard.crosses_back_edge) exprs.push_back(outline_.scopes[hazard.scope].extent);
  for (const size_t id : {hazard.earlier, hazard.later}) {
    const Site& site = outline_.sites[id];
    std::ranges::copy(exprsOfSite(site), std::back_inserter(exprs));
    for (const auto& [index, extent] : indicesAround(outline_, site)) {
      if (mentions(site, index) || tellsThreadsApart(hazard, index)) exprs.push_back(extent);
    }
  }
  std::vector<Expr> symbols;
  for (const Expr& expr : exprs) {
    for (const Expr& symbol : symbolsOf(expr)) {
      if (!symbol.varies() && std::ranges::count(symbols, symbol) == 0) symbols.push_back(symbol);
    }
  }
  return symbols;
}

}  // namespace fusewright
