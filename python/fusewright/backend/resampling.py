"""Forms of `interpolate` for tracing, whose gradients are sums rather than scatters."""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch._decomp import decompositions
from torch._prims_common import get_computation_dtype, suggest_memory_format
from torch.autograd import forward_ad

from .fakes import all_equal

_MOST_UNROLLED = 4  # taps; more are summed by a reduction
_nearest_by_indices = decompositions._upsample_nearest
_linear_by_indices = decompositions._upsample_linear


def upsample_nearest(
    x: torch.Tensor, sizes: Sequence[Any], scales: Sequence[Any], exact: bool = False
) -> torch.Tensor:
    """By whole factors it repeats."""
    if x.dim() == 4 and all_equal(x.shape[2:], sizes):  # as in upsample_linear
        return x.clone(memory_format=suggest_memory_format(x))
    spaced, stretched = list(x.shape[:2]), list(x.shape[:2])
    for old, new, scale in zip(x.shape[2:], sizes, scales, strict=True):
        factor = new // old
        if not isinstance(factor, int) or new != factor * old or scale not in (None, factor):
            return _nearest_by_indices(x, sizes, scales, exact)  # type: ignore[no-any-return]
        spaced += [old, 1]
        stretched += [old, factor]
    layout = suggest_memory_format(x)
    repeated = x.view(spaced).expand(stretched).reshape(*x.shape[:2], *sizes)
    return repeated.clone(memory_format=layout)


class _Axis(NamedTuple):
    size: Any  # of the input
    step: float  # through the input, from one result to the next
    aligns_corners: bool

    def source_of(self, result: Any) -> Any:
        return decompositions._compute_source_index(self.step, result, self.aligns_corners)


def _gather_gradient(grad: torch.Tensor, dim: int, axis: _Axis) -> torch.Tensor:
    """An element went into the results whose sources lie less than 1 from it."""
    count, wide = grad.shape[dim], get_computation_dtype(grad.dtype)
    taps = math.ceil(2 / axis.step)
    taps = taps if taps <= count else int(count)
    inputs = torch.arange(axis.size, device=grad.device).to(wide)
    ahead = (inputs - 1 - axis.source_of(0)) / axis.step
    first = (ahead.floor().long() + 1).clamp(0, count - taps)

    def share_of(results: torch.Tensor, at: torch.Tensor) -> torch.Tensor:
        sources = axis.source_of(results.to(wide)).clamp(0, axis.size - 1)
        weights = (1 - (sources - at).abs()).view(*results.shape, *[1] * (grad.dim() - dim - 1))
        terms = torch.ops.aten._unsafe_index(grad, [*[None] * dim, results])
        return torch.where(weights > 0, terms * weights, 0)

    if taps <= _MOST_UNROLLED:
        return functools.reduce(torch.add, (share_of(first + tap, inputs) for tap in range(taps)))
    results = first[:, None] + torch.arange(taps, device=grad.device)
    return share_of(results, inputs[:, None]).sum(dim + 1)


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: torch.Tensor, axes: list[_Axis], *settings: Any) -> Any:
        context.axes = axes

        return _linear_by_indices(x, *settings)

    @staticmethod
    def backward(context: Any, *grads: torch.Tensor) -> Any:
        # What a gather gives is laid out in the order of its axes.
        is_last = suggest_memory_format(grads[0]) != torch.contiguous_format
        channels = -1 if is_last else 1
        total = grads[0].movedim(1, channels)
        for dim, axis in enumerate(context.axes, 1 if is_last else 2):
            total = _gather_gradient(total, dim, axis)
        return total.to(grads[0].dtype).movedim(channels, 1), *[None] * 4


def upsample_linear(
    x: torch.Tensor, sizes: Sequence[Any], aligns_corners: bool, scales: Sequence[Any]
) -> Any:
    axes = [
        _Axis(old, decompositions._compute_scale(old, new, aligns_corners, scale), aligns_corners)
        for old, new, scale in zip(x.shape[2:], sizes, scales, strict=True)
    ]
    if all_equal(x.shape[2:], sizes):  # eager then copies, whatever the scales are
        return x.clone(memory_format=suggest_memory_format(x))
    is_transformed = torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0
    has_fixed_steps = all(isinstance(axis.step, float) and axis.step > 0 for axis in axes)
    learns = x.requires_grad and torch.is_grad_enabled()
    if not learns or is_transformed or not has_fixed_steps:
        return _linear_by_indices(x, sizes, aligns_corners, scales)
    return _Linear.apply(x, axes, sizes, aligns_corners, scales)  # type: ignore[no-untyped-call]
