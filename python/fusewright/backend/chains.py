"""Keeps the scores between two products, as attention has them, from being saved for the backward.

The backward then computes them again from a row's maximum and sum, and each half of the graph can
run its chains of products as single kernels.
"""

import math
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import fx
from torch.fx.node import map_arg

from .draws import is_random
from .editing import Editor, closure, forward_nodes
from .fakes import fake_of, hint_of, is_plain, tensors_in
from .lowerings import VIEWS
from .lowerings.creation import RANDOM_BITS
from .lowerings.products import WIDE_PRODUCT
from .recomputation import mark_recomputed
from .rows import RESHAPES, is_elementwise

aten = torch.ops.aten

_PRODUCTS = (aten.mm.default, aten.bmm.default, WIDE_PRODUCT)
_SOFTMAXES = (aten._softmax.default, aten._safe_softmax.default)
LONGEST_DEPTH = 256
HALVES = (torch.float16, torch.bfloat16)
_TRIANGLES = (aten.tril.default, aten.triu.default)
_JUMPS = (
    aten.floor, aten.ceil, aten.trunc, aten.round, aten.frac, aten.sign, aten.sgn, aten.fmod,
    aten.remainder, aten.floor_divide, aten.copysign, aten.atan2, aten.heaviside, aten.threshold,
    aten.hardshrink, aten.nextafter,
)  # fmt: skip


def _elements(node: fx.Node) -> int:
    return hint_of(fake_of(node).numel()) if is_plain(fake_of(node)) else -1


def _is_shallow_product(node: fx.Node) -> bool:
    if node.target not in _PRODUCTS or fake_of(node.args[0]).dtype not in HALVES:
        return False
    return 0 < hint_of(fake_of(node.args[0]).shape[-1]) <= LONGEST_DEPTH


def _gives_scores(node: fx.Node) -> bool:
    """Whether it is a product that is larger than its operands."""
    return _is_shallow_product(node) and _elements(node) >= sum(
        map(_elements, (node.all_input_nodes[0], node.all_input_nodes[-1]))
    )


def _is_row_softmax(node: fx.Node) -> bool:
    return node.target in _SOFTMAXES and node.args[1] in (-1, fake_of(node).dim() - 1)


def _is_copy(node: fx.Node) -> bool:
    moves = node.target in VIEWS or node.target in RESHAPES or node.target is aten.clone.default
    return moves and node.target is not aten.view.dtype and is_plain(fake_of(node))


def _is_cheap(node: fx.Node) -> bool:
    if not is_plain(fake_of(node)):
        return False
    return _is_copy(node) or node.target in _TRIANGLES or is_elementwise(node)


def _source(node: fx.Node, passes: Callable[[fx.Node], bool]) -> fx.Node:
    while passes(node):
        node = node.all_input_nodes[0]
    return node


def _keeps_values(node: fx.Node) -> bool:
    """But for rounding, and in row-major order."""
    is_same = node.target is aten.expand.default and _elements(node) == _elements(
        node.all_input_nodes[0]
    )
    is_cast = node.target is aten._to_copy.default and _is_wide_or_half(node)
    return node.target in RESHAPES or is_same or is_cast


def _is_transposed(node: fx.Node, of: fx.Node) -> bool:
    rank = fake_of(of).dim()
    axes: Any = node.args[1:]
    swaps = node.target is aten.transpose.int and {a % rank for a in axes} == {rank - 2, rank - 1}
    return (swaps or node.target is aten.t.default) and node.args[0] is of


def _sum_from_result(backward: fx.Node, softmax: fx.Node, ends: list[fx.Node]) -> None:
    """With o = p @ v and dp = do @ v.T, a row's sum of dp * p is its sum of do * o."""
    grad, y = backward.all_input_nodes[:2]
    dp = _source(grad, _keeps_values)
    for end in ends:
        p, v = end.args
        assert isinstance(p, fx.Node) and isinstance(v, fx.Node)
        if (
            dp.target is end.target
            and _source(p, _keeps_values) is softmax
            and _is_transposed(dp.all_input_nodes[-1], v)
            and hint_of(fake_of(p).shape[-1]) == hint_of(fake_of(y).shape[-1])
        ):
            new = Editor(backward)
            unrounded = new(aten.view.default, new(WIDE_PRODUCT, *dp.args), new.sizes(y))
            wide = [
                new.cast(each, torch.float32) for each in (dp.all_input_nodes[0], end, unrounded, y)
            ]
            sums = new(aten.sum.dim_IntList, new(aten.mul.Tensor, *wide[:2]), [-1])
            sums = new(aten.view.default, sums, [*new.sizes(y)[:-1], 1])
            result = new(aten.mul.Tensor, wide[3], new(aten.sub.Tensor, wide[2], sums))
            mark_recomputed(*(each for each in wide if each not in (dp.args[0], end, y)))
            new.replace_with(new.cast(result, fake_of(backward).dtype))
            return


