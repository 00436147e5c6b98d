"""`fd.sched`."""

from collections.abc import Sequence

import fusewright as fw
from fusewright import TensorView


class Scheduling:
    def __init__(self, fusion: fw.Fusion) -> None:
        self._fusion = fusion

    def split(self, arg: TensorView, dim: int, factor: int, inner_split: bool = True) -> None:
        arg.split(dim, factor, inner_split)

    def merge(self, arg: TensorView, dim: int) -> None:
        arg.merge(dim)

    def reorder(self, arg: TensorView, old2new: dict[int, int]) -> None:
        arg.reorder(old2new)

    def rfactor(self, arg: TensorView, dims: Sequence[int]) -> TensorView:
        return arg.rfactor(dims)

    reduction_factor = rfactor

    def cache_after(self, tensor: TensorView) -> TensorView:
        return tensor.cache_after()

    def cache_before(self, tensor: TensorView) -> TensorView:
        return tensor.cache_before()

    def set_memory_type(self, tensor: TensorView, memory_type: fw.MemoryType) -> None:
        tensor.set_memory_type(memory_type)

    def set_allocation_as_loop(self, arg: TensorView) -> None:
        arg.set_allocation_domain(range(arg.n_dims), of_loops=True)

    def parallelize(self, tensor: TensorView, axis: int, parallel_type: fw.ParallelType) -> None:
        tensor.axis(axis).parallelize(parallel_type)

    def transform_like(
        self, tensor: TensorView, selected_tensors: Sequence[TensorView] = ()
    ) -> None:
        fw.transform_all_like(tensor, selected_tensors)

    def parallelize_like(
        self, tensor: TensorView, *, selected_tensors: Sequence[TensorView] = ()
    ) -> None:
        fw.parallelize_all_like(tensor, selected_tensors)

    def inline_most(self, selected_tensors: Sequence[TensorView] = ()) -> None:
        fw.inline_most(selected_tensors or self.tensors())

    def inline_at(
        self,
        tensor: TensorView,
        pos: int = -1,
        best_effort: bool = False,
        selected_tensors: Sequence[TensorView] = (),
    ) -> None:
        if selected_tensors:
            fw.inline_selected_at(selected_tensors, tensor, pos, best_effort)
        else:
            fw.inline_all_at(tensor, pos)

    def tensors(self) -> list[TensorView]:
        return self._fusion.all_tvs()

    def is_reduction(self, tensor: TensorView) -> bool:
        return any(tensor.axis(i).is_reduction for i in range(tensor.n_dims))

    def to_string(self, tensor: TensorView) -> str:
        return repr(tensor)

    def user_schedule_ir(self) -> str:
        return self._fusion.schedule_to_string()
