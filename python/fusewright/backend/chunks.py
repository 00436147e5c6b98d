"""Computes a large product, and what reduces its rows, a chunk of rows at a time.

A language model's logits are the usual case. Nothing then holds them all: the forward keeps a few
numbers for each row, and the backward computes each chunk again. If the gradient that arrives is
one number, as a mean's is, the forward computes the gradients too, while it has each chunk, and the
backward only scales them.
"""

import math
import operator
from typing import Any, NamedTuple

import torch
from torch import fx

from .editing import Editor, closure, forward_nodes
from .fakes import fake_of
from .lowerings.reductions import MEAN, NO_REDUCTION
from .rows import PRODUCTS, RESHAPES, Rows, axes_of, shape_of

aten = torch.ops.aten

_MOST_CHUNKS = 64
_ROW_MULTIPLE = 128  # a tile of a product
# Each is linear in any one operand, and the sums in all of them together.
_SCALINGS = {aten.mul.Tensor, aten.mul.Scalar, aten.mm.default}
_SUMS = {aten.add.Tensor, aten.sub.Tensor, aten.where.self, aten.scatter_add.default}
_LINEAR_IN_FIRST = RESHAPES | {
    aten.div.Tensor,
    aten.div.Scalar,
    aten.neg.default,
    aten.expand.default,
    aten.t.default,
    aten.permute.default,
    aten._softmax_backward_data.default,
    aten.sum.dim_IntList,
    aten._to_copy.default,
}


