"""Each elementwise operation against eager, over types, layouts and special values."""

import pytest
import torch
import torch.nn.functional as F
from backend_support import INF, NAN, check, check_gradients, compiled, integers, normal, tensor

import fusewright as fw

REALS = [torch.float64, torch.float32, torch.float16, torch.bfloat16]
INTEGERS = [torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8]


def named(module, names):
    return {name: getattr(module, name) for name in names.split()}


UNARY = named(
    torch,
    """abs acos acosh asin asinh atan atanh ceil cos cosh erf erfc exp exp2 expm1 floor isfinite
    isinf isnan isneginf isposinf lgamma log log10 log1p log2 logical_not nan_to_num neg reciprocal
    relu round rsqrt sgn sigmoid sign signbit sin sinh sqrt square tan tanh trunc""",
)
ACTIVATIONS = {
    **named(
        F,
        """celu elu gelu hardshrink hardsigmoid hardswish hardtanh leaky_relu logsigmoid mish relu
        relu6 selu sigmoid silu softplus softshrink softsign tanh tanhshrink""",
    ),
    "gelu by tanh": lambda x: F.gelu(x, approximate="tanh"),
    "threshold": lambda x: F.threshold(x, 0.5, -3),
}
BINARY = named(
    torch,
    """add atan2 copysign div eq fmax fmin ge gt le logical_and logical_or logical_xor lt maximum
    minimum mul ne""",
)
DIVIDING = {
    **named(torch, "floor_divide fmod remainder"),
    "truncating": lambda a, b: torch.div(a, b, rounding_mode="trunc"),
}
BITWISE = named(torch, "bitwise_and bitwise_or bitwise_xor")
COMPOUND = {
    "add with alpha": lambda a, b: torch.add(a, b, alpha=3),
    "sub with alpha": lambda a, b: torch.sub(a, b, alpha=2),
    "rsub": lambda a, b: 5 - a,
    "addcmul": lambda a, b: torch.addcmul(a, a, b, value=2),
    "clamp": lambda a, b: a.clamp(1, 3),
    "clamp by a tensor": lambda a, b: a.clamp(min=b),
    "where": lambda a, b: torch.where(a > 1, a, b),
    "masked_fill": lambda a, b: a.masked_fill(b > 1, 4),
    "cube": lambda a, b: a**3,
    "power of zero": lambda a, b: a**0,
}
REAL_ONLY = {
    **named(torch, "hypot logaddexp pow sub xlogy"),
    "addcdiv": lambda a, b: torch.addcdiv(a, a, b, value=2),
    "frac": lambda a, b: a.frac(),
    "inverse root": lambda a, b: a.abs() ** -0.5,
    "inverse square": lambda a, b: a**-2,
    "number to a power": lambda a, b: 2**a,
    "by a number": lambda a, b: a / 3,
}


def all_of(table):
    return lambda *args: {name: function(*args) for name, function in table.items()}


def special(dtype):
    if dtype.is_floating_point:
        return tensor([NAN, -INF, -7.5, -1, -0.0, 0, 0.25, 0.5, 1, 1.5, 2.5, 6, INF], dtype)
    if dtype == torch.bool:
        return tensor([False, True])
    limits = torch.iinfo(dtype)
    return tensor(sorted({limits.min + 1, max(limits.min, -5), 0, 1, 2, 7, limits.max}), dtype)


@pytest.mark.parametrize("dtype", REALS, ids=str)
def test_unary_on_reals(dtype):
    check(all_of(UNARY), (special(dtype),))


@pytest.mark.parametrize("dtype", [torch.int64, torch.uint8], ids=str)
def test_unary_on_integers(dtype):
    check(all_of({**UNARY, "not": torch.bitwise_not}), (tensor([0, 1, 2, 5, 9], dtype),))


@pytest.mark.parametrize("dtype", REALS, ids=str)
def test_binary_on_reals(dtype):
    values = special(dtype)
    check(all_of(BINARY | DIVIDING | COMPOUND | REAL_ONLY), (values[:, None], values[1:]))


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_binary_on_integers(dtype):
    values = special(dtype)
    shifts = {"left": lambda a, b: a << (b & 3), "right": lambda a, b: a >> (b & 3)}
    table = BINARY | DIVIDING | BITWISE | COMPOUND | shifts
    check(all_of(table), (values[:, None], values[values != 0]))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16], ids=str)
