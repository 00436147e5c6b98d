"""Operations that read where an index tensor says. A kernel checks each index."""

from typing import Any, NamedTuple

import torch

import fusewright as fw

from ..fakes import is_empty
from ..values import Unsupported
from .registry import Op, Tensor, cast, lowering, with_an_axis

aten = torch.ops.aten

_MASKS = (fw.DataType.Bool, fw.DataType.UInt8)


def wrapped(index: Tensor, extent: Any) -> Tensor:
    """A negative index counts from the end."""
    index = cast(index, fw.DataType.Int64)
    return fw.where(fw.lt(index, 0), fw.add(index, extent), index)


@lowering(aten.embedding.default)
def embedding(op: Op, weight: Tensor, indices: Tensor, *_: Any) -> Tensor:
    return fw.embedding(weight, indices)


@lowering(aten.index_select.default)
def index_select(op: Op, x: Tensor, axis: int, indices: Tensor) -> Tensor:
    return fw.index_select(with_an_axis(x), axis, indices)


@lowering(aten.gather.default)
def gather(op: Op, x: Tensor, axis: int, indices: Tensor, sparse_grad: bool = False) -> Tensor:
    return fw.gather(with_an_axis(x), axis, with_an_axis(indices))


class Joined(NamedTuple):
    """A tensor with its indexed axes made one, so that there is a single look-up."""

    x: Tensor
    axis: int
    positions: Tensor
    order: list[int]  # of the original's axes, before they were joined
    sizes: list[Any]  # in that order

    def restored(self, x: Tensor) -> Tensor:
        """From a tensor like `x` to one like the original."""
        if x.rank == len(self.order):
            return x
        back = sorted(range(len(self.order)), key=self.order.__getitem__)
        return fw.permute(fw.reshape(x, self.sizes), back)


def joined_index(x: Tensor, indices: list[Tensor | None], sizes: list[Any]) -> Joined:
    given = {axis: each for axis, each in enumerate(indices) if each is not None}
    joined: Any = None
    extent: Any = 1
    for axis, each in given.items():
        each = wrapped(each, sizes[axis])
        if joined is not None:
            # A bad index must not wrap into the next row: -1 keeps it bad.
            is_valid = fw.bitwise_and(fw.ge(each, 0), fw.lt(each, sizes[axis]))
            is_valid = fw.bitwise_and(
                is_valid, fw.bitwise_and(fw.ge(joined, 0), fw.lt(joined, extent))
            )
            each = fw.where(is_valid, fw.add(fw.mul(joined, sizes[axis]), each), -1)
        joined, extent = each, extent * sizes[axis]
    # The indices' axes take the place of adjacent indexed axes, and otherwise come first.
    axes = list(given)
    place = axes[0] if axes[-1] - axes[0] + 1 == len(axes) else 0
    others = [axis for axis in range(x.rank) if axis not in given]
    order = others[:place] + axes + others[place:]
    if len(axes) > 1:
        x = fw.flatten(fw.permute(x, order), place, place + len(axes) - 1)
    return Joined(x, place, joined, order, [sizes[axis] for axis in order])


@lowering(aten.index.Tensor, aten._unsafe_index.Tensor)
def index(op: Op, x: Tensor, indices: list[Tensor | None]) -> Tensor:
    if any(getattr(each, "dtype", None) in _MASKS for each in indices) or is_empty(
        op.fake_argument(0)
    ):
        raise Unsupported
    joined = joined_index(x, indices, op.sizes_of(0))
    return fw.index_select(joined.x, joined.axis, joined.positions)
