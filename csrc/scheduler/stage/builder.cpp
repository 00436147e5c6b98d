#include "scheduler/stage/builder.h"

#include <algorithm>
#include <map>
#include <utility>

#include "ops/define.h"
#include "ops/matmul.h"
#include "scheduler/stage/small_integers.h"
#include "symbolic/facts.h"
#include "symbolic/slacks.h"

namespace fusewright {
namespace {

using Node = Stage::Node;
using NodeId = Stage::NodeId;

// One for each stage.
class Builder {
 public:
  struct Shared {
    const BoundFusion& bound;
    const Provide& provide;
    KernelGraph graph = {};
    std::vector<Group::Member> storable = {};
    bool has_failed = false;
  };

  // `rows` is that of the main stage, for the stage that follows from its sums down the columns.
  Builder(Shared& shared, const Group& group, Builder* rows = nullptr)
      : shared_(shared),
        bound_(shared.bound),
        group_(group),
        rows_(rows),
        stage_{group.extents, group.reduced} {
    for (size_t axis = 0; axis < group.extents.size(); ++axis) {
      facts_.bound(coordinate(axis), group.extents[axis]);
      has_empty_rows_ |= group.reduced[axis] &&
                         !bound_.holds(atMost(1, group.extents[axis]), "load ahead of a row");
    }
  }

  void store(const Group::Member& member) {
    if (member.tensor->definition()->scatters()) return scatter(*member.tensor->definition());
    if (member.is_leading) return storeLeading(member.tensor);
    const std::vector<Expr> in_space =
        placeOf(inSpaceOrder(bound_.sizesOf(member.tensor), member), member);
    Place place{.coordinates = in_space, .is_in_empty_row = member.per_element && has_empty_rows_};
    for (size_t i = 0; i < member.order.size(); ++i)
      place.coordinates[member.order[i]] = in_space[i];
    const NodeId value = compute(member.tensor, place);
    stage_.stores.push_back({member.tensor, value, member.per_element && stage_.hasRows(),
                             storeStrides(bound_, group_, member), member.is_provisional});
  }

  void finish() { shared_.graph.stages.push_back(std::move(stage_)); }

 private:
  // Which element is wanted, and where it matters.
  struct Place {
    std::vector<Expr> coordinates;
    Guard valid;
    const Operation* gather = nullptr;  // the one whose index the coordinates hold
    NodeId gather_index = 0;
    // There is no such element, so a load must stay in the row's loop, which never runs.
    bool is_in_empty_row = false;

    bool operator==(const Place&) const = default;
  };

  std::vector<Expr> placeOf(const std::vector<Expr>& sizes, const Group::Member& part) const {
    std::vector<Expr> axes;
    for (size_t axis = 0; axis < group_.extents.size(); ++axis) {
      if (spans(group_, part, axis)) axes.push_back(coordinate(axis));
    }
    const Substitution in_space = atCoordinates(axes);
    std::vector<Expr> coordinates;
    if (withoutOnes(sizes) == extentsOf(group_, part)) {
      size_t next = 0;
      for (const Expr& size : sizes) coordinates.push_back(size == 1 ? 0 : axes[next++]);
      return coordinates;
    }
    coordinates = reshapeCoordinates(sizes, extentsOf(group_, part));
    for (Expr& each : coordinates) each = facts_.simplify(substitute(each, in_space));
    return coordinates;
  }

  void storeLeading(const TensorView* tensor) {
    Place place;
    Stage::Store store{.tensor = tensor, .per_element = true};
    const std::vector<Expr>& sizes = bound_.sizesOf(tensor);
    for (size_t own = 0; own < sizes.size(); ++own) {
      const size_t axis = store.strides.size();
      place.coordinates.push_back(sizes[own] == 1 ? 0 : coordinate(axis));
      if (sizes[own] == 1) continue;
      store.strides.push_back(bound_.stridesOf(tensor)[own]);
      if (!group_.reduced[axis]) continue;
      store.length = sizes[own];
      place.valid = {lessThan(coordinate(axis), sizes[own])};
    }
    store.value = compute(tensor, place);
    stage_.stores.push_back(std::move(store));
  }

