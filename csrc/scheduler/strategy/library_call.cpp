// A product that the graph's author has a library for, as PyTorch has cuBLAS, if nothing joins it.

#include "base/arithmetic.h"
#include "scheduler/strategy/product_work.h"

namespace fusewright {

Candidates offerLibraryCall(const Problem& problem) {
  const LibraryOffer* offer = problem.libraryOffer();
  if (offer == nullptr || problem.graph->columns() != nullptr) return {};
  const std::vector<Stage::Store>& stores = problem.properties->stage.stores;
  const auto isDropped = [](const Stage::Store& store) { return store.is_provisional; };
  if (stores.back().tensor->id() != offer->result ||
      !std::all_of(stores.begin(), stores.end() - 1, isDropped))
    return {};

  // It has tiles to suit any size, so it keeps every SM busy. For that it may need split-K.
  const ProductSizes sizes = sizesOfProduct(problem);
  const Machine machine = machineOf(problem.target);
  const double sms = real(problem.target.sm_count);
  const double stored = real(problem.bound.bytesOf(stores.back().tensor));
  const ProductTile& tile = kGroupMmaTiles[0];
  const double tiles =
      real(sizes.batches * ceilDiv(sizes.rows, tile.m) * ceilDiv(sizes.columns, tile.n));
  const bool splits = 3 * tiles < sms && sizes.depth >= 64 * tile.k;
  // A matrix that is added to the product is first copied to the result.
  const bool copies = std::ranges::any_of(
      problem.properties->streams,
      [&](const MemoryStream& each) { return each.load && real(each.bytes) >= stored; });
  const double copying = machine.rates.launch + 2 * stored / problem.target.bytes_per_microsecond;
  // With few rows the time goes into loading a weight, which our kernels begin before their turn.
  const int64_t fewest = std::min(sizes.rows, sizes.columns);
  constexpr int64_t kLeastWeightBytes = int64_t{32} * 1024;
  const TensorView* larger = problem.graph->factor(sizes.is_swapped ? 1 : 0).source;
  const bool starts_late = machine.has_dependent_launch && sizes.batches == 1 &&
                           fewest <= kGroupMma.m / 2 && larger->isFusionInput() &&
                           problem.bound.bytesOf(larger) >= kLeastWeightBytes &&
                           2 * sizes.depth % kMaxVectorBytes == 0;
  constexpr double kShareWithVector = 0.9;  // of the bandwidth
  return {{.name = offer->name,
           .graph = problem.graph,
           .work = {.blocks = sms,
                    .bytes = sizes.factorBytes() / (fewest == 1 ? kShareWithVector : 1) + stored,
                    .is_pipelined = true,
                    .multiply_adds =
                        sizes.results() * real(sizes.depth) / sms / machine.rates.library_share,
                    .uses_group_mma = machine.has_group_mma,
                    .block_latency = stored / sms / machine.rates.staged_bytes,
                    .waits = (splits ? machine.rates.launch : 0) + (copies ? copying : 0) +
                             (starts_late ? 3 * machine.rates.launch : 0)},
           .offer = offer}};
}

}  // namespace fusewright
