"""Matrix products: their values, and which of them are generated."""

import random

import pytest
import torch
import torch.nn.functional as F
from backend_support import (
    NAN,
    ON_GPU,
    assert_matches,
    check,
    check_gradients,
    compiled,
    fallbacks,
    integers,
    normal,
)

import fusewright as fw

HALF = torch.float16


def halves(*shapes, grad=False):
    return [(normal(*shape) / 4).to(HALF).requires_grad_(grad) for shape in shapes]


def test_a_layer_and_its_gradients():
    def layer(x, w, b):
        return F.gelu(F.linear(x, w, b)) + x

    check_gradients(layer, halves((2, 12, 72), (72, 72), (72,), grad=True), tolerance=1e-2)


def test_scales_batches_and_changing_sizes():
    def scaled(x, a, b):
        return torch.baddbmm(x, a, b.mT, beta=0.5, alpha=2)

    calls = [halves((m, 1), (3, m, k), (3, 16, k)) for m, k in ((9, 80), (70, 33))]
    check(scaled, *calls, dynamic=True)


def test_a_beta_of_zero_hides_nan():
    x, a, b = halves((8,), (4, 16), (16, 8))
    check(lambda x, a, b: torch.addmm(x, a, b, beta=0), (x * NAN, a, b))


@pytest.mark.parametrize(("choice", "left"), [("fused", 0), ("aten", 1), ("auto", 1)])
def test_the_option_decides(programs, choice, left):
    check(lambda a, b: (a @ b).relu(), halves((8, 16), (16, 8)), fallback="aten", matmul=choice)
    assert len(fallbacks(programs)) == left


@pytest.mark.parametrize(
    ("after", "depth", "is_fused"),
    [(F.gelu, 256, True), (F.gelu, 16384, False), (lambda y: y.relu().softmax(1), 256, False)],
)
def test_auto_fuses_where_the_saved_traffic_outweighs_the_main_loop(after, depth, is_fused):
    a, b = (torch.empty(4096, depth, dtype=HALF, device="meta") for _ in range(2))
    report = fw.explain(lambda a, b: after(a @ b.T), a, b, target="h100")
    assert (not report.fallback_ops) == is_fused
    assert fw.explain(lambda a, b: after(a @ b.T), a, b, target="a100").fallback_ops


def test_an_unknown_choice_is_refused():
    with pytest.raises(Exception, match="'auto', 'fused' or 'aten'"):
        compiled(torch.relu, matmul="cutlass")(normal(2))


def awkward_matrix(draw, batch, rows, columns, dtype):
    """Transposed or not, cut from a larger one at any offset, and perhaps shared by the batch."""
    flips, margin = draw.random() < 0.5, draw.choice([0, 0, 8, 3])
    height, width = (columns, rows) if flips else (rows, columns)
    whole = integers(-2, 3, draw.choice([1, batch]), height, width + margin, dtype=dtype)
    part = whole[..., margin:].expand(batch, -1, -1)
    return part.mT if flips else part


EPILOGUES = [
    lambda y, x: y,
    lambda y, x: (y + x).relu(),
    lambda y, x: (y.mT + 1, y * x[:, :1]),
    lambda y, x: (y - y.amax(2, keepdim=True), y.amin(1)),
    lambda y, x: y.flatten(1)[:, ::2] + 1,
    lambda y, x: torch.cat([y, x], 2).float().sum(2),
]


@pytest.mark.parametrize("seed", range(60 if ON_GPU else 12))
def test_random_layouts_and_epilogues_are_exact_on_small_integers(seed):
    draw = random.Random(seed)
    step, most = draw.choice([1, 8, 8]), 700 if ON_GPU else 150
    m, n, k = (draw.randrange(step, most, step) for _ in range(3))
    batch, dtype = draw.randint(1, 40 if ON_GPU else 2), draw.choice([HALF, torch.bfloat16])
    a, b = awkward_matrix(draw, batch, m, k, dtype), awkward_matrix(draw, batch, k, n, dtype)
    x = integers(-2, 3, batch, m, n, dtype=dtype)
    after = EPILOGUES[seed % len(EPILOGUES)]
    got = compiled(lambda a, b, x: after(torch.bmm(a, b), x), dynamic=draw.random() < 0.5)(a, b, x)
    assert_matches(got, after((a.double() @ b.double()).to(dtype), x), tolerance=0, layouts=False)
