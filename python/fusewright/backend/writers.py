"""Finds the updates in place in Dynamo's graph, where they are not edges.

After `mask[0] = False`, later readers still name the node that made `mask`.
"""

import sys
import types
from collections import defaultdict
from typing import Any

import torch
from torch import fx
from torch._subclasses import FakeTensor
from torch.multiprocessing.reductions import StorageWeakRef

from .fakes import tensors_in

# Known to write nothing, so that one layer does not spoil a mask for the next.
_ATTENTION = torch.nn.functional.scaled_dot_product_attention

_WITH_STATISTICS = ("batch_norm", "instance_norm", "fake_quant")


def example_of(node: Any) -> Any:
    """What a node of Dynamo's graph gives, or the argument itself if it is no node."""
    return node.meta.get("example_value") if isinstance(node, fx.Node) else node


def name_of(node: fx.Node) -> str:
    """Of the method, function or operator that it calls."""
    return str(getattr(node.target, "__name__", node.target)).split(".")[0]


def is_pytorchs(node: fx.Node) -> bool:
    """Whether it calls a method of tensors, an ATen operator, or a function built into PyTorch."""
    target = node.target
    if node.op != "call_function":
        return node.op == "call_method"
    if isinstance(target, torch._ops.OpOverload | torch._ops.OpOverloadPacket):
        return str(target).startswith("aten.")
    module = getattr(getattr(target, "__objclass__", target), "__module__", None) or ""
    if module.split(".")[0] not in ("torch", "_operator", "math", "builtins"):
        return False
    if isinstance(target, types.FunctionType):
        # A user's wrapper may have copied the name of PyTorch's function, and taken its place.
        is_exported = getattr(sys.modules.get(module), target.__name__, None) is target
        return is_exported and target.__code__.co_filename.startswith(torch.__path__[0] + "/")
    return isinstance(target, types.BuiltinFunctionType | types.MethodDescriptorType | type)


def is_checkpoint(node: fx.Node) -> bool:
    return node.target is torch.ops.higher_order.tag_activation_checkpoint


def body_of(checkpoint: fx.Node) -> fx.GraphModule:
    name = str(checkpoint.all_input_nodes[0].target)
    body: fx.GraphModule = getattr(checkpoint.graph.owning_module, name)
    return body


def changes_a_layout(gm: fx.GraphModule) -> bool:
    """As `x.transpose_(0, 1)` does. Earlier nodes' examples then show the later layout."""

    def changes(node: fx.Node) -> bool:
        name = name_of(node)
        packet = getattr(torch.ops.aten, name, None) if name.endswith("_") else None
        if node.op not in ("call_function", "call_method") or not hasattr(packet, "overloads"):
            return False
        overloads = (getattr(packet, each) for each in packet.overloads())  # type: ignore[union-attr]
        return any(torch.Tag.inplace_view in each.tags for each in overloads)

    modules = [each for each in gm.modules() if isinstance(each, fx.GraphModule)]
    return any(changes(node) for module in modules for node in module.graph.nodes)


def memory_of(node: fx.Node) -> dict[StorageWeakRef, torch.Tensor]:
    return {
        StorageWeakRef(fake.untyped_storage()): fake
        for fake in tensors_in(example_of(node))
        if isinstance(fake, FakeTensor) and fake.layout == torch.strided
    }


class Writers:
    """Errs on the safe side: every user of memory that is updated anywhere counts as a writer."""

    def __init__(self, gm: fx.GraphModule) -> None:
        modules = [each for each in gm.modules() if isinstance(each, fx.GraphModule)]
        self._users: dict[StorageWeakRef, set[fx.Node]] = defaultdict(set)
        self._updated: set[StorageWeakRef] = set()
        for node in (node for module in modules for node in module.graph.nodes):
            for storage, fake in memory_of(node).items():
                users = [x for x in node.users if x.op != "output" and x.target is not _ATTENTION]
                self._users[storage].update(users)
                if fake.is_inference() or fake._version or any(map(self._hides_update, users)):
                    self._updated.add(storage)

    @staticmethod
    def _hides_update(node: fx.Node) -> bool:
        """Whether it may write without raising a version. Dynamo skips `x[i] = 0`, for instance."""
        if is_checkpoint(node):  # its body is searched too
            return False
        name = name_of(node)
        is_in_place = name.endswith("_") and not name.endswith("__") and name not in ("and_", "or_")
        keeps_statistics = any(each in name for each in _WITH_STATISTICS)
        return not is_pytorchs(node) or example_of(node) is None or is_in_place or keeps_statistics

    def of(self, node: fx.Node) -> set[fx.Node]:
        """The nodes that may write the memory of its result."""
        return {
            user for each in memory_of(node).keys() & self._updated for user in self._users[each]
        }
