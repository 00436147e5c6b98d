"""Assignments to the slices of a buffer that the graph itself makes."""

import pytest
import torch
from backend_support import DEVICE, assert_matches, compiled

import fusewright as fw


def trajectory(x):
    states, state = torch.empty_like(x), torch.zeros_like(x[0])
    for step in range(len(x)):
        state = 0.5 * state + x[step]
        states[step] = state
    return states


def reads_the_step_before(x):
    states = torch.zeros_like(x)
    for step in range(1, len(x)):
        states[step] = (states[step - 1] * 0.9).sin() + x[step]
    return states


def with_gaps_backwards(x):
    y = x * 2
    y[:, 6:] = 1
    y[:, 3:5] = x[:, :1].double()
    y[:, -8] = x[:, 1]
    return y


def overlapping(x):
    y = x + 1
    y[0], y[1], y[2], y[1:3], y[3], y[4] = x[1], x[2], x[3], x[4:6], x[0], 7
    return y


def keeps_an_earlier_buffer(x):
    y = x.t().clone()
    y[0], y[1] = x[:, 2], x[:, 3]
    earlier = y.sum(0)
    y[2], y[3] = y[0] * 2, earlier
    return y, earlier


PROGRAMS = [trajectory, reads_the_step_before, with_gaps_backwards, overlapping]


@pytest.mark.parametrize("fn", [*PROGRAMS, keeps_an_earlier_buffer])
@pytest.mark.parametrize("steps", [6, 20])
def test_values_and_gradients(fn, steps):
    def run(function):
        x = torch.linspace(-2, 2, steps * 8, device=DEVICE).view(steps, 8).requires_grad_()
        result = function(x)
        first = result[0] if isinstance(result, tuple) else result
        return result, torch.autograd.grad(first.square().sum(), x)

    assert_matches(run(compiled(fn)), run(fn))


@pytest.mark.parametrize(("fn", "most_kernels"), [(trajectory, 5), (reads_the_step_before, 32)])
def test_no_kernel_writes_the_whole_buffer(fn, most_kernels):
    (graph,) = fw.explain(fn, torch.empty(32, 512, 2048, device="meta")).graphs
    assert len(graph.kernels) <= most_kernels
    assert "(4 MB)" in graph.explanation
    assert "(128 MB)" not in graph.explanation
