// Packs the instances given as arguments, and prints how far above the lower bound each one ends.
// A file has the columns id,lower,upper,size, with half-open lifetimes, as MiniMalloc's do.

#include "device_lower/analysis/packing.h"

#include <algorithm>
#include <chrono>
#include <cinttypes>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <stdexcept>

using namespace fusewright;

namespace {

constexpr int64_t kSteps = 1'300'000'000;

PackingProblem readProblem(const char* path) {
  struct Row {
    int64_t lower, upper, size;
  };
  std::ifstream file(path);
  std::string line;
  if (!std::getline(file, line)) throw std::runtime_error("cannot read the file");
  std::vector<Row> rows;
  while (file >> line) {
    Row& row = rows.emplace_back();
    std::istringstream fields(line.substr(line.find(',') + 1));
    char comma = 0;
    fields >> row.lower >> comma >> row.upper >> comma >> row.size;
    if (fields.fail() || row.size < 1 || row.lower >= row.upper) {
      throw std::runtime_error("expected id,lower,upper,size but got " + line);
    }
  }
  if (rows.empty()) throw std::runtime_error("the file lists no items");

  PackingProblem problem;
  for (size_t a = 0; a < rows.size(); ++a) {
    problem.items.push_back({rows[a].size});
    int64_t live = 0;
    for (size_t b = 0; b < rows.size(); ++b) {
      if (rows[b].upper <= rows[a].lower) continue;
      if (rows[b].lower <= rows[a].lower) live += rows[b].size;
      if (b < a && rows[b].lower < rows[a].upper) problem.constraints.push_back({a, b});
    }
    problem.lower_bound = std::max(problem.lower_bound, live);
  }
  return problem;
}

double percentOver(const PackingProblem& problem, const Packing& packing) {
  for (const auto& [a, b, period] : problem.constraints) {
    if (packing.offsets[a] < packing.offsets[b] + problem.items[b].size &&
        packing.offsets[b] < packing.offsets[a] + problem.items[a].size) {
      throw std::runtime_error("two live items overlap");
    }
  }
  return 100.0 * static_cast<double>(packing.height - problem.lower_bound) /
         static_cast<double>(problem.lower_bound);
}

}  // namespace

int main(int argc, char** argv) {
  if (argc < 2) {
    std::fprintf(stderr, "usage: %s FILE.csv...\n", argv[0]);
    return 2;
  }
  std::printf("%-20s %6s %10s %8s %8s %8s\n", "instance", "items", "bound", "greedy", "search",
              "seconds");
  for (int i = 1; i < argc; ++i) {
    try {
      const PackingProblem problem = readProblem(argv[i]);
      const auto start = std::chrono::steady_clock::now();
      const Packing packing = pack(problem, kSteps);
      const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
      std::printf("%-20s %6zu %10" PRId64 " %+7.1f%% %+7.1f%% %8.2f\n",
                  std::filesystem::path(argv[i]).filename().c_str(), problem.items.size(),
                  problem.lower_bound, percentOver(problem, pack(problem, 0)),
                  percentOver(problem, packing), time.count());
    } catch (const std::runtime_error& error) {
      std::fprintf(stderr, "%s: %s\n", argv[i], error.what());
      return 1;
    }
  }
}
