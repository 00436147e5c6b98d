#include "scheduler/stage/one_pass.h"

#include <optional>
#include <unordered_map>

#include "ops/bounded_mean.h"

namespace fusewright {
namespace {

class OnePassRewriter {
 public:
  using Node = Stage::Node;
  using NodeId = Stage::NodeId;

  OnePassRewriter(const BoundFusion& bound, const Stage& stage) : bound_(bound), old_(stage) {}

  SharedGraph rewrite(OnePass which) {
    for (NodeId id = 0; id < old_.nodes.size(); ++id) {
      if (!reduces(id, Combiner::Sum) || !isFloating(old_.nodes[id].dtype)) continue;
      findSoftmax(id);
      if (which == OnePass::All) findVariance(id);
    }
    if (second_of_.empty()) return nullptr;

    new_ = old_;
    new_.nodes.clear();
    for (NodeId id = 0; id < old_.nodes.size(); ++id) renumbered_.push_back(copy(id));
    new_.renumberStores(renumbered_);
    new_.dropUnused();
    return graphOf(std::move(new_));
  }

 private:
  // The maximum or the mean that a sum waits for.
  struct First {
    Combiner combiner;
    NodeId element;
    NodeId sum;
  };

  NodeId operandOf(NodeId id, size_t i = 0) const { return old_.nodes[id].operands[i]; }

  bool reduces(NodeId id, Combiner combiner) const {
    const Node& node = old_.nodes[id];
    return node.kind == Node::Kind::Reduce && node.operation->combiner == combiner;
  }

  bool applies(NodeId id, Opcode opcode, DataType type) const {
    const Node& node = old_.nodes[id];
    return node.kind == Node::Kind::Apply && node.operation->opcode == opcode &&
           node.operation->operand_type == type;
  }

  bool areEqual(NodeId a, NodeId b) const {
    const auto unwidened = [&](NodeId id) {
      const Node& node = old_.nodes[id];
      const bool widens = node.kind == Node::Kind::Cast && node.dtype == DataType::Float &&
                          isHalfType(old_.nodes[node.operands[0]].dtype);
      return widens ? node.operands[0] : id;
    };
    return unwidened(a) == unwidened(b);
  }

  bool isRowLength(const Node& node) const {
    const Expr length = old_.rowLength();
    if (node.kind != Node::Kind::Scalar || !bound_.holds(atMost(1, length), "take a mean"))
      return false;
    if (const Number* number = node.scalar.asNumber())
      return toDouble(*number) == static_cast<double>(bound_.hint(length)) &&
             bound_.fix(length, "take a mean") > 0;
    // By its form, since a scalar input may change while the plan stays.
    return node.scalar.asExpr() != nullptr && *node.scalar.asExpr() == length;
  }

  void pair(Combiner combiner, NodeId element, NodeId difference, NodeId sum) {
    const NodeId first = operandOf(difference, 1);
    firsts_.emplace(first, First{combiner, element, sum});
    second_of_[sum] = first;
  }

  void findSoftmax(NodeId sum) {
    const DataType type = old_.nodes[sum].dtype;
    const NodeId term = operandOf(sum);
    if (!applies(term, Opcode::Exp, type) || !applies(operandOf(term), Opcode::Sub, type)) return;
    const NodeId difference = operandOf(term);
    const NodeId highest = operandOf(difference, 1);
    if (reduces(highest, Combiner::Max) && old_.nodes[highest].dtype == type &&
        areEqual(operandOf(highest), operandOf(difference)))
      pair(Combiner::MaxSum, operandOf(highest), difference, sum);
  }

  // What `mean` is the row's mean of, if it is one.
  std::optional<NodeId> averagedBy(NodeId mean, DataType type) const {
    if (applies(mean, Opcode::Minimum, type) && isBoundedMean(*old_.nodes[mean].operation)) {
      NodeId total = mean;
      while (old_.nodes[total].kind == Node::Kind::Apply) total = operandOf(total);
      if (!reduces(total, Combiner::Sum) || !applies(operandOf(total), Opcode::Mul, type))
        return std::nullopt;
      return operandOf(operandOf(total));
    }
    if (!applies(mean, Opcode::Div, type) || !isRowLength(old_.nodes[operandOf(mean, 1)]))
      return std::nullopt;
    const NodeId total = operandOf(mean);
    if (!reduces(total, Combiner::Sum) || old_.nodes[total].dtype != type) return std::nullopt;
    return operandOf(total);
  }

  void findVariance(NodeId sum) {
    const DataType type = old_.nodes[sum].dtype;
    const NodeId term = operandOf(sum);
    if (!applies(term, Opcode::Mul, type) || operandOf(term, 0) != operandOf(term, 1) ||
        !applies(operandOf(term), Opcode::Sub, type))
      return;
    const NodeId difference = operandOf(term);
    const std::optional<NodeId> element = averagedBy(operandOf(difference, 1), type);
    if (element && areEqual(*element, operandOf(difference)))
      pair(Combiner::Welford, *element, difference, sum);
  }

  NodeId number(double value) {
    return new_.add({.kind = Node::Kind::Scalar, .dtype = DataType::Double, .scalar = value});
  }

  NodeId copy(NodeId id) {
    if (const auto first = firsts_.find(id); first != firsts_.end()) {
      const auto& [combiner, element, sum] = first->second;
      std::vector<NodeId> tuple = {renumbered_[element]};
      if (combiner == Combiner::Welford) tuple.push_back(number(0));
      tuple.push_back(number(1));
      return new_.add({.kind = Operation::Kind::Reduce, .combiner = combiner}, old_.nodes[sum],
                      std::move(tuple));
    }
    if (const auto second = second_of_.find(id); second != second_of_.end()) {
      const NodeId first = renumbered_[second->second];
      const NodeId sum = new_.add({.kind = Node::Kind::Result,
                                   .dtype = old_.nodes[id].dtype,
                                   .operands = {first},
                                   .component = 1});
      if (firsts_.at(second->second).combiner == Combiner::Welford) return sum;
      // A row of -infinity gave NaN, by way of x - max.
      const NodeId zero = new_.add({.kind = Operation::Kind::Pointwise, .opcode = Opcode::Sub},
                                   old_.nodes[id], {first, first});
      return new_.add({.kind = Operation::Kind::Pointwise, .opcode = Opcode::Add}, old_.nodes[id],
                      {sum, zero});
    }
    Node node = old_.nodes[id];
    for (NodeId& operand : node.operands) operand = renumbered_[operand];
    return new_.add(std::move(node));
  }

  const BoundFusion& bound_;
  const Stage& old_;
  Stage new_;
  std::unordered_map<NodeId, First> firsts_;
  std::unordered_map<NodeId, NodeId> second_of_;  // from a sum to its first
  std::vector<NodeId> renumbered_;
};

}  // namespace

StageProperties inOnePass(const StageProperties& plain, OnePass which) {
  const SharedGraph rewritten = OnePassRewriter(plain.bound, plain.stage).rewrite(which);
  return rewritten ? StageProperties(plain.bound, rewritten, plain.target) : plain;
}

}  // namespace fusewright
