"""Reductions, softmax and the losses built on it."""

from collections.abc import Callable
from typing import Any

import torch
from torch import fx

import fusewright as fw
from fusewright._core import _bounded_mean

from ..fakes import all_equal, fake_of, is_empty
from ..values import Unsupported
from .registry import REALS, Op, Tensor, cast, lowering, widen, with_an_axis

aten = torch.ops.aten

# A loss's `reduction`.
NO_REDUCTION, MEAN = 0, 1


def _over(x: Tensor, axes: Any) -> tuple[Tensor, list[int]]:
    """No axes stand for all."""
    if x.rank == 0:
        return with_an_axis(x), [0]
    axes = [axes] if isinstance(axes, int) else axes
    return x, [axis % x.rank for axis in axes] if axes else list(range(x.rank))


def _before_rows_merged(op: Op, x: Tensor, axes: list[int]) -> tuple[Tensor, list[int]]:
    """A bias gradient sums a matrix view. In its source's shape it can share that one's kernel."""
    source = op.node.all_input_nodes[0]
    if x.rank != 2 or axes != [0] or op.root_of(0).slot is not None:
        return x, axes
    width = fake_of(source).shape[1:]
    while source.target in (aten.view.default, aten._unsafe_view.default):
        source = source.all_input_nodes[0]
        if fake_of(source).dim() > 1 and all_equal(fake_of(source).shape[-1:], width):
            x = op.translated(source)
    return x, list(range(x.rank - 1))


def _accumulating(function: Callable[..., Tensor], *targets: Any) -> None:
    @lowering(*targets)
    def _(op: Op, x: Tensor, dim: Any = None, keepdim: bool = False, dtype: Any = None) -> Tensor:
        if function is fw.mean and op.dtype not in REALS:
            raise Unsupported
        x, axes = _before_rows_merged(op, *_over(x, dim))
        return function(cast(x, op.dtype), axes, keepdim)


def _selecting(function: Callable[..., Tensor], *targets: Any) -> None:
    lowering(*targets)(lambda op, x, dim=None, keepdim=False: function(*_over(x, dim), keepdim))


def _with_position(value: Callable[..., Tensor], where: Callable[..., Tensor], target: Any) -> None:
    @lowering(target)
    def _(op: Op, x: Tensor, dim: int, keepdim: bool = False) -> tuple[Tensor, Tensor]:
        x, axes = _over(x, dim)
        return value(x, axes, keepdim), where(x, axes, keepdim)


_accumulating(fw.sum, aten.sum.default, aten.sum.dim_IntList)
_accumulating(fw.prod, aten.prod.default, aten.prod.dim_int)
_accumulating(fw.mean, aten.mean.default, aten.mean.dim)
_selecting(fw.max, aten.amax.default, aten.max.default)
_selecting(fw.min, aten.amin.default, aten.min.default)
_selecting(fw.argmax, aten.argmax.default)
_selecting(fw.argmin, aten.argmin.default)
_with_position(fw.max, fw.argmax, aten.max.dim)
_with_position(fw.min, fw.argmin, aten.min.dim)


@lowering(
    aten.any.default, aten.any.dim, aten.any.dims, aten.all.default, aten.all.dim, aten.all.dims
)
def any_or_all(op: Op, x: Tensor, dim: Any = None, keepdim: bool = False) -> Tensor:
    if dim is not None and not isinstance(dim, int) and len(dim) == 0:
        return fw.ne(x, 0)
    function = fw.any if op.node.target.overloadpacket is aten.any else fw.all  # type: ignore[union-attr]
    return function(*_over(x, dim), keepdim)


@lowering(aten.var_mean.correction)
def var_mean(
    op: Op, x: Tensor, dim: Any = None, correction: Any = None, keepdim: bool = False
) -> tuple[Tensor, Tensor]:
    x, axes = _over(x, dim)
    # In two passes, as a norm is: the scheduler makes them one where that is faster.
    x = widen(x)
    average = _bounded_mean(x, axes)
    squares = fw.sum(fw.square(fw.sub(x, average)), axes)
    average = fw.reshape(average, squares.sizes)
    count = fw.full([], fw.reduced_count(x, axes), average.dtype)
    freedom = fw.maximum(fw.sub(count, 1 if correction is None else correction), 0)
    if is_empty(op.fake_argument(0)):
        average = fw.full([*average.sizes], float("nan"), average.dtype)
    return fw.div(squares, freedom), average


