// Packs the instances given as arguments, and prints how far above the lower bound each one ends.
// A file has the columns id,lower,upper,size, with half-open lifetimes, as MiniMalloc's do.

#include <algorithm>
#include <chrono>
#include <cinttypes>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <stdexcept>

#include "device_lower/analysis/lifetime_packing.h"

using namespace fusewright;

namespace {

constexpr int64_t kSteps = 3'000'000'000;

std::vector<LiveItem> readItems(const char* path) {
  std::ifstream file(path);
  std::string line;
  if (!std::getline(file, line)) throw std::runtime_error("cannot read the file");
  std::vector<LiveItem> items;
  while (file >> line) {
    LiveItem& item = items.emplace_back();
    std::istringstream fields(line.substr(line.find(',') + 1));
    char comma = 0;
    fields >> item.begin >> comma >> item.end >> comma >> item.size;
    if (fields.fail() || item.size < 1 || item.begin >= item.end) {
      throw std::runtime_error("expected id,lower,upper,size but got " + line);
    }
  }
  if (items.empty()) throw std::runtime_error("the file lists no items");
  return items;
}

double percentOver(const std::vector<LiveItem>& items, const Packing& packing) {
  int64_t height = 0;
  for (size_t a = 0; a < items.size(); ++a) {
    height = std::max(height, packing.offsets[a] + items[a].size);
    for (size_t b = 0; b < a; ++b) {
      if (items[a].begin < items[b].end && items[b].begin < items[a].end &&
          packing.offsets[a] < packing.offsets[b] + items[b].size &&
          packing.offsets[b] < packing.offsets[a] + items[a].size) {
        throw std::runtime_error("two live items overlap");
      }
    }
  }
  const int64_t bound = mostLiveAtOnce(items);
  return 100.0 * static_cast<double>(height - bound) / static_cast<double>(bound);
}

}  // namespace

int main(int argc, char** argv) {
  if (argc < 2) {
    std::fprintf(stderr, "usage: %s FILE.csv...\n", argv[0]);
    return 2;
  }
  std::printf("%-20s %6s %10s %8s %8s %8s %8s\n", "instance", "items", "bound", "greedy",
              "planning", "search", "seconds");
  for (int i = 1; i < argc; ++i) {
    try {
      const std::vector<LiveItem> items = readItems(argv[i]);
      const auto start = std::chrono::steady_clock::now();
      const Packing packing = packLifetimes(items, kSteps);
      const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
      std::printf("%-20s %6zu %10" PRId64 " %+7.1f%% %+7.1f%% %+7.1f%% %8.2f\n",
                  std::filesystem::path(argv[i]).filename().c_str(), items.size(),
                  mostLiveAtOnce(items), percentOver(items, packLifetimes(items, 0)),
                  percentOver(items, packLifetimes(items, planningStepsFor(items.size()))),
                  percentOver(items, packing), time.count());
    } catch (const std::runtime_error& error) {
      std::fprintf(stderr, "%s: %s\n", argv[i], error.what());
      return 1;
    }
  }
}
