#include "simulator/reference.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numeric>
#include <unordered_map>

#include "base/arithmetic.h"
#include "base/error.h"
#include "ir/step_loops.h"
#include "simulator/cells.h"
#include "simulator/points.h"

namespace fusewright {
namespace {

using sim::Cell;
using sim::Column;
using sim::Points;
using sim::realCell;
using sim::realOf;

int64_t countOf(const Shape& extents) {
  return std::accumulate(extents.begin(), extents.end(), int64_t{1}, std::multiplies());
}

void convert(Column& values, DataType from, DataType to) {
  sim::castFunction(from, to)(values.data(), values.size(), {values.data()}, {}, {});
}

DataType typeOf(const Operand& operand) {
  return operand.tensor != nullptr ? operand.tensor->dtype() : operand.scalar.dtype();
}

// Whether a wider computation would differ from eager's in a way that matters: by a whole step, or
// by a rounding that a program can rely on, as in (x + big) - big.
bool needsItsOwnPrecision(Opcode opcode) {
  return info(opcode).continuity == Continuity::Steps || opcode == Opcode::Add ||
         opcode == Opcode::Sub || opcode == Opcode::Mul || opcode == Opcode::Div;
}

// For the steps of a long fold: in doubles, unless a rounding could change its result by a step.
sim::RowFunction wideFunction(Opcode opcode, DataType type) {
  const bool widens = isFloating(type) && info(opcode).continuity == Continuity::Smooth;
  return sim::opcodeFunction(opcode, widens ? DataType::Double : type);
}

// Whether `a` comes strictly before `b` in a search for the highest or lowest. NaN comes first.
bool beats(Cell a, Cell b, bool is_real, bool highest) {
  if (!is_real) return highest ? a > b : a < b;
  if (std::isnan(realOf(a)) || std::isnan(realOf(b))) return !std::isnan(realOf(b));
  return highest ? realOf(a) > realOf(b) : realOf(a) < realOf(b);
}

using Tuple = std::array<Cell, 3>;

class Evaluator {
 public:
  Evaluator(const Fusion& fusion, const Arguments& arguments)
      : fusion_(fusion),
        signature_(fusion.signature()),
        bindings_(bindArguments(signature_, arguments)),
        values_(fusion.tensorCount()) {
    for (size_t i = 0; i < arguments.size(); ++i) {
      if (TensorView* const* tensor = std::get_if<TensorView*>(&fusion.inputs()[i])) {
        values_[(*tensor)->id()] = load(arguments[i].tensor());
      } else if (const Parameter* parameter = std::get<Scalar>(fusion.inputs()[i]).asParameter()) {
        parameters_[parameter->id] = arguments[i].number();
      }
    }
  }

  std::vector<Tensor> run() {
    const std::vector<Operation*> operations = fusion_.operations();
    std::vector<size_t> uses(fusion_.tensorCount());
    for (const Fusion::Output& output : fusion_.outputs()) ++uses[output.tensor->id()];
    for (const Operation* operation : operations) {
      for (const Operand& operand : operation->operands) {
        if (operand.tensor != nullptr) ++uses[operand.tensor->id()];
      }
    }
    const StepLoops step_loops(fusion_, operations);
    for (const Operation* operation : operations) {
      if (const Steps* steps = step_loops.around(operation)) {
        // By a loop's last operation, all that it needs from outside has been computed.
        for (const std::vector<Operation*>& loop : step_loops.loops()) {
          if (loop.back() == operation) runSteps(*steps, loop);
        }
        continue;
      }
      compute(*operation);
      for (const Operand& operand : operation->operands) {
        if (operand.tensor == nullptr || --uses[operand.tensor->id()] > 0) continue;
        values_[operand.tensor->id()] = Column();
      }
    }

    std::vector<Tensor> results;
    for (size_t i = 0; i < signature_.outputs.size(); ++i) {
      const Signature::Output& output = signature_.outputs[i];
      results.push_back(Tensor::emptyStrided(evaluate(output.sizes, bindings_),
                                             evaluate(output.strides, bindings_), output.dtype));
      store(values_[fusion_.outputs()[i].tensor->id()], results.back());
    }
    return results;
  }

