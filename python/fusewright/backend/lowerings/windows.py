"""Sums over small windows: average pooling and depthwise convolution. And pads that mirror."""

import math
from dataclasses import dataclass
from typing import Any

import torch

import fusewright as fw

from ..fakes import all_equal, is_empty
from ..values import Unsupported
from .movement import pad_axis, spread
from .registry import REALS, Op, Tensor, constant, known, lowering, widen
from .views import take

aten = torch.ops.aten

MOST_TAPS = 81  # a thread unrolls them all


@dataclass(frozen=True)
class Window:
    """Along one axis."""

    size: int
    stride: int
    padding: int
    dilation: int = 1

    @property
    def reach(self) -> int:
        return (self.size - 1) * self.dilation + 1

    @property
    def overlap(self) -> int:
        """The most windows that cover one position."""
        return -(-self.size // self.stride)


def windows_of(
    rank: int, size: Any, stride: Any = (), padding: Any = 0, dilation: Any = 1
) -> list[Window]:
    def along(numbers: Any, axis: int) -> int:
        is_list = isinstance(numbers, list | tuple)
        return int(constant(numbers[axis % len(numbers)] if is_list else numbers))

    settings = (size, stride or size, padding, dilation)
    return [Window(*(along(each, axis) for each in settings)) for axis in range(rank)]


def _check(op: Op, windows: list[Window]) -> None:
    taps = math.prod(window.size for window in windows)
    if op.dtype not in REALS or taps > MOST_TAPS or is_empty(op.fake_argument(0)):
        raise Unsupported


def _taps(x: Tensor, windows: list[Window], counts: list[Any]) -> Tensor:
    """The last axes become `counts` windows each, and the windows' own axes follow them all."""
    first = x.rank - len(windows)
    for axis, (window, count) in enumerate(zip(windows, counts, strict=True), first):
        after = (count - 1) * window.stride + window.reach - window.padding - x.sizes[axis]
        x = pad_axis(x, axis, window.padding, after)
        x = fw.unfold(x, axis, window.size, window.stride, window.dilation)
    return x


def _transposed_taps(grad: Tensor, windows: list[Window], sizes: list[Any]) -> Tensor:
    """For each position of the input, the results that it went into, from the last tap back."""
    for axis, window in enumerate(windows, grad.rank - len(windows)):
        grad = spread(grad, axis, 0, window.stride, grad.sizes[axis] * window.stride)
    reverse = [Window(w.size, 1, w.reach - 1 - w.padding, w.dilation) for w in windows]
    return _taps(grad, reverse, sizes)


def _sum_of_taps(terms: Tensor, windows: list[Window]) -> Tensor:
    return fw.sum(terms, list(range(-len(windows), 0)))


def _averaged(
    op: Op, x: Tensor, windows: list[Window], sizes: list[Any], counts_padding: bool, divisor: Any
) -> Tensor:
    """Divides each window's element by the number of its taps that count."""
    counts: Any = 1
    for axis, (window, size) in enumerate(zip(windows, sizes, strict=True), -len(windows)):
        low, high = (-window.padding, size + window.padding) if counts_padding else (0, size)
        last = known((x.sizes[axis] - 1) * window.stride - window.padding + window.size - high)
        if low == -window.padding and isinstance(last, int) and last <= 0:
            counts = counts * window.size
            continue
        starts = fw.iota(x.sizes[axis], -window.padding, window.stride, x.dtype)
        taps = fw.sub(fw.minimum(fw.add(starts, window.size), high), fw.maximum(starts, low))
        counts = counts * fw.reshape(taps, [-1] + [1] * (-1 - axis))
    counts = counts if divisor is None else constant(divisor)
    # The product differs from the quotient by too little to show in a narrower type.
    is_narrower = x.dtype != op.dtype and isinstance(counts, int) and counts != 0
    return fw.mul(x, 1 / counts) if is_narrower else fw.div(x, counts)


def _average_pooling(rank: int, forward: Any, backward: Any) -> None:
    def settings(
        op: Op,
        size: Any,
        stride: Any = (),
        padding: Any = 0,
        _: Any = False,
        counts_padding: bool = True,
        divisor: Any = None,
    ) -> tuple[list[Window], bool, Any]:
        windows = windows_of(rank, size, stride, padding)
        _check(op, windows)
        return windows, counts_padding, divisor

    @lowering(forward)
    def _(op: Op, x: Tensor, *args: Any) -> Tensor:
        windows, *rest = settings(op, *args)
        total = _sum_of_taps(widen(_taps(x, windows, op.sizes[-rank:])), windows)
        return _averaged(op, total, windows, op.sizes_of(0)[-rank:], *rest)

    @lowering(backward, unread=(1,))
    def _(op: Op, grad: Tensor, _: Any, *args: Any) -> Tensor:
        windows, *rest = settings(op, *args)
        shares = _averaged(op, widen(grad), windows, op.sizes[-rank:], *rest)
        return _sum_of_taps(_transposed_taps(shares, windows, op.sizes[-rank:]), windows)


_average_pooling(2, aten.avg_pool2d.default, aten.avg_pool2d_backward.default)
_average_pooling(3, aten.avg_pool3d.default, aten.avg_pool3d_backward.default)


@lowering(aten._adaptive_avg_pool2d.default, aten._adaptive_avg_pool3d.default)
def adaptive_pool(op: Op, x: Tensor, counts: list[Any]) -> Tensor:
    """Only where the windows are all alike."""
    sizes = [constant(each) for each in op.sizes_of(0)[-len(counts) :]]
    if any(size % constant(count) for size, count in zip(sizes, counts, strict=True)):
        raise Unsupported
    windows = windows_of(len(counts), [a // b for a, b in zip(sizes, counts, strict=True)])
    _check(op, windows)
    return fw.mean(widen(_taps(x, windows, counts)), list(range(-len(counts), 0)))


@lowering(aten.convolution.default)
def convolution(op: Op, x: Tensor, weight: Tensor, bias: Tensor | None, *settings: Any) -> Tensor:
    """Only depthwise: with more channels in a sum, cuDNN's tensor cores do better."""
    stride, padding, dilation, is_transposed, _, groups = settings
    channels, depth, *size = op.sizes_of(1)
    if is_transposed or depth != 1 or channels != groups or weight.dtype != x.dtype:
        raise Unsupported
    if channels == 1 and len(size) == 3:  # to eager it is no depthwise one, and may round to TF32
        raise Unsupported
    windows = windows_of(len(size), size, stride, padding, dilation)
    _check(op, windows)
    weight = widen(fw.reshape(weight, [channels, *size]))
    if all_equal([op.fake_argument(0).stride(1)], [1]):
        # Neighbouring threads take neighbouring channels, so those must lie together.
        weight = fw.permute(weight, [*range(1, weight.rank), 0])
        op.fusion.cut_after(weight)
        weight = fw.permute(weight, [-1, *range(weight.rank - 1)])
    spatial = [1] * len(size)
    terms = fw.mul(
        widen(_taps(x, windows, op.sizes[2:])), fw.reshape(weight, [channels, *spatial, *size])
    )
    total = _sum_of_taps(terms, windows)
    return total if bias is None else fw.add(total, fw.reshape(bias, [channels, *spatial]))


def _mirroring(is_reflection: bool, name: str) -> None:
    def sides(op: Op, widths: list[Any]) -> list[tuple[int, int, int]]:
        pairs = [(constant(a), constant(b)) for a, b in zip(widths[::2], widths[1::2], strict=True)]
        if any(min(pair) < 0 for pair in pairs) or is_empty(op.fake_argument(0)):
            raise Unsupported
        return [(-1 - i, *pair) for i, pair in enumerate(pairs)]

    def forward(op: Op, x: Tensor, widths: list[Any]) -> Tensor:
        for axis, before, after in sides(op, widths):
            x = fw.pad_by_edges(x, axis, before, after, is_reflection)
        return x

    def backward(op: Op, grad: Tensor, _: Any, widths: list[Any]) -> Tensor:
        grad = widen(grad)
        for axis, before, after in sides(op, widths):
            size = op.sizes[axis]
            total = take(grad, axis, before, size)
            for count, start, is_after in ((before, 0, False), (after, before + size, True)):
                if count == 0:
                    continue
                part = take(grad, axis, start, count)
                part = fw.flip(part, [axis]) if is_reflection else fw.sum(part, [axis], True)
                gaps = int(is_reflection), size - int(is_reflection) - part.sizes[axis]
                total = fw.add(total, pad_axis(part, axis, *gaps[:: -1 if is_after else 1]))
            grad = total
        return grad

    for rank in (1, 2, 3):
        lowering(getattr(aten, f"{name}_pad{rank}d").default)(forward)
        lowering(getattr(aten, f"{name}_pad{rank}d_backward").default, unread=(1,))(backward)


_mirroring(True, "reflection")
_mirroring(False, "replication")
