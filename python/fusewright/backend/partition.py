"""Splits a joint graph into a forward and a backward, with PyTorch's min-cut partitioner.

Left alone, that merges random draws which look alike, and under a small memory budget it repeats
operations whose second run gives other values.
"""

from typing import Any

import torch
from torch import fx
from torch._functorch import config
from torch._functorch.partitioners import min_cut_rematerialization_partition, must_recompute
from torch.utils.checkpoint import CheckpointPolicy

from .chunks import Chunking, chunk_large_products
from .draws import is_random
from .fakes import fake_of, mutates
from .lowerings import readers_of
from .recomputation import prepare_for_partition
from .redundancy import merge_duplicates

# At exactly 0, the partitioner saves the inputs alone, whatever the nodes ask for.
_LEAST_BUDGET = 1e-9
# The annotation of `torch.autograd.graph.region_activation_memory_budget`, in newer releases.
_REGION_BUDGET = "_region_activation_memory_budget"


def _unrepeatable(graph: fx.Graph) -> list[fx.Node]:
    # Within a checkpoint, the partitioner saves the generator's state instead.
    nodes = [node for node in graph.nodes if is_random(node) and not must_recompute(node)]
    # An input that the forward overwrites would be read with its new values.
    for copy in graph.find_nodes(op="call_function", target=torch.ops.aten.copy_.default):
        readers = readers_of(copy.all_input_nodes[0])
        nodes += [each for each in readers if each.op == "call_function" and not mutates(each)]
    return nodes


def _is_sound(names: set[str], forward: fx.GraphModule, backward: fx.GraphModule) -> bool:
    computed = [
        {node.name for node in half.graph.nodes if node.op == "call_function"}
        for half in (forward, backward)
    ]
    saved = map(fake_of, backward.graph.find_nodes(op="placeholder"))
    return not names.intersection(*computed) and not any(isinstance(x, tuple) for x in saved)


def _take_budget(joint: fx.GraphModule) -> float:
    """Removes it from the nodes, where it would override ours. The partitioner would also refuse
    a region's budget that the nodes of our rewrites lack."""
    marked = [node.meta.pop("memory_budget", None) for node in joint.graph.nodes]
    budgets = [each for each in marked if isinstance(each, float)]
    modules = [each for each in joint.modules() if isinstance(each, fx.GraphModule)]
    metas = [node.meta for module in modules for node in module.graph.nodes]
    in_region = [meta for meta in metas if _REGION_BUDGET in meta.get("custom", {})]
    of_regions = {meta["custom"][_REGION_BUDGET] for meta in in_region}
    if len(of_regions) == 1:  # a conflict is left for the partitioner to report
        budgets = list(of_regions)
        for meta in in_region:
            meta["custom"] = {k: v for k, v in meta["custom"].items() if k != _REGION_BUDGET}
    return budgets[0] if budgets else config.activation_memory_budget


def _splice_outputs(graph: fx.Graph, start: int, end: int, nodes: list[fx.Node]) -> None:
    output = graph.output_node()
    old: Any = output.args[0]
    output.args = (type(old)([*old[:start], *nodes, *old[end:]]),)
    if descriptions := output.meta.get("desc"):
        output.meta["desc"] = [*descriptions[:start], *[None] * len(nodes), *descriptions[end:]]


def partition(joint: fx.GraphModule, inputs: Any, chunking: Chunking, **settings: Any) -> Any:
    graph = joint.graph
    count = settings["num_fwd_outputs"]
    prepare_for_partition(graph, count)
    if config.cse:
        merge_duplicates(graph)
    # The partitioner puts in the forward only what its outputs need.
    ahead = chunk_large_products(graph, count, chunking)
    _splice_outputs(graph, count, count, ahead)
    settings["num_fwd_outputs"] += len(ahead)
    for node in ahead:
        node.meta["recompute"] = CheckpointPolicy.MUST_SAVE
    pinned = _unrepeatable(graph)
    for node in pinned:
        node.meta["recompute"] = CheckpointPolicy.MUST_SAVE
    names = {node.name for node in pinned if isinstance(fake_of(node), torch.Tensor | tuple | list)}
    asked = _take_budget(joint)
    for budget in (_LEAST_BUDGET if pinned and asked == 0 else asked, 1.0):
        with config.patch(cse=False, activation_memory_budget=budget):
            halves = min_cut_rematerialization_partition(joint, inputs, **settings)
        if _is_sound(names, *halves):
            _splice_outputs(halves[0].graph, count, count + len(ahead), [])
            halves[0].recompile()
            return halves
    raise RuntimeError("the backward would repeat a random draw, or read an overwritten input")
