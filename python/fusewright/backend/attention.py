"""Keeps `scaled_dot_product_attention` on its fastest kernel.

Model code often skips a mask after looking at its values. Under tracing it cannot look, so it
builds the mask, and repeats grouped keys and values to go with it. The kernel is then a slower
one, or the unfused math path. PyTorch picks it while AOTAutograd traces, so this pass edits
Dynamo's graph.
"""

import contextlib
from typing import Any

import torch
from torch import fx
from torch.backends import cuda
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

from .fakes import all_equal, arguments_of, hint_of, is_plain, may_overlap
from .masks import Pattern, pattern_of
from .redundancy import merge_duplicates
from .symbols import depends_on_data
from .writers import (
    Writers,
    body_of,
    changes_a_layout,
    example_of,
    is_checkpoint,
    is_pytorchs,
    memory_of,
    name_of,
)
from .written_out import as_chain, has_few_queries

_ALIGNED_ELEMENTS = 8  # 16 bytes of a half type
_PARAMETERS = ("query", "key", "value", "attn_mask", "dropout_p", "is_causal")
# These give the same values for any strides. `view` does not: it may fail.
_ANY_LAYOUT = ("contiguous", "flatten", "permute", "reshape", "transpose")


def simplify_attention(gm: fx.GraphModule, may_chain: bool) -> None:
    calls = _calls_in(gm, [])
    if not calls or changes_a_layout(gm):
        return
    writers = Writers(gm)
    patterns: dict[Any, Pattern | None] = {}
    # All is decided before the first edit, which `writers` would not know of.
    edits = [(call, _changes(call, outer, writers, patterns)) for call, outer in calls]
    for call, changes in edits:
        if may_chain and _is_faster_as_chain(call):
            changes["chains"] = True
    edited = [call for call, changes in edits if changes]
    for call, changes in edits:
        if changes:
            call.args, call.kwargs = (), _arguments(call) | changes
        if changes.keys() & {"grouped", "has_strided_mask", "has_changing_length", "chains"}:
            call.target = _attention
    for call in edited:  # last, since one call's result may be among another's new arguments
        _keep_layout(call)
    for module in {call.graph.owning_module for call in edited}:
        assert module is not None
        module.recompile()


def share_attention_masks(graph: fx.Graph) -> None:
    """For an ATen graph, where each layer converts and pads the one mask for itself."""
    biases = [
        arguments_of(node).get(name) for node in graph.nodes for name in ("attn_bias", "attn_mask")
    ]
    pending = [each for each in biases if isinstance(each, fx.Node)]
    sources: set[fx.Node] = set()
    while pending:
        if (node := pending.pop()) not in sources:
            sources.add(node)
            pending += node.all_input_nodes
    if sources:
        merge_duplicates(graph, among=sources)


def _calls_in(module: fx.GraphModule, outer: list[fx.Node]) -> list[tuple[fx.Node, list[fx.Node]]]:
    """Each with the checkpoints around it, innermost first."""
    calls = []
    for node in module.graph.nodes:
        if is_checkpoint(node):
            calls += _calls_in(body_of(node), [node, *outer])
        elif node.target is scaled_dot_product_attention:
            tensors = [example_of(_arguments(node).get(name)) for name in _PARAMETERS[:4]]
            if all(x is None or (is_plain(x) and not depends_on_data(x)) for x in tensors):
                calls.append((node, outer))
    return calls


def _arguments(call: fx.Node) -> dict[str, Any]:
    return {**dict(zip(_PARAMETERS, call.args, strict=False)), **call.kwargs}


def _changes(
    call: fx.Node, outer: list[fx.Node], writers: Writers, patterns: dict[Any, Pattern | None]
) -> dict[str, Any]:
    given, changes = _arguments(call), dict[str, Any]()
    query, key, mask = (example_of(given.get(name)) for name in ("query", "key", "attn_mask"))
    lengths = (query.shape[-2], key.shape[-2])
    if mask is not None and given.get("is_causal", False) is False and _fits(mask, query, key):
        source, reader = _origin(given["attn_mask"], call, outer, writers)
        # Layers share a mask, and so its proof, unless something may write it in between.
        question = (source, str(lengths), reader if writers.of(source) else None)
        if question not in patterns:
            patterns[question] = pattern_of(source, reader, lengths, writers)
        if patterns[question] is not None:
            changes = {"attn_mask": None, "is_causal": patterns[question] is Pattern.CAUSAL}
        elif mask.is_cuda and mask.dtype == torch.bool and hint_of(mask.stride(-1)) != 1:
            changes = {"has_strided_mask": True}
    if query.dim() == 4 and not query.is_meta and not given.get("enable_gqa"):
        grouped = [_before_repeat(given[name], call, writers) for name in ("key", "value")]
        if all(grouped) and all_equal(*(example_of(each).shape[1:2] for each in grouped)):
            heads = [example_of(given[name]).shape[:2] for name in _PARAMETERS[:3]]
            if all(all_equal(each, heads[0]) for each in heads):
                changes["grouped"] = tuple(grouped)
    for name in _PARAMETERS[: 1 if "grouped" in changes else 3]:
        if uncopied := _before_copy(given[name], call, writers):
            changes[name] = uncopied
    is_inference = query.is_cuda and not example_of(call).requires_grad
    if is_inference and any(isinstance(length, torch.SymInt) for length in lengths):
        changes["has_changing_length"] = True
    return changes


