"""Chains with few rows, and PyTorch's attention functions as chains."""

import pytest
import torch
import torch.nn.functional as F
from backend_support import DEVICE, INF, assert_matches, compiled, integers, normal, tensor
from test_chains import (
    BFLOAT,
    HALF,
    VARIANTS,
    check_error,
    count_chains,
    is_chain,
    operands,
    plain,
    scores,
    weigh,
    with_gradients,
)
from torch.nn.attention import SDPBackend, flex_attention, sdpa_kernel

import fusewright as fw


def schedulers(fn, args):
    return [kernel.scheduler for kernel in fw.explain(fn, *args).kernels]


@pytest.mark.parametrize(
    ("rows", "columns", "size", "heads", "shared"),
    [(1, 2048, 64, 8, 4), (1, 1999, 40, 3, 1), (1, 1700, 128, 1, 1), (3, 1901, 32, 6, 3)],
)
def test_few_queries_share_out_their_keys(rows, columns, size, heads, shared):
    args = operands(rows, columns, size, heads=heads, shared=shared)
    chain, _merge = schedulers(plain, args)
    assert "by wgmma, columns in" in chain
    check_error(plain, args)


def test_heads_that_share_their_keys_become_rows():
    q, k = (torch.empty(64, *each, 64, dtype=BFLOAT, device="meta") for each in ((32, 1), (8, 512)))
    report = fw.explain(plain, q, k, k)
    assert len(report.kernels) == 1
    assert "over [512, 4, 512]" in report.graphs[0].explanation


@pytest.mark.parametrize("fn", VARIANTS)
def test_each_variant_in_parts(fn):
    args = operands(75, 900, 32, heads=1)
    assert "columns in" in schedulers(fn, args)[0]
    check_error(fn, args)


def test_gradients_of_few_queries_and_of_few_keys():
    check_error(plain, operands(4, 900, 32, heads=4, shared=2, grad=True))
    check_error(plain, operands(1100, 64, 16, heads=1, grad=True))


def test_a_cache_of_changing_length():
    calls = [operands(1, length, 32, heads=4, shared=2) for length in (900, 1025, 640, 3)]
    for each in calls[0][1:]:
        torch._dynamo.mark_dynamic(each, 2)
    check_error(plain, *calls)


@pytest.mark.parametrize("value", [INF, -INF, float("nan"), 3e4])
def test_a_part_that_is_not_finite(value):
    def fn(q, k, v, bias):
        return weigh(scores(q, k) + bias, v)

    bias = normal(4, 1, 800, dtype=BFLOAT)
    bias[0, 0, 799], bias[1, 0, :500], bias[2] = value, value, value
    args = [*operands(1, 800, 32, heads=4, shared=2), bias]
    assert "columns in" in schedulers(fn, args)[0]
    check_error(fn, args)


def assert_close_to_exact(fn, args):
    wide = [each.double() if each.is_floating_point() else each for each in args]
    assert_matches(compiled(fn)(*args).double(), fn(*wide), tolerance=1e-2, layouts=False)


@pytest.mark.parametrize(("length", "position"), [(800, 790), (800, 5), (800, -1), (64, -1)])
def test_a_step_against_a_static_cache(length, position):
    def fn(q, k, v, position):
        seen = torch.arange(length, device=q.device) <= position[:, None]
        return F.scaled_dot_product_attention(q, k, v, seen, enable_gqa=True)

    args = [*operands(1, length, 64, heads=8, shared=4), tensor([position])]
    assert count_chains(fn, args) == [1]
    assert_close_to_exact(fn, args)


def test_a_step_with_an_additive_mask_and_a_scale():
    def fn(q, k, v, mask):
        return F.scaled_dot_product_attention(q, k, v, mask, scale=0.3)

    mask = normal(2, 300, dtype=HALF).masked_fill(normal(2, 300) > 0, -INF)
    args = [*operands(2, 300, 32, HALF), mask]
    assert count_chains(fn, args) == [1]
    assert_close_to_exact(fn, args)


