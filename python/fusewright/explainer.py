"""`fusewright.explain`: what `torch.compile` would make of a function, with no GPU."""

import contextlib
import re
import types
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import fx
from torch._functorch._aot_autograd.utils import make_boxed_func
from torch.utils._pytree import tree_leaves

import fusewright as fw
from fusewright.backend.attention import simplify_attention
from fusewright.backend.fakes import fake_of, hint_of, is_plain, tensors_in
from fusewright.backend.options import Options, parse_options
from fusewright.backend.parts import PartFacts
from fusewright.backend.tracing import compile_with_autograd, devices_of
from fusewright.backend.translator import Translator
from fusewright.explain_meta import WithLayoutsOfCudnn, meta_tensors_as_gpu, use_fused_attention
from fusewright.explain_report import GraphReport, Report
from fusewright.explain_steps import steps_of
from fusewright.explain_undo import changing_nothing


def explain(
    fn: Callable[..., Any],
    *args: Any,
    target: str | fw.Target = "h100",
    backward: bool = False,
    options: Mapping[str, object] | None = None,
    **kwargs: Any,
) -> Report:
    """The kernels that `fn(*args, **kwargs)` compiles to, and what is left to ATen.

    Tensors on any device stand for tensors on the GPU `target`. To follow its graph breaks, `fn`
    runs once through ATen, which costs nothing on meta tensors; tensors that it changes are put
    back. With `backward`, the report also covers the gradients of results that require them.
    `options` are those of `torch.compile`.
    """
    settings = parse_options(options)
    if not isinstance(target, str | fw.Target):
        raise TypeError(f"target must be a Target or a name such as 'sm_90', but is {target!r}")
    limits = fw.Target.named(target) if isinstance(target, str) else target
    parts: list[tuple[fx.GraphModule, str, torch.device]] = []

    def backend(gm: fx.GraphModule, example_inputs: Sequence[Any]) -> Callable[..., Any]:
        journal.watch(example_inputs)
        devices = devices_of(gm)
        if not devices:
            return gm.forward
        device = next((each for each in devices if each.type != "cpu"), devices[0])
        if is_meta := device.type == "meta":
            # It would not know the calls that the next line leaves.
            simplify_attention(gm, may_chain=settings.matmul != "aten")
            use_fused_attention(gm)

        def record(module: fx.GraphModule, facts: PartFacts) -> Any:
            if backward or facts.kind != "backward":
                parts.append((module, facts.kind, device))
            module.recompile()
            return make_boxed_func(WithLayoutsOfCudnn(module).run if is_meta else module)

        with torch._functorch.config.patch(force_non_lazy_backward_lowering=backward):
            return compile_with_autograd(gm, example_inputs, device, record, settings, caches=False)

    with (
        compiled_apart(backend) as call,
        _naming_mixed_devices(fn, args, kwargs),
        meta_tensors_as_gpu(),
        changing_nothing() as journal,
    ):
        call(fn, args, kwargs)
    with changing_nothing():  # planning draws a seed
        graphs = [_describe(*each, settings, limits) for each in parts]
    return Report(limits.name, graphs)


def _describe(
    module: fx.GraphModule, kind: str, device: torch.device, options: Options, target: fw.Target
) -> GraphReport:
    """tools/corpus wraps this, in every commit that it compares, to plan for many targets."""
    return Part(module, kind, device, options).report(target)


@contextlib.contextmanager
def compiled_apart(backend: Callable[..., Any]) -> Iterator[Callable[..., Any]]:
    """Gives a function of `fn`, its arguments and its keyword arguments."""
    # Dynamo keeps a few compilations for each code object. A fresh one leaves the user's alone.
    fresh = types.FunctionType(_call.__code__.replace(), globals())
    limit = torch._dynamo.config.accumulated_recompile_limit
    with torch._dynamo.config.patch(recompile_limit=limit):
        yield torch.compile(fresh, backend=backend, dynamic=False)


def _call(fn: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return fn(*args, **kwargs)


@contextlib.contextmanager
def _naming_mixed_devices(*call: Any) -> Iterator[None]:
    """A function may well use two devices, so they are an error only once PyTorch objects."""
    try:
        yield
    except RuntimeError as error:
        if not re.search("two (different )?devices|not on the expected device", str(error)):
            raise
        owners = [getattr(each, "__self__", each) for each in tree_leaves(call)]
        modules = [each for each in owners if isinstance(each, torch.nn.Module)]
        state = [[*each.parameters(), *each.buffers()] for each in modules]
        places = [
            f"the {name} are on {' and '.join(sorted({str(x.device) for x in tensors}))}"
            for name, tensors in (
                ("arguments", tensors_in(call)),
                ("parameters", tensors_in(state)),
            )
            if tensors
        ]
        raise ValueError(
            "; ".join(["explain met tensors of two devices in one operation", *places])
            + '. Put them all on one, as with model.to("meta") and x.to("meta")'
        ) from error


class Part:
    """One graph, translated."""

    def __init__(
        self, module: fx.GraphModule, kind: str, device: torch.device, options: Options
    ) -> None:
        self._kind, self._device = kind, device
        self._fakes = [fake_of(node) for node in module.graph.find_nodes(op="placeholder")]
        self._translator = Translator(module, device, options, kind == "backward")
        self.program = self._translator.program()

    def report(self, target: fw.Target, measured: Sequence[float] = ()) -> GraphReport:
        plan = self.program.plan([_stand_in(fake, self._device) for fake in self._fakes], target)
        steps = steps_of(plan, self._translator, target, measured)
        return GraphReport(self._kind, plan, self.program.script.fallbacks_in(plan), steps)


def _stand_in(fake: Any, device: torch.device) -> Any:
    """An argument with the traced layout and no data."""
    if isinstance(fake, torch.SymInt):
        return hint_of(fake)
    if isinstance(fake, torch.SymFloat | torch.SymBool):
        return fake.node.pytype(1)
    if not is_plain(fake):
        return fake
    if fake.dim() == 0 and fake.device != device:
        return torch.ones((), dtype=fake.dtype, device="cpu")
    sizes, strides = list(map(hint_of, fake.shape)), list(map(hint_of, fake.stride()))
    storage = torch.empty(
        hint_of(fake.untyped_storage().nbytes()) // fake.itemsize, dtype=fake.dtype, device="meta"
    )
    return storage.as_strided(sizes, strides, hint_of(fake.storage_offset()))
