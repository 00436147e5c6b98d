"""Numbers that a tensor's type cannot hold. An operation with one is left to ATen.

Eager refuses most of them, where a kernel would wrap them around or make them infinite. Which it
accepts depends on the device, so only ATen can tell.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import guard_or_false, statically_known_true

aten = torch.ops.aten

# Operands, and the bounds of a range: eager converts these without a check, as a kernel does.
_UNCHECKED = {"self", "other", "start", "end", "step"}
_SCALAR_TYPES = ("number", "Optional[number]")
# These convert even their operands to the result's type, where a kernel may keep them wider.
_CONVERTING = ("floor_divide", "fmod", "linspace", "pow", "remainder", "xlogy")


def has_overflowing_scalar(
    op: Any, args: Sequence[Any], kwargs: Mapping[str, Any], dtype: torch.dtype, may_guard: bool
) -> bool:
    """With `may_guard`, a symbolic number that leaves the range makes Dynamo compile again."""
    if dtype == torch.bool or dtype.is_complex:
        return False
    if op is aten.masked_fill.Tensor and not dtype.is_floating_point:
        # Eager reads the number out of this tensor.
        return torch.promote_types(args[2].dtype, dtype) != dtype
    limits = torch.finfo(dtype) if dtype.is_floating_point else torch.iinfo(dtype)
    is_true = guard_or_false if may_guard else statically_known_true

    def fits(name: str, number: Any) -> bool:
        lowest, highest = limits.min, limits.max
        if not dtype.is_floating_point and name in ("alpha", "exponent"):
            lowest = lowest + 1 if name == "alpha" and lowest else 0  # a subtraction negates alpha
        if isinstance(number, float) and not math.isfinite(number):
            return dtype.is_floating_point
        if isinstance(number, torch.SymInt):
            if highest < 2**63 - 1:
                return is_true(number >= int(lowest)) and is_true(number <= int(highest))
            return lowest < 0 or is_true(number >= 0)
        return dtype == torch.float64 or (is_true(number >= lowest) and is_true(number <= highest))

    return not all(fits(name, number) for name, number in _checked_scalars(op, args, kwargs))


def _checked_scalars(
    op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Iterator[tuple[str, Any]]:
    converts = op.overloadpacket.__name__ in _CONVERTING or kwargs.get("rounding_mode")
    for position, formal in enumerate(op._schema.arguments):
        kind = str(formal.type)
        is_checked = kind in _SCALAR_TYPES and formal.name not in _UNCHECKED
        if is_checked or (converts and kind in (*_SCALAR_TYPES, "Tensor")):
            number = args[position] if position < len(args) else kwargs.get(formal.name)
            if isinstance(number, int | float | torch.SymInt | torch.SymFloat):
                yield formal.name, number
