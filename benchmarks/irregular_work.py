"""Scans, scatters, selections, quantizing, windows and many small tensors, for compare.py."""

import torch
import torch.nn.functional as F
from memory_bound import Case, noise


def running_peak(x):
    return x.cummax(1).values


def returns(rewards):
    """From the last step back."""
    return rewards.flip(-1).cumsum(-1).flip(-1)


def pooled_by_owner(x, owner):
    return x.new_zeros(x.shape[0] // 16, x.shape[1]).index_add(0, owner, x.square())


def with_skewed_owners(shape):
    count = shape[0] // 16
    return [torch.randn(shape), (torch.rand(shape[0]) ** 3 * count).long().clamp(max=count - 1)]


def bucket_peaks(x, bucket):
    return x.new_full((x.shape[0], 100), -9.0).scatter_reduce(1, bucket, x, "amax")


def with_buckets(shape):
    return [torch.randn(shape), torch.randint(100, shape)]


def nearest_four(distances):
    return distances.abs().topk(4, largest=False).values


def row_median(x):
    return x - x.median(-1, keepdim=True).values


def rows_to_e5m2(x):
    scale = x.float().abs().amax(-1, keepdim=True) / 57344
    return (x.float() / scale).to(torch.float8_e5m2), scale


def unpack_four_bits(packed, scale):
    nibbles = torch.stack([packed & 15, packed >> 4], -1).flatten(-2)
    return ((nibbles.to(scale.dtype) - 8).unflatten(-1, (-1, 64)) * scale).flatten(-2)


def with_group_scales(shape):
    rows, width = shape
    return [torch.randint(256, shape, dtype=torch.uint8), noise((rows, width // 32, 1))]


def strided_pool(x):
    return F.avg_pool2d(x, 3, 2, 1)


def laplacian(u):
    p = F.pad(u[None], (1, 1, 1, 1), "reflect")[0]
    return p[:-2, 1:-1] + p[2:, 1:-1] + p[1:-1, :-2] + p[1:-1, 2:] - 4 * u


def moving_averages(*tensors):
    return torch._foreach_lerp(tensors[::2], tensors[1::2], 0.01)


def norms(*tensors):
    return torch.stack(torch._foreach_norm(tensors))


def parameters(shape):
    layers, width = shape
    sizes = [(width, width), (width,), (3 * width, width), (3 * width,)] * layers
    return [torch.randn(size) for size in sizes for _ in range(2)]


def floats(shape):
    return [torch.randn(shape)]


def halves(shape):
    return [noise(shape)]


def channels_last(shape):
    return [noise(shape).contiguous(memory_format=torch.channels_last)]


IRREGULAR = [
    Case("scan", running_peak, floats, (64, 1000, 520)),
    Case("scan", returns, floats, (30000, 1001)),
    Case("scatter", pooled_by_owner, with_skewed_owners, (400000, 100)),
    Case("scatter", bucket_peaks, with_buckets, (16384, 1000)),
    Case("select", nearest_four, floats, (100000, 300)),
    Case("select", row_median, floats, (200000, 99)),
    Case("quantize", rows_to_e5m2, halves, (20000, 2880)),
    Case("quantize", unpack_four_bits, with_group_scales, (14336, 2048)),
    Case("window", strided_pool, channels_last, (64, 192, 71, 71)),
    Case("window", laplacian, floats, (6001, 5000)),
    Case("many", moving_averages, parameters, (12, 640)),
    Case("many", norms, parameters, (12, 640)),
]
