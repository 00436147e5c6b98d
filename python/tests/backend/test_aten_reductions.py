"""Reductions, normalizations, pooling and losses against eager, forward and backward."""

import pytest
import torch
import torch.nn.functional as F
from backend_support import (
    INF,
    NAN,
    assert_matches,
    check,
    check_gradients,
    compiled,
    integers,
    normal,
    tensor,
)
from torch.fx.passes.fake_tensor_prop import FakeTensorProp

from fusewright.backend.options import Options
from fusewright.backend.translator import translate

aten = torch.ops.aten

ANY_TYPE = {
    "sum": lambda x: (x.sum(), x.sum((0, 2)), x.sum(-1, keepdim=True, dtype=torch.float32)),
    "prod": lambda x: x.prod(0),
    "extremes": lambda x: (x.max(), x.min(), x.amax((0, 1)), x.amin(2, keepdim=True)),
    "with positions": lambda x: (*x.max(1), *x.min(-1, keepdim=True)),
    "truth": lambda x: (x.any(), x.all(1), x.any((0, 2)), x.count_nonzero(1)),
    "of one number": lambda x: (x[0, 0, 0].sum(), x[0, 0, 0].amax(0), *x[0, 0, 0].max(0)),
}
REAL = {
    "positions": lambda x: (x.argmax(), x.argmin(1)),
    "mean": lambda x: (x.mean(), x.mean((1, 2), keepdim=True)),
    "spread": lambda x: (x.var(1), x.std(), x.var(2)),
    # With an infinity in the row, eager's mean here is NaN or infinite, by where that stands.
    "moments": lambda x: torch.var_mean(x.clamp(-9, 9), 2, correction=0.5),
    "norms": lambda x: (x.norm(dim=1), x.norm(1), x.logsumexp(2), x.nansum(0)),
    "softmax": lambda x: (x.softmax(1), x.log_softmax(-1), x.softmax(0, dtype=torch.float32)),
    "safe softmax": lambda x: aten._safe_softmax(x, 2),
}


def all_of(table):
    return lambda x: {name: function(x) for name, function in table.items()}


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16], ids=str)
def test_reductions_of_reals(dtype):
    x = normal(3, 5, 7, dtype=dtype)
    odd = x.clone()
    odd[0, 1, 2], odd[1, 2], odd[2, 3, 4] = NAN, -INF, INF
    check(all_of(ANY_TYPE | REAL), (x,), (odd,), layouts=False)


@pytest.mark.parametrize("dtype", [torch.int32, torch.uint8, torch.bool], ids=str)
def test_reductions_of_integers(dtype):
    check(all_of(ANY_TYPE), (integers(0, 2 if dtype == torch.bool else 200, 3, 5, 7, dtype=dtype),))


def test_reductions_of_a_strided_input_at_changing_sizes(programs):
    calls = [(normal(n + 2, 3, 2 * n).permute(1, 2, 0)[:, ::2],) for n in (5, 9)]
    check(all_of(ANY_TYPE | REAL), *calls, layouts=False, dynamic=True)
    assert len(programs) == 1


def test_gradients_of_reductions():
    def fn(x):
        return x.sum(1), x.mean((0, 2)), x.amax(2), x.var(0), x.norm(dim=1), *REAL["softmax"](x)

    check_gradients(fn, (normal(3, 5, 7, grad=True),))


