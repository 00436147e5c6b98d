"""Matrix products: their values, and which of them are generated."""

import pytest
import torch
import torch.nn.functional as F
from backend_support import NAN, check, check_gradients, compiled, fallbacks, normal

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
