"""Elementwise operations. A fusion rounds every half result, so compounds compute in float."""

import math
from collections.abc import Callable
from typing import Any

import torch

import fusewright as fw

from ..values import Unsupported
from .registry import NARROW_REALS, REALS, Op, Tensor, cast, compute_type, constant, lowering

aten = torch.ops.aten

_HIGHEST_ORDER = 30  # of a derivative whose factorial a float holds

# Those whose operands take the result's type, and that have the same name in both.
_ARITHMETIC = """
    acos acosh asin asinh atan atan2 atanh bitwise_and bitwise_not bitwise_or bitwise_xor ceil
    copysign cos cosh digamma erf erfc erfinv exp exp2 expm1 floor fmax fmin gcd hypot i0 lcm
    lgamma log log10
    log1p log2 logaddexp maximum minimum neg reciprocal relu rsqrt sigmoid sign silu sin sinh
    sqrt tan tanh trunc
"""
_PREDICATES = """
    eq ge gt isinf isnan le logical_and logical_not logical_or logical_xor lt ne signbit
"""


def _arithmetic(function: Callable[..., Tensor], *targets: Any) -> None:
    lowering(*targets)(lambda op, *operands: function(*map(op.promoted, operands)))


def _predicate(function: Callable[..., Tensor], target: Any) -> None:
    lowering(target)(lambda op, *operands: function(*operands))


for _name in _ARITHMETIC.split():
    _arithmetic(getattr(fw, _name), getattr(aten, _name))
for _name in _PREDICATES.split():
    _predicate(getattr(fw, _name), getattr(aten, _name))
_arithmetic(fw.round, aten.round.default)
_arithmetic(fw.sign, aten.sgn.default)
_arithmetic(fw.left_shift, aten.bitwise_left_shift, aten.__lshift__)
_arithmetic(fw.right_shift, aten.bitwise_right_shift, aten.__rshift__)
_arithmetic(fw.maximum, aten.clamp_min)
_arithmetic(fw.minimum, aten.clamp_max)


def _rounded(op: Op, x: Any) -> Tensor:
    """A tensor of the result's type, even if `x` is a number."""
    result: Tensor = cast(x, op.dtype) if isinstance(x, Tensor) else fw.full([], x, op.dtype)
    return result


def _scaled(op: Op, x: Any, alpha: Any) -> Any:
    if isinstance(alpha, int | float) and alpha == 1:
        return op.precise(x)
    wide = op.precise(x) if isinstance(x, Tensor) else fw.full([], x, compute_type(op.dtype))
    return fw.mul(op.wide(wide), alpha)


@lowering(aten.abs)
def absolute(op: Op, x: Tensor) -> Tensor:
    return x if x.dtype == fw.DataType.Bool else fw.abs(x)


@lowering(aten.nextafter.default)
def nextafter(op: Op, a: Tensor, b: Tensor) -> Tensor:
    if op.dtype in NARROW_REALS:
        raise Unsupported
    return fw.nextafter(op.promoted(a), op.promoted(b))


@lowering(aten.special_zeta)
def zeta(op: Op, exponent: Any, start: Any) -> Tensor:
    return fw.zeta(op.wide(exponent), op.wide(start))


@lowering(aten.polygamma.default)
def polygamma(op: Op, order: int, x: Tensor) -> Tensor:
    if not 0 <= constant(order) <= _HIGHEST_ORDER:
        raise Unsupported
    x = op.wide(x)
    if order == 0:
        return fw.digamma(x)
    if order == 1:  # by reflection, since zeta takes a step for each negative number
        is_low = fw.lt(x, 0.5)
        series = fw.zeta(2, fw.where(is_low, fw.sub(1, x), x))
        pole = fw.div(math.pi**2, fw.square(fw.sin(fw.mul(x, math.pi))))
        return fw.where(is_low, fw.sub(pole, series), series)
    return fw.mul(fw.zeta(order + 1, x), -((-1.0) ** order) * math.factorial(order))


@lowering(aten.ldexp.Tensor)
def ldexp(op: Op, x: Tensor, exponent: Tensor) -> Tensor:
    return fw.ldexp(op.wide(x), exponent)


@lowering(aten.frexp.Tensor)
def frexp(op: Op, x: Tensor) -> tuple[Tensor, Tensor]:
    return fw.frexp(x)


@lowering(aten.mul)
def mul(op: Op, a: Any, b: Any) -> Tensor:
    return fw.mul(op.precise(a), op.precise(b, on_cpu_too=True))


