"""Turns a functional ATen graph into one fusion, with external steps for what it cannot generate.

A value enters the fusion only if a kernel or a library call reads or writes it. All others (a
sparse tensor, a size that depends on data) stay in the call's frame, for Python's callbacks.
"""

import operator
from contextlib import suppress
from copy import deepcopy
from typing import Any

import torch
from torch import fx
from torch.fx.node import map_arg

import fusewright as fw

from .fakes import DTYPES, fake_of, is_empty, may_overlap, mutates, storages_of, tensors_in
from .fallback import Fallback, is_read_by_layout
from .inputs import Inputs
from .lowerings import LOWERINGS, VIEWS, Op, Unsupported
from .lowerings.creation import SEED
from .lowerings.products import PRODUCTS
from .lowerings.registry import Context, cast
from .lowerings.scatters import is_scatter, lower_scatter
from .mutations import copies_made_in_place
from .options import Options
from .overflow import has_overflowing_scalar
from .partial_updates import has_partial_update, window, write_parts_alone
from .program import Program, Script
from .symbols import Symbols, depends_on_data
from .values import Placement, Value, is_number

_COPY = torch.ops.aten.copy_.default
_HALVES = (torch.float16, torch.bfloat16)


def translate(
    module: fx.GraphModule,
    device: torch.device,
    options: Options,
    is_backward: bool,
) -> Program:
    """Kernels are generated for the tensors on `device`."""
    return Translator(module, device, options, is_backward).program()


