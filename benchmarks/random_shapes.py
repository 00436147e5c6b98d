"""Ordinary programs over shapes, axes, layouts and types drawn at random, for compare.py."""

import math
import random

import torch
import torch.nn.functional as F
from memory_bound import Case

aten = torch.ops.aten

EXTENTS = (2, 3, 5, 6, 8, 13, 16, 20, 32, 48, 63, 64, 100, 128, 192, 255, 256, 500, 512, 640)
EXTENTS += (1024, 1025, 2000, 2304, 4096, 8191, 16384, 100000)


def but(axis, x):
    return [each for each in range(x.dim()) if each != axis]


def centred(x, axes):
    wide = x.float()
    wide = wide - wide.mean(axes, keepdim=True)
    return (wide * (wide.square().mean(axes, keepdim=True) + 0.1).rsqrt()).type_as(x)


def affine(x, y, v, axis):
    return F.gelu(x * v, approximate="tanh")


def residual(x, y, v, axis):
    return x + y


def difference(x, y, v, axis):
    length = x.shape[axis] - 1
    return x.narrow(axis, 1, length) - x.narrow(axis, 0, length)


def joined(x, y, v, axis):
    return torch.cat([x * v, y], axis)


def swapped(x, y, v, axis):
    return x.transpose(axis, axis - 1).clone(memory_format=torch.contiguous_format)


def dot(x, y, v, axis):
    return (x.float() * y).sum(axis)


def channel_peak(x, y, v, axis):
    return x.abs().amax(but(axis, x))


def log_softmax(x, y, v, axis):
    return x.log_softmax(axis)


def channel_norm(x, y, v, axis):
    return centred(x, but(axis, x)) * v


def residual_norm(x, y, v, axis):
    return centred(x + y, [axis])


def bias_gradient(x, y, v, axis):
    gradient = aten.silu_backward(x, y)
    return gradient, gradient.float().sum(but(axis, x))


def softmax_gradient(x, y, v, axis):
    return aten._softmax_backward_data(x, y, axis, y.dtype)


# Each with its family, and which of x, y and v it reads.
PROGRAMS = [
    (affine, "pointwise", "xv"),
    (residual, "pointwise", "xy"),
    (difference, "movement", "x"),
    (joined, "movement", "xyv"),
    (swapped, "movement", "x"),
    (dot, "reduction", "xy"),
    (channel_peak, "reduction", "x"),
    (log_softmax, "norm", "x"),
    (channel_norm, "norm", "xv"),
    (residual_norm, "norm", "xy"),
    (bias_gradient, "gradient", "xy"),
    (softmax_gradient, "gradient", "xy"),
]


def _case(dice, program, family, reads, elements):
    shape = [1] * dice.randint(2, 4)
    while not elements <= math.prod(shape) <= 4 * elements:
        shape = dice.choices(EXTENTS, k=len(shape))
    axis = dice.randrange(len(shape))
    dtype = dice.choice([torch.bfloat16, torch.bfloat16, torch.float32])
    order = list(range(len(shape)))
    if dice.random() < 0.3:
        order.append(order.pop(dice.randrange(len(shape) - 1)))

    def make(shape):
        along = [size if each == axis else 1 for each, size in enumerate(shape)]
        layouts = {
            "x": lambda: torch.empty_permuted(shape, order, dtype=dtype),
            "y": lambda: torch.empty(shape, dtype=dtype),
            "v": lambda: torch.empty(along, dtype=dtype),
        }
        return [layouts[name]().normal_() for name in reads]

    def fn(*tensors):
        given = dict(zip(reads, tensors, strict=True))
        return program(given["x"], given.get("y"), given.get("v"), axis)

    fn.__name__ = f"{program.__name__}@{axis},{dtype.itemsize}B,{''.join(map(str, order))}"
    return Case(family, fn, make, tuple(shape))


def random_cases(seed, count=96, elements=16 * 10**6):
    """The main input of each has between `elements` and four times as many."""
    dice = random.Random(seed)
    return [_case(dice, *PROGRAMS[i % len(PROGRAMS)], elements) for i in range(count)]
