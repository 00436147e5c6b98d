"""The 8-bit reals and 4-bit integers, on all their values."""

import pytest
import torch
from backend_support import DEVICE, check, compiled, integers, normal

TYPES = [torch.float8_e4m3fn, torch.float8_e5m2, torch.float8_e8m0fnu]


def assert_same_numbers(got, want):
    got, want = got.float(), want.float()
    torch.testing.assert_close(got, want, rtol=0, atol=0, equal_nan=True)
    assert torch.equal(got.signbit() & ~got.isnan(), want.signbit() & ~want.isnan())


@pytest.mark.parametrize("dtype", TYPES)
def test_every_value_widens(dtype):
    x = torch.arange(256, device=DEVICE).to(torch.uint8).view(dtype)
    for wide in (torch.float32, torch.bfloat16, torch.float64):
        assert_same_numbers(compiled(lambda x, wide=wide: x.to(wide))(x), x.to(wide))


@pytest.mark.parametrize("dtype", TYPES)
def test_every_boundary_rounds_as_in_eager(dtype):
    # Each tie of an 8-bit real is a bfloat16, and these are all of those and their neighbours.
    upper = torch.arange(2**16, device=DEVICE)[:, None] << 16
    x = (upper + torch.tensor([-1, 0, 1], device=DEVICE)).int().view(torch.float32).flatten()
    for values in (x, x[1::3].bfloat16(), x[1:7000:7].half()):
        assert_same_numbers(compiled(lambda x: x.to(dtype))(values), values.to(dtype))


@pytest.mark.parametrize("dtype", TYPES[:2])
def test_scaling_by_block_in_both_layouts(dtype):
    def fn(x):
        blocks = x.float().unflatten(-1, (-1, 32))
        scale = blocks.abs().amax(-1, keepdim=True) / 256
        quantized = (blocks / scale).to(dtype).flatten(-2)
        return quantized, quantized.t().contiguous(), scale

    x = normal(48, 128, dtype=torch.bfloat16)
    for got, want in zip(compiled(fn)(x), fn(x), strict=True):
        assert got.dtype == want.dtype
        assert_same_numbers(got, want)


def test_bits_are_viewed_in_a_kernel():
    def fn(x):
        exponent = (x.view(torch.int32) >> 23).to(torch.uint8)
        scale = exponent.view(torch.float8_e8m0fnu).float()
        again = scale.to(torch.float8_e8m0fnu).view(torch.uint8).int()
        return x / scale, (again << 23).view(torch.float32) * 2

    check(fn, (normal(9, 40).abs(),), tolerance=0)


def test_four_bit_integers_unpack():
    def fn(packed, scale):
        nibbles = torch.stack((packed & 15, packed >> 4), -1).flatten(-2)
        return (nibbles.to(torch.int8) - 8) * scale

    packed = integers(0, 256, 9, 256, dtype=torch.uint8)
    check(fn, (packed, normal(9, 1, dtype=torch.bfloat16)), tolerance=0)
