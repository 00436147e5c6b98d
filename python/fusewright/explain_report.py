"""What `fusewright.explain` gives: a report for a terminal, a notebook or a file."""

import html
import os
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import fusewright as fw
from fusewright.explain_steps import StepReport

_STYLE = """
.fusewright { font: 14px system-ui, sans-serif; }
.fusewright table { border-collapse: collapse; margin: 0.5em 0; }
.fusewright :is(th, td) { border-bottom: 1px solid #8884; padding: 0.2em 0.8em; text-align: left; }
.fusewright summary { cursor: pointer; margin: 0.3em 0; }
.fusewright pre { overflow-x: auto; }
.fusewright iframe { border: 1px solid #8884; height: 75vh; width: 100%; }
"""
_COLUMNS = ("step", "scheduler", "grid", "block", "shared bytes", "barriers")


@dataclass(frozen=True)
class KernelReport:
    source: str  # CUDA
    scheduler: str
    shared_bytes: int
    barriers: int
    grid: tuple[int, int, int]
    block: tuple[int, int, int]
    plan: fw.MemoryPlan

    def __repr__(self) -> str:
        return f"<kernel: {self.scheduler}, {self.shared_bytes} shared bytes>"


class GraphReport:
    """One graph, which is one plan. A graph break or a backward pass makes another."""

    def __init__(
        self,
        kind: str,
        plan: fw.ExecutionPlan | None,
        fallback_ops: list[str],
        steps: Sequence[StepReport] = (),
    ) -> None:
        self.steps = list(steps)
        self.kind = kind  # "inference", "forward" or "backward"
        self.fallback_ops = fallback_ops
        # Every step in order, with the reason for each cut.
        self.explanation = plan.explanation if plan else ""
        self.arena = plan.arena if plan else None
        self.kernels: list[KernelReport] = []
        self._steps: list[int] = []  # each kernel's number in the explanation
        for number, step in enumerate(plan.steps if plan else []):
            if isinstance(step, fw.Kernel):
                memory = step.memory_plan
                figures = (memory.shared_bytes, memory.barriers, step.grid, step.block)
                self.kernels.append(KernelReport(step.source, step.scheduler, *figures, memory))
                self._steps.append(number)

    def rows(self) -> list[tuple[str, ...]]:
        def launch(extents: tuple[int, int, int]) -> str:
            return " x ".join(map(str, extents)).removesuffix(" x 1").removesuffix(" x 1")

        return [
            (
                str(number),
                k.scheduler,
                launch(k.grid),
                launch(k.block),
                str(k.shared_bytes),
                str(k.barriers),
            )
            for number, k in zip(self._steps, self.kernels, strict=True)
        ]

    def times(self) -> list[tuple[str, ...]]:
        """A table with its headings and totals, unless there is no step."""
        if not self.steps:
            return []
        is_measured = self.steps[0].measured_us is not None
        times = [each.measured_us if is_measured else each.estimated_us for each in self.steps]
        figures = [
            (us, each.floor_us, each.size_bytes / 1e6)
            for us, each in zip(times, self.steps, strict=True)
        ]
        # A call to ATen that has no estimate counts as its floor.
        totals = map(
            sum, zip(*((us or floor, floor, mb) for us, floor, mb in figures), strict=True)
        )

        def cells(numbers: Iterable[float | None]) -> list[str]:
            return ["-" if each is None else f"{each:.1f}" for each in numbers]

        heading = "measured us" if is_measured else "expected us"
        return [
            ("step", heading, "floor us", "MB", "work", "source"),
            *(
                (str(i), *cells(figures[i]), step.work(), "; ".join(step.sources))
                for i, step in enumerate(self.steps)
            ),
            ("all", *cells(totals), "", ""),
        ]

    def global_memory(self) -> str:
        assert self.arena is not None
        size, bound = self.arena.size_bytes, self.arena.lower_bound_bytes
        return (
            f"Global memory: an arena of {size:,} bytes (lower bound {bound:,}), "
            f"and {self.arena.peak_bytes:,} bytes at the peak"
        )

    def through_aten(self) -> str:
        counts = Counter(self.fallback_ops).most_common()
        names = [name if count == 1 else f"{name} ({count} times)" for name, count in counts]
        return "Through ATen: " + (", ".join(names) or "nothing")


def _aligned(table: list[tuple[str, ...]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in table]


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}" + ("" if count == 1 else "s")


class Report:
    def __init__(self, target: str, graphs: list[GraphReport]) -> None:
        self.target = target
        self.graphs = graphs
        self.kernels = [kernel for graph in graphs for kernel in graph.kernels]
        # One name for each call, such as "aten.mm.default".
        self.fallback_ops = [name for graph in graphs for name in graph.fallback_ops]

    def _title(self) -> str:
        kernels, calls = (
            _counted(len(self.kernels), "kernel"),
            _counted(len(self.fallback_ops), "call"),
        )
        return f"{kernels} for {self.target}, and {calls} to ATen"

    def __repr__(self) -> str:
        lines = [self._title()]
        for number, graph in enumerate(self.graphs):
            lines += ["", f"Graph {number} ({graph.kind})"]
            lines += _aligned([_COLUMNS, *graph.rows()] if graph.kernels else [])
            lines.append("  " + graph.through_aten())
            lines += ["  " + graph.global_memory()] if graph.arena else []
            lines += ["", *_aligned(graph.times())] if graph.steps else []
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        def row(tag: str, cells: tuple[str, ...]) -> str:
            return (
                "<tr>" + "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in cells) + "</tr>"
            )

        def table(headings: tuple[str, ...], *rows: tuple[str, ...]) -> str:
            return (
                f"<table>{row('th', headings)}{''.join(row('td', each) for each in rows)}</table>"
            )

        def folded(summary: str, content: str) -> str:
            return f"<details><summary>{html.escape(summary)}</summary>{content}</details>"

        def framed(page: str) -> str:
            """A frame keeps each page's styles and script to itself."""
            source = html.escape(page)
            return f'<iframe sandbox="allow-scripts" loading="lazy" srcdoc="{source}"></iframe>'

        parts = [f"<style>{_STYLE}</style><h2>{html.escape(self._title())}</h2>"]
        for number, graph in enumerate(self.graphs):
            parts.append(f"<h3>Graph {number} ({graph.kind})</h3>")
            rows = graph.rows()
            if graph.steps:
                parts.append(table(*graph.times()))
            if rows:
                parts.append(table(_COLUMNS, *rows))
                parts.append(
                    folded("Steps and cuts", f"<pre>{html.escape(graph.explanation)}</pre>")
                )
            parts.append(f"<p>{html.escape(graph.through_aten())}</p>")
            if graph.arena is not None:
                parts.append(folded(graph.global_memory(), framed(graph.arena.to_html())))
            for cells, kernel in zip(rows, graph.kernels, strict=True):
                page = framed(kernel.plan.to_html())
                parts.append(folded(f"Kernel {cells[0]}: memory plan and source", page))
        return '<div class="fusewright">' + "\n".join(parts) + "</div>"

    def to_html(self) -> str:
        """A self-contained page."""
        head = '<!DOCTYPE html>\n<html lang="en"><meta charset="utf-8"><title>Fusewright</title>'
        return f"{head}\n{self._repr_html_()}\n</html>\n"

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the page."""
        Path(path).write_text(self.to_html(), encoding="utf-8")
