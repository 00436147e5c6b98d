"""An update of an input by one index tensor is a generated kernel."""

import random
import re

import pytest
import torch
import torch.nn.functional as F
from backend_support import DEVICE, check, compiled, fallbacks, integers, normal, tensor

import fusewright as fw

dynamic_too = pytest.mark.parametrize("dynamic", [False, True])


def put(x, at, new):
    x[:, at] = new


def copy(x, at, new):
    x.index_copy_(-2, at, new)


@dynamic_too
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int8, torch.bool])
@pytest.mark.parametrize("fn", [put, copy])
def test_types_and_sizes(fn, dtype, dynamic):
    def call(rows, length, width, at):
        x, new = integers(0, 2, rows, length, width), integers(0, 9, rows, len(at), width)
        return x.to(dtype), tensor(at), new.to(dtype)

    check(fn, call(3, 9, 16, [8, 0]), call(5, 70, 7, [3, 69, 4]), dynamic=dynamic)


@dynamic_too
@pytest.mark.parametrize("axis", [0, 1, 2])
@pytest.mark.parametrize("at", [[-1], [2, -5, 4], [[0, -1], [3, 1]]])
def test_any_axis_and_negative_indices(axis, at, dynamic):
    def fn(x, at, new):
        x[(*[slice(None) for _ in range(axis)], at)] = new.exp()
        return x * 2

    x, at = normal(5, 6, 8), tensor(at, torch.int32)
    check(fn, (x, at, normal(*x.shape[:axis], *at.shape, *x.shape[axis + 1 :])), dynamic=dynamic)


@pytest.mark.parametrize("sizes", [(), (8,), (2, 1), (3, 1, 8)])
def test_values_broadcast(sizes):
    check(put, (normal(3, 9, 8), tensor([4, 2]), normal(*sizes)))


def test_a_repeated_index_gives_one_of_its_values():
    x, new = normal(2, 4, 300), normal(2, 3, 300)
    before = x.clone()
    compiled(put)(x, tensor([1, 3, -3]), new)
    assert ((x[:, 1] == new[:, 0]) | (x[:, 1] == new[:, 2])).all()
    assert torch.equal(x[:, 3], new[:, 1]) and torch.equal(x[:, ::2], before[:, ::2])


@pytest.mark.parametrize(("fn", "bad"), [(put, 4), (put, -5), (put, 2**32), (copy, 4), (copy, -1)])
def test_a_bad_index_is_reported_and_not_followed(fn, bad):
    memory = normal(4, 4, 8)
    before = memory.clone()
    with pytest.raises(fw.Error, match="an index is negative, or not below"):
        compiled(fn)(memory[1:3], tensor([bad]), normal(2, 1, 8))
        fw.synchronize()
    assert torch.equal(memory, before)


@pytest.mark.parametrize("at", [[2], [2, 0], [2, 0, 2]])
def test_under_deterministic_algorithms_the_last_value_wins(at):
    torch.use_deterministic_algorithms(True)
    try:
        check(put, (normal(3, 9, 8), tensor(at), normal(3, len(at), 8)))
    finally:
        torch.use_deterministic_algorithms(False)


def several_indices(x, at, new):
    x[at, at] = new[0]


def a_sum(x, at, new):
    x.index_put_((at,), new[0, 0], accumulate=True)


def a_mask(x, at, new):
    x[at.new_tensor([0, 1, 0]) > 0] = new[0, 0]


def test_a_sum_is_made_in_place():
    check(a_sum, (normal(3, 9, 8), tensor([2, 0, 2]), normal(3, 2, 8)))


@pytest.mark.parametrize("fn", [several_indices, a_mask])
def test_other_forms_are_left_to_aten(fn, programs):
    check(fn, (normal(3, 9, 8), tensor([2, 0]), normal(3, 2, 8)), fallback="aten")
    assert "aten.index_put_.default" in fallbacks(programs)


@dynamic_too
def test_the_index_advances_in_the_same_call(dynamic):
    def fn(x, at, new):
        x[at] = new
        at += 1

    check(fn, (normal(400), torch.randperm(399).to(DEVICE), normal(399)), dynamic=dynamic)


def random_program(seed):
    """Reads and scatters of two inputs of 6 by 8, in any order."""
    draw = random.Random(seed)
    reads = ["{}[1:3] * 2", "{}[at]", "{}[at].flip(0)", "{}.cumsum(0)[4:]", "{}.softmax(0)[:2]"]
    reads += ["{}.sum(0) + new", "{}[:2] + {value}", "{value} - 1"]
    lines, values = [], ["new"]
    for number in range(draw.randint(2, 6)):
        read = draw.choice(reads).format(draw.choice("xy"), value=draw.choice(values))
        values.append(f"v{number}")
        write = draw.choice(["{}[at] = {}", "{}[at - 1] = {}", "{}.index_copy_(0, 5 - at, {})"])
        lines += [f"v{number} = {read}", write.format(draw.choice("xy"), draw.choice(values))]
    lines.append(f"return {' + '.join(draw.sample(values, 2))}, {draw.choice('xy')}[2:4] + 1")
    scope = {}
    exec("def fn(x, y, new, at):\n    " + "\n    ".join(lines), scope)
    return scope["fn"]


@pytest.mark.parametrize("seed", range(16))
def test_readers_see_the_values_of_their_time(seed, programs):
    args = normal(6, 8), normal(6, 8), normal(2, 8), tensor([3, 0])
    check(random_program(seed), args, fallback="aten", layouts=False, dynamic=seed % 4 == 0)
    assert not any("index" in name for name in fallbacks(programs))


def test_a_product_of_halves_reads_the_old_values():
    def fn(x, weight, new, at):
        rows = x[:2]
        doubled = rows.float().sum(0) + new
        product = rows @ weight
        x[at] = rows + new
        return doubled, product, x[2:] @ weight

    x, weight, new = (normal(rows, 64, dtype=torch.bfloat16) / 4 for rows in (40, 64, 2))
    check(fn, (x, weight, new, tensor([1, 5])), fallback="aten")


def attend(x, weight, keys, values, position, cos):
    q, k, v = (x @ weight).unflatten(-1, (-1, 16)).transpose(1, 2).split((4, 2, 2), 1)
    low, high = k.chunk(2, -1)
    keys[:, :, position] = k * cos[position] + torch.cat((-high, low), -1)
    values[:, :, position] = v
    return F.scaled_dot_product_attention(q, keys, values, enable_gqa=True)


@pytest.mark.parametrize("batch", [1, 3])
def test_a_key_and_a_value_share_a_kernel_with_wide_stores(batch):
    sizes = [(batch, 1, 8), (8, 128), (batch, 2, 32, 16), (batch, 2, 32, 16), (32, 16)]
    *args, cos = (normal(*each, dtype=torch.bfloat16) / 2 for each in sizes)
    args += [tensor([7]), cos]
    check(attend, args, fallback="aten", matmul="aten")
    (graph,) = fw.explain(attend, *args, options={"matmul": "aten"}).graphs
    (writer,) = [each.source for each in graph.kernels if "if (position" in each.source]
    assert len(re.findall(r"if \(position\d+ < 32\) \{\s+storeGlobal\(", writer)) == 2
    assert not any("index" in name for name in graph.fallback_ops)
