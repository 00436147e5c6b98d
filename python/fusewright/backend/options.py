"""What `torch.compile(options=...)` may say."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass

_TRUTH = {"true": True, "1": True, "false": False, "0": False}


@dataclass(frozen=True)
class Options:
    fallback: str = "aten"  # or "error"
    simulate: bool = False
    matmul: str = "auto"  # or "fused", or "aten"


def parse_options(given: Mapping[str, object] | None) -> Options:
    known = asdict(Options())
    given = {**known, **(given or {})}
    for name in given:
        if name not in known:
            raise ValueError(f"fusewright has no option {name!r}; it has {', '.join(known)}")
    fallback = given["fallback"]
    if fallback not in ("aten", "error"):
        raise ValueError(f"the option fallback must be 'aten' or 'error', but is {fallback!r}")
    # Values from a command line or a configuration file arrive as text.
    simulate = _TRUTH.get(str(given["simulate"]).lower())
    if simulate is None:
        raise ValueError(f"the option simulate must be True or False, but is {given['simulate']!r}")
    matmul = given["matmul"]
    if matmul not in ("auto", "fused", "aten"):
        raise ValueError(f"the option matmul must be 'auto', 'fused' or 'aten', but is {matmul!r}")
    return Options(str(fallback), simulate, str(matmul))
