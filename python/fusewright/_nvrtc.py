"""Finds NVRTC in the NVIDIA wheels that PyTorch depends on."""

import importlib.util
from pathlib import Path

# Within the `nvidia` namespace package: CUDA 13's layout, then CUDA 12's.
_LAYOUTS = ("cu13/lib", "cuda_nvrtc/lib")


def wheel_folders() -> list[Path]:
    """The folders that hold the library. It suits the driver, if PyTorch does."""
    package = importlib.util.find_spec("nvidia")
    roots = (package and package.submodule_search_locations) or []
    folders = (Path(root, layout) for root in roots for layout in _LAYOUTS)
    return [folder for folder in folders if any(folder.glob("libnvrtc.so*"))]
