#include "scheduler/emitted_node.h"

#include "ops/define.h"

namespace fusewright {

TensorView* defineNode(Fusion& fusion, const Segment::Node& node, std::vector<Operand> operands,
                       const std::vector<Expr>& sizes, const std::vector<IterType>& kinds) {
  if (node.operation == nullptr) {
    return defineMove(&fusion, node.kind == Segment::Node::Kind::Cast ? "cast" : "select", sizes,
                      std::move(operands), node.dtype);
  }
  Operation operation = node.operation->withoutGraph();
  operation.operands = std::move(operands);
  operation.approximate = node.approximate;
  operation.domain = Domain(&fusion, sizes, kinds);
  std::vector<DataType> types;
  for (const TensorView* output : node.operation->outputs)
    types.push_back(computeType(output->dtype()));
  return fusion.define(std::move(operation), types)->outputs[0];
}

}  // namespace fusewright
