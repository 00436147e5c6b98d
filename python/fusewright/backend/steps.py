"""The work that Python does in a call: callbacks of the plan, and views and sizes around it.

Each call has a frame, a list with one slot for each value that lives outside the plan.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from .._torch import copy_elements

Frame = list[Any]

untracked_view: Callable[..., torch.Tensor]
untracked_view = torch._C._dynamo.guards._reinterpret_tensor  # type: ignore[attr-defined]


class Operand:
    """A value that is found anew in each call."""

    slots: Sequence[int] = ()  # those that must still be filled when it is read

    def read(self, frame: Frame) -> Any:
        raise NotImplementedError


class Constant(Operand):
    def __init__(self, value: Any) -> None:
        self._value = value

    def read(self, frame: Frame) -> Any:
        return self._value


class Slot(Operand):
    def __init__(self, index: int) -> None:
        self.index = index
        self.slots = (index,)

    def read(self, frame: Frame) -> Any:
        return frame[self.index]


class Formula(Operand):
    """Arithmetic on the slots that hold symbolic sizes, which are never released."""

    def __init__(self, function: Callable[[Frame], Any]) -> None:
        self._function = function

    def read(self, frame: Frame) -> Any:
        return self._function(frame)


class Collection(Operand):
    def __init__(self, build: Callable[[list[Any]], Any], items: Sequence[Operand]) -> None:
        self._build = build
        self._items = items
        self.slots = [slot for item in items for slot in item.slots]

    def read(self, frame: Frame) -> Any:
        return self._build([item.read(frame) for item in self._items])


class View(Operand):
    """`layout` gives sizes, strides, and an offset from the base's first element."""

    def __init__(self, base: int, layout: Operand, tracked: bool = False) -> None:
        self._base = base
        self._layout = layout
        self._tracked = tracked  # by autograd, which costs time
        self.slots = (base,)

    def read(self, frame: Frame) -> torch.Tensor:
        base: torch.Tensor = frame[self._base]
        sizes, strides, offset = self._layout.read(frame)
        if self._tracked:
            return base.as_strided(sizes, strides, base.storage_offset() + offset)
        return untracked_view(base, sizes, strides, offset)


class Detached(Operand):
    """No view to autograd, though it shares the version counter of the view's base."""

    def __init__(self, view: Operand) -> None:
        self._view = view
        self.slots = view.slots

    def read(self, frame: Frame) -> Any:
        return self._view.read(frame).detach()


def as_operand(tree: Any) -> Operand:
    """Nested lists, tuples and dicts whose leaves may be operands, as one operand."""
    if isinstance(tree, Operand):
        return tree
    if not _holds_operand(tree):
        return Constant(tree)
    items = [as_operand(item) for item in (tree.values() if isinstance(tree, dict) else tree)]
    if isinstance(tree, dict):
        keys = list(tree)
        return Collection(lambda values: dict(zip(keys, values, strict=True)), items)
    return Collection(tuple if isinstance(tree, tuple) else list, items)


def _holds_operand(tree: Any) -> bool:
    if isinstance(tree, list | tuple | dict):
        return any(map(_holds_operand, tree.values() if isinstance(tree, dict) else tree))
    return isinstance(tree, Operand)


def same(value: Any) -> Any:
    return value


def in_layout(tensor: Any, sizes: Sequence[int], strides: Sequence[int]) -> Any:
    """`tensor`, copied if it lacks the strides that tracing predicted.

    What is not even of the predicted shape, such as a result that a kernel leaves undefined, is
    only ever handed on to another ATen operation.
    """
    if tensor is None or tensor.shape != sizes:
        return tensor
    actual = tensor.stride()
    if actual == strides or 0 in sizes:
        return tensor
    if all(n == 1 or a == b for n, a, b in zip(sizes, actual, strides, strict=True)):
        return tensor.as_strided(sizes, strides)
    copy = tensor.new_empty_strided(sizes, strides)
    copy_elements(copy, tensor)
    return copy


@dataclass
class Result:
    position: int | None  # among several results
    slot: int
    layout: Operand | None = None  # the sizes and strides that its readers rely on
    for_plan: Callable[[Any], Any] | None = None  # gives what the plan takes of it, if anything


@dataclass
class Step:
    target: Callable[..., Any]
    args: Operand
    kwargs: Operand
    results: list[Result]
    received: list[int] = field(default_factory=list)  # the slots for tensors from the plan
    released: list[int] = field(default_factory=list)

    def run(self, frame: Frame, inputs: Sequence[torch.Tensor] = ()) -> list[torch.Tensor]:
        for slot, tensor in zip(self.received, inputs, strict=True):
            frame[slot] = tensor
        returned = self.target(*self.args.read(frame), **self.kwargs.read(frame))
        for_plan = []
        for result in self.results:
            value = returned if result.position is None else returned[result.position]
            if result.layout is not None:
                sizes, strides = result.layout.read(frame)
                value = in_layout(value, sizes, strides)
            if result.for_plan:
                for_plan.append(result.for_plan(value))
            frame[result.slot] = value
        for slot in self.released:
            frame[slot] = None
        return for_plan
