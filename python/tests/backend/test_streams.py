"""The backend uses PyTorch's stream and allocator, and can be captured in a CUDA graph."""

import pytest
import torch
import torch.nn.functional as F
from backend_support import assert_matches, compiled, integers, normal

pytestmark = pytest.mark.gpu


def layer(table, tokens, w):
    hidden = F.layer_norm(F.embedding(tokens, table), table.shape[1:]) @ w
    return hidden.softmax(1), hidden.square().sum()


def arguments():
    return normal(100, 256), integers(0, 100, 2048), normal(256, 512) / 16


def captured(fn, *args):
    fn(*args)
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = fn(*args)
    return graph, results


def test_work_is_queued_on_the_current_stream():
    fn, args, fresh = compiled(layer, "aten"), arguments(), arguments()
    fn(*args)
    torch.cuda.synchronize()
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        torch.cuda._sleep(200_000_000)  # on any other stream, kernels would read the old values
        for old, new in zip(args, fresh, strict=True):
            old.copy_(new)
        got = fn(*args)
    stream.synchronize()
    assert_matches(got, layer(*fresh))


def test_a_captured_call_replays_on_new_values():
    args = arguments()
    graph, results = captured(compiled(layer, "aten"), *args)
    for _ in range(2):
        for old, new in zip(args, arguments(), strict=True):
            old.copy_(new)
        graph.replay()
        assert_matches(results, layer(*args))


def test_each_replay_draws_another_dropout_mask():
    graph, result = captured(
        compiled(lambda x: F.dropout(x, 0.5)), torch.ones(10000, device="cuda")
    )
    masks = []
    for _ in range(2):
        graph.replay()
        masks.append(result != 0)
    assert (masks[0] == masks[1]).float().mean().item() == pytest.approx(0.5, abs=0.03)


def test_the_backward_needs_little_beyond_what_the_forward_saved():
    def deep(x, weights):
        for w in weights:
            x = (x @ w).sin()
        return x.sum()

    x = normal(65536, 64)
    weights = [normal(64, 64, grad=True) for _ in range(8)]
    fn = compiled(deep, "aten")
    fn(x, weights).backward()
    at_rest = torch.cuda.memory_allocated()
    loss = fn(x, weights)
    after_forward = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    loss.backward()
    assert torch.cuda.max_memory_allocated() - after_forward < 3 * x.nbytes
    assert torch.cuda.memory_allocated() - at_rest < x.nbytes
