"""Rewrites a joint graph so that the partitioner saves little for the backward."""

import operator
from typing import Any

import torch
from torch import fx
from torch._prims_common import get_computation_dtype, suggest_memory_format
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.utils.checkpoint import CheckpointPolicy

from .editing import Editor, closure, forward_nodes
from .fakes import fake_of, is_empty, is_plain
from .lowerings import VIEWS, pooling
from .rows import is_elementwise

aten = torch.ops.aten


def mark_recomputed(*nodes: fx.Node) -> None:
    for node in nodes:
        node.meta.setdefault("recompute", CheckpointPolicy.PREFER_RECOMPUTE)


def _is_widening_or_view(node: fx.Node) -> bool:
    if node.target is not aten._to_copy.default:
        return node.target in VIEWS and is_plain(fake_of(node))
    source, result = fake_of(node.args[0]), fake_of(node)
    return bool(source.device == result.device and source.itemsize <= result.itemsize)


def _split_log_softmax(node: fx.Node) -> None:
    """Two numbers a row are saved beside the logits, rather than a float copy of them."""
    x, axis = node.all_input_nodes[0], node.args[1]
    new = Editor(node)
    wide = new.cast(x, get_computation_dtype(fake_of(node).dtype))
    shifted = new(aten.sub.Tensor, wide, new(aten.amax.default, wide, [axis], True))
    total = new(aten.sum.dim_IntList, new(aten.exp.default, shifted), [axis], True)
    result = new(aten.sub.Tensor, shifted, new(aten.log.default, total))
    rounded = new.cast(result, fake_of(node).dtype)
    mark_recomputed(shifted, result, rounded, new.replace_with(rounded))
    while _is_widening_or_view(wide):
        mark_recomputed(wide)
        wide = wide.all_input_nodes[0]


def _sum_of_one_hot(new: Editor, grad: Any, axis: int) -> fx.Node | None:
    """Each row's sum, if `grad` is where(arange(n) == target, scale, 0) as a loss gives it."""
    fake = fake_of(grad)
    if grad.target is not aten.where.self or axis % fake.dim() != fake.dim() - 1:
        return None
    is_target, scale, zero = grad.args
    if is_target.target is not aten.eq.Tensor or zero.target is not aten.scalar_tensor.default:
        return None
    classes, target = is_target.args
    if classes.target is not aten.arange.default or zero.args[0] != 0:
        return None
    if (
        fake_of(classes).dtype not in (torch.int32, torch.int64)
        or fake_of(target).is_floating_point()
    ):
        return None
    is_one_a_row = all(
        each.dim() == fake.dim() and statically_known_true(each.shape[-1] == 1)
        for each in (fake_of(scale), fake_of(target))
    )
    if not is_one_a_row:
        return None
    is_class = new(
        aten.bitwise_and.Tensor,
        new(aten.ge.Scalar, target, 0),
        new(aten.lt.Scalar, target, classes.args[0]),
    )
    return new(aten.where.self, is_class, scale, zero)


def _split_log_softmax_backward(node: fx.Node) -> None:
    grad, y, axis = node.args[:3]
    assert isinstance(grad, fx.Node) and isinstance(y, fx.Node) and isinstance(axis, int)
    new = Editor(node)
    wide_type = get_computation_dtype(fake_of(grad).dtype)
    wide = new.cast(grad, wide_type)
    total = _sum_of_one_hot(new, grad, axis) or new(aten.sum.dim_IntList, wide, [axis], True)
    probability = new(aten.exp.default, new.cast(y, wide_type))
    mark_recomputed(probability, *(each for each in probability.all_input_nodes if each is not y))
    result = new(
        aten.sub.Tensor, wide, new(aten.mul.Tensor, probability, new.cast(total, wide_type))
    )
    new.replace_with(new.cast(result, fake_of(node).dtype))


def _drop_pooled_input(node: fx.Node) -> None:
    """The gradient of pooling needs only the shape of the input."""
    x: Any = node.args[1]
    fake, new = fake_of(x), Editor(node)
    stand_in = new(
        aten.empty.memory_format,
        new.sizes(x),
        dtype=fake.dtype,
        device=fake.device,
        memory_format=suggest_memory_format(fake),
    )
    mark_recomputed(stand_in)
    node.update_arg(1, stand_in)


def _slim_max_pool_backward(node: fx.Node) -> None:
    """It needs fewer than 64 bits of each index."""
    _, x, *settings, indices = node.args
    assert isinstance(indices, fx.Node)
    fake, new = fake_of(x), Editor(node)
    if not pooling.is_generated(fake.dtype, *settings):
        return
    _drop_pooled_input(node)
    for dtype in (torch.int16, torch.int32):
        if statically_known_true(fake.shape[-2] * fake.shape[-1] <= torch.iinfo(dtype).max):
            indices = new.cast(Editor(indices.next, like=indices).cast(indices, dtype), torch.int64)
            mark_recomputed(indices)
            break
    node.update_arg(len(node.args) - 1, indices)


