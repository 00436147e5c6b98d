"""Scatters that give a new tensor, atomic and in a fixed order, against eager."""

import pytest
import torch
import torch.nn.functional as F
from backend_support import (
    DEVICE,
    NAN,
    ON_GPU,
    check,
    check_gradients,
    compiled,
    integers,
    normal,
    tensor,
)

import fusewright as fw

aten = torch.ops.aten
REDUCTIONS = ["sum", "prod", "mean", "amax", "amin"]


def numbers(dtype, *sizes):
    return integers(-3, 4, *sizes).to(dtype)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64, torch.int64])
def test_by_slices(dtype, dynamic):
    def fn(x, rows, columns, a, b):
        added = x.index_add(0, rows, a, alpha=2), x.index_add(1, columns, b)
        return added, x.index_fill(1, columns - 9, 7), x.index_copy(0, rows[:1], a[:1]), x

    sizes = (6, 16), (40, 16), (6, 5)
    x, a, b = (numbers(dtype, *each) for each in sizes)
    check(fn, (x, integers(0, 6, 40), integers(0, 16, 5), a, b), tolerance=0, dynamic=dynamic)


@pytest.mark.parametrize("include_self", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.int32])
def test_reductions(dtype, include_self):
    def fn(x, index, source):
        settings = {"include_self": include_self}
        by_elements = [x.scatter_reduce(1, index, source, how, **settings) for how in REDUCTIONS]
        rows = index[0, :4] % 3
        by_slices = [x.index_reduce(0, rows, source, how, **settings) for how in REDUCTIONS[1:]]
        return by_elements, by_slices

    x, source = numbers(dtype, 4, 9), numbers(dtype, 4, 9)
    if dtype.is_floating_point:
        source[1, 2] = NAN
    check(fn, (x, integers(0, 9, 3, 7), source))


def test_by_elements():
    def fn(x, index, source):
        once = index[:1]
        return x.scatter(0, once, source), x.scatter(0, index, 2.5), x.scatter_add(0, index, source)

    for x in (normal(5, 12), normal(12, 5).t()):
        check(fn, (x, integers(0, 5, 7, 11), normal(8, 12)))


def test_by_lists_of_indices():
    def fn(x, a, b, values):
        return (
            x.index_put((a, b), values, accumulate=True),
            aten.index_put(x, [a[:1], None, b[:1]], values[0, :5]),
            aten.index_put(x, [None, a], values[0], True),
        )

    check(fn, (normal(4, 5, 6), integers(-4, 4, 30), integers(-5, 5, 30), normal(30, 6)))


@pytest.mark.parametrize("count", [1, 2, 700, 20000])
def test_gradients_of_look_ups(count):
    def fn(table, index):
        return F.embedding(index, table, padding_idx=3), table[index], table.index_select(0, index)

    table = normal(50, 2 if count > 999 else 24, grad=True)
    check_gradients(fn, (table, integers(0, 40, count)), tolerance=1e-3)


@pytest.mark.parametrize("mode", ["sum", "mean"])
def test_bags_of_one_length(mode):
    args = integers(0, 50, 30, 4), normal(50, 24, grad=True)
    check_gradients(lambda index, table: F.embedding_bag(index, table, mode=mode), args)


def test_the_gradient_of_a_look_up_has_a_fixed_order():
    def fn(grad, index):
        return aten.embedding_dense_backward(grad, index, 50, -1, False)

    (graph,) = fw.explain(fn, normal(700, 64), integers(0, 50, 700)).graphs
    assert not any("Atomically" in kernel.source for kernel in graph.kernels)


