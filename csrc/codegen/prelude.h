// The device functions and types that generated kernels call. A kernel gets only those that it
// uses and includes no header, since each header costs NVRTC tens of milliseconds.
#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>

#include "base/opcode.h"

namespace fusewright::codegen {

// Each comes after those that it uses.
enum class Helper : uint8_t {
  Half,
  BFloat16,
  ToHalf,
  ToBFloat16,
  ByteToFloat,
  ToInt64,
  UnsignedDivision,
  FloorDivision,
  Extremes,
  Packed,
  Splat,
  Convert,
  ToHalfVector,
  ToBFloat16Vector,
  Shared,
  LoadInput,
  LoadGlobal,
  StoreGlobal,
  LoadUnaligned,
  CopyAsync,
  GridSync,
  ClusterSync,
  StoreToBlock,
  FastDivision,
  RoundToBFloat16,
  E4M3,
  E5M2,
  E8M0,
  ToFloat8,
  ToE4M3,
  ToE5M2,
  ToE8M0,
  AtomicFold,
  AtomicAdd,
  LoadMatrix,
  LoadMatrixPair,
  Descriptor,
  ProxyFence,
  Mbarrier,
  BulkCopy,
};

class Prelude {
 public:
  void use(Helper helper);
  std::string typeName(DataType type);
  // The function that rounds a float, or a vector of them, to a narrow real.
  std::string narrowing(DataType type, bool takes_vector);
  // The function that applies `opcode` to operands of `type`.
  std::string function(Opcode opcode, DataType type, bool approximate);

  // For a function whose text is made to measure.
  void define(const std::string& name, const std::string& text) {
    functions_.try_emplace(name, text);
  }
  std::string text() const;

 private:
  std::set<Helper> helpers_;
  std::map<Opcode, int> uses_;
  std::map<std::string, std::string> functions_;  // by name
};

bool hasApproximation(Opcode opcode, DataType type);

}  // namespace fusewright::codegen
