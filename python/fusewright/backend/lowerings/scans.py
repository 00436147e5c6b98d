"""Scans, sorts and selections along one axis."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import statically_known_true

import fusewright as fw

from ..fakes import DTYPES, fake_of, is_empty
from ..values import Unsupported, Value
from .registry import LOWERINGS, REALS, Op, Tensor, cast, constant, lowering, widen, with_an_axis
from .views import take

aten = torch.ops.aten

Pair = tuple[Tensor, Tensor]


def _accumulating(function: Callable[[Tensor, int], Tensor], *targets: Any) -> None:
    @lowering(*targets)
    def _(op: Op, x: Tensor, dim: int, dtype: Any = None) -> Tensor:
        if function is fw.logcumsumexp and op.dtype not in REALS:
            raise Unsupported
        return function(with_an_axis(cast(x, op.dtype)), dim)


_accumulating(fw.cumsum, aten.cumsum.default)
_accumulating(fw.cumprod, aten.cumprod.default)
_accumulating(fw.logcumsumexp, aten.logcumsumexp.default, aten._logcumsumexp.default)


@lowering(aten.cummax.default, aten.cummin.default)
def running_extreme(op: Op, x: Tensor, dim: int) -> Pair:
    x, is_max = with_an_axis(x), op.node.target is aten.cummax.default
    if _is_read(op, 1) or x.dtype not in REALS:
        return (fw.cummax if is_max else fw.cummin)(x, dim)

    # The indices would take two thirds of the registers.
    def merge(a: Sequence[Tensor], b: Sequence[Tensor]) -> list[Tensor]:
        wins = fw.bitwise_or((fw.ge if is_max else fw.le)(b[0], a[0]), fw.isnan(b[0]))
        return [fw.where(wins, b[0], a[0])]

    (values,) = fw.associative_scan([widen(x)], dim, merge, [-math.inf if is_max else math.inf])
    return values, fw.zeros(x.sizes, fw.DataType.Int64)


def _associative_scan(op: Op) -> list[Tensor]:
    """Along the first axis. The merge was traced on one slice, and is lowered on one element."""
    merge_node, operands, captured = op.node.args
    assert isinstance(merge_node, fx.Node)
    graph = operator.attrgetter(str(merge_node.target))(op.context.module).graph
    calls = [node for node in graph.nodes if node.op not in ("placeholder", "output")]
    is_copy = {aten.clone.default, aten._to_copy.default}.__contains__
    if captured or not all(
        node.target in LOWERINGS
        and (is_copy(node.target) or torch.Tag.pointwise in node.target.tags)
        for node in calls
    ):
        raise Unsupported

    def merge(earlier: Sequence[Tensor], later: Sequence[Tensor]) -> list[Tensor]:
        values: dict[fx.Node, Value] = {}
        for node, tensor in zip(
            graph.find_nodes(op="placeholder"), [*earlier, *later], strict=True
        ):
            values[node] = Value(fake_of(node), _symbolic=tensor)
        for node in calls:
            result = LOWERINGS[node.target](Op(node, op.context, values))
            values[node] = Value(fake_of(node), _symbolic=cast(result, DTYPES[fake_of(node).dtype]))
        return [values[node].symbolic for node in graph.output_node().args[0]]

    return fw.associative_scan(list(op.translated(operands)), 0, merge)


LOWERINGS[torch.ops.higher_order.associative_scan] = _associative_scan


def _is_read(op: Op, result: int) -> bool:
    return any(user.args[1:] != (1 - result,) and user.users for user in op.node.users)


def _first_in_order(
    op: Op, x: Tensor, dim: int, k: Any, descending: bool, with_indices: bool
) -> Pair:
    """`k` is None for all. ATen's radix sort serves what is too long for one block."""
    fake = op.fake_argument(0)
    length = fake.shape[dim] if fake.dim() else 1
    longest = fw.longest_sort_in_block(x.dtype, with_indices)
    keeps_few = k is not None and isinstance(length, int) and k * length <= longest**2 // 4
    if is_empty(fake) or not (keeps_few or op.holds(length <= longest)):
        raise Unsupported
    x = with_an_axis(x)
    if k is None or statically_known_true(length == k):
        values, indices = fw.sort(x, dim, descending, with_indices)
    else:
        values, indices = fw.topk(x, k, dim, descending, with_indices)
    return values, indices if with_indices else fw.zeros(values.sizes, fw.DataType.Int64)


@lowering(aten.sort.default, aten.sort.stable)
def sort(op: Op, x: Tensor, dim: int = -1, descending: bool = False, stable: Any = False) -> Pair:
    # Only indices keep 0 and -0 in their order.
    with_indices = _is_read(op, 1) or (bool(stable) and x.dtype in REALS)
    return _first_in_order(op, x, dim, None, descending, with_indices)


@lowering(aten.topk.default)
def topk(op: Op, x: Tensor, k: Any, dim: int = -1, largest: bool = True, *_: Any) -> Pair:
    return _first_in_order(op, x, dim, constant(k), largest, _is_read(op, 1))


def _at_rank(op: Op, x: Tensor, dim: int, rank: Any, with_indices: bool) -> Pair:
    count = rank + 1 if isinstance(rank, int) else None
    values, indices = _first_in_order(op, x, dim, count, False, with_indices)
    return take(values, dim, rank, 1), take(indices, dim, rank, 1)


@lowering(aten.kthvalue.default)
def kthvalue(op: Op, x: Tensor, k: Any, dim: int = -1, keepdim: bool = False) -> Pair:
    """As on a GPU, the index is the value's first."""
    value, _ = _at_rank(op, x, dim, constant(k) - 1, with_indices=False)
    x = with_an_axis(x)
    is_it = fw.bitwise_or(fw.eq(x, value), fw.bitwise_and(fw.isnan(x), fw.isnan(value)))
    return value, fw.argmax(cast(is_it, fw.DataType.UInt8), [dim], True)


@lowering(aten.median.dim)
def median(op: Op, x: Tensor, dim: int, keepdim: bool = False) -> Pair:
    """The lower of two middle values, or else the row's first NaN."""
    middle = ((op.sizes_of(0) or [1])[dim] - 1) // 2
    values, indices = _at_rank(op, x, dim, middle, _is_read(op, 1))
    x = with_an_axis(x)
    highest = fw.max(x, [dim], True)
    has_nan = fw.isnan(highest)
    return fw.where(has_nan, highest, values), fw.where(has_nan, fw.argmax(x, [dim], True), indices)


@lowering(aten.median.default)
def median_of_all(op: Op, x: Tensor) -> Tensor:
    count = op.fake_argument(0).numel()
    if not isinstance(count, int) or not 0 < count <= fw.longest_sort_in_block(x.dtype, False):
        raise Unsupported
    row, _ = fw.sort(fw.reshape(x, [count]), 0, with_indices=False)
    last = take(row, 0, count - 1, 1)
    return fw.where(fw.isnan(last), last, take(row, 0, (count - 1) // 2, 1))
