#include "device_lower/analysis/skyline.h"

#include <algorithm>
#include <limits>

namespace fusewright {
namespace {

constexpr int64_t kNoFloor = std::numeric_limits<int64_t>::max();
// What an item costs in one decision, besides a step for each of its sections.
constexpr int64_t kStepsToWeigh = 30;

template <class T, class ItemOf>
std::vector<std::vector<T>> cutIntoRuns(const std::vector<T>& by_birth, const ItemOf& itemOf) {
  std::vector<std::vector<T>> runs;
  int64_t end = 0;
  for (const T& each : by_birth) {
    if (itemOf(each).begin >= end) runs.emplace_back();
    runs.back().push_back(each);
    end = std::max(end, itemOf(each).end);
  }
  return runs;
}

}  // namespace

std::vector<std::vector<size_t>> unlinkedRuns(const std::vector<LiveItem>& items,
                                              const std::vector<size_t>& by_birth) {
  return cutIntoRuns(by_birth, [&](size_t i) { return items[i]; });
}

std::optional<std::vector<int64_t>> Skyline::search(Attempt attempt) {
  constexpr double kMemory = 0.9;
  attempt_ = std::move(attempt);
  for (Section& section : sections_) section = {.failures = section.failures * kMemory};
  charge(std::ssize(sections_));
  offsets_.assign(attempt_.items.size(), 0);
  Run all;
  for (size_t i = 0; i < offsets_.size(); ++i) all.push_back({i});
  return placeRuns(all) ? std::optional(offsets_) : std::nullopt;
}

std::span<Skyline::Section> Skyline::sectionsOf(const Waiting& waiting) {
  const LiveItem& item = attempt_.items[waiting.item];
  return std::span(sections_).subspan(item.begin, item.end - item.begin);
}

bool Skyline::placeRuns(const Run& waiting) {
  for (Run& run :
       cutIntoRuns(waiting, [&](const Waiting& each) { return attempt_.items[each.item]; })) {
    if (!placeRun(std::move(run))) return false;
  }
  return true;
}

bool Skyline::placeRun(Run run) {
  Section* end = sections_.data();
  for (const Waiting& each : run) end = std::max(end, std::to_address(sectionsOf(each).end()));
  const std::span<Section> spanned(sectionsOf(run[0]).data(), end);
  std::vector<int64_t> heights;
  for (const Section& section : spanned) heights.push_back(section.height);

  while (attempt_.most_failures >= 0 && hasStepsLeft()) {
    if (!mayFit(run, spanned)) {
      --attempt_.most_failures;
      return false;
    }
    const Waiting chosen = choose(run, spanned);
    const LiveItem& item = attempt_.items[chosen.item];
    const int64_t top = chosen.floor + item.size;
    offsets_[chosen.item] = chosen.floor;
    for (Section& section : sectionsOf(chosen)) section.height = top;
    Run rest;
    rest.reserve(run.size());
    for (const Waiting& each : run) {
      const LiveItem& other = attempt_.items[each.item];
      const bool meets = other.begin < item.end && item.begin < other.end;
      if (each.item != chosen.item)
        rest.push_back(meets ? Waiting{each.item, std::max(each.floor, top)} : each);
    }
    if (placeRuns(rest)) return true;

    for (size_t i = 0; i < heights.size(); ++i) spanned[i].height = heights[i];
    for (Waiting& each : run) each.is_deferred |= attempt_.items[each.item] == item;
  }
  return false;
}

bool Skyline::mayFit(const Run& run, std::span<Section> spanned) {
  for (Section& section : spanned)
    section = {section.height, section.failures, 0, kNoFloor, kNoFloor, 0};
  if (std::ranges::all_of(run, &Waiting::is_deferred)) return false;
  for (const Waiting& each : run) {
    charge(kStepsToWeigh + 2 * std::ssize(sectionsOf(each)));
    if (each.is_deferred) continue;
    const int64_t end = each.floor + attempt_.items[each.item].size;
    for (Section& section : sectionsOf(each)) {
      section.lowest_floor = std::min(section.lowest_floor, each.floor);
      section.lowest_end = std::min(section.lowest_end, end);
    }
  }
  Run highest_first = run;
  for (Waiting& each : highest_first) {
    if (!each.is_deferred) continue;
    // It will rest on an item that is still waiting.
    const int64_t support = std::ranges::min(sectionsOf(each), {}, &Section::lowest_end).lowest_end;
    each.floor = std::max(each.floor + 1, support == kNoFloor ? 0 : support);
  }
  std::ranges::sort(highest_first, std::greater(),
                    [](const Waiting& each) { return std::pair(each.floor, each.item); });
  bool fits = true;
  for (size_t i = 0; i < run.size() && fits; ++i) {
    const int64_t size = attempt_.items[highest_first[i].item].size;
    const int64_t room = attempt_.capacity - highest_first[i].floor;
    for (Section& section : sectionsOf(highest_first[i])) {
      section.bytes += size;
      if (section.bytes <= room) continue;
      ++section.failures;
      fits = false;
    }
  }
  return fits;
}

// How many of its sides and corners line up with what is placed.
double Skyline::fitOf(const Waiting& waiting) const {
  const LiveItem& item = attempt_.items[waiting.item];
  double fit = 0;
  for (const int64_t beside : {item.begin - 1, item.end}) {
    const bool is_edge = beside < 0 || beside == std::ssize(sections_);
    if (is_edge || sections_[beside].height != waiting.floor) fit += 0.7;
    if (!is_edge && sections_[beside].height == waiting.floor + item.size) fit += 1.4;
  }
  return fit;
}

const Skyline::Waiting& Skyline::choose(const Run& run, std::span<Section> spanned) {
  const int64_t level = std::ranges::min(spanned, {}, &Section::lowest_floor).lowest_floor;
  std::vector<const Waiting*> ready;
  for (const Waiting& each : run) {
    const auto isLowest = [&](const Section& section) {
      return section.lowest_floor == each.floor;
    };
    if (each.is_deferred || (attempt_.by_level && each.floor != level) ||
        !std::ranges::all_of(sectionsOf(each), isLowest))
      continue;
    ready.push_back(&each);
    for (Section& section : sectionsOf(each)) ++section.choices;
  }
  const auto freedomOf = [&](const Section& section) {
    if (section.choices == 0) return std::numeric_limits<double>::infinity();
    const auto spare =
        static_cast<double>(attempt_.capacity - section.lowest_floor - section.bytes);
    const double gaps = spare > 0 ? 1 + 8 * spare / static_cast<double>(attempt_.capacity) : 0;
    return (section.choices + gaps) / (section.failures + 1);
  };
  const int64_t tightest = &*std::ranges::min_element(spanned, {}, freedomOf) - sections_.data();
  std::erase_if(ready, [&](const Waiting* each) {
    const LiveItem& item = attempt_.items[each->item];
    return tightest < item.begin || item.end <= tightest;
  });
  return *std::ranges::max(ready, {}, [&](const Waiting* each) {
    return attempt_.priorities[each->item] + fitOf(*each);
  });
}

}  // namespace fusewright
