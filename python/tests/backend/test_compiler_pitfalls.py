"""Programs on which fusion compilers are known to go wrong, with fixed and with symbolic sizes."""

import pytest
import torch
import torch.nn.functional as F
from backend_support import (
    DEVICE,
    INF,
    NAN,
    ON_GPU,
    check,
    check_gradients,
    compiled,
    integers,
    normal,
    tensor,
)

pytestmark = pytest.mark.parametrize("dynamic", [None, True], ids=["static", "dynamic"])


def test_tiles_over_many_small_axes(dynamic):
    calls = [(normal(3, 5, n, 2, 7),) for n in (64, 67)]
    check(lambda x: x.permute(4, 3, 2, 1, 0).contiguous() - 1, *calls, dynamic=dynamic)


def test_vectors_over_stretched_and_pitched_rows(dynamic):
    def fn(pairs, table, keep):
        table.mul_(keep)
        regrouped = pairs[:, None].expand(-1, 5, -1).reshape(-1, 2, 5).transpose(0, 1)
        return regrouped.contiguous() * 2, table[:, :32] + 1

    table = normal(16, 33, dtype=torch.float16)
    check(fn, (normal(256, 2), table, normal(16, 33) > 0), dynamic=dynamic)


def test_a_half_row_kept_as_floats(dynamic):
    def fn(x):
        y = x.float()
        return (y - y.sum(1, keepdim=True)).bfloat16(), y.sum(0)

    check(fn, (integers(-2, 3, 9, 1024, dtype=torch.bfloat16),), dynamic=dynamic)


def test_large_values_from_arange(dynamic):
    fn = lambda x: torch.arange(len(x), device=x.device) * 900_000_007 - x  # noqa: E731
    check(fn, (integers(0, 5, 21),), dynamic=dynamic)


def test_more_batches_than_a_grid_axis_holds(dynamic):
    check(lambda x: (x.mT.contiguous(), x.sum(1)), (normal(66000, 2, 3),), dynamic=dynamic)


def test_stretched_operands(dynamic):
    def fn(x, mask, fill, row):
        return torch.where(mask, x, fill).amax(), row.expand(6, -1)[2:3] + row

    mask = tensor([False, True, False]).view(3, 1, 1).expand(3, 1, 4)
    check(fn, (normal(3, 1, 4), mask, tensor(-INF), normal(1, 5)), dynamic=dynamic)


def test_positions_are_logical_and_first(dynamic):
    def fn(x, flags):
        return (x.t() + 1).argmax(), *flags.max(0), flags.sum(0)

    flags = torch.arange(200, device=DEVICE)[:, None] >= integers(0, 200, 11)
    check(fn, (normal(19, 43), flags), dynamic=dynamic)


def test_empty_operands(dynamic):
    def fn(x, nothing):
        padded = F.pad(nothing, (2, 1), value=-4)
        totals = nothing.sum(1), nothing.sum(0), nothing.prod(1), nothing.mean(1)
        return torch.cat([nothing, x * 5], 1), padded, *totals

    check(fn, (normal(3, 7), normal(1, 0).expand(3, 0)), dynamic=dynamic)


def test_nan_survives_extremes(dynamic):
    x = normal(6, 2051)
    x[0, 0] = x[1, 32] = x[2, 2050] = NAN
    x[3], x[4] = INF, -INF

    def fn(x):
        return x.amax(1), x.amin(0), x.clamp(-1, 1), x.relu(), torch.minimum(x[5], x), x * 0, x - x

    check(fn, (x,), dynamic=dynamic)


def test_softmax_after_a_huge_scale(dynamic):
    check(lambda x, s: (x * s).softmax(1), (normal(8, 77), tensor([7.7e12])), dynamic=dynamic)


def test_variance_far_from_zero(dynamic):
    fn = lambda x: (x.var(1), F.layer_norm(x, x.shape[1:]))  # noqa: E731
    check(fn, (normal(4, 900) + 2000,), tolerance=1e-2, dynamic=dynamic)


def test_division_rounds_as_python_does(dynamic):
    def fn(a, b, x, y):
        return a // b, a % b, a.fmod(b), a.div(b, rounding_mode="trunc"), a // -3, x // y

    a = torch.arange(-12, 13, device=DEVICE)[:, None]
    check(fn, (a, tensor([-5, -1, 3]), a * 0.5, tensor([0.1, -0.05])), tolerance=0, dynamic=dynamic)


def test_narrow_types_stay_narrow(dynamic):
    def fn(a, b, x):
        return (a * b).long(), (a - b) // 3, (x - x.half().float()) * 4096

    a, b = (integers(0, 256, 300, dtype=torch.uint8) for _ in range(2))
    check(fn, (a, b, normal(300)), dynamic=dynamic)


