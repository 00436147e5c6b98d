"""Operations that write where an index tensor says. A kernel checks each index.

Reals are folded atomically only where eager does so too, and no fixed order is asked for.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import fx

import fusewright as fw

from ..fakes import all_equal, arguments_of, fake_of, is_empty
from ..values import Unsupported
from .lookups import joined_index, wrapped
from .ordered_scatter import scatter_in_order, sorted_keys
from .registry import (
    LOWERINGS,
    REALS,
    Op,
    Tensor,
    cast,
    constant,
    known,
    lowering,
    widen,
    with_an_axis,
)
from .views import row_major_strides, take

aten = torch.ops.aten

_SUM = fw.Combiner.Sum
_COMBINERS = {
    **dict.fromkeys(["add", "sum", "mean"], _SUM),
    **dict.fromkeys(["multiply", "prod"], fw.Combiner.Product),
    "amax": fw.Combiner.Max,
    "amin": fw.Combiner.Min,
}
_INDEX_TYPES = (torch.int32, torch.int64)
_ZEROS = (aten.zeros.default, aten.zeros_like.default, aten.new_zeros.default)
_BY_SLICES = ("index_add", "index_copy", "index_fill", "index_reduce")
_BY_ELEMENTS = ("scatter", "scatter_add", "scatter_reduce")
_BY_LISTS = ("index_put", "_unsafe_index_put")


@dataclass(frozen=True)
class _Scatter:
    axis: int
    index: Tensor
    values: Tensor  # one for each element that is written
    combiner: fw.Combiner | None = None
    by_elements: bool = False  # as `gather` reads, and otherwise as `index_select` does
    is_ordered: bool = False  # in eager
    is_blank: bool = False  # it adds to zeros
    keys: Tensor | None = None  # its indices, if they have been sorted

    def into(self, op: Op, x: Tensor, is_in_place: bool = False) -> Tensor:
        is_real_total = x.dtype in REALS and self.combiner in (_SUM, fw.Combiner.Product)
        count = known(math.prod(self.index.sizes, start=fw.Expr(1)))
        may_vary = (is_real_total or self.combiner is None) and count != 1
        if self.combiner is not None and x.dtype.to_torch().itemsize == 1:
            raise Unsupported
        x = x if is_in_place else fw.set(x)
        if not may_vary or not (self.is_ordered or op.context.needs_fixed_order):
            write = fw.scatter if self.by_elements else fw.index_scatter
            return write(x, self.axis, self.index, self.values, self.combiner)
        if not isinstance(count, int) or (self.by_elements and is_in_place):
            if op.context.needs_fixed_order and not torch.are_deterministic_algorithms_enabled():
                raise ValueError(
                    f"with the option 'deterministic', {op.node.target} must run through ATen, "
                    "which keeps a fixed order only under torch.use_deterministic_algorithms(True)"
                )
            raise Unsupported
        if self.by_elements:
            return fw.reshape(self._flat(x).into(op, fw.flatten(x)), x.sizes)
        sizes: list[Any] = [*x.sizes[: self.axis], count, *x.sizes[self.axis + 1 :]]
        keys, values = self.keys, fw.reshape(self.values, sizes)
        if keys is None:
            keys = sorted_keys(fw.reshape(self.index, [count]), known(x.sizes[self.axis]))
        return scatter_in_order(x, self.axis, keys, values, self.combiner, self.is_blank)

    def _flat(self, x: Tensor) -> "_Scatter":
        index, rank = cast(self.index, fw.DataType.Int64), x.rank
        strides = row_major_strides(list(x.sizes))
        position = fw.mul(index, strides[self.axis])
        for axis in set(range(rank)) - {self.axis}:
            steps = fw.iota(index.sizes[axis], 0, strides[axis])
            position = fw.add(position, fw.reshape(steps, [-1] + [1] * (rank - 1 - axis)))
        is_valid = fw.bitwise_and(fw.ge(index, 0), fw.lt(index, x.sizes[self.axis]))
        index, values = fw.flatten(fw.where(is_valid, position, -1)), fw.flatten(self.values)
        return replace(self, axis=0, index=index, values=values, by_elements=False)


def _name_of(node: fx.Node) -> str:
    """The same for an operation in place and its functional form."""
    packet = getattr(node.target, "overloadpacket", None)
    return str(getattr(packet, "__name__", "")).rstrip("_")


def _source_of(args: dict[str, Any]) -> Any:
    return next(args[name] for name in ("source", "src", "value", "values") if name in args)


def _is_well_formed(node: fx.Node) -> bool:
    """Others are left to ATen, which has the right errors for them."""
    name, args = _name_of(node), fx.map_arg(arguments_of(node), fake_of)
    assert isinstance(args, dict)
    x, source = args["self"], _source_of(args)
    indices = [each for each in args.get("indices", [args.get("index")]) if each is not None]
    tensors = [each for each in (x, source, *indices) if isinstance(each, torch.Tensor)]
    if not indices or any(map(is_empty, tensors)):
        return False
    if any(each.dtype not in _INDEX_TYPES for each in indices):
        return False
    if not isinstance(source, torch.Tensor) or name == "index_fill":
        return True
    if source.dtype != x.dtype:
        return False
    if name in _BY_LISTS:
        return bool(source.dim() <= x.dim() - len(indices) + max(each.dim() for each in indices))
    if name in _BY_ELEMENTS:
        return max(source.dim(), 1) == max(x.dim(), 1) == max(indices[0].dim(), 1)
    sizes = list(x.shape) or [1]
    sizes[args["dim"]] = indices[0].numel()
    is_long = name != "index_copy" or indices[0].dtype == torch.int64
    return is_long and indices[0].dim() <= 1 and all_equal(list(source.shape) or [1], sizes)


def is_scatter(node: fx.Node) -> bool:
    """Whether one kernel can make it in place. For such an operation, or its functional form."""
    name, args = _name_of(node), arguments_of(node)
    return (
        name in _BY_SLICES + _BY_ELEMENTS + _BY_LISTS
        and _is_well_formed(node)
        and fake_of(args["self"]).dim() > 0
        and sum(each is not None for each in args.get("indices", [True])) == 1
        and args.get("include_self", True)
        and args.get("reduce") != "mean"
    )


def _scatter_of(op: Op, x: Tensor, args: dict[str, Any]) -> _Scatter:
    """For lists of indices, `x` has the indexed axes joined."""
    name, values = _name_of(op.node), _source_of(args)
    values = cast(values, x.dtype) if isinstance(values, Tensor) else fw.full([], values, x.dtype)
    combiner = _COMBINERS.get(args.get("reduce", ""))
    if name.endswith("_add") or args.get("accumulate"):
        combiner = _SUM
    if not isinstance(alpha := args.get("alpha", 1), int) or alpha != 1:
        values = fw.mul(values, fw.full([], alpha, x.dtype))
    axis, index = args["dim"] % x.rank, args["index"]
    if name in _BY_ELEMENTS:
        index = with_an_axis(index)
        if values.rank:
            values = fw.slice(values, [(0, size, 1) for size in index.sizes])
        sizes = index.sizes
    else:
        index = wrapped(index, x.sizes[axis]) if name == "index_fill" else index
        index = index if name in _BY_LISTS else with_an_axis(index)
        sizes = [*x.sizes[:axis], *index.sizes, *x.sizes[axis + 1 :]]
    return _Scatter(
        axis,
        index,
        fw.expand(values, sizes),
        combiner,
        by_elements=name in _BY_ELEMENTS,
        is_ordered=name == "index_put" and combiner is not None,
        is_blank=combiner is _SUM and op.node.all_input_nodes[0].target in _ZEROS,
    )


def _identity(combiner: fw.Combiner, dtype: fw.DataType) -> Any:
    if combiner in (_SUM, fw.Combiner.Product):
        return int(combiner is not _SUM)
    limits = None if dtype in REALS else torch.iinfo(dtype.to_torch())
    low, high = (limits.min, limits.max) if limits else (-math.inf, math.inf)
    return low if combiner is fw.Combiner.Max else high


def lower_scatter(op: Op, is_in_place: bool = False) -> Tensor:
    """Gives the new value of the node's first argument."""
    if not _is_well_formed(op.node):
        raise Unsupported
    args = dict(op.translated(arguments_of(op.node)))
    x = with_an_axis(args["self"])
    if "indices" in args:
        joined = joined_index(x, args["indices"], op.sizes_of(0))
        scatter = _scatter_of(op, joined.x, args | {"dim": joined.axis, "index": joined.positions})
        return joined.restored(scatter.into(op, joined.x, is_in_place))
    scatter = _scatter_of(op, x, args)
    includes_self = args.get("include_self", True)
    if not includes_self and scatter.combiner is not None and x.dtype != fw.DataType.Bool:
        blank = fw.full(scatter.values.sizes, _identity(scatter.combiner, x.dtype), x.dtype)
        write = fw.scatter if scatter.by_elements else fw.index_scatter
        x = write(fw.set(x), scatter.axis, scatter.index, blank)
    result = scatter.into(op, x, is_in_place)
    if args.get("reduce") != "mean":
        return result
    ones = replace(scatter, values=fw.ones(scatter.values.sizes, fw.DataType.Int32))
    counts = fw.maximum(ones.into(op, fw.full(x.sizes, int(includes_self), fw.DataType.Int32)), 1)
    return fw.div(widen(result), counts) if x.dtype in REALS else fw.floor_divide(result, counts)