def _is_faster_as_chain(call: fx.Node) -> bool:
    given = _arguments(call)
    query, key, mask = (example_of(given.get(name)) for name in ("query", "key", "attn_mask"))
    # No fused kernel takes such a bias, and the math path multiplies in float32.
    is_bias = mask is not None and mask.is_floating_point() and _fits(mask, query, key)
    if is_bias and hint_of(mask.stride(-1)) > 1 and hint_of(mask.shape[-1]) > 1:
        return True
    return has_few_queries(query, key) and not example_of(call).requires_grad


def _fits(mask: torch.Tensor, query: torch.Tensor, key: torch.Tensor) -> bool:
    """Whether the mask broadcasts to the scores, and so has no say in the result's sizes."""
    scores = [*query.shape[:-1], key.shape[-2]]
    pairs = zip(reversed(mask.shape), reversed(scores), strict=False)
    return 2 <= mask.dim() <= query.dim() and all(
        statically_known_true(own == 1) or statically_known_true(own == size) for own, size in pairs
    )


def _origin(
    mask: fx.Node, reader: fx.Node, outer: list[fx.Node], writers: Writers
) -> tuple[fx.Node, fx.Node]:
    """Follows an argument of a checkpoint out to the graph that built it."""
    for checkpoint in outer:
        if mask.op != "placeholder" or writers.of(mask):
            break
        source = checkpoint.args[1 + mask.graph.find_nodes(op="placeholder").index(mask)]
        assert isinstance(source, fx.Node)
        mask, reader = source, checkpoint
    return mask, reader


def _before_repeat(node: fx.Node, call: fx.Node, writers: Writers) -> fx.Node | None:
    """The keys or values whose heads `node` repeats: [B, H, S, D] or [B, H, 1, S, D]."""
    chain, result = [node], example_of(node)
    if not is_pytorchs(node) or not node.args or result.dim() != 4:
        return None
    source: Any = node.args[0]
    if name_of(node) == "repeat_interleave":
        given = dict(zip(("input", "repeats", "dim"), node.args, strict=False)) | node.kwargs
        if given.get("dim") not in (1, -3) or not isinstance(given.get("repeats"), int):
            return None
    elif name_of(node) in ("reshape", "flatten") and name_of(source) == "expand":
        chain.append(source)
        wide, source = example_of(source).shape, source.args[0]
        if len(wide) != 5 or not all_equal(result.shape, (wide[0], wide[1] * wide[2], *wide[3:])):
            return None
        if not all_equal(example_of(source).shape, (*wide[:2], 1, *wide[3:])):
            return None
    else:
        return None
    return source if _may_skip(chain, source, call, writers) else None


def _before_copy(node: fx.Node, call: fx.Node, writers: Writers) -> fx.Node | None:
    """What `node` makes contiguous, if every fused kernel can read that where it lies."""
    if node.op != "call_method" or node.target != "contiguous" or len(node.users) > 1:
        return None
    source = node.all_input_nodes[0]
    example = example_of(source)
    if example.is_contiguous() or not is_plain(example) or example.dim() != 4:
        return None
    *strides, last = example.stride()
    is_aligned = statically_known_true(last == 1) and all(
        statically_known_true(each % _ALIGNED_ELEMENTS == 0)
        for each in (*strides, example.storage_offset())
    )
    if not is_aligned or may_overlap(example):
        return None
    # Nothing guards the address of an input, and the caller may change a result that was saved.
    outside = [each for each in call.graph.nodes if each.op in ("placeholder", "get_attr")]
    if example_of(call).requires_grad:
        outside += call.graph.output_node().all_input_nodes
    if any(memory_of(each).keys() & memory_of(source).keys() for each in outside):
        return None
    return source if _may_skip([node], source, call, writers) else None


