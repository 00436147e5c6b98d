"""`scan`, as a recurrence whose body is lowered like any other graph."""

import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import fx

import fusewright as fw

from ..fakes import DTYPES, fake_of, is_empty, is_plain, tensors_in
from ..values import Unsupported, Value
from .registry import LOWERINGS, VIEWS, Op, Tensor

aten = torch.ops.aten

# A step's values have no memory for these to look at.
_NEED_MEMORY = (aten.as_strided.default, aten.view.dtype)


def _suits_body(node: fx.Node) -> bool:
    if node.op != "call_function":
        return node.op != "get_attr"
    tags = getattr(node.target, "tags", None)
    is_lowered = tags is not None and (node.target in LOWERINGS or node.target in VIEWS)
    results = tensors_in(fake_of(node))
    return (
        (node.target is operator.getitem or is_lowered)
        and node.target not in _NEED_MEMORY
        and torch.Tag.nondeterministic_seeded not in (tags or ())
        and all(is_plain(each) and not is_empty(each) for each in results)
    )


def _lower(outer: Op, graph: fx.Graph, arguments: Sequence[Any]) -> list[Tensor | None]:
    def fitted(fake: torch.Tensor | None, tensor: Any) -> Tensor | None:
        if fake is None:
            return None
        return Op.fit(tensor, DTYPES[fake.dtype], outer.symbols.sizes(fake.shape))

    values = {
        node: Value(fake_of(node), _symbolic=argument)
        for node, argument in zip(graph.find_nodes(op="placeholder"), arguments, strict=True)
    }
    for node in [each for each in graph.nodes if each.op == "call_function"]:
        fake = fake_of(node)
        if node.target is operator.getitem:
            result = values[node.all_input_nodes[0]].symbolic[node.args[1]]
        else:
            lower = VIEWS.get(node.target) or LOWERINGS[node.target]
            result = lower(Op(node, outer.context, values))
            is_one = isinstance(fake, torch.Tensor)
            result = fitted(fake, result) if is_one else list(map(fitted, fake, result))
        values[node] = Value(fake, _symbolic=result)
    outputs: Any = graph.output_node().args[0]
    return [each and values[each].symbolic for each in outputs]


def _scan(op: Op) -> list[Tensor | None]:
    body: Any = op.node.args[0]
    graph = operator.attrgetter(body.target)(op.context.module).graph
    devices = {x.device for node in graph.nodes for x in tensors_in(fake_of(node))}
    initial, sequences, constants = op.translated(op.node.args[1:4])
    if len(devices) != 1 or op.node.kwargs or not all(map(_suits_body, graph.nodes)):
        raise Unsupported

    def step(states: Sequence[Tensor], inputs: Sequence[Tensor]) -> Any:
        results = _lower(op, graph, [*states, *inputs, *constants])
        return results[: len(states)], [x for x in results[len(states) :] if x is not None]

    last, stacked = fw.recurrence(list(initial), list(sequences), step)
    results = iter([*last, *stacked])
    return [None if fake is None else next(results) for fake in op.fake]


LOWERINGS[torch.ops.higher_order.scan] = _scan
