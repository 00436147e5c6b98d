"""`fd.ops`. Parameters have nvFuser's names, the older ones too, since reproducers pass them so."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import fusewright as fw
from fusewright import TensorView
from fusewright.nvfuser.scalars import (
    Integer,
    Number,
    Value,
    apply,
    as_tensor,
    constant,
    dtype_of,
    is_real,
)

_POINTWISE = {
    name: name
    for name in (  # noqa: SIM905
        "abs acos acosh add asin asinh atan atan2 atanh bitwise_and bitwise_not bitwise_or "
        "bitwise_xor ceil clamp cos cosh eq erf erfc exp exp2 expm1 floor fmax fmin fmod frac ge "
        "gelu gt isfinite isinf isnan le lerp lgamma log log10 log1p log2 logical_and logical_not "
        "logical_or lt maximum minimum mul ne neg pow reciprocal relu remainder round rsqrt set "
        "sigmoid sign signbit silu sin sinh sqrt sub tan tanh trunc where"
    ).split()
} | {
    "bitwise_left_shift": "left_shift",
    "bitwise_right_shift": "right_shift",
    "mod": "fmod",
    "truediv": "div",
}
_REDUCTIONS = ("sum", "prod", "max", "min")

Axes = int | Sequence[int] | None


def _axes(arg: TensorView, dims: Axes) -> list[int]:
    if dims is None:
        return list(range(arg.rank))
    axes = [dims] if isinstance(dims, int) else list(dims)
    if not axes and arg.rank > 0:
        raise fw.Error("a reduction got no axes; name them, or leave out `dims` to reduce all")
    return axes


def _reduce(
    name: str,
    arg: TensorView,
    dims: Axes = None,
    keepdim: bool = False,
    dtype: fw.DataType | None = None,
    *,
    dim: Axes = None,
    axes: Axes = None,
    axis: Axes = None,
) -> TensorView:
    named = next((each for each in (dims, dim, axes, axis) if each is not None), None)
    if dtype not in (None, arg.dtype):
        arg = fw.cast_op(dtype, arg)
    result: TensorView = getattr(fw, name)(arg, _axes(arg, named), keepdim)
    return result if dtype in (None, result.dtype) else fw.cast_op(dtype, result)


def strides_in_order(sizes: Sequence[fw.Expr], stride_order: Sequence[int]) -> list[fw.Expr]:
    """Dense strides. `stride_order` ranks the axes, with 0 for the innermost."""
    if sorted(stride_order) != list(range(len(sizes))):
        raise fw.Error(f"stride_order must rank {len(sizes)} axes, but is {list(stride_order)}")
    strides = [fw.Expr(1)] * len(sizes)
    packed = fw.Expr(1)
    for axis in sorted(range(len(sizes)), key=stride_order.__getitem__):
        strides[axis] = packed
        packed = packed * sizes[axis]
    return strides


class Operations:
    def __init__(self, fusion: fw.Fusion) -> None:
        self._fusion = fusion
        self._draws = 0
        self.hidden_seed: fw.Scalar | None = None

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name in _POINTWISE:
            return functools.partial(apply, _POINTWISE[name])
        if name in _REDUCTIONS:
            return functools.partial(_reduce, name)
        raise AttributeError(f"Fusewright has no fd.ops.{name}; docs/nvfuser.md lists what it has")

    def div(self, lhs: Any, rhs: Any) -> Value:
        """Integers divide as in C."""
        if is_real(dtype_of(lhs)) or is_real(dtype_of(rhs)):
            return apply("div", lhs, rhs)
        if isinstance(lhs, TensorView) or isinstance(rhs, TensorView):
            return apply("trunc_divide", lhs, rhs)
        self._fusion.require_at_most(0, lhs, "div of two integer scalars takes sizes")
        self._fusion.require_at_most(1, rhs, "div of two integer scalars takes a positive divisor")
        quotient: Integer = lhs // rhs
        return quotient

    def addcmul(self, arg1: Value, arg2: Value, arg3: Value, value: Value = 1) -> Value:
        return apply("add", arg1, apply("mul", apply("mul", arg2, value), arg3))

    def tanh_gelu(self, arg: TensorView) -> TensorView:
        return fw.gelu(arg, fw.GeluKind.Tanh)

    def cast(self, arg: Value, dtype: fw.DataType) -> Value:
        if isinstance(arg, int | float):
            return constant(arg, dtype)
        if not isinstance(arg, TensorView) and dtype_of(arg) == dtype:
            return arg
        return fw.cast_op(dtype, as_tensor(arg))

    def segment_set(self, arg: TensorView) -> TensorView:
        copy = fw.set(arg)
        self._fusion.cut_after(copy)
        return copy

    def stride_order(self, arg: TensorView, stride_order: Sequence[int]) -> TensorView:
        copy = fw.set(arg)
        self._fusion.set_strides(copy, strides_in_order(copy.sizes, stride_order))
        return copy

    def var(
        self,
        arg: TensorView,
        dims: Axes = None,
        correction: int = 1,
        keepdim: bool = False,
        *,
        axes: Axes = None,
    ) -> TensorView:
        return fw.var(arg, _axes(arg, axes if dims is None else dims), correction, keepdim)

    def var_mean(
        self,
        arg: TensorView,
        dims: Axes = None,
        correction: int = 1,
        keepdim: bool = False,
        *,
        axes: Axes = None,
    ) -> tuple[TensorView, TensorView]:
        reduced = _axes(arg, axes if dims is None else dims)
        return fw.var(arg, reduced, correction, keepdim), fw.mean(arg, reduced, keepdim)

    def welford(self, arg: TensorView, dims: Axes) -> tuple[TensorView, TensorView, TensorView]:
        return fw.welford(arg, _axes(arg, dims))

    def matmul(self, arg1: TensorView, arg2: TensorView) -> TensorView:
        return fw.matmul(arg1, arg2)

    def linear(
        self, arg1: TensorView, arg2: TensorView, bias: TensorView | None = None
    ) -> TensorView:
        return fw.linear(arg1, arg2, bias)

    def shape(self, arg: TensorView) -> list[fw.Expr]:
        return arg.sizes

    tensor_sizes = shape

    def size(self, arg: TensorView, dim: int) -> fw.Expr:
        return arg.size(dim)

    def at(self, arg: Sequence[Integer], index: int) -> Integer:
        return arg[index]

    def broadcast(self, arg: TensorView, is_broadcast_dim: Sequence[bool]) -> TensorView:
        return fw.broadcast(arg, is_broadcast_dim)

    def broadcast_in_dim(
        self,
        arg: TensorView,
        shape: Sequence[Integer] = (),
        broadcast_dims: Sequence[int] = (),
        *,
        output_shape: Sequence[Integer] = (),
    ) -> TensorView:
        sizes = shape or output_shape
        kept = [axis for axis in range(len(sizes)) if axis in broadcast_dims]
        if kept != list(broadcast_dims):
            raise fw.Error(f"broadcast_dims must ascend below {len(sizes)}: {list(broadcast_dims)}")
        result = fw.broadcast(arg, [axis not in kept for axis in range(len(sizes))])
        return result if result.sizes == list(sizes) else fw.expand(result, sizes)

    def expand(self, arg: TensorView, shape: Sequence[Integer]) -> TensorView:
        return fw.expand(arg, shape)

    def reshape(
        self,
        arg: TensorView,
        original_shape: Sequence[Integer] = (),
        new_shape: Sequence[Integer] | None = None,
    ) -> TensorView:
        """A lone shape is the new one."""
        return fw.reshape(arg, original_shape if new_shape is None else new_shape)

    def squeeze(
        self,
        arg: TensorView,
        original_shape: Sequence[int] = (),
        dims: Sequence[int] | None = None,
        squeeze_expanded: bool = False,
    ) -> TensorView:
        """A lone list is `dims`."""
        axes = original_shape if dims is None else dims
        if squeeze_expanded:
            dropped = [axis % arg.rank for axis in axes]
            arg = fw.slice(arg, [(0, 1 if i in dropped else None, 1) for i in range(arg.rank)])
        return fw.squeeze(arg, axes)

    def permute(self, arg: TensorView, dims: Sequence[int]) -> TensorView:
        return fw.permute(arg, dims)

    def slice(
        self,
        arg: TensorView,
        start_indices: Sequence[Integer],
        end_indices: Sequence[Integer],
        strides: Sequence[int] | None = None,
        manual_normalization: bool = False,
    ) -> TensorView:
        # Scripts write a huge number for "to the end".
        ends = [None if isinstance(end, int) and end >= 2**31 - 1 else end for end in end_indices]
        steps = strides or [1] * len(ends)
        return fw.slice(arg, list(zip(start_indices, ends, steps, strict=True)))

    def pad(
        self, arg: TensorView, pad_widths: Sequence[Integer], value: Number | None = None
    ) -> TensorView:
        return fw.pad(arg, pad_widths, 0 if value is None else value)

    def cat(
        self, tensors: Sequence[TensorView], dim: int = 0, manual_padding: bool = False
    ) -> TensorView:
        if manual_padding:
            return functools.reduce(fw.add, tensors)  # each is zero where another is not
        return fw.cat(tensors, dim)

    def index_select(self, arg: TensorView, index: TensorView, dim: int) -> TensorView:
        return fw.index_select(arg, dim, index)

    def gather(self, arg1: TensorView, index: TensorView, dim: int) -> TensorView:
        return fw.gather(arg1, dim, index)

    def take_along_axis(self, arg1: TensorView, index: TensorView, dim: int) -> TensorView:
        """Unlike in gather, the other axes broadcast."""
        axis = dim % max(arg1.rank, 1)
        sizes = [a if b == 1 else b for a, b in zip(arg1.sizes, index.sizes, strict=True)]
        data, positions = (
            fw.expand(each, [*sizes[:axis], -1, *sizes[axis + 1 :]]) for each in (arg1, index)
        )
        return fw.gather(data, dim, positions)

    def full(self, shape: Sequence[Integer], fill_value: Value, dtype: fw.DataType) -> TensorView:
        if isinstance(fill_value, TensorView):
            return fw.expand(fw.cast_op(dtype, fill_value), shape)
        return fw.full(shape, fill_value, dtype)

    def iota(
        self,
        length: Integer,
        start: Number | None = None,
        step: Number | None = None,
        dtype: fw.DataType = fw.DataType.Int64,
    ) -> TensorView:
        return fw.iota(length, 0 if start is None else start, 1 if step is None else step, dtype)

    def uniform(
        self,
        minval: Value,
        maxval: Value,
        shape: Sequence[Integer],
        *,
        rng_seed: Integer | None = None,
        rng_offset: Integer | None = None,
        dtype: fw.DataType = fw.DataType.Float,
    ) -> Value:
        if rng_seed is None:
            if self.hidden_seed is None:
                self.hidden_seed = fw.make_scalar(fw.DataType.Int64)
            rng_seed = self.hidden_seed
        self._draws += 1
        unit = fw.uniform(shape, rng_seed, self._draws if rng_offset is None else rng_offset, dtype)
        return self.cast(
            apply("add", apply("mul", unit, apply("sub", maxval, minval)), minval), dtype
        )