@lowering(aten.var.correction)
def var(op: Op, *args: Any, **kwargs: Any) -> Tensor:
    return var_mean(op, *args, **kwargs)[0]


@lowering(aten.std.correction)
def std(op: Op, *args: Any, **kwargs: Any) -> Tensor:
    return fw.sqrt(var(op, *args, **kwargs))


@lowering(aten.std_mean.correction)
def std_mean(op: Op, *args: Any, **kwargs: Any) -> tuple[Tensor, Tensor]:
    variance, average = var_mean(op, *args, **kwargs)
    return fw.sqrt(variance), average


def _row(op: Op, x: Tensor) -> Tensor:
    """In the result's type, which `half_to_float` makes another than the operand's."""
    return cast(with_an_axis(x), op.dtype)  # type: ignore[no-any-return]


@lowering(aten._softmax.default)
def softmax(op: Op, x: Tensor, axis: int, half_to_float: bool) -> Tensor:
    return fw.softmax(_row(op, x), axis)


@lowering(aten._safe_softmax.default)
def safe_softmax(op: Op, x: Tensor, axis: int, dtype: Any = None) -> Tensor:
    x = widen(_row(op, x))
    peak = fw.max(x, [axis], True)  # a chain has room for only one
    weights = fw.exp(x - peak)
    result = weights * fw.reciprocal(fw.sum(weights, [axis], True))
    return fw.where(fw.eq(peak, float("-inf")), 0, result)


@lowering(aten._log_softmax.default)
def log_softmax(op: Op, x: Tensor, axis: int, half_to_float: bool) -> Tensor:
    return fw.log_softmax(_row(op, x), axis)


@lowering(aten._softmax_backward_data.default, aten._log_softmax_backward_data.default)
def softmax_backward(op: Op, grad: Tensor, y: Tensor, axis: int, input_dtype: Any) -> Tensor:
    is_log = op.node.target is aten._log_softmax_backward_data.default
    function = fw.log_softmax_backward if is_log else fw.softmax_backward
    return function(with_an_axis(grad), with_an_axis(y), axis)


def _logits_of(op: Op) -> Tensor | None:
    """What a loss's log-probabilities come from, if that is a log-softmax over the classes."""
    source = op.node.args[0]
    if not isinstance(source, fx.Node) or source.target is not aten._log_softmax.default:
        return None
    is_over_classes = fake_of(source).dim() == 2 and source.args[1] in (1, -1)
    return cast(op.translated(source.args[0]), op.dtype) if is_over_classes else None


@lowering(aten.nll_loss_forward.default, aten.nll_loss2d_forward.default)
def nll_loss(
    op: Op, x: Tensor, target: Tensor, weight: Tensor | None, reduction: int, ignore_index: Any
) -> tuple[Tensor, Tensor]:
    if is_empty(op.fake_argument(0)):
        raise Unsupported
    if x.rank == 1:
        x, target = fw.unsqueeze(x, 0), fw.reshape(target, [1])
    target = cast(target, fw.DataType.Int64)
    counts = fw.ne(target, ignore_index)
    classes = fw.where(counts, target, 0)
    logits = _logits_of(op)
    if logits is not None and isinstance(ignore_index, int):
        losses = widen(fw.cross_entropy(logits, target, ignore_index))
    else:
        picked = fw.squeeze(fw.gather(x, 1, fw.unsqueeze(classes, 1)), [1])
        losses = fw.where(counts, fw.neg(widen(picked)), 0)
    weights = cast(counts, losses.dtype)
    if weight is not None:
        weights = fw.where(counts, widen(fw.index_select(weight, 0, classes)), 0)
        losses = fw.mul(losses, weights)
    if reduction == NO_REDUCTION and op.fake_argument(0).dim() > 1:
        return losses, fw.zeros([], op.dtype)
    axes = list(range(losses.rank))
    total, total_weight = fw.sum(losses, axes), fw.sum(weights, axes)
    return fw.div(total, total_weight) if reduction == MEAN else total, total_weight
