"""From an exported program to one fusion, with nothing left for Python to do in a call."""

import itertools
from typing import Any

import sympy
import torch
from torch import fx
from torch._guards import TracingContext, detect_fake_mode, tracing
from torch.export.graph_signature import InputKind, OutputKind

import fusewright as fw

from .backend.editing import Editor
from .backend.fakes import fake_of, hint_of
from .backend.lowerings.products import PRODUCTS
from .backend.options import Options
from .backend.parts import PartFacts
from .backend.program import Script
from .backend.steps import Slot
from .backend.symbols import bare_symbol, formula_of
from .backend.tracing import compile_with_autograd, devices_of
from .backend.translator import Translator
from .backend.written_out import any_attention
from .explain_meta import meta_tensors_as_gpu

aten = torch.ops.aten

_WEIGHTS = (InputKind.PARAMETER, InputKind.BUFFER, InputKind.CONSTANT_TENSOR)
# Export has operators where Dynamo's graph has functions. Attention cannot go to a library.
_AS_DYNAMO_HAS = {
    aten.scaled_dot_product_attention.default: any_attention,
    **{
        getattr(aten, name).input: getattr(torch, name)
        for name in ("lstm", "gru", "rnn_tanh", "rnn_relu")
    },
}
_CHECKS_OF_TYPES = aten._assert_tensor_metadata.default


def _refuse(what: str) -> fw.Error:
    return fw.Error(f"the program cannot be saved: {what}")


def _layout_of(x: torch.Tensor) -> torch.Tensor:
    sizes, strides = (list(map(hint_of, each)) for each in (x.shape, x.stride()))
    return torch.empty_strided(sizes, strides, dtype=x.dtype, device="meta")


