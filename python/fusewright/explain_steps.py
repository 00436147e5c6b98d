"""Each step of a plan in the user's terms: its operators, its source lines and its floor."""

import bisect
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import fx
from torch.fx.node import map_arg

import fusewright as fw
from fusewright.backend.chains import HALVES
from fusewright.backend.fakes import arguments_of, fake_of, hint_of, is_plain, tensors_in
from fusewright.backend.lowerings import is_alias
from fusewright.backend.translator import Translator

_LIBRARIES = tuple(f"{each.__path__[0]}/" for each in (torch, fw))
_MOST_SHOWN = 4
_PRODUCTS = ("mm", "addmm", "bmm", "baddbmm", "wide_product")


@dataclass(frozen=True)
class StepReport:
    scheduler: str  # empty for a call to ATen
    why_aten: str
    operators: list[str]
    sources: list[str]  # "model.py:12 in layers.0.mlp", or either part
    size_bytes: int  # that it must read and write
    floor_us: float  # for those bytes, or for its products on tensor cores
    estimated_us: float | None
    measured_us: float | None

    def work(self) -> str:
        names = ", ".join(self.operators[:_MOST_SHOWN])
        names += ", ..." if self.operators[_MOST_SHOWN:] else ""
        return f"{names} (ATen: {self.why_aten})" if self.why_aten else names or self.scheduler


def _source_of(node: fx.Node) -> tuple[str, str]:
    """The innermost line outside PyTorch, and the innermost module."""
    frames = re.findall(r'File "(.*)", line (\d+)', node.meta.get("stack_trace") or "")
    own = [f"{Path(file).name}:{line}" for file, line in frames if not file.startswith(_LIBRARIES)]
    stack = node.meta.get("nn_module_stack") or node.meta.get("fwd_nn_module_stack") or {}
    path = next((path for path, _ in reversed(stack.values())), "")
    names = re.findall(r"\['([^']*)'\]|\.([^.\[]+)|\[(\d+)\]", path)[1:]
    module = ".".join(
        name
        for each in names
        if (name := "".join(each)) not in ("_modules", "__closure__", "cell_contents")
    )
    return own[-1] if own else "", module


def _sources_of(nodes: list[fx.Node]) -> list[str]:
    """The first and the last."""
    known = [each for each in map(_source_of, nodes) if any(each)]
    texts = [
        f"{line} in {module}" if line and module else line or f"module {module}"
        for line, module in known[:1] + known[-1:]
    ]
    return list(dict.fromkeys(texts))


def _multiply_adds(node: fx.Node) -> int:
    """On tensor cores. PyTorch's own counter knows neither groups nor causal masks."""
    if not isinstance(node.target, torch._ops.OpOverload):
        return 0
    name = node.target._opname
    given: Any = map_arg(arguments_of(node), fake_of)
    operands = tensors_in(list(given.values()))
    if not operands or operands[0].dtype not in HALVES:
        return 0
    if name in _PRODUCTS:
        return hint_of(fake_of(node).numel() * operands[-1].shape[-2])
    if name in ("convolution", "convolution_backward"):
        result = given.get("grad_output", fake_of(node))
        places = given["input"] if given["transposed"] else result
        passes = sum(given.get("output_mask", [True])[:2])
        return hint_of(passes * places.numel() * math.prod(given["weight"].shape[1:]))
    if name.startswith("_scaled_dot_product") and "value" in given:
        query, value = given["query"], given["value"]
        rows, keys = hint_of(query.shape[-2]), hint_of(value.shape[-2])
        seen = min(rows, keys) / 2 if given.get("is_causal") else keys
        passes = 2 if "backward" in name else 1
        depths = query.shape[-1] + value.shape[-1]
        return int(hint_of(passes * math.prod(query.shape[:-1]) * depths) * seen)
    return 0


def _bytes_of_call(node: fx.Node) -> int:
    """A plan counts only the tensors that it holds. An expanded one counts as its storage."""
    return sum(
        min(hint_of(each.numel()) * each.itemsize, hint_of(each.untyped_storage().nbytes()))
        for each in tensors_in([fake_of(x) for x in (node, *node.all_input_nodes)])
        if is_plain(each)
    )


def _accounts(
    plan: fw.ExecutionPlan | None, translator: Translator
) -> Iterator[tuple[str, list[fx.Node], int, float | None]]:
    """Each step's scheduler, nodes, bytes and estimate. With no plan, Python makes the calls."""
    if plan is None:
        yield from (("", [node], _bytes_of_call(node), None) for node in translator.why_aten)
        return
    ends = [end for end, _ in translator.origins]
    for scheduler, tensors, size, estimate in plan._accounts:
        places = sorted({bisect.bisect_right(ends, each) for each in tensors} - {len(ends)})
        nodes = [translator.origins[each][1] for each in places]
        calls = [each for each in nodes if each.op == "call_function" and not is_alias(each)]
        if not scheduler:
            sizes = (_bytes_of_call(each) for each in calls if each in translator.why_aten)
            size = max([size, *sizes])
        yield scheduler, calls or nodes, size, estimate


def steps_of(
    plan: fw.ExecutionPlan | None,
    translator: Translator,
    target: fw.Target,
    measured: Sequence[float],
) -> list[StepReport]:
    steps, counted = [], set[fx.Node]()
    for number, (scheduler, nodes, size, estimate) in enumerate(_accounts(plan, translator)):
        names = [getattr(each.target, "__name__", each.op).split(".")[0] for each in nodes]
        reasons = [translator.why_aten[each] for each in nodes if each in translator.why_aten]
        # A product in parts counts in the step that has its terms, not in that which adds them.
        products = sum(_multiply_adds(each) for each in nodes if each not in counted)
        counted.update(nodes)
        steps.append(
            StepReport(
                scheduler,
                "" if scheduler else next(iter(reasons), "it is not generated"),
                list(dict.fromkeys(names)),
                _sources_of(nodes),
                size,
                max(
                    size / target.bytes_per_microsecond,
                    products / target._multiply_adds_per_microsecond,
                ),
                estimate,
                measured[number] if measured else None,
            )
        )
    return steps
