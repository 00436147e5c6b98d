"""Finds updates through a view that may repeat elements, which tracing gets wrong.

Tracing writes such a view back whole. For `expand` it adds the sum of the changes to the old
values, which counts one twice and turns an infinity into NaN. For overlapping windows, an old copy
of an element may overwrite the new one.
"""

import contextlib
from collections.abc import Iterator
from typing import Any
from unittest import mock

import torch
from torch._subclasses.functional_tensor import FunctionalTensorMode
from torch.utils.weak import WeakIdKeyDictionary

from .fakes import may_overlap, tensors_in

aten = torch.ops.aten


class RepeatedElementsError(Exception):
    """The graph cannot be traced into one with eager's values."""


def _repeats(view: torch._ops.OpOverload, result: Any) -> bool:
    is_strided = view in (aten.as_strided.default, aten.unfold.default)
    return view is aten.expand.default or (is_strided and may_overlap(result))


def _written_by(op: torch._ops.OpOverload, args: Any, kwargs: Any) -> list[torch.Tensor]:
    if not op._schema.is_mutable or torch.Tag.inplace_view in op.tags:
        return []
    formals = op._schema.arguments
    given = dict(zip((each.name for each in formals), args, strict=False)) | (kwargs or {})
    return tensors_in([given.get(each.name) for each in formals if each.is_write])


@contextlib.contextmanager
def refusing_repeated_elements() -> Iterator[None]:
    dispatch = FunctionalTensorMode.__torch_dispatch__
    origins = WeakIdKeyDictionary()  # for each such view, and each view of one: the first operator

    def watched(mode: Any, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        for origin in filter(None, map(origins.get, _written_by(op, args, kwargs))):
            raise RepeatedElementsError(
                f"{op} updates a view that {origin} made, whose elements may share memory. "
                "Tracing would give wrong values; update the tensor before it is viewed so"
            )
        result = dispatch(mode, op, types, args, kwargs)
        if op.is_view and result is not NotImplemented:
            origin = op if _repeats(op, result) else origins.get(args[0])
            if origin is not None:
                for view in tensors_in(result):
                    origins[view] = origin
        return result

    with mock.patch.object(FunctionalTensorMode, "__torch_dispatch__", watched):
        yield
