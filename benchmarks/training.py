"""Times the forward and backward of whole models in bfloat16, by the wall clock.

    tools/run benchmarks/training.py inductor fusewright
    tools/run benchmarks/training.py fusewright --only resnet18

Eager always runs first. A gradient's error is its distance from a float32 run's, as a multiple of
eager's distance; the table shows the worst parameter's.
"""

import argparse
import copy
import statistics
from dataclasses import dataclass

import torch
from contenders import add_backends, cold_caches, compile_with, print_line, seconds_of
from models import MODELS

TIMED_STEPS = 15


@dataclass
class Figures:
    backend: str
    step_s: float
    first_step_s: float
    peak_bytes: int
    gradient_error: float


def step_seconds(model, loss_of):
    model.zero_grad()
    return seconds_of(lambda: loss_of(model).backward())


def host_gradients(model):
    """On the host, they count in no peak."""
    return [parameter.grad.to("cpu", torch.float32) for parameter in model.parameters()]


def exact_gradients(model, loss_of):
    in_float32 = copy.deepcopy(model).float()
    loss_of(in_float32).backward()
    return host_gradients(in_float32)


def measure(model, loss_of, backends, steps=TIMED_STEPS):
    """Figures for eager, and then for each backend. On the CPU, kernels are simulated."""
    on_gpu = next(model.parameters()).is_cuda
    exact = exact_gradients(model.bfloat16().train(), loss_of)
    for backend in dict.fromkeys(["eager", *backends]):
        compiled = compile_with(backend, model, is_model=True, simulate=not on_gpu)
        first = step_seconds(compiled, loss_of)
        if on_gpu:
            torch.cuda.reset_peak_memory_stats()
        median = statistics.median(step_seconds(compiled, loss_of) for _ in range(steps))
        peak = torch.cuda.max_memory_allocated() if on_gpu else 0
        distances = torch.stack(list(map(torch.dist, host_gradients(model), exact)))
        if backend == "eager":
            in_eager = distances
        ratios = torch.where(distances == in_eager, 1, distances / in_eager)  # both may be 0
        yield Figures(backend, median, first, peak, ratios.max().item())


def print_figures(name, figures):
    cells = [f"{figures.step_s * 1000:.1f}", f"{figures.first_step_s:.1f}"]
    cells += [f"{figures.peak_bytes / 2**30:.1f}", f"{figures.gradient_error:.2f}"]
    print_line(f"{name}, {figures.backend}", cells)


def main():
    layout = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=layout)
    add_backends(parser)
    parser.add_argument("--only", choices=MODELS, help="one model")
    options = parser.parse_args()
    with cold_caches(options.backends):
        title = f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}"
        print_line(title, ["step, ms", "first step, s", "peak GiB", "gradient error"])
        for name in [options.only] if options.only else MODELS:
            torch.manual_seed(0)
            with torch.device("cuda"):
                model, loss_of = MODELS[name]()
            for figures in measure(model, loss_of, options.backends):
                print_figures(name, figures)


if __name__ == "__main__":
    main()
