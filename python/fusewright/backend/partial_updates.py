"""Makes an update of part of an input write that part alone.

A functional graph builds the input's whole new value, and ends in a `copy_` of it. Here each node
on the way is found to equal some view of the input after some number of writes, and is replaced
with that view.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import fx
from torch._dispatch.python import enable_python_dispatcher

from .editing import Editor
from .fakes import all_equal, fake_of, may_overlap, mutates, storages_of, tensors_in
from .lowerings import is_alias, readers_of
from .lowerings.registry import functional_overloads
from .lowerings.scatters import is_scatter

aten = torch.ops.aten

# Each with the view that it replaces.
_SCATTERS = {
    aten.slice_scatter.default: aten.slice.Tensor,
    aten.select_scatter.default: aten.select.int,
    aten.diagonal_scatter.default: aten.diagonal.default,
}
_BY_INDEX = """
    index_add index_copy index_fill index_put index_reduce masked_scatter put scatter scatter_add
    scatter_reduce
"""
_IN_PLACE = {
    op: getattr(getattr(aten, f"{name}_"), op._overloadname)
    for name in _BY_INDEX.split()
    for op in functional_overloads(getattr(aten, name))
    if op._overloadname in getattr(aten, f"{name}_").overloads()
}
_SIZE_QUERIES = (aten.sym_size.int, aten.sym_stride.int, aten.sym_numel.default)


def window(whole: torch.Tensor) -> torch.Tensor:
    """Stands in a graph for a view of an input, which kernels take as an input of its own."""
    raise NotImplementedError


class _WholeRewrite(Exception):
    """The update stays as it was traced."""


def _is_same(a: Any, b: Any) -> bool:
    def layout(fake: torch.Tensor) -> list[Any]:
        steps = zip(fake.shape, fake.stride(), strict=True)
        strides = [0 if all_equal([size], [1]) else stride for size, stride in steps]
        return [*fake.shape, *strides, fake.storage_offset()]

    are_tensors = isinstance(a, torch.Tensor) and isinstance(b, torch.Tensor)
    return are_tensors and all_equal(layout(a), layout(b))


@dataclass(frozen=True)
class _View:
    """Of the input, as the last of a chain that starts there."""

    fake: Any
    source: "_View | None" = None
    target: Any = None
    args: tuple[Any, ...] = ()
    kwargs: dict[str, Any] = field(default_factory=dict)

    def chain(self) -> list["_View"]:
        views = [self]
        while (source := views[-1].source) is not None:
            views.append(source)
        return views[::-1]

    def find(self, fake: Any) -> "_View | None":
        """The first of its chain with that layout, within which this one then lies."""
        return next((view for view in self.chain() if _is_same(view.fake, fake)), None)

    def then(self, target: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> "_View":
        if target is aten.as_strided.default:
            raise _WholeRewrite
        try:
            with tensors_in(self.fake)[0].fake_mode, enable_python_dispatcher():  # type: ignore[attr-defined]
                fake = target(self.fake, *fx.map_arg(args, fake_of), **fx.map_arg(kwargs, fake_of))
        except (RuntimeError, ValueError) as error:  # the traced copy had other strides
            raise _WholeRewrite from error
        return self.find(fake) or _View(fake, self, target, args, kwargs)


def _is_update(node: Any) -> bool:
    if node.target is aten.index_put.default and fake_of(node.args[2]).dim() == 0:
        # Filling by a mask reads as much as it could write, and is generated.
        return all(
            index.dtype != torch.bool for index in tensors_in(fx.map_arg(node.args[1], fake_of))
        )
    return node.target in _SCATTERS or node.target in _IN_PLACE


def _updates_leading_to(new: fx.Node) -> set[fx.Node]:
    seen, pending = set(), [new]
    while pending:
        node = pending.pop()
        if node not in seen and (is_alias(node) or _is_update(node)):
            seen.add(node)
            pending += node.all_input_nodes[: 2 if node.target in _SCATTERS else 1]
    return set(filter(_is_update, seen))


def has_partial_update(copy: fx.Node) -> bool:
    return bool(_updates_leading_to(copy.all_input_nodes[-1]))


class _Update:
    """Of one input. Version n is what it holds after n writes."""

    def __init__(self, copy: fx.Node, is_ours: Callable[[Any], bool]) -> None:
        self._copy = copy
        self._given, new = copy.all_input_nodes[0], copy.all_input_nodes[-1]
        self._whole = _View(fake_of(self._given))
        self._position = {node: i for i, node in enumerate(copy.graph.nodes)}
        self._equals: dict[fx.Node, tuple[int, _View]] = {self._given: (0, self._whole)}
        self._writes: dict[fx.Node, _View] = {}
        updates = _updates_leading_to(new)
        for node in copy.graph.nodes:
            base = node.args[0] if node.op == "call_function" and node.args else None
            if isinstance(base, fx.Node) and base in self._equals:
                self._follow(node, *self._equals[base], is_update=node in updates)
        version, view = self._equals.get(new, (0, None))
        views = [*self._writes.values(), *(view for _, view in self._equals.values())]
        if (
            not self._writes
            or version != len(self._writes)
            or view is not self._whole
            or not all(map(is_ours, tensors_in([each.fake for each in views])))
        ):
            raise _WholeRewrite
        self._reads = self._find_reads()

    def _follow(self, node: fx.Node, version: int, view: _View, is_update: bool) -> None:
        if is_alias(node):
            self._equals[node] = version, view.then(node.target, node.args[1:], dict(node.kwargs))
            return
        if node.target is aten.copy.default and node.args[1] in self._equals:
            # `x[i] += y` ends by assigning the view to itself.
            source = self._equals[node.args[1]]  # type: ignore[index]
            if _is_same(source[1].fake, view.fake):
                self._equals[node] = source
        if not is_update:
            return
        written = view
        if node.target in _SCATTERS:
            written = view.then(_SCATTERS[node.target], node.args[2:], dict(node.kwargs))
        if not self._puts_back(node, version, written):
            is_whole = node.target in _SCATTERS and written is self._whole
            if version != len(self._writes) or is_whole or may_overlap(written.fake):
                raise _WholeRewrite
            self._writes[node] = written
        self._equals[node] = len(self._writes), view

    def _puts_back(self, scatter: fx.Node, version: int, written: _View) -> bool:
        """Whether it only carries the writes to a view over to that view's source."""
        if scatter.target not in _SCATTERS or scatter.args[1] not in self._equals:
            return False
        newer, source = self._equals[scatter.args[1]]  # type: ignore[index]
        return (
            newer == len(self._writes)
            and _is_same(source.fake, written.fake)
            and all(each.find(written.fake) for each in list(self._writes.values())[version:])
        )

    def _find_reads(self) -> list[tuple[fx.Node, fx.Node]]:
        """Each reader, and what it reads."""
        reads = []
        for node, (version, _) in self._equals.items():
            for user in node.users:
                if user in self._equals:
                    is_read = user in self._writes and node in _nodes_in(
                        (user.args[1:], user.kwargs)
                    )
                elif user.op == "output":
                    # A view of the input itself shows the new values, as its caller expects.
                    if version > 0:
                        raise _WholeRewrite
                    is_read = False
                elif user is not self._copy and storages_of(user) & storages_of(node):
                    raise _WholeRewrite
                else:
                    is_read = user is not self._copy
                if is_read:
                    reads.append((user, node))
        return reads

    def is_one_window(self) -> bool:
        """Whether it assigns to one view, and reads no more than that view's old values."""
        (write, written), *others = self._writes.items()
        places = [
            self._equals[node] for user, node in self._reads if user.target not in _SIZE_QUERIES
        ]
        return (
            not others
            and write.target in _SCATTERS
            and all(version == 0 and view.find(written.fake) for version, view in places)
        )

    def only_scatters(self) -> bool:
        """Whether kernels can make all of its writes in place."""
        return all(view is self._whole and is_scatter(x) for x, view in self._writes.items())

    def assign_to_window(self) -> fx.Node:
        """Gives the new `copy_`, which a kernel can make."""
        ((write, written),) = self._writes.items()
        graph = write.graph
        with graph.inserting_after(graph.find_nodes(op="placeholder")[-1]):
            start = graph.call_function(window, (self._given,))
        start.meta["val"] = written.fake
        for user, node in self._reads:
            view = self._equals[node][1]
            first = view.find(written.fake)
            origin = (start, first) if first else (self._given, self._whole)
            user.replace_input_with(node, self._made(view, *origin, ahead_of=user))
        with graph.inserting_before(self._copy):
            copy = graph.call_function(aten.copy_.default, (start, write.args[1]))
        copy.meta["val"] = written.fake
        self._erase()
        return copy

    def write_in_place(self) -> list[fx.Node]:
        """Gives the in-place operations, each of which stands for the input's next version."""
        writes = list(self._writes)
        # What is read during or after the next write is copied before it.
        late = {
            (user, node)
            for user, node in self._reads
            if (version := self._equals[node][0]) < len(writes)
            and self._position[user] >= self._position[writes[version]]
            and user.target not in _SIZE_QUERIES
        }
        if any(self._position[x] > self._position[writes[self._equals[x][0]]] for _, x in late):
            raise _WholeRewrite
        versions = [self._given]
        made: dict[fx.Node, fx.Node] = {}
        for write, written in self._writes.items():
            for node in {node for _, node in late if self._equals[node][0] == len(versions) - 1}:
                old = self._made(self._equals[node][1], versions[-1], self._whole, write)
                made[node] = Editor(write)(aten.clone.default, old)
            for user, node in late:
                if user is write:
                    user.replace_input_with(node, made[node])
            versions.append(self._in_place(write, written, versions[-1]))
        for user, node in self._reads:
            if (user, node) not in late:
                version, view = self._equals[node]
                user.replace_input_with(
                    node, self._made(view, versions[version], self._whole, user)
                )
            elif user not in self._writes:
                user.replace_input_with(node, made[node])
        self._erase()
        return versions[1:]

    def _in_place(self, write: fx.Node, written: _View, version: fx.Node) -> fx.Node:
        target = self._made(written, version, self._whole, write)
        op, args, kwargs = _IN_PLACE.get(write.target), write.args[1:], write.kwargs
        if op is None:
            op, args, kwargs = aten.copy_.default, (_assigned(args[0]),), {}
        with write.graph.inserting_before(write):
            node = write.graph.call_function(op, (target, *args), kwargs)
        node.meta["val"] = self._whole.fake
        return node

    def _made(self, view: _View, node: fx.Node, first: _View, ahead_of: fx.Node) -> fx.Node:
        """`view`, if `node` stands for `first` of its chain."""
        chain = view.chain()
        for step in chain[len(first.chain()) :]:
            with node.graph.inserting_before(ahead_of):
                node = node.graph.call_function(step.target, (node, *step.args), step.kwargs)
            node.meta["val"] = step.fake
        return node

    def _erase(self) -> None:
        graph = self._copy.graph
        self._copy.replace_all_uses_with(self._given)
        graph.erase_node(self._copy)
        for node in reversed(self._equals):
            if not node.users and node is not self._given:
                graph.erase_node(node)


