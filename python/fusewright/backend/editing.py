"""Adds ATen operations to a traced graph, each with its fake result."""

from typing import Any

import torch
from torch import fx
from torch._dispatch.python import enable_python_dispatcher
from torch.fx.node import map_arg

from .fakes import all_equal, fake_of, tensors_in

aten = torch.ops.aten

# What tells the partitioner where a node belongs.
_INHERITED = ("partitioner_tag", "recompute", "ac_graph_id", "seq_nr", "stack_trace")


class Editor:
    """Inserts ahead of one node."""

    def __init__(self, anchor: fx.Node) -> None:
        self._anchor = anchor
        self._fake_mode = tensors_in(fake_of(anchor))[0].fake_mode  # type: ignore[attr-defined]

    def __call__(self, target: Any, *args: Any, **kwargs: Any) -> fx.Node:
        graph = self._anchor.graph
        with graph.inserting_before(self._anchor):
            node = graph.call_function(target, args, kwargs)
        node.meta = {key: self._anchor.meta[key] for key in _INHERITED if key in self._anchor.meta}
        with self._fake_mode, enable_python_dispatcher():
            node.meta["val"] = target(*map_arg(args, fake_of), **map_arg(kwargs, fake_of))
        return node

    def cast(self, node: fx.Node, dtype: torch.dtype) -> fx.Node:
        return (
            node if fake_of(node).dtype == dtype else self(aten._to_copy.default, node, dtype=dtype)
        )

    def size(self, node: fx.Node, axis: int) -> int | fx.Node:
        size = fake_of(node).shape[axis]
        return size if isinstance(size, int) else self(aten.sym_size.int, node, axis)

    def replace_with(self, node: fx.Node) -> fx.Node:
        """The anchor's result must be contiguous. Its readers may rely on that."""
        if not all_equal(fake_of(node).stride(), fake_of(self._anchor).stride()):
            node = self(aten.clone.default, node, memory_format=torch.contiguous_format)
            node.meta["val"] = fake_of(self._anchor)
        self._anchor.replace_all_uses_with(node)
        self._anchor.graph.erase_node(self._anchor)
        return node
