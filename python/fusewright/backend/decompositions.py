"""The operations that tracing replaces with simpler ones. The rest have lowerings or go to ATen."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch._decomp import get_decompositions
from torch._prims_common import get_computation_dtype

from .convolutions import convolution, convolution_backward
from .fakes import hint_of, tensors_in
from .lowerings import LOWERINGS, VIEWS
from .lowerings.reductions import MEAN, NO_REDUCTION
from .lowerings.registry import functional_overloads
from .offsets import SCATTERS
from .overflow import has_overflowing_scalar
from .rounding import with_eagers_rounding

aten = torch.ops.aten

# PyTorch's own decompositions of these give only operations that we generate.
_FROM_PYTORCH = """
    _batch_norm_no_update _batch_norm_with_update _batch_norm_with_update_functional _chunk_cat
    _prelu_kernel _prelu_kernel_backward _unsafe_masked_index _unsafe_masked_index_put_accumulate
    _weight_norm_interface addmv addr alias_copy aminmax batch_norm_backward
    binary_cross_entropy_backward binary_cross_entropy_with_logits block_diag celu channel_shuffle
    count_nonzero cudnn_batch_norm cudnn_batch_norm_backward deg2rad diag_embed diagonal_copy dist
    dot elu elu_backward expand_copy frac glu glu_backward hardshrink hardsigmoid
    hardsigmoid_backward hardswish hardswish_backward heaviside huber_loss huber_loss_backward
    im2col isneginf isposinf leaky_relu leaky_relu_backward linalg_vector_norm linspace
    log_sigmoid_backward log_sigmoid_forward logaddexp2 logit logit_backward logspace logsumexp
    max_unpool2d max_unpool3d mish mish_backward mse_loss mse_loss_backward mv mvlgamma nansum
    narrow_copy norm permute_copy pixel_shuffle pixel_unshuffle rad2deg renorm rot90 sinc
    smooth_l1_loss smooth_l1_loss_backward soft_margin_loss soft_margin_loss_backward softplus
    softplus_backward softshrink special_entr special_xlog1py split_with_sizes_copy squeeze_copy
    stack t_copy take trace transpose_copy tril_indices triu_indices unbind_copy unfold_copy
    unsqueeze_copy vdot view_copy xlogy
"""

# Optimizers call these on lists. Taken apart, each parameter's whole update is one kernel.
_FOR_EACH = """
    abs add addcdiv addcmul clamp_max clamp_min copy div lerp maximum minimum mul neg norm pow
    reciprocal rsqrt sign sqrt sub
