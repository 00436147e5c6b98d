"""A line on the terminal while kernels compile."""

import sys


def show_progress(done: int, total: int) -> None:
    """A few kernels compile side by side, too soon to be worth a line."""
    if total < 4 or sys.stderr is None or not sys.stderr.isatty():
        return
    line = f"fusewright: compiled {done} of {total} kernels" if done < total else ""
    print(f"\r\x1b[K{line}", end="", file=sys.stderr, flush=True)