def _in_float(node: fx.Node, wide: dict[fx.Node, fx.Node]) -> fx.Node:
    """The same operation with no half type. `wide` has that of the scores among its operands."""
    new = Editor(node)

    def widened(operand: fx.Node) -> fx.Node:
        if operand in wide or getattr(fake_of(operand), "dtype", None) not in HALVES:
            return wide.get(operand, operand)
        mark_recomputed(cast := new.cast(operand, torch.float32))
        return cast

    if node.target in _PRODUCTS:
        return new(WIDE_PRODUCT, *node.args)
    if node.target is aten._to_copy.default and fake_of(node).dtype in HALVES:
        return new.cast(widened(node.all_input_nodes[0]), torch.float32)
    return new(node.target, *map_arg(node.args, widened), **map_arg(node.kwargs, widened))


def _is_wide_or_half(node: fx.Node) -> bool:
    return fake_of(node).dtype in (*HALVES, torch.float32)


def _jumps(node: fx.Node) -> bool:
    """Whether a rounding of an operand can change the result by much more than a rounding."""
    if fake_of(node).dtype == torch.bool and node.args[-1] in (math.inf, -math.inf):
        return False
    is_listed = getattr(node.target, "overloadpacket", None) in _JUMPS
    return is_listed or bool(node.kwargs.get("rounding_mode")) or not _is_wide_or_half(node)


def _drop_roundings(graph: fx.Graph, scores: set[fx.Node]) -> None:
    """A saved maximum fits only scores that are rounded like its own.

    A chain rounds them only ahead of an operation that jumps.
    """

    def ahead_of(nodes: Iterable[fx.Node]) -> set[fx.Node]:
        operands = scores.intersection(each for node in nodes for each in node.all_input_nodes)
        return closure(operands, lambda node: scores.intersection(node.all_input_nodes))

    softmaxes = set(filter(_is_row_softmax, scores))
    before = ahead_of(softmaxes) - softmaxes
    before -= ahead_of(filter(_jumps, before))
    wide: dict[fx.Node, fx.Node] = {}
    for node in [each for each in graph.nodes if each in before]:
        mark_recomputed(wide.setdefault(node, _in_float(node, wide)))
    for node, made in reversed(wide.items()):
        for user in list(node.users):
            given = made if user in softmaxes else Editor(node).cast(made, fake_of(node).dtype)
            mark_recomputed(given)
            user.replace_input_with(node, given)
        graph.erase_node(node)


def _split_softmax(node: fx.Node) -> None:
    new = Editor(node)
    x = new.cast(node.all_input_nodes[0], torch.float32)
    peak = new(aten.amax.default, x, [-1], True)
    shifted = new(aten.sub.Tensor, x, peak)
    weights = new(aten.exp.default, shifted)
    scale = new(aten.reciprocal.default, new(aten.sum.dim_IntList, weights, [-1], True))
    result = new(aten.mul.Tensor, weights, scale)
    if node.target is aten._safe_softmax.default:
        is_blind = new(aten.eq.Scalar, peak, -math.inf)
        mark_recomputed(result, is_blind)
        result = new(aten.masked_fill.Scalar, result, is_blind, 0)
    rounded = new.cast(result, fake_of(node).dtype)
    mark_recomputed(x, shifted, weights, result, rounded, new.replace_with(rounded))


def _takes_scores(node: fx.Node, size: int) -> bool:
    """Whether it is a product that gives much less than the `size` elements that it reads."""
    if node.target not in _PRODUCTS or 2 * _elements(node) > size:
        return False
    return min(map(hint_of, fake_of(node).shape[-2:])) <= LONGEST_DEPTH


def _recompute_terms(scores: set[fx.Node], of_one_batch: int) -> None:
    """A mask or a bias is cheap to make again, and only a mask whose making is seen skips tiles."""

    def is_made_again(node: fx.Node) -> bool:
        if node.op != "call_function" or not is_plain(fake_of(node)) or is_random(node):
            return False
        if not tensors_in(list(map(fake_of, node.all_input_nodes))):
            return True
        is_large = _elements(node) >= of_one_batch
        return _is_cheap(node) and (is_large or not fake_of(node).is_floating_point())

    terms = closure(scores, lambda node: filter(is_made_again, node.all_input_nodes))
    mark_recomputed(*filter(is_made_again, terms))