def test_the_sign_of_zero(dynamic):
    fn = lambda x: (x.copysign(0.0), x.copysign(-0.0), (x * -0.0).reciprocal())  # noqa: E731
    check(fn, (tensor([3.0, -3.0]),), dynamic=dynamic)


def test_calls_that_differ_only_in_alignment_or_type(dynamic):
    storage = normal(4104)
    shifted = [storage[start : start + 4096] for start in (0, 4, 1, 2)]
    typed = [
        integers(-9, 9, 4096, dtype=each) for each in (torch.half, torch.bfloat16, torch.int16)
    ]
    check(lambda x: x * 5 - 2, *((x,) for x in shifted + typed), dynamic=dynamic)


def test_a_float_argument_never_goes_stale(dynamic):
    x = normal(9, 13)
    calls = [(x, limit) for limit in (0.25, 0.75, 1.25, 0.25)]
    check(lambda x, limit: (x * limit).clamp(max=limit), *calls, dynamic=dynamic)


def test_a_float_argument_keeps_its_alpha(dynamic):
    def fn(x, rate):
        return x.add(rate, alpha=3), x.sub(rate, alpha=rate), torch.sub(rate, x, alpha=3), x * rate

    calls = [(normal(5, grad=True), rate) for rate in (0.5, 0.25, 0.75, 1.5)]
    check_gradients(fn, *calls, fallback="aten", dynamic=dynamic)


def test_a_float_argument_is_compared_in_the_tensors_type(dynamic):
    def fn(lone, counts, limit):
        return lone > limit, lone == limit, counts > limit

    calls = [(tensor(0.3), tensor([0, 2**24 + 1]), limit) for limit in (0.1, 0.2, 0.3, 2.0**24)]
    check(fn, *calls, fallback="aten", dynamic=dynamic)


def test_an_item_has_no_axes(dynamic):
    def fn(x, scale):
        return x * scale.item(), x.sum() + scale.item()

    calls = [(normal(5, grad=True), tensor([[scale]])) for scale in (2.0, 3.0)]
    check_gradients(fn, *calls, fallback="aten", dynamic=dynamic)


def test_updates_in_place_read_the_old_values(dynamic):
    def fn(x, counter, square, saved, live):
        counter += 1
        square.add_(square.flip(0))
        saved.copy_(live)
        live *= 2
        return x * counter, saved + live

    args = (normal(70000), tensor(1.0), normal(300, 100), normal(4, 5), normal(4, 5))
    check(fn, args, dynamic=dynamic)


def test_rows_about_the_size_of_shared_memory(dynamic):
    calls = [(normal(2, n, dtype=torch.half), normal(n, dtype=torch.half)) for n in (82000, 116000)]
    check(lambda x, w: F.layer_norm(x, w.shape, w), *calls, dynamic=dynamic)


def test_graphs_whose_expansion_is_exponential(dynamic):
    def fn(x, y):
        for cut in (3, 20, 7, 16, 9, 1, 25, 16):
            x = x + torch.cat([x[:, cut:], -x[:, :cut]], 1) / 2
        for _ in range(50):
            y = y * y
        return x, y

    check(fn, (normal(5, 32), tensor([-1.0, 0.9, 1.1])), dynamic=dynamic)


@pytest.mark.gpu
def test_more_elements_than_32_bits_count(dynamic):
    fn = compiled(lambda a, b: a[:, None] + b, dynamic=dynamic)
    for n in (5, 46400):
        a, b = (integers(0, 50, n, dtype=torch.int8) for _ in range(2))
        assert torch.equal(fn(a, b), a[:, None] + b)


@pytest.mark.gpu
def test_more_tiles_and_long_rows_than_a_grid_axis_holds(dynamic):
    tall = integers(0, 99, 2**22 + 70, 17, dtype=torch.int8)
    check(lambda x: x.t().contiguous(), (tall,), dynamic=dynamic)
    overlapping = integers(-1, 2, 140000).float().as_strided((66000, 66100), (1, 1))
    assert torch.equal(
        compiled(lambda x: x.sum(1), dynamic=dynamic)(overlapping), overlapping.sum(1)
    )


def test_a_scatter_into_an_expanded_tensor_has_rows_of_its_own(dynamic):
    def fn(row, other):
        rows = row.expand(4, 4)
        return (
            torch.select_scatter(rows, other, 0, 1),
            torch.slice_scatter(rows, other[None], 0, 2, 3).t(),
            torch.diagonal_scatter(rows, other) * 2,
            torch.as_strided_scatter(rows, other, (4,), (3,), 1),
            rows.index_copy(0, tensor([2]), other[None]),
        )

    check(fn, (normal(4), normal(4)), dynamic=dynamic, fallback="aten")
    summed = lambda x, patch: torch.slice_scatter(x, patch, 1, 1, 3).sum(1)  # noqa: E731
    check_gradients(summed, (normal(2, 5, grad=True), normal(2, 2, grad=True)), dynamic=dynamic)


