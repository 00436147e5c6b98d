"""An update of part of an input writes that part, and builds no copy of the whole."""

import random

import pytest
import torch
from backend_support import check, check_gradients, fallbacks, integers, normal, tensor

import fusewright as fw

SIZES = (4, 6, 64, 8)


def largest_buffer(fn, *args, **options):
    report = fw.explain(fn, *args, options=options)
    return max((b.size_bytes for graph in report.graphs for b in graph.arena.buffers), default=0)


def a_slice(cache, new, at):
    cache[:, :, 7:8] = new
    return new * 2


def an_addition(cache, new, at):
    cache[:, :, 7:8] += new
    return new * 2


def a_number(cache, new, at):
    cache[1, :, 3] = 5
    return new * 2


def nested_views(cache, new, at):
    cache.transpose(0, 1)[2:4][:, 1, 9] = new[1, :2, 0]
    return new * 2


def a_diagonal(cache, new, at):
    cache.diagonal(0, 0, 1)[5].mul_(2)
    return new * 2


WINDOWS = [a_slice, an_addition, a_number, nested_views, a_diagonal]


def by_position(cache, new, at):
    cache[:, :, at] = new + 1
    return cache.sum(2)


def index_copy(cache, new, at):
    cache.index_copy_(2, at, new)
    return cache[:, :, :12].sum(2)


def index_add(cache, new, at):
    cache.index_add_(2, at, new, alpha=2)
    return cache.sum(2)


def through_a_view(cache, new, at):
    cache.view(24, 64, 8)[:, at] = new.view(24, 1, 8)
    return cache.amax(2)


def through_a_slice(cache, new, at):
    cache[2].transpose(0, 1)[at] = new[2].transpose(0, 1)
    return cache.amax(2)


def through_a_split(cache, new, at):
    keys, values = cache.chunk(2)
    keys[:, :, at] = new[:2]
    values[:, :, at] = -new[2:]
    return keys.sum(2) * values.sum(2)


def scatter(cache, new, at):
    cache.scatter_(2, at.view(1, 1, 1, 1).expand_as(new), new)
    return cache.sum(2)


def a_slice_then_a_read(cache, new, at):
    cache[:, :, 7:8] = new
    return cache[:, :, :8].softmax(2)


def old_values_between_writes(cache, new, at):
    old = cache[:, :, 7:8] * 3
    cache[:, :, 7:8] = new
    between = cache[:, :, 6:8].clone()
    cache[:, :, 6:7] = old
    return cache[:, :, 6:8] + old + between


def a_swap(cache, new, at):
    first = cache[:, :, 0].clone()
    cache[:, :, 0] = cache[:, :, 1]
    cache[:, :, 1] = first
    return new * 2


def from_itself(cache, new, at):
    cache[:, :, at] = cache[:, :, 2:3].clone()
    cache[:, :, 1:5] = cache[:, :, 0:4] * 1
    return new * 2


def a_product_of_old_and_new(cache, new, at):
    before = cache[0, 0, :8] @ cache[0, 0, :8]
    cache[:, :, at] = new
    return before + cache[0, 0, :8] @ cache[0, 0, :8]


SCATTERS = [by_position, index_copy, a_product_of_old_and_new, index_add, scatter]
CALLS = [
    through_a_view,
    through_a_slice,
    through_a_split,
    a_slice_then_a_read,
    old_values_between_writes,
    a_swap,
    from_itself,
]


def arguments(position=5):
    return normal(*SIZES), normal(4, 6, 1, 8), tensor([position])


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("fn", WINDOWS)
def test_one_window_is_written_by_a_kernel(fn, dynamic):
    check(fn, arguments(), arguments(), dynamic=dynamic)
    cache, *rest = arguments()
    assert largest_buffer(fn, cache, *rest) < cache.nbytes / 4


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("fn", SCATTERS)
def test_one_index_is_written_by_a_kernel(fn, dynamic, programs):
    check(fn, arguments(5), arguments(0), fallback="aten", dynamic=dynamic)
    assert not any("index" in name or "scatter" in name for name in fallbacks(programs))
    cache, *rest = arguments()
    assert largest_buffer(fn, cache, *rest) < cache.nbytes / 4


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("fn", CALLS)
def test_other_updates_are_calls_in_place(fn, dynamic, programs):
    check(fn, arguments(5), arguments(0), fallback="aten", dynamic=dynamic)
    assert any(name.split(".")[1].endswith("_") for name in fallbacks(programs))
    cache, *rest = arguments()
    assert largest_buffer(fn, cache, *rest) < cache.nbytes / 4


