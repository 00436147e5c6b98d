"""Operations that run through ATen, and how they and the graph's caller get their operands."""

import functools
import operator
from collections import Counter
from collections.abc import Sequence
from typing import Any

import torch
from torch import fx
from torch.fx.node import map_arg

import fusewright as fw
from fusewright import _core

from .fakes import DTYPES, arguments_of, fake_of, is_empty, may_overlap, mutates, tensors_in
from .inputs import restoring_layout
from .library_calls import (
    Elements,
    Handle,
    Place,
    Return,
    is_plain_product,
    library_call,
    may_be_library_call,
    product_call,
)
from .lowerings import LOWERINGS, VIEWS, is_alias, readers_of
from .lowerings.scatters import is_scatter
from .offsets import call_at_offset, relative_offset
from .options import Options
from .program import OFFER_IDS, Script
from .steps import Detached, Operand, Result, Slot, Step, View, as_operand, same
from .symbols import Symbols
from .values import HANDLE_LAYOUT, Placement, Value, is_number

aten = torch.ops.aten

# The slots in which a callback gets tensors from the plan.
Received = dict[Value, int]
# Each with the nodes that stand for it, by its position if there are several.
_Results = dict[int | None, tuple[Value, list[fx.Node]]]


class FallbackError(RuntimeError):
    """An operation would run through ATen, and the options forbid it."""


def _may_be_generated(node: fx.Node) -> bool:
    """Whether a kernel may read its operands."""
    is_update = node.target is aten.copy_.default or (mutates(node) and is_scatter(node))
    return is_update or node.target in LOWERINGS


def is_read_by_layout(node: fx.Node) -> bool:
    """Whether its readers rely on the strides that tracing predicted. ATen's own do not."""
    return any(user.target in VIEWS or _may_be_generated(user) for user in node.users)


def _name_of(node: fx.Node) -> str:
    assert callable(node.target)
    return str(node.target) if hasattr(node.target, "_schema") else node.target.__name__


def _results_of(node: fx.Node) -> dict[int | None, list[fx.Node]]:
    """The nodes that stand for each result, by its position if there are several."""
    if isinstance(fake_of(node), list | tuple) and all(map(is_alias, node.users)):
        positions = range(len(fake_of(node)))
        return {i: [user for user in node.users if user.args[1] == i] for i in positions}
    return {None: [node]}


