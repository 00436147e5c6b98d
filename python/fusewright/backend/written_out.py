"""PyTorch's two attention functions as plain operations, from which the planner makes a chain.

Both keep their scores in float32, and give 0 for a query that sees no key. The functions here run
as AOTAutograd traces, and so under the graph's own `autocast` and `sdpa_kernel`.
"""

import math
import operator
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import fx
from torch._dynamo._trace_wrapped_higher_order_op import TransformGetItemToIndex
from torch.backends import cuda
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.flex_attention import _vmap_for_bhqkv
from torch.nn.functional import dropout, scaled_dot_product_attention

from .chains import HALVES, LONGEST_DEPTH
from .fakes import all_equal, hint_of
from .lowerings.products import WIDE_PRODUCT

# With more, the libraries' kernels are as fast as a chain.
_MOST_QUERIES = 16


def _as_autocast_has(*operands: torch.Tensor) -> list[torch.Tensor]:
    device = operands[0].device.type
    if device == "meta" or not torch.is_autocast_enabled(device):
        return list(operands)
    dtype = torch.get_autocast_dtype(device)
    return [x if x.dtype == torch.float64 else x.to(dtype) for x in operands]


def _suits_chain(query: torch.Tensor, key: torch.Tensor, value: torch.Tensor) -> bool:
    operands = _as_autocast_has(query, key, value)
    return all(
        x.dim() == 4 and x.dtype == operands[0].dtype and x.dtype in HALVES
        and hint_of(x.shape[-1]) <= LONGEST_DEPTH and hint_of(x.numel()) > 0
        for x in operands
    )  # fmt: skip


def _attend(
    operands: list[torch.Tensor],
    scale: float,
    adjust: Callable[[torch.Tensor], torch.Tensor],
    dropout_p: float = 0.0,
) -> torch.Tensor:
    query, *others = _as_autocast_has(*operands)
    key, value = (
        x.repeat_interleave(query.shape[1] // x.shape[1], 1).expand(*query.shape[:-2], -1, -1)
        for x in others
    )
    scores = WIDE_PRODUCT(query, key.mT) if query.dtype in HALVES else query @ key.mT
    weights = torch._safe_softmax(adjust(scores * scale).to(scores.dtype), -1)
    return (dropout(weights, dropout_p) if dropout_p else weights).to(value.dtype) @ value


def has_few_queries(query: torch.Tensor, key: torch.Tensor) -> bool:
    length = query.shape[-2]
    return isinstance(length, int) and length <= _MOST_QUERIES and hint_of(key.shape[-2]) > length


def as_chain(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    mask: torch.Tensor | None,
    settings: dict[str, Any],
) -> torch.Tensor | None:
    """`scaled_dot_product_attention`, or None if it must stay with its library."""
    may_choose = cuda.flash_sdp_enabled() and cuda.mem_efficient_sdp_enabled()
    if (
        not (may_choose and cuda.math_sdp_enabled() and _suits_chain(query, key, value))
        or settings.get("is_causal")
        or not all_equal(key.shape[:3], value.shape[:3])
        or not all_equal(key.shape[:1], query.shape[:1])
        or hint_of(key.shape[1]) > hint_of(query.shape[1])
    ):
        return None
    return any_attention(query, key, value, mask, **settings)


def any_attention(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attn_mask: torch.Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> torch.Tensor:
    """`scaled_dot_product_attention`, with no kernel of a library's."""
    operands = [query, key, value]
    is_odd = any(x.dim() != 4 or hint_of(x.shape[1]) > hint_of(query.shape[1]) for x in operands)
    if is_odd or hint_of(key.shape[0]) > hint_of(query.shape[0]):
        with sdpa_kernel(SDPBackend.MATH):
            return scaled_dot_product_attention(
                query,
                key,
                value,
                attn_mask,
                dropout_p,
                is_causal,
                scale=scale,
                enable_gqa=enable_gqa,
            )

    def masked(scores: torch.Tensor) -> torch.Tensor:
        if is_causal:
            rows, columns = (torch.arange(n, device=scores.device) for n in scores.shape[-2:])
            scores = torch.where(columns <= rows[:, None], scores, -math.inf)
        if attn_mask is not None and attn_mask.dtype == torch.bool:
            return torch.where(attn_mask, scores, -math.inf)
        return scores if attn_mask is None else scores + _as_autocast_has(attn_mask)[0]

    scale = int(query.shape[-1]) ** -0.5 if scale is None else scale
    return _attend(operands, scale, masked, dropout_p)


def write_out_flex_attention(gm: fx.GraphModule, may_chain: bool) -> None:
    for module in gm.modules():
        if not isinstance(module, fx.GraphModule):
            continue
        calls = module.graph.find_nodes(
            op="call_function", target=torch.ops.higher_order.flex_attention
        )
        for call in calls:
            read = {each.args[1] for each in call.users if each.users}
            if not may_chain:
                _warn_of_unfused("the option matmul is 'aten'")
            elif read - {0} or any(each.target is not operator.getitem for each in call.users):
                _warn_of_unfused("its log-sum-exp or its maxima are used")
            else:
                call.target = _flex_attention
        if calls:
            module.recompile()


def _warn_of_unfused(reason: str) -> None:
    warnings.warn(f"flex_attention will store all of its scores, since {reason}", stacklevel=1)


def _flex_attention(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    score_mod: Callable[..., torch.Tensor],
    block_mask: tuple[Any, ...],
    scale: float,
    kernel_options: dict[str, Any],
    score_buffers: tuple[Any, ...] = (),
    mask_buffers: tuple[Any, ...] = (),
) -> Any:
    given = query, key, value, score_mod, block_mask, scale, kernel_options
    learns = torch.is_grad_enabled() and any(
        getattr(each, "requires_grad", False) for each in score_buffers
    )
    if learns or not _suits_chain(query, key, value):
        _warn_of_unfused(
            "its score_mod has parameters to train"
            if learns
            else f"its operands are not of a half type, or wider than {LONGEST_DEPTH}"
        )
        return torch.ops.higher_order.flex_attention(*given, score_buffers, mask_buffers)

    def modified(scores: torch.Tensor) -> torch.Tensor:
        at = [torch.arange(size, device=scores.device) for size in scores.shape]
        modify = _vmap_for_bhqkv(score_mod, prefix=(0,), suffix=(None,) * len(score_buffers))
        sees = _vmap_for_bhqkv(block_mask[-1], prefix=(), suffix=(None,) * len(mask_buffers))
        with TransformGetItemToIndex():
            kept = sees(*at, *mask_buffers)
            return torch.where(kept, modify(scores, *at, *score_buffers), -math.inf)

    return _attend([query, key, value], scale, modified), None, None
