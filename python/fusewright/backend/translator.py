"""Turns a functional ATen graph into one fusion, with external steps for what it cannot generate.

A value enters the fusion only if a kernel reads or writes it. All others (a weight that only a
matrix product reads, a complex tensor, a size that depends on data) stay in the frame.
"""

import functools
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx
from torch.fx.node import map_arg

import fusewright as fw

from .fakes import DTYPES, fake_of, is_empty, is_plain, may_overlap, mutates, tensors_in
from .lowerings import LOWERINGS, VIEWS, Op, Unsupported, as_strided_order
from .mutations import copies_made_in_place
from .options import Options
from .program import Program, Script
from .steps import Operand, Result, Slot, Step, View, as_operand, in_layout
from .symbols import SYMBOLIC, Symbols, bare_symbol

aten = torch.ops.aten


class FallbackError(RuntimeError):
    """An operation would run through ATen, and the options forbid it."""


@dataclass(eq=False)
class Value:
    fake: Any
    slot: int | None = None  # None if only the plan has it, or if it is a view
    # How kernels read it, if they can. It is called at most once, and only if one does.
    define: Callable[[], Any] | None = None
    base: "Value | None" = None  # the owner of a view's memory
    is_early: bool = False  # known before the plan starts
    is_late: bool = False  # known only after it ends
    is_in_plan: bool = False  # written by it, so that it must see every read meanwhile
    parts: "list[Value] | None" = None  # of an operation with several results

    @functools.cached_property
    def symbolic(self) -> Any:
        if self.define is None:
            raise Unsupported
        return self.define()

    @property
    def root(self) -> "Value":
        return self.base or self


