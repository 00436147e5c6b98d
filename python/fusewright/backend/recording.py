"""One call of a program as a CUDA graph, and the memory that it runs in.

A replay overwrites the graph's memory. So what leaves the compiled function is copied out of it.
What a forward saves is lent instead, and no graph runs in that memory until it is given back.
"""

import contextlib
import sys
import warnings
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import accumulate, chain, starmap
from typing import Any

import torch

from fusewright import _core

from .._torch import copy_elements, empty_on_gpu
from .steps import untracked_view

Boxed = Callable[[list[Any]], list[Any]]

_WORD = torch.int64  # copies move whole words, for which the allocator leaves room


class NotCapturable(Exception):
    """The program did something that a CUDA graph cannot replay."""


class _Loan:
    """What a recording saves. Each replay gives out the same tensors, to spare the host's time."""

    def __init__(self, layouts: list[tuple[Any, ...]], owner: object) -> None:
        self.tensors = list(starmap(untracked_view, layouts))
        layouts.clear()  # their uses of the storages must not count as ours
        self._storages = [each.untyped_storage() for each in self.tensors]
        for storage in self._storages:
            storage.owner = owner  # type: ignore[attr-defined]  # so a borrower keeps the memory
        self._handles = [each._cdata for each in self._storages]
        self._own_uses = self._uses()

    def _uses(self) -> int:
        """By C++, by Python and by views. In one sum, so that no thread runs in between."""
        counts: chain[int] = chain(
            map(torch.Tensor._use_count, self.tensors),  # type: ignore[attr-defined]
            map(sys.getrefcount, self.tensors),
            map(torch._C._storage_Use_Count, self._handles),
        )
        return sum(counts)

    def is_returned(self) -> bool:
        return self._uses() == self._own_uses


class Pool:
    """Memory in which several graphs of one stream take turns."""

    _by_stream: defaultdict[Any, list["weakref.ref[Pool]"]] = defaultdict(list)

    def __init__(self) -> None:
        self.handle = torch.cuda.graph_pool_handle()
        self.loan: _Loan | None = None  # of the last replay
        self.is_spoiled = False  # by a capture that failed

    def is_free(self) -> bool:
        return self.loan is None or self.loan.is_returned()

    @classmethod
    def free_one(cls, stream: Any) -> "Pool":
        known = cls._by_stream[stream]
        pools = [pool for ref in known if (pool := ref()) is not None and not pool.is_spoiled]
        if not any(pool.is_free() for pool in pools):
            pools.append(Pool())
        known[:] = map(weakref.ref, pools)
        return next(pool for pool in pools if pool.is_free())


# The allocator reuses a pool's blocks only for the stream that they were made on.
_capture_streams: defaultdict[int, torch.cuda.Stream] = defaultdict(torch.cuda.Stream)


@contextlib.contextmanager
def _refusing_waits() -> Iterator[None]:
    """ATen then raises before it waits for the GPU. The wait itself would spoil the capture."""
    previous = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # it calls itself a prototype
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(previous)


def _end_capture(graph: torch.cuda.CUDAGraph, pool: Pool, device: int) -> None:
    try:
        graph.capture_end()
    except RuntimeError:
        # PyTorch's allocator and generator still think that it goes on.
        pool.is_spoiled = True
        with contextlib.suppress(RuntimeError):
            torch._C._cuda_endAllocateToPool(device, pool.handle)
        empty = torch.cuda.CUDAGraph()
        empty.capture_begin(capture_error_mode="thread_local")
        empty.capture_end()
        raise


def _capture(
    program: Boxed, args: list[Any], pool: Pool, device: int, may_wait: bool
) -> tuple[torch.cuda.CUDAGraph, list[Any]]:
    graph, stream = torch.cuda.CUDAGraph(), _capture_streams[device]
    # Beginning a capture resets the generator's state on the GPU, which queued replays still read.
    torch.cuda.synchronize(device)
    _core._raise_deferred_fault()  # within the capture, it would pass for a failure of that
    torch.cuda.empty_cache()  # a pool cannot take the memory that the allocator has cached
    # cuBLAS keeps its workspace, but each graph must have one that lies in its own pool.
    torch._C._cuda_clearCublasWorkspaces()
    try:
        with torch.cuda.stream(stream), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The CUDA Graph is empty")
            graph.capture_begin(pool.handle, capture_error_mode="thread_local")
            try:
                with _refusing_waits() if may_wait else contextlib.nullcontext():
                    return graph, program(list(args))
            finally:
                _end_capture(graph, pool, device)
    except torch.OutOfMemoryError:
        raise
    except RuntimeError as error:
        raise NotCapturable from error
    finally:
        stream.synchronize()
        torch._C._cuda_clearCublasWorkspaces()