  void scatter(const Operation& operation) {
    const Place place{placeOf(spaceOf(bound_, operation), {.per_element = true})};
    Stage::Store store{operation.outputs[0], obtain(operation.operands[2], place), stage_.hasRows(),
                       std::vector<Expr>(group_.extents.size())};
    const std::vector<Expr> strides = bound_.stridesOf(store.tensor);
    for (size_t axis = 0; axis < strides.size(); ++axis) {
      const Expr& written = operation.operands[1].map.coordinates[axis];
      if (written == gatheredIndex()) {
        store.scatter = {obtain(operation.operands[0], place), strides[axis],
                         bound_.specialize(operation.gather_extent)};
      }
      const Expr position = substitute(written, atCoordinates(place.coordinates));
      for (size_t own = 0; own < store.strides.size(); ++own) {
        if (position == coordinate(own)) store.strides[own] = strides[axis];
      }
    }
    if (store.scatter && followsRows(store.scatter->index)) fail();
    stage_.stores.push_back(std::move(store));
  }

  bool followsRows(NodeId last) const {
    std::vector<bool> follows;
    for (NodeId each = 0; each <= last; ++each) {
      const Node& node = stage_.nodes[each];
      follows.push_back((node.operation != nullptr && node.operation->takesRows()) ||
                        std::ranges::any_of(node.operands, [&](NodeId id) { return follows[id]; }));
    }
    return follows.back();
  }

  NodeId add(Node node) {
    node.per_element =
        node.kind != Node::Kind::Reduce && (node.per_element || stage_.variesInRow(node));
    node.approximate = node.operation != nullptr && bound_.mayApproximate(*node.operation);
    return stage_.add(std::move(node));
  }

  NodeId cast(NodeId value, DataType dtype) {
    if (stage_.nodes[value].dtype == dtype) return value;
    const auto [entry, is_new] = casts_.try_emplace({value, dtype});
    if (is_new)
      entry->second = add({.kind = Node::Kind::Cast, .dtype = dtype, .operands = {value}});
    return entry->second;
  }

  // Small integers, such as quantized weights, pass through a half type unchanged.
  NodeId withoutExactRounding(NodeId id) {
    const Node& node = stage_.nodes[id];
    if (node.kind != Node::Kind::Cast || !isHalfType(node.dtype) || !isSmallInteger(stage_, id))
      return id;
    return cast(node.operands[0], DataType::Float);
  }

  bool isTermOfProduct(const Operation& operation) const { return &operation == multiplication_; }

  NodeId fail() {
    shared_.has_failed = true;
    return add({.kind = Node::Kind::Scalar, .dtype = DataType::Int64});
  }

  NodeId obtain(const TensorView* tensor, const Place& place) {
    for (const auto& [known, node] : obtained_[tensor]) {
      if (known == place) return node;
    }
    if (const Operation& bound = *tensor->definition(); bound_.isNeedlessBound(bound)) {
      const double infinity = -toDouble(identityOf(bound.combiner, 0, DataType::Double));
      return add({.kind = Node::Kind::Scalar, .dtype = DataType::Double, .scalar = infinity});
    }
    const Provision provision = tensor->isFusionInput() ? Provision::Load : shared_.provide(tensor);
    if (provision == Provision::Impossible || shared_.has_failed) return fail();
    const NodeId node = provision == Provision::Load ? load(tensor, place) : compute(tensor, place);
    obtained_[tensor].emplace_back(place, node);
    return node;
  }

  NodeId load(const TensorView* tensor, const Place& place) {
    const std::vector<Expr> strides = bound_.stridesOf(tensor);
    Node node{.kind = Node::Kind::Load,
              .dtype = tensor->dtype(),
              .per_element = place.is_in_empty_row,
              .source = tensor,
              .coordinates = place.coordinates,
              .valid = place.valid};
    for (size_t axis = 0; axis < strides.size(); ++axis)
      node.address = node.address + place.coordinates[axis] * strides[axis];
    node.address = facts_.simplify(node.address);
    if (place.gather != nullptr) {
      node.operands = {place.gather_index};
      node.operation = place.gather;
      node.gather_extent = bound_.specialize(place.gather->gather_extent);
    }
    for (const NodeId id : loads_) {
      const Node& other = stage_.nodes[id];
      if (other.source == tensor && other.address == node.address && other.valid == node.valid &&
          other.operands == node.operands && other.operation == node.operation &&
          !has_empty_rows_) {
        return id;
      }
    }
    return loads_.emplace_back(add(std::move(node)));
  }

  Guard validity(const Operand& operand, const Place& place) const {
    const Guard guard =
        mapSlacks(operand.map.valid, [&](const Expr& slack) { return bound_.specialize(slack); });
    return facts_.simplify(substitute(guard, atCoordinates(place.coordinates)));
  }

