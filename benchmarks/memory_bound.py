"""The programs that compare.py times. Memory, not arithmetic, limits each of them."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F

aten = torch.ops.aten

SWEEP_ELEMENTS = 2**27  # 256 MB of bfloat16
SWEEP_WIDTHS = (
    *(64, 65, 100, 128, 255, 256, 512, 768, 1023, 1024, 2048, 4096, 5001),
    *(8192, 16384, 32768, 50257, 65536, 100003, 131072, 262144),
)


@dataclass(frozen=True)
class Case:
    family: str
    fn: Callable
    make: Callable  # from the shape to fresh arguments, on the default device
    shape: tuple[int, ...]

    @property
    def name(self):
        return f"{self.fn.__name__}[{'x'.join(map(str, self.shape))}]"

    def arguments(self):
        return self.make(self.shape)


def noise(shape):
    return torch.randn(shape, dtype=torch.bfloat16)


def operands(whole, vectors=0):
    """Some tensors of the whole shape, then some of its last axis alone."""
    return lambda shape: [noise(s) for s in [shape] * whole + [shape[-1:]] * vectors]


def bias_gelu(x, bias):
    return F.gelu(x + bias, approximate="tanh")


def swiglu(packed):
    gate, value = packed.chunk(2, -1)
    return F.silu(gate) * value


def rope(heads, cos, sin):
    front, back = heads.chunk(2, -1)
    return heads * cos + torch.cat([-back, front], -1) * sin


def rope_operands(shape):
    return noise(shape), noise(shape[-2:]), noise(shape[-2:])


def transpose_add(x, other):
    return other + x.T


def transposed_operands(shape):
    return noise(shape), noise(shape[::-1])


def row_sum(x):
    return x.sum(-1)


def column_sum(x):
    return x.sum(0)


def square_sum(x):
    return x.float().square().sum()


def cross_entropy(logits, labels):
    return F.cross_entropy(logits.float(), labels, reduction="none")


def labelled(shape):
    return noise(shape), torch.randint(shape[1], shape[:1])


def softmax(x):
    return F.softmax(x, -1)


def layer_norm(x, weight, bias):
    return F.layer_norm(x, x.shape[-1:], weight, bias)


def inverse_rms(wide, eps=1e-6):
    return (wide.square().mean(-1, keepdim=True) + eps).rsqrt()


def add_rms_norm(x, skip, weight):
    total = x + skip
    wide = total.float()
    return total, (wide * inverse_rms(wide)).type_as(x) * weight


def batch_norm_relu(images, weight, bias):
    return F.relu(F.batch_norm(images, None, None, weight, bias, training=True))


def channels_last_operands(shape):
    images = noise(shape).contiguous(memory_format=torch.channels_last)
    return images, torch.randn(shape[1]), torch.randn(shape[1])


def group_norm_silu(images, weight, bias):
    return F.silu(F.group_norm(images, 32, weight, bias))


def channels_first_operands(shape):
    return noise(shape), noise(shape[1]), noise(shape[1])


def softmax_backward(grad, result):
    return aten._softmax_backward_data(grad, result, -1, result.dtype)


def softmax_saved(shape):
    return noise(shape), softmax(noise(shape))


def layer_norm_backward(grad, x, mean, invstd, weight, bias):
    wanted = [True, True, True]
    return aten.native_layer_norm_backward(
        grad, x, x.shape[-1:], mean, invstd, weight, bias, wanted
    )


def layer_norm_saved(shape):
    grad, x, weight, bias = operands(2, 2)(shape)
    mean = x.float().mean(-1, keepdim=True)
    return grad, x, mean, inverse_rms(x - mean), weight, bias


def rms_norm_backward(grad, x, invstd, weight):
    unit = x.float() * invstd
    weighted = grad.float() * weight.float()
    along = (weighted * unit).mean(-1, keepdim=True)
    grad_x, grad_weight = (weighted - unit * along) * invstd, (grad.float() * unit).sum(0)
    return grad_x.type_as(x), grad_weight.type_as(weight)


def rms_norm_saved(shape):
    grad, x, weight = operands(2, 1)(shape)
    return grad, x, inverse_rms(x.float()), weight


def cases(family, fn, make, *shapes):
    return [Case(family, fn, make, shape) for shape in shapes]


WORKLOADS = [
    *cases("pointwise", bias_gelu, operands(1, 1), (16384, 4096)),
    *cases("pointwise", swiglu, operands(1), (8192, 28672)),
    *cases("pointwise", rope, rope_operands, (8, 32, 2048, 128)),
    *cases("pointwise", transpose_add, transposed_operands, (8192, 8192)),
    *cases("reduction", row_sum, operands(1), (16384, 8192)),
    *cases("reduction", column_sum, operands(1), (16384, 8192)),
    *cases("reduction", square_sum, operands(1), (16384, 8192)),
    *cases("reduction", cross_entropy, labelled, (8192, 50257), (4096, 128256)),
    *cases(
        "norm", softmax, operands(1), (65536, 1024), (8192, 8192), (4096, 32768), (1024, 131072)
    ),
    *cases("norm", layer_norm, operands(1, 2), (65536, 768), (16384, 4096), (4096, 32768)),
    *cases("norm", add_rms_norm, operands(2, 1), (16384, 4096), (4096, 16384)),
    *cases("norm", batch_norm_relu, channels_last_operands, (64, 256, 28, 28)),
    *cases("norm", group_norm_silu, channels_first_operands, (16, 640, 64, 64)),
    *cases("backward", softmax_backward, softmax_saved, (8192, 8192), (2048, 65536)),
    *cases(
        "backward",
        layer_norm_backward,
        layer_norm_saved,
        (32768, 1024),
        (16384, 4096),
        (4096, 16384),
    ),
    *cases("backward", rms_norm_backward, rms_norm_saved, (16384, 4096), (8192, 8192)),
]

_SWEEP_SHAPES = [(SWEEP_ELEMENTS // width, width) for width in SWEEP_WIDTHS]
SWEEP = [
    *cases("softmax", softmax, operands(1), *_SWEEP_SHAPES),
    *cases("layer norm", layer_norm, operands(1, 2), *_SWEEP_SHAPES),
]
