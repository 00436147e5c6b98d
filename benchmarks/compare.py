"""Times torch.compile backends on small programs, as a share of the copy-rate floor.

    tools/run benchmarks/compare.py eager inductor tuned fusewright
    tools/run benchmarks/compare.py inductor fusewright --sweep --json sweep.json
    tools/run benchmarks/compare.py inductor fusewright:dynamic fusewright --random 7
    tools/run benchmarks/compare.py eager fusewright:fused fusewright:auto --products
    tools/run benchmarks/compare.py --plot sweep.json sweep.svg      # needs matplotlib, but no GPU

The floor is the time to read each input and write each output once, at the rate that this GPU
copies in the same run; for a product, that of cuBLAS's product alone. Every result is checked
against float32. The last line gives the error of the cost function's estimates.
"""

import argparse
import itertools
import json
import math
import re
import statistics
from pathlib import Path

import torch
from contenders import add_backends, cold_caches, compile_with, print_line, seconds_of
from irregular_work import IRREGULAR
from memory_bound import SWEEP, WORKLOADS
from products import PRODUCTS, product_alone
from random_shapes import random_cases
from torch.utils._pytree import tree_leaves

import fusewright as fw

UNCACHED_BYTES = 400 * 10**6  # calls take turns on inputs of this total, far beyond any L2 cache
LEAST_CALLS = 6  # in one CUDA graph
WARM_REPLAYS, TIMED_REPLAYS = 2, 11


def bytes_of(tensors):
    return sum(tensor.nbytes for tensor in tree_leaves(tensors))


def replay(fn, argument_sets):
    """The median microseconds of a call within a CUDA graph, and what the first call there gave."""
    count = max(LEAST_CALLS, len(argument_sets))
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        # All results are kept, so that no call writes memory that is still in the cache.
        results = [fn(*args) for args in itertools.islice(itertools.cycle(argument_sets), count)]
    marks = [torch.cuda.Event(enable_timing=True) for _ in range(TIMED_REPLAYS + 1)]
    for _ in range(WARM_REPLAYS):
        graph.replay()
    marks[0].record()
    for mark in marks[1:]:
        graph.replay()
        mark.record()
    torch.cuda.synchronize()
    milliseconds = statistics.median(a.elapsed_time(b) for a, b in itertools.pairwise(marks))
    return milliseconds * 1000 / count, results[0]


def copy_rate():
    """Bytes read and written in a microsecond, by the faster of a memcpy and a plain kernel."""
    x = torch.zeros(2**28, dtype=torch.bfloat16, device="cuda").normal_()
    rates = []
    for copy in (torch.clone, torch.neg):
        copy(x)
        rates.append(2 * x.nbytes / replay(copy, [[x]])[0])
    return max(rates)


def relative_error(results, reference):
    pairs = zip(tree_leaves(results), tree_leaves(reference), strict=True)
    errors = [(ours.float() - exact.float()).norm() / exact.float().norm() for ours, exact in pairs]
    return torch.stack(errors).max().item()  # unlike Python's max, this keeps a NaN


def estimate_of(case, arguments):
    """The microseconds that the planner expects of its kernels."""
    report = fw.explain(case.fn, *arguments, target=fw.current_target())
    lines = "".join(graph.explanation for graph in report.graphs)
    return sum(map(float, re.findall(r"^kernel .*, about ([\d.e+]+) us$", lines, re.MULTILINE)))


def measure(case, backends, rate):
    with torch.device("cuda"):
        first = case.arguments()
        others = math.ceil(UNCACHED_BYTES / bytes_of(first)) - 1
        argument_sets = [first, *(case.arguments() for _ in range(others))]
    reference = case.fn(*(x.float() if x.is_floating_point() else x for x in first))
    floor = (bytes_of(first) + bytes_of(case.fn(*first))) / rate
    if case in PRODUCTS:
        product_alone(*first)
        floor = replay(product_alone, argument_sets)[0]
    row = {"family": case.family, "name": case.name, "shape": case.shape, "floor_us": floor}
    row |= {"us": {}, "first_call_s": {}}
    for backend in backends:
        fn = compile_with(backend, case.fn)
        row["first_call_s"][backend] = seconds_of(fn, *first)
        row["us"][backend], results = replay(fn, argument_sets)
        if not (error := relative_error(results, reference)) < 0.01:
            raise SystemExit(f"{case.name} is wrong under {backend}: its error is {error:.2g}")
    if "fusewright" in backends and case not in PRODUCTS:
        row["estimate_us"] = estimate_of(case, first)
    return row


def share(row, backend):
    return row["floor_us"] / row["us"][backend]


