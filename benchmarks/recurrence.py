"""Times h[t] = tanh(W_ih x[t] + W_hh h[t-1]) as one resident kernel, and the other ways to run it.

Usage: tools/run benchmarks/recurrence.py [--dtype bfloat16] [--hidden 256 1024] [--batch 1 8]

The input is as wide as the state. Each figure is the median time of a whole sequence, in
microseconds a step. All but torch.nn.RNN's plain call are replays of a CUDA graph.
"""

import argparse
import statistics

import torch
import torch.nn.functional as F

import fusewright as fw

REPEATS = 15


def define(dtype, *, step_by_step=False, projects_input=True):
    with fw.Fusion() as fusion:
        x, h0, w_ih, w_hh = (fw.make_symbolic_tensor(rank, dtype) for rank in (3, 2, 2, 2))
        for tensor in (x, h0, w_ih, w_hh):
            fusion.add_input(tensor)

        def step(states, inputs):
            drive = fw.linear(inputs[0], w_ih) if projects_input else inputs[0]
            h = fw.tanh(drive + fw.linear(states[0], w_hh))
            if step_by_step:
                fusion.cut_after(h)
            return [h], [h]

        fusion.add_output(fw.recurrence([h0], [x], step)[1][0])
    return fw.FusionExecutorCache(fusion)


def torch_steps(x, h, w_ih, w_hh):
    """One product for all inputs, and then two kernels a step, in place."""
    stacked = F.linear(x, w_ih)
    for step in stacked:
        h = step.addmm_(h, w_hh.T).tanh_()
    return stacked


def in_graph(call):
    call()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = call()
    return lambda: (graph.replay(), result)[1]


def microseconds(call):
    times = []
    for _ in range(REPEATS):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        call()
        end.record()
        end.synchronize()
        times.append(1000 * start.elapsed_time(end))
    return statistics.median(times)


def measure(dtype, length, batch, hidden):
    """Gives the resident kernel's schedule, and the time of each way."""
    layer = torch.nn.RNN(hidden, hidden, bias=False, dtype=dtype)
    x, h0 = torch.randn(length, batch, hidden, dtype=dtype), torch.randn(batch, hidden, dtype=dtype)
    arguments = (x, h0, *layer.parameters())
    resident, ahead = define(dtype), define(dtype, projects_input=False)
    stepped = define(dtype, step_by_step=True)
    calls = {
        "one launch": in_graph(lambda: resident(*arguments)[0]),
        "W_ih ahead": in_graph(lambda: ahead(F.linear(x, arguments[2]), *arguments[1:])[0]),
        "nn.RNN": lambda: layer(x, h0[None])[0],
        "nn.RNN, graph": in_graph(lambda: layer(x, h0[None])[0]),
        "our steps": in_graph(lambda: stepped(*arguments)[0]),
        "torch steps": in_graph(lambda: torch_steps(*arguments)),
    }
    expected = torch_steps(*(each.double() for each in arguments))
    # cuDNN multiplies floats as TF32, which rounds as float16 does.
    tolerance = 16 * max(torch.finfo(dtype).eps, torch.finfo(torch.float16).eps)
    for call in calls.values():
        torch.testing.assert_close(call().double(), expected, rtol=0, atol=tolerance)
    schedule = resident.plan(*arguments).explanation.split(": ", 1)[1].splitlines()[0]
    return schedule, {name: microseconds(call) / length for name, call in calls.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dtype", default="bfloat16", choices=["bfloat16", "float16", "float32"])
    parser.add_argument("--hidden", type=int, nargs="+", default=[256, 1024, 2048])
    parser.add_argument("--batch", type=int, nargs="+", default=[1, 8])
    parser.add_argument("--length", type=int, default=512)
    options = parser.parse_args()
    if not torch.cuda.is_available():
        raise SystemExit("this benchmark needs a GPU")
    torch.set_default_device("cuda")
    torch.set_grad_enabled(False)
    print(f"{torch.cuda.get_device_name()}, {options.dtype}, microseconds a step")

    def show(label, cells, note=""):
        print(f"{label:<16}" + "".join(f"{cell:>15}" for cell in cells), note, flush=True)

    rows = []
    for hidden in options.hidden:
        for batch in options.batch:
            schedule, times = measure(getattr(torch, options.dtype), options.length, batch, hidden)
            if not rows:
                show("hidden x batch", times)
            rows.append(list(times.values()))
            show(f"{hidden} x {batch}", [f"{time:.2f}" for time in rows[-1]], schedule)
    columns = zip(*rows, strict=True)
    show("geometric mean", [f"{statistics.geometric_mean(column):.2f}" for column in columns])


if __name__ == "__main__":
    main()
