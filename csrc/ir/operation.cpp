#include "ir/operation.h"

#include "base/error.h"
#include "ir/fusion.h"

namespace fusewright {

const Expr& coordinate(size_t axis) {
  static const auto* symbols = [] {
    auto* table = new std::vector<Expr>;
    for (size_t i = 0; i < kMaxRank; ++i)
      table->push_back(Expr::symbol(str("c", i), Expr::Role::Index));
    return table;
  }();
  FW_CHECK(axis < kMaxRank, "a tensor may have at most ", kMaxRank,
           " axes, but this one has at least ", axis + 1);
  return (*symbols)[axis];
}

const Expr& gatheredIndex() {
  static const Expr symbol = Expr::symbol("gathered", Expr::Role::Index);
  return symbol;
}

AccessMap AccessMap::identity(size_t rank) {
  AccessMap map;
  for (size_t axis = 0; axis < rank; ++axis) map.coordinates.push_back(coordinate(axis));
  return map;
}

Substitution atCoordinates(const std::vector<Expr>& values) {
  Substitution replacements;
  for (size_t axis = 0; axis < values.size(); ++axis) {
    if (values[axis] != coordinate(axis)) replacements.emplace(coordinate(axis), values[axis]);
  }
  return replacements;
}

Operand whole(TensorView* tensor) { return {tensor, AccessMap::identity(tensor->rank())}; }

Operation copyOf(TensorView* source) {
  return {.kind = Operation::Kind::Move,
          .name = "set",
          .operands = {whole(source)},
          .domain = Domain(source->fusion(), source->sizes(), {})};
}

Fusion& Operation::fusion() const { return *outputs.front()->fusion(); }

bool Operation::isView() const {
  return kind == Kind::Move && operands.size() == 1 && operands[0].tensor != nullptr &&
         operands[0].tensor->dtype() == outputs[0]->dtype() && operands[0].map.valid.empty();
}

Operation Operation::withoutGraph() const {
  return {.kind = kind,
          .name = name,
          .opcode = opcode,
          .operand_type = operand_type,
          .combiner = combiner,
          .gather_extent = gather_extent,
          .external_id = external_id,
          .steps = steps,
          .approximate = approximate,
          .role = role,
          .library_call = library_call,
          .overwrites = overwrites,
          .is_grouped = is_grouped,
          .combines = combines,
          .along = along,
          .merge = merge,
          .leading = leading};
}

Number Operation::identity(size_t output) const {
  if (kind == Kind::Scan) return merge->identity[output];
  const DataType type = computeType(outputs[output]->dtype());
  return kind == Kind::Sort ? identityOf(Combiner::Min, 0, type)
                            : identityOf(combiner, output, type);
}

// A call's results are defined right after its token.
const TensorView* overwrittenBy(const TensorView* result) {
  const Operation& definition = *result->definition();
  if (definition.scatters()) return definition.operands[1].tensor;
  if (definition.kind != Operation::Kind::External || definition.external_id) return nullptr;
  const TensorView* token = definition.operands[0].tensor;
  const Operation& call = *token->definition();
  const bool is_new_value = call.overwrites && result->id() == token->id() + 1;
  return is_new_value ? call.operands[*call.overwrites].tensor : nullptr;
}

TensorView* memoryOwnerOf(const TensorView* tensor) {
  while (const TensorView* old = overwrittenBy(tensor)) tensor = old;
  return tensor->fusion()->tensor(tensor->id());
}

std::string toString(const Operation& operation) {
  const Fusion& fusion = operation.fusion();
  const auto printOperand = [&](const Operand& operand) {
    const std::string where =
        operand.map.valid.empty() ? "" : " if " + join(operand.map.valid, " && ");
    if (operand.tensor == nullptr) {
      const bool is_real =
          operand.scalar.asNumber() != nullptr && isFloating(operand.scalar.dtype());
      return str(operand.scalar, is_real ? "f" : "", where);
    }
    std::vector<Expr> coordinates = operand.map.coordinates;
    if (operation.kind == Operation::Kind::External ||
        (coordinates == AccessMap::identity(operation.domain.root().size()).coordinates &&
         operand.map.valid.empty())) {
      return operand.tensor->name();
    }
    for (Expr& each : coordinates) each = fusion.resolve(each);
    return str(operand.tensor->name(), coordinates, where);
  };
  std::string details = operation.approximate.value_or(false) ? " approximately" : "";
  if (operation.kind == Operation::Kind::Gather || operation.scatters())
    details = str(" below ", operation.gather_extent);
  if (operation.runsAlongAxis()) details += str(" along axis ", operation.along);
  if (const std::optional<Steps>& steps = operation.steps)
    details = str(" for ", steps->index, " below ", fusion.resolve(steps->length));
  if (operation.kind == Operation::Kind::Pointwise &&
      operation.operand_type != operation.outputs[0]->dtype()) {
    details += str(" in ", operation.operand_type);
  }
  const auto printAxis = [](const IterDomain* axis) {
    return str(axis->isReduction() ? "r:" : "", axis->extent());
  };
  return str(
      join(operation.outputs, ", ",
           [](const TensorView* output) { return str(describe(output), ": ", output->dtype()); }),
      "[", join(operation.domain.root(), ", ", printAxis), "] = ", operation.name, "(",
      join(operation.operands, ", ", printOperand), ")", details);
}

}  // namespace fusewright
