"""The tables of lowerings, and what a lowering may ask of the node that it stands for."""

import operator
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import guard_or_false, statically_known_true
from torch.fx.node import map_aggregate

import fusewright as fw

from ..fakes import DTYPES, fake_of
from ..symbols import Size, Symbols
from ..values import Unsupported, Value

Tensor = fw.TensorView
Function = TypeVar("Function", bound=Callable[..., Any])

REALS = tuple(ours for theirs, ours in DTYPES.items() if theirs.is_floating_point)
NARROW_REALS = tuple(each for each in REALS if each.to_torch().itemsize < 4)


def cast(x: Any, dtype: fw.DataType) -> Any:
    """Numbers and None stay as they are. A real out of an integer's range does as on a GPU."""
    if not isinstance(x, Tensor) or x.dtype == dtype:
        return x
    if x.dtype not in REALS or dtype not in (fw.DataType.Int32, fw.DataType.Int64):
        return fw.cast_op(dtype, x)
    limits = torch.iinfo(dtype.to_torch())
    whole = fw.cast_op(fw.DataType.Int64, x)
    if dtype == fw.DataType.Int32:
        whole = fw.cast_op(dtype, fw.clamp(whole, limits.min, limits.max))
    has_64_bits = dtype == fw.DataType.Int64 or x.dtype == fw.DataType.Double
    return fw.where(fw.isnan(x), limits.min, whole) if has_64_bits else whole


def compute_type(dtype: fw.DataType) -> fw.DataType:
    return fw.DataType.Float if dtype in NARROW_REALS else dtype


def widen(x: Any) -> Any:
    return cast(x, compute_type(x.dtype)) if isinstance(x, Tensor) else x


def with_an_axis(x: Tensor) -> Tensor:
    """ATen takes a single number as a row of one."""
    return x if x.rank else fw.unsqueeze(x, 0)


def known(size: Size) -> Size:
    """As an int, if it is constant."""
    number = fw.Expr(size).constant
    return size if number is None else number


def constant(number: Any) -> Any:
    """For an argument that must be known now."""
    if not isinstance(number, int | float):
        raise Unsupported
    return number


@dataclass(frozen=True)
class Context:
    """What the nodes of one graph have in common."""

    module: fx.GraphModule
    fusion: fw.Fusion
    symbols: Symbols
    may_guard: bool  # a backward is compiled after Dynamo has taken its guards
    needs_fixed_order: bool
    sorted_keys: dict[fx.Node, Tensor] = field(default_factory=dict)  # by the scatter