@lowering(aten.add.Tensor, aten.add.Scalar)
def add(op: Op, a: Any, b: Any, alpha: Any = 1) -> Tensor:
    return fw.add(op.precise(a), _scaled(op, b, alpha))


@lowering(aten.sub.Tensor, aten.sub.Scalar)
def sub(op: Op, a: Any, b: Any, alpha: Any = 1) -> Tensor:
    return fw.sub(op.precise(a), _scaled(op, b, alpha))


@lowering(aten.rsub.Tensor, aten.rsub.Scalar)
def rsub(op: Op, a: Any, b: Any, alpha: Any = 1) -> Tensor:
    return sub(op, b, a, alpha)


@lowering(aten.true_divide.Tensor)
@lowering(aten.div.Tensor, aten.div.Scalar, aten.div.Tensor_mode, aten.div.Scalar_mode)
def div(op: Op, a: Any, b: Any, rounding_mode: str | None = None) -> Tensor:
    by_number = op.is_number(b)
    a, b = op.promoted(a), op.precise(b, on_cpu_too=True)
    if rounding_mode == "floor":
        return fw.floor_divide(a, b)
    if op.dtype not in REALS:
        return fw.trunc_divide(a, b)
    # On a GPU eager, too, multiplies by a number's reciprocal.
    by_reciprocal = isinstance(b, int | float) and 1e-30 < abs(b) < 1e30 and not op.fake.is_cpu
    if by_number and rounding_mode == "trunc":
        a = op.wide(a)  # the quotient is not rounded first
    quotient = fw.mul(a, 1 / b) if by_reciprocal else fw.div(a, b)
    return fw.trunc(quotient) if rounding_mode == "trunc" else quotient


@lowering(aten.floor_divide)
def floor_divide(op: Op, a: Any, b: Any) -> Tensor:
    return div(op, a, b, "floor")


def _rest(op: Op, function: Callable[..., Tensor], a: Any, b: Any) -> Tensor:
    """By an integer zero, a GPU's eager gives all ones: only 32 for an int64 of 0 or more."""
    may_be_zero = op.dtype not in REALS and not (isinstance(b, int) and b != 0)
    a, b = _rounded(op, a), _rounded(op, b)
    if not may_be_zero:
        return function(a, b)
    ones = fw.bitwise_not(fw.zeros([], op.dtype))
    if op.dtype == fw.DataType.Int64:
        ones = fw.where(fw.lt(a, 0), ones, 2**32 - 1)
    return fw.where(fw.eq(b, 0), ones, function(a, b))


@lowering(aten.fmod)
def fmod(op: Op, a: Any, b: Any) -> Tensor:
    return _rest(op, fw.fmod, a, b)


@lowering(aten.remainder)
def remainder(op: Op, a: Any, b: Any) -> Tensor:
    return _rest(op, fw.remainder, a, b)


# The exponents that eager, too, treats apart.
_POWERS: dict[float, Callable[[Tensor], Tensor]] = {
    1: lambda x: x,
    2: lambda x: fw.mul(x, x),
    3: lambda x: fw.mul(fw.mul(x, x), x),
    0.5: fw.sqrt,
    -0.5: fw.rsqrt,
    -1: fw.reciprocal,
    -2: lambda x: fw.reciprocal(fw.mul(x, x)),
}


@lowering(aten.pow)
def power(op: Op, base: Any, exponent: Any) -> Tensor:
    if op.dtype == fw.DataType.Bool:
        raise Unsupported
    if isinstance(exponent, int | float) and exponent in _POWERS:
        return _POWERS[exponent](op.wide(base))
    return fw.pow(op.promoted(base), op.promoted(exponent))


