// A plain RNN and an LSTM: as fusions, and as loops over doubles that share no code with them.
#pragma once

#include <fusewright.h>

#include <vector>

namespace fusewright::test {

enum class Cell : uint8_t { Rnn, Lstm };

struct CellSizes {
  int64_t length;
  int64_t batch;
  int64_t input;
  int64_t hidden;
};

// It takes x, the states, W_ih, W_hh and a bias, and gives all h and the last states. With `is_cut`
// it runs step by step.
std::unique_ptr<Fusion> defineCell(Cell cell, DataType dtype, bool is_cut = false);
Arguments cellArguments(Cell cell, DataType dtype, const CellSizes& sizes);
std::vector<std::vector<double>> cellInDoubles(Cell cell, const Arguments& arguments);

// Normal, with this deviation.
Tensor scaledNoise(const Shape& sizes, DataType dtype, double deviation, uint64_t seed);

}  // namespace fusewright::test
