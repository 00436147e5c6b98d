"""Decides which of a graph's writes to its inputs the kernels can make themselves."""

from collections import defaultdict
from collections.abc import Callable

import torch
from torch import fx
from torch.multiprocessing.reductions import StorageWeakRef

from .fakes import fake_of, may_overlap, mutates, storages_of
from .lowerings import is_alias


def copies_made_in_place(graph: fx.Graph, is_ours: Callable[[fx.Node], bool]) -> set[fx.Node]:
    """A functional graph ends in a `copy_` for each input that it changes.

    It is all or none of those on our device: the rest follow the plan, and must not see the
    new values where they expect the old.
    """
    writes = [node for node in graph.nodes if mutates(node)]
    if not writes:
        return set()
    sharers: dict[StorageWeakRef, list[fx.Node]] = defaultdict(list)
    for node in graph.nodes:
        for storage in storages_of(node):
            sharers[storage].append(node)

    def is_simple(write: fx.Node) -> bool:
        target = write.args[0]
        if write.target is not torch.ops.aten.copy_.default or not isinstance(target, fx.Node):
            return False
        if target.op != "placeholder" or may_overlap(fake_of(target)):
            return False
        aliases = [node for storage in storages_of(target) for node in sharers[storage]]
        return (
            all(map(is_ours, write.all_input_nodes))
            and all(user.op == "output" for user in write.users)
            and all(node in (target, write) or is_alias(node) for node in aliases)
        )

    ours = {write for write in writes if any(map(is_ours, write.all_input_nodes))}
    return ours if all(map(is_simple, ours)) else set()
