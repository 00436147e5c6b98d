"""FusionDefinition: a Fusion, and the executor that suits it."""

from collections.abc import Sequence
from typing import Any, TypeVar

import torch

import fusewright as fw
from fusewright.nvfuser.operations import Operations, strides_in_order
from fusewright.nvfuser.scalars import Integer, Number, constant
from fusewright.nvfuser.scheduling import Scheduling

_Self = TypeVar("_Self", bound="FusionDefinition")
_Contiguity = bool | Sequence[bool | None] | None


class FusionDefinition:
    """Define it within `with`, or in a subclass's `definition`.

    With a `schedule` method it is one kernel, scheduled by hand. `fusion` is the graph.
    """

    def __init__(self) -> None:
        self.fusion = fw.Fusion()
        self.ops = Operations(self.fusion)
        self.sched = Scheduling(self.fusion)
        self.executor: fw.FusionExecutorCache | fw.KernelExecutor | None = None
        self._is_closed = False
        self._is_returned: list[bool] = []

    def __enter__(self: _Self) -> _Self:
        if self._is_closed:
            raise fw.Error("this FusionDefinition has been executed; define a new one")
        self.fusion.__enter__()
        return self

    def __exit__(self, *exception: object) -> None:
        self.fusion.__exit__(*exception)

    def __str__(self) -> str:
        return str(self.fusion)

    def definition(self) -> None:
        raise fw.Error("nothing is defined: add an output within `with`, or override definition()")

    def define_tensor(
        self,
        shape: Sequence[int] = (),
        contiguity: _Contiguity = None,
        dtype: fw.DataType = fw.DataType.Float,
        is_cpu: bool = False,
        stride_order: Sequence[int] = (),
        *,
        symbolic_sizes: Sequence[int] = (),
        contiguous: _Contiguity = None,
        sizes: Sequence[int] = (),
        strides: Sequence[int] = (),
        static_sizes: bool = False,
    ) -> fw.TensorView:
        """It takes any strides, whatever is said of them: kernels are made for those of a call."""
        example = [size if static_sizes or size == 1 else -1 for size in sizes]
        tensor = fw.make_concrete_tensor(shape or symbolic_sizes or example, dtype)
        self.fusion.add_input(tensor)
        return tensor

    def from_pytorch(self, tensor: torch.Tensor, static_sizes: bool = False) -> fw.TensorView:
        dtype = fw.DataType.of(tensor.dtype)
        return self.define_tensor(sizes=tensor.shape, dtype=dtype, static_sizes=static_sizes)

    def define_scalar(
        self, value: float | fw.DataType | None = None, dtype: fw.DataType | None = None
    ) -> Number:
        """Without a value, an input."""
        if isinstance(value, fw.DataType):
            value, dtype = None, value
        if value is not None:
            return constant(value, dtype)
        scalar = fw.make_scalar(fw.DataType.Double if dtype is None else dtype)
        self.fusion.add_input(scalar)
        return scalar

    define_constant = define_scalar

    def define_vector(
        self, values: int | Sequence[Integer], dtype: fw.DataType = fw.DataType.Int64
    ) -> list[Any]:
        """For a count, an input of that many integers."""
        if isinstance(values, int):
            return [self.define_scalar(dtype=dtype) for _ in range(values)]
        return list(values)

    def add_output(
        self,
        output: fw.TensorView,
        alias_input: fw.TensorView | Sequence[int] | None = None,
        stride_order: Sequence[int] | None = None,
    ) -> None:
        """One that overwrites `alias_input` is not returned. A list there is a stride order."""
        if isinstance(alias_input, fw.TensorView):
            self.fusion.alias_output_to_input(output, alias_input)
        else:
            order = alias_input or stride_order
            self.fusion.add_output(output, strides_in_order(output.sizes, order) if order else None)
        self._is_returned.append(not isinstance(alias_input, fw.TensorView))

    def execute(
        self, inputs: Sequence[Any], *, device: torch.device | str | int | None = None
    ) -> list[torch.Tensor]:
        self._close()
        arguments = [
            each for item in inputs for each in (item if isinstance(item, list | tuple) else [item])
        ]
        if self.ops.hidden_seed is not None:
            arguments.append(int(torch.randint(2**62, ())))
        place = _device_for(arguments, device)
        arguments = [
            each.to(place) if isinstance(each, torch.Tensor) and each.dim() == 0 else each
            for each in arguments
        ]
        if self.executor is None and hasattr(self, "schedule"):
            by_hand = fw.KernelExecutor()
            by_hand.compile(self.fusion, *arguments)
            self.executor = by_hand
        elif self.executor is None:
            self.executor = fw.FusionExecutorCache(self.fusion)
        outputs = self.executor(*arguments, device=place)
        return [each for each, wanted in zip(outputs, self._is_returned, strict=True) if wanted]

    def _close(self) -> None:
        if self._is_closed:
            return
        with self:
            if not self._is_returned:
                self.definition()
            if hasattr(self, "schedule"):
                self.schedule()
        if self.ops.hidden_seed is not None:
            self.fusion.add_input(self.ops.hidden_seed)
        self._is_closed = True


def _device_for(arguments: Sequence[Any], named: torch.device | str | int | None) -> torch.device:
    """A tensor of rank 0 may stay on the CPU."""
    if named is not None:
        return torch.device(named)
    devices = [each.device for each in arguments if isinstance(each, torch.Tensor)]
    if not devices:
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    return next((each for each in devices if each.type != "cpu"), devices[0])
