"""Tensors made from nothing, random ones included."""

import math
from collections.abc import Sequence
from typing import Any

import torch

import fusewright as fw

from ..values import Unsupported
from .registry import REALS, Op, Tensor, compute_type, lowering
from .views import take

aten = torch.ops.aten


@torch.library.custom_op("fusewright::seed", mutates_args=())
def _seed(device: torch.device) -> torch.Tensor:
    """Drawn on the device, so that each replay of a CUDA graph draws another."""
    return torch.randint(*SEED_RANGE, (), device=device)


@torch.library.custom_op("fusewright::random_bits", mutates_args=())
def _random_bits(seed: torch.Tensor, offset: int, sizes: Sequence[int]) -> torch.Tensor:
    """32 bits for each element. Only `explain` runs this body, where any numbers will do."""
    return torch.randint(2**32, sizes, device=seed.device)


_seed.register_fake(lambda device: torch.empty((), dtype=torch.int64, device=device))
_random_bits.register_fake(lambda seed, _, sizes: seed.new_empty(sizes))

SEED_RANGE = (-(2**63), 2**63 - 1)
SEED = torch.ops.fusewright.seed.default
RANDOM_BITS = torch.ops.fusewright.random_bits.default


def _filled_with(value: int, *targets: Any) -> None:
    lowering(*targets, unread=(0, 1, 2))(lambda op, *_, **__: fw.full(op.sizes, value, op.dtype))


_filled_with(1, aten.ones.default, aten.ones_like.default, aten.new_ones.default)
_filled_with(0, aten.zeros.default, aten.zeros_like.default, aten.new_zeros.default)
_filled_with(0, aten._efficientzerotensor.default)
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


@lowering(aten.eye.default, aten.eye.m, unread=(0, 1))
def eye(op: Op, *_: Any, **__: Any) -> Tensor:
    rows, columns = (fw.iota(size) for size in op.sizes)
    return fw.eq(fw.unsqueeze(rows, 1), columns)


@lowering(torch.ops.prims.iota.default, unread=(0,))
def iota(op: Op, _: Any, start: Any, step: Any, **__: Any) -> Tensor:
    return fw.iota(op.sizes[0], start, step, op.dtype)


@lowering(RANDOM_BITS, unread=(2,))
def random_bits(op: Op, seed: Tensor, offset: int, _: Any) -> Tensor:
    count = math.prod(op.sizes)
    # Row-major positions, written so that CUDA sees four neighbours share their ten rounds.
    blocks = fw.unsqueeze(fw.left_shift(fw.iota((count + 3) // 4), 2), 1)
    positions = take(fw.flatten(fw.bitwise_or(blocks, fw.iota(4))), 0, 0, count)
    return fw.philox(seed, offset, fw.reshape(positions, op.sizes))


@lowering(aten.native_dropout_backward.default)
def dropout_backward(op: Op, grad: Tensor, kept: Tensor, scale: Any) -> Tensor:
    return fw.mul(fw.mul(op.wide(grad), kept), scale)
