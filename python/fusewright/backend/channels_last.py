"""Gives convolutions their images with the channels last, and keeps them so in between.

Tensor cores need that layout, so cuDNN would otherwise transpose each operand and each result.
The graph's own results keep eager's strides.
"""

import operator
from typing import Any

import torch
from torch import fx
from torch._prims_common import suggest_memory_format

from .editing import Editor
from .fakes import dense_order, fake_of, hint_of, is_empty, is_plain, lie_alike, tensors_in
from .recomputation import mark_recomputed
from .rows import is_elementwise

aten = torch.ops.aten

_LAST = torch.channels_last
# The positions of the images among the arguments. The weight follows them.
_IMAGES: dict[Any, tuple[int, ...]] = {
    aten.convolution.default: (0,),
    aten.convolution_backward.default: (0, 1),
}
# Beside elementwise operations, these lay their results out like their operands.
_FOLLOWERS = (
    aten._native_batch_norm_legit_functional, aten._native_batch_norm_legit_no_training,
    aten.native_batch_norm_backward, aten.max_pool2d_with_indices,
    aten.max_pool2d_with_indices_backward, aten.avg_pool2d, aten.avg_pool2d_backward,
    aten.constant_pad_nd, aten.cat,
)  # fmt: skip
# These take no other layout. The copies around them fuse with them.
_CHANNELS_FIRST = (aten.native_group_norm.default, aten.native_group_norm_backward.default)


def _takes_channels_last(node: fx.Node, device: torch.device, is_joint: bool) -> bool:
    count = len(_IMAGES[node.target])
    operands = [fake_of(each) for each in node.args[: count + 1]]
    weight = operands[-1]
    if not all(is_plain(x) and x.dim() == 4 and not is_empty(x) for x in operands):
        return False
    if weight.device != device or weight.dtype == torch.float64 or not torch.backends.cudnn.enabled:
        return False
    if _LAST in map(suggest_memory_format, operands[-2:]):
        return True  # as cuDNN would decide
    precision = torch.backends.cudnn.conv.fp32_precision  # type: ignore[attr-defined]
    if weight.dtype == torch.float32 and precision != "tf32":
        return False
    groups: Any = node.args[-1 if count == 1 else -2]
    if groups != 1:
        # A depthwise one is generated in any layout, but ATen's own gradients are slow.
        return is_joint and hint_of(weight.shape[1]) == 1
    # Without a window it is a product, which reads either layout. Its gradients do not.
    return is_joint or hint_of(weight.shape[2] * weight.shape[3]) > 1


class _Layouts:
    def __init__(self) -> None:
        self._traced: dict[fx.Node, Any] = {}  # the old fakes of those whose strides have changed
        self._restored: dict[fx.Node, fx.Node] = {}
        self._converted: dict[fx.Node, fx.Node] = {}

    def convert_operands(self, node: fx.Node) -> None:
        images = _IMAGES[node.target]
        for position in (*images, len(images)):
            x: Any = node.args[position]
            if not fake_of(x).is_contiguous(memory_format=_LAST):
                if x not in self._converted:
                    self._converted[x] = Editor(node)(aten.clone.default, x, memory_format=_LAST)
                    if position not in images:  # a weight is at hand in the backward too
                        mark_recomputed(self._converted[x])
                node.update_arg(position, self._converted[x])
        self._trace_again(node)

    def follow_or_restore(self, node: fx.Node) -> None:
        changed = [each for each in node.all_input_nodes if each in self._traced]
        if not changed:
            return
        is_listed = getattr(node.target, "overloadpacket", None) in _FOLLOWERS
        if node.target is operator.getitem or (
            (is_listed or is_elementwise(node)) and all(map(_is_dense, tensors_in(fake_of(node))))
        ):
            self._trace_again(node)
            return
        for each in changed:
            node.replace_input_with(each, self._restore(each))
        if node.target in _CHANNELS_FIRST:
            for result in list(node.users):
                if is_plain(fake_of(result)) and fake_of(result).dim() == 4:
                    self._convert_result(result)

    def _convert_result(self, node: fx.Node) -> None:
        copy = Editor(node.next, like=node)(aten.clone.default, node, memory_format=_LAST)
        node.replace_all_uses_with(copy, lambda user: user is not copy)
        mark_recomputed(copy)
        self._traced[copy], self._restored[copy] = fake_of(node), node

    def _trace_again(self, node: fx.Node) -> None:
        old = fake_of(node)
        if not tensors_in(old):
            return
        new = Editor(node).fake_result(node)
        if not all(map(lie_alike, tensors_in(old), tensors_in(new))):
            self._traced[node], node.meta["val"] = old, new

    def _restore(self, node: fx.Node) -> fx.Node:
        """All readers share one copy, as they shared the original. It mostly fuses with them."""
        if node not in self._restored:
            copy = Editor(node.next, like=node).with_strides_of(self._traced[node], node)
            mark_recomputed(copy, *set(copy.all_input_nodes) - {node})
            self._restored[node] = copy
        return self._restored[node]


def _is_dense(fake: torch.Tensor) -> bool:
    return is_plain(fake) and dense_order(fake.shape, fake.stride()) is not None


def use_channels_last(graph: fx.Graph, device: torch.device, is_joint: bool) -> None:
    layouts = _Layouts()
    for node in list(graph.nodes):
        if node.target in _IMAGES and _takes_channels_last(node, device, is_joint):
            layouts.convert_operands(node)
        else:
            layouts.follow_or_restore(node)
