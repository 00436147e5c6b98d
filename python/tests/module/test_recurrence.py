"""Recurrences against PyTorch's own recurrent layers, in float64."""

import pytest
import torch
from torch.testing import assert_close

import fusewright as fw


def gru(x, h0, w_ih, w_hh, b_ih, b_hh):
    def step(states, inputs):
        (h,) = states
        size = h.size(1)

        def parts(gates):
            return [
                fw.slice(gates, [(0, None, 1), (i * size, (i + 1) * size, 1)]) for i in range(3)
            ]

        x_r, x_z, x_n = parts(fw.linear(inputs[0], w_ih, b_ih))
        h_r, h_z, h_n = parts(fw.linear(h, w_hh, b_hh))
        update = fw.sigmoid(x_z + h_z)
        h = (1 - update) * fw.tanh(x_n + fw.sigmoid(x_r + h_r) * h_n) + update * h
        return [h], [h]

    (last,), (stacked,) = fw.recurrence([h0], [x], step)
    return stacked, last


def test_a_gru_is_one_kernel(define, place):
    layer = torch.nn.GRU(19, 45, device=place).requires_grad_(False)
    x = torch.randn(3, 7, 19, device=place).transpose(0, 1)
    h0 = torch.randn(3, 45, device=place)
    arguments = [x, h0, *layer.parameters()]
    cache = fw.FusionExecutorCache(define(gru, *arguments))
    (kernel,) = cache.plan(*arguments).kernels
    assert kernel.scheduler.startswith("persistent recurrence")

    stacked, last = cache(*arguments, simulate=place == "cpu")
    expected, _ = layer.double()(x.double(), h0[None].double())
    assert_close(stacked, expected.float())
    assert_close(last, expected[-1].float())


def normalized(x, h0):
    def step(states, inputs):
        h = fw.softmax(states[0] + inputs[0], -1)
        return [h], [h]

    (last,), (stacked,) = fw.recurrence([h0], [x], step)
    return stacked, last


@pytest.mark.parametrize("length", [0, 5])
def test_a_plan_lists_the_kernels_of_one_step(define, place, length):
    x, h = torch.randn(length, 3, 7, device=place), torch.randn(3, 7, device=place)
    cache = fw.FusionExecutorCache(define(normalized, x, h))
    plan = cache.plan(x, h)
    assert "step by step" in plan.explanation
    assert len(plan.kernels) == (2 if length else 1)

    stacked, last = cache(x, h, simulate=place == "cpu")
    assert stacked.shape == x.shape
    for step, got in zip(x, stacked, strict=True):
        h = torch.softmax(h + step, -1)
        assert_close(got, h)
    assert_close(last, h)


@pytest.mark.gpu
@pytest.mark.parametrize("function", [normalized, gru])
def test_a_cuda_graph_replays_it(define, function):
    layer = torch.nn.GRU(600, 600, device="cuda").requires_grad_(False)
    arguments = [torch.randn(9, 2, 600, device="cuda"), torch.randn(2, 600, device="cuda")]
    arguments += layer.parameters() if function is gru else []
    cache = fw.FusionExecutorCache(define(function, *arguments))
    cache(*arguments)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        replayed = cache(*arguments)
    for _ in range(2):
        arguments[0].normal_()
        graph.replay()
        assert_close(replayed, cache(*arguments), rtol=0, atol=0)


def test_a_body_that_returns_something_else_is_told_so():
    with fw.Fusion():
        x = fw.make_symbolic_tensor(2)
        with pytest.raises(fw.Error, match="must return two lists of tensors"):
            fw.recurrence([], [x], lambda states, inputs: inputs[0])
        with pytest.raises(ZeroDivisionError):
            fw.recurrence([], [x], lambda states, inputs: 1 / 0)
