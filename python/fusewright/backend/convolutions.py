"""Takes out of a convolution what ATen would do around cuDNN's kernel, so that it fuses."""

import math
from typing import Any

import torch
from torch import fx
from torch._prims_common import suggest_memory_format

from .lowerings.windows import MOST_TAPS

aten = torch.ops.aten


def _is_for_cudnn(x: torch.Tensor, weight: torch.Tensor) -> bool:
    has_type = x.dtype == weight.dtype and x.dtype in (torch.float16, torch.bfloat16, torch.float32)
    return has_type and not x.is_cpu and x.dim() == weight.dim() and torch.backends.cudnn.enabled


def _as_product(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
    (batch, channels, height, width), (*_, down, across) = x.shape, weight.shape
    rows, columns = height // down, width // across
    whole = x[..., : rows * down, : columns * across]
    patches = whole.reshape(batch, channels, rows, down, columns, across).permute(0, 2, 4, 1, 3, 5)
    y = torch.nn.functional.linear(patches.flatten(3), weight.flatten(1), bias).permute(0, 3, 1, 2)
    is_last = torch.channels_last in map(suggest_memory_format, (x, weight))
    return y.clone(memory_format=torch.channels_last if is_last else torch.contiguous_format)


def multiply_patches(node: fx.Node) -> bool:
    """In Dynamo's graph. Windows that tile an image are the rows of a product, while cuDNN's tensor
    cores need channels in multiples of 8."""
    if node.target is not torch.conv2d or len(node.args) != 7:
        return False
    x, weight = (each.meta["example_value"] for each in node.args[:2])  # type: ignore[union-attr]
    stride, padding, dilation, groups = node.args[3:]
    _, channels, *size = weight.shape
    if x.dim() != 4 or not all(isinstance(each, int) for each in weight.shape):
        return False
    tiles = (stride, padding, dilation, groups) == (tuple(size), (0, 0), (1, 1), 1)
    is_half = node.meta["example_value"].dtype in (torch.float16, torch.bfloat16)
    if not (tiles and is_half and channels % 8 != 0 and math.prod(size) > 1):
        return False
    node.target, node.args = _as_product, node.args[:3]
    return True


def convolution(
    x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None, *settings: Any
) -> Any:
    if not _is_for_cudnn(x, weight) or bias is None or bias.dtype != x.dtype:
        return NotImplemented
    y = aten.convolution(x, weight, None, *settings)
    return y + bias.view(y.shape[1], *[1] * (y.dim() - 2))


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
    if not wants_bias:
        return NotImplemented
    results = aten.convolution_backward(grad, x, weight, None, *settings, [*wanted, False])
    return *results[:2], grad.sum([0, *range(2, grad.dim())])