  NodeId obtain(const Operand& operand, const Place& place) {
    const Substitution at = atCoordinates(place.coordinates);
    const auto moved = [&](const Expr& expr) {
      return facts_.simplify(substitute(bound_.specialize(expr), at));
    };
    if (operand.tensor == nullptr) {
      const Expr* expr = operand.scalar.asExpr();
      return add({.kind = Node::Kind::Scalar,
                  .dtype = operand.scalar.dtype(),
                  .scalar = expr != nullptr ? Scalar(moved(*expr)) : operand.scalar});
    }
    Place source{{},
                 both(place.valid, validity(operand, place)),
                 place.gather,
                 place.gather_index,
                 place.is_in_empty_row};
    const std::vector<Expr>& sizes = bound_.sizesOf(operand.tensor);
    for (size_t axis = 0; axis < sizes.size(); ++axis) {
      source.coordinates.push_back(sizes[axis] == 1 ? 0 : moved(operand.map.coordinates[axis]));
    }
    return obtain(operand.tensor, source);
  }

  NodeId compute(const TensorView* tensor, const Place& place) {
    for (const auto& [known, node] : computed_[tensor]) {
      if (known == place) return node;
    }
    const Operation& operation = *tensor->definition();
    NodeId node = 0;
    if (&operation == group_.product) {
      node = product(operation, place);
    } else if (operation.kind == Operation::Kind::Reduce) {
      node = resultOf(tensor, place);
    } else if (operation.runsAlongAxis()) {
      node = alongRow(tensor, place);
    } else if (operation.kind == Operation::Kind::Move) {
      node = move(operation, place);
    } else if (operation.kind == Operation::Kind::Gather) {
      node = gather(operation, place);
    } else {
      Node apply{.kind = Node::Kind::Apply,
                 .dtype = computeType(tensor->dtype()),
                 .operation = &operation};
      for (const Operand& operand : operation.operands)
        apply.operands.push_back(operation.operand_type == DataType::Float &&
                                         !isTermOfProduct(operation)
                                     ? withoutExactRounding(obtain(operand, place))
                                     : obtain(operand, place));
      node = add(std::move(apply));
    }
    node = cast(node, tensor->dtype());  // half types are computed in float
    computed_[tensor].emplace_back(place, node);
    for (const bool per_element : {false, true}) {
      const Group::Member member{tensor, per_element || !stage_.hasRows()};
      if (rows_ == nullptr && place.valid.empty() && place.gather == nullptr &&
          (!per_element || stage_.hasRows()) && fits(bound_, group_, member) &&
          place.coordinates == placeOf(bound_.sizesOf(tensor), member)) {
        shared_.storable.push_back(member);
      }
    }
    return node;
  }

  NodeId link(const Operation& operation, NodeId producer) {
    const NodeId node = add({.kind = Node::Kind::Linked,
                             .dtype = computeType(operation.outputs[0]->dtype()),
                             .per_element = stage_.hasRows(),
                             .operation = &operation});
    shared_.graph.links.push_back({producer, node});
    return node;
  }

  NodeId product(const Operation& operation, const Place& place) {
    Place term{placeOf(bound_.sizesOf(operation.outputs[0]), {.per_element = true})};
    if (place != Place{.coordinates = term.coordinates, .is_in_empty_row = place.is_in_empty_row} ||
        shared_.graph.main > 0)
      return fail();
    const Operation& multiplication = *multiplicationOf(operation);
    term.coordinates.push_back(coordinate(group_.extents.size()));
    Group space{group_.extents, std::vector<bool>(group_.extents.size())};
    space.extents.push_back(bound_.sizesOf(multiplication.outputs[0]).back());
    space.reduced.push_back(false);
    Shared own{bound_, shared_.provide};
    Builder terms(own, space);
    terms.multiplication_ = &multiplication;
    const NodeId sum = terms.add({.kind = Node::Kind::Reduce,
                                  .dtype = DataType::Float,
                                  .operands = {terms.compute(multiplication.outputs[0], term)},
                                  .operation = &operation});
    Stage& stage = shared_.graph.stages.emplace_back(std::move(terms.stage_));
    stage.reduced.back() = true;
    shared_.graph.main = 1;
    return !own.has_failed && !stage.has(Operation::Kind::Gather) &&
                   !(shared_.graph.computesFactor(0) && shared_.graph.computesFactor(1))
               ? link(operation, sum)
               : fail();
  }

  NodeId gather(const Operation& operation, const Place& place) {
    if (rows_ != nullptr) return fail();
    const NodeId result = obtain(operation.operands[1],
                                 {place.coordinates, place.valid, &operation,
                                  obtain(operation.operands[0], place), place.is_in_empty_row});
    // Only a load checks the index.
    const bool is_checked = std::ranges::any_of(
        loads_, [&](NodeId id) { return stage_.nodes[id].operation == &operation; });
    return is_checked ? result : fail();
  }

