"""What is not generated runs through ATen within the one plan, and is listed."""

import pytest
import torch
import torch.nn.functional as F
from backend_support import (
    DEVICE,
    assert_matches,
    check,
    check_gradients,
    compiled,
    fallbacks,
    integers,
    normal,
)

import fusewright as fw
from fusewright.backend.lowerings import LOWERINGS

aten = torch.ops.aten


def test_one_plan_holds_kernels_and_calls(programs):
    def fn(x, w):
        values, order = ((x + 1) @ w).exp().nanmedian(1)
        return values.mode(0).values * 2, order

    check(fn, (normal(4, 5), normal(5, 6)), fallback="aten")
    assert len(programs) == 1
    assert fallbacks(programs) == ["aten.mm.default", "aten.nanmedian.dim", "aten.mode.default"]


def test_a_fallback_can_be_made_an_error():
    with pytest.raises(
        Exception, match=r"aten.mode.default\(torch.float32\[3\] on .* through ATen"
    ):
        compiled(lambda x: x.mode(0))(normal(3))


@pytest.mark.parametrize("error", [fw.Error, fw.InternalError])
def test_the_compilers_own_errors_are_not_swallowed(monkeypatch, error):
    def broken(op):
        raise error("a fault in the compiler")

    monkeypatch.setitem(LOWERINGS, aten.sin.default, broken)
    with pytest.raises(Exception, match="a fault in the compiler"):
        compiled(lambda x: x.sin(), "aten")(normal(3))


def test_an_error_of_aten_keeps_its_type():
    @torch.library.custom_op("fusewright_tests::fail", mutates_args=())
    def fail(x: torch.Tensor) -> torch.Tensor:
        raise KeyError("no such thing")

    fail.register_fake(torch.empty_like)
    with pytest.raises(KeyError, match="no such thing"):
        compiled(lambda x: fail(x * 2) + 1, "aten")(normal(3))


def test_sizes_that_depend_on_data(programs):
    def fn(x):
        chosen = (x * 2)[x > 0]
        return chosen.sin(), x + chosen.sum(), x * chosen.shape[0]

    check_gradients(fn, *((normal(20, grad=True),) for _ in range(2)), fallback="aten")
    assert len(programs) == 2


def test_numbers_read_from_tensors():
    def fn(x, counts):
        count = counts.sum().item()
        torch._check(count >= 0)
        return x * (x + 1).max().item() - 1, x.new_ones(count).sum() + x

    check(fn, *((normal(6), integers(1, 9, 3)) for _ in range(2)), fallback="aten")


def test_types_that_kernels_lack():
    def fn(x, z):
        rotated = torch.view_as_real(torch.view_as_complex(x * 2) * z.conj()) + 1
        coarse = (x + 1).to(torch.float8_e4m3fn)
        return rotated, z.conj().imag * 2, coarse.float() * 3, (x - 1).view(torch.int32) >> 23

    check(fn, (normal(5, 2), torch.complex(normal(5), normal(5))), fallback="aten")


def test_an_input_is_updated_after_another_type_has_viewed_it():
    def fn(x):
        bits = x.view(torch.int32).flip(0)
        x += 1
        return bits

    check(fn, (normal(300),), fallback="aten")


def test_sparse_tensors():
    fn = lambda x, y: torch.sparse.mm((x * 2).to_sparse(), y) + 1  # noqa: E731
    check(fn, (normal(4, 4).relu(), normal(4, 3)), fallback="aten", fullgraph=False)


def test_effects_keep_their_order(capfd):
    def fn(x):
        aten._print("first")
        y = x + 1
        aten._print("second")
        return y

    assert_matches(compiled(fn, "aten")(x := normal(3)), x + 1)
    assert capfd.readouterr().out.split() == ["first", "second"]


def test_custom_operators_that_mutate_or_break_their_promised_layout():
    @torch.library.custom_op("fusewright_tests::double_", mutates_args=["x"])
    def double_(x: torch.Tensor) -> None:
        x.mul_(2)

    @torch.library.custom_op("fusewright_tests::askew", mutates_args=())
    def askew(x: torch.Tensor) -> torch.Tensor:
        return x.new_empty(x.shape[1] + 1, x.shape[0] + 1)[1:, 1:].t().copy_(x)

    askew.register_fake(torch.empty_like)

    def fn(x):
        y = x + 1
        double_(y)
        double_(x)
        return askew(y) * x, askew(x)[1:] @ y.t()

    check(fn, (normal(4, 6),), fallback="aten", layouts=False)


def test_control_flow():
    def fn(x):
        return torch.cond(x.sum() > 0, torch.sin, torch.cos, (x * 2,)) + 1

    check(fn, (normal(5).abs(),), (-normal(5).abs(),), fallback="aten")


@pytest.mark.parametrize("masked", [False, True])
def test_attention(masked):
    def fn(qkv, mask):
        q, k, v = (qkv * 0.5).unflatten(2, (3, 2, 16)).permute(2, 0, 3, 1, 4)
        attended = F.scaled_dot_product_attention(q, k, v, mask if masked else None)
        return attended.transpose(1, 2).flatten(2) + 1

    def call(length):
        mask = torch.ones(length, length, dtype=torch.bool, device=DEVICE).tril()
        return normal(4, length, 96, dtype=torch.bfloat16, grad=True), mask

    check_gradients(fn, call(9), call(24), tolerance=5e-2, fallback="aten")


@pytest.mark.gpu
def test_tensors_on_the_cpu_and_the_gpu():
    def fn(x, table):
        return ((x * 2).cpu() + table).sin().cuda() + x, x.sum().cpu() * x

    check_gradients(fn, (normal(7, grad=True), torch.randn(7, requires_grad=True)), fallback="aten")
