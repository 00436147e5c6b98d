"""Adds ATen operations to a traced graph, each with its fake result."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import fx
from torch._dispatch.python import enable_python_dispatcher
from torch.fx.node import map_arg

from .fakes import all_equal, dense_order, fake_of, tensors_in

aten = torch.ops.aten

# What tells the partitioner where a node belongs.
_INHERITED = ("partitioner_tag", "recompute", "ac_graph_id", "seq_nr", "stack_trace")


def closure(start: Iterable[fx.Node], step: Callable[[fx.Node], Iterable[fx.Node]]) -> set[fx.Node]:
    found, pending = set(), list(start)
    while pending:
        if (node := pending.pop()) not in found:
            found.add(node)
            pending += step(node)
    return found


def forward_nodes(graph: fx.Graph, count: int | None) -> set[fx.Node]:
    """What the first `count` outputs need."""
    results: Any = graph.output_node().args[0]
    outputs = [each for each in results[:count] if isinstance(each, fx.Node)]
    return closure(outputs, lambda node: node.all_input_nodes)


class Editor:
    """Inserts ahead of one node. The new ones belong where it does, or where `like` does."""

    def __init__(self, anchor: fx.Node, like: fx.Node | None = None) -> None:
        self._anchor = anchor
        self._like = like or anchor
        self._fake_mode = tensors_in(fake_of(self._like))[0].fake_mode  # type: ignore[attr-defined]

    def __call__(self, target: Any, *args: Any, **kwargs: Any) -> fx.Node:
        graph = self._anchor.graph
        with graph.inserting_before(self._anchor):
            node = graph.call_function(target, args, kwargs)
        node.meta = {key: self._like.meta[key] for key in _INHERITED if key in self._like.meta}
        node.meta["val"] = self.fake_result(node)
        return node

    def fake_result(self, node: fx.Node) -> Any:
        """From its operands as they are now."""
        assert callable(node.target)
        with self._fake_mode, enable_python_dispatcher():
            return node.target(*map_arg(node.args, fake_of), **map_arg(node.kwargs, fake_of))

    def cast(self, node: fx.Node, dtype: torch.dtype) -> fx.Node:
        return (
            node if fake_of(node).dtype == dtype else self(aten._to_copy.default, node, dtype=dtype)
        )

    def sizes(self, node: fx.Node) -> list[int | fx.Node]:
        return [
            size if isinstance(size, int) else self(aten.sym_size.int, node, axis)
            for axis, size in enumerate(fake_of(node).shape)
        ]

    def replace_with(self, node: fx.Node) -> fx.Node:
        """For the anchor's one result."""
        return self._replace(self._anchor, node)

    def replace_results(self, nodes: list[fx.Node]) -> None:
        """Each is cast to the type of the result that it replaces."""
        anchor = self._anchor
        has_one = isinstance(fake_of(anchor), torch.Tensor)
        for old in [anchor] if has_one else list(anchor.users):
            node = nodes[0 if has_one else old.args[1]]  # type: ignore[index]
            self._replace(old, self.cast(node, fake_of(old).dtype), copy=node in anchor.args)
        if not has_one:
            anchor.graph.erase_node(anchor)

    def with_strides_of(self, old: Any, node: fx.Node, copy: bool = False) -> fx.Node:
        """Readers may rely on the strides of `old`, which is a node or its fake."""
        fake = fake_of(old)
        if copy or not all_equal(fake_of(node).stride(), fake.stride()):
            order = dense_order(fake.shape, fake.stride()) or []
            if order == sorted(order):
                node = self(aten.clone.default, node, memory_format=torch.contiguous_format)
            else:
                settings = {"dtype": fake.dtype, "device": fake.device}
                layout = self(aten.empty_permuted.default, self.sizes(node), order, **settings)
                node = self(aten.copy.default, layout, node)
            node.meta["val"] = fake
        return node

    def _replace(self, old: fx.Node, node: fx.Node, copy: bool = False) -> fx.Node:
        node = self.with_strides_of(old, node, copy)
        old.replace_all_uses_with(node)
        old.graph.erase_node(old)
        return node