 private:
  int64_t valueOf(const Expr& expr) const { return evaluate(fusion_.resolve(expr), bindings_); }

  Shape extentsOf(const Axes& axes) const {
    Shape extents;
    for (const IterDomain* axis : axes) extents.push_back(valueOf(axis->extent()));
    return extents;
  }

  template <class Visit>
  void forEachRun(const Shape& extents, Visit visit) const {
    const int64_t total = countOf(extents);
    for (int64_t first = 0; first < total; first += Points::kMaxCount) {
      Points points(extents, first, std::min(Points::kMaxCount, total - first), bindings_);
      if (step_) points.bind(step_->first, Column(points.count(), step_->second));
      visit(points);
    }
  }

  static std::vector<std::byte*> addressesOf(const Tensor& tensor, const Points& points) {
    std::vector<std::byte*> addresses(points.count(), static_cast<std::byte*>(tensor.data()));
    for (int64_t axis = 0; axis < tensor.rank(); ++axis) {
      const Column positions = points.valuesOf(coordinate(axis));
      const int64_t stride = tensor.strides()[axis] * sizeOf(tensor.dtype());
      for (size_t i = 0; i < points.count(); ++i) addresses[i] += positions[i] * stride;
    }
    return addresses;
  }

  Column load(const Tensor& tensor) const {
    FW_CHECK(tensor.onHost(), "the reference takes host tensors, but ", tensor, " is on a GPU");
    Column values(tensor.numel());
    forEachRun(tensor.sizes(), [&](const Points& points) {
      sim::loadRow(&values[points.first()], points.count(), tensor.dtype(),
                   addressesOf(tensor, points).data());
    });
    return values;
  }

  void store(const Column& values, const Tensor& tensor) const {
    forEachRun(tensor.sizes(), [&](const Points& points) {
      sim::storeRow({&values[points.first()]}, points.count(), tensor.dtype(),
                    addressesOf(tensor, points).data());
    });
  }

  Column validity(const Operand& operand, const Points& points) const {
    Column valid(points.count(), 1);
    for (const Condition& condition : operand.map.valid) {
      const Column slack = points.valuesOf(fusion_.resolve(condition.slack));
      for (size_t i = 0; i < valid.size(); ++i) valid[i] &= Cell{condition.holdsAt(slack[i])};
    }
    return valid;
  }

  // The operand's value at the points where `wanted` is set.
  Column read(const Operand& operand, const Points& points, const Column& wanted) const {
    if (operand.tensor == nullptr) {
      const Scalar& scalar = operand.scalar;
      if (scalar.asExpr() != nullptr) return points.valuesOf(fusion_.resolve(*scalar.asExpr()));
      const Number& number = scalar.asNumber() != nullptr
                                 ? *scalar.asNumber()
                                 : parameters_.at(scalar.asParameter()->id);
      return Column(points.count(), sim::cellOf(number, scalar.dtype()));
    }
    Column result = positionsOf(operand, points, wanted);
    const Column& source = values_[operand.tensor->id()];
    for (size_t i = 0; i < result.size(); ++i) result[i] = wanted[i] != 0 ? source[result[i]] : 0;
    return result;
  }

  // In row-major order.
  Column positionsOf(const Operand& operand, const Points& points, const Column& wanted) const {
    const Shape sizes = extentsOf(operand.tensor->domain().logical());
    Column result(points.count());
    for (size_t axis = 0; axis < sizes.size(); ++axis) {
      const Column at = points.valuesOf(fusion_.resolve(operand.map.coordinates.at(axis)));
      for (size_t i = 0; i < result.size(); ++i) {
        if (wanted[i] == 0) continue;
        FW_ASSERT(at[i] >= 0 && at[i] < sizes[axis], "an access map reads position ", at[i],
                  " on axis ", axis, " of ", operand.tensor->name(), ", of sizes ", sizes);
        result[i] = result[i] * sizes[axis] + at[i];
      }
    }
    return result;
  }

  // The same, for arithmetic in `type`. A real that has that compute type already stays wide.
  Column readAs(DataType type, const Operand& operand, const Points& points,
                const Column& wanted) const {
    Column values = read(operand, points, wanted);
    if (computeType(typeOf(operand)) != computeType(type)) {
      convert(values, typeOf(operand), computeType(type));
    }
    return values;
  }