  NodeId move(const Operation& operation, const Place& place) {
    const DataType type = operation.outputs[0]->dtype();
    Node select{.kind = Node::Kind::Select, .dtype = type};
    for (const Operand& operand : operation.operands) {
      const bool is_last = &operand == &operation.operands.back();
      Guard guard = validity(operand, place);
      if (!is_last && std::ranges::count(guard, Condition{-1}) > 0) continue;
      select.operands.push_back(cast(obtain(operand, place), type));
      if (is_last || guard.empty()) break;
      select.guards.push_back(std::move(guard));
    }
    return select.guards.empty() ? select.operands[0] : add(std::move(select));
  }

  NodeId reduce(const Operation& operation, bool across_rows) {
    if (reductions_.contains(&operation)) return reductions_.at(&operation);
    Node node{.kind = Node::Kind::Reduce,
              .dtype = computeType(operation.outputs[0]->dtype()),
              .across_rows = across_rows,
              .operation = &operation};
    const Place element{.coordinates = placeOf(spaceOf(bound_, operation), {.per_element = true}),
                        .is_in_empty_row = has_empty_rows_};
    for (const Operand& operand : operation.operands)
      node.operands.push_back(obtain(operand, element));
    return reductions_[&operation] = add(std::move(node));
  }

  NodeId resultOf(const TensorView* tensor, const Place& place) {
    const Operation* operation = tensor->definition();
    if (std::ranges::count(group_.reductions, operation) == 0 ||
        place.coordinates != placeOf(bound_.sizesOf(tensor), {.per_element = false}))
      return fail();
    if (rows_ != nullptr) return link(*operation, rows_->reduce(*operation, true));
    const NodeId first = reduce(*operation, false);
    return componentOf(first, tensor, computeType(tensor->dtype()));
  }

  NodeId alongRow(const TensorView* tensor, const Place& place) {
    const Operation* operation = tensor->definition();
    const Place element{.coordinates = placeOf(bound_.sizesOf(tensor), {.per_element = true}),
                        .is_in_empty_row = has_empty_rows_};
    if (std::ranges::count(group_.reductions, operation) == 0 ||
        place.coordinates != element.coordinates)
      return fail();
    if (!stage_.hasRows()) {  // its axis has one element
      const auto own = std::ranges::find(operation->outputs, tensor) - operation->outputs.begin();
      return obtain(operation->operands[own], element);
    }
    if (!reductions_.contains(operation)) {
      Node node{.kind = Node::Kind::AlongRow,
                .dtype = operation->outputs[0]->dtype(),
                .per_element = true,
                .operation = operation};
      for (const Operand& operand : operation->operands)
        node.operands.push_back(obtain(operand, element));
      reductions_[operation] = add(std::move(node));
    }
    return componentOf(reductions_.at(operation), tensor, tensor->dtype());
  }

  NodeId componentOf(NodeId first, const TensorView* tensor, DataType dtype) {
    const std::vector<TensorView*>& all = tensor->definition()->outputs;
    const size_t component = std::ranges::find(all, tensor) - all.begin();
    if (component == 0) return first;
    return add(
        {.kind = Node::Kind::Result, .dtype = dtype, .operands = {first}, .component = component});
  }

  using Memo = std::unordered_map<const TensorView*, std::vector<std::pair<Place, NodeId>>>;

  Shared& shared_;
  const BoundFusion& bound_;
  const Group& group_;
  Builder* rows_;
  Stage stage_;
  Facts facts_;
  Memo obtained_;
  Memo computed_;
  std::unordered_map<const Operation*, NodeId> reductions_;
  std::map<std::pair<NodeId, DataType>, NodeId> casts_;
  std::vector<NodeId> loads_;
  bool has_empty_rows_ = false;
  const Operation* multiplication_ = nullptr;  // whose operands go to tensor cores
};

}  // namespace

std::optional<BuiltKernel> buildKernel(const BoundFusion& bound, const Group& group,
                                       const Provide& provide) {
  Builder::Shared shared{bound, provide};
  Builder rows(shared, group);
  const std::vector<Expr> width = extentsOf(group, {.per_element = false, .per_column = true});
  const Group space{width, std::vector<bool>(width.size()), group.column_reductions};
  std::optional<Builder> columns;
  for (const Group::Member& member : group.stored) {
    if (member.per_column && !columns) columns.emplace(shared, space, &rows);
    member.per_column ? columns->store({member.tensor, true}) : rows.store(member);
  }
  if (shared.has_failed) return std::nullopt;
  rows.finish();
  if (columns) columns->finish();
  return BuiltKernel{std::make_shared<const KernelGraph>(std::move(shared.graph)),
                     std::move(shared.storable)};
}

}  // namespace fusewright
