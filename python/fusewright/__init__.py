"""A fusion compiler for NVIDIA GPUs.

`torch.compile(model, backend="fusewright")` needs no import. This package is for looking at what
that does, with `explain`, and for defining and scheduling fusions yourself.
"""

import atexit as _atexit
import importlib as _importlib
import typing as _typing

from fusewright import _core, _nvrtc
from fusewright._core import *  # noqa: F403

if _typing.TYPE_CHECKING:
    from fusewright.explainer import explain as explain
    from fusewright.profiler import profile as profile
    from fusewright.saving import SavedProgram as SavedProgram
    from fusewright.saving import load as load
    from fusewright.saving import save as save
else:

    def __getattr__(name: str) -> object:
        # On demand, since they import PyTorch or its compiler, which takes seconds.
        homes = {"explain": "explainer", "profile": "profiler"}
        homes |= dict.fromkeys(("SavedProgram", "load", "save"), "saving")
        if name in homes:
            return getattr(_importlib.import_module(f"fusewright.{homes[name]}"), name)
        raise AttributeError(f"module 'fusewright' has no attribute {name!r}")


for _folder in _nvrtc.wheel_folders():
    _core._add_nvrtc_folder(str(_folder))

# A bad index in the program's last call has no later call to report it.
_atexit.register(_core._raise_deferred_fault)
