#include "ops/movement.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "ops/define.h"
#include "ops/pointwise.h"

namespace fusewright {
namespace {

TensorView* view(const char* name, TensorView* x, const std::vector<Expr>& sizes,
                 std::vector<Expr> coordinates) {
  return defineMove(x->fusion(), name, sizes, {{x, {std::move(coordinates)}}}, x->dtype());
}

std::string about(const char* operation, TensorView* x) {
  return str(operation, " of ", describe(nonNull(x, operation)));
}

Expr sliceBound(TensorView* x, const Expr& bound, const Expr& extent) {
  const std::optional<int64_t> constant = bound.asConstant();
  if (!constant)
    x->fusion()->requireAtMost(0, bound,
                               about("slice", x) + ": a run-time bound must not be negative");
  const Expr position = constant && *constant < 0 ? extent + bound : bound;
  return extent.asConstant() ? maxOf(0, minOf(position, extent)) : position;
}

// A gather, yet to be defined.
Operation lookUp(const char* name, TensorView* x, size_t axis, TensorView* index,
                 const std::vector<Expr>& sizes, AccessMap index_map, AccessMap data_map) {
  FW_CHECK(!isFloating(index->dtype()) && index->dtype() != DataType::Bool, about(name, x),
           ": the index must be an integer tensor, but is a ", index->dtype(), " one");
  data_map.coordinates[axis] = gatheredIndex();
  return {.kind = Operation::Kind::Gather,
          .name = name,
          .operands = {{index, std::move(index_map)}, {x, std::move(data_map)}},
          .gather_extent = x->sizes()[axis],
          .domain = Domain(x->fusion(), sizes, {})};
}

// The axes of `index` take the place of `axis`.
Operation lookUpSlices(const char* name, TensorView* x, int64_t axis, TensorView* index) {
  const std::string what = about(name, x);
  const size_t gathered = wrapAxis(axis, x->rank(), what);
  std::vector<Expr> sizes;
  AccessMap index_map;
  AccessMap data_map;
  for (int64_t source = 0; source < x->rank(); ++source) {
    data_map.coordinates.push_back(coordinate(sizes.size()));
    if (source != static_cast<int64_t>(gathered)) {
      sizes.push_back(x->size(source));
      continue;
    }
    for (const Expr& size : nonNull(index, name)->sizes()) {
      index_map.coordinates.push_back(coordinate(sizes.size()));
      sizes.push_back(size);
    }
  }
  return lookUp(name, x, gathered, index, sizes, index_map, data_map);
}

Operation lookUpElements(const char* name, TensorView* x, int64_t axis, TensorView* index) {
  const std::string what = about(name, x);
  const size_t gathered = wrapAxis(axis, x->rank(), what);
  FW_CHECK(nonNull(index, name)->rank() == x->rank(), what, ": the index must have rank ",
           x->rank(), ", but has rank ", index->rank());
  for (int64_t other = 0; other < x->rank(); ++other) {
    if (other == static_cast<int64_t>(gathered)) continue;
    x->fusion()->requireAtMost(index->size(other), x->size(other),
                               str(what, ": the index must not be longer on axis ", other));
  }
  const AccessMap identity = AccessMap::identity(x->rank());
  return lookUp(name, x, gathered, index, index->sizes(), identity, identity);
}

TensorView* defineLike(TensorView* x, Operation operation) {
  return x->fusion()->define(std::move(operation), {x->dtype()})->outputs[0];
}

// Writes where the gather `operation` would read.
TensorView* defineScatter(Operation operation, TensorView* values, const ScatterOptions& options) {
  TensorView*& index = operation.operands[0].tensor;
  TensorView*& x = operation.operands[1].tensor;
  const std::string what = about(operation.name.c_str(), x);
  FW_CHECK(nonNull(values, operation.name.c_str())->dtype() == x->dtype(), what,
           ": the values must be ", x->dtype(), ", but are ", values->dtype(), "; cast them first");
  const Axes& root = operation.domain.root();
  FW_CHECK(values->rank() == std::ssize(root), what, ": the values must have rank ", root.size(),
           ", but have rank ", values->rank());
  for (int64_t i = 0; i < values->rank(); ++i) {
    x->fusion()->requireEqual(root[i]->extent(), values->size(i),
                              str(what, ": axis ", i, " of the values must fit it and the index"));
  }
  if (options.combiner) {
    FW_CHECK(sizeOf(x->dtype()) > 1, what, ": there is no atomic ", opcodeOf(*options.combiner),
             " for ", x->dtype(), "; cast it to a wider type");
    opcodeOf(operation.combiner = *options.combiner);  // which refuses the others
    operation.combines = true;
  }
  if (options.mask != nullptr) {
    TensorView* masked = where(options.mask, inType(DataType::Int64, index), kSkippedIndex);
    FW_CHECK(masked->sizes() == index->sizes(), what, ": the mask must be like the index");
    index = masked;
    operation.role = Operation::Role::Masked;
  }
  // The copy goes ahead of the values, so that their kernel can scatter them.
  if (!memoryOwnerOf(x)->isFusionInput()) {
    const Operation* place = x->isGiven() ? nullptr : x->fusion()->after(x->definition());
    x = x->fusion()->define(copyOf(x), {x->dtype()}, place)->outputs[0];
  }
  // All of an operand must be read before any of `x` is written.
  if (index == x) index = set(x);
  TensorView* destination = x;
  operation.operands.push_back(whole(values == x ? set(x) : values));
  operation.kind = Operation::Kind::Scatter;
  operation.overwrites = 1;
  operation.domain.setResultSizes(destination->sizes());
  return defineLike(destination, std::move(operation))->setMemoryType(MemoryType::Global);
}

}  // namespace

TensorView* broadcast(TensorView* x, const std::vector<bool>& is_new) {
  const std::string what = about("broadcast", x);
  FW_CHECK(std::ranges::count(is_new, false) == x->rank(), what, ": it has ", x->rank(),
           " axes, but ", std::ranges::count(is_new, false), " flags are false");
  std::vector<Expr> sizes;
  std::vector<Expr> coordinates;
  for (size_t axis = 0; axis < is_new.size(); ++axis) {
    sizes.push_back(is_new[axis] ? 1 : x->size(std::ssize(coordinates)));
    if (!is_new[axis]) coordinates.push_back(coordinate(axis));
  }
  return view("broadcast", x, sizes, std::move(coordinates));
}

TensorView* unsqueeze(TensorView* x, int64_t axis) {
  const std::string what = about("unsqueeze", x);
  std::vector<bool> is_new(x->rank() + 1);
  is_new[wrapAxis(axis, x->rank() + 1, what)] = true;
  return broadcast(x, is_new);
}

TensorView* squeeze(TensorView* x, const std::vector<int64_t>& axes) {
  const std::vector<bool> dropped = axisFlags(x, axes, "squeeze");
  std::vector<Expr> sizes;
  std::vector<Expr> coordinates;
  for (int64_t axis = 0; axis < x->rank(); ++axis) {
    coordinates.push_back(dropped[axis] ? 0 : coordinate(sizes.size()));
    if (dropped[axis]) {
      x->fusion()->requireEqual(
          x->size(axis), 1, str(about("squeeze", x), ": the extent of axis ", axis, " must be 1"));
    } else {
      sizes.push_back(x->size(axis));
    }
  }
  return view("squeeze", x, sizes, std::move(coordinates));
}

TensorView* expand(TensorView* x, const std::vector<Expr>& sizes) {
  const std::string what = about("expand", x);
  FW_CHECK(std::ssize(sizes) >= x->rank(), what, ": it has ", x->rank(), " axes, but got ",
           sizes.size(), " sizes");
  std::vector<Expr> result = sizes;
  std::vector<Expr> coordinates;
  for (int64_t axis = 0; axis < x->rank(); ++axis) {
    const size_t place = sizes.size() - x->rank() + axis;
    if (sizes[place] == -1) result[place] = x->size(axis);
    const bool stretched = x->size(axis) == 1 && result[place] != 1;
    if (!stretched) {
      x->fusion()->requireEqual(
          x->size(axis), result[place],
          str(what, ": axis ", axis, " is not a broadcast, so it must keep its extent"));
    }
    coordinates.push_back(stretched ? 0 : coordinate(place));
  }
  TensorView* expanded = view("expand", x, result, std::move(coordinates));
  expanded->definition()->role = Operation::Role::Expand;
  return expanded;
}

TensorView* permute(TensorView* x, const std::vector<int64_t>& order) {
  axisFlags(x, order, "permute");
  FW_CHECK(std::ssize(order) == x->rank(), about("permute", x), ": it has ", x->rank(),
           " axes, but the order names ", order.size());
  std::vector<Expr> sizes;
  std::vector<Expr> coordinates(order.size());
  for (size_t axis = 0; axis < order.size(); ++axis) {
    sizes.push_back(x->size(order[axis]));
    coordinates[wrapAxis(order[axis], x->rank(), "permute")] = coordinate(axis);
  }
  return view("permute", x, sizes, std::move(coordinates));
}

TensorView* transpose(TensorView* x, int64_t a, int64_t b) {
  const std::string what = about("transpose", x);
  std::vector<int64_t> order(x->rank());
  std::iota(order.begin(), order.end(), 0);
  std::swap(order[wrapAxis(a, x->rank(), what)], order[wrapAxis(b, x->rank(), what)]);
  return permute(x, order);
}

TensorView* reshape(TensorView* x, std::vector<Expr> sizes) {
  const std::string what = about("reshape", x);
  Fusion* fusion = x->fusion();
  for (Expr& size : sizes) size = fusion->resolve(size);
  FW_CHECK(std::ranges::count(sizes, -1) <= 1, what, ": only one size may be -1, but got ", sizes);
  if (const auto inferred = std::ranges::find(sizes, -1); inferred != sizes.end()) {
    // Sizes on both sides cancel, so that an empty batch does not divide by zero.
    std::vector<Expr> whole = x->sizes();
    Expr divisor = 1;
    for (const Expr& size : sizes) {
      if (const auto same = std::ranges::find(whole, size); same != whole.end()) {
        whole.erase(same);
      } else if (size != -1) {
        divisor = divisor * size;
      }
    }
    *inferred = floorDiv(productOf(whole), divisor);
  }
  fusion->requireEqual(
      productOf(x->sizes()), productOf(sizes),
      str(what, " from ", x->sizes(), " to ", sizes, " must keep the number of elements"));
  for (Expr& size : sizes) size = fusion->resolve(size);
  return view("reshape", x, sizes, reshapeCoordinates(x->sizes(), sizes));
}

TensorView* flatten(TensorView* x, int64_t first, int64_t last) {
  const std::string what = about("flatten", x);
  if (x->rank() == 0) return reshape(x, {1});
  std::vector<Expr> sizes = x->sizes();
  const auto begin = sizes.begin() + static_cast<ptrdiff_t>(wrapAxis(first, x->rank(), what));
  const auto end = sizes.begin() + static_cast<ptrdiff_t>(wrapAxis(last, x->rank(), what)) + 1;
  FW_CHECK(begin < end, what, ": axis ", first, " comes after axis ", last);
  *begin = productOf({begin, end});
  sizes.erase(begin + 1, end);
  return reshape(x, sizes);
}

TensorView* flip(TensorView* x, const std::vector<int64_t>& axes) {
  const std::vector<bool> flipped = axisFlags(x, axes, "flip");
  std::vector<Expr> coordinates = AccessMap::identity(x->rank()).coordinates;
  for (int64_t axis = 0; axis < x->rank(); ++axis) {
    if (flipped[axis]) coordinates[axis] = x->size(axis) - 1 - coordinates[axis];
  }
  return view("flip", x, x->sizes(), std::move(coordinates));
}

TensorView* asStrided(TensorView* x, const std::vector<Expr>& sizes,
                      const std::vector<Expr>& strides, const Expr& offset) {
  const std::string what = about("asStrided", x);
  FW_CHECK(sizes.size() == strides.size(), what, ": got ", sizes.size(), " sizes, but ",
           strides.size(), " strides");
  Fusion* fusion = x->fusion();
  fusion->requireAtMost(0, offset, what + ": the offset must not be negative");
  Expr position = offset;
  Expr end = offset + 1;
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    fusion->requireAtMost(0, strides[axis], what + ": a stride must not be negative");
    if (sizes[axis] != 1) position = position + coordinate(axis) * strides[axis];
    end = end + (sizes[axis] - 1) * strides[axis];
  }
  // An empty result reads nothing.
  fusion->requireAtMost(end * minOf(productOf(sizes), 1), productOf(x->sizes()),
                        what + " must not reach past the last element");
  std::vector<Expr> coordinates = reshapeCoordinates(x->sizes(), {productOf(x->sizes())});
  for (Expr& each : coordinates) each = substitute(each, {{coordinate(0), position}});
  return view("asStrided", x, sizes, std::move(coordinates));
}

