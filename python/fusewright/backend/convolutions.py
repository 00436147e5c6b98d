"""Takes out of a convolution what ATen would do around cuDNN's kernel, so that it fuses."""

import math
from typing import Any

import torch
from torch._prims_common import suggest_memory_format

from .lowerings.windows import MOST_TAPS

aten = torch.ops.aten

_LAST = torch.channels_last


def _is_for_cudnn(x: torch.Tensor, weight: torch.Tensor) -> bool:
    has_type = x.dtype == weight.dtype and x.dtype in (torch.float16, torch.bfloat16, torch.float32)
    return has_type and not x.is_cpu and x.dim() == weight.dim() and torch.backends.cudnn.enabled


def _laid_out(x: torch.Tensor, weight: torch.Tensor, *images: torch.Tensor) -> list[torch.Tensor]:
    """If either operand has its channels last, cuDNN gets everything so."""
    if _LAST not in map(suggest_memory_format, (x, weight)):
        return list(images)
    return [each.contiguous(memory_format=_LAST) for each in images]


def convolution(
    x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None, *settings: Any
) -> Any:
    if not _is_for_cudnn(x, weight) or (bias is not None and bias.dtype != x.dtype):
        return NotImplemented
    (image,) = _laid_out(x, weight, x)
    if image is x and bias is None:
        return NotImplemented
    y = aten.convolution(image, weight, None, *settings)
    return y if bias is None else y + bias.view(y.shape[1], *[1] * (y.dim() - 2))


def _depthwise_gradient(grad: torch.Tensor, weight: torch.Tensor, *settings: Any) -> Any:
    """That of the input, as a depthwise convolution that is generated, or None."""
    stride, padding, dilation, is_transposed, _, groups = settings
    channels, depth, *size = weight.shape
    numbers = (*weight.shape, *stride, *padding, *dilation, groups)
    if is_transposed or not all(isinstance(each, int) for each in numbers):
        return None
    if (channels, depth) != (groups, 1) or groups == 1 or set(stride) != {1}:
        return None
    if len(padding) != len(size) or len(dilation) != len(size) or math.prod(size) > MOST_TAPS:
        return None
    widths = [(n - 1) * step - pad for n, step, pad in zip(size, dilation, padding, strict=True)]
    if min(widths) < 0:
        return None
    flipped = weight.flip(list(range(2, weight.dim())))
    return aten.convolution(grad, flipped, None, stride, widths, dilation, False, [0], groups)


def convolution_backward(
    grad: torch.Tensor, x: torch.Tensor, weight: torch.Tensor, _: Any, *rest: Any
) -> Any:
    *settings, (*wanted, wants_bias) = rest
    if not _is_for_cudnn(x, weight) or not any(wanted):
        return NotImplemented
    if wanted[0] and (own := _depthwise_gradient(grad, weight, *settings)) is not None:
        mask = [False, wanted[1], wants_bias]
        if not any(mask):
            return own, None, None
        return own, *aten.convolution_backward(grad, x, weight, _, *settings, mask)[1:]
    seed, image = _laid_out(x, weight, grad, x)
    if seed is grad and image is x and not wants_bias:
        return NotImplemented
    results = aten.convolution_backward(seed, image, weight, None, *settings, [*wanted, False])
    return *results[:2], grad.sum([0, *range(2, grad.dim())]) if wants_bias else None
