"""Whether a matrix product becomes a kernel of ours, with what follows it, or goes to cuBLAS."""

import math

import torch
from torch import fx

import fusewright as fw

from .fakes import fake_of, hint_of
from .lowerings import LOWERINGS, VIEWS
from .options import Options

aten = torch.ops.aten

PRODUCTS = (aten.mm.default, aten.bmm.default, aten.addmm.default, aten.baddbmm.default)

# Measured on sm_90, in seconds: what our kernel loses to cuBLAS's for each result and for each
# multiply-add, and what a byte to or from memory costs.
_LOSS_PER_RESULT = 0.5e-12
_LOSS_PER_TERM = 0.1e-15
_BYTE = 0.25e-12
_LEAST_RESULTS = 2**22  # fewer leave SMs idle, where cuBLAS has smaller tiles and splits the depth
_ALIGNMENT = 8  # elements, for the copy engine


def is_generated(node: fx.Node, options: Options, target: fw.Target) -> bool:
    if options.matmul == "aten" or fake_of(node).dtype not in (torch.float16, torch.bfloat16):
        return False
    if options.matmul == "fused" or options.fallback == "error":
        return True
    return target.architecture == 90 and _is_ahead(node)


def _is_ahead(node: fx.Node) -> bool:
    result = fake_of(node)
    a, b = (fake_of(each) for each in node.args[-2:])
    if _count(result) < _LEAST_RESULTS:
        return False
    for matrix in (a, b, result):
        strides = sorted(map(hint_of, matrix.stride()))
        if strides[0] != 1 or any(stride % _ALIGNMENT for stride in strides[1:]):
            return False
    loss = _LOSS_PER_RESULT + hint_of(a.shape[-1]) * _LOSS_PER_TERM
    return bool(_passes_saved(node) * result.itemsize * _BYTE > loss)


def _count(fake: torch.Tensor) -> int:
    return math.prod(map(hint_of, fake.shape))


def _passes_saved(product: fx.Node) -> int:
    """Over the result: 2 if it need not be stored, 1 if it is but is not read back, or 0."""
    has_epilogue, is_stored = False, False
    pending, seen = [(product, False)], set()
    while pending:
        node, is_computed = pending.pop()
        for user in node.users:
            if user.target in PRODUCTS or not (user.target in LOWERINGS or user.target in VIEWS):
                is_stored |= not is_computed
                continue
            fake = fake_of(user)
            is_pointwise = torch.Tag.pointwise in getattr(user.target, "tags", ())
            keeps_order = (
                isinstance(fake, torch.Tensor)
                and fake.is_contiguous()
                and _count(fake) == _count(fake_of(product))
            )
            # Any other kernel reads the result anyway, and takes the pointwise work for nothing.
            if not keeps_order or not (is_pointwise or user.target in VIEWS):
                return 0
            has_epilogue |= is_pointwise
            if user not in seen:
                seen.add(user)
                pending.append((user, is_computed or is_pointwise))
    return 0 if not has_epilogue else 1 if is_stored else 2
