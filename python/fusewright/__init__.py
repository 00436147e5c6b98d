"""A fusion compiler for NVIDIA GPUs.

`torch.compile(model, backend="fusewright")` needs no import. This package is for looking at what
that does, with `explain`, and for defining and scheduling fusions yourself.
"""

import atexit as _atexit
import typing as _typing

from fusewright import _core, _nvrtc
from fusewright._core import *  # noqa: F403

if _typing.TYPE_CHECKING:
    from fusewright.explainer import explain as explain
    from fusewright.saving import SavedProgram as SavedProgram
    from fusewright.saving import load as load
    from fusewright.saving import save as save
else:

    def __getattr__(name: str) -> object:
        # On demand, since it imports PyTorch's compiler, which takes seconds.
        if name == "explain":
            from fusewright.explainer import explain

            return explain
        if name in ("SavedProgram", "load", "save"):
            from fusewright import saving

            return getattr(saving, name)
        raise AttributeError(f"module 'fusewright' has no attribute {name!r}")


for _folder in _nvrtc.wheel_folders():
    _core._add_nvrtc_folder(str(_folder))

# A bad index in the program's last call has no later call to report it.
_atexit.register(_core._raise_deferred_fault)
