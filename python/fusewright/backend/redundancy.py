"""Removes copies that nothing can tell from their source, and work that is done twice."""

import operator
from collections.abc import Container, Hashable
from typing import Any

import torch
from torch import fx
from torch.multiprocessing.reductions import StorageWeakRef

from .draws import is_random
from .editing import Editor
from .fakes import all_equal, fake_of, is_plain, mutates, storages_of
from .offsets import exposed_offsets

aten = torch.ops.aten

_TRANSPOSES = (aten.t.default, aten.transpose.int, aten.permute.default)
_ALIASES = (aten.alias.default, aten.detach.default)
_COPIES = (aten.clone.default, aten._to_copy.default, torch.ops.prims.convert_element_type.default)


def _looks_the_same(copy: torch.Tensor, source: torch.Tensor) -> bool:
    def layout(fake: torch.Tensor) -> list[int | torch.SymInt]:
        return [*fake.shape, *fake.stride(), fake.storage_offset()]

    return (
        is_plain(copy)
        and is_plain(source)
        and (copy.dtype, copy.device) == (source.dtype, source.device)
        and all_equal(layout(copy), layout(source))
    )


def _seen_outside(graph: fx.Graph) -> set[StorageWeakRef]:
    """Memory that the caller gets, or that the graph changes."""
    nodes = [node for node in graph.nodes if node.op == "output" or mutates(node)]
    return {x for node in nodes for each in node.all_input_nodes for x in storages_of(each)}


def remove_redundant_copies(graph: fx.Graph, is_joint: bool) -> None:
    """Dropout with a probability of 0 leaves one, for instance, ahead of a matrix product."""
    seen_outside = _seen_outside(graph)
    inputs = [node for node in graph.nodes if node.op in ("placeholder", "get_attr")]
    given = {storage for node in inputs for storage in storages_of(node)}
    # The backward runs later, and the caller may have changed its own tensors by then.
    unstable = seen_outside | given if is_joint else seen_outside & given
    exposed = exposed_offsets(graph)

    for node in list(graph.nodes):
        if node.target not in _ALIASES + _COPIES or "recompute" in node.meta:
            continue
        source = node.all_input_nodes[0]
        if node.target in _ALIASES:
            is_redundant = all(user.op != "output" for user in node.users)
        else:
            is_redundant = (
                _looks_the_same(fake_of(node), fake_of(source))
                and node not in exposed
                and not storages_of(node) & seen_outside
                and not storages_of(source) & unstable
                and not node.kwargs.get("pin_memory")
            )
        if is_redundant:
            node.replace_all_uses_with(source)
            graph.erase_node(node)


def share_casts_with_transposes(graph: fx.Graph) -> None:
    """Under autocast, `x @ x.mT` casts `x` twice."""
    seen_outside = _seen_outside(graph)

    def is_private_cast(node: fx.Node) -> bool:
        is_cast = node.target is aten._to_copy.default and node.kwargs.keys() == {"dtype"}
        both = (node, *node.all_input_nodes)
        return is_cast and not any(storages_of(each) & seen_outside for each in both)

    def kind_of(cast: fx.Node) -> tuple[Any, ...]:
        return cast.kwargs["dtype"], cast.meta.get("recompute"), cast.meta.get("partitioner_tag")

    for cast in list(filter(is_private_cast, graph.nodes)):
        view = cast.all_input_nodes[0]
        if view.target not in _TRANSPOSES:
            continue
        casts = filter(is_private_cast, view.all_input_nodes[0].users)
        if twin := next((each for each in casts if kind_of(each) == kind_of(cast)), None):
            if twin > cast:
                cast.prepend(twin)
            new = Editor(cast)
            new.replace_with(new(view.target, twin, *view.args[1:]))


def _identity(argument: Any) -> Hashable:
    if isinstance(argument, list | tuple):
        return tuple(map(_identity, argument))
    if isinstance(argument, dict):
        return _identity(sorted(argument.items()))
    # As text, since 1 == 1.0 == True and 0.0 == -0.0.
    return argument if isinstance(argument, fx.Node) else repr(argument)


def merge_duplicates(graph: fx.Graph, among: Container[fx.Node] | None = None) -> None:
    """Common subexpression elimination, for a functional graph or some of its nodes."""
    seen_outside = _seen_outside(graph)
    first: dict[Hashable, fx.Node] = {}
    for node in list(graph.nodes):
        if mutates(node):
            first.clear()
            continue
        if among is not None and node not in among:
            continue
        is_operator = isinstance(node.target, torch._ops.OpOverload) and not is_random(node)
        if not (is_operator or node.target is operator.getitem) or not storages_of(node):
            continue
        if "unbacked_bindings" in node.meta or any(u.op == "output" for u in node.users):
            continue
        # A view of a result, such as the transposed weights of two products, may still be shared.
        is_view = storages_of(node) <= set().union(*map(storages_of, node.all_input_nodes))
        if not is_view and storages_of(node) & seen_outside:
            continue
        key = (
            node.target,
            _identity(node.args),
            _identity(node.kwargs),
            node.meta.get("recompute"),
        )
        if first.setdefault(key, node) is not node:
            node.replace_all_uses_with(first[key])
            graph.erase_node(node)
