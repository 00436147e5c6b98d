"""The matrix products that `compare.py --products` times. A shape is M, N and K."""

import math

import torch.nn.functional as F
from memory_bound import cases, noise


def product_alone(x, weight, *_):
    return F.linear(x, weight)


def factors(shape):
    """The weight is scaled so that the product has the variance of its epilogue's operands."""
    rows, columns, depth = shape
    return noise((rows, depth)), noise((columns, depth)) / math.sqrt(depth)


def linear_gelu(x, weight, bias):
    return F.gelu(F.linear(x, weight, bias), approximate="tanh")


def with_bias(shape):
    return *factors(shape), noise(shape[1])


def linear_gate_residual(x, weight, gate, skip):
    return skip + gate.sigmoid() * F.linear(x, weight)


def with_gate_and_skip(shape):
    return *factors(shape), noise(shape[:2]), noise(shape[:2])


PRODUCTS = [
    *cases("product", linear_gelu, with_bias, (8192, 4096, 1024), (4096, 4096, 4096)),
    *cases("product", linear_gate_residual, with_gate_and_skip, (8192, 4096, 4096)),
]
