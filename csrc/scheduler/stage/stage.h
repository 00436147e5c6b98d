// The work of one kernel, as stages and the links between them.
//
// A stage is one iteration space. Movement operations have sunk into the addresses of its loads, so
// every value is a function of one position. A row is a position on the axes that are not reduced.
#pragma once

#include <algorithm>
#include <functional>
#include <memory>
#include <vector>

#include "ir/tensor_view.h"

namespace fusewright {

struct Stage {
  using NodeId = size_t;

  struct Node {
    enum class Kind : uint8_t {
      Load,    // zero where not `valid`; with an operand, a gather at that index
      Linked,  // what another stage gives for this position
      Scalar,  // `scalar`
      Cast,
      Select,    // the first operand whose guard holds, or else the last
      Apply,     // the pointwise `operation`
      Reduce,    // the reduction `operation`, and its first result
      AlongRow,  // the scan or the sort `operation`, and its first result
      Result,    // result number `component` of the operand, a Reduce or an AlongRow
    };

    Kind kind;
    DataType dtype;
    std::vector<NodeId> operands;
    bool per_element = false;  // varies within a row
    bool across_rows = false;  // of a Reduce that keeps the reduced axes, for a link

    const TensorView* source = nullptr;
    Expr address;                   // in elements
    std::vector<Expr> coordinates;  // the same on each axis of the source, where they are known
    Guard valid;
    fusewright::Scalar scalar = 0;
    std::vector<Guard> guards;
    const Operation* operation = nullptr;  // also a gather's
    Expr gather_extent;
    size_t component = 0;
    bool approximate = false;

    bool isPlainLoad() const { return kind == Kind::Load && operands.empty(); }
    // By its own expressions, whatever its operands do.
    bool variesAlong(size_t axis) const;
  };

  // A store at an index, which moves it by `stride` for each step.
  struct Scatter {
    NodeId index;
    Expr stride;
    Expr extent;
  };

  struct Store {
    const TensorView* tensor;
    NodeId value;
    bool per_element;             // else one for each row
    std::vector<Expr> strides;    // one for each axis of the space; unused ones are 0
    bool is_provisional = false;  // it is dropped unless a later kernel turns out to read it
    std::optional<Scatter> scatter = std::nullopt;
    std::optional<Expr> length = std::nullopt;  // if it takes only the start of each row

    Expr address() const;
  };

  // Expressions use coordinate(i) for axis i. No extent is the constant 1.
  std::vector<Expr> extents;
  std::vector<bool> reduced;
  std::vector<Node> nodes;  // operands first
  std::vector<Store> stores;
  std::vector<std::shared_ptr<const Operation>> made;  // by rewrites, for nodes to point to

  bool hasRows() const { return std::ranges::count(reduced, true) > 0; }
  // It may have no rows all the same, since axes of one element are not in its space.
  bool hasReduction() const {
    return std::ranges::count(nodes, Node::Kind::Reduce, &Node::kind) > 0;
  }
  bool has(Operation::Kind kind) const {
    return std::ranges::any_of(nodes, [&](const Node& node) {
      return node.operation != nullptr && node.operation->kind == kind;
    });
  }
  // Then it has one reduced axis, which must stay whole and in order.
  bool runsAlongRows() const {
    return std::ranges::count(nodes, Node::Kind::AlongRow, &Node::kind) > 0;
  }
  bool scatters() const {
    return std::ranges::any_of(stores, [](const Store& each) { return each.scatter.has_value(); });
  }
  Expr rowLength() const;
  NodeId add(Node node) {
    nodes.push_back(std::move(node));
    return nodes.size() - 1;
  }
  // For a rewrite. Its results take their type, and their name in reports, from `like`.
  NodeId add(Operation operation, const Node& like, std::vector<NodeId> operands);
  // Points each store at the new numbers of its nodes.
  void renumberStores(const std::vector<NodeId>& renumbered);
  // Removes the nodes that no store needs, and numbers the others anew.
  void dropUnused();
  // Rewrites every expression of its nodes.
  void mapExpressions(const std::function<Expr(const Expr&)>& function);
  // By its operands and its own expressions.
  bool variesInRow(const Node& node) const;
  // Whether it is a plain load that is the same in every row.
  bool isWeight(const Node& node) const;
};

// A reduction's result, on its way to a later stage of the same kernel. The strategy says where it
// waits, and lowering derives the barrier.
struct Link {
  Stage::NodeId producer;  // in the stage before the consumer's
  Stage::NodeId consumer;
};

struct StepWork;

struct Chain;

// The stages stand in a row: at most a matrix product, the main stage, and what follows from
// the main stage's reductions across its rows. A product has the main stage's axes, then its depth.
struct KernelGraph {
  std::vector<Stage> stages;
  std::vector<Link> links;
  size_t main = 0;
  const StepWork* recurrence = nullptr;          // in the place of stages: those of one time step
  std::shared_ptr<const Chain> chain = nullptr;  // the products around its only stage

  const Stage* product() const { return main > 0 ? stages.data() : nullptr; }
  const Stage* columns() const { return main + 1 < stages.size() ? &stages.back() : nullptr; }
  // A product's first or second operand. At most one is computed, and the other is a load.
  const Stage::Node& factor(size_t side) const {
    const std::vector<Stage::Node>& nodes = stages[0].nodes;
    return nodes[nodes[nodes.back().operands[0]].operands[side]];
  }
  bool computesFactor(size_t side) const { return factor(side).kind != Stage::Node::Kind::Load; }
  // With all that it is computed from.
  std::vector<const Stage::Node*> nodesOfFactor(size_t side) const;
  bool factorVaries(size_t side, size_t axis) const;
  // What it loads, once for each load.
  std::vector<const TensorView*> sources() const;
  std::vector<const TensorView*> results() const;
};
using SharedGraph = std::shared_ptr<const KernelGraph>;

inline SharedGraph graphOf(Stage stage) {
  auto graph = std::make_shared<KernelGraph>();
  graph->stages.push_back(std::move(stage));
  return graph;
}

// The most that one value may expand to. They bound a kernel's registers and compile time.
inline constexpr size_t kMostNodesInValue = 256;
inline constexpr size_t kMostLoadsInValue = 27;  // a window of 3 x 3 x 3

// Instructions that an operation costs for one element, roughly.
int instructionsFor(const Operation& operation);
int instructionsFor(const Stage::Node& node);

}  // namespace fusewright
