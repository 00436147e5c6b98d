"""Tensors made from nothing, random ones included."""

import math
from typing import Any

import torch

import fusewright as fw

from .registry import REALS, Op, Tensor, Unsupported, cast, compute_type, constant, lowering, widen
from .views import take

aten = torch.ops.aten

# The bits of a draw that each type holds exactly. With more, rounding could give 1.
_BITS = {fw.DataType.BFloat16: 8, fw.DataType.Half: 11, fw.DataType.Float: 24}


def _filled_with(value: int, *targets: Any) -> None:
    lowering(*targets, unread=(0, 1, 2))(lambda op, *_, **__: fw.full(op.sizes, value, op.dtype))


_filled_with(1, aten.ones.default, aten.ones_like.default, aten.new_ones.default)
_filled_with(0, aten.zeros.default, aten.zeros_like.default, aten.new_zeros.default)
_filled_with(0, aten.zero.default, aten._efficientzerotensor.default)
_filled_with(0, aten.empty.memory_format, aten.empty_like.default, aten.new_empty.default)
_filled_with(0, aten.empty_strided.default, aten.new_empty_strided.default)
_filled_with(0, aten.empty_permuted.default)


@lowering(aten.full.default, aten.full_like.default, aten.fill.Scalar, unread=(0,))
def full(op: Op, _: Any, value: Any, **__: Any) -> Tensor:
    return fw.full(op.sizes, value, op.dtype)


@lowering(aten.new_full.default, unread=(0, 1))
def new_full(op: Op, _: Any, __: Any, value: Any, **___: Any) -> Tensor:
    return fw.full(op.sizes, value, op.dtype)


@lowering(aten.scalar_tensor.default)
def scalar_tensor(op: Op, value: Any, **_: Any) -> Tensor:
    return fw.full([], value, op.dtype)


@lowering(aten.arange.default, unread=(0,))
def arange(op: Op, *_: Any, **__: Any) -> Tensor:
    return fw.iota(op.sizes[0], 0, 1, op.dtype)


@lowering(aten.arange.start, aten.arange.start_step, unread=(1,))
def arange_from(op: Op, start: Any, _: Any, step: Any = 1, **__: Any) -> Tensor:
    if all(isinstance(each, int | fw.Expr) for each in (start, step)):
        return fw.iota(op.sizes[0], start, step, op.dtype)
    if op.dtype not in REALS:
        raise Unsupported
    return fw.iota(op.sizes[0], start, step, compute_type(op.dtype))


@lowering(torch.ops.prims.iota.default, unread=(0,))
def iota(op: Op, _: Any, start: Any, step: Any, **__: Any) -> Tensor:
    return fw.iota(op.sizes[0], start, step, op.dtype)


def _words(op: Op) -> Tensor:
    """32 random bits for each element of the result."""
    seed, offset = op.translator.next_draw()
    count = math.prod(op.sizes)
    # Row-major positions, written so that CUDA sees four neighbours share their ten rounds.
    blocks = fw.unsqueeze(fw.left_shift(fw.iota((count + 3) // 4), 2), 1)
    positions = take(fw.flatten(fw.bitwise_or(blocks, fw.iota(4))), 0, 0, count)
    return fw.philox(seed, offset, fw.reshape(positions, op.sizes))


def _uniform(op: Op, dtype: fw.DataType, generator: Any = None) -> Tensor:
    """In [0, 1)."""
    if generator is not None or dtype not in REALS:
        raise Unsupported
    if dtype in _BITS:
        bits, word = _BITS[dtype], fw.right_shift(_words(op), 32 - _BITS[dtype])
    else:
        bits, word = (
            53,
            fw.bitwise_or(fw.left_shift(_words(op), 21), fw.right_shift(_words(op), 11)),
        )
    return fw.mul(cast(word, compute_type(dtype)), 2.0**-bits)


@lowering(aten.rand.default, aten.rand_like.default, unread=(0,))
def rand(op: Op, *_: Any, **__: Any) -> Tensor:
    return _uniform(op, op.dtype)


@lowering(aten.randn.default, aten.randn_like.default, unread=(0,))
def randn(op: Op, *_: Any, **__: Any) -> Tensor:
    """By the Box-Muller transform."""
    wide = compute_type(op.dtype)
    radius = fw.sqrt(fw.mul(fw.log(fw.sub(1, _uniform(op, wide))), -2))
    return fw.mul(radius, fw.cos(fw.mul(_uniform(op, wide), 2 * math.pi)))


@lowering(aten.bernoulli.p, unread=(0,))
def bernoulli_with(op: Op, _: Any, p: Any = 0.5, generator: Any = None) -> Tensor:
    return fw.lt(_uniform(op, fw.DataType.Float, generator), p)


@lowering(aten.bernoulli.default)
def bernoulli(op: Op, p: Tensor, generator: Any = None) -> Tensor:
    return fw.lt(_uniform(op, compute_type(op.dtype), generator), widen(p))


@lowering(aten.native_dropout.default)
def dropout(op: Op, x: Tensor, p: Any, train: bool | None) -> tuple[Tensor, Tensor]:
    if op.dtype not in REALS:
        raise Unsupported
    if train is False:
        return x, fw.ones(op.sizes, fw.DataType.Bool)
    kept = fw.ge(_words(op), round(constant(p) * 2**32))
    return dropout_backward(op, x, kept, 0.0 if p == 1 else 1 / (1 - p)), kept


@lowering(aten.native_dropout_backward.default)
def dropout_backward(op: Op, grad: Tensor, kept: Tensor, scale: Any) -> Tensor:
    return fw.mul(fw.mul(op.wide(grad), kept), scale)