  Column move(const Operation& operation, const Points& points) const {
    const DataType type = operation.outputs[0]->dtype();
    Column result(points.count());
    Column open(points.count(), 1);
    for (const Operand& operand : operation.operands) {
      Column chosen = open;
      if (&operand != &operation.operands.back()) {
        std::ranges::transform(open, validity(operand, points), chosen.begin(), std::bit_and());
      }
      Column values = read(operand, points, chosen);
      if (const DataType from = typeOf(operand); from != type) {
        convert(values, from, computeType(from));
        convert(values, from, type);
      }
      for (size_t i = 0; i < result.size(); ++i) {
        if (chosen[i] == 0) continue;
        result[i] = values[i];
        open[i] = 0;
      }
    }
    return result;
  }

  Column pointwise(const Operation& operation, const Points& points) const {
    const Column everywhere(points.count(), 1);
    std::array<Column, 3> operands;
    for (size_t i = 0; i < operation.operands.size(); ++i) {
      const bool is_condition = i == 0 && info(operation.opcode).typing == Typing::Select;
      operands.at(i) = readAs(is_condition ? DataType::Bool : operation.operand_type,
                              operation.operands[i], points, everywhere);
    }
    const bool widen =
        isFloating(operation.operand_type) && !needsItsOwnPrecision(operation.opcode);
    Column result(points.count());
    sim::opcodeFunction(operation.opcode,
                        widen ? DataType::Double : computeType(operation.operand_type))(
        result.data(), result.size(), {operands[0].data()}, {operands[1].data()},
        {operands[2].data()});
    return result;
  }

  // Gives the points that a mask does not leave out.
  Column bindIndices(const Operation& operation, Points& points) const {
    Column indices = read(operation.operands[0], points, Column(points.count(), 1));
    const int64_t extent = valueOf(operation.gather_extent);
    Column wanted;
    for (int64_t& index : indices) {
      wanted.push_back(operation.role == Operation::Role::Masked && index == kSkippedIndex ? 0 : 1);
      index *= wanted.back();
      FW_CHECK(wanted.back() == 0 || (index >= 0 && index < extent), operation.name,
               " got the index ", index, ", which is out of range for an axis of extent ", extent);
    }
    points.bind(gatheredIndex(), std::move(indices));
    return wanted;
  }

  Column gather(const Operation& operation, Points& points) const {
    return read(operation.operands[1], points, bindIndices(operation, points));
  }

  // Where an index repeats and values do not combine, the last one stays.
  void scatter(const Operation& operation) {
    const Operand& destination = operation.operands[1];
    Column result = values_[destination.tensor->id()];
    forEachRun(extentsOf(operation.domain.root()), [&](Points& points) {
      const Column wanted = bindIndices(operation, points);
      const Column positions = positionsOf(destination, points, wanted);
      const Column values = read(operation.operands[2], points, wanted);
      for (size_t i = 0; i < values.size(); ++i) {
        if (wanted[i] == 0) continue;
        Cell& element = result[positions[i]];
        if (operation.combines) {
          wideFunction(opcodeOf(operation.combiner), destination.tensor->dtype())(
              &element, 1, {&element}, {&values[i]}, {});
        } else {
          element = values[i];
        }
      }
    });
    values_[operation.outputs[0]->id()] = std::move(result);
  }

