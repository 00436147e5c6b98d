"""Checks layering, formatting, types and clang-tidy's findings. Start it through tools/lint."""

import argparse
import hashlib
import os
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from lint_includes import Includes
from lint_layering import layering_problems

ROOT = Path(__file__).resolve().parent.parent
INCLUDES = Includes(ROOT)
PACKAGE = ROOT / "python" / "fusewright"
CACHE_SECONDS = 30 * 24 * 3600


def all_files():
    folders = ["benchmarks", "csrc", "examples", "python", "tests", "tools"]
    return sorted(path for folder in folders for path in (ROOT / folder).rglob("*.*"))


def check_layering(files):
    problems = list(layering_problems(INCLUDES, files))
    for problem in problems:
        print(problem)
    return not problems


def succeeds(command, files):
    return not files or subprocess.run([*command, *files], cwd=ROOT, check=False).returncode == 0


def check_types(python, files):
    if not any(path.is_relative_to(PACKAGE) for path in files):
        return True
    cache = Path(os.environ["FUSEWRIGHT_LINT_CACHE"]) / "mypy"
    return succeeds(["mypy", f"--python-executable={python}", f"--cache-dir={cache}"], [PACKAGE])


def python_include_folders(python):
    """Those of Python, nanobind and PyTorch, which the module and the extension include."""
    if not python:
        return []
    script = "import sysconfig; print(*map(sysconfig.get_path, ['include', 'platlib']), sep='\\n')"
    headers, packages = subprocess.check_output([python, "-c", script], text=True).splitlines()
    return [headers, f"{packages}/nanobind/include", f"{packages}/torch/include"]


def compiler_flags(python):
    """Not the build's own, whose precompiled headers are GCC's and would hide missing includes."""
    cache = (ROOT / "build" / "CMakeCache.txt").read_text()
    cuda = re.findall(r"^(?:CUDA|NVRTC)_INCLUDE_DIR:\w+=(.*)$", cache, re.MULTILINE)
    return [
        "-std=c++20",
        '-DFUSEWRIGHT_CONFIGURED_NVRTC=""',
        *(f"-I{folder}" for folder in INCLUDES.folders),
        *(f"-isystem{folder}" for folder in [*cuda, *python_include_folders(python)]),
    ]


def fingerprint(source):
    """Covers what clang-tidy's verdict depends on, and not where the checkout lies."""
    settings = [ROOT / "tools" / "lint_requirements.txt", Path(__file__).resolve()]
    settings += [folder / ".clang-tidy" for folder in source.parents if folder.is_relative_to(ROOT)]
    digest = hashlib.sha256()
    for path in [*filter(Path.exists, settings), *INCLUDES.reached_from(source)]:
        digest.update(os.path.relpath(path, ROOT).encode() + b"\0" + path.read_bytes() + b"\0")
    return digest.hexdigest()


def check_tidy(sources, jobs, python):
    clean = Path(os.environ["FUSEWRIGHT_LINT_CACHE"]) / "clean"
    clean.mkdir(exist_ok=True)
    flags = compiler_flags(python)

    def check(source):
        stamp = clean / fingerprint(source)
        if not stamp.exists():
            command = ["clang-tidy", "--quiet", source, "--", *flags]
            result = subprocess.run(command, capture_output=True, text=True, check=False)
            if result.returncode != 0:
                print(result.stdout or result.stderr, end="", flush=True)
                return False
        stamp.touch()
        return True

    with ThreadPoolExecutor(jobs) as pool:
        verdicts = list(pool.map(check, sources))
    for stamp in clean.iterdir():
        if stamp.stat().st_mtime < time.time() - CACHE_SECONDS:
            stamp.unlink(missing_ok=True)
    return all(verdicts)


def main():
    parser = argparse.ArgumentParser(prog="tools/lint", description=__doc__)
    parser.add_argument("--fix", action="store_true", help="reformat the files")
    parser.add_argument("--quick", action="store_true", help="leave out clang-tidy and mypy")
    parser.add_argument("--python", help=argparse.SUPPRESS)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("files", nargs="*", type=Path, help="all of the project's by default")
    arguments = parser.parse_args()
    for path in arguments.files:
        if not path.is_file():
            parser.error(f"there is no file '{path}'")
    files = [path.resolve() for path in arguments.files] or all_files()

    def ending_in(*suffixes):
        return [path for path in files if path.suffix in suffixes]

    fix = arguments.fix
    clang_format = ["clang-format", *(["-i"] if fix else ["--dry-run", "--Werror"])]
    ruff = ["ruff", "--quiet"]
    ruff_check = [*ruff, "check", *(["--fix"] if fix else [])]
    verdicts = {
        "layering": check_layering(ending_in(".cpp", ".h", ".inc")),
        "clang-format": succeeds(clang_format, ending_in(".cpp", ".h")),
        "ruff format": succeeds([*ruff, "format", *([] if fix else ["--diff"])], ending_in(".py")),
        "ruff check": succeeds(ruff_check, ending_in(".py")),
        "clang-tidy": arguments.quick
        or check_tidy(ending_in(".cpp"), arguments.jobs, arguments.python),
        "mypy": arguments.quick or check_types(arguments.python, ending_in(".py")),
    }
    failed = [name for name, passed in verdicts.items() if not passed]
    print("lint failed: " + ", ".join(failed) if failed else "lint passed")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
