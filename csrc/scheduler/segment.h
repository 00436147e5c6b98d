// The work of one kernel, in a form that any scheduler can take.
//
// Movement operations have sunk into the addresses of loads, so every value is a function of one
// position in one iteration space. A row is a position on the axes that are not reduced.
#pragma once

#include <memory>
#include <vector>

#include "ir/tensor_view.h"

namespace fusewright {

struct Segment {
  using NodeId = size_t;

  struct Node {
    enum class Kind : uint8_t {
      Load,    // zero where not `valid`; with an operand, a gather at that index
      Scalar,  // `scalar`
      Cast,
      Select,   // the first operand whose guard holds, or else the last
      Apply,    // the pointwise `operation`
      Reduce,   // the reduction `operation`, and its first result
      Product,  // the sum of its two operands' products, over `depth` values of one more coordinate
      Result,   // result number `component` of the operand, a Reduce
    };

    Kind kind;
    DataType dtype;
    std::vector<NodeId> operands;
    bool per_element = false;  // varies within a row
    // A reduction across the rows, or what follows from one. Nothing else reads such a node.
    bool per_column = false;
    bool is_factor = false;  // a load that only a Product reads

    const TensorView* source = nullptr;
    Expr address;  // in elements
    Guard valid;
    fusewright::Scalar scalar = 0;
    std::vector<Guard> guards;
    const Operation* operation = nullptr;  // also a gather's
    Expr gather_extent;
    Expr depth;
    size_t component = 0;
    bool approximate = false;
  };

  struct Store {
    const TensorView* tensor;
    NodeId value;
    bool per_element;           // else one for each row
    std::vector<Expr> strides;  // one for each axis of the space; unused ones are 0
    bool per_column = false;    // in the place of one for each row
  };

  // Expressions use coordinate(i) for axis i. No extent is the constant 1.
  std::vector<Expr> extents;
  std::vector<bool> reduced;
  std::vector<Node> nodes;  // operands first
  std::vector<Store> stores;
  std::vector<std::shared_ptr<const Operation>> made;  // by rewrites, for nodes to point to
};

// By its operands and its own expressions.
bool variesInRow(const Segment& segment, const Segment::Node& node);

// Instructions that an operation costs for one element, roughly.
int instructionsFor(const Operation& operation);
int instructionsFor(const Segment::Node& node);

}  // namespace fusewright
