"""Chains of products, such as attention in plain PyTorch: values, gradients, kernels and memory."""

import random

import pytest
import torch
import torch.nn.functional as F
from backend_support import DEVICE, INF, ON_GPU, assert_matches, compiled, integers, normal
from torch.utils.checkpoint import checkpoint

import fusewright as fw

HALF, BFLOAT = torch.float16, torch.bfloat16


def distance(q, k):
    rows, columns = (torch.arange(each.shape[-2], device=q.device) for each in (q, k))
    return rows[:, None] - columns


def scores(q, k):
    return q @ k.repeat_interleave(q.shape[1] // k.shape[1], 1).mT * q.shape[-1] ** -0.5


def weigh(s, v):
    wide = s.to(torch.promote_types(s.dtype, torch.float32))
    return wide.softmax(-1).to(v.dtype) @ v.repeat_interleave(s.shape[1] // v.shape[1], 1)


def plain(q, k, v):
    return weigh(scores(q, k), v)


def causal(q, k, v):
    return weigh(scores(q, k).masked_fill(distance(q, k) < 0, -INF), v)


def triangle(q, k, v):
    seen = torch.ones(q.shape[-2], k.shape[-2], dtype=torch.bool, device=q.device).tril()
    return weigh(torch.where(seen, scores(q, k), -INF), v)


def capped_window(q, k, v):
    far = (distance(q, k) < 0) | (distance(q, k) >= 70)
    return weigh((torch.tanh(scores(q, k) / 3) * 3).masked_fill(far, -INF), v)


def sloped(q, k, v):
    slope = torch.exp2(-3.0 - torch.arange(q.shape[1], device=q.device))
    s = scores(q, k) - slope[:, None, None] * distance(q, k)
    return weigh(s.masked_fill(distance(q, k) < 0, -INF), v)


def sigmoid(q, k, v):
    return torch.sigmoid(q @ k.mT / 8 - 3) @ v


def squared_relu(q, k, v):
    return (q @ k.mT / 32).relu().square().tril() @ v


def decaying(q, k, v):
    decay = torch.exp(-0.05 * distance(q, k).abs()).to(q.dtype)
    return (q @ k.mT / 8 * decay) @ v


def prefix(q, k, v):
    is_prefix = torch.arange(k.shape[-2], device=q.device) < 20
    return weigh(scores(q, k).masked_fill(~((distance(q, k) >= 0) | is_prefix), -INF), v)


def finite_mask(q, k, v):
    """Its first rows are masked entirely, and so weigh all values alike."""
    return weigh(scores(q, k).masked_fill(distance(q, k) < 70, -1e4), v)


VARIANTS = [
    *(plain, causal, triangle, capped_window, sloped, sigmoid),
    *(squared_relu, decaying, prefix, finite_mask),
]


def operands(rows, columns, size, dtype=BFLOAT, heads=2, shared=1, grad=False):
    keys = (1, heads // shared, columns, size)
    return [
        normal(*sizes, dtype=dtype, grad=grad) for sizes in ((1, heads, rows, size), keys, keys)
    ]


def is_chain(kernel):
    return kernel.scheduler.startswith("chain of products")


def count_chains(fn, args, **settings):
    backward = any(each.requires_grad for each in args)
    report = fw.explain(fn, *args, backward=backward, **settings)
    return [sum(map(is_chain, graph.kernels)) for graph in report.graphs]


def with_gradients(fn, args):
    result = fn(*args)
    if not result.requires_grad:
        return [result]
    seed = torch.randn(result.shape, generator=torch.Generator().manual_seed(1)).to(BFLOAT)
    leaves = [each for each in args if each.requires_grad]
    return [result, *torch.autograd.grad(result, leaves, seed.to(result))]


def check_error(fn, *calls, **settings):
    """Against float64, it is at most twice eager's."""
    ours = compiled(fn, **settings)
    for args in calls:
        wide = [
            each.detach().double().requires_grad_(each.requires_grad)
            if each.is_floating_point()
            else each
            for each in args
        ]
        results = (with_gradients(*each) for each in ((ours, args), (fn, args), (fn, wide)))
        for got, eager, exact in zip(*results, strict=True):
            assert torch.equal(got.isnan(), eager.isnan())
            error, eagers = ((each - exact).nan_to_num().norm() for each in (got, eager))
            assert error <= 2 * eagers


@pytest.mark.parametrize("fn", VARIANTS)
def test_values_and_gradients(fn):
    args = operands(192, 192, 32, grad=True)
    assert count_chains(fn, args) == [1, 3 if fn is decaying else 2]  # its dk and dv share nothing
    check_error(fn, args)


@pytest.mark.parametrize("fn", VARIANTS)
def test_the_forward_is_one_kernel_on_each_gpu(fn):
    args = [torch.empty(2, 8, 1024, 64, dtype=BFLOAT, device="meta") for _ in range(3)]
    for target in ("h100", "a100"):
        report = fw.explain(fn, *args, target=target)
        assert list(map(is_chain, report.kernels)) == [True]


@pytest.mark.parametrize(
    ("rows", "columns", "size", "dtype"),
    [(130, 333, 64, HALF), (257, 131, 40, BFLOAT), (70, 300, 128, BFLOAT), (130, 64, 256, HALF)],
)
def test_lengths_and_sizes_that_divide_no_tile(rows, columns, size, dtype):
    args = operands(rows, columns, size, dtype)
    assert count_chains(causal, args) == [1]
    check_error(causal, args)


def test_grouped_keys_are_not_copied():
    args = operands(150, 170, 32, heads=4, shared=2, grad=True)
    assert len(fw.explain(causal, *(each.detach() for each in args)).kernels) == 1
    check_error(causal, args)


def test_symbolic_lengths():
    calls = [operands(*lengths, 32, grad=True) for lengths in ((150, 170), (200, 129), (30, 9))]
    for each in calls[0]:
        torch._dynamo.mark_dynamic(each, 2)
    check_error(causal, *calls)


def test_heads_that_lie_within_one_projection():
    def fn(x):
        q, k, v = x.unflatten(-1, (3, 2, 32)).permute(2, 0, 3, 1, 4)
        return causal(q, k, v).transpose(1, 2).flatten(2)

    args = [normal(2, 140, 192, dtype=BFLOAT, grad=True)]
    assert count_chains(fn, args) == [1, 2]
    check_error(fn, args)


def test_a_row_that_is_masked_entirely_is_nan():
    def fn(q, k, v):
        return weigh(scores(q, k).masked_fill(distance(q, k) < 140, -INF), v)

    args = operands(300, 200, 32)
    assert count_chains(fn, args) == [1]
    check_error(fn, args)


@pytest.mark.parametrize("value", [INF, -INF, float("nan")])
def test_a_score_that_is_not_finite(value):
    def fn(q, k, v, bias):
        return weigh(scores(q, k) + bias, v)

    bias = normal(140, 200, dtype=BFLOAT)
    bias[3, 0], bias[5, 199], bias[7], bias[9, :130] = value, value, value, value
    args = [*operands(140, 200, 32), bias]
    assert count_chains(fn, args) == [1]
    check_error(fn, args)


def test_a_learned_bias_and_a_mask_from_data():
    def fn(q, k, v, bias, documents):
        apart = documents[:, None] != documents
        return weigh((scores(q, k) + bias).masked_fill(apart, -INF), v)

    bias = normal(2, 150, 150, dtype=BFLOAT, grad=True)
    args = [*operands(150, 150, 32, grad=True), bias, integers(0, 3, 150).sort().values]
    assert count_chains(fn, args)[0] == 1
    check_error(fn, args)


def test_a_backward_that_is_no_chain_has_the_scores_of_the_forward():
    """Rounded, they would lie far from the saved maximum."""

    def fn(q, k, v, bias):
        return weigh(scores(q, k) + bias, v)

    q, k, v = operands(150, 150, 32, grad=True)
    args = [(3000 * q).detach().requires_grad_(), k, v, normal(150, 150, dtype=BFLOAT, grad=True)]
    assert count_chains(fn, args)[0] == 1
    exact = with_gradients(fn, [each.detach().double().requires_grad_() for each in args])
    assert_matches(with_gradients(compiled(fn), args)[3], exact[3].to(BFLOAT), layouts=False)


@pytest.mark.parametrize("budget", [0.0, 0.05, 0.3, 1.0])
def test_a_saved_maximum_is_found_among_recomputed_scores(budget):
    def fn(q, k, v):
        s = scores(q, k).float()
        return (s - s.amax(-1, keepdim=True)).exp().to(v.dtype) @ v

    with torch._functorch.config.patch(activation_memory_budget=budget):
        check_error(fn, operands(150, 150, 32, grad=True))


def test_scores_that_meet_a_loaded_maximum_stay_rounded():
    def fn(q, k, v, maximum):
        return (q @ k.mT == maximum).to(v.dtype) @ v

    q, k = (integers(-30, 30, 2, 150, 32, dtype=BFLOAT) for _ in range(2))
    args = [q, k, normal(2, 150, 32, dtype=BFLOAT), (q @ k.mT).amax(-1, keepdim=True)]
    assert count_chains(fn, args) == [1]
    assert_matches(compiled(fn)(*args), fn(*args))


@pytest.mark.parametrize(
    "between",
    [
        lambda s: s % 4,
        lambda s: (s / 4).floor() * 4 - s,
        lambda s: (s > 1001).to(s.dtype),
        lambda s: (s.int() & 3).to(s.dtype),
        lambda s: s.half(),
        lambda s: (s % 4 * 64).float().softmax(-1).to(s.dtype),
    ],
)
@pytest.mark.parametrize("grad", [False, True])
def test_scores_stay_rounded_where_it_would_show(between, grad):
    def fn(q, k, v):
        weights = between(q @ k.mT)
        return weights @ v.to(weights.dtype)

    q, k = (integers(-30, 30, 2, 160, 32, dtype=BFLOAT).requires_grad_(grad) for _ in range(2))
    args = [q, k, torch.eye(160, 32, dtype=BFLOAT, device=DEVICE).repeat(2, 1, 1)]
    assert count_chains(fn, args)[0] == 1
    torch.testing.assert_close(compiled(fn)(*args), fn(*args), rtol=0, atol=2**-11)


def test_a_comparison_with_infinity_needs_no_rounding():
    def fn(q, k, v):
        s = scores(q, k)
        return weigh(s.masked_fill(s == -INF, -1e4), v)

    assert count_chains(fn, operands(192, 192, 32, grad=True)) == [1, 2]


def two_products(q, k, v):
    return weigh(scores(q, k) + scores(v, q), v)


def two_softmaxes(q, k, v):
    return (scores(q, k).softmax(-1) - scores(k, q).softmax(-1) / 2) @ v


def checkpointed(q, k, v):
    return checkpoint(causal, q, k, v, use_reentrant=False)


def stacked(q, k, v):
    return causal(plain(q, k, v) + q, k, v).relu()


def one_matrix(q, k, v):
    return (q[0, 0] @ k[0, 1].T / 6).softmax(1) @ v[0, 0]


def along_the_queries(q, k, v):
    return scores(q, k).softmax(-2) @ v


def with_a_bias_in_the_product(q, k, v):
    bias = v.detach()[0, :, None, :, 0] * 4
    return weigh(torch.baddbmm(bias, q[0], k[0].mT, beta=0.5, alpha=0.2)[None], v)


@pytest.mark.parametrize("grad", [False, True])
def test_scores_from_baddbmm_are_not_stored(grad):
    args = operands(192, 192, 32, grad=grad)
    assert all(count_chains(with_a_bias_in_the_product, args))


def with_itself(q, k, v):
    return plain(q, q, q) + k * v


@pytest.mark.parametrize(
    "fn",
    [
        two_products,
        two_softmaxes,
        checkpointed,
        stacked,
        one_matrix,
        along_the_queries,
        with_itself,
        with_a_bias_in_the_product,
    ],
)
@pytest.mark.parametrize("grad", [False, True])
def test_other_arrangements(fn, grad):
    check_error(fn, operands(140, 140, 32, grad=grad))


def saves_its_product(q, k, v):
    product = q @ k[0, 0].T
    return product, product.sin().sum()


@pytest.mark.parametrize("fn", [lambda *args: [plain(*args)], saves_its_product])
def test_a_saved_result_that_is_overwritten_stops_the_backward(fn):
    results = compiled(fn)(*operands(140, 140, 32, grad=True))
    results[0].mul_(3)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        results[-1].sum().backward()


def test_a_bias_from_a_table_and_a_hash_of_positions():
    def fn(q, k, v, table):
        is_dropped = distance(q, k) * 16777213 * 16777199 * 16777183 < 0
        bias = table[distance(q, k).clamp(-8, 7) + 8]
        return weigh((scores(q, k) + bias).masked_fill(is_dropped, -INF), v)

    args = [*operands(150, 150, 32), normal(16, dtype=BFLOAT)]
    assert count_chains(fn, args) == [1]
    check_error(fn, args)


def test_scores_are_saved_rather_than_two_terms_of_their_size():
    def fn(q, k, v):
        by_query, by_key = scores(q, q).sort(-1).values, scores(k, k).sort(-1).values
        return (scores(q, k) + by_query + by_key).softmax(-1) @ v

    args, saved = operands(70, 70, 16, grad=True), []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x) or x, lambda x: x):
        compiled(fn)(*args)
    large = [x for x in saved if x.is_floating_point() and x.numel() >= 2 * 70 * 70]
    assert len({x.data_ptr() for x in large}) == 1
    check_error(fn, args)


@pytest.mark.parametrize("op", [torch.sort, torch.cummax, lambda x, axis: x.max(axis, True)])
def test_a_term_that_is_one_of_several_results(op):
    def fn(q, k, v, bias):
        return weigh(scores(q, k) + op(bias, -1).values, v)

    check_error(
        fn, [*operands(70, 70, 16, grad=True), normal(70, 70, dtype=BFLOAT)], fallback="aten"
    )


def test_weights_that_are_returned_are_computed_apart():
    def fn(q, k, v):
        weights = scores(q, k).softmax(-1)
        return weights @ v, weights

    args = operands(140, 140, 32)
    assert count_chains(fn, args) == [0]
    assert_matches(compiled(fn)(*args), fn(*args))


def test_dropout_is_the_same_in_both_halves():
    def fn(q, k, v):
        return F.dropout(scores(q, k).softmax(-1), 0.5) @ v

    q, k, v = operands(140, 140, 32, grad=True)
    result = compiled(fn)(q, k, v)
    seed = normal(*result.shape, dtype=BFLOAT)
    (gradient,) = torch.autograd.grad(result, v, seed)
    # The result is linear in v.
    sums = [(a.float() * b.float()).sum((-1, -2)) for a, b in ((result, seed), (gradient, v))]
    torch.testing.assert_close(*sums, rtol=0.02, atol=0.2)


TERMS = [
    lambda s, d: s * 1.7,
    lambda s, d: torch.tanh(s) * 4,
    lambda s, d: s - 0.03 * d.abs().to(s.dtype),
    lambda s, d: F.silu(s),
    lambda s, d: torch.where(d % 3 == 0, s, -s),
]
MASKS = [
    lambda d, n: d < -n,
    lambda d, n: d > n,
    lambda d, n: (d < -n) | (d > 2 * n),
    lambda d, n: (d > 1) & (d <= n),
    lambda d, n: ~(2 * d >= -n),
    lambda d, n: d == n,
]
WEIGHTS = [
    lambda s: s.softmax(-1),
    torch.sigmoid,
    lambda s: (s - s.logsumexp(-1, keepdim=True)).exp(),
    lambda s: s.exp() / (1 + s.exp().sum(-1, keepdim=True)),
    lambda s: s.softmax(-1).square(),
]


@pytest.mark.parametrize("seed", range(12))
def test_a_random_chain(seed):
    draw = random.Random(seed)
    terms, masks = draw.sample(TERMS, draw.randint(0, 2)), draw.sample(MASKS, draw.randint(0, 2))
    weights, reach = draw.choice(WEIGHTS), draw.randint(0, 150)

    def fn(q, k, v):
        s, d = scores(q, k), distance(q, k)
        for term in terms:
            s = term(s, d)
        for mask in masks:
            s = s.masked_fill(mask(d, reach), -INF)
        return weights(s) @ v

    rows, columns = draw.randint(100, 260), draw.randint(100, 260)
    size, dtype = draw.choice([16, 24, 33, 64]), draw.choice([HALF, BFLOAT])
    check_error(fn, operands(rows, columns, size, dtype, grad=seed % 2 == 0))


@pytest.mark.skipif(not ON_GPU, reason="it measures the GPU's allocator")
def test_memory_is_linear_in_length_and_gradients_repeat():
    ours = compiled(causal, dynamic=False)
    for length in (16384, 65536):
        args = operands(length, length, 64, grad=True)
        torch.cuda.reset_peak_memory_stats(DEVICE)
        before = torch.cuda.memory_allocated()
        first = with_gradients(ours, args)
        assert torch.cuda.max_memory_allocated() - before < 8 * args[0].nbytes
        assert all(map(torch.equal, first, with_gradients(ours, args)))
        library = with_gradients(
            lambda *a: F.scaled_dot_product_attention(*a, is_causal=True), args
        )
        assert_matches(first, library, layouts=False)