class ExportedFusion:
    """Its inputs are the user's tensors, and then the weights."""

    def __init__(self, program: torch.export.ExportedProgram) -> None:
        self._program = program
        self._tensors: dict[str, torch.Tensor] = {}
        self.names: list[str] = []
        module = self._module_to_trace()
        fakes = [fake_of(each) for each in module.graph.find_nodes(op="placeholder")]
        self.example = list(map(_layout_of, fakes))
        self._symbols: dict[sympy.Symbol, range] = {}
        self.ranges = self._ranges_of(fakes)
        script = self._translate(module, fakes)
        self.fusion = script.fusion
        self._take_arguments(script)
        self.returned = [script.result_slots.index(each.slots[0]) for each in script.outputs]

    def weights_on_host(self) -> dict[str, torch.Tensor]:
        if any(each.is_meta for each in self._tensors.values()):
            raise _refuse("its weights are on the meta device; pass weights=False")
        return {name: each.detach().cpu().contiguous() for name, each in self._tensors.items()}

    def _name_of_weight(self, name: str, tensor: torch.Tensor) -> str:
        """Tied weights are stored once."""
        name = next((known for known, each in self._tensors.items() if each is tensor), name)
        self._tensors[name] = tensor
        return name

    def _module_to_trace(self) -> fx.GraphModule:
        program, signature = self._program, self._program.graph_signature
        graph, copies = fx.Graph(), dict[fx.Node, Any]()
        given = list(
            zip(signature.input_specs, program.graph.find_nodes(op="placeholder"), strict=True)
        )
        held = {**program.state_dict, **program.constants}
        by_target = {}
        for spec, node in sorted(given, key=lambda each: each[0].kind in _WEIGHTS):
            value = fake_of(node)
            if spec.kind == InputKind.USER_INPUT and isinstance(value, int | float | str | None):
                copies[node] = value  # export has fixed it
                continue
            if not isinstance(value, torch.Tensor):
                raise _refuse(f"its input {node.name} is neither a tensor nor a constant")
            copies[node] = by_target[spec.target or node.name] = graph.node_copy(node)
            is_weight = spec.kind in _WEIGHTS
            self.names.append(
                self._name_of_weight(spec.target, held[spec.target]) if is_weight else node.name
            )
        self.input_count = len(self.names) - sum(spec.kind in _WEIGHTS for spec, _ in given)
        results: Any = graph.graph_copy(program.graph, copies)
        outputs = []
        for spec, result in zip(signature.output_specs, results, strict=True):
            if spec.kind != OutputKind.USER_OUTPUT:
                graph.call_function(aten.copy_.default, (by_target[spec.target], result))
            elif isinstance(result, fx.Node) and isinstance(fake_of(result), torch.Tensor):
                outputs.append(result)
            elif result is not None:
                raise _refuse(f"its result {result} is no tensor")
        graph.output(outputs)
        for node in list(graph.nodes):
            node.meta["example_value"] = node.meta.get("val")
            node.target = _AS_DYNAMO_HAS.get(node.target, node.target)
            if node.target is _CHECKS_OF_TYPES:
                graph.erase_node(node)
        return fx.GraphModule(program.graph_module, graph)

    def _ranges_of(self, fakes: list[torch.Tensor]) -> list[tuple[int, int, int, int]]:
        ranges = []
        for number, fake in enumerate(fakes):
            for axis, size in enumerate(fake.shape):
                if (symbol := bare_symbol(size)) is None or symbol in self._symbols:
                    continue
                ends = self._program.range_constraints[symbol]
                if not ends.upper.is_Integer:
                    raise _refuse(f"axis {axis} of {self.names[number]} needs a Dim with a max")
                # Export traces for sizes from 2 on, and takes the graph to hold for 1 as well.
                self._symbols[symbol] = range(max(int(ends.lower), 2), int(ends.upper) + 1)
                ranges.append((number, axis, max(int(ends.lower), 1), int(ends.upper)))
        return ranges

    def _translate(self, module: fx.GraphModule, fakes: list[torch.Tensor]) -> Script:
        device = next(iter(sorted(devices_of(module), key=lambda each: each.type == "cpu")))
        mode = detect_fake_mode(fakes)
        assert mode is not None
        guards = mode.shape_env.guards if mode.shape_env else []
        known, scripts = len(guards), []

        def record(traced: fx.GraphModule, _: PartFacts) -> Any:
            _give_outputs_memory(traced.graph)
            translator = Translator(traced, device, Options(), is_backward=False)
            scripts.append(translator.program(takes_all_inputs=True).script)
            return torch._functorch.aot_autograd.make_boxed_func(traced)

        with torch.no_grad(), meta_tensors_as_gpu(), tracing(TracingContext(mode)):
            only_traced = Options(fallback="error")
            compile_with_autograd(module, fakes, device, record, only_traced, caches=False)
        for guard in guards[known:]:
            self._check_within_ranges(guard.expr)
        return scripts[0]

    def _check_within_ranges(self, guard: sympy.Basic) -> None:
        symbols = sorted(guard.free_symbols, key=str)
        holds = formula_of(guard, {symbol: i for i, symbol in enumerate(symbols)})
        for sizes in itertools.product(*(self._symbols[each] for each in symbols)):
            if not holds.read(list(sizes)):
                at = dict(zip(symbols, sizes, strict=True))
                raise _refuse(f"it was compiled where {guard}, and not for {at}; narrow its ranges")

    def _take_arguments(self, script: Script) -> None:
        if steps := [
            each
            for each in (*script.before, *script.callbacks, *script.after)
            if each.target not in (torch.Tensor.size, torch.Tensor.stride)
        ]:
            names = dict.fromkeys(
                getattr(each.target, "__name__", str(each.target)) for each in steps
            )
            raise _refuse(f"only Python can run {', '.join(names)}")
        slots = [each.index if isinstance(each, Slot) else None for each in script.arguments]
        if slots[: script.input_count] != list(range(script.input_count)):
            raise _refuse("its inputs must all be dense tensors on one device")
        for slot in slots[script.input_count :]:
            if slot is None or not isinstance(constant := script.frame[slot], torch.Tensor):
                raise _refuse("it computes a size in a way that only Python can")
            self.names.append(self._name_of_weight(f"constant{slot}", constant))
            self.example.append(_layout_of(constant))


def _give_outputs_memory(graph: fx.Graph) -> None:
    """A file cannot return a view, an input, one tensor twice, or what only ATen can read. The copy
    costs nothing where a kernel computes the result."""
    output = graph.output_node()
    results: Any = output.args[0]
    copies = [
        each
        if each.target in PRODUCTS and each not in results[:i]
        else Editor(output, each)(aten.clone.default, each)
        for i, each in enumerate(results)
    ]
    output.args = (copies,)
