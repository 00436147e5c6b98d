"""What `torch.compile(mode=..., options=...)` may say."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass

import torch

_TRUTH = {"true": True, "1": True, "false": False, "0": False}
# No choice of ours is made by timing, so the modes differ in nothing else.
_USES_CUDA_GRAPHS = {
    "default": False,
    "lite": False,
    "reduce-overhead": True,
    "max-autotune": True,
    "max-autotune-no-cudagraphs": False,
}


@dataclass(frozen=True)
class Options:
    fallback: str = "aten"  # or "error"
    simulate: bool = False
    matmul: str = "auto"  # or "fused", or "aten"
    cuda_graphs: bool = False
    deterministic: bool = False
    chunk_bytes: int | None = None  # by default it follows from the GPU's memory

    def device_among(self, devices: Sequence[torch.device]) -> torch.device | None:
        """The one that kernels are generated for."""
        usable = [device for device in devices if device.type == "cuda"]
        usable += [device for device in devices if device.type == "cpu" and self.simulate]
        return usable[0] if usable else None


def parse_options(given: Mapping[str, object] | None, mode: str | None = None) -> Options:
    if mode is not None and mode not in _USES_CUDA_GRAPHS:
        raise ValueError(f"there is no mode {mode!r}; there are {', '.join(_USES_CUDA_GRAPHS)}")
    known = asdict(Options(cuda_graphs=_USES_CUDA_GRAPHS[mode or "default"]))
    given = {**known, **(given or {})}
    for name in given:
        if name not in known:
            raise ValueError(f"fusewright has no option {name!r}; it has {', '.join(known)}")
    fallback = given["fallback"]
    if fallback not in ("aten", "error"):
        raise ValueError(f"the option fallback must be 'aten' or 'error', but is {fallback!r}")
    matmul = given["matmul"]
    if matmul not in ("auto", "fused", "aten"):
        raise ValueError(f"the option matmul must be 'auto', 'fused' or 'aten', but is {matmul!r}")
    flags = {name: _flag(given, name) for name in ("simulate", "cuda_graphs", "deterministic")}
    chunk_bytes = given["chunk_bytes"]
    if chunk_bytes is not None and not (str(chunk_bytes).isdecimal() and int(str(chunk_bytes)) > 0):
        raise ValueError(
            f"the option chunk_bytes must be a positive integer, but is {chunk_bytes!r}"
        )
    return Options(
        fallback=str(fallback),
        matmul=str(matmul),
        chunk_bytes=None if chunk_bytes is None else int(str(chunk_bytes)),
        **flags,
    )


def _flag(given: Mapping[str, object], name: str) -> bool:
    # Values from a command line or a configuration file arrive as text.
    flag = _TRUTH.get(str(given[name]).lower())
    if flag is None:
        raise ValueError(f"the option {name} must be True or False, but is {given[name]!r}")
    return flag
