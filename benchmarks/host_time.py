"""Times the host's part of a compiled call whose one kernel is too small to keep the GPU busy.

    tools/run benchmarks/host_time.py inductor fusewright

The call is an RMS norm of 8 rows. The clock stops when a burst of calls has been issued.
"""

import argparse
import statistics
import timeit

import torch
from contenders import add_backends, await_gpu, cold_caches, compile_with, print_line
from memory_bound import inverse_rms, operands

CALLS = 100  # in a burst: too few to fill the GPU's queue, which would make the host wait
WARM_BURSTS, TIMED_BURSTS = 3, 9


def rms_norm(x, weight):
    wide = x.float()
    return (wide * inverse_rms(wide)).type_as(x) * weight


def host_microseconds(fn, args):
    bursts = timeit.repeat(
        lambda: fn(*args), setup=await_gpu, repeat=WARM_BURSTS + TIMED_BURSTS, number=CALLS
    )
    return statistics.median(bursts[WARM_BURSTS:]) / CALLS * 1e6


def main():
    layout = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=layout)
    add_backends(parser)
    backends = parser.parse_args().backends
    with cold_caches(backends), torch.no_grad():
        with torch.device("cuda"):
            args = operands(1, 1)((8, 4096))
        print_line(torch.cuda.get_device_name(), ["host microseconds"])
        for backend in backends:
            fn = compile_with(backend, rms_norm)
            torch.testing.assert_close(fn(*args), rms_norm(*args))
            print_line(backend, [f"{host_microseconds(fn, args):.1f}"])


if __name__ == "__main__":
    main()