TensorView* slice(TensorView* x, const std::vector<Slice>& ranges) {
  const std::string what = about("slice", x);
  FW_CHECK(std::ssize(ranges) <= x->rank(), what, ": it has ", x->rank(), " axes, but got ",
           ranges.size(), " ranges");
  std::vector<Expr> sizes = x->sizes();
  std::vector<Expr> coordinates = AccessMap::identity(x->rank()).coordinates;
  for (size_t axis = 0; axis < ranges.size(); ++axis) {
    const int64_t step = ranges[axis].step;
    FW_CHECK(step >= 1, what, ": the step of axis ", axis, " must be at least 1, but is ", step,
             "; flip reverses");
    const Expr start = sliceBound(x, ranges[axis].start, sizes[axis]);
    Expr stop = sliceBound(x, ranges[axis].stop.value_or(sizes[axis]), sizes[axis]);
    if (sizes[axis].asConstant() || (stop - start).asConstant()) stop = maxOf(start, stop);
    const std::string where = str(what, ": on axis ", axis);
    x->fusion()->requireAtMost(0, start, where + " the start must not be negative");
    x->fusion()->requireAtMost(start, stop, where + " the start must not pass the stop");
    x->fusion()->requireAtMost(stop, sizes[axis], where + " the stop must not pass the extent");
    sizes[axis] = ceilDiv(stop - start, step);
    coordinates[axis] = start + coordinates[axis] * step;
  }
  return view("slice", x, sizes, std::move(coordinates));
}