  // Lets `visit` turn each row of a scan's or a sort's operands, as tuples, into its results.
  template <class Visit>
  void forEachRow(const Operation& operation, Visit visit) {
    const Shape extents = extentsOf(operation.domain.root());
    const int64_t length = extents[operation.along];
    const int64_t step =
        countOf({extents.begin() + static_cast<ptrdiff_t>(operation.along) + 1, extents.end()});
    for (size_t i = 0; i < operation.outputs.size(); ++i) {
      Column& result = values_[operation.outputs[i]->id()] = {};
      forEachRun(extents, [&](const Points& points) {
        const Column part = read(operation.operands[i], points, Column(points.count(), 1));
        result.insert(result.end(), part.begin(), part.end());
      });
    }
    for (int64_t row = 0; row * length < countOf(extents); ++row) {
      const auto cell = [&](int64_t position, size_t i) -> Cell& {
        return values_[operation.outputs[i]->id()]
                      [(row / step * length + position) * step + row % step];
      };
      std::vector<Column> tuples(length, Column(operation.outputs.size()));
      for (int64_t at = 0; at < length; ++at) {
        for (size_t i = 0; i < tuples[at].size(); ++i) tuples[at][i] = cell(at, i);
      }
      visit(tuples);
      for (int64_t at = 0; at < length; ++at) {
        for (size_t i = 0; i < tuples[at].size(); ++i) cell(at, i) = tuples[at][i];
      }
    }
  }

  void scan(const Operation& operation) {
    using Typed = std::pair<Cell, DataType>;
    const auto typed = [&](const Column& tuple) {
      std::vector<Typed> values;
      for (const Cell cell : tuple)
        values.emplace_back(cell, operation.outputs[values.size()]->dtype());
      return values;
    };
    const auto compute = [](const Merge::Step& step, std::vector<Typed> in) -> Typed {
      if (in.empty()) return {sim::cellOf(step.constant, step.dtype), step.dtype};
      const DataType type = in.back().second;
      in.resize(3);
      Cell result = 0;
      (step.opcode ? wideFunction(*step.opcode, type) : sim::castFunction(type, step.dtype))(
          &result, 1, {&in[0].first}, {&in[1].first}, {&in[2].first});
      return {result, step.dtype};
    };
    forEachRow(operation, [&](std::vector<Column>& row) {
      for (size_t at = 1; at < row.size(); ++at) {
        std::ranges::transform(operation.merge->apply(typed(row[at - 1]), typed(row[at]), compute),
                               row[at].begin(), &Typed::first);
      }
    });
  }

  void sortRows(const Operation& operation) {
    forEachRow(operation, [&](std::vector<Column>& row) {
      std::ranges::sort(row);
      for (size_t at = operation.leading; operation.leading > 0 && at < row.size(); ++at) {
        for (size_t i = 0; i < row[at].size(); ++i) row[at][i] = toInt64(operation.identity(i));
      }
    });
  }

  // The row-major position of the result that a point of a reduction's root space goes to.
  Expr resultPosition(const Domain& domain) const {
    // An axis that is absent is a placeholder, whose one position is 0.
    std::unordered_map<const IterDomain*, Expr> at;
    for (size_t axis = 0; axis < domain.root().size(); ++axis) {
      at[domain.root()[axis]] = coordinate(axis);
    }
    for (size_t i = 0; domain.isPartial() && i < domain.transforms().size(); ++i) {
      const Transform& transform = domain.transforms()[i];
      const Expr inner_extent = valueOf(transform.inner->extent());
      if (transform.isSplit()) {
        const Expr shifted = at[transform.whole] + transform.offset;
        at[transform.outer] = floorDiv(shifted, inner_extent);
        at[transform.inner] = floorMod(shifted, inner_extent);
      } else {
        at[transform.whole] = at[transform.outer] * inner_extent + at[transform.inner];
      }
    }
    Expr position;
    for (const IterDomain* axis : domain.logical()) {
      position = position * valueOf(axis->extent()) + at[axis];
    }
    return position;
  }

  // Visits each tuple that a reduction folds, with the position of its result.
  template <class Visit>
  void forEachTuple(const Operation& operation, Visit visit) const {
    const Expr position = resultPosition(operation.domain);
    forEachRun(extentsOf(operation.domain.root()), [&](const Points& points) {
      const Column everywhere(points.count(), 1);
      const Column positions = points.valuesOf(position);
      std::vector<Column> components;
      for (size_t i = 0; i < operation.outputs.size(); ++i) {
        const DataType type = operation.outputs[i]->dtype();
        components.push_back(readAs(type, operation.operands[i], points, everywhere));
        // Values that are equal in their own type must tie.
        if (findsPosition(operation.combiner)) {
          convert(components.back(), type, computeType(type));
        }
      }
      for (size_t point = 0; point < points.count(); ++point) {
        Tuple tuple{};
        for (size_t i = 0; i < components.size(); ++i) tuple.at(i) = components[i][point];
        visit(positions[point], tuple);
      }
    });
  }