@pytest.mark.parametrize("grad", [False, True])
def test_a_bias_whose_heads_lie_innermost_is_added_in_a_chain(grad):
    def fn(q, k, v, bias):
        return F.scaled_dot_product_attention(q, k, v, bias.permute(2, 0, 1), scale=0.2)

    q, k, v = operands(150, 150, 32, grad=grad)
    args = [q, k, v, normal(150, 150, q.shape[1], dtype=q.dtype, grad=grad)]
    assert count_chains(fn, args)[0] == 1
    wide = [each.detach().double().requires_grad_(grad) for each in args]
    results = with_gradients(compiled(fn), args), with_gradients(fn, wide)
    for got, exact in zip(*results, strict=True):
        assert (got - exact).norm() < 2**-7 * exact.norm()


def test_what_stays_with_the_library():
    def chosen(q, k, v):
        with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
            return F.scaled_dot_product_attention(q, k, v)

    attend = F.scaled_dot_product_attention
    few = operands(1, 512, 64)
    assert count_chains(attend, few) == [1]
    assert count_chains(attend, few, options={"matmul": "aten"}) == [0]
    assert count_chains(chosen, few) == [0]
    assert count_chains(lambda *a: attend(*a, is_causal=True), few) == [0]
    assert count_chains(attend, operands(512, 512, 64)) == [0]
    assert count_chains(attend, operands(1, 512, 64, grad=True)) == [0, 0]


@pytest.fixture
def flex(monkeypatch):
    monkeypatch.setattr(flex_attention, "_validate_device", lambda *_: None)  # it refuses a CPU
    return flex_attention.flex_attention


@pytest.mark.parametrize("grad", [False, True])
def test_flex_attention_is_a_chain(flex, grad):
    slopes, documents = normal(4).abs() / 50, integers(0, 2, 200)

    def sees(b, h, i, j):
        return (j <= i - 9) & (documents[i] == documents[j])

    blocks = flex_attention.create_block_mask(sees, None, None, 200, 200, device=DEVICE)

    def fn(q, k, v):
        return flex(q, k, v, lambda s, b, h, i, j: s - slopes[h] * (i - j), blocks, enable_gqa=True)

    def exact(q, k, v):
        i = torch.arange(200, device=DEVICE)[:, None]
        s = scores(q, k) - slopes[:, None, None] * (i - i.T)
        weights = torch._safe_softmax(s.masked_fill(~sees(0, 0, i, i.T), -INF), -1)
        return weights @ v.repeat_interleave(2, 1)

    args = operands(200, 200, 32, heads=4, shared=2, grad=grad)
    assert count_chains(fn, args) == ([1, 2] if grad else [1])
    wide = [each.detach().double().requires_grad_() for each in args]
    got, want = compiled(fn)(*args), exact(*wide)
    assert not got[:, :, :9].any()
    assert_matches(got.double(), want, tolerance=2e-2)
    if grad:
        gradients = [
            torch.autograd.grad(y.square().sum(), x) for y, x in ((got, args), (want, wide))
        ]
        for ours, exactly in zip(*gradients, strict=True):
            assert (ours - exactly).norm() < 0.02 * exactly.norm()


def test_flex_attention_skips_the_tiles_of_a_causal_mask(flex):
    blocks = flex_attention.create_block_mask(
        lambda b, h, i, j: j <= i, None, None, 512, 512, device=DEVICE
    )
    report = fw.explain(lambda *a: flex(*a, block_mask=blocks), *operands(512, 512, 64, heads=64))
    assert list(map(is_chain, report.kernels)) == [True]
    assert "skips the tiles" in report.graphs[0].explanation


def test_flex_attention_that_stays_unfused_warns(flex):
    args = operands(32, 32, 16)
    with pytest.warns(UserWarning, match="log-sum-exp"):
        fw.explain(lambda *a: flex(*a, return_aux=flex_attention.AuxRequest(lse=True)), *args)
    with pytest.warns(UserWarning, match="not of a half type"):
        fw.explain(flex, *(each.float() for each in args))