def _index_put(op: Op) -> Tensor:
    """`x[mask] = number` is no scatter."""
    x, indices, value, *accumulate = op.translated(op.node.args)
    *skipped, mask = indices
    is_alone = all(each is None for each in skipped)
    if mask is None or mask.dtype != fw.DataType.Bool or value.rank or not is_alone:
        return lower_scatter(op)
    mask = fw.reshape(mask, [*mask.sizes, *[1] * (x.rank - len(skipped) - mask.rank)])
    value = cast(value, op.dtype)
    return fw.where(mask, fw.add(x, value) if any(accumulate) else value, x)


for _name in _BY_SLICES + _BY_ELEMENTS:
    for _overload in getattr(aten, _name).overloads():
        _target = getattr(getattr(aten, _name), _overload)
        if not _target._schema.is_mutable and "dimname" not in _overload.lower():
            LOWERINGS[_target] = lower_scatter
LOWERINGS[aten.index_put.default] = LOWERINGS[aten._unsafe_index_put.default] = _index_put


def _sort_with_other_tables(op: Op) -> None:
    """A sort of one table's indices leaves most of the GPU idle, and takes several launches."""
    shape, keys = op.fake_argument(1).shape, op.context.sorted_keys

    def joins(node: fx.Node) -> bool:
        index, rows = node.args[1:3]
        return (
            node not in keys
            and isinstance(rows, int)
            and op.can_read(index)
            and all_equal(fake_of(index).shape, shape)
        )

    nodes = op.node.graph.find_nodes(op="call_function", target=op.node.target)
    group: list[Any] = list(filter(joins, nodes))
    if op.node not in group or len(group) < 2 or not all(isinstance(n, int) for n in shape):
        return
    indices = (cast(op.translated(node.args[1]), fw.DataType.Int64) for node in group)
    rows = fw.cat([fw.reshape(each, [1, -1]) for each in indices], 0)
    op.fusion.cut_after(rows)
    rows = sorted_keys(rows, max(node.args[2] for node in group))
    op.fusion.cut_after(rows)
    keys.update((node, fw.flatten(take(rows, 0, i, 1))) for i, node in enumerate(group))


