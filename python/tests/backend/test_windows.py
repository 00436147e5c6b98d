"""Stencils, pooling, resampling, mirroring pads and depthwise convolution against eager."""

import math
import re

import pytest
import torch
import torch.nn.functional as F
from backend_support import (
    DEVICE,
    INF,
    assert_matches,
    check,
    check_gradients,
    compiled,
    fallbacks,
    normal,
)

import fusewright as fw

LAYOUTS = [torch.contiguous_format, torch.channels_last]


def image(layout, *sizes, **settings):
    return normal(*sizes, **settings).detach().contiguous(memory_format=layout)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    "settings",
    [
        (3, 1, 1),
        (2,),
        (3, 2, 1, True, False),
        ((2, 3), (1, 2), (1, 0), True),
        (3, 2, 0, False, True, 5),
    ],
)
def test_average_pooling(settings, layout):
    calls = [(image(layout, 2, 8, *sizes).requires_grad_(),) for sizes in ((8, 16), (7, 9))]

    def fn(x):
        # On a GPU, eager's gradient is wrong for channels last with padding.
        return F.avg_pool2d(
            (x if torch.compiler.is_compiling() else x.contiguous()).relu(), *settings
        )

    check_gradients(fn, *calls)


def test_pooling_of_other_ranks():
    def fn(x):
        return F.avg_pool1d(x[0, 0], 3, 2), F.avg_pool3d(x, 2, 1), F.adaptive_avg_pool2d(x[0], 2)

    check(fn, (normal(2, 3, 4, 6, 8),))


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("size", "settings"), [(7, (1, 3)), (3, (2, 1)), (3, (1, 0, 2)), (1, ())])
def test_depthwise_convolution(size, settings, layout, dynamic):
    def fn(x, weight, bias):
        return F.conv2d(x, weight, bias, *settings, groups=8).relu()

    x, weight = image(layout, 2, 8, 10, 16), normal(8, 1, size, size)
    for axis in (0, 2, 3) if dynamic else ():
        torch._dynamo.maybe_mark_dynamic(x, axis)
    x[0, 0, 0, 0] = INF
    with torch.backends.cudnn.flags(enabled=False):
        check(fn, (x, weight, normal(8)), layouts=False)


@pytest.mark.parametrize("learns", [False, True])
@pytest.mark.parametrize(
    ("size", "settings"),
    [((7, 7), (1, 3, 1)), ((3, 2), (1, (0, 1), (2, 1))), ((3, 3), (1, 4, 1)), ((3, 3), (2, 1, 1))],
)
def test_gradients_of_a_depthwise_convolution(size, settings, learns):
    def fn(x, weight, bias):
        return F.conv2d(x, weight, bias, *settings, groups=8)

    args = normal(2, 8, 10, 16, grad=True), normal(8, 1, *size, grad=learns), normal(8, grad=learns)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        check_gradients(fn, args, tolerance=1e-4, fallback="aten")
    on_meta = [each.detach().to("meta").requires_grad_(each.requires_grad) for each in args]
    is_generated = not learns and settings[:2] in ((1, 3), (1, (0, 1)))
    assert (fw.explain(fn, *on_meta, backward=True).fallback_ops == []) == is_generated


@pytest.mark.parametrize(("channels", "side"), [(32, 112), (144, 56), (576, 14)])
def test_the_sums_of_a_small_window_stay_in_registers(channels, side):
    x = torch.empty(128, side, side, channels, dtype=torch.bfloat16, device="meta").movedim(3, 1)
    weight = x.new_empty(channels, 1, 3, 3)
    report = fw.explain(lambda: F.conv2d(x, weight, groups=channels), target="h100")
    (tile,) = re.findall(r"a tile of (.*)", report.graphs[0].explanation)
    assert math.prod(map(int, tile.split(" x "))) <= 64


def test_the_bounds_of_a_pad_are_tested_once_for_all_its_operands():
    def fn(x, scale, shift):
        return F.pad(x * scale + shift, (0, 0, 1, 1, 1, 1))

    args = normal(2, 14, 14, 8), normal(8), normal(8)
    check(fn, args)
    (kernel,) = fw.explain(fn, *args).kernels
    selects = [line for line in kernel.source.splitlines() if " ? " in line and "T" in line]
    assert "const bool holds" in kernel.source and not any("&&" in line for line in selects)


def test_a_causal_convolution_is_one_kernel_of_windows():
    def fn(x, weight):
        return F.silu(F.conv1d(F.pad(x, (3, 0)), weight, groups=x.shape[1]))

    args = normal(2, 6, 64, dtype=torch.bfloat16), normal(6, 1, 4, dtype=torch.bfloat16) / 2
    check(fn, args)
    report = fw.explain(fn, *args)
    assert len(report.graphs[0].kernels) == 1 and "windows in registers" in str(report)


