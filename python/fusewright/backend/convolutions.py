"""Takes out of a convolution what ATen would do around cuDNN's kernel, so that it fuses."""

from typing import Any

import torch
from torch._prims_common import suggest_memory_format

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


def convolution_backward(
    grad: torch.Tensor, x: torch.Tensor, weight: torch.Tensor, _: Any, *rest: Any
) -> Any:
    *settings, (*wanted, wants_bias) = rest
    if not _is_for_cudnn(x, weight) or not any(wanted):
        return NotImplemented
    seed, image = _laid_out(x, weight, grad, x)
    if seed is grad and image is x and not wants_bias:
        return NotImplemented
    results = aten.convolution_backward(seed, image, weight, None, *settings, [*wanted, False])
    return *results[:2], grad.sum([0, *range(2, grad.dim())]) if wants_bias else None
