"""Forms for tracing whose gradients are cheap, where PyTorch's own are not."""

import contextlib
import inspect
from collections.abc import Iterator
from typing import Any
from unittest import mock

import torch
import torch.nn.functional as F

_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
_CUMPROD_BACKWARD = torch.ops.aten.cumprod_backward.default


def _cumprod_backward(
    grad: torch.Tensor, x: torch.Tensor, dim: int, y: torch.Tensor
) -> torch.Tensor:
    """Before a row's first zero, a factor can be divided out. After it, none has any effect."""
    if x.dim() == 0 or x.is_complex() or torch.is_grad_enabled():  # it has no right second gradient
        return _CUMPROD_BACKWARD._op_dk(_COMPOSITE, grad, x, dim, y)  # type: ignore[no-any-return]
    zeros = (x == 0).cumsum(dim)
    is_first = (x == 0) & (zeros == 1)
    others = torch.where(is_first, 1, x).cumprod(dim)
    at_first = torch.where(zeros > 0, grad * others, 0).sum(dim, keepdim=True)
    before = (grad * y).flip(dim).cumsum(dim).flip(dim) / x
    return torch.where(zeros == 0, before, torch.where(is_first, at_first, 0))


@contextlib.contextmanager
def scans_as_gradient_of_cumprod() -> Iterator[None]:
    """Tracing cannot look for zeros, and so would take several operations for each position."""
    with mock.patch.dict(_CUMPROD_BACKWARD.py_kernels, {_COMPOSITE: _cumprod_backward}):
        _CUMPROD_BACKWARD._dispatch_cache.clear()
        try:
            yield
        finally:
            _CUMPROD_BACKWARD._dispatch_cache.clear()


def embedding_bag(*args: Any, **kwargs: Any) -> torch.Tensor:
    """Bags of one length are a look-up and a sum, which fuse with their neighbours."""
    given = inspect.signature(F.embedding_bag).bind(*args, **kwargs)
    given.apply_defaults()
    index, weight, mode = (given.arguments.pop(name) for name in ("input", "weight", "mode"))
    shares = given.arguments.pop("per_sample_weights")
    given.arguments.pop("norm_type")
    is_plain = all(each is None or each is False for each in given.arguments.values())
    is_whole = index.dim() == weight.dim() == 2 and index.shape[1] > 0 and not index.is_nested
    if not (is_plain and is_whole and mode in ("sum", "mean") and shares is None):
        return F.embedding_bag(*args, **kwargs)
    return getattr(F.embedding(index, weight), mode)(1, dtype=weight.dtype)  # type: ignore[no-any-return]