@pytest.mark.parametrize("by_option", [False, True])
def test_a_fixed_order_on_request(by_option):
    def fn(x, index, source):
        spread = index[:, None].expand_as(source)
        return x.index_add(0, index, source), x.scatter_add(0, spread, source)

    def last_wins(x, index, source):
        return x.index_copy(0, index, source)

    x, index, source = normal(5, 8), integers(0, 5, 300), normal(300, 8)
    want, last = fn(x, index, source), last_wins(x.cpu(), index.cpu(), source.cpu())
    options = {"deterministic": by_option, "simulate": not ON_GPU, "fallback": "error"}
    torch.use_deterministic_algorithms(not by_option)
    try:
        (graph,) = fw.explain(fn, x, index, source, options=options).graphs
        got, kept = (
            torch.compile(each, backend="fusewright", options=options)(x, index, source)
            for each in (fn, last_wins)
        )
    finally:
        torch.use_deterministic_algorithms(False)
    assert graph.explanation.count("sort, row") == 2
    torch.testing.assert_close((got, kept.cpu()), (want, last), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("count", [513, 1024])
@pytest.mark.parametrize("axis", [0, 1])
def test_runs_of_equal_indices_span_chunks(axis, count):
    def fn(x, index, values):
        lists = [None] * axis + [index]
        return [aten.index_put(each, lists, values, True) for each in (x, torch.zeros_like(x))]

    sizes = [3, 3]
    index = (torch.rand(count) ** 4 * 90).long().to(DEVICE)
    x, values = (
        numbers(torch.float32, *sizes[:axis], length, *sizes[axis:]) for length in (90, count)
    )
    check(fn, (x, index, values), (x, index * 0, values), tolerance=0)


def test_what_tracing_turns_into_look_ups_and_scatters():
    def fn(x, source, index):
        pooled, places = F.max_pool2d(x, 2, return_indices=True)
        filled = x.masked_scatter(x[0] > 0, source), x.masked_scatter(x > 9, source[:1])
        return filled, x.take(index), F.max_unpool2d(pooled, places, 2), F.unfold(x, 2)

    check(fn, (normal(3, 4, 6), normal(72), integers(-72, 72, 2, 5)))


def test_the_option_refuses_a_scatter_that_aten_would_add_in_any_order():
    options = {"deterministic": True, "simulate": not ON_GPU}
    fn = torch.compile(torch.index_add, backend="fusewright", options=options, dynamic=True)
    with pytest.raises(Exception, match="only under torch.use_deterministic_algorithms"):
        fn(normal(5, 8), 0, integers(0, 5, 30), normal(30, 8))


@pytest.mark.parametrize("bad", [-1, 5, 2**40])
def test_a_bad_index_is_reported(bad):
    def add(index, values):
        return torch.zeros(5, 8, device=DEVICE).index_add(0, index, values)

    def look_up_gradient(index, values):
        return aten.embedding_dense_backward(values, index, 5, -1, False)

    for fn in (add, look_up_gradient):
        with pytest.raises(fw.Error, match="an index is negative, or not below"):
            compiled(fn)(tensor([1, bad, 0]), normal(3, 8))
            fw.synchronize()


def test_a_histogram():
    x = torch.cat((normal(999), tensor([-2.0, 2.0, NAN, 9.0])))
    check(lambda x: x.histc(7, -2, 2), (x,), tolerance=0)


@pytest.mark.parametrize("count", [1, 37, 700])
def test_tables_share_the_sort_of_their_indices(count):
    def fn(ids, narrow, *tables):
        indices = [*ids.unbind(1), narrow]
        pairs = zip(indices, tables, strict=True)
        return [F.embedding(index, table, padding_idx=2) for index, table in pairs]

    rows = (9, 300, 40)
    ids = torch.stack([integers(0, each, count) for each in rows[:2]], 1)
    tables = [normal(each, 8, grad=True) for each in rows]
    args = (ids, integers(0, rows[2], count, dtype=torch.int32), *tables)
    check_gradients(fn, args)
    steps = fw.explain(fn, *args, backward=True).graphs[1].steps
    assert sum(step.scheduler.startswith("sort") for step in steps) <= 1
