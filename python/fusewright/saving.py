"""Programs that are compiled ahead of time, into one file."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

import fusewright as fw
from fusewright import _core

Externals = Callable[[int, list[torch.Tensor]], Sequence[torch.Tensor]]


class SavedProgram:
    """Call it with the inputs before its weights, or with all of them. Autograd sees nothing."""

    def __init__(self, program: _core._SavedProgram, path: Path, device: Any = None) -> None:
        self._program = program
        self._weights = _weights_beside(path)
        self._device = None if device is None else torch.device(device)
        self._lacks_weights = bool(program.weight_names) and self._weights.exists()

    @property
    def weight_names(self) -> list[str]:
        return self._program.weight_names

    def load_weights(self, path: str | os.PathLike[str], device: Any = "cuda") -> None:
        """From a safetensors file. Otherwise the first call loads those beside the program."""
        self._device = torch.device(device)
        self._program.load_weights(os.fspath(path), self._device)
        self._lacks_weights = False

    def __call__(self, *args: Any, externals: Externals | None = None) -> Any:
        """Gives a tensor, or a tuple if there are several. CPU tensors go to the simulator."""
        given = next((each.device for each in args if isinstance(each, torch.Tensor)), None)
        device = given or self._device or torch.device("cuda" if fw.gpu_available() else "cpu")
        if self._lacks_weights:
            self.load_weights(self._weights, device)
        outputs = self._program.run(list(args), externals, device.type == "cpu", device)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def __str__(self) -> str:
        return self._program.describe()


def _weights_beside(path: Path) -> Path:
    return path.with_suffix(".safetensors")


def load(path: str | os.PathLike[str]) -> SavedProgram:
    """The file holds GPU code, so trust it as you would a program."""
    return SavedProgram(_core._SavedProgram(os.fspath(path)), Path(path))


def save(
    program: "fw.Fusion | torch.export.ExportedProgram",
    path: str | os.PathLike[str],
    *example: Any,
    targets: Sequence[str | fw.Target] = (),
    ranges: Mapping[tuple[int, int], tuple[int, int]] | None = None,
    weights: bool = True,
    allow_handlers: bool = False,
) -> SavedProgram:
    """Compiles for `targets`, by default the current GPU. The result also runs in the simulator.

    An exported program brings its own inputs and ranges, and with `weights` its parameters and
    buffers go to a safetensors file beside it. A fusion needs `example` arguments, and may have
    `ranges` from (input, axis) to (least, most). With `allow_handlers`, it may have steps that
    only PyTorch or the caller can do.
    """
    path = Path(path)
    if path == _weights_beside(path):
        raise ValueError(f"{path} is the name for the program's weights; choose another suffix")
    chosen: list[str | fw.Target] = (
        [targets] if isinstance(targets, str | fw.Target) else list(targets)
    )
    if isinstance(program, fw.Fusion):
        limits = [(*axis, *ends) for axis, ends in (ranges or {}).items()]
        saved = _core._save(
            program, list(example), str(path), chosen, limits, [], 0, None, allow_handlers
        )
        return SavedProgram(saved, path)
    if not isinstance(program, torch.export.ExportedProgram):
        raise TypeError(
            f"save takes a Fusion or the result of torch.export.export, but got {type(program)}"
        )
    if example or ranges:
        raise TypeError("an exported program has its own inputs and ranges")

    from fusewright.exporting import ExportedFusion  # PyTorch's compiler takes seconds to import

    exported = ExportedFusion(program)
    tensors = exported.weights_on_host() if weights else {}
    saved = _core._save(
        exported.fusion,
        exported.example,
        str(path),
        chosen,
        exported.ranges,
        exported.names,
        len(exported.names) - exported.input_count,
        exported.returned,
        allow_handlers,
    )
    if tensors:
        _core._save_weights(tensors, str(_weights_beside(path)))
    return SavedProgram(saved, path)
