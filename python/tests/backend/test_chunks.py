"""Large products whose rows are reduced, a chunk of rows at a time."""

import pytest
import torch
import torch.nn.functional as F
from backend_support import DEVICE, ON_GPU, normal

import fusewright as fw

ROWS, DEPTH, CLASSES = 24, 8, 40
CHUNK_BYTES = 7 * CLASSES * 4


def mean_loss(x, w, b, target):
    return F.cross_entropy(F.linear(x, w, b).flatten(0, -2), target.flatten(), ignore_index=3)


def each_loss(x, w, b, target):
    return F.cross_entropy(F.linear(x, w).flatten(0, -2), target.flatten(), reduction="none")


def weighted_sum(x, w, b, target):
    logits = F.linear(x, w).flatten(0, -2)
    return F.cross_entropy(logits, target.flatten(), b.detach().abs(), reduction="sum").sqrt()


def capped_with_z_loss(x, w, b, target):
    logits = torch.tanh(F.linear(x, w, b) / 3) * 3
    loss = F.cross_entropy(logits.flatten(0, -2), target.flatten(), label_smoothing=0.1)
    return loss + logits.logsumexp(-1).square().mean()


def chosen_log_probabilities(x, w, b, target):
    logits = F.linear(x, w) * (1 + target[:, :1, None])
    return logits.gather(-1, target[..., None]).squeeze(-1) - logits.logsumexp(-1)


def entropy(x, w, b, target):
    logits = F.linear(x, w, b)
    return -(logits.softmax(-1) * logits.log_softmax(-1)).sum(-1).mean()


class Clipped(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, grad):
        return grad.clamp(-0.01, 0.01)


def with_clipped_gradient(x, w, b, target):
    return F.cross_entropy(Clipped.apply(F.linear(x, w)).flatten(0, -2), target.flatten())


def returns_logits(x, w, b, target):
    return F.linear(x, w) * 2


def mixes_rows(x, w, b, target):
    logits = F.linear(x, w)
    return (logits - logits.amax(-1, keepdim=True).mean()).exp().sum(-1)


def reduces_columns(x, w, b, target):
    return F.linear(x, w).softmax(1).amax(-1)


def arguments():
    reals = [normal(2, ROWS // 2, DEPTH), normal(CLASSES, DEPTH), normal(CLASSES)]
    target = torch.randint(CLASSES, (2, ROWS // 2), device=DEVICE) % torch.tensor(
        [[5], [CLASSES]], device=DEVICE
    )
    return [each.requires_grad_() for each in reals] + [target]


def results(fn, args):
    result = fn(*args)
    seed = torch.linspace(3, -1, result.numel(), device=DEVICE).view(result.shape)
    gradients = torch.autograd.grad(result, args[:3], seed, materialize_grads=True)
    with torch.no_grad():
        return result, gradients, fn(*args)


def products_in(program):
    return sum(
        op in ("aten.mm.default", "aten.addmm.default") for op in program.script.fallback_ops
    )


# Whole, the forward has one product and the backward two.
@pytest.mark.parametrize(
    ("fn", "products"),
    [
        (mean_loss, [12, 0, 4]),
        (weighted_sum, [12, 0, 4]),
        (entropy, [12, 0, 4]),
        (each_loss, [4, 12, 4]),
        (capped_with_z_loss, [4, 12, 4]),
        (chosen_log_probabilities, [4, 12, 4]),
        (with_clipped_gradient, [4, 12, 4]),
        (returns_logits, [1, 2, 1]),
        (mixes_rows, [1, 2, 1]),
        (reduces_columns, [1, 2, 1]),
    ],
)
def test_values_and_gradients(fn, products, programs):
    args = arguments()
    options = {"simulate": not ON_GPU, "chunk_bytes": CHUNK_BYTES}
    chunked = torch.compile(fn, backend="fusewright", options=options, fullgraph=True)
    torch.testing.assert_close(results(chunked, args), results(fn, args), rtol=1e-4, atol=1e-4)
    assert list(map(products_in, programs)) == products


def both_ways(x, w):
    logits, classes = x @ w.T, torch.arange(len(x), device=x.device)
    return F.cross_entropy(logits, classes) + F.cross_entropy(logits.T, classes)


def by_another_rows_peak(x, w):
    logits = x @ w.T
    return (logits - logits.amax(-1)).tanh().sum(-1)


def one_way(x, w):
    return F.cross_entropy(x @ x.T / w[:, 0].exp(), torch.arange(len(x), device=x.device))


@pytest.mark.parametrize("fn", [both_ways, by_another_rows_peak, one_way])
def test_the_columns_of_a_square_are_not_taken_for_its_rows(fn):
    def with_gradients(function):
        result = function(*args)
        return result, torch.autograd.grad(result.sum(), args)

    args = [normal(ROWS, DEPTH, grad=True), normal(ROWS, DEPTH, grad=True)]
    options = {"simulate": not ON_GPU, "chunk_bytes": CHUNK_BYTES}
    chunked = torch.compile(fn, backend="fusewright", options=options, fullgraph=True)
    torch.testing.assert_close(with_gradients(chunked), with_gradients(fn), rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("fn", [mean_loss, each_loss])
def test_a_language_models_head_needs_under_half_the_bytes_of_its_logits(fn):
    rows, depth, classes = 8192, 768, 50304
    shapes = [(rows, depth), (classes, depth), (classes,)]
    args = [torch.empty(s, dtype=torch.bfloat16, device="meta", requires_grad=True) for s in shapes]
    args.append(torch.empty(rows, dtype=torch.int64, device="meta"))
    report = fw.explain(fn, *args, backward=True, options={"chunk_bytes": 105_000_000})
    assert max(graph.arena.peak_bytes for graph in report.graphs) < rows * classes


def test_the_option_is_checked():
    with pytest.raises(ValueError, match="chunk_bytes must be a positive integer, but is -1"):
        fw.explain(entropy, *arguments(), options={"chunk_bytes": -1})