@pytest.mark.parametrize(
    "fn",
    [
        lambda x: x.clone().fill_diagonal_(-9).softmax(-1),
        lambda x: x.fill_diagonal_(-9) * 2,
        lambda x: x.clone().as_strided((2,), (3,), 1) * 2,
        lambda x: x.as_strided((2,), (3,), 1) * 2,
        lambda x: x.unfold(0, 1, 2).mul_(3) + 1,
        lambda x: x.clone().view(-1)[:8].view(torch.int64) + 1,
        lambda x: torch.view_as_complex(x.clone().view(-1)[:8].view(4, 2)).abs(),
    ],
)
def test_later_calls_at_other_storage_offsets(dynamic, fn):
    check(fn, *((matrix,) for matrix in normal(4, 3, 3)), dynamic=dynamic, fallback="aten")


@pytest.mark.parametrize(
    "update",
    [
        lambda x: x[:1].expand(3, 4).zero_(),
        lambda x: x.expand(1, 3, 4).fill_(1),
        lambda x: x.expand(2, 3, 4)[1].mul_(2),
        lambda x: torch.broadcast_tensors(x[0], x)[0].detach().fill_(2),
        lambda x: x.view(-1).unfold(0, 4, 2)[1].neg_(),
        lambda x: x.as_strided((3, 4), (1, 1)).__setitem__(0, 7),
    ],
)
@pytest.mark.parametrize("is_input", [False, True])
def test_updates_of_views_that_repeat_elements(dynamic, update, is_input):
    def fn(x):
        y = x if is_input else x * 2
        update(y)
        return y + 1

    x = tensor([[1e30, INF, 2, 3], [-INF, 5, 6, 7], [8, 9, 1e-30, 11]])
    with pytest.raises(Exception, match="whose elements may share memory"):
        compiled(fn, dynamic=dynamic)(x)
    with pytest.warns(UserWarning, match="a whole graph runs through ATen"):
        check(fn, (x,), dynamic=dynamic, fallback="aten")


def test_an_update_beside_an_expanded_view_is_generated(dynamic):
    def fn(x):
        row = x[:1] * 2
        rows = row.expand(3, 4)
        row[:, 1] = INF
        return rows.clone().add_(x)

    check(fn, (normal(3, 4),), dynamic=dynamic)


def test_chains_of_views_longer_than_the_stack(dynamic):
    def turned(x):
        for _ in range(160):
            x = x[None][0]
        return x

    check(lambda x: turned(x.mode(0)[0]) * 2, (normal(3, 4),), dynamic=dynamic, fallback="aten")


@pytest.mark.gpu
def test_bools_have_an_absolute_value(dynamic):
    check(lambda x: (x.abs(), F.softsign(x)), (tensor([True, False]),), dynamic=dynamic)


def test_a_remainder_by_zero_is_what_a_gpu_gives(dynamic):
    fn = lambda a, b: (a % b, a.fmod(b), a.int() % b.int(), a.byte() % b.byte())  # noqa: E731
    args = tensor([7, -7, 7]), tensor([0, 0, 4])
    want = [[2**32 - 1, -1, 3], [2**32 - 1, -1, 3], [-1, -1, 3], [255, 255, 3]]
    assert [each.tolist() for each in compiled(fn, dynamic=dynamic)(*args)] == want
    assert not ON_GPU or [each.tolist() for each in fn(*args)] == want


def test_nested_regions_are_fused(dynamic):
    @torch.compiler.nested_compile_region
    def inner(x):
        return F.gelu(x) + x

    @torch.compiler.nested_compile_region
    def block(x, w):
        return F.layer_norm(inner(x), x.shape[-1:]) * w

    args = normal(5, 8, grad=True), normal(8, grad=True)
    check_gradients(lambda x, w: block(block(x, w), w), args, dynamic=dynamic)


@pytest.mark.parametrize("strides", [(1, 0), (1, 1)])
def test_a_returned_view_of_overlapping_elements_has_eagers_gradient(strides, dynamic):
    def fn(x):
        return x.expand(2, *x.shape), x.t().split(2)[1], x * x.mean(0, True)

    def gradient(function):
        x = normal(12).as_strided((6, 4), strides).requires_grad_()
        results = function(x)
        seeds = [torch.arange(y.numel(), device=y.device).view(y.shape) * 1.0 for y in results[:2]]
        return torch.autograd.grad(results[:2], x, seeds)

    torch.testing.assert_close(gradient(compiled(fn, dynamic=dynamic)), gradient(fn))