class Chunking(NamedTuple):
    threshold: float  # the bytes of the largest product that stays whole
    chunk_bytes: int

    @staticmethod
    def of(asked: int | None, device: torch.device) -> "Chunking":
        if asked is not None:
            return Chunking(asked, asked)
        if device.type != "cuda" or not torch.cuda.is_available():
            return Chunking(math.inf, 0)
        memory = torch.cuda.get_device_properties(device).total_memory
        return Chunking(memory // 8, memory // 64)


class _CannotChunk(Exception):  # noqa: N818
    pass


def _is_transposition(node: fx.Node) -> bool:
    is_permutation = node.target is aten.permute.default and node.args[1] == [1, 0]
    return is_permutation or (node.target is aten.t.default and fake_of(node).dim() == 2)


def _is_zero(node: Any) -> bool:
    if not isinstance(node, fx.Node):
        return bool(node == 0)
    is_constant = node.target is aten.scalar_tensor.default and _is_zero(node.args[0])
    return is_constant or node.target in (aten.zeros.default, aten.new_zeros.default)


def _is_linear(node: fx.Node, varies: set[fx.Node]) -> bool:
    places = [i for i, each in enumerate(node.args) if isinstance(each, fx.Node) and each in varies]
    if node.target in _SUMS:
        terms = {aten.where.self: (1, 2), aten.scatter_add.default: (0, 3)}.get(node.target, (0, 1))
        return set(places) <= set(terms) and all(
            i in places or _is_zero(node.args[i]) for i in terms
        )
    is_real = fake_of(node).dtype in (torch.bfloat16, torch.float32, torch.float64)
    return is_real and (
        len(places) == 1
        if node.target in _SCALINGS
        else node.target in _LINEAR_IN_FIRST and places == [0]
    )


class _Region:
    """A product, the values of its size that follow from it, and the exits that read those."""

    def __init__(self, product: fx.Node, forward: set[fx.Node]) -> None:
        self._product = product
        self._graph = product.graph
        self._forward = forward
        self._rows = Rows(fake_of(product).shape[0])
        # It ends at another product, and at what mixes the rows.
        follows = closure(
            [product],
            lambda node: node.users if node is product or self._stays_in_rows(node) else (),
        )
        self._wide = {node for node in follows if self._is_wide(node)}
        readers = {user for node in self._wide for user in node.users} - self._wide
        self._exits = [node for node in self._graph.nodes if node in readers]
        for node in self._wide | readers:
            is_plain = self._rows.is_separable(node) and all(
                self._rows.reads_by_row(node, each)
                for each in node.all_input_nodes
                if each in self._wide
            )
            is_taken_apart = _is_transposition(node) or self._sums_rows(node)
            is_chain = node is not product and node.target in PRODUCTS and node in forward
            if is_chain or not (is_plain or is_taken_apart):
                raise _CannotChunk
            if _is_transposition(node) and not all(map(self._sums_rows, node.users)):
                raise _CannotChunk

    def _is_wide(self, node: fx.Node) -> bool:
        is_other_product = node.target in PRODUCTS and node is not self._product
        return (
            not is_other_product
            and shape_of(node) is not None
            and (fake_of(node).numel() == fake_of(self._product).numel())
        )

    def _stays_in_rows(self, node: fx.Node) -> bool:
        return node.target not in PRODUCTS and (
            self._rows.is_separable(node)
            and shape_of(node) is not None
            or (_is_transposition(node) and self._is_wide(node))
        )

    def _sums_rows(self, node: fx.Node) -> bool:
        """A weight's gradient does, and a bias's."""
        if node.target is aten.mm.default:
            a, b = node.args
            assert isinstance(a, fx.Node) and isinstance(b, fx.Node)
            turned = [each for each in (a, b) if each in self._wide and _is_transposition(each)]
            return (
                turned == [a] if a in self._wide else not turned and b in self._wide
            ) and fake_of(b).shape[0] == self._rows.count
        if node.target is not aten.sum.dim_IntList or _is_transposition(node.all_input_nodes[0]):
            return False
        shape = fake_of(node.all_input_nodes[0]).shape
        return shape[:-1].numel() == self._rows.count and axes_of(node) == list(
            range(len(shape) - 1)
        )

    def _seed(self, gradients: list[fx.Node]) -> fx.Node | None:
        """The one number that the gradients are multiples of, if there is one. Halves need a loss
        scale to stay in range, so they have none."""
        tangents = [n for n in self._graph.find_nodes(op="placeholder") if "tangents" in n.name]
        varies = closure(tangents, lambda node: node.users)

        def is_number(node: fx.Node) -> bool:
            return shape_of(node) == ()

        path = closure(
            gradients,
            lambda node: () if is_number(node) else varies.intersection(node.all_input_nodes),
        )
        seeds = list(filter(is_number, path))
        if len(seeds) != 1 or fake_of(self._product).dtype == torch.float16:
            return None
        is_linear = all(
            shape_of(n) is not None and _is_linear(n, varies) for n in path - {seeds[0]}
        )
        return seeds[0] if is_linear and varies.issuperset(gradients) else None

    def _inner(self, exits: list[fx.Node], seed: fx.Node | None) -> set[fx.Node]:
        """What each chunk computes for itself. Without a seed, the backward takes a row's small
        values from the forward."""
        is_backward = seed is None and exits[0] not in self._forward

        def is_given(node: fx.Node) -> bool:
            return node is seed or (
                is_backward and node in self._forward and node not in self._wide
            )

        needed = closure(
            exits, lambda n: () if is_given(n) or n is self._product else n.all_input_nodes
        )
        starts = [self._product, *self._wide, *(seed.users if seed else ())]
        inner = closure(
            needed.intersection(starts),
            lambda n: [u for u in n.users if u in needed and not is_given(u)],
        )
        for node in inner - {self._product}:
            own = [each for each in node.all_input_nodes if each in inner]
            if node in self._wide and _is_transposition(node):
                continue
            if node in exits and self._sums_rows(node):
                is_right = node.args[0] not in inner - self._wide
            else:
                is_right = self._rows.is_separable(node) and all(
                    self._rows.reads_by_row(node, each) for each in own
                )
            if not is_right:
                raise _CannotChunk
        return inner

    def chunk(self, size: int) -> list[fx.Node]:
        """Gives the gradients that the forward should compute."""
        early = [node for node in self._exits if node in self._forward]
        late = [node for node in self._exits if node not in self._forward]
        seed = self._seed(late) if late else None
        try:
            phases = [(early + late, self._inner(early + late, seed))] if seed else []
        except _CannotChunk:
            phases, seed = [], None
        phases = phases or [(exits, self._inner(exits, None)) for exits in (early, late) if exits]
        ahead = []
        for exits, inner in phases:
            new = Editor(self._graph.output_node(), like=exits[0])
            parts: dict[fx.Node, list[fx.Node]] = {node: [] for node in exits}
            for start in range(0, self._rows.count, size):
                self._add_chunk(new, inner, seed, parts, start, min(start + size, self._rows.count))
            for node, chunks in parts.items():
                whole = self._join(new, node, chunks)
                if seed is not None and node in late:
                    ahead.append(whole)
                    whole = new.cast(new(aten.mul.Tensor, whole, seed), fake_of(node).dtype)
                self._replace(new, node, whole)
        return ahead

    def _add_chunk(
        self,
        new: Editor,
        inner: set[fx.Node],
        seed: fx.Node | None,
        parts: dict[fx.Node, list[fx.Node]],
        start: int,
        end: int,
    ) -> None:
        made: dict[fx.Node, fx.Node] = {}

        def chunk_of(node: fx.Node) -> fx.Node:
            if node not in made:
                is_own = node in inner or (self._is_wide(node) and self._rows.is_separable(node))
                made[node] = (
                    self._rows.apply(new, node, chunk_of, start, end, {seed: one} if seed else {})
                    if is_own
                    else self._rows.slice(new, node, start, end)
                )
            return made[node]

        if seed is not None:
            one = new(aten.ones.default, [], dtype=fake_of(seed).dtype, device=fake_of(seed).device)
        for node, earlier in parts.items():
            if not self._sums_rows(node):
                earlier.append(chunk_of(node))
            elif node.target is aten.mm.default:
                a, b = node.args
                assert isinstance(a, fx.Node) and isinstance(b, fx.Node)
                columns = (
                    new(aten.t.default, chunk_of(a.all_input_nodes[0]))
                    if a in inner
                    else new(aten.slice.Tensor, a, 1, start, end)
                )
                product = aten.addmm.default if earlier else aten.mm.default
                earlier[:] = [new(product, *earlier, columns, chunk_of(b))]
            else:
                x = chunk_of(node.all_input_nodes[0])
                wide = torch.promote_types(fake_of(node).dtype, torch.float32)
                earlier.append(new(aten.sum.dim_IntList, x, [0], True, dtype=wide))

    def _join(self, new: Editor, node: fx.Node, chunks: list[fx.Node]) -> fx.Node:
        whole = chunks[0] if len(chunks) == 1 else new(aten.cat.default, chunks)
        if node.target is aten.nll_loss_forward.default:
            return new(aten.squeeze.dim, whole, 1)
        if self._sums_rows(node) and node.target is not aten.mm.default:
            whole = new.cast(new(aten.sum.dim_IntList, whole, [0]), fake_of(node).dtype)
        return new(aten.view.default, whole, list(fake_of(node).shape))

    def _replace(self, new: Editor, node: fx.Node, whole: fx.Node) -> None:
        if node.target is not aten.nll_loss_forward.default:
            node.replace_all_uses_with(new.with_strides_of(node, whole))
            return
        _, target, weight, reduction, ignored = node.args
        wide = torch.promote_types(fake_of(whole).dtype, torch.float32)
        counts = new(aten.ne.Scalar, target, ignored)
        weights = new.cast(counts, wide)
        if weight is not None:
            chosen = new(aten.index_select.default, weight, 0, new(aten.mul.Tensor, target, counts))
            weights = new(aten.where.self, counts, new.cast(chosen, wide), weights)
        total_weight = new(aten.sum.default, weights)
        if reduction == NO_REDUCTION:
            total_weight = new(aten.zeros_like.default, total_weight)
        else:
            whole = new(aten.sum.default, whole, dtype=wide)
        if reduction == MEAN:
            whole = new(aten.div.Tensor, whole, total_weight)
        for user in list(node.users):
            assert user.target is operator.getitem
            user.replace_all_uses_with(
                new.cast(total_weight if user.args[1] else whole, fake_of(user).dtype)
            )


def _sort(graph: fx.Graph, old: set[fx.Node]) -> None:
    """Moves the new nodes up from the graph's end, ahead of their readers. They keep their order,
    so that one chunk is done with before the next begins."""
    new = [node for node in graph.nodes if node not in old]
    placed: set[fx.Node] = set()
    order = {node: place for place, node in enumerate(graph.nodes)}
    for node in list(graph.nodes):
        last = max(map(order.__getitem__, set(node.all_input_nodes) - placed), default=-1)
        wanted = [node, *(each for each in new if order[each] <= last and each not in placed)]
        late = closure(wanted, lambda each: set(each.all_input_nodes) - placed) - placed
        for each in sorted(late - {node}, key=order.__getitem__):
            node.prepend(each)
        placed.update(late)


def chunk_large_products(
    graph: fx.Graph, forward_outputs: int | None, chunking: Chunking
) -> list[fx.Node]:
    """A joint graph's first `forward_outputs` are the forward's. Gives the nodes that the forward
    should compute, though it does not need them."""
    threshold, chunk_bytes = chunking
    ahead = []
    for product in [node for node in graph.nodes if node.target in PRODUCTS]:
        shape = shape_of(product) if product.users else None
        if shape is None or shape[0] < 2 or fake_of(product).nbytes <= threshold:
            continue
        forward = forward_nodes(graph, forward_outputs)
        size = max(chunk_bytes * shape[0] // fake_of(product).nbytes, -(-shape[0] // _MOST_CHUNKS))
        old = set(graph.nodes)
        try:
            if product in forward:
                ahead += _Region(product, forward).chunk(size - size % _ROW_MULTIPLE or size)
        except _CannotChunk:
            continue
        _sort(graph, old)
        graph.eliminate_dead_code()
    return [node for node in ahead if node.users]