class Translator:
    def __init__(
        self, module: fx.GraphModule, device: torch.device, options: Options, is_backward: bool
    ) -> None:
        self.fusion = fw.Fusion()
        self.script = Script(self.fusion)
        # For reports: each node with the count of the fusion's tensors after it.
        self.origins: list[tuple[int, fx.Node]] = []
        self.why_aten: dict[fx.Node, str] = {}
        self._options = options
        self._is_backward = is_backward
        # Then the planner weighs each product's kernel against cuBLAS.
        self._may_choose_library = options.matmul == "auto" and options.fallback != "error"
        self.symbols = Symbols()
        is_ordered = options.deterministic or torch.are_deterministic_algorithms_enabled()
        self._context = Context(module, self.fusion, self.symbols, not is_backward, is_ordered)
        self.values: dict[fx.Node, Value] = {}
        self._placement = Placement(device, self.symbols)
        self._inputs = Inputs(self.script, self.symbols, self._placement)
        self._fallback = Fallback(self.script, self.symbols, self._placement, options, self.values)

    def program(self, takes_all_inputs: bool = False) -> Program:
        """Otherwise the fusion has only those that it reads."""
        with self.fusion:
            self._add_graph(takes_all_inputs)
        return Program(self.script, set(self.symbols.slots.values()), self._placement.device)

    def _add_graph(self, takes_all_inputs: bool) -> None:
        module = self._context.module
        graph = module.graph
        if any(map(has_partial_update, graph.find_nodes(op="call_function", target=_COPY))):
            graph = deepcopy(graph)  # the caller's stays functional
        placeholders = graph.find_nodes(op="placeholder")
        given = self._inputs.placeholders(list(map(fake_of, placeholders)))
        for node, value in zip(placeholders, given, strict=True):
            self.values[node] = value
            if takes_all_inputs and self._placement.is_ours(value.fake):
                _ = value.symbolic
            # Dynamo guards the forward's layouts, but a hook may change a saved tensor's.
            if self._is_backward and self._placement.is_ours(value.fake):
                if is_read_by_layout(node):
                    self._inputs.restore_layout(value)
                else:
                    self._inputs.pass_as_it_is(value)
        copies = copies_made_in_place(graph, lambda node: self._placement.is_ours(fake_of(node)))
        in_place = write_parts_alone(copies, self._is_placed, self._options.fallback != "error")
        written = set().union(*map(storages_of, copies | in_place))

        for node in graph.nodes:
            if node.op == "get_attr":
                constant = operator.attrgetter(node.target)(module)
                self.values[node] = self._inputs.value(constant, self.script.new_slot(constant))
            elif node in copies:
                self.values[node] = self._overwrite(node)
            elif node in in_place:
                self.values[node] = self._update_in_place(node)
            elif node.target is window:
                whole = self.values[node.all_input_nodes[0]]
                self.values[node] = self._inputs.window(whole, fake_of(node))
            elif node.op == "call_function":
                self.values[node] = self._call(node)
            elif node.op == "output":
                self.script.outputs = self._fallback.outputs(node.args[0])
            if node.op == "placeholder" or node.target is window:
                self.values[node].is_written_by_plan = bool(storages_of(node) & written)
            self.origins.append((self.fusion._tensor_count, node))
        self._inputs.finish()

    def _is_placed(self, view: torch.Tensor) -> bool:
        return self._placement.is_ours(view) and not depends_on_data(view.storage_offset())

    def _call(self, node: fx.Node) -> Value:
        assert callable(node.target)
        fake = fake_of(node)
        inputs = [self.values[each] for each in node.all_input_nodes]
        if node.target is operator.getitem and inputs[0].parts is not None:
            assert isinstance(node.args[1], int)
            return inputs[0].parts[node.args[1]]
        if node.target is SEED:
            return self._inputs.seed(fake)
        if is_number(fake) and self._follows_from_sizes(node):
            return Value(fake, define=lambda: self._inputs.number(fake), is_early=True)
        if mutates(node) or any(value.is_late for value in inputs):
            self.why_aten[node] = "it changes memory in place, or follows a call that does"
            return self._fallback.call(node, is_late=True)
        if self._is_host_work(node, inputs):
            slot = self._inputs.step(node.target, *self._fallback.operands(node))
            return self._inputs.value(fake, slot)
        results = tensors_in(fake)
        objection = self._objection_to(node)
        if results and all(map(self._placement.is_ours, results)):
            if node.target in VIEWS and self._is_view(node):
                return self._view(node)
            if objection is None:
                with suppress(Unsupported):
                    return self._generate(node)
        self.why_aten[node] = objection or "it is not generated for such arguments"
        return self._fallback.call(node, is_late=False)

    def _op(self, node: fx.Node) -> Op:
        return Op(node, self._context, self.values)

    def _objection_to(self, node: fx.Node) -> str | None:
        if node.target not in LOWERINGS:
            return "this operator is never generated"
        results = tensors_in(fake_of(node))
        if not results or not all(map(self._placement.is_ours, results)):
            return "kernels cannot hold its result, for its type, device or size"
        if self._has_overflowing_scalar(node):
            return "a number among its arguments overflows its type"
        if any(map(may_overlap, results)):
            return "the elements of its result overlap"
        if node.target not in PRODUCTS:
            return None
        if self._options.matmul == "aten":
            return "the option matmul is 'aten'"
        if fake_of(node).dtype not in _HALVES:
            return "only products of half types are generated"
        if self._may_choose_library and not self._fallback.may_offer(node):
            return "it is scaled, empty or a baddbmm, or only ATen can read an operand"
        return None

    def _has_overflowing_scalar(self, node: fx.Node) -> bool:
        if not isinstance(node.target, torch._ops.OpOverload):
            return False
        args, kwargs = map_arg(node.args, fake_of), map_arg(node.kwargs, fake_of)
        dtype = tensors_in(fake_of(node))[0].dtype
        return has_overflowing_scalar(node.target, args, kwargs, dtype, self._context.may_guard)

    def _follows_from_sizes(self, node: fx.Node) -> bool:
        """For a number. A custom operator's is only what its fake implementation made up."""
        is_custom = getattr(node.target, "namespace", "aten") != "aten"
        return not is_custom and self.symbols.knows(fake_of(node))

    def _is_host_work(self, node: fx.Node, inputs: list[Value]) -> bool:
        """Arithmetic on scalars that the CPU has, whose results kernels can take as arguments."""

        def is_scalar(fake: Any) -> bool:
            return is_number(fake) or self._placement.is_host_scalar(fake)

        return (
            is_scalar(fake_of(node))
            and torch.Tag.nondeterministic_seeded not in getattr(node.target, "tags", ())
            and all(value.is_early and is_scalar(value.fake) for value in inputs)
        )

    def _is_view(self, node: fx.Node) -> bool:
        source = self.values[node.all_input_nodes[0]]
        if not self._placement.is_ours(source.fake):
            return False
        start = source.root.fake.storage_offset()
        return self.symbols.knows([x.storage_offset() - start for x in tensors_in(fake_of(node))])

    def _view(self, node: fx.Node) -> Value:
        fake = fake_of(node)
        source = self.values[node.all_input_nodes[0]]
        is_strided = node.target is torch.ops.aten.as_strided.default
        whole = source.viewed(fake, lambda: VIEWS[node.target](self._op(node)), is_strided)

        def part(position: int) -> Value:
            return whole.viewed(fake[position], lambda: whole.symbolic[position])

        if not isinstance(fake, torch.Tensor):
            whole.parts = list(map(part, range(len(fake))))
        return whole

    def _generate(self, node: fx.Node) -> Value:
        fake = fake_of(node)
        if isinstance(fake, torch.Tensor) and is_empty(fake):
            return self._empty(fake)
        op = self._op(node)
        lowered = LOWERINGS[node.target](op)
        if isinstance(fake, torch.Tensor):
            value = self._computed(op, fake, lowered)
            if node.target in PRODUCTS and self._may_choose_library:
                self._fallback.offer(node, value)
                self.why_aten[node] = "no kernel is expected to beat cuBLAS"
            return value
        pairs = zip(fake, lowered, strict=True)
        return Value(fake, parts=[self._computed(op, each, tensor) for each, tensor in pairs])

    def _empty(self, fake: torch.Tensor) -> Value:
        """It costs no kernel, even as an output."""
        layout = tuple(self.symbols.operand(each) for each in (fake.shape, fake.stride()))
        settings = {"dtype": fake.dtype, "device": fake.device}
        slot = self._inputs.step(torch.empty_strided, layout, settings)
        return Value(
            fake, slot, lambda: fw.zeros(self.symbols.sizes(fake.shape), DTYPES[fake.dtype])
        )

    def _computed(self, op: Op, fake: torch.Tensor | None, tensor: Any) -> Value:
        if fake is None:
            return Value(None, self.script.new_slot(), is_early=True)
        if is_empty(fake):
            return self._empty(fake)
        tensor = op.as_own(Op.fit(tensor, DTYPES[fake.dtype], self.symbols.sizes(fake.shape)))
        self.fusion.set_strides(tensor, self.symbols.integers(fake.stride()))
        self.script.has_kernels = True
        return Value(fake, define=lambda: tensor)

    def _update_in_place(self, node: fx.Node) -> Value:
        """Gives the whole input's new value."""
        old = self.values[node.all_input_nodes[0]]
        are_ours = all(self._placement.is_ours(fake_of(each)) for each in node.all_input_nodes)
        if old.base is None and is_scatter(node) and are_ours:
            with suppress(Unsupported):
                new = lower_scatter(self._op(node), is_in_place=True)
                self.script.has_kernels = self.script.needs_plan = True
                return Value(old.fake, define=lambda: new)
        self.why_aten[node] = "it updates a part of an input in a way that is not generated"
        return self._fallback.overwrite(node)

    def _overwrite(self, copy: fx.Node) -> Value:
        target, source = self.values[copy.all_input_nodes[0]], self.values[copy.all_input_nodes[-1]]
        try:
            new = fw.expand(source.symbolic, self.symbols.sizes(target.fake.shape))
        except Unsupported:
            return self._fallback.call(copy, is_late=True)
        self.fusion.alias_output_to_input(fw.set(cast(new, target.symbolic.dtype)), target.symbolic)
        self.script.new_result_slot()
        self.script.has_kernels = True
        return target
