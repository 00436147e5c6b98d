"""Works around faults of PyTorch's tracing, which would cost a value, a fusion or a guard."""

import contextlib
from collections.abc import Iterator
from typing import Any
from unittest import mock

import torch
from torch import fx
from torch._decomp import decompositions
from torch._dynamo.guards import GuardBuilder, install_guard
from torch._dynamo.source import TensorProperty, TensorPropertySource
from torch._functorch._aot_autograd import graph_compile
from torch._subclasses import FakeTensor
from torch.multiprocessing.reductions import StorageWeakRef

from .convolutions import multiply_patches
from .floats import floats_to_tensors
from .gradients import embedding_bag, scans_as_gradient_of_cumprod
from .recurrent_layers import roll_recurrent_layer
from .resampling import upsample_linear, upsample_nearest


def repair_capture(gm: fx.GraphModule) -> None:
    modules = [each for each in gm.modules() if isinstance(each, fx.GraphModule)]
    for module in modules:
        edits = [
            _inline_region(node)
            or _unfold_by_strides(node)
            or _open_bags(node)
            or multiply_patches(node)
            or roll_recurrent_layer(node)
            for node in list(module.graph.nodes)
        ]
        # PyTorch 2.16 inlines some regions itself, and leaves a submodule's code as it was.
        if any(edits) or module is not gm:
            module.recompile()
    _guard_storage_offsets(gm, [node for module in modules for node in module.graph.nodes])


def _name_of(node: fx.Node) -> str:
    """Of the method, function or operator that it calls."""
    return str(getattr(node.target, "__name__", node.target)).split(".")[0]


def _inline_region(node: fx.Node) -> bool:
    """Tracing enters an ordinary call of a submodule, but not a `nested_compile_region`."""
    if node.target is not torch.ops.higher_order.invoke_subgraph:
        return False
    with node.graph.inserting_before(node):
        call = node.graph.call_module(str(node.all_input_nodes[0].target), node.args[2:])
    node.replace_all_uses_with(call, propagate_meta=True)
    node.graph.erase_node(node)
    return True


def _windows(x: torch.Tensor, dimension: int, size: int, step: int) -> torch.Tensor:
    windows = x.unfold(dimension, size, step)
    return x.as_strided(windows.shape, windows.stride())


def _unfold_by_strides(node: fx.Node) -> bool:
    """Tracing would turn an update through `unfold` into zeros wherever no window reaches."""
    is_unfold = node.op == "call_method" and node.target == "unfold"
    if not is_unfold or not node.meta["example_value"]._version:
        return False
    node.op, node.target = "call_function", _windows
    return True


def _open_bags(node: fx.Node) -> bool:
    if node.target is not torch.nn.functional.embedding_bag:
        return False
    node.target = embedding_bag
    return True


def _guard_storage_offsets(gm: fx.GraphModule, nodes: list[fx.Node]) -> None:
    """An offset that the user wrote counts from the start of a storage, unlike tracing's own."""

    def storage_of(node: Any) -> StorageWeakRef | None:
        fake = node.meta.get("example_value")
        is_strided = isinstance(fake, FakeTensor) and fake.layout == torch.strided
        return StorageWeakRef(fake.untyped_storage()) if is_strided else None

    def has_offset(node: fx.Node) -> bool:
        position = 4 if "scatter" in _name_of(node) else 3
        offset = node.args[position] if node.args[position:] else node.kwargs.get("storage_offset")
        return offset is not None

    strided = [node for node in nodes if _name_of(node).startswith("as_strided") and node.args]
    storages = {storage_of(node.args[0]) for node in strided if has_offset(node)} - {None}
    for node in gm.graph.find_nodes(op="placeholder"):
        if storages and storage_of(node) in storages and hasattr(node, "_dynamo_source"):
            offset = TensorPropertySource(node._dynamo_source, TensorProperty.STORAGE_OFFSET)
            install_guard(offset.make_guard(GuardBuilder.EQUALS_MATCH))


@contextlib.contextmanager
def tracing_repaired() -> Iterator[None]:
    length_of = torch._prims_common.compute_required_storage_length
    with (
        mock.patch.object(graph_compile, "tensorify_python_scalars", floats_to_tensors),
        # The fake `as_strided_scatter` holds an offset in the storage against a view's length.
        mock.patch.object(
            torch._prims_common,
            "compute_required_storage_length",
            lambda sizes, strides, _: length_of(sizes, strides, 0),
        ),
        scans_as_gradient_of_cumprod(),
        mock.patch.object(decompositions, "_upsample_nearest", upsample_nearest),
        mock.patch.object(decompositions, "_upsample_linear", upsample_linear),
    ):
        yield