def _recompute_batch_norm(norm: fx.Node, forward: set[fx.Node]) -> None:
    """Its gradient reads its input anyway, so that of an activation after it reads no more."""
    results = {user.args[1]: user for user in norm.users}
    if not {0, 1, 2} <= results.keys() or not norm.args[5] or "recompute" in norm.meta:
        return
    normed = results[0]
    wide_type = get_computation_dtype(fake_of(normed).dtype)
    later = (each for each in normed.users if each not in forward and each > max(results.values()))
    readers = dict.fromkeys(filter(is_elementwise, later), normed)
    # A ReLU's gradient looks at its result, which is positive where its input is.
    for relu in (each for each in normed.users if each.target is aten.relu.default):
        for each in relu.users:
            if each.target is aten.threshold_backward.default and each.args[1:] == (relu, 0):
                readers[each] = relu
    if not readers or fake_of(norm)[1].dtype != wide_type or not is_plain(fake_of(normed)):
        return
    new = Editor(min(readers))
    x, weight, bias = norm.args[:3]
    value = new.cast(x, wide_type)  # type: ignore[arg-type]
    made = [] if value is x else [value]
    steps = ((aten.sub, results[1]), (aten.mul, results[2]), (aten.mul, weight), (aten.add, bias))
    for function, vector in steps:
        if vector is not None:
            per_channel = new(aten.view.default, vector, [-1] + [1] * (fake_of(normed).dim() - 2))
            value = new(function.Tensor, value, per_channel)
            made += [per_channel, value]
    value = new.cast(value, fake_of(normed).dtype)
    mark_recomputed(value, *made)
    for reader, operand in readers.items():
        reader.replace_input_with(operand, value)


def _split_group_norm(node: fx.Node) -> None:
    """The gradient of an activation after it then reads the norm's input, which is saved anyway."""
    x: Any = node.args[0]
    weight, bias, *sizes, groups, eps = node.args[1:]
    results = {user.args[1]: user for user in node.users}
    if 0 not in results or "recompute" in node.meta or not isinstance(groups, int):
        return
    if not is_plain(fake_of(x)) or is_empty(fake_of(x)) or not isinstance(fake_of(x).size(1), int):
        return
    has_gradient = any(each.target is aten.native_group_norm_backward.default for each in x.users)
    if not has_gradient or not any(map(is_elementwise, results[0].users)):
        return
    new, wide_type = Editor(node), get_computation_dtype(fake_of(x).dtype)
    # Its own statistics may be rounded to the input's type.
    wide = new.cast(x, wide_type)
    norm = new(node.target, wide, None, None, *sizes, groups, eps)
    statistics = [new(operator.getitem, norm, position) for position in (1, 2)]
    batch, channels, *rest = new.sizes(x)
    by_channel = [[batch, channels, *[1] * len(rest)], [channels, *[1] * len(rest)]]

    def per_channel(statistic: fx.Node) -> fx.Node:
        column = new(aten.unsqueeze.default, statistic, -1)
        repeats = new(aten.expand.default, column, [-1, -1, fake_of(x).shape[1] // groups])
        copy = new(aten.clone.default, repeats, memory_format=torch.contiguous_format)
        return new(aten.view.default, copy, by_channel[0])

    mean, invstd = map(per_channel, statistics)
    value = new(aten.mul.Tensor, new(aten.sub.Tensor, wide, mean), invstd)
    for function, vector in ((aten.mul.Tensor, weight), (aten.add.Tensor, bias)):
        if vector is not None:
            value = new(function, value, new(aten.view.default, vector, by_channel[1]))
    value = new.cast(value, fake_of(x).dtype)
    saved = {*node.all_input_nodes, *statistics}
    mark_recomputed(*closure([value], lambda each: set(each.all_input_nodes) - saved))
    new.replace_results([value, *statistics])


def _as_permute(node: fx.Node) -> None:
    """The partitioner does not know that `transpose` is a view."""
    x, a, b = node.args
    assert isinstance(a, int) and isinstance(b, int)
    order = list(range(fake_of(node).dim()))
    order[a], order[b] = order[b], order[a]
    node.target, node.args = aten.permute.default, (x, order)


_REWRITES = {
    aten._log_softmax.default: _split_log_softmax,
    aten._log_softmax_backward_data.default: _split_log_softmax_backward,
    aten.avg_pool2d_backward.default: _drop_pooled_input,
    aten.max_pool2d_with_indices_backward.default: _slim_max_pool_backward,
    aten.transpose.int: _as_permute,
}


def prepare_for_partition(graph: fx.Graph, forward_outputs: int) -> None:
    forward = forward_nodes(graph, forward_outputs)
    for node in list(graph.nodes):
        fake = fake_of(node)
        if node.target is aten.native_group_norm.default:
            _split_group_norm(node)
        elif node.target is aten._native_batch_norm_legit_functional.default:
            _recompute_batch_norm(node, forward)
        elif node.target in _REWRITES and is_plain(fake) and fake.dim() > 0 and not is_empty(fake):
            _REWRITES[node.target](node)
