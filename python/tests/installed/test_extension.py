"""examples/pytorch_extension, built as its users would build it."""

import os
import subprocess
import sys

import pytest
import torch

# On one worker, so that it is built once.
pytestmark = pytest.mark.xdist_group("extension")


@pytest.fixture(scope="module")
def rms_norm(prefix, examples, tmp_path_factory):
    out = tmp_path_factory.mktemp("extension")
    subprocess.run(
        [sys.executable, "setup.py", "build_ext", f"--build-lib={out}", f"--build-temp={out}"],
        cwd=examples / "pytorch_extension",
        env={**os.environ, "FUSEWRIGHT_PREFIX": str(prefix)},
        check=True,
    )
    torch.ops.load_library(str(out / "rms_norm.so"))
    return torch.ops.fusewright_example.rms_norm


def eager(x, weight, eps):
    return torch.nn.functional.rms_norm(x, weight.shape, weight, eps)


def forward_and_backward(function, x, weight, grad):
    x, weight = x.detach().requires_grad_(), weight.detach().requires_grad_()
    y = function(x, weight, 1e-3)
    return y, *torch.autograd.grad(y, (x, weight), grad)


def assert_matches_eager(results, *inputs):
    expected = forward_and_backward(eager, *(tensor.double() for tensor in inputs))
    tolerance = {torch.float64: 1e-10, torch.float32: 1e-4, torch.bfloat16: 2e-2}[inputs[0].dtype]
    for result, wanted in zip(results, expected, strict=True):
        assert result.dtype == inputs[0].dtype
        torch.testing.assert_close(result.double(), wanted, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64])
@pytest.mark.parametrize("sizes", [(96,), (5, 96), (2, 3, 33)])
def test_forward_and_backward_match_eager(rms_norm, place, dtype, sizes):
    x = torch.randn(sizes[::-1], dtype=dtype, device=place).permute(*range(len(sizes))[::-1])
    inputs = x, torch.randn(sizes[-1], dtype=dtype, device=place), torch.randn_like(x)
    assert_matches_eager(forward_and_backward(rms_norm, *inputs), *inputs)


def test_it_runs_in_inference_mode(rms_norm, place):
    with torch.inference_mode():
        x, weight = torch.randn(4, 16, device=place), torch.randn(16, device=place)
        torch.testing.assert_close(rms_norm(x, weight, 1e-3), eager(x, weight, 1e-3))


def test_bad_arguments_are_named(rms_norm):
    with pytest.raises(RuntimeError, match="but got 8 and 7|but got 7 and 8"):
        rms_norm(torch.ones(2, 8), torch.ones(7), 1e-3)
    with pytest.raises(RuntimeError, match="takes real tensors"):
        rms_norm(torch.ones(2, 8, dtype=torch.int32), torch.ones(8), 1e-3)


@pytest.mark.gpu
def test_it_follows_the_current_stream(rms_norm):
    values = [torch.randn(sizes, device="cuda") for sizes in [(512, 1024), (1024,), (512, 1024)]]
    inputs = [torch.zeros_like(tensor) for tensor in values]
    forward_and_backward(rms_norm, *inputs)  # compiles
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        # A kernel on any other stream would overtake the copies, and see zeros.
        torch.cuda._sleep(200_000_000)
        for tensor, value in zip(inputs, values, strict=True):
            tensor.copy_(value)
        results = forward_and_backward(rms_norm, *inputs)
    torch.cuda.synchronize()
    assert_matches_eager(results, *values)
