// The values that kernel statements compute: immutable graphs, in which a shared node is computed
// once a statement.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "base/data_type.h"
#include "base/opcode.h"
#include "symbolic/condition.h"

namespace fusewright::kir {

// A position in Kernel::buffers.
using BufferId = size_t;

// `width` consecutive elements from element `index` on. In shared and global memory they are moved
// by one instruction, and must be aligned to their total size.
struct Access {
  BufferId buffer = 0;
  Expr index;
  int width = 1;
  // For a write to shared memory: the block of the cluster whose buffer it is, if not the thread's
  // own.
  std::optional<Expr> block;
  // A read of an input that need not be aligned. It touches up to `width` elements on either side.
  bool is_unaligned = false;

  bool operator==(const Access&) const = default;
};

struct ValueNode;
using Value = std::shared_ptr<const ValueNode>;

struct ValueNode {
  enum class Kind : uint8_t {
    Constant,   // `constant`
    Parameter,  // the real or bool scalar input number `input`
    Index,      // `index`, as an int64
    Load,       // `access` where `guard` holds; elsewhere zero, and memory is not touched
    Cast,       // operands[0], converted as castNumber does
    Apply,      // `opcode` on operands of one type, never a narrow real (Where's first is a bool)
    Choose,     // operands[0] where `guard` holds, else operands[1]; both may be computed
  };

  Kind kind;
  DataType dtype;
  std::vector<Value> operands;
  Number constant;
  size_t input = 0;
  Expr index;
  Access access;
  Guard guard;
  Opcode opcode = Opcode::Add;
  bool approximate = false;  // the opcode's FW_APPROXIMATE body may be used
};

Value constant(const Number& number, DataType dtype);
Value parameter(size_t input, DataType dtype);
Value indexValue(const Expr& index);
Value load(Access access, DataType dtype, Guard guard = {});
// The value itself if it has that type already.
Value cast(const Value& value, DataType dtype);
Value apply(Opcode opcode, std::vector<Value> operands, bool approximate = false);
Value choose(Guard guard, const Value& where_true, const Value& where_false);

// Each distinct node under `roots`, operands first.
std::vector<const ValueNode*> nodesOf(const std::vector<Value>& roots);

}  // namespace fusewright::kir
