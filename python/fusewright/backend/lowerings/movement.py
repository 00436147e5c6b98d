"""Operations that copy or rearrange elements into new memory."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true

import fusewright as fw

from ..fakes import all_equal, dense_order, is_empty, mutates
from ..symbols import Size
from ..values import Unsupported
from .registry import Op, Tensor, cast, constant, lowering, readers_of, widen
from .views import position, take

aten = torch.ops.aten


def pad_axis(x: Tensor, axis: int, before: Size, after: Size, value: Any = 0) -> Tensor:
    return fw.pad(x, [0, 0] * (x.rank - 1 - axis % x.rank) + [before, after], value)


def spread(x: Tensor, axis: int, start: Size, step: int, extent: Size) -> Tensor:
    """The inverse of a slice, with zeros elsewhere."""
    axis %= x.rank
    sizes: list[Any] = list(x.sizes)
    if step > 1:
        sizes[axis] *= step
        x = fw.reshape(pad_axis(fw.unsqueeze(x, axis + 1), axis + 1, 0, step - 1), sizes)
    return pad_axis(x, axis, start, extent - start - sizes[axis])


def _scatter(op: Op, x: Tensor, source: Tensor, axis: int, start: Size, step: int) -> Tensor:
    axis %= x.rank
    extent = op.sizes[axis]
    shape: list[Any] = [1] * x.rank
    shape[axis] = source.sizes[axis]
    inside = spread(fw.ones(shape, fw.DataType.Bool), axis, start, step, extent)
    return fw.where(inside, spread(cast(source, op.dtype), axis, start, step, extent), x)


@lowering(
    aten.clone.default,
    aten._to_copy.default,
    aten.detach_copy.default,
    aten.lift_fresh_copy.default,
    torch.ops.prims.convert_element_type.default,
    torch.ops.prims.clone.default,
)
def clone(op: Op, x: Tensor, *_: Any, **__: Any) -> Tensor:
    return x


@lowering(aten.copy.default, aten.fill.Tensor, unread=(0,))
def copy(op: Op, _: Any, source: Tensor, *__: Any) -> Tensor:
    if source.rank > len(op.sizes):
        raise Unsupported
    return fw.expand(source, op.sizes)


_BY_BITS: dict[tuple[torch.dtype, torch.dtype], Callable[[Tensor], Tensor]] = {
    (torch.float32, torch.int32): fw.to_bits,
    (torch.float64, torch.int64): fw.to_bits,
    (torch.int32, torch.float32): fw.from_bits,
    (torch.int64, torch.float64): fw.from_bits,
    (torch.uint8, torch.float8_e8m0fnu): lambda x: fw.where(
        fw.eq(x, 255), math.nan, fw.scalbn(1.0, fw.sub(cast(x, fw.DataType.Float), 127))
    ),
    (torch.float8_e8m0fnu, torch.uint8): lambda x: fw.right_shift(fw.to_bits(widen(x)), 23),
}


@lowering(aten.view.dtype)
def view_bits(op: Op, x: Tensor, dtype: torch.dtype) -> Tensor:
    """As a copy, where nothing can tell that from a view."""
    pair = op.fake_argument(0).dtype, dtype
    is_seen = any(each.op == "output" or mutates(each) for each in readers_of(op.node))
    is_plain = op.fake.is_contiguous() and all_equal([op.fake.storage_offset()], [0])
    if pair not in _BY_BITS or is_seen or not is_plain or op.root_of(0).is_written_by_plan:
        raise Unsupported
    return _BY_BITS[pair](x)


@lowering(aten.cat.default)
def cat(op: Op, pieces: list[Tensor], dim: int = 0) -> Tensor:
    # An empty piece may even have another rank.
    fakes = op.fake_argument(0)
    pieces = [piece for piece, fake in zip(pieces, fakes, strict=True) if not is_empty(fake)]
    return fw.cat([cast(piece, op.dtype) for piece in pieces], dim)


@lowering(aten.constant_pad_nd.default)
def constant_pad(op: Op, x: Tensor, widths: list[Size], value: Any = 0) -> Tensor:
    if is_empty(op.fake_argument(0)):
        return fw.full(op.sizes, value, op.dtype)
    return fw.pad(x, widths, value)


@lowering(aten.flip.default, torch.ops.prims.rev.default)
def flip(op: Op, x: Tensor, axes: list[int]) -> Tensor:
    return fw.flip(x, axes if x.rank else [])


@lowering(aten.repeat.default)
def repeat(op: Op, x: Tensor, counts: list[Size]) -> Tensor:
    sizes = [1] * (len(counts) - x.rank) + op.sizes_of(0)
    spaced = fw.reshape(x, [each for size in sizes for each in (1, size)])
    return fw.expand(spaced, [each for pair in zip(counts, sizes, strict=True) for each in pair])


@lowering(aten.roll.default)
def roll(op: Op, x: Tensor, shifts: list[Size], axes: Any = ()) -> Tensor:
    if not axes or x.rank == 0:
        x, axes = fw.flatten(x), [0]
    for shift, axis in zip(shifts, axes, strict=True):
        size = x.sizes[axis]
        moved = shift % size
        if len(axes) == 1 or all_equal([op.fake_argument(0).stride(axis)], [1]):
            x = fw.cat([take(x, axis, size - moved, moved), take(x, axis, 0, size - moved)], axis)
            continue
        # Pieces keep their vectors, but each axis doubles their loads. A remainder adds none.
        sizes: list[Any] = list(x.sizes)
        axis %= x.rank
        twice = fw.expand(fw.unsqueeze(x, axis), [*sizes[:axis], 2, *sizes[axis:]])
        sizes[axis] *= 2
        x = take(fw.reshape(twice, sizes), axis, size - moved, size)
    return x


@lowering(aten.slice_scatter.default, unread=(3, 4))
def slice_scatter(
    op: Op, x: Tensor, source: Tensor, axis: int = 0, _: Any = None, __: Any = None, step: Any = 1
) -> Tensor:
    if is_empty(op.fake_argument(1)):
        return x
    if all_equal(op.fake_argument(1).shape, op.fake.shape):
        return source
    start = position(op, op.fake_argument(3), op.fake.shape[axis])
    return _scatter(op, x, source, axis, start, constant(step))


@lowering(aten.select_scatter.default, unread=(3,))
def select_scatter(op: Op, x: Tensor, source: Tensor, axis: int, _: Any) -> Tensor:
    start = position(op, op.fake_argument(3), op.fake.shape[axis])
    return _scatter(op, x, fw.unsqueeze(source, axis), axis, start, 1)


@lowering(aten.slice_backward.default, unread=(1, 3, 4))
def slice_backward(op: Op, grad: Tensor, _: Any, axis: int, __: Any, ___: Any, step: Any) -> Tensor:
    if is_empty(op.fake_argument(0)):
        return fw.zeros(op.sizes, op.dtype)
    start = position(op, op.fake_argument(3), op.fake.shape[axis])
    return spread(grad, axis, start, constant(step), op.sizes[axis])


@lowering(aten.select_backward.default, unread=(1, 3))
def select_backward(op: Op, grad: Tensor, _: Any, axis: int, __: Any) -> Tensor:
    start = position(op, op.fake_argument(3), op.fake.shape[axis])
    return spread(fw.unsqueeze(grad, axis), axis, start, 1, op.sizes[axis])


@lowering(aten.as_strided_scatter.default, unread=(0, 2, 3, 4))
def as_strided_scatter(op: Op, _: Any, source: Tensor, *__: Any) -> Tensor:
    """Only where the source replaces every element, as in the gradient of `as_strided`."""
    whole, sizes, strides = op.fake_argument(0), op.fake_argument(2), op.fake_argument(3)
    order = dense_order(sizes, strides)
    replaces_all = (
        dense_order(whole.shape, whole.stride()) is not None
        and statically_known_true(op.fake_argument(1).numel() == whole.numel())
        and all_equal([whole.storage_offset(), op.fake_argument(4) or 0], [0, 0])
    )
    if order is None or not replaces_all:
        raise Unsupported
    own_strides = op.symbols.integers(whole.stride())
    return fw.as_strided(fw.permute(source, order), op.sizes, own_strides, 0)


@lowering(aten.tril.default, aten.triu.default)
def triangle(op: Op, x: Tensor, diagonal: Size = 0) -> Tensor:
    rows, columns = op.sizes[-2:]
    distance = fw.sub(fw.iota(columns), fw.unsqueeze(fw.iota(rows), 1))
    keeps = fw.le if op.node.target is aten.tril.default else fw.ge
    return fw.where(keeps(distance, diagonal), x, False)