def test_special_functions(dtype):
    values = special(dtype)
    finite = values[values.isfinite()]
    check(all_of(named(torch, "erfinv digamma frexp")), (values,))
    check(all_of(named(torch, "i0 sinc")), (finite,))
    check(lambda x: [x.polygamma(order) for order in range(4)], (finite * 1.01 + 0.1,))
    check(torch.special.zeta, (finite[:, None].double(), finite[finite > 0]))
    check(torch.nextafter, (values[:, None].float(), values.float()), tolerance=0)
    check(torch.ldexp, (values[:, None], tensor([-3, 0, 5], torch.int32)))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_angles_and_products_with_vectors(dtype):
    def fn(m, v):
        return m @ v, v @ v, m[:, 0].addmv(m, v, beta=0.5)

    check(torch.angle, (special(dtype).float(),))
    check(fn, (normal(5, 3, dtype=dtype), normal(3, dtype=dtype)))


def test_common_divisors_and_multiples():
    values = tensor([-12, -1, 0, 1, 18, 35, 2**20])
    check(all_of(named(torch, "gcd lcm")), (values[:, None], values))


def test_reals_out_of_range_become_integers_as_on_a_gpu():
    x = tensor([NAN, INF, -INF, 3e9, -2.9])
    wide, narrow = compiled(lambda x: (x.long(), x.int()))(x)
    assert wide.tolist() == [-(2**63), 2**63 - 1, -(2**63), 3 * 10**9, -2]
    assert narrow.tolist() == [0, 2**31 - 1, -(2**31), 2**31 - 1, -2]
    if x.is_cuda:
        assert (wide.tolist(), narrow.tolist()) == (x.long().tolist(), x.int().tolist())


def test_clipping_many_tensors_takes_few_kernels():
    def fn(*gradients):
        norm = torch.stack(torch._foreach_norm(gradients)).norm()
        return torch._foreach_mul(gradients, 1 / norm.clamp(min=1))

    check(fn, [normal(*sizes) for sizes in [(5, 8), (8,)] * 7])
    many = [torch.empty(sizes, device="meta") for sizes in [(500, 800), (800,)] * 24]
    assert len(fw.explain(fn, *many).kernels) < len(many) // 3


def test_binary_on_bools():
    values = special(torch.bool)
    check(all_of(BINARY | BITWISE), (values[:, None], values))


def test_types_promote_as_in_eager():
    def fn(operands):
        pairs = [(a, b) for a in operands for b in [*operands, 2, 2.5, True]]
        return [(a * b, a > b) for a, b in pairs]

    types = (torch.bool, torch.uint8, torch.int8, torch.float16, torch.bfloat16)
    lone = [tensor(3), tensor(1.5, torch.float64)]
    check(fn, ([integers(0, 100, 5, dtype=dtype) for dtype in types] + lone,))


def test_the_default_type_decides_a_quotient_of_integers():
    torch.set_default_dtype(torch.float64)
    try:
        check(lambda a: (a / 7, a * 0.1, a.sqrt()), (integers(2**40, 2**41, 9),))
    finally:
        torch.set_default_dtype(torch.float32)


def test_every_cast():
    types = [*REALS, *INTEGERS, torch.bool]
    values = [tensor([0, 1, 2.75, 100]).to(dtype) for dtype in types]
    check(lambda values: [x.to(dtype) for x in values for dtype in types], (values,), tolerance=0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_activations_and_their_gradients(dtype):
    def fn(xs):
        return {name: f(x) for (name, f), x in zip(ACTIVATIONS.items(), xs, strict=True)}

    check_gradients(fn, ([(normal(50, dtype=dtype) * 3).requires_grad_() for _ in ACTIVATIONS],))


def test_results_take_the_layout_that_eager_gives():
    image = normal(2, 6, 4, 5)
    last = image.contiguous(memory_format=torch.channels_last)
    layouts = [last, image.permute(3, 1, 0, 2), normal(2, 6, 4, 11)[..., 1::2], image[:1, :, :1]]
    layouts.append(normal(6, 1, 1).expand(2, 6, 4, 5))
    check(lambda x: (x.sin() * x, x.half(), x > 0, x.contiguous() + 1), *((x,) for x in layouts))


def test_operations_on_lists():
    def fn(a, b):
        return (
            torch._foreach_add(a, b, alpha=2),
            torch._foreach_mul(a, [2, 0.5]),
            torch._foreach_div(a, b[0][0]),
            torch._foreach_pow(2, a),
            torch._foreach_lerp(a, b, 0.25),
            torch._foreach_maximum(a, b),
            torch._foreach_minimum(a, 0.5),
            torch._foreach_addcmul(a, a, b),
            torch._foreach_addcdiv(a, a, b, [3, -1]),
            torch._foreach_sqrt_(b),
        )

    check(fn, ([normal(3), normal(2, 4)], [normal(3), normal(2, 4)]))


def test_a_compound_operation_rounds_once():
    a, b = tensor([60000.0], torch.float16), tensor([-40000.0], torch.float16)
    check(lambda a, b: (torch.addcmul(b, a, a / a + 0.5), torch.lerp(a, b, 0.25)), (a, b))
