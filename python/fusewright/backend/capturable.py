"""Whether a graph's work can be recorded as a CUDA graph, which replays only what the GPU did."""

import operator

import torch
from torch import fx

from .draws import is_random
from .fakes import arguments_of, fake_of, is_plain, mutates, tensors_in
from .symbols import depends_on_data

aten = torch.ops.aten

_KNOWN = ("aten", "prims", "fusewright")
_SCANS = (torch.ops.higher_order.scan, torch.ops.higher_order.associative_scan)
# These keep their seed on the host outside a recording and on the GPU within one, and the backward
# reads it as it would have kept it.
_SEEDED_BY_CAPTURE = (
    aten._scaled_dot_product_efficient_attention.default,
    aten._scaled_dot_product_efficient_attention_backward.default,
    aten._efficient_attention_forward.default,
    aten._efficient_attention_backward.default,
)


def _is_capturable(node: fx.Node, device: torch.device) -> bool:
    def is_host_scalar(each: torch.Tensor) -> bool:
        return is_plain(each) and each.is_cpu and each.dim() == 0 and each.device != device

    fake, op = fake_of(node), node.target
    results = tensors_in(fake)
    on_host = [each for each in results if each.device != device or each.layout != torch.strided]
    if not all(map(is_host_scalar, on_host)):
        return False
    if node.op == "placeholder":
        return isinstance(fake, torch.Tensor | torch.SymInt | int | float)
    if node.op != "call_function":
        return True
    if op in _SCANS:
        body = operator.attrgetter(str(node.all_input_nodes[0].target))(node.graph.owning_module)
        return not on_host and is_capturable(body.graph, device)
    # Control flow, collectives and custom operators may do anything on the host.
    if isinstance(op, torch._ops.OperatorBase) and getattr(op, "namespace", "") not in _KNOWN:
        return False
    if mutates(node) and op is not aten.copy_.default:  # such as `set_`, which is the host's work
        return False
    if op in _SEEDED_BY_CAPTURE and arguments_of(node).get("dropout_p"):
        return False
    operands = tensors_in([fake_of(each) for each in node.all_input_nodes])
    if all(map(is_host_scalar, operands + results)):
        return not (mutates(node) or is_random(node))
    return not on_host and not ("unbacked_bindings" in node.meta and depends_on_data(fake))


def is_capturable(graph: fx.Graph, device: torch.device) -> bool:
    """Work on the host's scalars may be left out of a replay, since their values choose it."""
    return all(_is_capturable(node, device) for node in graph.nodes)
