"""Questions about the fake tensors that tracing leaves on a graph's nodes."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._pytree import tree_leaves

import fusewright as fw

from .._torch import overlaps_itself

DTYPES = {dtype.to_torch(): dtype for dtype in fw.DataType}


def fake_of(node: Any) -> Any:
    """What a node gives, or the argument itself if it is no node."""
    return node.meta.get("val") if isinstance(node, fx.Node) else node


def tensors_in(tree: Any) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def is_plain(fake: Any) -> bool:
    """Whether it is a strided tensor of a type that kernels know."""
    return (
        isinstance(fake, torch.Tensor)
        and fake.dtype in DTYPES
        and fake.layout == torch.strided
        and not (fake.is_nested or fake.is_neg())
    )


def is_empty(fake: torch.Tensor) -> bool:
    return any(statically_known_true(size == 0) for size in fake.shape)


def all_equal(these: Iterable[Any], those: Iterable[Any]) -> bool:
    these, those = list(these), list(those)
    return len(these) == len(those) and all(
        statically_known_true(a == b) for a, b in zip(these, those, strict=True)
    )


def lie_alike(a: torch.Tensor, b: torch.Tensor) -> bool:
    """Of two tensors of one shape. The stride of an axis of size 1 says nothing."""
    axes = zip(a.shape, a.stride(), b.stride(), strict=True)
    return all(all_equal([size], [1]) or all_equal([x], [y]) for size, x, y in axes)


def hint_of(size: int | torch.SymInt) -> int:
    """A size as it was in tracing. It may guide a choice, never decide a value."""
    if isinstance(size, int):
        return size
    return int(size.node.hint) if size.node.has_hint() else 2


def dense_order(sizes: Any, strides: Any) -> list[int] | None:
    """The axes from outermost to innermost in memory, unless there are gaps or overlaps."""
    order = sorted(range(len(sizes)), key=lambda axis: -hint_of(strides[axis]))
    packed = 1
    for axis in reversed(order):
        if statically_known_true(sizes[axis] == 1):
            continue
        if not statically_known_true(strides[axis] == packed):
            return None
        packed = packed * sizes[axis]
    return order


def may_overlap(fake: torch.Tensor) -> bool:
    return overlaps_itself(map(hint_of, fake.shape), map(hint_of, fake.stride()))


def storages_of(node: fx.Node) -> set[StorageWeakRef]:
    return {
        StorageWeakRef(fake.untyped_storage())
        for fake in tensors_in(fake_of(node))
        if fake.layout == torch.strided
    }


def arguments_of(node: fx.Node) -> dict[str, Any]:
    """Those that a call of an operator gives, by name."""
    if not isinstance(node.target, torch._ops.OpOverload):
        return {}
    names = [formal.name for formal in node.target._schema.arguments]
    return {**dict(zip(names, node.args, strict=False)), **node.kwargs}


def mutates(node: fx.Node) -> bool:
    return isinstance(node.target, torch._ops.OpOverload) and node.target._schema.is_mutable