def _may_skip(copies: list[fx.Node], source: Any, call: fx.Node, writers: Writers) -> bool:
    """Whether `call` may read `source` in place of the first of `copies`."""
    if example_of(source).requires_grad and not all(example_of(x).grad_fn for x in copies):
        return False  # it was copied under `no_grad`
    # The call will read the source later than the copy did. A cache is written before both.
    suspects = (writers.of(source) | writers.of(copies[0])) - {call, *copies}
    last_read = call.graph.output_node() if example_of(call).requires_grad else call
    is_written = any(x.graph is not call.graph or copies[0] < x < last_read for x in suspects)
    return isinstance(source, fx.Node) and not is_written


def _keep_layout(call: fx.Node) -> None:
    """Another kernel may give other strides, which a later `view` or the caller would notice.

    They are restored after the usual `transpose(1, 2).contiguous()`, where that costs no copy.
    """
    last = call
    while len(last.users) == 1:
        user = next(iter(last.users))
        if user.op != "call_method" or user.target not in _ANY_LAYOUT:
            break
        last = user
    example = example_of(last)
    order = sorted(range(example.dim()), key=lambda axis: -hint_of(example.stride(axis)))
    with last.graph.inserting_after(last):
        restored = last.graph.call_function(_in_order, (last, order))
    restored.meta = dict(last.meta)
    last.replace_all_uses_with(restored, lambda user: user is not restored)


def _in_order(x: torch.Tensor, order: list[int]) -> torch.Tensor:
    permuted = x.permute(order)
    if permuted.is_contiguous():
        return x
    return permuted.contiguous().permute([order.index(axis) for axis in range(x.dim())])


def _attention(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attn_mask: torch.Tensor | None = None,
    grouped: tuple[torch.Tensor, ...] = (),
    has_strided_mask: bool = False,
    has_changing_length: bool = False,
    chains: bool = False,
    **settings: Any,
) -> torch.Tensor:
    """Runs as AOTAutograd traces, and so under the graph's own `autocast` and `sdpa_kernel`."""
    if chains and (chain := as_chain(query, key, value, attn_mask, settings)) is not None:
        return chain
    is_blind = None
    if has_strided_mask and attn_mask is not None:
        # Fused kernels need a last stride of 1. They disagree on a query that sees no key, for
        # which the math path gives 0.
        is_blind = ~attn_mask.any(-1, keepdim=True)
        attn_mask = (attn_mask | is_blind).expand(*attn_mask.shape[:-1], key.shape[-2]).contiguous()
    if grouped:
        keys, values = (x.squeeze(2) if x.dim() == 5 else x for x in grouped)
        if _fuses_groups(query, keys, values, attn_mask, settings):
            key, value, settings = keys, values, settings | {"enable_gqa": True}
    backends = _without_cudnn(query, key, value, attn_mask, settings) if has_changing_length else []
    with sdpa_kernel(backends) if backends else contextlib.nullcontext():
        result = scaled_dot_product_attention(query, key, value, attn_mask, **settings)
    return result if is_blind is None else result.masked_fill(is_blind, 0)


def _parameters(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    mask: torch.Tensor | None,
    settings: dict[str, Any],
) -> Any:
    if torch.is_autocast_enabled("cuda") and query.dtype != torch.float64:
        query, key, value = (x.to(torch.get_autocast_dtype("cuda")) for x in (query, key, value))
    flags = (bool(settings.get(name)) for name in ("is_causal", "enable_gqa"))
    return cuda.SDPAParams(query, key, value, mask, float(settings.get("dropout_p", 0)), *flags)


def _without_cudnn(*call: Any) -> list[SDPBackend]:
    """The other fused kernels that can take it. cuDNN plans each new length, for some 40 ms."""
    parameters = _parameters(*call)
    can_use = {
        SDPBackend.FLASH_ATTENTION: cuda.can_use_flash_attention,
        SDPBackend.EFFICIENT_ATTENTION: cuda.can_use_efficient_attention,
    }
    return [backend for backend, can in can_use.items() if can(parameters)]


def _fuses_groups(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    mask: torch.Tensor | None,
    settings: dict[str, Any],
) -> bool:
    """Whether PyTorch would pick a fused kernel with `enable_gqa`. Not every kernel has it."""
    if not query.is_cuda:
        return query.is_cpu  # its one fused kernel does
    call = _parameters(query, key, value, mask, settings | {"enable_gqa": True})
    can_use: dict[int, Any] = {
        SDPBackend.FLASH_ATTENTION.value: cuda.can_use_flash_attention,
        SDPBackend.EFFICIENT_ATTENTION.value: cuda.can_use_efficient_attention,
        SDPBackend.CUDNN_ATTENTION.value: cuda.can_use_cudnn_attention,
    }
    for backend in torch._C._get_sdp_priority_order():
        if backend == SDPBackend.MATH.value and cuda.math_sdp_enabled():
            break
        if backend in can_use and can_use[backend](call):
            return True
    return False
