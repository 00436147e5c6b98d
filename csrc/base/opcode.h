// Pointwise operations and the combiners of reductions. Their tables are the two .inc files.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

#include "base/data_type.h"

namespace fusewright {

enum class Opcode : uint8_t {
#define FW_OPCODE(Op, ...) Op,
#include "base/opcodes.inc"
};

// How an operation's type follows from the promoted type of its operands.
enum class Typing : uint8_t {
  Same,       // any type
  Numeric,    // any but bool
  Real,       // integers become float
  Bits,       // bool and integers only
  Predicate,  // any type in, bool out
  Select,     // a bool, then operands of any type
  Bitcast,    // between float and int32, or double and int64
};

// Whether a small error in an operand stays small in the result.
enum class Continuity : uint8_t { Smooth, Steps };

struct OpcodeInfo {
  std::string_view name;
  int arity;
  Typing typing;
  Continuity continuity;
};

const OpcodeInfo& info(Opcode opcode);
inline std::string toString(Opcode opcode) { return std::string(info(opcode).name); }

// For operands of a type that is computed in.
DataType resultType(Opcode opcode, DataType operand_type);

enum class Combiner : uint8_t {
#define FW_COMBINER(Name, ...) Name,
#include "base/combiners.inc"
};

struct CombinerInfo {
  enum class Result : uint8_t {
    Total,     // it exists for no elements too, and integers add up in 64 bits
    Extreme,   // it needs an element, unless that is a bool
    Position,  // it needs an element, and a small error in one may change it
  };
  enum class Identity : uint8_t { Zero, One, Lowest, Highest };

  std::string_view name;
  Result result;
  std::array<Identity, 3> identity;
};

const CombinerInfo& info(Combiner combiner);
inline std::string toString(Combiner combiner) { return std::string(info(combiner).name); }
inline bool findsPosition(Combiner combiner) {
  return info(combiner).result == CombinerInfo::Result::Position;
}

// Of Sum, Product, Max or Min: the operation that folds two values.
Opcode opcodeOf(Combiner combiner);

// The value that leaves component `component`, of type `type`, unchanged.
Number identityOf(Combiner combiner, size_t component, DataType type);

}  // namespace fusewright
