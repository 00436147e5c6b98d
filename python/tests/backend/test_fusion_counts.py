"""The memory-bound patterns of real models are wholly generated, in the fewest kernels."""

import pytest
import torch
import torch.nn.functional as F

import fusewright as fw

aten = torch.ops.aten


def meta(*sizes, dtype=torch.bfloat16):
    return torch.empty(sizes, dtype=dtype, device="meta")


def gated(x):
    gate, value = x.chunk(2, -1)
    return value * F.silu(gate)


def rotary(x, cos, sin):
    first, second = x.chunk(2, -1)
    return x * cos + sin * torch.cat([-second, first], -1)


def residual_norm(x, skip, w):
    total = x + skip
    return total, F.rms_norm(total, w.shape, w)


def norm_gradients(grad, x, mean, invstd, w):
    return aten.native_layer_norm_backward(grad, x, w.shape, mean, invstd, w, w, [True] * 3)


ROWS, WIDTH = 4096, 2048
X, W, STATISTIC = meta(ROWS, WIDTH), meta(WIDTH), meta(ROWS, 1, dtype=torch.float32)
IMAGES, CHANNELS = meta(32, 64, 32, 32), meta(64)

# The function, its arguments, and the most kernels.
PATTERNS = {
    "bias and activation": (lambda x, b: F.gelu(x + b, approximate="tanh"), (X, W), 1),
    "gated activation": (gated, (X,), 1),
    "rotary embedding": (rotary, (meta(4, 16, 512, 64), meta(512, 64), meta(512, 64)), 1),
    "transposed sum": (lambda x, y: x + y.t(), (X, meta(WIDTH, ROWS)), 1),
    "column sum": (lambda x: x.sum(0), (X,), 2),
    "sum of squares": (lambda x: x.float().square().sum(), (X,), 2),
    "softmax with dropout": (lambda x: F.dropout(x.softmax(1)), (X,), 1),
    "softmax backward": (lambda g, y: aten._softmax_backward_data(g, y, 1, y.dtype), (X, X + 1), 1),
    "cross entropy": (
        lambda x, target: F.cross_entropy(x.float(), target, reduction="none"),
        (meta(ROWS, 30001), meta(ROWS, dtype=torch.int64)),
        1,
    ),
    "layer norm": (lambda x, w: F.layer_norm(x, w.shape, w, w), (X, W), 1),
    "residual norm": (residual_norm, (X, X + 1, W), 1),
    "layer norm backward": (norm_gradients, (X, X + 1, STATISTIC, STATISTIC + 1, W), 2),
    "batch norm": (
        lambda x, w: F.batch_norm(x, None, None, w, w, training=True).relu(),
        (IMAGES.contiguous(memory_format=torch.channels_last), CHANNELS),
        2,
    ),
    "group norm": (lambda x, w: F.silu(F.group_norm(x, 8, w, w)), (IMAGES, CHANNELS), 1),
}


@pytest.mark.parametrize("name", PATTERNS)
def test_pattern(name):
    fn, args, most_kernels = PATTERNS[name]
    report = fw.explain(fn, *args)
    assert report.fallback_ops == []
    assert 1 <= len(report.kernels) <= most_kernels
