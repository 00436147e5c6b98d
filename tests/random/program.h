// A fusion, its arguments and its schedule as plain data, so that it can be shrunk and printed.
#pragma once

#include <vector>

#include "base/opcode.h"
#include "base/tensor.h"

namespace fusewright::fuzz {

// Each is one call of the public API. The comments say what `option` and `numbers` hold.
enum class Action : uint8_t {
  Input,       // Layout; sizes
  Full,        // the value; sizes
  Iota,        // the start; {length}
  Pointwise,   // Opcode; {} or {a last, constant operand}
  WithScalar,  // Opcode; {the value of a real scalar input}
  Set,
  Cast,
  Unsqueeze,  // axis
  Squeeze,    // axis
  Expand,     // -; sizes
  Permute,    // -; order
  Reshape,    // -; sizes
  Flatten,    // the first of two axes
  Flip,       // axis
  Slice,      // axis; {start, stop, step}
  Pad,        // the value; widths
  Cat,        // axis
  WrapIndex,  // axis: brings the second tensor into the range of that axis of the first
  Gather,     // axis
  IndexSelect,
  Matmul,      // wideMatmul
  Reduce,      // Reduction; axes
  Sibling,     // which result of the operation
  Cumsum,      // axis
  Select,      // Selection; {axis, k, 1 for the positions}
  Scatter,     // the Combiner, or -1; {axis, 1 if by elements}
  Unfold,      // axis; {size, step, dilation}
  PadByEdges,  // axis; {before, after, 1 to reflect}
  Output,
  StridedOutput,  // -; strides
  Update,
  CutAfter,

  Split,          // 1 for an inner split; {axis, factor}
  SplitByScalar,  // the same, with the factor as a scalar input
  SplitAligned,   // what each step along axis 0 adds to the start; {axis, factor, start}
  SplitAtRows,    // at the rows of the second tensor; {axis, factor}
  Merge,          // -; {outer, inner}
  Reorder,        // -; {from, to}
  Parallelize,    // ParallelType; {axis}
  RFactor,        // -; axes
  CacheAfter,
  CacheBefore,
  Fold,
  InlineAt,   // 1 for best effort; {position}
  ComputeAt,  // the same
  InlineAllAt,
  InlineMost,
  TransformAllLike,
  ParallelizeAllLike,
  SetMemoryType,  // MemoryType
  InferMemoryTypes,
  PromoteReuse,
  CircularBuffer,  // the stages; {} or {the prefetch distance}
  SetCluster,      // ParallelType
  ComputeAtIn,     // ComputeAtMode; {position}
  ComputeWith,     // 1 for best effort; {position}
  CacheFork,
  SetAllocationDomain,  // 1 for loop axes, else logical ones; order
  GroupReductions,
  PadToWarps,  // -; {axis}
  SetRole,     // the role
};

// Only the first two are declared contiguous.
enum class Layout : uint8_t { Contiguous, Misaligned, Dense, Transposed, Sliced, Expanded };

enum class Reduction : uint8_t { Sum, Max, Min, ArgMax, ArgMin, Any, Prod, Mean, Welford, MaxSum };

// Operations that give some of their operand's elements, and where those were.
enum class Selection : uint8_t { Cummax, Cummin, Ascending, Descending, Topk };

struct Step {
  Action action;
  std::vector<int> tensors;  // the ids of the steps that gave them
  int64_t option = 0;
  Shape numbers;
  DataType dtype = DataType::Float;
  uint64_t symbolic_axes = 0;  // of an input, a bit each
  // Of an input of reals: these take turns in every `spacing`-th element of its storage.
  std::vector<double> non_finite;
  int64_t spacing = 1;
  int id = 0;
};

// Irregular programs are automatic ones with scans, sorts, scatters, windows and chains besides.
enum class Mode : uint8_t { Hand, Automatic, Irregular };

struct Program {
  Mode mode = Mode::Hand;
  uint64_t seed = 0;
  bool specialized = true;  // whether lowering sees the arguments
  // For automatic schedules: on so few SMs, small tensors are treated as large ones are.
  bool has_small_target = false;
  std::vector<Step> graph;
  std::vector<Step> schedule;
};

}  // namespace fusewright::fuzz
