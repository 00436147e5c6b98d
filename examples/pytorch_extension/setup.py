"""Builds rms_norm.cpp against the Fusewright that `cmake --install` put in $FUSEWRIGHT_PREFIX.

    FUSEWRIGHT_PREFIX=/usr/local python setup.py build_ext --build-lib out

Then `torch.ops.load_library("out/rms_norm.so")` registers the operator.
"""

import os
from pathlib import Path

import torch
from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CppExtension

prefix = Path(os.environ.get("FUSEWRIGHT_PREFIX", "/usr/local")).resolve()
library = next(prefix.glob("lib*/**/libfusewright.so"), None)
if library is None:
    raise SystemExit(f"Fusewright is not installed in {prefix}; set FUSEWRIGHT_PREFIX")

setup(
    name="rms_norm",
    ext_modules=[
        CppExtension(
            "rms_norm",
            ["rms_norm.cpp"],
            include_dirs=[str(prefix / "include")],
            library_dirs=[str(library.parent)],
            runtime_library_dirs=[str(library.parent)],
            libraries=["fusewright", *(["torch_cuda"] if torch.version.cuda else [])],
            define_macros=[("USE_CUDA", None)] if torch.version.cuda else [],
            # The kernels are made at run time, so little here gains from the optimizer.
            extra_compile_args=["-std=c++20", "-O1", "-g0"],
        )
    ],
    cmdclass={"build_ext": BuildExtension.with_options(no_python_abi_suffix=True)},
)
