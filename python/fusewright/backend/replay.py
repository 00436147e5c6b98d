"""Runs a program as a CUDA graph, where that gives the same values and saves time."""

import re
import threading
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import fx

from fusewright import _core

from .capturable import is_capturable
from .fakes import fake_of, mutates, storages_of, tensors_in
from .offsets import depends_on_storage
from .parts import PartFacts
from .program import Program
from .recording import NotCapturable, Pool, Recording
from .symbols import free_symbols

MOST_RECORDINGS = 256  # of one program; further kinds of call run without
_MOST_POOLS = 4  # for one kind of call, since a pool outlasts the saved tensors that it held
_MOST_KINDS = 4096
# Of a backward whose forward was not replayed. What that saves may move with every recording.
_MOST_GUESSES = 2
# A replay saves a few microseconds for each step of a plan, in which this much can be copied.
_BYTES_PER_STEP = 4 << 20
# Calls to ATen that never wait for the GPU.
_NEVER_WAITS = re.compile(r"aten\.(mm|bmm|addmm|convolution\w*|_scaled_dot_product\w*|copy_)\.")

_on_device = torch.cuda.device
_lock = threading.RLock()  # since programs share pools


@dataclass
class _Kind:
    """Calls that agree in all but the addresses of the arguments that may move."""

    addresses: list[int]
    most_bytes: int  # that are worth copying in, or out
    pays: bool
    staged: set[int] = field(default_factory=set)  # those seen to move
    recordings: list[Recording] = field(default_factory=list)  # each in another pool


def _bytes_of(values: list[Any]) -> int:
    return sum(each.nbytes for each in tensors_in(values))


def has_cuda_graphs(device: torch.device) -> bool:
    return device.type == "cuda"


class Replayer:
    def __init__(
        self,
        program: Program,
        graph: fx.Graph,
        facts: PartFacts,
        device: torch.device,
        forward: "Replayer | None",
    ) -> None:
        self._boxed_call = True
        self.program = program
        self.recording_count = 0
        self.was_replayed = False  # in its last call
        self._forward = forward
        self._guesses = 0
        self._device = device
        self._user_outputs = facts.user_outputs
        self._is_capturable = is_capturable(graph, device)
        self._kinds: dict[tuple[Any, ...], _Kind] = {}
        self._may_wait = not all(map(_NEVER_WAITS.match, program.script.fallback_ops))

        # A copy would not pass on an update, nor hold what lies between the elements.
        pinned = {
            storage
            for node in graph.nodes
            if mutates(node) or depends_on_storage(node)
            for operand in (node, *node.all_input_nodes[:1])
            for storage in storages_of(operand)
        }
        static = set(facts.static_inputs)
        # Positions of arguments, by what a recording depends on.
        self._numbers: list[int] = []
        self._host_scalars: list[int] = []
        self._fixed: list[int] = []
        self._movable: list[int] = []
        self._shaped: list[int] = []
        for i, node in enumerate(graph.find_nodes(op="placeholder")):
            fake = fake_of(node)
            if not isinstance(fake, torch.Tensor):
                self._numbers.append(i)
            elif fake.device != device:
                self._host_scalars.append(i)
            else:
                is_fixed = i in static or storages_of(node) & pinned
                (self._fixed if is_fixed else self._movable).append(i)
                # Dynamo guards the forward's layouts, but a hook may change a saved tensor's.
                if facts.kind == "backward" or free_symbols(fake):
                    self._shaped.append(i)

    def __call__(self, args: list[Any]) -> list[Any]:
        self.was_replayed = False
        with _on_device(self._device):
            if not self._is_capturable or _is_watched():
                return self.program(args)
            stream = _stream_of(self._device)
            addresses = _addresses_of(args, self._movable)
            key = (
                stream,
                *[args[i] for i in self._numbers],
                *[repr(args[i].item()) for i in self._host_scalars],  # since 0.0 == -0.0
                *_addresses_of(args, self._fixed),
                *[address % 16 for address in addresses],
                *[(x.shape, x.stride()) for i in self._shaped if (x := args[i]) is not None],
            )
            if (kind := self._kinds.get(key)) is None:
                return self._first_call(key, addresses, args)
            with _lock:
                if kind.pays and (recording := self._recording_for(kind, addresses, args, stream)):
                    _core._raise_deferred_fault()
                    outputs = recording.replay(args)
                    args.clear()
                    self.was_replayed = True
                    return outputs
            return self.program(args)

    def _first_call(self, key: tuple[Any, ...], addresses: list[int], args: list[Any]) -> list[Any]:
        """It compiles the plan and lets libraries set up, which a capture would not allow."""
        steps = [0]
        outputs = self.program(args, before_step=steps.append)
        most_bytes = max(steps[-1], len(self.program.script.fallback_ops) + 1) * _BYTES_PER_STEP
        with _lock:
            if len(self._kinds) >= _MOST_KINDS:
                self._kinds = {key: kind for key, kind in self._kinds.items() if kind.recordings}
            pays = _bytes_of(outputs[: self._user_outputs]) <= most_bytes
            self._kinds.setdefault(key, _Kind(addresses, most_bytes, pays))
        return outputs

    def _recording_for(
        self, kind: _Kind, addresses: list[int], args: list[Any], stream: Any
    ) -> Recording | None:
        if addresses != kind.addresses:
            pairs = zip(self._movable, addresses, kind.addresses, strict=True)
            if moved := {i for i, now, before in pairs if now != before} - kind.staged:
                kind.staged |= moved
                kind.recordings.clear()
                kind.pays = _bytes_of([args[i] for i in kind.staged]) <= kind.most_bytes
        for recording in kind.recordings:
            if recording.pool.is_free():
                return recording
        is_full = self.recording_count >= MOST_RECORDINGS or len(kind.recordings) >= _MOST_POOLS
        is_guess = self._forward is not None and not self._forward.was_replayed
        if is_full or not kind.pays or (is_guess and self._guesses >= _MOST_GUESSES):
            return None
        self._guesses += is_guess
        try:
            with torch.inference_mode(False), torch.no_grad():
                recording = Recording(
                    self.program,
                    args,
                    sorted(kind.staged),
                    self._user_outputs,
                    Pool.free_one(stream),
                    self._device,
                    self._may_wait,
                )
        except torch.OutOfMemoryError:
            kind.pays = False
            return None
        except NotCapturable:
            self._is_capturable = False
            return None
        self.recording_count += 1
        kind.recordings.append(recording)
        return recording


def _stream_of(device: torch.device) -> tuple[int, int]:
    return device.index, torch._C._cuda_getCurrentRawStream(device.index)


def _addresses_of(args: list[Any], positions: list[int]) -> list[int]:
    return [0 if (x := args[i]) is None else x.data_ptr() for i in positions]


def _is_watched() -> bool:
    """Whether something must see each operation, or may read saved tensors on another stream."""
    return (
        torch.cuda.is_current_stream_capturing()
        or torch._C._len_torch_dispatch_stack() > 0
        or torch._C._autograd._top_saved_tensors_default_hooks(True) is not None
    )
