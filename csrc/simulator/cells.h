// Host arithmetic on rows of values, with the operation and type chosen once a row.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>

#include "base/opcode.h"

namespace fusewright::sim {

// One value of any type: an integer or bool itself, or the bits of a real widened to double.
using Cell = int64_t;

inline Cell realCell(double value) { return std::bit_cast<Cell>(value); }
inline double realOf(Cell cell) { return std::bit_cast<double>(cell); }
Cell cellOf(const Number& number, DataType type);

// With a stride of 0, one cell stands for the whole row.
struct Row {
  const Cell* cells = nullptr;
  size_t stride = 1;

  Cell operator[](size_t i) const { return cells[i * stride]; }
};

// Reads only as many rows as the operation has operands. `out` may be one of them.
using RowFunction = void (*)(Cell* out, size_t count, Row a, Row b, Row c);

// The body in opcodes.inc, with T = `type`. Reals wider than `type` are rounded to it first.
RowFunction opcodeFunction(Opcode opcode, DataType type);
// Converts as castNumber does.
RowFunction castFunction(DataType from, DataType to);

// A null address loads zero, and stores nothing.
void loadRow(Cell* out, size_t count, DataType type, std::byte* const* addresses);
void storeRow(Row values, size_t count, DataType type, std::byte* const* addresses);

}  // namespace fusewright::sim
