"""Max pooling over small windows, written out tap by tap."""

import functools
import itertools
import math
from dataclasses import dataclass
from typing import Any

import torch

import fusewright as fw

from ..fakes import is_empty
from .movement import pad_axis
from .registry import REALS, Op, Tensor, Unsupported, cast, constant, lowering, widen
from .views import take

aten = torch.ops.aten

_MOST_TAPS = 16  # each is a load; beyond this ATen's loop does better
_AXES = (-2, -1)


@dataclass
class _Window:
    """Along one axis."""

    size: int
    stride: int
    padding: int
    dilation: int


def _windows(
    size: Any, stride: Any = (), padding: Any = 0, dilation: Any = 1, *_: Any
) -> list[_Window]:
    def along(numbers: Any, axis: int) -> int:
        return int(
            constant(numbers[axis % len(numbers)] if isinstance(numbers, list | tuple) else numbers)
        )

    settings = (size, stride or size, padding, dilation)
    return [_Window(*(along(each, axis) for each in settings)) for axis in range(2)]


def is_generated(dtype: torch.dtype, *settings: Any) -> bool:
    """Whether both directions are, given the forward operation's arguments after its input."""
    try:
        windows = _windows(*settings)
    except Unsupported:
        return False
    taps = math.prod(window.size for window in windows)
    return dtype.is_floating_point and taps <= _MOST_TAPS and all(w.dilation == 1 for w in windows)


def _checked_windows(op: Op, settings: tuple[Any, ...]) -> list[_Window]:
    fake = op.fake_argument(0)
    if op.dtype not in REALS or is_empty(fake) or not is_generated(fake.dtype, *settings):
        raise Unsupported
    return _windows(*settings)


def _grid(rows: Tensor, columns: Tensor, width: Any) -> Tensor:
    return fw.add(fw.unsqueeze(fw.mul(rows, width), 1), columns)


def _index_type(sizes: list[Any]) -> fw.DataType:
    plane = math.prod(sizes[-2:])
    return fw.DataType.Int32 if isinstance(plane, int) and plane < 2**30 else fw.DataType.Int64


@lowering(aten.max_pool2d_with_indices.default)
def max_pool(op: Op, x: Tensor, *settings: Any) -> tuple[Tensor, Tensor]:
    windows = _checked_windows(op, settings)
    sizes = op.sizes_of(0)
    width, index_type = sizes[-1], _index_type(sizes)
    starts = []
    for axis, window in zip(_AXES, windows, strict=True):
        reach = (op.sizes[axis] - 1) * window.stride + window.size
        x = pad_axis(x, axis, window.padding, reach - window.padding - sizes[axis], -math.inf)
        starts.append(fw.iota(op.sizes[axis], -window.padding, window.stride, index_type))
    corner = _grid(starts[0], starts[1], width)
    # Where every element is -inf, the first that is not padding is the greatest.
    index = _grid(fw.maximum(starts[0], 0), fw.maximum(starts[1], 0), width)
    best = fw.full([], -math.inf, widen(x).dtype)
    for row, column in itertools.product(*(range(window.size) for window in windows)):
        tap = take(x, -2, row, op.sizes[-2], windows[0].stride)
        tap = widen(take(tap, -1, column, op.sizes[-1], windows[1].stride))
        is_better = fw.bitwise_or(fw.gt(tap, best), fw.isnan(tap))
        best = fw.where(is_better, tap, best)
        index = fw.where(is_better, fw.add(corner, row * width + column), index)
    return best, index


def _covering(x: Tensor, axis: int, window: _Window, back: int, extent: Any, fill: int) -> Tensor:
    """For each input position, the element of the last window but `back` that starts by it."""
    axis %= x.rank
    count = (extent + window.padding - 1) // window.stride + 1
    x = pad_axis(x, axis, back, count - back - x.sizes[axis], fill)
    sizes: list[Any] = list(x.sizes)
    sizes.insert(axis + 1, window.stride)
    repeated = fw.flatten(fw.expand(fw.unsqueeze(x, axis + 1), sizes), axis, axis + 1)
    return take(repeated, axis, window.padding, extent)


@lowering(aten.max_pool2d_with_indices_backward.default, unread=(1,))
def max_pool_backward(op: Op, grad: Tensor, _: Any, *rest: Any) -> Tensor:
    """Each position sums the few windows that cover it, so there is no scatter."""
    *settings, indices = rest
    windows = _checked_windows(op, tuple(settings))
    height, width = op.sizes[-2:]
    index_type = _index_type(op.sizes)
    own = _grid(fw.iota(height, 0, 1, index_type), fw.iota(width, 0, 1, index_type), width)
    terms = []
    for backs in itertools.product(*(range(-(-each.size // each.stride)) for each in windows)):
        share, chosen = grad, cast(indices, index_type)
        for axis, window, back in zip(_AXES, windows, backs, strict=True):
            share = _covering(share, axis, window, back, op.sizes[axis], 0)
            chosen = _covering(chosen, axis, window, back, op.sizes[axis], -1)
        terms.append(fw.where(fw.eq(chosen, own), widen(share), 0))
    return functools.reduce(fw.add, terms)