TensorView* pad(TensorView* x, const std::vector<Expr>& widths, const Scalar& value) {
  const std::string what = about("pad", x);
  FW_CHECK(widths.size() % 2 == 0 && std::ssize(widths) <= 2 * x->rank(), what,
           ": widths come in pairs, for at most ", x->rank(), " axes, but got ", widths.size());
  std::vector<Expr> sizes = x->sizes();
  AccessMap map = AccessMap::identity(x->rank());
  for (size_t pair = 0; 2 * pair < widths.size(); ++pair) {
    const size_t axis = sizes.size() - 1 - pair;
    const Expr& before = widths[2 * pair];
    const Expr& after = widths[2 * pair + 1];
    Expr& position = map.coordinates[axis];
    position = position - before;
    if (!(-before).plainlyNonNegative()) addTo(map.valid, atMost(0, position));
    if (!(-after).plainlyNonNegative()) addTo(map.valid, lessThan(position, sizes[axis]));
    sizes[axis] = before + sizes[axis] + after;
  }
  std::vector<Operand> operands = {{x, map}};
  if (!map.valid.empty()) operands.push_back({.scalar = value});
  return defineMove(x->fusion(), "pad", sizes, std::move(operands), x->dtype());
}

namespace {

// A kernel tests every piece for each element, and takes only so many pointers.
constexpr size_t kMostPieces = 16;

TensorView* joinPieces(const std::vector<TensorView*>& pieces, int64_t axis, DataType dtype) {
  TensorView* first = pieces[0];
  const size_t joined = wrapAxis(axis, first->rank(), about("cat", first));
  std::vector<Operand> operands;
  Expr end = 0;
  for (TensorView* piece : pieces) {
    const std::string what = str(about("cat", piece), " and ", describe(first));
    FW_CHECK(piece->fusion() == first->fusion(), what, ": they belong to different fusions");
    FW_CHECK(piece->rank() == first->rank(), what, ": ranks must be equal, but got ", piece->rank(),
             " and ", first->rank());
    for (int64_t other = 0; other < first->rank(); ++other) {
      if (other == static_cast<int64_t>(joined)) continue;
      first->fusion()->requireEqual(piece->size(other), first->size(other),
                                    str(what, ": axis ", other, " must be equal"));
    }
    AccessMap map = AccessMap::identity(first->rank());
    map.coordinates[joined] = coordinate(joined) - end;
    if (!operands.empty()) addTo(map.valid, atMost(end, coordinate(joined)));
    end = end + piece->sizes()[joined];
    if (operands.size() + 1 < pieces.size()) addTo(map.valid, lessThan(coordinate(joined), end));
    operands.push_back({piece, std::move(map)});
  }
  std::vector<Expr> sizes = first->sizes();
  sizes[joined] = end;
  return defineMove(first->fusion(), "cat", sizes, std::move(operands), dtype);
}

bool viewsGiven(const TensorView* x) {
  while (!x->isGiven() && x->definition()->isView()) x = x->definition()->operands[0].tensor;
  return x->isGiven();
}

}  // namespace

