"""Removes copies that nothing can tell from their source."""

import torch
from torch import fx

from .fakes import all_equal, fake_of, is_plain, mutates, storages_of

aten = torch.ops.aten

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


def remove_redundant_copies(graph: fx.Graph, is_joint: bool) -> None:
    """Dropout with a probability of 0 leaves one, for instance, ahead of a matrix product."""
    seen_outside = set()  # memory that the caller gets, or that the graph changes
    given = set()
    for node in graph.nodes:
        if node.op in ("placeholder", "get_attr"):
            given |= storages_of(node)
        if node.op == "output" or mutates(node):
            for each in node.all_input_nodes:
                seen_outside |= storages_of(each)
    # The backward runs later, and the caller may have changed its own tensors by then.
    unstable = seen_outside | given if is_joint else seen_outside & given

    for node in list(graph.nodes):
        if node.target not in _ALIASES + _COPIES or "recompute" in node.meta:
            continue
        source = node.all_input_nodes[0]
        if node.target in _ALIASES:
            is_redundant = all(user.op != "output" for user in node.users)
        else:
            is_redundant = (
                _looks_the_same(fake_of(node), fake_of(source))
                and not storages_of(node) & seen_outside
                and not storages_of(source) & unstable
                and not node.kwargs.get("pin_memory")
            )
        if is_redundant:
            node.replace_all_uses_with(source)
            graph.erase_node(node)