def _assigned(source: Any) -> Any:
    """Tracing copies what is assigned into the view's layout, gaps included."""
    if source.target is not aten.copy.default or len(source.users) > 1:
        return source
    root = value = source.args[1]
    while is_alias(root):
        root = root.args[0]
    may_change = root.target in (window, aten.copy.default) or _is_update(root)
    may_change |= any(map(mutates, [root, *readers_of(root)]))
    if not may_change and fake_of(value).device == fake_of(source).device:
        return value
    with fake_of(source).fake_mode:
        source.meta["val"] = torch.empty_like(fake_of(source))
    return source


def _nodes_in(tree: Any) -> list[fx.Node]:
    nodes: list[fx.Node] = []
    fx.map_arg(tree, nodes.append)
    return nodes


def write_parts_alone(
    copies: set[fx.Node], is_ours: Callable[[Any], bool], may_call_aten: bool
) -> set[fx.Node]:
    """Replaces some of `copies`. Gives the in-place operations that it adds."""
    in_place: set[fx.Node] = set()
    for copy in sorted(filter(has_partial_update, copies)):
        try:
            update = _Update(copy, is_ours)
            if update.is_one_window():
                copies.add(update.assign_to_window())
            elif may_call_aten or update.only_scatters():
                in_place.update(update.write_in_place())
            else:
                continue
        except _WholeRewrite:
            continue
        copies.remove(copy)
    return in_place