TensorView* cat(const std::vector<TensorView*>& pieces, int64_t axis) {
  FW_CHECK(!pieces.empty(), "cat needs at least one tensor");
  DataType dtype = DataType::Bool;
  for (TensorView* piece : pieces) dtype = promoteTypes(dtype, nonNull(piece, "cat")->dtype());
  if (pieces.size() <= kMostPieces) return joinPieces(pieces, axis, dtype);

  // A computed piece is a part by itself, which the kernel that computes it can store.
  std::vector<TensorView*> parts;
  for (auto first = pieces.begin(); first != pieces.end();) {
    const auto limit = first + std::min<ptrdiff_t>(kMostPieces, pieces.end() - first);
    const auto last = std::max(std::find_if_not(first, limit, viewsGiven), first + 1);
    parts.push_back(joinPieces({first, last}, axis, dtype));
    first = last;
  }
  TensorView* whole = joinPieces(parts, axis, dtype);
  whole->definition()->role = Operation::Role::InParts;
  return whole;
}

TensorView* padByEdges(TensorView* x, int64_t axis, int64_t before, int64_t after, bool reflects) {
  const std::string what = about("padByEdges", x);
  const size_t along = wrapAxis(axis, x->rank(), what);
  FW_CHECK(before >= 0 && after >= 0, what, ": the widths must not be negative, but are ", before,
           " and ", after);
  const Expr last = x->size(axis) - 1;
  x->fusion()->requireAtMost(reflects ? std::max(before, after) : 0, last,
                             what + ": the axis is too short for these widths");
  std::vector<Expr> sizes = x->sizes();
  std::vector<Expr> coordinates = AccessMap::identity(sizes.size()).coordinates;
  const Expr shifted = coordinates[along] - before;
  const Expr from_start = maxOf(shifted, reflects ? -shifted : Expr(0));
  coordinates[along] = minOf(from_start, reflects ? 2 * last - from_start : last);
  sizes[along] = before + sizes[along] + after;
  return view("padByEdges", x, sizes, std::move(coordinates));
}

