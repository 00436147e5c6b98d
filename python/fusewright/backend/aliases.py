"""Corrects how AOTAutograd returns views."""

from typing import Any

import torch
from torch import fx
from torch._functorch._aot_autograd.schemas import OutputType, ViewAndMutationMeta

from .editing import Editor
from .lowerings import is_alias


def _replayed(node: fx.Node, new_values: list[Any], given: fx.Node) -> fx.Node | None:
    """The same chain of views on `given`, if it starts at one of `new_values`."""
    chain = []
    while node not in new_values:
        if not is_alias(node):
            return None
        chain.append(node)
        node = node.all_input_nodes[0]
    for view in reversed(chain):
        given = Editor(view)(view.target, given, *view.args[1:], **view.kwargs)
    return given


def view_inputs_not_their_updates(graph: fx.Graph, facts: ViewAndMutationMeta) -> None:
    """The functional graph views an updated input's new value. AOTAutograd wants only the layout of
    such a result, to lay over the input; so the value would be stored twice, at a wrong offset."""
    output = next(iter(graph.find_nodes(op="output")))
    results = list(output.args[0])
    # Results are effect tokens, then the new values that AOTAutograd copies, then the user's.
    tokens = len(facts.tokens)
    inputs = graph.find_nodes(op="placeholder")[tokens:]
    copied = dict(zip(facts.mutated_inp_runtime_indices, results[tokens:], strict=False))
    for position, info in enumerate(facts.output_info, start=tokens + len(copied)):
        if info.output_type not in (OutputType.alias_of_input, OutputType.is_input):
            continue
        assert info.base_idx is not None
        given, changes = inputs[info.base_idx], facts.input_info[info.base_idx]
        if not changes.mutates_data or changes.mutates_metadata:
            continue
        copies = [user for user in given.users if user.target is torch.ops.aten.copy_.default]
        new_values = [copy.args[1] for copy in copies if copy.args[0] is given]
        new_values.append(copied.get(info.base_idx))
        results[position] = _replayed(results[position], new_values, given) or results[position]
    output.args = (tuple(results),)


def hide_views_in_the_graph(graph: fx.Graph, facts: ViewAndMutationMeta) -> None:
    """AOTAutograd hides that a result views an intermediate by giving it a version counter of its
    own. If that intermediate is saved, the backward would then miss a write to the result."""
    output = graph.output_node()
    results = list(output.args[0])  # type: ignore[arg-type]
    first = len(facts.tokens) + len(facts.mutated_inp_runtime_indices)
    for index in facts.unsafe_view_out_indices:
        view = results[first + index]
        assert isinstance(view, fx.Node)
        new = Editor(output, like=view)
        results[first + index] = new(torch.ops.aten._unsafe_view.default, view, new.sizes(view))
    output.args = (tuple(results),)
    facts.unsafe_view_out_indices, facts.num_unsafe_view_outputs = [], 0
