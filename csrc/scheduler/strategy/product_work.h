// The tiles that suit a product's sizes, and the work that they make.
#pragma once

#include "scheduler/strategy/strategy.h"
#include "scheduler/tiled_matmul.h"

namespace fusewright {

struct ProductSizes {
  int64_t batches = 1;
  int64_t rows = 1;
  int64_t columns = 1;
  int64_t depth = 1;
  // Of one element of the first factor: the bytes behind it, and if it is computed, the
  // instructions.
  double first_bytes = 2;
  int first_instructions = 0;
  // The tiles take the factors the other way round, so that few rows become few columns.
  bool is_swapped = false;
  // Whether the depth is each factor's contiguous axis.
  bool is_first_along_depth = true;
  bool is_second_along_depth = true;

  double results() const { return real(batches) * real(rows) * real(columns); }
  double factorBytes() const {
    return real(batches) * (first_bytes * real(rows) + 2 * real(columns)) * real(depth);
  }
};
// Of a product's stage.
ProductSizes sizesOfProduct(const Problem& problem);

// What follows the product in its kernel.
struct Epilogue {
  double stored_bytes = 0;
  double loaded_bytes = 0;
  double instructions = 1;  // for one element
  double reductions = 0;
  DataType staged = DataType::Float;
  int64_t held_bytes = 0;  // for one element, of the loads that vary along the columns
};

// Whether the warps of a persistent block's epilogue have the registers for so many steps' loads.
bool holdsLoads(const MatmulTiles& tiles, const Epilogue& epilogue, int64_t steps,
                const Target& target);

std::vector<MatmulTiles> tilesFor(const ProductSizes& sizes, DataType staged, const Target& target);
Work productWork(const MatmulTiles& tiles, const ProductSizes& sizes, const Epilogue& epilogue,
                 const Target& target);

}  // namespace fusewright