@lowering(aten.where.self)
def where(op: Op, condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return fw.where(cast(condition, fw.DataType.Bool), cast(a, op.dtype), cast(b, op.dtype))


@lowering(aten.masked_fill.Scalar, aten.masked_fill.Tensor)
def masked_fill(op: Op, x: Tensor, mask: Tensor, value: Any) -> Tensor:
    return where(op, mask, _rounded(op, value), x)


@lowering(aten.clamp.default, aten.clamp.Tensor)
def clamp(op: Op, x: Tensor, min: Any = None, max: Any = None) -> Tensor:
    x = op.promoted(x)
    x = x if min is None else fw.maximum(x, op.promoted(min))
    return x if max is None else fw.minimum(x, op.promoted(max))


@lowering(aten.hardtanh.default)
def hardtanh(op: Op, x: Tensor, low: Any = -1, high: Any = 1) -> Tensor:
    if op.dtype not in REALS:
        low, high = int(constant(low)), int(constant(high))
    if op.dtype == fw.DataType.UInt8:
        low = max(low, 0)
    return clamp(op, x, low, high)


@lowering(aten.hardtanh_backward.default)
def hardtanh_backward(op: Op, grad: Tensor, x: Tensor, low: Any, high: Any) -> Tensor:
    """Unlike a comparison, it does not round the bounds to a half type."""
    return fw.where(fw.logical_or(fw.le(op.wide(x), low), fw.ge(op.wide(x), high)), 0, grad)


@lowering(aten.nan_to_num.default)
def nan_to_num(
    op: Op, x: Tensor, nan: Any = None, posinf: Any = None, neginf: Any = None
) -> Tensor:
    nan, posinf, neginf = (
        each if each is None else constant(each) for each in (nan, posinf, neginf)
    )
    return fw.nan_to_num(x, 0.0 if nan is None else nan, posinf, neginf)


@lowering(aten.lerp.Scalar, aten.lerp.Tensor)
def lerp(op: Op, start: Tensor, end: Tensor, weight: Any) -> Tensor:
    start, end = op.wide(op.promoted(start)), op.wide(op.promoted(end))
    return fw.lerp(start, end, op.wide(op.precise(weight)))


@lowering(aten.addcmul.default)
def addcmul(op: Op, x: Tensor, a: Tensor, b: Tensor, value: Any = 1) -> Tensor:
    value = value if op.dtype in REALS else _rounded(op, value)  # 2.5 is 2 to an integer
    x, a, b = (op.wide(op.promoted(each)) for each in (x, a, b))
    return fw.add(x, fw.mul(a if isinstance(value, int) and value == 1 else fw.mul(a, value), b))


@lowering(aten.addcdiv.default)
def addcdiv(op: Op, x: Tensor, a: Tensor, b: Tensor, value: Any = 1) -> Tensor:
    x, a, b = (op.wide(op.promoted(each)) for each in (x, a, b))
    return fw.add(x, fw.mul(fw.div(a, b), value))


@lowering(aten.round.decimals)
def round_to_decimals(op: Op, x: Tensor, decimals: int) -> Tensor:
    scale = math.pow(10, abs(decimals))
    there, back = (fw.mul, fw.div) if decimals >= 0 else (fw.div, fw.mul)
    return back(fw.round(there(op.wide(x), scale)), scale)


def _gelu_kind(approximate: str) -> fw.GeluKind:
    return fw.GeluKind.Tanh if approximate == "tanh" else fw.GeluKind.Exact


@lowering(aten.gelu.default)
def gelu(op: Op, x: Tensor, approximate: str = "none") -> Tensor:
    return fw.gelu(x, _gelu_kind(approximate))


@lowering(aten.gelu_backward.default)
def gelu_backward(op: Op, grad: Tensor, x: Tensor, approximate: str = "none") -> Tensor:
    return fw.gelu_backward(grad, cast(x, op.dtype), _gelu_kind(approximate))


@lowering(aten.silu_backward.default)
def silu_backward(op: Op, grad: Tensor, x: Tensor) -> Tensor:
    return fw.silu_backward(grad, cast(x, op.dtype))


@lowering(aten.tanh_backward.default)
def tanh_backward(op: Op, grad: Tensor, y: Tensor) -> Tensor:
    y = op.wide(y)
    return fw.mul(op.wide(grad), fw.fma(fw.neg(y), y, 1))


@lowering(aten.sigmoid_backward.default)
def sigmoid_backward(op: Op, grad: Tensor, y: Tensor) -> Tensor:
    y = op.wide(y)
    return fw.mul(fw.mul(op.wide(grad), fw.sub(1, y)), y)


def _is_at_most(op: Op, x: Tensor, bound: Any) -> Tensor:
    """Unlike a comparison, a threshold takes the tensor's type: -2.5 is -2 to an integer."""
    if op.dtype not in REALS:
        return fw.le(x, _rounded(op, bound))
    return fw.le(op.wide(x) if op.fake.is_cpu else x, bound)  # a CPU compares halves as floats


@lowering(aten.threshold.default)
def threshold(op: Op, x: Tensor, threshold: Any, value: Any) -> Tensor:
    return fw.where(_is_at_most(op, x, threshold), _rounded(op, value), x)


@lowering(aten.threshold_backward.default)
def threshold_backward(op: Op, grad: Tensor, x: Tensor, threshold: Any) -> Tensor:
    return fw.where(_is_at_most(op, x, threshold), 0, grad)
