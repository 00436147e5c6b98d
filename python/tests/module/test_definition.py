"""Each binding reaches the operation of its name, with its arguments in order."""

import operator
import re
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import fusewright as fw

REAL_OPERATORS = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow"]
COMPARISONS = ["lt", "le", "gt", "ge", "eq", "ne"]
BIT_OPERATORS = ["and_", "or_", "xor", "lshift", "rshift"]


@pytest.mark.parametrize("name", REAL_OPERATORS + COMPARISONS + BIT_OPERATORS)
def test_operators_match_torch(run, name):
    apply = getattr(operator, name)

    def function(a, b):
        return [apply(a, b), apply(a, 3), apply(3, b)]

    a, b = torch.tensor([1, 3, 5, 2]), torch.tensor([2, 3, 1, 4])
    assert_close(run(function, a, b), function(a, b))


def test_unary_operators_match_torch(run):
    def function(a):
        return [-a, abs(a), ~a]

    a = torch.tensor([-2, 0, 7])
    assert_close(run(function, a), function(a))


# Of x[4, 6] and w[6].
OPERATIONS = {
    "trunc_divide": (fw.trunc_divide, lambda x, w: torch.div(x, w, rounding_mode="trunc")),
    "by name": (lambda x, w: fw.pointwise("floor_divide", [x, w]), torch.floor_divide),
    "where": (lambda x, w: fw.where(x > 0, w, 2.5), lambda x, w: torch.where(x > 0, w, 2.5)),
    "cast_op": (lambda x, w: fw.cast_op(torch.bfloat16, x), lambda x, w: x.bfloat16()),
    "clamp": (lambda x, w: fw.clamp(x, -0.5, w), lambda x, w: x.clamp(min=-0.5).clamp(max=w)),
    "@": (lambda x, w: fw.transpose(x) @ x, lambda x, w: x.T @ x),
    "fmax": (fw.fmax, torch.fmax),
    "nan_to_num": (
        lambda x, w: fw.nan_to_num(fw.log(x), nan=7),
        lambda x, w: x.log().nan_to_num(7),
    ),
    "slice": (lambda x, w: fw.slice(x, [(1, None, 1), (0, 5, 2)]), lambda x, w: x[1:, 0:5:2]),
    "pad": (lambda x, w: fw.pad(x, [1, 2], 9), lambda x, w: F.pad(x, [1, 2], value=9)),
    "cat": (lambda x, w: fw.cat([x, x * w], 0), lambda x, w: torch.cat([x, x * w])),
    "reshape": (lambda x, w: fw.reshape(x, [x.size(0) * 2, -1]), lambda x, w: x.reshape(8, 3)),
    "as_strided": (
        lambda x, w: fw.as_strided(x, [2, 3], [1, 6], 1),
        lambda x, w: x.as_strided([2, 3], [1, 6], 1),
    ),
    "transpose": (lambda x, w: fw.transpose(x), lambda x, w: x.T),
    "iota": (lambda x, w: fw.iota(w.size(0), 2, 3), lambda x, w: torch.arange(2, 20, 3)),
    "full": (lambda x, w: fw.full(x.sizes, 2), lambda x, w: torch.full_like(x, 2)),
    "argmin": (lambda x, w: fw.argmin(x, [0], True), lambda x, w: x.argmin(0, True)),
    "var": (lambda x, w: fw.var(x, [1], correction=0), lambda x, w: x.var(1, correction=0)),
    "welford": (lambda x, w: fw.welford(x, [1])[1], lambda x, w: x.var(1) * 5),
    "max_and_sum_exp": (
        lambda x, w: fw.max_and_sum_exp(x, [1])[1],
        lambda x, w: (x - x.amax(1, True)).exp().sum(1),
    ),
    "gelu": (
        lambda x, w: fw.gelu(x, fw.GeluKind.Tanh),
        lambda x, w: F.gelu(x, approximate="tanh"),
    ),
    "layer_norm": (
        lambda x, w: fw.layer_norm(x, 1, bias=w)[0],
        lambda x, w: F.layer_norm(x, [6], bias=w),
    ),
    "rms_norm": (
        lambda x, w: fw.rms_norm(x, 1, w, eps=0.5)[0],
        lambda x, w: F.rms_norm(x, [6], w, 0.5),
    ),
    "batch_norm": (
        lambda x, w: fw.batch_norm(x, w)[0],
        lambda x, w: F.batch_norm(x, None, None, w, training=True),
    ),
    "group_norm": (lambda x, w: fw.group_norm(x, 2, w)[0], lambda x, w: F.group_norm(x, 2, w)),
}


