"""Numbers that eager refuses for an integer result, where a kernel would wrap them around."""

import torch
from torch import fx

from .fakes import fake_of

# Eager checks the scalars of these names. An operand, such as `other`, wraps around there too.
_CHECKED = {"alpha", "exponent", "fill_value", "max", "max_val", "min", "min_val", "s", "value"}


def has_overflowing_scalar(node: fx.Node) -> bool:
    """Such an operation is left to ATen, which raises eager's error."""
    fake = fake_of(node)
    if not isinstance(fake, torch.Tensor) or fake.is_floating_point() or fake.dtype == torch.bool:
        return False
    assert isinstance(node.target, torch._ops.OpOverload)
    names = (argument.name for argument in node.target._schema.arguments)
    arguments = dict(zip(names, node.args, strict=False)) | node.kwargs
    limits = torch.iinfo(fake.dtype)
    lowest = limits.min or -limits.max  # an unsigned type takes a negation
    return any(
        not (0 if name == "exponent" else lowest) <= number <= limits.max
        for name, number in arguments.items()
        if name in _CHECKED and isinstance(number, int | float)
    )
