"""Matrix products. The planner may yet leave one to cuBLAS; see Fallback.offer."""

from typing import Any

import torch

import fusewright as fw

from .registry import Op, Tensor, constant, lowering, widen

aten = torch.ops.aten

PRODUCTS = (aten.mm.default, aten.bmm.default, aten.addmm.default, aten.baddbmm.default)


@torch.library.custom_op("fusewright::wide_product", mutates_args=())
def _wide_product(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    """Of half types, with its sums left in float32."""
    return a.float() @ b.float()


def _gradients_of_wide_product(context: Any, grad: torch.Tensor) -> tuple[torch.Tensor, ...]:
    a, b = context.saved_tensors
    rounded = grad.to(a.dtype)
    return rounded @ b.mT, a.mT @ rounded


_wide_product.register_fake(lambda a, b: (a @ b).float())
_wide_product.register_autograd(
    _gradients_of_wide_product,
    setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs),
)
WIDE_PRODUCT = torch.ops.fusewright.wide_product.default


@lowering(WIDE_PRODUCT)
def _unrounded_product(op: Op, a: Tensor, b: Tensor) -> Tensor:
    return fw.wide_matmul(a, b)


@lowering(aten.mm.default, aten.bmm.default)
def _product(op: Op, a: Tensor, b: Tensor) -> Tensor:
    return fw.matmul(a, b)


@lowering(aten.addmm.default, aten.baddbmm.default)
def _add_product(op: Op, x: Tensor, a: Tensor, b: Tensor, beta: Any = 1, alpha: Any = 1) -> Tensor:
    def scaled(term: Tensor, factor: float) -> Tensor:
        return term if factor == 1 else term * factor

    product = scaled(fw.wide_matmul(a, b), constant(alpha))
    # With a beta of 0, not even a NaN in x shows.
    return product if constant(beta) == 0 else product + scaled(widen(x), beta)