def print_summary(rows, backends):
    print("\nGeometric mean of the share of the floor")
    for family in [*dict.fromkeys(row["family"] for row in rows), "all"]:
        members = [row for row in rows if family in (row["family"], "all")]
        means = [statistics.geometric_mean(share(row, b) for row in members) for b in backends]
        print_line(f"{family} ({len(members)})", ["", *(f"{mean:.1%}" for mean in means)])
    print_line("lowest share", ["", *(f"{min(share(r, b) for r in rows):.1%}" for b in backends)])
    waits = [statistics.median(row["first_call_s"][b] for row in rows) for b in backends]
    print_line("first call, median", ["", *(f"{wait:.2f} s" for wait in waits)])
    *peers, last = backends
    if peers:
        leads = {r["name"]: min(r["us"][peer] for peer in peers) / r["us"][last] for r in rows}
        worst = min(leads, key=leads.get)
        print(
            f"{last} is {statistics.geometric_mean(leads.values()):.2f} times as fast as the best "
            f"of the others, and at worst {leads[worst]:.2f} times, on {worst}"
        )


def print_estimates(rows):
    ratios = {r["name"]: r["estimate_us"] / r["us"]["fusewright"] for r in rows}
    errors = sorted(abs(ratio - 1) for ratio in ratios.values())
    lowest, highest = (pick(ratios, key=ratios.get) for pick in (min, max))
    print(
        f"Estimates are off by {statistics.median(errors):.1%} at the median, and by "
        f"{errors[len(errors) * 9 // 10]:.1%} at the 90th percentile. They run from "
        f"{ratios[lowest]:.2f} of the time, on {lowest}, to {ratios[highest]:.2f}, on {highest}"
    )


def compare(cases, backends, json_path):
    rate = copy_rate()
    report = {"gpu": torch.cuda.get_device_name(), "torch": torch.__version__}
    report |= {"copy_tb_per_s": rate / 1e6, "backends": backends, "rows": []}
    print(f"{report['gpu']}, PyTorch {report['torch']}, copying at {rate / 1e6:.2f} TB/s")
    print_line("microseconds (share of the floor)", ["floor", *backends])
    for case in cases:
        report["rows"].append(row := measure(case, backends, rate))
        cells = [f"{row['us'][b]:.1f} ({share(row, b):4.0%})" for b in backends]
        print_line(case.name, [f"{row['floor_us']:.1f}", *cells])
        if json_path is not None:
            json_path.write_text(json.dumps(report, indent=1) + "\n")
    print_summary(report["rows"], backends)
    if "estimate_us" in report["rows"][0]:
        print_estimates(report["rows"])


def plot(json_path, image_path):
    """One panel for each family: the share of the floor against the row's width."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import PercentFormatter, StrMethodFormatter

    report = json.loads(json_path.read_text())
    families = list(dict.fromkeys(row["family"] for row in report["rows"]))
    figure = Figure(figsize=(5.5 * len(families), 3.8), layout="constrained")
    panels = figure.subplots(1, len(families), sharey=True, squeeze=False)[0]
    for panel, family in zip(panels, families, strict=True):
        rows = [row for row in report["rows"] if row["family"] == family]
        widths = [row["shape"][-1] for row in rows]
        for backend, marker in zip(report["backends"], itertools.cycle("so^D")):
            shares = [share(row, backend) for row in rows]
            panel.plot(widths, shares, marker=marker, markersize=4, label=backend)
        panel.set(title=family, xlabel="elements in a row")
        panel.set_xscale("log", base=2)
        panel.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
        panel.grid(alpha=0.3)
    panels[0].set_ylabel("share of the copy-rate floor")
    panels[0].set_ylim(bottom=0)
    panels[0].yaxis.set_major_formatter(PercentFormatter(1))
    panels[0].legend(loc="lower left")
    figure.suptitle(f"{report['gpu']}, bfloat16, copying at {report['copy_tb_per_s']:.2f} TB/s")
    figure.savefig(image_path, dpi=110)


def main():
    layout = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=layout)
    add_backends(parser)
    group = parser.add_mutually_exclusive_group()
    group.add_argument("--sweep", action="store_true", help="softmax and layer norm, by width")
    group.add_argument("--products", action="store_true", help="matrix products with epilogues")
    group.add_argument("--irregular", action="store_true", help="scans, scatters, sorts, windows")
    group.add_argument("--random", type=int, metavar="SEED", help="96 shapes and layouts at random")
    parser.add_argument("--only", default="", metavar="REGEX", help="of a family or a name")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the figures here")
    parser.add_argument("--plot", type=Path, nargs=2, metavar=("JSON", "IMAGE"), help="of a sweep")
    options = parser.parse_args()
    if options.plot:
        return plot(*options.plot)
    cases = SWEEP if options.sweep else PRODUCTS if options.products else WORKLOADS
    if options.irregular:
        cases = IRREGULAR
    if options.random is not None:
        cases = random_cases(options.random)
    cases = [case for case in cases if re.search(options.only, f"{case.family} {case.name}")]
    if not cases:
        parser.error(f"nothing matches {options.only!r}")
    with cold_caches(options.backends), torch.no_grad():
        compare(cases, options.backends, options.json)


if __name__ == "__main__":
    main()
