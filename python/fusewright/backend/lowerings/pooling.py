"""Max pooling over small windows, written out tap by tap."""

import functools
import itertools
import math
from typing import Any

import torch

import fusewright as fw

from ..fakes import is_empty
from ..values import Unsupported
from .movement import pad_axis
from .registry import REALS, Op, Tensor, cast, lowering, widen
from .views import take
from .windows import Window, windows_of

aten = torch.ops.aten

_MOST_TAPS = 16  # each is a load; beyond this ATen's loop does better
_AXES = (-2, -1)


def _windows(*settings: Any) -> list[Window]:
    return windows_of(2, *settings[:4])


def is_generated(dtype: torch.dtype, *settings: Any) -> bool:
    """Whether both directions are, given the forward operation's arguments after its input."""
    try:
        windows = _windows(*settings)
    except Unsupported:
        return False
    taps = math.prod(window.size for window in windows)
    return dtype.is_floating_point and taps <= _MOST_TAPS and all(w.dilation == 1 for w in windows)


def _checked_windows(op: Op, settings: tuple[Any, ...]) -> list[Window]:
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
    op.store_argument(0)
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


def _repeated(x: Tensor, windows: list[Window], sizes: list[Any], fill: int) -> Tensor:
    """Each window's element once for each position of a stride, after windows that do not exist."""
    widths: list[Any] = []
    spaced, stretched, joined = (list(x.sizes[:-2]) for _ in range(3))
    for axis, window in zip(_AXES, windows, strict=True):
        count = (sizes[axis] + window.padding - 1) // window.stride + window.overlap
        widths[:0] = [window.overlap - 1, count - window.overlap + 1 - x.sizes[axis]]
        spaced += [count, fw.Expr(1)]
        stretched += [count, fw.Expr(window.stride)]
        joined.append(count * window.stride)
    return fw.reshape(fw.expand(fw.reshape(fw.pad(x, widths, fill), spaced), stretched), joined)


@lowering(aten.max_pool2d_with_indices_backward.default, unread=(1,))
def max_pool_backward(op: Op, grad: Tensor, _: Any, *rest: Any) -> Tensor:
    """Each position sums the few windows that cover it, so there is no scatter."""
    *settings, indices = rest
    windows = _checked_windows(op, tuple(settings))
    op.store_argument(0)
    sizes = op.sizes
    index_type = _index_type(sizes)
    rows, columns = (fw.iota(sizes[axis], 0, 1, index_type) for axis in _AXES)
    own = _grid(rows, columns, sizes[-1])
    shares = _repeated(grad, windows, sizes, 0)
    chosen = _repeated(cast(indices, index_type), windows, sizes, -1)
    terms = []
    for steps in itertools.product(*(range(window.overlap) for window in windows)):
        ranges: list[Any] = [(0, None, 1)] * (len(sizes) - 2)
        for axis, window, step in zip(_AXES, windows, steps, strict=True):
            start = window.padding + step * window.stride
            ranges.append((start, start + sizes[axis], 1))
        is_chosen = fw.eq(fw.slice(chosen, ranges), own)
        terms.append(fw.where(is_chosen, widen(fw.slice(shares, ranges)), 0))
    total: Tensor = cast(functools.reduce(fw.add, terms), op.dtype)
    op.fusion.cut_after(total)  # a normalization would compute it in each of its passes
    return total