TensorView* unfold(TensorView* x, int64_t axis, int64_t size, int64_t step, int64_t dilation) {
  const std::string what = about("unfold", x);
  const size_t along = wrapAxis(axis, x->rank(), what);
  FW_CHECK(size > 0 && step > 0 && dilation > 0, what,
           ": the size, the step and the dilation must be positive, but are ", size, ", ", step,
           " and ", dilation);
  const Expr reach = Expr(size - 1) * dilation + 1;
  x->fusion()->requireAtMost(reach, x->size(axis), what + ": a window must fit the axis");
  std::vector<Expr> sizes = x->sizes();
  std::vector<Expr> coordinates = AccessMap::identity(sizes.size()).coordinates;
  coordinates[along] = coordinate(along) * step + coordinate(sizes.size()) * dilation;
  sizes[along] = floorDiv(sizes[along] - reach, step) + 1;
  sizes.emplace_back(size);
  return view("unfold", x, sizes, std::move(coordinates));
}

TensorView* gather(TensorView* x, int64_t axis, TensorView* index) {
  return defineLike(x, lookUpElements("gather", x, axis, index));
}

TensorView* indexSelect(TensorView* x, int64_t axis, TensorView* index) {
  return defineLike(x, lookUpSlices("indexSelect", x, axis, index));
}

TensorView* embedding(TensorView* weight, TensorView* index) {
  return indexSelect(weight, 0, index);
}

TensorView* scatter(TensorView* x, int64_t axis, TensorView* index, TensorView* values,
                    const ScatterOptions& options) {
  return defineScatter(lookUpElements("scatter", x, axis, index), values, options);
}

TensorView* indexScatter(TensorView* x, int64_t axis, TensorView* index, TensorView* values,
                         const ScatterOptions& options) {
  return defineScatter(lookUpSlices("indexScatter", x, axis, index), values, options);
}

TensorView* indexCopy(TensorView* x, int64_t axis, TensorView* index, TensorView* values) {
  return defineScatter(lookUpSlices("indexCopy", x, axis, index), values, {});
}

TensorView* indexAdd(TensorView* x, int64_t axis, TensorView* index, TensorView* values) {
  return defineScatter(lookUpSlices("indexAdd", x, axis, index), values, {Combiner::Sum});
}

}  // namespace fusewright