@pytest.mark.parametrize("fn", [an_addition, by_position, old_values_between_writes])
def test_an_input_with_gaps_at_an_odd_offset(fn):
    def call():
        return normal(6, 4, 65, 9).transpose(0, 1)[:, :, 1:, 1:], *arguments()[1:]

    check(fn, call(), call(), fallback="aten")


@pytest.mark.parametrize("fn", [a_slice_then_a_read, old_values_between_writes, a_swap])
def test_without_aten_the_whole_is_rewritten(fn):
    check(fn, arguments(), fallback="error")


def test_a_position_that_is_a_number():
    def fn(cache, new, position):
        cache[:, :, position : position + 1] = new
        return cache[:, :, : position + 1].sum(2)

    check(fn, *((*arguments()[:2], position) for position in (3, 4, 9)), fallback="aten")


def test_a_result_out_of_place_leaves_the_input_alone():
    def fn(cache, new, at):
        other = cache.index_copy(2, at, new * 2)
        cache[0] = cache[1].index_copy(1, at, new[0])
        return other

    check(fn, arguments(), fallback="aten")


def test_a_returned_view_shows_the_update():
    def fn(cache, new, at):
        cache[:, :, at] = new
        return cache[:, :, :8], cache

    check(fn, arguments(), fallback="aten")


def test_in_training_the_backward_keeps_the_values_of_its_forward():
    def fn(x, counts, at):
        before = (counts[:3] + 1) * x
        counts[at] += 1
        return before * (counts[:3] + 2)

    calls = [(normal(3, grad=True), normal(40), integers(0, 3, 1)) for _ in range(2)]
    check_gradients(fn, *calls, fallback="aten")


def test_an_argument_that_overlaps_the_updated_one_is_refused():
    compiled = torch.compile(by_position, backend="fusewright", options={"simulate": True})
    cache, new, at = arguments()
    compiled(cache, new, at)
    with pytest.raises(fw.Error, match="is updated in place, but overlaps"):
        compiled(cache, cache.view(-1)[: new.numel()].view_as(new), at)


def random_program(seed):
    """Views, reads and writes of two inputs of 4 by 4 by 4, in any order."""
    draw = random.Random(seed)

    def view(name):
        steps = ["", ".transpose(0, 2)", ".permute(1, 2, 0)", ".view(4, 16).view(4, 4, 4)"]
        start = draw.randrange(3)
        picks = [f"[{start}]", f"[:, {start}]", f"[{start}:{start + 1}][0]", ".diagonal(0, 0, 1)"]
        return name + draw.choice(steps) + draw.choice([*picks, f".unbind(2)[{start}]"])

    lines, values = [], ["new"]
    for number in range(draw.randint(2, 7)):
        target, value = view(draw.choice("xxy")), draw.choice(values)
        values.append(f"v{number}")
        read = draw.choice(
            ["{}.clone()", "{} * 2", "{}.flip(0)", "{0}.nanmedian(0)[0] + {0}", "{}.softmax(1)"]
        )
        lines.append(f"v{number} = " + read.format(view(draw.choice("xy"))))
        writes = [
            f"{target}.copy_({value})",
            f"{target}[1:3] = {value}[:2]",
            f"{target}[2] += {value}[0]",
            f"{target}[:, at] = {value}[:, :2]",
            f"{target}.index_add_(0, at, {value}[2:])",
            f"{target}[::2, 1] = 7",
        ]
        lines.append(draw.choice(writes))
    lines.append(f"return {' + '.join(draw.sample(values, 2))}, {view('x')} + 1")
    scope = {}
    exec("def fn(x, y, new, at):\n    " + "\n    ".join(lines), scope)
    return scope["fn"]


@pytest.mark.parametrize("seed", range(12))
def test_random_programs(seed):
    args = normal(4, 4, 4), normal(4, 4, 4), normal(4, 4), tensor([3, 0])
    check(random_program(seed), args, fallback="aten", layouts=False)
