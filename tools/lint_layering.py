"""Which files of csrc may include which."""

from lint_includes import names_in

# Each folder may include only itself and those before it.
LAYERS = [
    "base",
    "machine",
    "symbolic",
    "ir",
    "ops",
    "kernel_ir",
    "device_lower",
    "codegen",
    "report",
    "simulator",
    "plan",
    "scheduler",
    "runtime",
    "saved",
]

# A subfolder is private to its layer, which keeps the planner's analyses from the simulator that
# judges them. With each, the subfolders beside it that it may include.
SUBFOLDERS = {
    "device_lower/analysis": [],
    "device_lower/front": [],
    "device_lower/pass": ["device_lower/analysis"],
    "scheduler/stage": [],
    "scheduler/emit": ["scheduler/stage"],
    "scheduler/recurrence": ["scheduler/stage", "scheduler/emit"],
    "scheduler/chain": ["scheduler/stage", "scheduler/emit"],
    "scheduler/strategy": [
        "scheduler/stage",
        "scheduler/emit",
        "scheduler/recurrence",
        "scheduler/chain",
    ],
    "scheduler/partition": ["scheduler/stage", "scheduler/chain"],
}

PUBLIC_HEADER = "fusewright.h"
OPTIONAL_HEADERS = ["fusewright_gtest.h", "fusewright_nvfuser.h"]
# They forward to headers that moved after a release, and are for users alone.
FORWARDING_HEADERS = ["base/target.h"]
CUDA_HEADERS = ("cuda", "nvrtc")


def _may_include(source, header):
    """Both are relative to csrc."""
    layer, theirs = source.parts[0], header.parts[0]
    if theirs not in LAYERS[: LAYERS.index(layer) + 1] or header.as_posix() in FORWARDING_HEADERS:
        return False
    folder, subfolder = source.parent.as_posix(), header.parent.as_posix()
    if subfolder in (theirs, folder):
        return True
    return layer == theirs and (folder == layer or subfolder in SUBFOLDERS[folder])


def _problems_of(includes, path, csrc):
    source = path.relative_to(csrc)
    folder = source.parent.as_posix()
    if folder not in [*LAYERS, *SUBFOLDERS]:
        yield f"{path}: its folder has no place in tools/lint_layering.py"
        return
    for header in includes.of(path):
        if not header.is_relative_to(csrc) or not _may_include(source, header.relative_to(csrc)):
            yield f"{path}: {folder} must not include {header}"
    for name in names_in(path):
        if folder != "runtime" and name.startswith(CUDA_HEADERS):
            yield f"{path}: only runtime may include {name}"


def layering_problems(includes, files):
    """A line for each, in `files` or in the public headers."""
    csrc = includes.root / "csrc"
    exempt = [csrc / name for name in [PUBLIC_HEADER, *OPTIONAL_HEADERS, *FORWARDING_HEADERS]]
    for path in files:
        if path.is_relative_to(csrc) and path not in exempt:
            yield from _problems_of(includes, path, csrc)
    in_a_tier = {csrc / PUBLIC_HEADER, *includes.of(csrc / PUBLIC_HEADER)}
    for path in includes.reached_from(csrc / PUBLIC_HEADER):
        if path.suffix == ".h" and path not in in_a_tier:
            yield f"{path}: it is public, so list it in one of the tiers of {PUBLIC_HEADER}"
        for name in names_in(path):
            if name.startswith(("absl/", *CUDA_HEADERS)):
                yield f"{path}: a public header must not include {name}"