def _scores_of(product: fx.Node, forward: set[fx.Node]) -> set[fx.Node]:
    """With the other products that are added to them, and all that follows from those."""

    def neighbours(node: fx.Node) -> list[fx.Node]:
        def has_same_size(each: fx.Node) -> bool:
            return each in forward and _elements(each) == _elements(product)

        later = [each for each in node.users if _is_cheap(each) or _is_row_softmax(each)]
        earlier = closure(
            [node], lambda n: filter(has_same_size, n.all_input_nodes) if _is_cheap(n) else ()
        )
        return [*filter(has_same_size, later), *filter(_is_shallow_product, earlier)]

    return closure([product], neighbours)


def _terms_outweigh(scores: set[fx.Node], product: fx.Node) -> bool:
    """Whether the backward would save more to compute the weights again than they take."""
    sources = closure(scores, lambda node: node.all_input_nodes if _is_cheap(node) else ())
    terms = [each for each in sources - scores if each.all_input_nodes and not _is_cheap(each)]
    large = [x for x in terms if _elements(x) >= _elements(product) and x.target is not RANDOM_BITS]
    # A softmax in float32 is saved in both types.
    widths = {fake_of(each).itemsize for each in (product, *filter(_is_row_softmax, scores))}
    return bool(sum(fake_of(each).itemsize for each in large) > sum(widths))


def _gives_biased_scores(node: fx.Node) -> bool:
    a, b = map(fake_of, node.args[1:])
    is_shallow = a.dtype in HALVES and 0 < hint_of(a.shape[-1]) <= LONGEST_DEPTH
    has_symbols = any(isinstance(factor, fx.Node) for factor in node.kwargs.values())
    if not is_shallow or has_symbols or _elements(node) < hint_of(a.numel() + b.numel()):
        return False
    later = closure(node.users, lambda each: each.users if _is_cheap(each) else ())
    return any(map(_is_row_softmax, later))


def split_biased_scores(graph: fx.Graph) -> None:
    """A `baddbmm` would go to cuBLAS whole. Its parts join a chain, and still round once."""
    products = graph.find_nodes(op="call_function", target=aten.baddbmm.default)
    for node in filter(_gives_biased_scores, products):
        beta, alpha = (node.kwargs.get(name, 1) for name in ("beta", "alpha"))
        new = Editor(node)
        scores = new(aten.mul.Tensor, new(WIDE_PRODUCT, *node.args[1:]), alpha)
        if beta != 0:  # with 0, not even a NaN in the bias shows
            bias = new.cast(node.all_input_nodes[0], torch.float32)
            scores = new(aten.add.Tensor, scores, new(aten.mul.Tensor, bias, beta))
        new.replace_with(new.cast(scores, fake_of(node).dtype))


def recompute_scores(graph: fx.Graph, forward_outputs: int) -> None:
    """For a joint graph, whose first outputs are those of its forward."""
    forward = forward_nodes(graph, forward_outputs)
    for product in [node for node in graph.nodes if node in forward and _gives_scores(node)]:
        if product not in forward:
            continue
        scores = _scores_of(product, forward)
        readers = {user for node in scores for user in node.users} - scores
        ends = [node for node in graph.nodes if node in readers and node in forward]
        if (
            not ends
            or scores.intersection(graph.output_node().all_input_nodes)
            or any(fake_of(node).dtype == torch.float64 for node in scores)
            or not all(_takes_scores(node, _elements(product)) for node in ends)
            or _terms_outweigh(scores, product)
        ):
            continue
        products = set(filter(_is_shallow_product, scores))
        _recompute_terms(scores - products, math.prod(map(hint_of, fake_of(product).shape[-2:])))
        # A kernel reads repeated keys where they lie, so no copy of them is worth saving.
        factors = [each for node in (*products, *ends) for each in node.all_input_nodes]
        copies = closure(factors, lambda node: node.all_input_nodes[:1] if _is_copy(node) else ())
        mark_recomputed(*products, *filter(_is_copy, copies))
        softmaxes = [node for node in graph.nodes if node in scores and _is_row_softmax(node)]
        _drop_roundings(graph, scores)
        for softmax in softmaxes:
            aliases = closure([softmax], lambda node: filter(_keeps_values, node.users))
            mark_recomputed(*aliases - {softmax})
            for node in [user for alias in aliases for user in alias.users]:
                if node.target is aten._softmax_backward_data.default and node.args[1] in aliases:
                    _sum_from_result(node, softmax, ends)
            _split_softmax(softmax)
        forward = forward_nodes(graph, forward_outputs)
