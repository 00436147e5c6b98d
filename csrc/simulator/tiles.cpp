#include "simulator/tiles.h"

namespace fusewright::sim {

namespace {

Expr productDepth() { return Expr::symbol("tile_k", Expr::Role::Index); }

// The hardware's numbering, whatever lowering took it to be.
Expr placeAmongThreads(const kir::Kernel& kernel) {
  Expr place = 0;
  for (const ParallelType each : {ParallelType::TIDz, ParallelType::TIDy, ParallelType::TIDx})
    place = place * kernel.launch[each] + kir::launchIndex(each);
  return place;
}

Expr laneOf(const kir::Kernel& kernel) { return floorMod(placeAmongThreads(kernel), kWarpSize); }

}  // namespace

Expr laneHoldingFragment(const kir::Kernel& kernel) {
  return 4 * floorDiv(laneOf(kernel), 4) + floorMod(floorDiv(productDepth(), 2), 4);
}

kir::Stmt asScalars(const kir::Kernel& kernel, const kir::Mma& product) {
  const Expr k = productDepth();
  const Expr lane = laneOf(kernel);
  const auto element = [&](const kir::Matrix& matrix, size_t group, const Expr& row,
                           const Expr& shift) {
    const Expr within = matrix.is_fragment  ? floorDiv(k, 8) * matrix.pitch + floorMod(k, 2)
                        : matrix.is_along_k ? row * matrix.pitch + k
                                            : k * matrix.pitch + row;
    const Expr index = matrix.origin.index + shift + matrix.groups[group] + within;
    return kir::cast(
        kir::load({matrix.origin.buffer, index}, kernel.buffers[matrix.origin.buffer].dtype),
        DataType::Float);
  };
  std::vector<kir::Value> rows;
  std::vector<kir::Value> columns;
  for (size_t group = 0; group < product.a.groups.size(); ++group)
    rows.push_back(
        element(product.a, group, floorDiv(lane, 4),
                floorMod(floorDiv(placeAmongThreads(kernel), kWarpSize), 4) * product.warp_stride));
  for (size_t i = 0; i < 2 * product.b.groups.size(); ++i)
    columns.push_back(element(product.b, i / 2, 2 * floorMod(lane, 4) + i % 2, 0));

  kir::Assign update;
  const size_t groups = product.b.groups.size();
  for (int number = 0; number < product.total.width; ++number) {
    const size_t tile = number / 4;
    const kir::Access total = update.targets.emplace_back(
        kir::Access{product.total.buffer, product.total.index + number});
    update.values.push_back(kir::apply(
        Opcode::Fma, {rows[tile / groups * 2 + number / 2 % 2],
                      columns[tile % groups * 2 + number % 2], kir::load(total, DataType::Float)}));
  }
  return {kir::For{k, 16, ParallelType::Serial, {{std::move(update)}}}};
}

kir::Stmt asScalars(const kir::Kernel& kernel, const kir::BulkCopy& copy, int64_t threads) {
  const kir::TensorMap& map = kernel.tensor_maps[copy.map];
  const DataType type = kernel.buffers[copy.source].dtype;
  const Expr step = Expr::symbol("tile_step", Expr::Role::Index);
  const Expr place = step * threads + placeAmongThreads(kernel);
  const Expr x = copy.at[0] + floorMod(place, map.box_width);
  const Expr y = copy.at[1] + floorDiv(place, map.box_width);
  const kir::Value value = kir::load(
      {copy.source, x + y * map.row_stride + copy.at[2] * (kMaxVectorBytes / sizeOf(type))}, type,
      {lessThan(x, map.width), lessThan(y, map.height)});
  const int64_t elements = map.box_width * map.box_height;
  return {kir::For{
      step,
      ceilDiv(Expr(elements), threads),
      ParallelType::Serial,
      {kir::guarded({lessThan(place, elements)},
                    kir::assign({copy.target.buffer, copy.target.index + place}, value))}}};
}

}  // namespace fusewright::sim