@pytest.mark.parametrize("name", OPERATIONS)
def test_operations_match_torch(run, place, name):
    ours, theirs = OPERATIONS[name]
    x, w = torch.randn(4, 6), torch.randn(6)
    assert_close(run(ours, x.to(place), w.to(place))[0].cpu(), theirs(x, w))


def test_norm_gradients_come_in_order(run):
    def gradients(x, w, grad):
        _, mean, invstd = fw.layer_norm(x, 1, w)
        assert fw.layer_norm_backward(grad, x, 1, mean, invstd)[1] is None
        return fw.layer_norm_backward(grad, x, 1, mean, invstd, w)

    x, w, b, grad = (torch.randn(s, requires_grad=True) for s in [(4, 6), 6, 6, (4, 6)])
    expected = torch.autograd.grad(F.layer_norm(x, [6], w, b), (x, w, b), grad)
    assert_close(run(gradients, x, w, grad), list(expected))


def test_every_operation_of_the_headers_is_bound():
    headers = Path(__file__).resolve().parents[3] / "csrc" / "ops"
    text = "".join(path.read_text() for path in headers.glob("*.h") if path.name != "define.h")
    names = re.findall(r"^[A-Zs][\w:<>*]+ (\w+)\(", text, re.MULTILINE)
    assert len(names) > 80
    snake_case = [re.sub(r"(?<=.)([A-Z])", r"_\1", name).lower() for name in names]
    assert [name for name in snake_case if not hasattr(fw, name)] == []


def test_expressions_are_canonical():
    n, m = fw.Expr.symbol("n"), fw.Expr.symbol("m")
    assert n + m - n == m
    assert (4 * n + 2) // 2 == 2 * n + 1
    assert ((4 * n + 3) % 2).constant == 1
    assert (7 - fw.Expr(2)).constant == 5
    assert n.constant is None
    assert fw.max_of(n, 0) == n
    assert fw.max_of(fw.Expr.symbol("n", signed=True), 0) != fw.Expr.symbol("n", signed=True)
    assert {fw.Expr(-1): "found"}[-1] == "found"


def test_symbols_and_scalars_take_their_values_from_the_call(place):
    # Names that mean something in CUDA stay only names.
    rows, extra = fw.Expr.symbol("int"), fw.Expr.symbol("threadIdx")
    with fw.Fusion() as fusion:
        x = fusion.define_input([rows, 2], torch.float32, strides=[1, rows])
        scale, flag = fw.make_scalar(torch.float64), fw.make_scalar(torch.bool)
        for value in x, extra, scale, flag:
            fusion.add_input(value)
        fusion.add_output(fw.pad(fw.where(flag, x * scale, rows), [0, extra]))
    cache = fw.FusionExecutorCache(fusion)
    for count, width, factor, keep in (3, 1, 0.5, True), (5, 2, 2, True), (5, 0, 2.0, False):
        x = torch.randn(2, count, device=place).T
        expected = F.pad(x * factor if keep else torch.full_like(x, count), [0, width])
        assert_close(cache(x, width, factor, keep, simulate=x.is_cpu)[0], expected)
    assert cache.plan(x, 1, 1.0, True).kernels[0].compile().registers > 0


@pytest.mark.parametrize("dtype", list(fw.DataType))
def test_each_type_crosses_both_ways(run, place, dtype):
    assert fw.DataType.of(dtype.to_torch()) is dtype
    counted = torch.arange(5, device=place)
    x, flipped = (each.to(dtype.to_torch()) for each in (counted, counted.flip(0)))
    assert_close(run(lambda x: fw.flip(x, [0]), x)[0], flipped, rtol=0, atol=0)
