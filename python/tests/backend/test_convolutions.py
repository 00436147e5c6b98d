"""Networks of convolutions: the layout within them, and what they save and leave to cuDNN."""

import copy

import pytest
import torch
import torch.nn.functional as F
from backend_support import DEVICE, assert_matches, check, check_gradients, compiled, normal
from torch import nn
from torch.utils.checkpoint import checkpoint

import fusewright as fw

LAST = torch.channels_last


def exact(*sizes, grad=False):
    """Small whole numbers, whose products and sums no type or order rounds."""
    return torch.randint(-1, 2, sizes).to(DEVICE, torch.float32).requires_grad_(grad)


def conv(x, w):
    return F.conv2d(x, w, padding=1)


def residual(x, w):
    y = conv(x, w).relu_()
    return conv(y, w).add_(y).relu_()


def viewed(x, w):
    y = conv(x, w)
    return y, y.view(2, -1)[:, 3:], conv(y, w).flatten(2).mT.sum(1)


def updated_through_a_view(x, w):
    y = conv(x, w)
    y.view(2, -1)[:, ::3] *= 2
    return conv(y, w)


def strided(x, w):
    return conv(x, w).abs().as_strided((5, 4), (7, 1), 3) + 1


def joined(x, w):
    y = F.avg_pool2d(F.pad(torch.cat([conv(x, w), x], 2), (0, 2)), 2)
    return F.conv_transpose2d(y, w, stride=2), x.transpose(2, 3) * conv(x, w)


def grouped(x, w):
    y = F.conv2d(F.conv2d(x, w[:, :1], groups=4, stride=2), w[..., :1, :1])
    return F.conv2d(y, w[:, :2], groups=2, padding=1)


def normed_in_groups(x, w):
    y = F.group_norm(conv(x, w), 2, w[0, :, 0, 0])
    return y, F.group_norm(F.avg_pool2d(y, 3, 1, 1) - y, 1).view(2, -1)


def checkpointed(x, w):
    return conv(checkpoint(residual, x, w, use_reentrant=False), w)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    "fn",
    [
        residual,
        viewed,
        updated_through_a_view,
        strided,
        joined,
        grouped,
        normed_in_groups,
        checkpointed,
    ],
)
def test_values_and_strides_are_eagers(fn, dynamic):
    args = exact(2, 4, 6, 6), exact(4, 4, 3, 3)
    check(fn, args, fallback="aten", dynamic=dynamic)
    args = [each.requires_grad_() for each in args]
    check_gradients(fn, args, tolerance=0.1, fallback="aten", dynamic=dynamic)
    assert_matches(compiled(fn, "aten", dynamic=dynamic)(*args), fn(*args))


def test_results_that_share_memory_still_do():
    whole, part, _ = compiled(viewed, "aten")(exact(2, 4, 6, 6), exact(4, 4, 3, 3))
    whole.fill_(7)
    assert part.eq(7).all()


def on_meta(*sizes, dtype=torch.bfloat16):
    return torch.empty(sizes, dtype=dtype, device="meta", requires_grad=True)


def transposes_of_images(fn, x, w):
    report = fw.explain(fn, x, w, backward=x.requires_grad)
    lines = [line for graph in report.graphs for line in graph.explanation.splitlines()]
    return sum(line.startswith("kernel") and "transpose over [32," in line for line in lines)


def pooled(x, w):
    y = F.group_norm(F.conv2d(x, w[..., :1, :1]), 1)
    return conv(y + F.avg_pool2d(y, 3, 1, 1), w)


@pytest.mark.parametrize("block", [residual, pooled])
def test_images_are_transposed_only_at_the_ends_of_a_graph(block):
    x, w = on_meta(32, 64, 28, 28), on_meta(64, 64, 3, 3)
    short = transposes_of_images(block, x, w)
    assert short > 0
    assert transposes_of_images(lambda x, w: block(block(x, w), w), x, w) == short


def test_the_gradient_of_a_weight_without_a_window_is_not_copied():
    x = on_meta(32, 28, 28, 64).detach().permute(0, 3, 1, 2)
    assert not fw.explain(F.conv2d, x, on_meta(64, 64, 1, 1), backward=True).kernels


def test_a_layout_that_gains_nothing_is_left_alone():
    x, w = on_meta(32, 64, 28, 28).detach(), on_meta(64, 64, 1, 1).detach()
    assert transposes_of_images(F.conv2d, x, w) == 0
    x, w = (on_meta(*each, dtype=torch.float32) for each in ((32, 64, 28, 28), (64, 64, 3, 3)))
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        assert transposes_of_images(conv, x, w) == 0


def test_explain_follows_a_view_of_a_result_with_its_channels_last():
    def fn(x, w):
        return conv(x.permute(0, 3, 1, 2), w).permute(0, 2, 3, 1).view(2, -1).sin()

    assert fw.explain(fn, on_meta(2, 6, 6, 8), on_meta(8, 8, 3, 3)).kernels


@pytest.mark.parametrize("activation", [nn.ReLU, nn.ReLU6, nn.SiLU, nn.Hardswish, nn.GELU])
def test_the_result_of_a_batch_norm_is_not_saved_for_an_activation(activation):
    layers = nn.Sequential(nn.BatchNorm2d(4), activation(), nn.AvgPool2d(2)).to(DEVICE)
    x, saved = (normal(3, 4, 6, 6) * 5).requires_grad_(), []
    with torch.no_grad():
        layers[0].weight.fill_(4)
    theirs = copy.deepcopy(layers)
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t):
        y = compiled(layers)(x)
    assert sum(each.numel() == x.numel() for each in saved) == 1
    assert_matches(
        torch.autograd.grad(y.square().sum(), [x, *layers.parameters()]),
        torch.autograd.grad(theirs(x).square().sum(), [x, *theirs.parameters()]),
        tolerance=1e-3,
    )


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("layout", [torch.contiguous_format, LAST])
@pytest.mark.parametrize("has_bias", [False, True])
def test_windows_that_tile_an_image_are_a_product(layout, has_bias, dynamic):
    layer = nn.Conv2d(3, 16, (4, 2), (4, 2), bias=has_bias).to(DEVICE, torch.bfloat16)
    x = normal(2, 3, 13, 8, dtype=torch.bfloat16).contiguous(memory_format=layout).requires_grad_()
    got, want = compiled(layer, dynamic=dynamic)(x), layer(x)
    assert_matches(got, want)
    leaves, seed = [x, *layer.parameters()], torch.randn_like(want)
    gradients = (torch.autograd.grad(each, leaves, seed) for each in (got, want))
    assert_matches(*gradients, layouts=False)
