"""Scans, sorts and selections against eager, forward and backward."""

import pytest
import torch
from backend_support import (
    INF,
    NAN,
    ON_GPU,
    assert_matches,
    check,
    check_gradients,
    compiled,
    fallbacks,
    integers,
    normal,
    tensor,
)
from torch._higher_order_ops import associative_scan

import fusewright as fw

TYPES = [torch.float32, torch.bfloat16, torch.float16, torch.float64, torch.int64, torch.int8]
SHAPES = [((5, 37), 1), ((300, 6), 0), ((3, 70, 8), 1), ((2, 4100), -1), ((1, 3), 0), ((9000,), 0)]
SPECIAL = [1.0, -0.0, NAN, 0.0, -INF, 2.0, INF, -NAN, 0.0, -0.0, 2.0, -3.5, 1e-40, -1e-40]


def kernels_of(fn, *args):
    return [kernel for graph in fw.explain(fn, *args).graphs for kernel in graph.kernels]


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(("shape", "axis"), SHAPES)
def test_scans_along_any_axis(shape, axis, dynamic):
    def fn(x, n):
        scans = x.cumsum(axis), (1 + x / 999).cumprod(axis), x.logcumsumexp(axis)
        return scans, n.cumsum(axis), (n > 0).cumsum(axis), n.cummax(axis), n.cummin(axis)

    check(fn, (normal(*shape), integers(-9, 9, *shape)), tolerance=1e-3, dynamic=dynamic)


@pytest.mark.parametrize("dtype", TYPES[:4])
def test_scans_of_special_values(dtype):
    x = torch.stack([tensor(SPECIAL).roll(i) for i in range(len(SPECIAL))]).to(dtype)
    check(lambda x: (x.cumsum(1), x.cumprod(1), x.cummax(1), x.cummin(0)), (x,))


def test_a_scan_shares_a_kernel_with_its_neighbours():
    def fn(x):
        return 1 - x.float().softmax(-1).cumsum(-1).to(x.dtype)

    for width in (100, 20000):
        x = normal(3, width, dtype=torch.bfloat16)
        check(fn, (x,))
        assert len(kernels_of(fn, x.new_empty(2000, width, device="meta"))) == 1


def test_running_extremes_without_their_indices():
    def fn(x):
        extremes = x.cummax(1).values, x.cummin(0).values
        return extremes, [each.signbit() & (each == 0) for each in extremes]

    check(fn, (torch.stack([tensor(SPECIAL).roll(i) for i in range(len(SPECIAL))]),), tolerance=0)


def test_gradients_of_scans_are_scans(programs):
    def fn(x):
        return x.cumsum(1), x.cumprod(1), x.logcumsumexp(0), x.cummax(1).values

    x = normal(4, 40)
    x[1, 7] = x[2, 0] = x[2, 30] = x[3, 39] = 0
    check_gradients(fn, (x.requires_grad_(),))
    programs.clear()
    check_gradients(lambda x: x.cumprod(1), (x,))
    assert str(programs[-1].script.fusion).count("\n") < 100


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("axis", [0, 1])
def test_a_linear_recurrence(axis, reverse):
    def merge(earlier, later):
        return earlier[0] * later[0], earlier[1] * later[0] + later[1]

    a, b = normal(45, 300).sigmoid(), normal(45, 300)
    want = [b.select(axis, -1 if reverse else 0)]
    for step in list(range(b.shape[axis]))[:: -1 if reverse else 1][1:]:
        want.append(want[-1] * a.select(axis, step) + b.select(axis, step))

    def fn(a, b):
        if ON_GPU:
            return associative_scan(merge, (a, b), axis, reverse=reverse)[1]
        # What that comes to. It refuses tensors on the CPU.
        ends = [0] if reverse else []
        pair = [each.movedim(axis, 0).flip(ends) for each in (a, b)]
        scan = torch.ops.higher_order.associative_scan
        return scan(lambda *x: list(merge(x[:2], x[2:])), pair, ())[1].flip(ends).movedim(0, axis)

    got = compiled(fn)(a, b)
    torch.testing.assert_close(got, torch.stack(want[:: -1 if reverse else 1], axis))


@pytest.mark.parametrize("dtype", [*TYPES, torch.bool, torch.uint8])
@pytest.mark.parametrize("descending", [False, True])
def test_a_stable_sort_of_any_type(dtype, descending):
    x = integers(-99, 99, 5, 45)
    x = (x > 0 if dtype == torch.bool else x).to(dtype)
    if dtype.is_floating_point:
        x[:, 3:17] = tensor(SPECIAL)
    elif dtype != torch.bool:
        x[:, 3], x[:, 9] = torch.iinfo(dtype).max, torch.iinfo(dtype).min

    def fn(x):
        values, indices = x.sort(stable=True, descending=descending)
        zeros = values.signbit() & (values == 0)
        return values, indices, zeros, (x[:, 2:]).sort(descending=descending).values

    # On a GPU, eager may put a NaN with its sign bit set first.
    assert_matches([each.cpu() for each in compiled(fn)(x)], fn(x.cpu()), tolerance=0)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(("shape", "axis"), SHAPES[:5])
def test_sorts_along_any_axis(shape, axis, dynamic):
    check(lambda x: x.sort(dim=axis, stable=True), (normal(*shape),), tolerance=0, dynamic=dynamic)


@pytest.mark.parametrize(
    ("shape", "axis", "k"),
    [
        ((70, 128), 1, 8),
        ((5, 37), 1, 1),
        ((300, 6), 0, 5),
        ((2, 1000), 1, 300),
        ((2, 50257), 1, 50),
        ((9001, 2), 0, 3),
    ],
)
def test_top_k(shape, axis, k):
    x = torch.randperm(shape[0] * shape[1]).view(shape).to(normal(1)) - 99
    x[-1, -1] = NAN

    def fn(x):
        return x.topk(k, axis), x.topk(k, axis, largest=False), (x + 1).topk(k, axis).values

    check(fn, (x,), tolerance=0, layouts=False)


def test_top_k_shares_a_kernel_with_what_comes_before():
    def fn(x):
        return x.float().softmax(-1).topk(8)

    assert len(kernels_of(fn, normal(512, 128, dtype=torch.bfloat16))) == 1


def test_selections_by_rank():
    def fn(x):
        return x.median(1), x.median(0, keepdim=True), x.kthvalue(3, 1), x.median(), x[1:].median()

    x = normal(7, 30)
    x[0, 11] = NAN
    check(fn, (x,), tolerance=0)


def test_kthvalue_names_the_first_of_equal_values():
    values, indices = compiled(lambda x: x.kthvalue(3))(tensor([[5, 2, 5, 5], [NAN, 1, NAN, 0]]))
    assert values[0] == 5 and values[1].isnan() and indices.tolist() == [0, 0]


def test_gradients_of_sorts():
    check_gradients(lambda x: (x.sort(0).values, x.topk(3).values), (normal(9, 20, grad=True),))


def test_a_long_sort_is_left_to_aten(programs):
    check(lambda x: x.sort().values, (normal(20000),), fallback="aten")
    assert fallbacks(programs) == ["aten.sort.default"]