"""


def _nll_loss_backward(
    grad: torch.Tensor,
    x: torch.Tensor,
    target: torch.Tensor,
    weight: torch.Tensor | None,
    reduction: int,
    ignore_index: int,
    total_weight: torch.Tensor,
) -> torch.Tensor:
    """A comparison with each class, which fuses where a scatter would not."""
    axis = 1 if x.dim() > 1 else 0
    target = target.long() if x.dim() > 1 else target.long().reshape(())
    counts = target != ignore_index
    scale = -grad.to(get_computation_dtype(x.dtype))
    if reduction == MEAN:
        scale = scale / total_weight
    if weight is not None:
        scale = scale * weight[torch.where(counts, target, 0).reshape(-1)].view(target.shape)
    scale = torch.where(counts, scale, 0).to(x.dtype).reshape(target.shape)
    # The forward has checked the targets, and 32-bit comparisons are cheaper.
    is_small = isinstance(x.shape[axis], int) and x.shape[axis] < 2**31
    classes = torch.arange(
        x.shape[axis], dtype=torch.int32 if is_small else torch.int64, device=x.device
    )
    if x.dim() > 2:
        classes = classes.view(-1, *[1] * (x.dim() - 2))
    is_target = classes == target.unsqueeze(axis).to(classes.dtype)
    return torch.where(is_target, scale.unsqueeze(axis), 0).contiguous()


def _binary_cross_entropy(
    x: torch.Tensor, target: torch.Tensor, weight: torch.Tensor | None = None, reduction: int = MEAN
) -> torch.Tensor:
    """NaN where an operand is outside [0, 1]. PyTorch's own decomposition either accepts such a
    target or, in 2.16, asserts, which takes two more reductions and two calls to ATen."""
    p, label = (each.to(get_computation_dtype(x.dtype)) for each in (x, target))
    loss = (label - 1) * (-p).log1p().clamp_min(-100) - label * p.log().clamp_min(-100)
    loss = torch.where((label < 0) | (label > 1), math.nan, loss)
    if weight is not None:
        loss = loss * weight
    if reduction != NO_REDUCTION:
        loss = loss.mean() if reduction == MEAN else loss.sum()
    return loss.to(x.dtype)


def _shrink_backward(grad: torch.Tensor, x: torch.Tensor, width: float) -> torch.Tensor:
    return torch.where((x >= -width) & (x <= width), 0, grad)


def _masked_scatter(x: torch.Tensor, mask: torch.Tensor, source: torch.Tensor) -> Any:
    """Too short a source shows as a bad index."""
    if source.dtype != x.dtype or mask.dtype != torch.bool or source.numel() == 0:
        return NotImplemented
    x, mask = torch.broadcast_tensors(x, mask)
    places = (mask.flatten().cumsum(0) - 1).clamp(min=0)
    return torch.where(mask, source.flatten()[places].view(x.shape), x).contiguous()


def _angle(x: torch.Tensor) -> Any:
    if x.is_complex():
        return NotImplemented
    x = x if x.is_floating_point() else x.to(torch.get_default_dtype())
    return torch.where(x.isnan(), x, (x < 0).to(x.dtype) * math.pi)


def _scatter_into_own_rows(op: Any, x: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
    """Eager gives a dense result for an expanded operand, where tracing would keep stride 0."""
    pairs = zip(x.shape, x.stride(), strict=True) if x.layout == torch.strided else ()
    if not any(hint_of(stride) == 0 and hint_of(size) > 1 for size, stride in pairs):
        return NotImplemented
    return op(x.clone(), *args, **kwargs)


def _for_each(name: str, *args: Any, **kwargs: Any) -> Any:
    count = next(len(each) for each in args if isinstance(each, list | tuple))
    rows = [
        [each[i] if isinstance(each, list | tuple) else each for each in args] for i in range(count)
    ]
    if name == "norm" and len(args) > 2:
        rows, kwargs = [row[:2] for row in rows], {"dtype": args[2]}
    if name not in ("addcdiv", "addcmul"):
        renamed = {"maximum": "clamp_min", "minimum": "clamp_max", "norm": "linalg_vector_norm"}
        function = getattr(aten, renamed.get(name, name))
        return [function(*row, **kwargs) for row in rows]
    if isinstance(args[-1], torch.Tensor):  # it holds a factor for each
        return NotImplemented
    return [getattr(aten, name)(*row[:3], value=row[3] if row[3:] else 1) for row in rows]


def _with_eagers_scalars(op: Any, function: Callable[..., Any]) -> Callable[..., Any]:
    """The parts would neither check nor round a scalar as the whole does."""

    def decompose(*args: Any, **kwargs: Any) -> Any:
        dtypes = [kwargs.get("dtype"), *(x.dtype for x in tensors_in(args))]
        dtype = next(filter(None, dtypes), torch.get_default_dtype())
        if has_overflowing_scalar(op, args, kwargs, dtype, may_guard=True):
            return NotImplemented
        return with_eagers_rounding(op, function, *args, **kwargs)

    return decompose


@functools.cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    table: dict[Any, Callable[..., Any]] = {
        overload: _with_eagers_scalars(overload, function)
        for overload, function in get_decompositions(
            [getattr(aten, name) for name in _FROM_PYTORCH.split()]
        ).items()
        if overload not in LOWERINGS and overload not in VIEWS
    }
    for name in _FOR_EACH.split():
        for overload in functional_overloads(getattr(aten, f"_foreach_{name}")):
            table[overload] = functools.partial(_for_each, name)
    for op in SCATTERS:
        table[op] = functools.partial(_scatter_into_own_rows, op)
    table[aten.convolution.default] = convolution
    table[aten.convolution_backward.default] = convolution_backward
    table[aten.masked_scatter.default] = _masked_scatter
    table[aten.angle.default] = _angle
    table[aten.zero.default] = torch.zeros_like  # its own fake result forgets the strides
    table[aten.nll_loss_backward.default] = _nll_loss_backward
    table[aten.nll_loss2d_backward.default] = _nll_loss_backward
    table[aten.binary_cross_entropy.default] = _binary_cross_entropy
    table[aten.hardshrink_backward.default] = _shrink_backward
    table[aten.softshrink_backward.default] = _shrink_backward
    return table