class Fallback:
    def __init__(
        self,
        script: Script,
        symbols: Symbols,
        placement: Placement,
        options: Options,
        values: dict[fx.Node, Value],
    ) -> None:
        self._script = script
        self._symbols = symbols
        self._placement = placement
        self._options = options
        self._values = values

    def call(self, node: fx.Node, is_late: bool) -> Value:
        """As an external step of the plan, or else after it."""
        self._report(node)
        readers, fake = _results_of(node), fake_of(node)
        values = {i: Value(fake if i is None else fake[i], is_late=is_late) for i in readers}
        results = {i: (values[i], nodes) for i, nodes in readers.items()}
        if is_late or not self._is_library_call(node):
            self._add_callback(node, results, is_late)
        else:
            self._add_library_call(node, results)
        return values.get(None) or Value(fake, parts=list(values.values()), is_late=is_late)

    def overwrite(self, node: fx.Node) -> Value:
        """An in-place operation on a view of an input. Gives the whole input's new value."""
        self._report(node)
        old = self._values[node.all_input_nodes[0]].root
        new = Value(old.fake, define=lambda: tensor)
        if self._is_library_call(node):
            tensor, *_ = self._add_library_call(node, {}, overwrites=0)
        else:
            tensor, *_ = self._add_callback(node, {}, is_late=False, overwrites=0)
        return new

    def may_offer(self, product: fx.Node) -> bool:
        fakes = [fake_of(each) for each in (product, *product.all_input_nodes)]
        is_plain = is_plain_product(product) and not any(map(is_empty, tensors_in(fakes)))
        return is_plain and self._is_library_call(product)

    def offer(self, product: fx.Node, value: Value) -> None:
        """Lets the planner call ATen for a product that has been translated too."""
        inputs, place = self._inputs_of(product)
        call = product_call(product, place, len(inputs), self._symbols)
        script = self._script
        script.offers.append(len(script.fallback_ops))
        self._report(product)
        tensors = [each.symbolic for each in inputs]
        _core._offer_library_call(
            _name_of(product), OFFER_IDS + script.offers[-1], call, tensors, value.symbolic
        )

    def operands(self, node: fx.Node, received: Received | None = None) -> Any:
        """Its arguments and keyword arguments, for a step within the plan or outside it."""
        return map_arg((node.args, node.kwargs), lambda each: self._operand(each, received))  # type: ignore[arg-type,return-value]

    def outputs(self, nodes: Sequence[Any]) -> list[Operand]:
        roots = Counter(self._values[each].root for each in nodes if isinstance(each, fx.Node))
        return [self._output(each, roots) for each in nodes]

    def _output(self, node: Any, roots: Counter[Value]) -> Operand:
        if not isinstance(node, fx.Node):
            return as_operand(node)
        # AOTAutograd asks in this way for a view that autograd does not know of.
        if node.target is aten._unsafe_view.default:
            # Its memory may also be saved, and the backward must then notice a write to it.
            if roots[self._values[node].root] > 1:
                return Detached(self._operand(node, None, tracked=True))
            return self._operand(node, None)
        value = self._values[node]
        if value.base is not None and may_overlap(value.root.fake):
            return self._replayed_view(node)
        return self._operand(node, None, tracked=True)

    def _replayed_view(self, node: fx.Node) -> Operand:
        """AOTAutograd differentiates the operations that made a returned view. `as_strided` would
        share the gradient out among elements that overlap, where eager gives each its own."""
        views = []
        while self._values[node].base is not None:
            views.append(node)
            node = node.all_input_nodes[0]
        # It replays from the base, so the input must be one, even if it is itself a view.
        root = self._values[node]
        layout = self._symbols.operand((root.fake.shape, root.fake.stride(), 0))
        viewed: Operand = View(self._slot_of(root), layout)
        operand_of: Any = functools.partial(self._operand, received=None)
        for view in reversed(views):
            assert callable(view.target)
            rest, kwargs = map_arg((view.args[1:], view.kwargs), operand_of)
            slot = self._script.new_slot()
            arguments = as_operand((viewed, *rest)), as_operand(kwargs)
            self._script.after.append(Step(view.target, *arguments, [Result(None, slot)]))
            viewed = Slot(slot)
        return viewed

    def _is_library_call(self, node: fx.Node) -> bool:
        def is_held(operand: fx.Node) -> bool:
            value = self._values[operand]
            root = value.root
            if is_number(value.fake):
                # One that a step gives may be other than tracing made up.
                is_traced = value.slot is None or operand.op == "placeholder"
                return is_traced and self._symbols.knows(value.fake)
            if not isinstance(value.fake, torch.Tensor) or fake_of(operand) is None:
                return False
            if root.define_handle is not None:
                return value is root and not is_plain_product(node)
            return root.define is not None and not value.may_leave_base

        return (
            may_be_library_call(node)
            and all(map(is_held, node.all_input_nodes))
            and not any(
                map(may_overlap, filter(self._placement.is_ours, tensors_in(fake_of(node))))
            )
        )

    def _inputs_of(self, node: fx.Node) -> tuple[list[Value], Place]:
        roots = [self._values[each].root for each in node.all_input_nodes]
        inputs = list(dict.fromkeys(x for x in roots if isinstance(x.fake, torch.Tensor)))

        def place(operand: fx.Node) -> Elements | Handle:
            fake, root = self._values[operand].fake, self._values[operand].root
            if root.define_handle is not None:
                return Handle(inputs.index(root))
            offset = fake.storage_offset() - root.fake.storage_offset()
            return Elements(inputs.index(root), tuple(fake.shape), fake.stride(), offset)

        return inputs, place

    def _add_library_call(
        self, node: fx.Node, results: _Results, overwrites: int | None = None
    ) -> list[fw.TensorView]:
        inputs, place = self._inputs_of(node)
        used = {
            position or 0: (value, any(map(is_read_by_layout, nodes)) or is_plain_product(node))
            for position, (value, nodes) in results.items()
            if nodes and isinstance(value.fake, torch.Tensor)
        }
        made = {x: by_layout and self._placement.is_ours(x.fake) for x, by_layout in used.values()}
        for value, _ in results.values():
            if value not in made:
                value.slot = self._script.new_slot()  # which stays None
        if is_plain_product(node):
            call = product_call(node, place, len(inputs), self._symbols)
        else:
            uses = {i: Return.Tensor if made[x] else Return.Handle for i, (x, _) in used.items()}
            call = library_call(node, place, uses, self._symbols)
        self._script.needs_plan = True
        return self._add_external(node, inputs, made, call, overwrites)

    def _add_callback(
        self, node: fx.Node, results: _Results, is_late: bool, overwrites: int | None = None
    ) -> list[fw.TensorView]:
        assert callable(node.target)
        received: Received | None = None if is_late else {}
        args, kwargs = self.operands(node, received)
        target, offset = node.target, relative_offset(node)
        if offset is not None and self._symbols.knows(offset):
            count = len(arguments_of(node)) - 1
            args, kwargs = (target, self._symbols.operand(offset), *args[:count]), {}
            target = call_at_offset
        step = Step(target, as_operand(args), as_operand(kwargs), [])
        made = {}
        for position, (value, nodes) in results.items():
            value.slot = self._script.new_slot()
            if nodes:
                step.results.append(result := Result(position, value.slot))
                if not is_late:
                    self._plan_result(result, value.fake, nodes)
                if result.for_plan:
                    made[value] = result.for_plan is same
        if received is None:
            self._script.after.append(step)
            return []
        tensors = self._add_external(node, list(received), made, None, overwrites)
        step.received = list(received.values())
        self._script.callbacks.append(step)
        self._script.needs_plan |= bool(received)
        return tensors

    def _plan_result(self, result: Result, fake: Any, nodes: list[fx.Node]) -> None:
        """Which layout a callback's result must have, and how the plan takes it."""
        readers = [reader for node in nodes for reader in readers_of(node)]
        is_ours = self._placement.is_ours(fake)
        by_layout = is_ours and any(map(is_read_by_layout, nodes))
        is_output = any(user.op == "output" for node in nodes for user in node.users)
        if by_layout or (is_ours and is_output):
            result.layout = self._symbols.operand((fake.shape, fake.stride()))
        if by_layout and any(_may_be_generated(x) or may_be_library_call(x) for x in readers):
            result.for_plan = same
        elif isinstance(fake, torch.Tensor) and any(map(may_be_library_call, readers)):
            result.for_plan = self._placement.as_handle

    def _add_external(
        self,
        node: fx.Node,
        inputs: list[Value],
        results: dict[Value, bool],
        call: Any,
        overwrites: int | None,
    ) -> list[fw.TensorView]:
        """`results` tells for each whether the plan knows its layout, or holds it as a handle."""

        def layout_of(fake: torch.Tensor) -> Any:
            sizes, strides = self._symbols.sizes(fake.shape), self._symbols.integers(fake.stride())
            return DTYPES[fake.dtype], sizes, strides

        tensors = fw.external_step(
            _name_of(node),
            len(self._script.callbacks),
            [each.handle if each.define_handle else each.symbolic for each in inputs],
            [layout_of(x.fake) if known else HANDLE_LAYOUT for x, known in results.items()],
            overwrites,
            call,
        )
        for (value, is_known), tensor in zip(results.items(), tensors, strict=False):
            setattr(
                value, "define" if is_known else "define_handle", functools.partial(same, tensor)
            )
        return tensors

    def _report(self, node: fx.Node) -> None:
        name = _name_of(node)
        operands = tensors_in([fake_of(each) for each in node.all_input_nodes])
        is_on_host = all(map(self._placement.is_host_scalar, operands + tensors_in(fake_of(node))))
        if node.target is operator.getitem or is_on_host:
            return
        if self._options.fallback == "error":
            shown = ", ".join(f"{x.dtype}{list(x.shape)} on {x.device}" for x in operands)
            raise FallbackError(
                f"{name}({shown}) would run through ATen, but the option fallback is 'error'"
            )
        self._script.fallback_ops.append(name)

    def _operand(self, node: fx.Node, received: Received | None, tracked: bool = False) -> Operand:
        value = self._values[node]
        root = value.root
        assert value.parts is None, f"the results of {node.target} are used as a whole"
        if root.slot is None and not isinstance(root.fake, torch.Tensor):
            return self._symbols.operand(root.fake)
        if received is None or not (root.slot is None or root.is_written_by_plan):
            slot = self._slot_of(root)
        elif root in received:
            slot = received[root]
        else:
            slot = received[root] = self._script.new_slot()
        if value is root:
            return Slot(slot)
        offset = value.fake.storage_offset() - root.fake.storage_offset()
        layout = self._symbols.operand((value.fake.shape, value.fake.stride(), offset))
        return View(slot, layout, tracked)

    def _slot_of(self, root: Value) -> int:
        """What the plan computes gets one by becoming its output."""
        if root.slot is not None:
            return root.slot
        if root.define_handle is None:
            strides = self._symbols.integers(root.fake.stride())
            self._script.fusion.add_output(root.symbolic, strides)
        else:
            self._script.fusion.add_output(root.handle)
        root.slot = self._script.new_result_slot()
        root.is_written_by_plan = True
        if root.define_handle is not None and self._placement.is_ours(root.fake):
            self._script.after.append(restoring_layout(root.slot, root.fake, self._symbols))
        return root.slot
