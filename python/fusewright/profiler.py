"""`fusewright.profile`: the report of `explain`, with each step's time as it was measured."""

import itertools
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import fx

import fusewright as fw
from fusewright.backend.fakes import tensors_in
from fusewright.backend.options import parse_options
from fusewright.backend.parts import PartFacts
from fusewright.backend.tracing import compile_with_autograd, devices_of
from fusewright.explain_report import Report
from fusewright.explainer import Part, compiled_apart

_RUNS = 5
# The GPU is held back this long for each step, so that it never waits for the CPU between two.
_CYCLES_TO_QUEUE = 200_000


class _Stopwatch:
    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._runs: list[list[Any]] = []

    def __call__(self, step: int) -> None:
        if step == 0:
            if self._runs and self._device.type == "cuda":
                torch.cuda._sleep(_CYCLES_TO_QUEUE * len(self._runs[-1]))
            self._runs.append([])
        if self._device.type == "cuda":
            self._runs[-1].append(torch.cuda.Event(enable_timing=True))
            self._runs[-1][-1].record()
        else:
            self._runs[-1].append(time.perf_counter())

    @property
    def count(self) -> int:
        return len(self._runs)

    def medians(self) -> list[float]:
        """In microseconds. The first run loads kernels, and so does not count."""

        def between(start: Any, end: Any) -> float:
            if self._device.type == "cuda":
                end.synchronize()
                return float(start.elapsed_time(end) * 1e3)
            return float((end - start) * 1e6)

        times = [list(itertools.starmap(between, itertools.pairwise(run))) for run in self._runs]
        return list(map(statistics.median, zip(*(times[1:] or times), strict=True)))


def profile(
    fn: Callable[..., Any],
    *args: Any,
    backward: bool = False,
    options: Mapping[str, object] | None = None,
    **kwargs: Any,
) -> Report:
    """Compiles `fn(*args, **kwargs)`, and times each kernel and each call to ATen on its own.

    It runs `fn` six times, and what that changes stays changed. With `backward`, so it does the
    gradients of the results that require them. `options` are those of `torch.compile`.
    """
    settings = parse_options(options)
    parts: list[tuple[Part, _Stopwatch]] = []
    used: list[torch.device] = []

    def backend(gm: fx.GraphModule, example_inputs: Sequence[Any]) -> Callable[..., Any]:
        device = settings.device_among(devices_of(gm))
        if device is None:
            return gm.forward

        def timed(module: fx.GraphModule, facts: PartFacts) -> Any:
            part = Part(module, facts.kind, device, settings)
            part.program.before_step = stopwatch = _Stopwatch(device)
            parts.append((part, stopwatch))
            return part.program

        used.append(device)
        return compile_with_autograd(gm, example_inputs, device, timed, settings, caches=False)

    with compiled_apart(backend) as call:
        for _ in range(1 + _RUNS):
            earlier = [watch.count for _, watch in parts]
            results = [x for x in tensors_in(call(fn, args, kwargs)) if x.requires_grad]
            if backward and results:
                torch.autograd.backward(results, list(map(torch.ones_like, results)))
    if not used:
        raise ValueError("profile needs CUDA tensors, or CPU tensors with the option simulate")
    target = fw.current_target(used[0].index) if used[0].type == "cuda" else fw.Target.named("h100")
    name = target.name if used[0].type == "cuda" else "the simulator"
    # A model that changes itself in its first call is compiled again, and the first graphs retire.
    counts = itertools.zip_longest(parts, earlier)
    live = [each for each, count in counts if each[1].count != count or count == 0]
    return Report(name, [part.report(target, watch.medians()) for part, watch in live])
