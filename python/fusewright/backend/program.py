"""A compiled graph: one plan, and the little that Python does before, within and after it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

import fusewright as fw

from .progress import show_progress
from .steps import Frame, Operand, Slot, Step

# The ids of offered library calls start here, above any callback's.
OFFER_IDS = 2**32


@dataclass
class Script:
    """What translating a graph gives."""

    fusion: fw.Fusion
    input_count: int = 0
    frame: Frame = field(default_factory=list)  # constants, and None in the other slots
    before: list[Step] = field(default_factory=list)
    arguments: list[Operand] = field(default_factory=list)  # of the fusion
    callbacks: list[Step] = field(default_factory=list)  # by their ids in the fusion
    result_slots: list[int] = field(default_factory=list)  # for the fusion's outputs
    after: list[Step] = field(default_factory=list)
    outputs: list[Operand] = field(default_factory=list)
    has_kernels: bool = False
    needs_plan: bool = False
    has_tensor_argument: bool = False
    fallback_ops: list[str] = field(default_factory=list)
    offers: list[int] = field(default_factory=list)  # those among them that a plan may generate

    def fallbacks_in(self, plan: fw.ExecutionPlan | None) -> list[str]:
        called = {step.id - OFFER_IDS for step in plan.externals} if plan else set()
        generated = set(self.offers) - called
        return [name for i, name in enumerate(self.fallback_ops) if i not in generated]

    def new_slot(self, constant: Any = None) -> int:
        self.frame.append(constant)
        return len(self.frame) - 1

    def new_result_slot(self) -> int:
        """For the output that the fusion has just gained."""
        self.needs_plan = True
        self.result_slots.append(self.new_slot())
        return self.result_slots[-1]


def _plan_releases(script: Script, kept: set[int]) -> list[int]:
    """Makes each step drop what it is the last to read. Gives what to drop as the plan starts."""
    live = kept | {slot for output in script.outputs for slot in output.slots}

    def dying(slots: Sequence[int]) -> list[int]:
        dead = sorted(set(slots) - live)
        live.update(dead)
        return dead

    def visit(steps: list[Step]) -> None:
        for step in reversed(steps):
            written = [result.slot for result in step.results]
            step.released = dying([*step.args.slots, *step.kwargs.slots, *written])

    visit(script.callbacks + script.after)
    handed = [slot for argument in script.arguments for slot in argument.slots]
    at_start = dying([*handed, *range(script.input_count)])
    visit(script.before)
    return at_start


class Program:
    def __init__(self, script: Script, kept: set[int], device: torch.device) -> None:
        # AOTAutograd then hands over its list of arguments, so that they can be freed along the
        # way. It is set on the instance, since that is what wrappers copy.
        self._boxed_call = True
        self.script = script
        self.before_step: Callable[[int], object] | None = None  # as RunOptions has it
        self._rest_of_frame = script.frame[script.input_count :]
        self._released_at_start = _plan_releases(script, kept)
        self._cache = fw.FusionExecutorCache(script.fusion) if script.needs_plan else None
        self._simulate = device.type == "cpu"
        # Naming it takes time, and a tensor among the arguments tells it too.
        self._device = None if script.has_tensor_argument else device

    def plan(self, args: list[Any], target: fw.Target) -> fw.ExecutionPlan | None:
        """None if Python does all the work."""
        if self._cache is None:
            return None
        return self._cache.plan(*self._start(args)[1], target=target)

    def _start(self, args: list[Any]) -> tuple[Frame, list[Any]]:
        frame = args + self._rest_of_frame
        args.clear()
        for step in self.script.before:
            step.run(frame)
        arguments = [argument.read(frame) for argument in self.script.arguments]
        for slot in self._released_at_start:
            frame[slot] = None
        return frame, arguments

    def __call__(
        self, args: list[Any], before_step: Callable[[int], object] | None = None
    ) -> list[Any]:
        script = self.script
        frame, arguments = self._start(args)
        callbacks = script.callbacks
        if self._cache is None:
            for step in callbacks:
                step.run(frame)
        else:
            results = self._cache.run_boxed(
                arguments,
                lambda number, inputs: callbacks[number].run(frame, inputs),
                self._simulate,
                show_progress,
                self._device,
                before_step or self.before_step,
            )
            for slot, result in zip(script.result_slots, results, strict=True):
                frame[slot] = result
        for step in script.after:
            step.run(frame)
        return [output.read(frame) for output in script.outputs]

    def direct_call(self) -> Callable[..., Any] | None:
        """An unboxed call with no frame, if the program is nothing but its plan."""
        script = self.script
        picks = [each.index for each in script.arguments if isinstance(each, Slot)]
        outputs = [each.index if isinstance(each, Slot) else None for each in script.outputs]
        if (
            self._cache is None
            or script.before
            or script.callbacks
            # AOTAutograd's wrapper would keep it from casting the operands of library calls.
            or (script.fallback_ops and torch._C._is_any_autocast_enabled())
            or script.after
            or len(picks) != len(script.arguments)
            or any(index >= script.input_count for index in picks)
            or outputs != script.result_slots
        ):
            return None
        run, simulate, device = self._cache.run_boxed, self._simulate, self._device
        if picks == list(range(script.input_count)):
            return lambda *args: run(list(args), None, simulate, show_progress, device)
        return lambda *args: run([args[i] for i in picks], None, simulate, show_progress, device)