  void accumulate(const Operation& operation, Column& totals) const {
    const DataType type = operation.outputs[0]->dtype();
    if (type == DataType::Double && operation.combiner == Combiner::Sum)
      return addCompensated(operation, totals);
    const sim::RowFunction function = wideFunction(opcodeOf(operation.combiner), type);
    forEachTuple(operation, [&](int64_t at, const Tuple& tuple) {
      function(&totals[at], 1, {&totals[at]}, {tuple.data()}, {});
    });
  }

  // Doubles have no wider type, and added one by one they would err more than a kernel's tree.
  void addCompensated(const Operation& operation, Column& totals) const {
    std::vector<double> lost(totals.size());
    forEachTuple(operation, [&](int64_t at, const Tuple& tuple) {
      const double total = realOf(totals[at]);
      const double term = realOf(tuple[0]);
      const double sum = total + term;
      lost[at] += std::fabs(total) >= std::fabs(term) ? (total - sum) + term : (term - sum) + total;
      totals[at] = realCell(sum);
    });
    for (size_t at = 0; at < totals.size(); ++at) {
      if (lost[at] != 0 && std::isfinite(lost[at]))
        totals[at] = realCell(realOf(totals[at]) + lost[at]);
    }
  }

  // `positions` is null for a plain maximum or minimum.
  void findExtremes(const Operation& operation, Column& best, Column* positions) const {
    const bool is_real = isFloating(operation.outputs[0]->dtype());
    const bool highest =
        operation.combiner != Combiner::Min && operation.combiner != Combiner::ArgMin;
    forEachTuple(operation, [&](int64_t at, const Tuple& tuple) {
      if (beats(best[at], tuple[0], is_real, highest)) return;
      const bool wins = beats(tuple[0], best[at], is_real, highest);
      if (!wins && (positions == nullptr || (*positions)[at] < tuple[1])) return;
      best[at] = tuple[0];
      if (positions != nullptr) (*positions)[at] = tuple[1];
    });
  }

  // By the definition, in two passes. A mean is kept between the extremes, which rounding could
  // make it leave, so that equal doubles have no spread.
  void findMoments(const Operation& operation, Column& means, Column& squares,
                   Column& counts) const {
    const auto add = [](Cell& total, double term) { total = realCell(realOf(total) + term); };
    constexpr double kInfinity = std::numeric_limits<double>::infinity();
    std::vector<std::pair<double, double>> extremes(means.size(), {kInfinity, -kInfinity});
    forEachTuple(operation, [&](int64_t at, const Tuple& tuple) {
      const double x = realOf(tuple[0]);
      add(means[at], x * static_cast<double>(tuple[2]));
      counts[at] += tuple[2];
      extremes[at] = {std::min(extremes[at].first, x), std::max(extremes[at].second, x)};
    });
    for (size_t at = 0; at < means.size(); ++at) {
      if (counts[at] == 0) continue;
      const double mean = realOf(means[at]) / static_cast<double>(counts[at]);
      means[at] = realCell(std::min(std::max(mean, extremes[at].first), extremes[at].second));
    }
    forEachTuple(operation, [&](int64_t at, const Tuple& tuple) {
      const double deviation = realOf(tuple[0]) - realOf(means[at]);
      add(squares[at], realOf(tuple[1]) + static_cast<double>(tuple[2]) * deviation * deviation);
    });
  }

  void sumExponentials(const Operation& operation, Column& highest, Column& sums) const {
    findExtremes(operation, highest, nullptr);
    forEachTuple(operation, [&](int64_t at, const Tuple& tuple) {
      if (realOf(highest[at]) == -std::numeric_limits<double>::infinity()) return;
      sums[at] = realCell(realOf(sums[at]) +
                          realOf(tuple[1]) * std::exp(realOf(tuple[0]) - realOf(highest[at])));
    });
  }