class Translator:
    def __init__(
        self, module: fx.GraphModule, device: torch.device, options: Options, is_backward: bool
    ) -> None:
        self.symbols = Symbols()
        self._module = module
        self._device = device
        self._options = options
        self._is_backward = is_backward
        self.fusion = fw.Fusion()
        self._script = Script(self.fusion)
        self._values: dict[fx.Node, Value] = {}
        self._inputs: list[tuple[int, Any, Any]] = []  # slot, the fusion's input, its fake
        self._claimed: set[str] = set()  # names of the tensors that stand for a node
        self._draws = 0

    def translate(self) -> Program:
        graph = self._module.graph
        with self.fusion:
            self._add_placeholders([node for node in graph.nodes if node.op == "placeholder"])
            in_place = copies_made_in_place(graph, lambda node: self._is_ours(fake_of(node)))
            for copy in in_place:
                self._values[copy.all_input_nodes[0]].is_in_plan = True
            for node in graph.nodes:
                if node.op == "get_attr":
                    self._values[node] = self._constant(node)
                elif node in in_place:
                    self._values[node] = self._overwrite(node)
                elif node.op == "call_function":
                    self._values[node] = self._call(node)
                elif node.op == "output":
                    self._script.outputs = [self._output(each) for each in node.args[0]]
            self._add_inputs()
        kept = set(self.symbols.slots.values())
        return Program(self._script, kept, self._device)

    # What lowerings ask for.

    def symbolic(self, node: fx.Node) -> Any:
        return self._values[node].symbolic

    def store(self, node: fx.Node) -> None:
        root = self._values[node].root
        if root.slot is None:
            self.fusion.cut_after(root.symbolic)

    def next_draw(self) -> tuple[fw.TensorView, int]:
        """A seed, and an offset that no other draw from it has."""
        self._draws += 1
        return self._seed.symbolic, self._draws

    @functools.cached_property
    def _seed(self) -> Value:
        # Drawn on the device, so that each replay of a CUDA graph draws another.
        settings = {"dtype": torch.int64, "device": self._device}
        slot = self._early_step(torch.randint, (-(2**63), 2**63 - 1, ()), settings)
        return Value(None, define=lambda: self._new_input(slot, fw.DataType.Int64, [], [], None))

    # Inputs.

    def _is_ours(self, fake: Any) -> bool:
        return is_plain(fake) and fake.device == self._device and self.symbols.knows(fake)

    def _is_host_scalar(self, fake: Any) -> bool:
        return is_plain(fake) and fake.dim() == 0 and fake.is_cpu and self._device.type != "cpu"

    def _add_placeholders(self, nodes: list[fx.Node]) -> None:
        self._script.input_count = len(nodes)
        fakes = {self._script.new_slot(): fake_of(node) for node in nodes}
        known = self.symbols.slots
        for slot, fake in fakes.items():
            if (symbol := bare_symbol(fake)) is not None:
                known.setdefault(symbol, slot)
        for slot, fake in fakes.items():
            for query in (torch.Tensor.size, torch.Tensor.stride) if is_plain(fake) else ():
                for axis, number in enumerate(query(fake)):
                    if (symbol := bare_symbol(number)) is not None and symbol not in known:
                        known[symbol] = self._early_step(query, (Slot(slot), axis))
        for node, (slot, fake) in zip(nodes, fakes.items(), strict=True):
            # Dynamo guards the forward's layouts, but a hook may change a saved tensor's.
            if self._is_backward and self._is_ours(fake) and self._relies_on_layout(node):
                layout = [self.symbols.operand(each) for each in (fake.shape, fake.stride())]
                args = as_operand((Slot(slot), *layout))
                self._script.before.append(
                    Step(in_layout, args, as_operand({}), [Result(None, slot)])
                )
            self._values[node] = self._early_value(fake, slot)

    def _constant(self, node: fx.Node) -> Value:
        constant = operator.attrgetter(str(node.target))(self._module)
        return self._early_value(constant, self._script.new_slot(constant))

    def _early_step(self, target: Callable[..., Any], args: Any, kwargs: Any = None) -> int:
        slot = self._script.new_slot()
        step = Step(target, as_operand(args), as_operand(kwargs or {}), [Result(None, slot)])
        self._script.before.append(step)
        return slot

    def _early_value(self, fake: Any, slot: int) -> Value:
        def tensor() -> fw.TensorView:
            sizes, strides = self.symbols.sizes(fake.shape), self.symbols.integers_of(fake.stride())
            return self._new_input(slot, DTYPES[fake.dtype], sizes, strides, fake)

        def host_scalar() -> fw.TensorView:
            item = self._early_step(torch.Tensor.item, (Slot(slot),))
            return fw.full([], self._new_scalar(item, DTYPES[fake.dtype]), DTYPES[fake.dtype])

        value = Value(fake, slot, is_early=True)
        if self._is_ours(fake):
            value.define = tensor
        elif self._is_host_scalar(fake):
            value.define = host_scalar
        elif isinstance(fake, (*SYMBOLIC, int, float)):
            value.define = lambda: self._number(fake, Slot(slot))
        return value

    def _number(self, fake: Any, operand: Operand) -> Any:
        if not isinstance(fake, SYMBOLIC):
            return fake
        if isinstance(fake, torch.SymInt) and self.symbols.knows(fake):
            return self.symbols.integer(fake)
        dtype = {int: torch.int64, float: torch.float64, bool: torch.bool}[fake.node.pytype]
        return self._new_scalar(self._early_step(fake.node.pytype, (operand,)), DTYPES[dtype])

    def _new_input(
        self, slot: int, dtype: fw.DataType, sizes: list[Any], strides: list[Any], fake: Any
    ) -> fw.TensorView:
        tensor = self.fusion.define_input(sizes, dtype, strides)
        self._inputs.append((slot, tensor, fake))
        self._claimed.add(tensor.name)
        self._script.has_tensor_argument = True
        return tensor

    def _new_scalar(self, slot: int, dtype: fw.DataType) -> fw.Scalar:
        scalar = fw.make_scalar(dtype)
        self._inputs.append((slot, scalar, None))
        return scalar

    def _add_inputs(self) -> None:
        given = set()
        for slot, symbolic, fake in sorted(self._inputs, key=operator.itemgetter(0)):
            self.fusion.add_input(symbolic)
            self._script.arguments.append(Slot(slot))
            given |= set() if fake is None else set(map(bare_symbol, fake.shape))
        for expr, (symbol, operand) in self.symbols.integers.items():
            if expr not in given:
                self.fusion.add_input(fw.Scalar(symbol))
                self._script.arguments.append(operand)

    # Operations.

    def _call(self, node: fx.Node) -> Value:
        fake = fake_of(node)
        inputs = [self._values[each] for each in node.all_input_nodes]
        if node.target is operator.getitem and inputs[0].parts is not None:
            part: Value = operator.getitem(inputs[0].parts, node.args[1])  # type: ignore[arg-type]
            return part
        if self._is_arithmetic(node):
            operand = self.symbols.operand(fake)
            return Value(fake, define=lambda: self._number(fake, operand), is_early=True)
        if mutates(node) or any(value.is_late for value in inputs):
            return self._run_in_aten(node, is_late=True)
        if self._is_host_work(node, inputs):
            args, kwargs = map_arg((node.args, node.kwargs), lambda each: self._operand(each, None))
            return self._early_value(fake, self._early_step(node.target, args, kwargs))  # type: ignore[arg-type]
        results = tensors_in(fake)
        if results and all(map(self._is_ours, results)):
            if node.target in VIEWS and self._is_view(node):
                return self._view(node)
            if node.target in LOWERINGS and not any(map(may_overlap, results)):
                try:
                    return self._generate(node)
                except Unsupported:
                    pass
        return self._run_in_aten(node, is_late=False)

    def _is_arithmetic(self, node: fx.Node) -> bool:
        """Whether it is a number that follows from the arguments' sizes."""
        fake = fake_of(node)
        return isinstance(fake, (*SYMBOLIC, int, float)) and self.symbols.knows(fake)

    def _is_host_work(self, node: fx.Node, inputs: list[Value]) -> bool:
        """Arithmetic on scalars that the CPU has, whose results kernels can take as arguments."""

        def is_scalar(fake: Any) -> bool:
            return isinstance(fake, (*SYMBOLIC, int, float)) or self._is_host_scalar(fake)

        return (
            is_scalar(fake_of(node))
            and torch.Tag.nondeterministic_seeded not in getattr(node.target, "tags", ())
            and all(value.is_early and is_scalar(value.fake) for value in inputs)
        )

    def _is_view(self, node: fx.Node) -> bool:
        source = self._values[node.all_input_nodes[0]]
        offsets = [each.storage_offset() for each in tensors_in(fake_of(node))]
        if not self._is_ours(source.fake):
            return False
        # An explicit offset counts from the start of a storage, where an input need not begin.
        is_absolute = node.target is aten.as_strided.default and node.args[3:] not in ((), (None,))
        if is_absolute and source.root.is_early:
            return False
        return self.symbols.knows([each - source.root.fake.storage_offset() for each in offsets])

    def _view(self, node: fx.Node) -> Value:
        fake = fake_of(node)
        source = self._values[node.all_input_nodes[0]]
        root = source.root
        is_readable = all(self._values[each].define for each in node.all_input_nodes)

        def strided() -> fw.TensorView:
            order = as_strided_order(root.fake, fake)
            offset = self.symbols.integer(fake.storage_offset() - root.fake.storage_offset())
            sizes, strides = self.symbols.sizes(fake.shape), self.symbols.integers_of(fake.stride())
            return fw.as_strided(fw.permute(root.symbolic, order), sizes, strides, offset)

        whole = Value(fake, base=root, define=lambda: VIEWS[node.target](Op(self, node)))
        if node.target is aten.as_strided.default:
            whole.define = strided
        if not is_readable:
            whole.define = None
        if not isinstance(fake, torch.Tensor):
            whole.parts = [
                Value(each, base=root, define=lambda i=i: whole.symbolic[i])  # type: ignore[misc]
                for i, each in enumerate(fake)
            ]
        return whole

    def _generate(self, node: fx.Node) -> Value:
        fake = fake_of(node)
        if isinstance(fake, torch.Tensor) and is_empty(fake):
            return self._computed(fake, None)
        lowered = LOWERINGS[node.target](Op(self, node))
        if isinstance(fake, torch.Tensor):
            return self._computed(fake, lowered)
        pairs = zip(fake, lowered, strict=True)
        return Value(fake, parts=[self._computed(each, tensor) for each, tensor in pairs])

    def _computed(self, fake: Any, tensor: Any) -> Value:
        if fake is None:
            return Value(None, self._script.new_slot(), is_early=True)
        dtype, sizes = DTYPES[fake.dtype], self.symbols.sizes(fake.shape)
        if tensor is None or is_empty(fake):
            # It costs no kernel, even if it is an output.
            layout = tuple(self.symbols.operand(each) for each in (fake.shape, fake.stride()))
            settings = {"dtype": fake.dtype, "device": fake.device}
            slot = self._early_step(torch.empty_strided, layout, settings)
            return Value(fake, slot, define=lambda: fw.zeros(sizes, dtype))
        tensor = Op.fit(tensor, dtype, sizes)
        if tensor.name in self._claimed:
            tensor = fw.set(tensor)
        self._claimed.add(tensor.name)
        self.fusion.set_strides(tensor, self.symbols.integers_of(fake.stride()))
        return Value(fake, define=lambda: tensor)

    def _overwrite(self, copy: fx.Node) -> Value:
        target, source = (self._values[each] for each in copy.args[:2])  # type: ignore[index]
        try:
            new = fw.expand(source.symbolic, self.symbols.sizes(target.fake.shape))
        except Unsupported:
            return self._run_in_aten(copy, is_late=True)
        self.fusion.alias_output_to_input(fw.cast_op(target.symbolic.dtype, new), target.symbolic)
        self._script.result_slots.append(self._script.new_slot())
        self._script.has_kernels = True
        return target

    # ATen.

    def _readers(self, node: fx.Node) -> list[fx.Node]:
        """Its users, and through views theirs."""
        readers = []
        for pending in (stack := [node]):
            for user in pending.users:
                is_alias = user.target in VIEWS or user.target is operator.getitem
                (stack if is_alias else readers).append(user)
        return list(dict.fromkeys(readers))

    def _relies_on_layout(self, node: fx.Node) -> bool:
        return any(user.target in VIEWS or _is_generated(user) for user in node.users)

    def _run_in_aten(self, node: fx.Node, is_late: bool) -> Value:
        name = self._note_fallback(node)
        received: dict[Value, int] | None = None if is_late else {}
        args, kwargs = map_arg((node.args, node.kwargs), lambda each: self._operand(each, received))
        step = Step(node.target, as_operand(args), as_operand(kwargs), [])  # type: ignore[arg-type]

        fake = fake_of(node)
        has_parts = isinstance(fake, list | tuple) and all(
            user.target is operator.getitem for user in node.users
        )
        values, for_plan = [], []
        for position, each in enumerate(fake) if has_parts else [(None, fake)]:
            nodes = (
                [user for user in node.users if user.args[1] == position] if has_parts else [node]
            )
            values.append(value := Value(each, self._script.new_slot(), is_late=is_late))
            if not nodes:
                continue
            step.results.append(result := Result(position, len(self._script.frame) - 1))
            if self._is_ours(each) and not is_late:
                readers = [reader for one in nodes for reader in self._readers(one)]
                result.for_plan = any(map(_is_generated, readers))
                is_output = any(reader.op == "output" for reader in readers)
                if is_output or any(map(self._relies_on_layout, nodes)):
                    result.layout = self.symbols.operand((each.shape, each.stride()))
            if result.for_plan:
                for_plan.append(value)

        if received is None:
            self._script.after.append(step)
        else:
            self._add_external(name, step, received, for_plan)
        return Value(fake, parts=values, is_late=is_late) if has_parts else values[0]

    def _add_external(
        self, name: str, step: Step, received: dict[Value, int], results: list[Value]
    ) -> None:
        layouts = [
            (
                DTYPES[value.fake.dtype],
                self.symbols.sizes(value.fake.shape),
                self.symbols.integers_of(value.fake.stride()),
            )
            for value in results
        ]
        inputs = [value.symbolic for value in received]
        tensors = fw.external(name, len(self._script.externals), inputs, layouts)
        for value, tensor in zip(results, tensors, strict=True):
            value.define = lambda tensor=tensor: tensor  # type: ignore[misc]
            self._claimed.add(tensor.name)
        step.received = list(received.values())
        self._script.externals.append(step)
        self._script.has_kernels |= bool(received)

    def _note_fallback(self, node: fx.Node) -> str:
        name = str(node.target) if hasattr(node.target, "_schema") else node.target.__name__  # type: ignore[union-attr]
        tensors = tensors_in([fake_of(each) for each in (node, *node.all_input_nodes)])
        if node.target is operator.getitem or all(map(self._is_host_scalar, tensors)):
            return name
        if self._options.fallback == "error":
            operands = ", ".join(
                f"{each.dtype}{list(each.shape)} on {each.device}"
                for each in tensors_in([fake_of(each) for each in node.all_input_nodes])
            )
            raise FallbackError(
                f"{name}({operands}) would run through ATen, but the option fallback is 'error'"
            )
        self._script.fallback_ops.append(name)
        return name

    def _operand(
        self, node: fx.Node, received: dict[Value, int] | None, tracked: bool = False
    ) -> Operand:
        """For a step within the plan, which gives it `received`; with None, for one outside it."""
        value = self._values[node]
        root = value.root
        if value.parts is not None:
            raise AssertionError(f"the results of {node.target} are used as a whole")
        if root.slot is None and not isinstance(root.fake, torch.Tensor):
            return self.symbols.operand(root.fake)
        if received is not None and (root.is_in_plan or root.slot is None):
            if root not in received:
                received[root] = self._script.new_slot()
            slot = received[root]
        else:
            slot = self._slot_of(root)
        if value is root:
            return Slot(slot)
        offset = value.fake.storage_offset() - root.fake.storage_offset()
        return View(
            slot, self.symbols.operand((value.fake.shape, value.fake.stride(), offset)), tracked
        )

    def _slot_of(self, root: Value) -> int:
        if root.slot is None:
            self.fusion.add_output(root.symbolic, self.symbols.integers_of(root.fake.stride()))
            root.slot = self._script.new_slot()
            root.is_in_plan = True
            self._script.result_slots.append(root.slot)
            self._script.has_kernels = True
        return root.slot

    def _output(self, node: Any) -> Operand:
        if not isinstance(node, fx.Node):
            return as_operand(node)
        return self._operand(node, None, tracked=node.target is not aten._unsafe_view.default)


def translate(
    module: fx.GraphModule, device: torch.device, options: Options, is_backward: bool
) -> Program:
    """Kernels are generated for the tensors on `device`."""
    return Translator(module, device, options, is_backward).translate()


def _is_generated(node: fx.Node) -> bool:
    """Whether a kernel may read its operands."""
    return node.target in LOWERINGS or node.target is aten.copy_.default
