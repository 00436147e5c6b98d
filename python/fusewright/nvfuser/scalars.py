"""Scalars: a constant is a Python number, and an integer that may be a size stays an expression."""

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

import fusewright as fw

Integer: TypeAlias = int | fw.Expr | fw.Scalar
Number: TypeAlias = float | fw.Expr | fw.Scalar
Value: TypeAlias = fw.TensorView | Number

_ON_SIZES: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "neg": operator.neg,
    "maximum": fw.max_of,
    "minimum": fw.min_of,
}


def dtype_of(value: Value) -> fw.DataType:
    if isinstance(value, fw.TensorView):
        return value.dtype
    return fw.Scalar(value).dtype


def is_real(dtype: fw.DataType) -> bool:
    return dtype.to_torch().is_floating_point


def constant(value: float, dtype: fw.DataType | None) -> float:
    if dtype is None:
        return value
    if dtype == fw.DataType.Bool:
        return bool(value)
    return float(value) if is_real(dtype) else int(value)


def as_tensor(value: Value) -> fw.TensorView:
    """Of rank 0 for a scalar, which then promotes as one."""
    return value if isinstance(value, fw.TensorView) else fw.full([], value, dtype_of(value))


def apply(name: str, *operands: Any) -> Value:
    """The module's pointwise function `name`, also where no operand is a tensor."""
    if not any(isinstance(each, fw.TensorView) for each in operands):
        if name in _ON_SIZES and all(dtype_of(each) == fw.DataType.Int64 for each in operands):
            size: Integer = _ON_SIZES[name](*operands)
            return size
        operands = tuple(map(as_tensor, operands))
    result: fw.TensorView = getattr(fw, name)(*operands)
    return result