def test_other_convolutions_are_left_to_aten(programs):
    check(F.conv2d, (normal(1, 4, 5, 5), normal(4, 4, 3, 3)), fallback="aten")
    assert fallbacks(programs) == ["aten.convolution.default"]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("kind", [torch.nn.Conv2d, torch.nn.ConvTranspose2d])
def test_the_bias_and_the_layout_of_a_convolution_are_generated(kind, layout):
    layer = kind(8, 8, 3).to(DEVICE, memory_format=layout)

    def fn(x, weight, bias):
        return torch.func.functional_call(layer, {"weight": weight, "bias": bias}, x.sin())

    args = normal(2, 8, 6, 6, grad=True), layer.weight, layer.bias
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        check_gradients(fn, args, fallback="aten")
    on_meta = [each.detach().to("meta").requires_grad_() for each in args]
    forward, backward = fw.explain(fn, *on_meta, backward=True).graphs
    transposes_weight = layout == torch.contiguous_format
    assert len(forward.kernels) == 2 + transposes_weight and "reduction" in backward.explanation


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("filling", [0, 1.5])
def test_a_chain_of_stencils(filling, dynamic):
    def fn(u):
        for _ in range(4):
            p = F.pad(u, (1, 1, 1, 1), value=filling)
            u = 0.6 * u + 0.1 * (p[:-2, 1:-1] + p[2:, 1:-1] + p[1:-1, :-2] + p[1:-1, 2:])
        return u

    check(fn, (normal(16, 32),), (normal(9, 13),), (normal(12, 24)[1:, 4:-4],), dynamic=dynamic)


@pytest.mark.parametrize("mode", ["reflect", "replicate"])
def test_mirroring_pads(mode):
    def fn(x):
        return F.pad(x, (2, 3), mode), F.pad(x, (1, 0, 3, 2), mode), F.pad(x[None], (1,) * 6, mode)

    check_gradients(fn, (normal(3, 5, 6, grad=True),))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("mode", "factor"), [("nearest", 2.0), ("nearest", 1.5), ("nearest", 1.1), ("bilinear", 2)]
)
def test_resampling(mode, factor, layout):
    def fn(x):
        return F.interpolate(x, scale_factor=factor, mode=mode)

    x = image(layout, 2, 16, 6, 4)  # with fewer channels, PyTorch traces another layout
    check(fn, (x,))
    check_gradients(fn, (x.requires_grad_(),))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("aligns", [False, True])
@pytest.mark.parametrize(
    "settings",
    [
        {"scale_factor": 4},
        {"scale_factor": (1.7, 0.6)},
        {"scale_factor": 1.1},
        {"size": (1, 31)},
        {"size": (2, 5)},
    ],
)
def test_gradients_of_linear_resampling(settings, aligns, layout):
    def fn(x):
        return F.interpolate(x, mode="bilinear", align_corners=aligns, **settings)

    check_gradients(fn, (image(layout, 2, 3, 6, 5).requires_grad_(),))


def adds_atomically(fn, x):
    kernels = fw.explain(fn, x, backward=True).kernels
    return any("atomicAdd" in kernel.source or "red.global" in kernel.source for kernel in kernels)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("mode", ["linear", "trilinear"])
def test_the_gradient_of_linear_resampling_is_no_scatter(mode, dynamic):
    def fn(x):
        return F.interpolate(x, scale_factor=2.5, mode=mode)

    calls = [(normal(2, 3, *[n] * (1 if mode == "linear" else 3), grad=True),) for n in (4, 5, 1)]
    check_gradients(fn, *calls, dynamic=dynamic)
    assert not adds_atomically(fn, *calls[0])
    assert adds_atomically(lambda x: F.interpolate(x, scale_factor=2.5), *calls[0])


def test_an_infinite_gradient_of_resampling_stays_near():
    def fn(x):
        return F.interpolate(x, scale_factor=3.3, mode="linear")

    x, seed = normal(1, 1, 9, grad=True), normal(1, 1, 29)
    seed[..., 12] = INF
    got, want = (torch.autograd.grad(each(x), x, seed) for each in (compiled(fn), fn))
    assert_matches(got, want)


def test_a_network_with_its_channels_last_keeps_them_so():
    def fn(x, stem, weight):
        y = F.conv2d(F.conv2d(x, stem), weight, padding=3, groups=96)
        return F.layer_norm(y.permute(0, 2, 3, 1), [96])

    x, stem, weight = (
        torch.empty(each, dtype=torch.bfloat16, device="meta", memory_format=torch.channels_last)
        for each in ((64, 8, 56, 56), (96, 8, 1, 1), (96, 1, 7, 7))
    )
    report = fw.explain(fn, x, stem, weight)
    assert any(kernel.scheduler.startswith("windows") for kernel in report.kernels)
    assert "smaller than the sums" in report.graphs[0].explanation
