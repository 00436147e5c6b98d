"""Turns a run of assignments to neighbouring slices, such as `states[t] = h`, into one `cat`.

Tracing makes each of them a new copy of the whole buffer.
"""

from typing import NamedTuple

import torch
from torch import fx

from .editing import Editor
from .fakes import all_equal, arguments_of, dense_order, fake_of, is_empty, is_plain
from .lowerings import VIEWS
from .offsets import SCATTERS, exposed_offsets

aten = torch.ops.aten

_ASSIGNMENTS = (aten.select_scatter.default, aten.slice_scatter.default)
_FEWEST = 3


class _Assignment(NamedTuple):
    start: int
    end: int
    axis: int
    node: fx.Node


def _assignment_of(node: fx.Node) -> _Assignment | None:
    if node.target not in _ASSIGNMENTS or not is_plain(fake_of(node)) or is_empty(fake_of(node)):
        return None
    args = arguments_of(node)
    axis = args.get("dim", 0) % fake_of(node).dim()
    size = fake_of(node).shape[axis]
    bounds = [args.get(name) for name in ("index", "start", "end")]
    if args.get("step", 1) != 1 or not all(isinstance(x, int | None) for x in (size, *bounds)):
        return None
    index, start, end = bounds
    span = range(size)[start:end] if index is None else range(index % size, index % size + 1)
    return _Assignment(span.start, span.stop, axis, node) if span else None


def _is_dense(fake: torch.Tensor) -> bool:
    is_whole = all_equal([fake.storage_offset()], [0])
    return is_whole and dense_order(fake.shape, fake.stride()) is not None


def _value_of(each: _Assignment) -> fx.Node:
    """What was assigned, with no reference to the buffer, from which tracing takes its shape."""
    value = each.node.args[1]
    assert isinstance(value, fx.Node)
    new = Editor(each.node)
    if value.target is aten.copy.default:
        shape, source = fake_of(value).shape, value.args[1]
        assert isinstance(source, fx.Node)
        fits = fake_of(source).device == fake_of(value).device and fake_of(source).dim() <= len(
            shape
        )
        if fits and all(isinstance(size, int) for size in shape):
            value = new(aten.expand.default, source, list(shape))
        elif fits and all_equal(fake_of(source).shape, shape):
            value = source
    return new.cast(value, fake_of(each.node).dtype)


def _run_ending_at(node: fx.Node) -> list[_Assignment]:
    """The first first. Their slices are apart, in a buffer that is no part of an input."""
    run: list[_Assignment] = []
    while (each := _assignment_of(node)) is not None and all(
        each.axis == later.axis and (each.end <= later.start or later.end <= each.start)
        for later in run
    ):
        run.insert(0, each)
        node = node.all_input_nodes[0]
    while node.target in SCATTERS or node.target in VIEWS:
        node = node.all_input_nodes[0]
    return [] if node.op == "placeholder" else run


def _forward_reads(run: list[_Assignment], values: list[fx.Node], exposed: set[fx.Node]) -> None:
    """`states[t - 1]` is then the value that was assigned, and not a part of the buffer."""
    assigned: dict[tuple[int, int], fx.Node] = {}
    for each, value in zip(run[:-1], values, strict=False):
        if each.node.target is aten.select_scatter.default:
            assigned[each.axis, each.start] = value
        for read in list(each.node.users):
            is_private = read not in exposed and all(user.op != "output" for user in read.users)
            if read.target is aten.select.int and is_private and fake_of(read).is_contiguous():
                source = assigned.get(read.args[1:])  # type: ignore[arg-type]
                if source is not None and fake_of(source).is_contiguous():
                    read.replace_all_uses_with(source)


def _join(run: list[_Assignment], values: list[fx.Node]) -> None:
    before, last, axis = run[0].node.all_input_nodes[0], run[-1].node, run[0].axis
    new = Editor(last)
    pieces, end = [], 0
    for each, value in sorted(zip(run, values, strict=True), key=lambda pair: pair[0].start):
        if end < each.start:
            pieces.append(new(aten.slice.Tensor, before, axis, end, each.start))
        is_select = each.node.target is aten.select_scatter.default
        pieces.append(new(aten.unsqueeze.default, value, axis) if is_select else value)
        end = each.end
    if end < fake_of(last).shape[axis]:
        pieces.append(new(aten.slice.Tensor, before, axis, end))
    new.replace_with(new(aten.cat.default, pieces, axis))


def join_assignments(graph: fx.Graph) -> None:
    exposed = exposed_offsets(graph)
    joined: set[fx.Node] = set()
    for node in reversed(list(graph.nodes)):
        run = [] if node in joined or node in exposed else _run_ending_at(node)
        if len(run) < _FEWEST or not _is_dense(fake_of(node)):
            continue
        joined.update(each.node for each in run)
        values = list(map(_value_of, run))
        _forward_reads(run, values, exposed)
        _join(run, values)
    for node in reversed(list(graph.nodes)) if joined else []:
        if not node.users and (node.target in SCATTERS or node.target in VIEWS):
            graph.erase_node(node)
