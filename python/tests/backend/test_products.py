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
    [(F.gelu, 256, True), (lambda y: y, 16384, False), (lambda y: y.relu().softmax(1), 256, False)],
)
def test_auto_fuses_where_the_saved_traffic_outweighs_the_main_loop(after, depth, is_fused):
    a, b = (torch.empty(4096, depth, dtype=HALF, device="meta") for _ in range(2))
    report = fw.explain(lambda a, b: after(a @ b.T), a, b, target="h100")
    assert (not report.fallback_ops) == is_fused
    assert fw.explain(lambda a, b: after(a @ b.T), a, b, target="a100").fallback_ops


def test_auto_generates_products_with_a_vector_and_reports_only_the_others():
    def block(x, many, gate, up):
        return F.silu(F.linear(x, gate)) * F.linear(x, up), F.linear(many, up)

    sizes = [(1, 1024), (512, 1024), (4096, 1024), (4096, 1024)]
    report = fw.explain(block, *(torch.empty(each, dtype=HALF, device="meta") for each in sizes))
    assert [kernel.scheduler for kernel in report.kernels] == ["inner reduction"]
    assert report.fallback_ops == ["aten.mm.default"]


@pytest.mark.parametrize("dynamic", [False, True])
def test_auto_chooses_anew_for_each_size(dynamic):
    def block(x, w, b):
        y = F.linear(x.t().contiguous().t() + 1, w, b)
        return y, y.relu() @ w

    calls = [[whole_numbers(m, 40), whole_numbers(24, 40), whole_numbers(24)] for m in (1, 9, 2)]
    check(block, *calls, fallback="aten", dynamic=dynamic)


def test_an_operand_that_is_dear_to_compute_is_stored_once():
    def gradients(x, w):
        g = x.tanh().sin()
        return g @ w, g.T @ x

    x, w = (torch.empty(4096, 4096, dtype=HALF, device="meta") for _ in range(2))
    assert [kernel.scheduler for kernel in fw.explain(gradients, x, w).kernels] == ["pointwise"]


@pytest.mark.parametrize("matmul", ["auto", "fused"])
@pytest.mark.parametrize(
    "view",
    [
        lambda x: x[:16],
        lambda x: x[::2].t()[:, :16],
        lambda x: x.as_strided((16, 16), (16, 1), 3),
        lambda x: x.flatten().unfold(0, 16, 16)[:16],
        lambda x: x.view(2, 16, 16).diagonal(0, 1, 2).repeat(8, 1),
    ],
)
def test_a_product_reads_its_operand_before_that_is_overwritten(view, matmul):
    def fn(x, w):
        y = view(x) @ w
        x.add_(1)
        return y

    check(fn, (whole_numbers(32, 16), whole_numbers(16, 8)), fallback="aten", matmul=matmul)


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


def whole_numbers(*sizes):
    return integers(-2, 3, *sizes, dtype=HALF)


@pytest.mark.parametrize("depth", [394, 397, 99])
def test_misaligned_rows_that_end_in_a_partial_vector(depth):
    a, b = (whole_numbers(127 if ON_GPU else 1, 127, depth) for _ in range(2))
    got = compiled(lambda a, b: a @ b.mT, matmul="fused")(a, b)
    assert_matches(got, (a.double() @ b.double().mT).to(HALF), tolerance=0)


SURROUNDINGS = {
    "over its own operand": lambda a, b: a.copy_(a @ b) + 1,
    "onto its own operand": lambda a, b: b.copy_(torch.addmm(b, a, b)) * 2,
    "flipped operands": lambda a, b: a.flip(0) @ b.flip(1),
    "strided operands": lambda a, b: a[::2, ::2] @ b[::2],
    "a chain": lambda a, b: (a @ b).clamp(-2, 2) @ b.T,
    "two in one sum": lambda a, b: a @ b + (a @ a).T,
    "looked up": lambda a, b: (a @ b)[a[0].long().abs()],
    "gated halves": lambda a, b: torch.mul(*(a @ b).sign().chunk(2, -1)),
    "broadcast": lambda a, b: (a @ b)[None] + b[:3, None],
    "groups of columns": lambda a, b: (a @ b).view(72, 9, 8).float().sum(2),
    "argmax": lambda a, b: (a @ b).argmax(1),
    "normalized": lambda a, b: F.layer_norm(a @ b, (72,)),
    "diagonal": lambda a, b: (a @ b).diagonal() + 1,
}


@pytest.mark.parametrize("name", SURROUNDINGS)
def test_what_surrounds_a_product(name):
    check(SURROUNDINGS[name], (whole_numbers(72, 72), whole_numbers(72, 72)))


def test_special_values_count_only_inside_the_operands():
    a, b = whole_numbers(20, 88), whole_numbers(88, 24)
    a[:, 72:] = b[72:] = a[3, 71] = NAN
    b[71, 5] = float("inf")
    check(lambda a, b: a @ b, (a[:, :72], b[:72]))


@pytest.mark.parametrize("is_transpose_first", [False, True])
def test_a_matrix_and_its_transpose_share_their_cast(is_transpose_first):
    def fn(x):
        a, b = (x.mT, x) if is_transpose_first else (x, x.mT)
        return a.bfloat16() @ b.bfloat16()

    x = normal(3, 24, 40, grad=True)
    check_gradients(fn, (x,), tolerance=2e-2, fallback="aten")
    assert len(fw.explain(fn, x.detach(), options={"matmul": "aten"}).kernels) == 1


@pytest.mark.parametrize("matmul", ["auto", "fused", "aten"])
def test_a_float_result_after_a_product_leaves_its_operands_approximate(matmul):
    def fn(x, w):
        return (F.gelu(x) @ w).float().sum(1)

    args = [torch.empty(512, 512, dtype=torch.bfloat16, device="meta") for _ in range(2)]
    kernels = fw.explain(fn, *args, options={"matmul": matmul}).kernels
    assert any("approximate_normalCdf" in kernel.source for kernel in kernels)
