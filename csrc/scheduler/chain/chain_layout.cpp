#include "scheduler/chain/chain_layout.h"

#include "machine/machine.h"

namespace fusewright {

using enum ParallelType;

void ChainLayout::arrange(Loops& loops, IterDomain* batch, IterDomain* tile,
                          Loops::Bound inner) const {
  IterDomain* together = loops.peel(batch, tiles_.batches_together);
  inner.insert(inner.begin(), {{batch, BIDz}, {together, BIDx}, {tile, BIDy}});
  loops.arrange(inner);
}

Loops::Bound ChainLayout::overThreads(Loops& loops, IterDomain* elements,
                                      ParallelType lanes) const {
  IterDomain* vector = loops.peel(elements, 8);
  IterDomain* x = loops.peel(elements, 4);
  IterDomain* y = loops.peel(elements, 8);
  IterDomain* z = loops.peel(elements, tiles_.rows / kWarpMma.m);
  return {{elements, Unroll}, {z, TIDz}, {y, TIDy}, {x, TIDx}, {vector, lanes}};
}

TensorView* ChainLayout::inFragments(TensorView* tensor, ParallelType pairs) const {
  Loops loops(tensor);
  Axes axes = tensor->getLoopDomain();
  axes.resize(5);
  auto [batch, tile, warp, columns, depth] = std::tie(axes[0], axes[1], axes[2], axes[3], axes[4]);
  IterDomain* g = loops.peel(warp, 8);
  IterDomain* h = loops.peel(warp, 2);
  IterDomain* e = loops.peel(columns, 2);
  IterDomain* t = loops.peel(columns, 4);
  IterDomain* j = loops.peel(columns, 8);
  IterDomain* k = loops.peel(depth, kWarpMma.k);
  IterDomain* in_panel = loops.peel(depth, kPanelWidth / kWarpMma.k);
  // Tiles that a mask leaves whole run without it.
  const bool may_have_mask = depth == nullptr && !tensor->definition()->takesRows() &&
                             !tensor->definition()->boundsRecurrence() && pairs == Unroll;
  IterDomain* whole = may_have_mask ? loops.wrap(columns) : nullptr;
  const ParallelType core = depth == nullptr ? Unroll : tiles_.on_hopper ? GroupMma : Mma;
  arrange(loops, batch, tile,
          {{warp, TIDz},
           {g, TIDy},
           {t, TIDx},
           {whole, Unswitch},
           {depth, Unroll},
           {in_panel, Unroll},
           {columns, core},
           {j, core},
           {h, core},
           {e, depth == nullptr ? pairs : core},
           {k, core}});
  return tensor;
}

TensorView* ChainLayout::asOperand(TensorView* tensor, bool is_resident) const {
  tensor->setMemoryType(MemoryType::Shared)->swizzleStorage(2 * kPanelWidth)->promoteReuse();
  Loops loops(tensor);
  IterDomain* tile = is_resident ? tensor->axis(1) : nullptr;
  if (tiles_.on_hopper) {
    tensor->setRole(1, registersOfRole());
    arrange(loops, tensor->axis(0), tile,
            {{tensor->axis(-3), Unroll}, {tensor->axis(-2), Bulk}, {tensor->axis(-1), Bulk}});
  } else {
    IterDomain* elements = mergeRun(tensor, tensor->rank() - 3, 3);
    arrange(loops, tensor->axis(0), tile, overThreads(loops, elements, TryVectorize));
  }
  return tensor->circularBuffer(is_resident ? 1 : tiles_.slots);
}

TensorView* ChainLayout::asColumns(TensorView* tensor) const {
  tensor->setMemoryType(MemoryType::Shared)->setRole(1, registersOfRole());
  Loops loops(tensor);
  arrange(loops, tensor->axis(0), nullptr, {{tensor->axis(1), Bulk}});
  return tensor->circularBuffer(tiles_.slots);
}

// Two groups of four warps need nearly all of an SM's registers.
int64_t ChainLayout::registersOfRole() const {
  return tiles_.rows > kGroupMma.m ? kFewestRoleRegisters : 0;
}

TensorView* ChainLayout::asRows(TensorView* tensor) const {
  return inFragments(tensor->split(1, tiles_.rows));
}

TensorView* ChainLayout::asResult(TensorView* tensor, int64_t inner, ParallelType lanes) const {
  tensor->split(1, tiles_.rows);
  if (inner == 1) tensor->reorder({{2, 3}});
  Loops loops(tensor);
  IterDomain* elements = mergeRun(tensor, 2, 2);
  arrange(loops, tensor->axis(0), tensor->axis(1), overThreads(loops, elements, lanes));
  return tensor;
}

}  // namespace fusewright