def _stand_in(tensor: torch.Tensor) -> torch.Tensor:
    """Of the same layout and alignment, so that the program has a plan for it."""
    lead = tensor.data_ptr() % 256 // tensor.itemsize
    steps = zip(tensor.shape, tensor.stride(), strict=True)
    span = 1 + sum((size - 1) * stride for size, stride in steps) if tensor.numel() else 0
    return untracked_view(tensor.new_zeros(lead + span), tuple(tensor.shape), tensor.stride(), lead)


class Recording:
    def __init__(
        self,
        program: Boxed,
        args: list[Any],
        staged: list[int],
        user_outputs: int,
        pool: Pool,
        device: torch.device,
        may_wait: bool,
    ) -> None:
        """The arguments at the positions `staged` are copied in; the others must not move."""
        self.pool = pool
        self._program = program  # which owns constants
        self._device = device
        self._staged = {i: _stand_in(args[i]) for i in staged}
        given = [self._staged.get(i, each) for i, each in enumerate(args)]
        self._graph, results = _capture(program, given, pool, device.index, may_wait)
        self._copied: list[torch.Tensor] = []
        # How a replay makes each result that is no argument. A layout is sizes, strides and offset.
        self._constants: list[Any] = []
        self._views_of_args: list[tuple[Any, ...]] = []  # a position and a layout
        self._views_of_copies: list[tuple[Any, ...]] = []  # a position, a type and a layout
        self._lent_views: list[tuple[Any, ...]] = []  # a tensor and a layout
        # The results are dropped, so that later recordings may take their memory too.
        self._order = self._describe(given, results, user_outputs)
        self._loan = _Loan(self._lent_views, owner=(self._graph, program))

    def _memory_of(self, result: torch.Tensor) -> torch.Tensor:
        """All of its storage, as a tensor of words that does not own it."""
        owned = result.untyped_storage()
        count = -(-owned.nbytes() // _WORD.itemsize)
        storage = torch._C._construct_storage_from_data_pointer(
            owned.data_ptr(), self._device, count * _WORD.itemsize
        )
        return empty_on_gpu((0,), (1,), _WORD).set_(storage, 0, (count,), (1,))

    def _describe(self, args: list[Any], results: list[Any], user_outputs: int) -> list[int]:
        """Gives each result's place among the arguments and all that a replay makes."""
        tensors = {i: x for i, x in enumerate(args) if isinstance(x, torch.Tensor)}
        owners = {x.untyped_storage()._cdata: i for i, x in tensors.items()}
        copies: dict[int, int] = {}
        lent: dict[int, torch.Tensor] = {}

        def recipe_of(result: Any, is_users: bool) -> tuple[list[Any], Any]:
            if not isinstance(result, torch.Tensor):
                return self._constants, result
            if result.device != self._device or result.is_conj() or result.is_neg():
                raise NotCapturable
            storage, offset = result.untyped_storage()._cdata, result.storage_offset()
            axes = tuple(result.shape), result.stride()
            if (i := owners.get(storage)) is not None:
                if args[i].dtype != result.dtype:
                    raise NotCapturable
                return self._views_of_args, (i, (*axes, offset - args[i].storage_offset()))
            if is_users:
                if storage not in copies:
                    copies[storage] = len(self._copied)
                    self._copied.append(self._memory_of(result))
                return self._views_of_copies, (copies[storage], result.dtype, (*axes, offset))
            if storage not in lent:
                lent[storage] = self._memory_of(result)
            return self._lent_views, (lent[storage].view(result.dtype), *axes, offset)

        keys = [(id(x), i < user_outputs) for i, x in enumerate(results)]
        places = {(id(x), each): (args, i) for i, x in tensors.items() for each in (False, True)}
        for key, result in zip(keys, results, strict=True):
            if key not in places:
                group, recipe = recipe_of(result, is_users=key[1])
                places[key] = group, len(group)
                group.append(recipe)
        groups = args, self._constants, self._views_of_args, self._views_of_copies, self._lent_views
        starts = dict(zip(map(id, groups), accumulate(map(len, groups), initial=0), strict=False))
        return [starts[id(group)] + i for group, i in map(places.__getitem__, keys)]

    def replay(self, args: list[Any]) -> list[Any]:
        for position, buffer in self._staged.items():
            copy_elements(buffer, args[position], is_checked=False)
        self._graph.replay()
        copies = [empty_on_gpu((each.numel(),), (1,), _WORD) for each in self._copied]
        if len(copies) > 1:
            torch._foreach_copy_(copies, self._copied)
        elif copies:
            copies[0].copy_(self._copied[0])
        self.pool.loan = self._loan
        values = [
            *args,
            *self._constants,
            *[untracked_view(args[i], *layout) for i, layout in self._views_of_args],
            *[
                untracked_view(copies[i].view(dtype), *layout)
                for i, dtype, layout in self._views_of_copies
            ],
            *self._loan.tensors,
        ]
        return [values[i] for i in self._order]
