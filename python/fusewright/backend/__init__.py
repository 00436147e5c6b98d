"""The backend that `torch.compile(model, backend="fusewright")` finds."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch import fx

from .fallback import FallbackError
from .options import parse_options
from .parts import PartFacts
from .program import Program
from .replay import Replayer, has_cuda_graphs
from .tracing import compile_with_autograd, devices_of
from .translator import translate

__all__ = ["FallbackError", "compile_graph"]


def compile_graph(
    gm: fx.GraphModule,
    example_inputs: Sequence[Any],
    options: Mapping[str, object] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    settings = parse_options(options, mode)
    devices = devices_of(gm)
    device = settings.device_among(devices)
    if device is None:
        if settings.fallback == "error" and devices_of(gm, least_rank=1):
            raise FallbackError(
                f"a graph on {devices[0]} would run through ATen, but the option fallback is "
                "'error'; use CUDA tensors, or CPU tensors with the option simulate"
            )
        return gm.forward

    shortcuts = []
    replayers: dict[str, Replayer] = {}

    def compile_part(module: fx.GraphModule, facts: PartFacts) -> Program | Replayer:
        program = translate(module, device, settings, is_backward=facts.kind == "backward")
        if settings.cuda_graphs and has_cuda_graphs(device):
            forward = replayers.get("forward") if facts.kind == "backward" else None
            replayers[facts.kind] = Replayer(program, module.graph, facts, device, forward)
            return replayers[facts.kind]
        if facts.has_plain_calls:
            shortcuts.append(program.direct_call())
        return program

    compiled = compile_with_autograd(gm, example_inputs, device, compile_part, settings)
    return shortcuts[0] if shortcuts and shortcuts[0] is not None else compiled