class Op:
    """One node of the graph. Its result is later cast and reshaped to what tracing saw."""

    def __init__(self, node: fx.Node, context: Context, values: dict[fx.Node, Value]) -> None:
        self.context = context
        self.fusion = context.fusion
        self.symbols = context.symbols
        self._values = values
        self.node = node
        self.fake = fake_of(node)
        results = self.fake if isinstance(self.fake, list | tuple) else [self.fake]
        self._first: torch.Tensor = next(each for each in results if each is not None)
        self._taken: set[str] = set()  # the tensors that stand for its operands or its results
        self._on_host: set[str] = set()  # those of its operands that are CPU scalars

    @property
    def dtype(self) -> fw.DataType:
        """Of the first result."""
        return DTYPES[self._first.dtype]

    @property
    def sizes(self) -> list[Size]:
        return self.symbols.sizes(self._first.shape)

    def fake_argument(self, position: int) -> Any:
        """None if it is left out."""
        args = self.node.args
        return map_aggregate(args[position], fake_of) if position < len(args) else None

    def holds(self, condition: Any) -> bool:
        """Of traced sizes. If it is true, it is so in every call."""
        return (guard_or_false if self.context.may_guard else statically_known_true)(condition)

    def sizes_of(self, position: int) -> list[Size]:
        return self.symbols.sizes(self.fake_argument(position).shape)

    def root_of(self, position: int) -> Value:
        """The owner of an argument's memory."""
        argument = self.node.args[position]
        assert isinstance(argument, fx.Node)
        return self._values[argument].root

    def can_read(self, node: Any) -> bool:
        """Whether kernels have another node's value by now."""
        value = self._values.get(node)
        return value is not None and value.define is not None and not value.is_late

    def store_argument(self, position: int) -> None:
        """For one that is read many times over, and so is better not computed each time."""
        root = self.root_of(position)
        if root.slot is None:
            self.fusion.cut_after(root.symbolic)

    def wide(self, x: Any) -> Any:
        """In the type that the result is computed in."""
        return cast(x, compute_type(self.dtype))

    def promoted(self, x: Any) -> Any:
        """As most of eager's kernels get an operand: rounded to the result's type."""
        if isinstance(x, Tensor) or self.dtype not in NARROW_REALS:
            return cast(x, self.dtype)
        return fw.full([], x, self.dtype)

    def is_number(self, x: Any) -> bool:
        """Whether eager's kernel gets this operand by value: a number, or a CPU scalar."""
        return not isinstance(x, Tensor) or x.name in self._on_host

    def precise(self, x: Any, on_cpu_too: bool = False) -> Any:
        """As sums and products get an operand: on a GPU, one passed by value is not rounded."""
        if isinstance(x, Tensor) and x.dtype != self.dtype and self.is_number(x):
            return self.wide(x) if on_cpu_too or not self._first.is_cpu else cast(x, self.dtype)
        return cast(x, self.dtype)

    def translated(self, argument: Any) -> Any:
        def leaf(each: Any) -> Any:
            if isinstance(each, fx.Node):
                symbolic = self._values[each].symbolic
                if isinstance(symbolic, Tensor):
                    self._taken.add(symbolic.name)
                    if symbolic.rank == 0 and fake_of(each).is_cpu:
                        self._on_host.add(symbolic.name)
                return symbolic
            if isinstance(each, complex) or (isinstance(each, int) and each >= 2**63):
                raise Unsupported
            return each

        return map_aggregate(argument, leaf)

    def as_own(self, tensor: Tensor) -> Tensor:
        """A result has memory of its own, even if it equals an operand."""
        tensor = fw.set(tensor) if tensor.name in self._taken else tensor
        self._taken.add(tensor.name)
        return tensor

    @staticmethod
    def fit(tensor: Tensor, dtype: fw.DataType, sizes: list[Size]) -> Tensor:
        tensor = cast(tensor, dtype)
        return tensor if list(tensor.sizes) == list(sizes) else fw.reshape(tensor, sizes)


# By overload. A view's lowering says how a kernel reads it; others see its base's memory.
LOWERINGS: dict[Any, Callable[[Op], Any]] = {}
VIEWS: dict[Any, Callable[[Op], Any]] = {}


def is_alias(node: fx.Node) -> bool:
    """Whether it is a view, or picks one of several results: it has no memory of its own."""
    return node.target in VIEWS or node.target is operator.getitem


def readers_of(node: fx.Node) -> list[fx.Node]:
    """Its users, and in place of a view of it, that view's."""
    readers: list[fx.Node] = []
    pending = [node]
    while pending:
        for user in pending.pop().users:
            (pending if is_alias(user) else readers).append(user)
    return readers


def functional_overloads(*targets: Any) -> list[Any]:
    """A packet stands for its overloads that give tensors and change none."""
    found = []
    for target in targets:
        if not isinstance(target, torch._ops.OpOverloadPacket):
            found.append(target)
            continue
        for name in target.overloads():
            schema = getattr(target, name)._schema
            if not schema.is_mutable and any("Tensor" in str(each.type) for each in schema.returns):
                found.append(getattr(target, name))
    return found


def _register(
    table: dict[Any, Callable[[Op], Any]], targets: tuple[Any, ...], unread: tuple[int, ...]
) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        def lower(op: Op) -> Any:
            args = [None if i in unread else each for i, each in enumerate(op.node.args)]
            return function(op, *op.translated(args), **op.translated(op.node.kwargs))

        table.update(dict.fromkeys(functional_overloads(*targets), lower))
        return function

    return register


def lowering(*targets: Any, unread: tuple[int, ...] = ()) -> Callable[[Function], Function]:
    """The function gets an Op and the ATen arguments; None for those at the positions `unread`."""
    return _register(LOWERINGS, targets, unread)


def view(*targets: Any, unread: tuple[int, ...] = ()) -> Callable[[Function], Function]:
    return _register(VIEWS, targets, unread)
