"""Which operations treat each row of a tensor alone, and how to apply one to some of the rows.

A tensor's rows are all its axes but the last, or all of them if it has one value a row. A chunk of
rows is always a matrix.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import fx
from torch.fx.node import map_arg

from .editing import Editor
from .fakes import fake_of, is_plain
from .lowerings.reductions import NO_REDUCTION

aten = torch.ops.aten

RESHAPES = {
    aten.view.default,
    aten._unsafe_view.default,
    aten.unsqueeze.default,
    aten.squeeze.dim,
    aten.squeeze.dims,
    aten.alias.default,
    aten.detach.default,
    aten.clone.default,
}
PRODUCTS = {aten.mm.default, aten.addmm.default}
# With the place of the axis among the arguments.
_ALONG_AXIS: dict[Any, int] = {
    aten.amax.default: 1,
    aten.amin.default: 1,
    aten.argmax.default: 1,
    aten.argmin.default: 1,
    aten.sum.dim_IntList: 1,
    aten.mean.dim: 1,
    aten._softmax.default: 1,
    aten._log_softmax.default: 1,
    aten.gather.default: 1,
    aten.scatter_add.default: 1,
    aten._softmax_backward_data.default: 2,
    aten._log_softmax_backward_data.default: 2,
}


def shape_of(node: fx.Node) -> tuple[int, ...] | None:
    """None unless it is a tensor of constant sizes."""
    fake = fake_of(node)
    is_static = is_plain(fake) and all(isinstance(size, int) for size in fake.shape)
    return tuple(fake.shape) if is_static else None


def axes_of(node: fx.Node) -> list[int]:
    place = _ALONG_AXIS[node.target]
    given: Any = node.args[place] if len(node.args) > place else None
    rank = max(fake_of(node.all_input_nodes[0]).dim(), 1)
    return sorted(axis % rank for axis in ([given] if isinstance(given, int) else given or ()))


def is_elementwise(node: fx.Node) -> bool:
    tags = getattr(node.target, "tags", ())
    is_cast = node.target is aten._to_copy.default and node.kwargs.keys() <= {
        "dtype",
        "layout",
        "device",
    }
    is_untagged = is_cast or node.target is aten.hardtanh_backward.default
    return is_untagged or (
        torch.Tag.pointwise in tags
        and torch.Tag.nondeterministic_seeded not in tags
        and not node.target._schema.is_mutable  # type: ignore[union-attr]
    )


class Rows:
    """For tensors of `count` rows."""

    def __init__(self, count: int) -> None:
        self.count = count

    def _leading(self, shape: tuple[int, ...] | None) -> tuple[int, ...] | None:
        if shape is None:
            return None
        return next((each for each in (shape[:-1], shape) if math.prod(each) == self.count), None)

    def is_separable(self, node: fx.Node) -> bool:
        shapes = [shape_of(each) for each in node.all_input_nodes]
        if node.op != "call_function" or not shapes or None in shapes:
            return False
        if node.target is aten.nll_loss_forward.default:
            return self._leading(shapes[0]) == shapes[1] == (self.count,)
        leading = self._leading(shape_of(node))
        if leading is None:
            return False
        if node.target in PRODUCTS:
            return leading == (self.count,) and len(shapes) == len(node.args)
        if node.target in RESHAPES:
            return self._leading(shapes[0]) is not None
        if node.target in _ALONG_AXIS:
            first = fake_of(node.all_input_nodes[0]).shape
            return (
                axes_of(node) == [len(first) - 1]
                and math.prod(first[:-1]) == self.count
                and all(each is not None and each[:-1] == first[:-1] for each in shapes)
            )
        return node.target is aten.expand.default or is_elementwise(node)

    def reads_by_row(self, node: fx.Node, operand: fx.Node) -> bool:
        """Whether each row of a separable node reads the same row of the operand, and no other."""
        if node.target in PRODUCTS and operand is node.args[-1]:
            return False
        if node.target is aten.nll_loss_forward.default:
            return operand is not node.args[2]
        is_factor = node.target in PRODUCTS and operand is node.args[-2]
        if is_factor or node.target in RESHAPES or node.target in _ALONG_AXIS:
            return True
        own, theirs = fake_of(node).shape, fake_of(operand).shape
        axes = len(self._leading(tuple(own)) or ())
        return len(own) == len(theirs) and own[:axes] == theirs[:axes]

    def slice(self, new: Editor, whole: fx.Node, start: int, end: int) -> fx.Node:
        matrix = whole
        if shape_of(matrix) != (self.count, fake_of(matrix).numel() // self.count):
            if not fake_of(matrix).is_contiguous():
                matrix = new(aten.clone.default, matrix, memory_format=torch.contiguous_format)
            matrix = new(aten.view.default, matrix, [self.count, -1])
        return new(aten.slice.Tensor, matrix, 0, start, end)

    def apply(
        self,
        new: Editor,
        node: fx.Node,
        chunk_of: Callable[[fx.Node], fx.Node],
        start: int,
        end: int,
        numbers: dict[fx.Node, fx.Node],
    ) -> fx.Node:
        """A separable node's rows from `start` to `end`, given its operands'. `numbers` replaces
        some tensors of no axes."""

        def operand(each: fx.Node) -> fx.Node:
            if self.reads_by_row(node, each):
                return chunk_of(each)
            if fake_of(each).dim() == 0 or (node.target in PRODUCTS and each is node.args[-1]):
                return numbers.get(each, each)
            own = fake_of(node).shape
            last = fake_of(each).shape[-1] if math.prod(own[:-1]) == self.count else None
            if last == fake_of(each).numel():  # the same in every row
                return new(aten.view.default, each, [1, -1])
            sizes = [*own[:-1], last] if last is not None else list(own)
            return self.slice(new, new(aten.expand.default, each, sizes), start, end)

        if node.target is aten.nll_loss_forward.default:
            x, target, weight, _, ignored = node.args
            assert isinstance(x, fx.Node) and isinstance(target, fx.Node)
            classes = new(aten.squeeze.dim, chunk_of(target), 1)
            both = new(node.target, chunk_of(x), classes, weight, NO_REDUCTION, ignored)
            return new(aten.unsqueeze.default, new(operator.getitem, both, 0), 1)
        args: list[Any] = list(map_arg(node.args, operand))
        if node.target in RESHAPES:
            reshaped: fx.Node = args[0]
            return reshaped
        if node.target is aten.expand.default:
            return new(node.target, args[0], [end - start, fake_of(node).numel() // self.count])
        if place := _ALONG_AXIS.get(node.target):
            args[place] = 1 if isinstance(args[place], int) else [1]
        result = new(node.target, *args, **map_arg(node.kwargs, operand))
        return result if fake_of(result).dim() == 2 else new(aten.unsqueeze.default, result, 1)