NORMS = {
    "layer": lambda x, w, b: F.layer_norm(x.movedim(1, -1), w.shape, w, b),
    "layer without weights": lambda x, w, b: F.layer_norm(x, x.shape[2:]),
    "layer with a bias alone": lambda x, w, b: F.layer_norm(x.movedim(1, -1), b.shape, None, b),
    "rms": lambda x, w, b: F.rms_norm(x.movedim(1, -1), w.shape, w),
    "group": lambda x, w, b: F.group_norm(x, 3, w, b),
    "instance": lambda x, w, b: F.instance_norm(x, weight=w, bias=b),
    "batch": lambda x, w, b: F.batch_norm(x, None, None, w, b, training=True),
    "batch in eval": lambda x, w, b: F.batch_norm(x, b.detach(), w.detach() ** 2 + 1, w, b),
}


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
def test_normalizations(layout):
    def fn(xs, w, b):
        return {name: f(x, w, b) for (name, f), x in zip(NORMS.items(), xs, strict=True)}

    xs = [normal(3, 6, 4, 5).contiguous(memory_format=layout).requires_grad_() for _ in NORMS]
    check_gradients(fn, (xs, normal(6, grad=True), normal(6, grad=True)), tolerance=1e-3)


def run_as_written(fn, *args):
    """Translates ATen calls that tracing would take apart, or refuse, off a GPU."""
    module = torch.fx.symbolic_trace(fn)
    FakeTensorProp(module).propagate(*args)
    return translate(module, args[0].device, Options("error"), is_backward=False)(list(args))


def test_the_fused_rms_norm_that_cuda_traces_to():
    def fn(grad, x, w):
        results = aten._fused_rms_norm.default(x, [8], w, None)
        grads = aten._fused_rms_norm_backward.default(grad, x, [8], results[1], w, [True, True])
        return results[0], grads[0], grads[1]

    grad, x, w = normal(5, 8), normal(5, 8, grad=True), normal(8, grad=True)
    y = F.rms_norm(x, [8], w)
    got = run_as_written(fn, grad, x.detach(), w.detach())
    assert_matches(got, (y, *torch.autograd.grad(y, (x, w), grad)))


def test_the_widening_softmax_that_cuda_traces_to():
    def fn(x):
        y = aten._softmax.default(x, 1, True)
        grad = aten._softmax_backward_data.default(y, y, 1, torch.float16)
        return y, aten._log_softmax.default(x, 1, True), grad

    x = normal(5, 8, dtype=torch.float16)
    y = x.float().softmax(1)
    grad = aten._softmax_backward_data(y, y, 1, torch.float32).half()
    assert_matches(run_as_written(fn, x), (y, x.float().log_softmax(1), grad))


@pytest.mark.parametrize("dynamic", [False, True])
def test_batch_norm_keeps_its_running_statistics(dynamic):
    def fn(x, w, b, mean, variance):
        return F.batch_norm(x, mean, variance, w, b, training=True, momentum=0.3).relu()

    def arguments(batch):
        x = normal(batch, 4, 3, 5).contiguous(memory_format=torch.channels_last) * 3 + 2
        return (
            x.requires_grad_(),
            normal(4, grad=True),
            normal(4, grad=True),
            normal(4),
            normal(4).abs(),
        )

    check_gradients(fn, arguments(6), arguments(7), dynamic=dynamic)


@pytest.mark.parametrize(
    "settings",
    [(3, 2, 1), (2,), ((2, 3), (1, 2), (1, 0)), (3, 2, 1, 1, True), (2, 3)],
    ids=str,
)
def test_max_pooling(settings):
    # Ties and infinities show which of equal elements gets the gradient.
    x = integers(0, 4, 2, 3, 8, 9).float().log().contiguous(memory_format=torch.channels_last)
    x[0, 0, 3, 3] = NAN
    x[1, 1, :4, :4] = -INF
    check_gradients(lambda x: F.max_pool2d(x, *settings), (x.clamp(min=-9).requires_grad_(),))
    check(lambda x: F.max_pool2d(x, *settings, return_indices=True), (x.contiguous(),))


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
def test_cross_entropy(reduction):
    def fn(logits, image, target, weight):
        loss = lambda *args, **kwargs: F.cross_entropy(*args, reduction=reduction, **kwargs)  # noqa: E731
        return {
            "plain": loss(logits, target),
            "weighted": loss(logits, target, weight),
            "smoothed": loss(logits, target, label_smoothing=0.1),
            "one sample": loss(logits[1], target[1]),
            "soft targets": loss(logits, logits.detach().flip(0).softmax(1)),
            "of pixels": loss(image, target.view(1, 2, 3).expand(2, 2, 3), weight),
            "without softmax": F.nll_loss(logits, target.clamp(min=0), ignore_index=2),
        }

    target = integers(0, 7, 6)
    target[3] = -100
    args = (normal(6, 7, grad=True), normal(2, 7, 2, 3, grad=True), target, normal(7).abs())
    check_gradients(fn, args)
    with torch.no_grad():
        check(fn, args)