@lowering(aten.embedding_dense_backward.default)
def embedding_backward(
    op: Op, grad: Tensor, index: Tensor, rows: Any, padding: Any, by_frequency: bool
) -> Tensor:
    if by_frequency or is_empty(op.fake_argument(0)) or index.rank == 0:
        raise Unsupported
    op.store_argument(0)  # its rows are read in the order of their indices, and some twice
    if constant(padding) >= 0:
        grad = fw.where(fw.unsqueeze(fw.eq(index, padding), -1), 0, grad)
    _sort_with_other_tables(op)
    keys = op.context.sorted_keys.get(op.node)
    scatter = _Scatter(0, index, grad, _SUM, is_ordered=True, is_blank=True, keys=keys)
    return scatter.into(op, fw.zeros(op.sizes, op.dtype))


@lowering(aten.histc.default)
def histc(op: Op, x: Tensor, bins: int = 100, min: Any = 0, max: Any = 0) -> Tensor:
    """Only with its range given: eager would refuse one from the data that is not finite."""
    low, high = constant(min), constant(max)
    if x.dtype not in (fw.DataType.Float, fw.DataType.Double) or is_empty(op.fake_argument(0)):
        raise Unsupported
    if not -math.inf < low < high < math.inf:
        raise Unsupported
    x = fw.flatten(with_an_axis(x))
    width = fw.sub(fw.full([], high, x.dtype), low)
    index = fw.minimum(
        cast(fw.div(fw.mul(fw.sub(x, low), bins), width), fw.DataType.Int64), bins - 1
    )
    is_inside = fw.bitwise_and(fw.ge(x, low), fw.le(x, high))
    counts = fw.zeros([bins], fw.DataType.Int64)
    return fw.index_scatter(counts, 0, index, fw.ones(x.sizes, counts.dtype), _SUM, is_inside)
