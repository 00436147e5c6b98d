"""`nn.RNN`, `nn.GRU`, `nn.LSTM` and `scan` as recurrences."""

import copy
import functools
import re

import pytest
import torch
from backend_support import DEVICE, assert_matches, check, compiled, integers, normal
from torch import nn
from torch._higher_order_ops.scan import scan
from torch.utils._pytree import tree_leaves, tree_map

import fusewright as fw

LAYERS = {
    "tanh": nn.RNN,
    "relu": functools.partial(nn.RNN, nonlinearity="relu"),
    "gru": nn.GRU,
    "lstm": nn.LSTM,
}


@pytest.fixture(autouse=True)
def trace_recurrent_layers():
    with torch._dynamo.config.patch(allow_rnn=True):
        yield


def results_and_gradients(run, module, args):
    results = tree_leaves(run(*args))
    generator = torch.Generator().manual_seed(1)
    seeds = [torch.randn(each.shape, generator=generator).half().to(each) for each in results]
    return [
        *results,
        *torch.autograd.grad(results, [*tree_leaves(args), *module.parameters()], seeds),
    ]


def check_layer(module, args, tolerance):
    module = module.to(DEVICE, tree_leaves(args)[0].dtype)
    exact = copy.deepcopy(module).double()
    wide = tree_map(lambda each: each.detach().double().requires_grad_(), args)
    got = results_and_gradients(compiled(lambda *a: module(*a), fallback="aten"), module, args)
    for ours, want in zip(got, results_and_gradients(exact, exact, wide), strict=True):
        assert ours.shape == want.shape
        assert ours.dtype == tree_leaves(args)[0].dtype
        assert (ours - want).norm() <= tolerance * want.norm()


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.float16, 4e-3)])
def test_values_and_gradients(name, dtype, tolerance):
    first = [normal(1, 3, 24, dtype=dtype, grad=True) for _ in range(1 + (name == "lstm"))]
    args = normal(6, 3, 10, dtype=dtype, grad=True), tuple(first) if first[1:] else first[0]
    check_layer(LAYERS[name](10, 24), args, tolerance)


@pytest.mark.parametrize(
    ("name", "sizes", "settings"),
    [
        ("lstm", (2, 5, 7), {"num_layers": 2, "bidirectional": True, "batch_first": True}),
        ("gru", (5, 7), {"bias": False, "bidirectional": True}),
        ("lstm", (1, 1, 7), {}),
        ("lstm", (3, 2, 7), {"proj_size": 4}),
    ],
)
def test_other_arrangements(name, sizes, settings):
    check_layer(LAYERS[name](7, 9, **settings), (normal(*sizes, grad=True),), 1e-5)


@pytest.mark.parametrize("name", LAYERS)
def test_each_half_keeps_the_weights_on_chip_in_one_kernel(name):
    module = LAYERS[name](256, 256, device="meta", dtype=torch.bfloat16)
    x = torch.empty(20, 8, 256, device="meta", dtype=torch.bfloat16)
    for graph in fw.explain(lambda x: module(x)[0], x, backward=True).graphs:
        (kernel,) = (each for each in graph.kernels if "recurrence" in each.scheduler)
        assert "on tensor cores" in kernel.scheduler


def test_operands_that_share_memory():
    module = nn.LSTM(4, 4).to(DEVICE)
    flat = torch.cat([each.detach().flatten() for each in module.parameters()])
    nn.utils.vector_to_parameters(flat, module.parameters())
    with torch.no_grad():
        args = normal(3, 2, 4), normal(1, 2, 4)
        check(lambda x, first: module(x, (first, first)), args, layouts=False, fallback="aten")


def test_autocast():
    module = nn.GRU(8, 16).to(DEVICE)
    x = normal(5, 2, 8)
    want = module(x)[0]
    with torch.autocast(DEVICE, torch.bfloat16):
        got = compiled(lambda x: module(x)[0], fallback="aten")(x)
    assert_matches(got.float(), want, tolerance=3e-2)


@pytest.mark.parametrize("reverse", [False, True])
def test_a_scan_is_one_kernel(reverse):
    def fn(first, xs, weight):
        def step(h, x):
            h = torch.tanh(h @ weight + x)
            return h, h * 2

        return scan(step, first, xs, reverse=reverse)

    args = normal(3, 20), normal(9, 3, 20), normal(20, 20) / 4
    kernels = fw.explain(fn, *args).kernels
    assert sum("persistent recurrence" in each.scheduler for each in kernels) == 1
    check(fn, args, layouts=False)


def test_the_gradient_of_a_scan():
    def step(h, x, weight):
        h = torch.tanh(h @ weight + x)
        return h, h.sum(-1)

    def fn(first, xs, weight):
        return scan(lambda h, x: step(h, x, weight), first, xs)[1]

    def unrolled(h, xs, weight):
        sums = []
        for x in xs:
            h, total = step(h, x, weight)
            sums.append(total)
        return torch.stack(sums)

    args = [normal(*sizes, grad=True) for sizes in ((3, 6), (5, 3, 6), (6, 6))]
    results = [each(*args) for each in (compiled(fn), unrolled)]
    assert_matches(*([y, *torch.autograd.grad(y.sum(), args)] for y in results), layouts=False)


def test_a_scan_with_a_lookup_a_softmax_and_a_counter():
    def fn(first, count, tokens, table):
        def step(state, token):
            h = (state[0] + table.index_select(0, token)).softmax(-1)
            return (h, state[1] + 1), h.amax(-1) * state[1]

        return scan(step, (first, count), tokens)

    args = normal(2, 7), integers(1, 5, 1), integers(0, 4, 6, 2), normal(4, 7)
    check(fn, args, layouts=False)


def test_a_body_that_has_no_lowering_is_left_to_pytorch():
    def fn(first, xs):
        return scan(lambda h, x: (torch.special.bessel_j0(h + x), h.clone()), first, xs)

    check(fn, (normal(4), normal(3, 4)), layouts=False, fallback="aten")


@pytest.mark.parametrize(("name", "batch", "width"), [("lstm", 16, 512), ("gru", 45, 328)])
def test_groups_of_blocks_share_out_a_batch(name, batch, width):
    module = LAYERS[name](8, width).to(DEVICE, torch.float16)
    x = normal(2, batch, 8, dtype=torch.float16, grad=True)
    text = fw.explain(lambda x: module(x)[0], x, backward=True).graphs[1].explanation
    blocks, parts = map(int, re.search(r"(\d+) blocks.*\n.*memory 1/(\d+) of", text).groups())
    assert blocks > parts
    check_layer(module, (x,), 4e-3)
