#include "scheduler/emitted_product.h"

#include <array>

#include "ops/define.h"
#include "ops/movement.h"
#include "symbolic/facts.h"

namespace fusewright {

TensorView* defineProduct(EmittedInterface& interface, const Segment& segment,
                          const Schedule& schedule, const Segment::Node& node) {
  const std::vector<Expr>& extents = interface.extents();
  const size_t rank = extents.size();
  const size_t first_column = rank - schedule.column_axes;
  const size_t first_row = first_column - schedule.row_axes;
  const std::array<size_t, 4> starts = {0, first_row, first_column, rank};
  const auto extentsOf = [&](size_t part) {
    return std::vector(extents.begin() + static_cast<ptrdiff_t>(starts.at(part)),
                       extents.begin() + static_cast<ptrdiff_t>(starts.at(part + 1)));
  };
  // As [batch, rows, depth] or [batch, depth, columns].
  const auto factor = [&](size_t i) {
    const size_t side = 1 + i;
    std::vector<Expr> at(rank, 0);
    at.push_back(coordinate(2 - i));
    for (const size_t part : {size_t{0}, side}) {
      const std::vector<Expr> unravelled =
          reshapeCoordinates(extentsOf(part), {productOf(extentsOf(part))});
      for (size_t axis = 0; axis < unravelled.size(); ++axis)
        at[starts.at(part) + axis] =
            substitute(unravelled[axis], {{coordinate(0), coordinate(part)}});
    }
    const Segment::Node& load = segment.nodes[node.operands[i]];
    const Expr address = rejoin(substitute(interface.rename(load.address), atCoordinates(at)));
    std::vector<Expr> sizes = {productOf(extentsOf(0)), interface.rename(node.depth),
                               interface.rename(node.depth)};
    sizes[side] = productOf(extentsOf(side));
    TensorView* input = interface.inputFor(load.source);
    TensorView* view =
        defineMove(input->fusion(), "factor", sizes, {{input, {{address}}}}, load.dtype)->fold();
    return first_row > 0 ? view : squeeze(view, {0})->fold();
  };
  TensorView* a = factor(0);
  const TiledMatmul tiled = tiledMatmul(a, factor(1), schedule.tiles);
  tiled.a->promoteReuse();
  tiled.b->promoteReuse();
  Operand result{tiled.result};
  const std::vector<Expr> own = AccessMap::identity(rank).coordinates;
  for (size_t part = first_row > 0 ? 0 : 1; part < 3; ++part) {
    result.map.coordinates.push_back(
        rowMajorIndex({own.begin() + static_cast<ptrdiff_t>(starts.at(part)),
                       own.begin() + static_cast<ptrdiff_t>(starts.at(part + 1))},
                      extentsOf(part)));
  }
  return defineMove(a->fusion(), "product", extents, {result}, schedule.tiles.result);
}

}  // namespace fusewright