def test_cross_entropy_ignores_infinite_logits_of_other_classes():
    logits, target = normal(4, 9), integers(1, 9, 4)
    logits[:, 0] = -INF
    check_gradients(F.cross_entropy, (logits.requires_grad_(), target))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_binary_cross_entropy(dtype):
    def fn(x, y, weight):
        ways = ("none", "mean", "sum")
        return [F.binary_cross_entropy(x, y, w, reduction=r) for w in (None, weight) for r in ways]

    x, y = tensor([[0, 0, 1], [1, 0.25, 0.75]], dtype), tensor([[0, 1, 0], [1, 0.5, 1]], dtype)
    check(fn, (x, y, tensor([1, 2, 0.5], dtype)))


def test_binary_cross_entropy_is_nan_outside_its_domain():
    fn = compiled(lambda x, y: F.binary_cross_entropy(x, y, reduction="none"))
    loss = fn(tensor([-0.5, 1.5, 0.5, 0.5, 0.5]), tensor([0, 1, -0.5, 1.5, 1]))
    assert loss.isnan().tolist() == [True, True, True, True, False]


def test_other_losses():
    def fn(x, y):
        losses = (F.mse_loss, F.l1_loss, F.smooth_l1_loss, F.huber_loss, F.soft_margin_loss)
        return (
            *(loss(x, y) for loss in losses),
            F.binary_cross_entropy(x.sigmoid(), y.sigmoid()),
            F.binary_cross_entropy_with_logits(x, y.sigmoid()),
            F.kl_div(x.log_softmax(1), y.softmax(1), reduction="batchmean"),
            F.cosine_similarity(x, y),
        )

    check_gradients(fn, (normal(5, 6, grad=True), normal(5, 6)))


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("is_affine", [False, True])
def test_an_activation_after_a_group_norm_saves_no_result_of_it(dtype, is_affine, dynamic):
    def fn(x, *affine):
        return F.silu(F.group_norm(x, 3, *affine))

    args = [(normal(4, 12, 6, 10, dtype=dtype) + 5).requires_grad_()]
    args += [normal(12, dtype=dtype, grad=True) for _ in range(2 * is_affine)]
    for axis in (0, 2, 3) if dynamic else ():
        torch._dynamo.maybe_mark_dynamic(args[0], axis)
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x) or x, lambda x: x):
        result = compiled(fn)(*args)
    assert sum(each.numel() == result.numel() for each in saved) == 1
    wide = [each.detach().double().requires_grad_() for each in args]
    exact, seed = fn(*wide), torch.randn_like(result)
    gots = result, *torch.autograd.grad(result, args, seed)
    for got, want in zip(gots, (exact, *torch.autograd.grad(exact, wide, seed)), strict=True):
        assert (got - want).norm() <= 8 * torch.finfo(dtype).eps * want.norm()


def test_the_input_of_a_frozen_group_norm_may_change_before_the_backward():
    x, scale = normal(2, 8, 5), normal(5, grad=True)
    want = F.group_norm(x, 2).sum((0, 1))
    result = compiled(lambda x, scale: F.group_norm(x, 2) * scale)(x, scale)
    x.mul_(3)
    assert_matches(torch.autograd.grad(result.sum(), scale)[0], want, 1e-4)