  Column startOf(const Operation& sum, const Operand& start) const {
    Shape extents;
    for (const IterDomain* axis : sum.domain.root())
      extents.push_back(axis->isReduction() ? 1 : valueOf(axis->extent()));
    Column result;
    forEachRun(extents, [&](const Points& points) {
      const Column part = readAs(sum.outputs[0]->dtype(), start, points, Column(points.count(), 1));
      result.insert(result.end(), part.begin(), part.end());
    });
    return result;
  }

  void reduce(const Operation& operation) {
    const auto result = [&](size_t i) -> Column& { return values_[operation.outputs.at(i)->id()]; };
    for (size_t i = 0; i < operation.outputs.size(); ++i) {
      const DataType type = computeType(operation.outputs[i]->dtype());
      result(i).assign(countOf(extentsOf(operation.domain.logical())),
                       sim::cellOf(identityOf(operation.combiner, i, type), type));
    }
    if (const Operand* start = operation.start()) result(0) = startOf(operation, *start);
    switch (operation.combiner) {
      case Combiner::Sum:
      case Combiner::Product: return accumulate(operation, result(0));
      case Combiner::Max:
      case Combiner::Min: return findExtremes(operation, result(0), nullptr);
      case Combiner::ArgMax:
      case Combiner::ArgMin: return findExtremes(operation, result(0), &result(1));
      case Combiner::MaxSum: return sumExponentials(operation, result(0), result(1));

      case Combiner::Welford: return findMoments(operation, result(0), result(1), result(2));
    }
  }

  void map(const Operation& operation) {
    const Shape extents = extentsOf(operation.domain.root());
    Column result;
    result.reserve(countOf(extents));
    forEachRun(extents, [&](Points& points) {
      const Column part = operation.kind == Operation::Kind::Pointwise
                              ? pointwise(operation, points)
                          : operation.kind == Operation::Kind::Gather ? gather(operation, points)
                                                                      : move(operation, points);
      result.insert(result.end(), part.begin(), part.end());
    });
    values_[operation.outputs[0]->id()] = std::move(result);
  }

  void compute(const Operation& operation) {
    if (operation.kind == Operation::Kind::Input) return;
    switch (operation.kind) {
      case Operation::Kind::Scatter: scatter(operation); break;
      case Operation::Kind::Scan: scan(operation); break;
      case Operation::Kind::Sort: sortRows(operation); break;
      case Operation::Kind::Reduce: reduce(operation); break;
      default: map(operation);
    }
    for (const TensorView* output : operation.outputs) {
      if (!isNarrowReal(output->dtype())) continue;
      convert(values_[output->id()], DataType::Double, DataType::Float);
      convert(values_[output->id()], DataType::Float, output->dtype());
    }
  }

  void runSteps(const Steps& steps, const std::vector<Operation*>& loop) {
    std::vector<std::pair<Column*, Column*>> carried;  // each state, and its latest value
    for (const Operation* operation : loop) {
      if (operation->kind != Operation::Kind::Carry) continue;
      const auto [state, latest] = carried.emplace_back(&values_[stateOf(*operation)->id()],
                                                        &values_[operation->outputs[0]->id()]);
      *latest = *state;
    }
    for (int64_t step = 0, length = valueOf(steps.length); step < length; ++step) {
      step_ = {steps.index, step};
      for (const auto& [state, latest] : carried) *state = *latest;
      for (const Operation* operation : loop) {
        if (operation->kind != Operation::Kind::Stack) {
          compute(*operation);
          continue;
        }
        const Column& part = values_[operation->operands[0].tensor->id()];
        Column& stack = values_[operation->outputs[0]->id()];
        stack.insert(stack.end(), part.begin(), part.end());
      }
    }
    step_.reset();
  }

  const Fusion& fusion_;
  const Signature signature_;
  const Bindings bindings_;
  std::unordered_map<size_t, Number> parameters_;
  std::vector<Column> values_;                    // by tensor, in row-major order
  std::optional<std::pair<Expr, int64_t>> step_;  // within a recurrence
};

}  // namespace

std::vector<Tensor> evaluateReference(const Fusion& fusion, const Arguments& arguments) {
  fusion.refuseExternalWork("the reference evaluator");
  return Evaluator(fusion, arguments).run();
}

}  // namespace fusewright
