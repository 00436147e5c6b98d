"""Compiled models under torch.distributed. Ranks meet through a file, and talk over loopback."""

import copy
import os
import subprocess
import sys

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed import _functional_collectives as collectives


class Block(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.linear, self.norm = nn.Linear(inputs, outputs), nn.LayerNorm(outputs)

    def forward(self, x):
        return nn.functional.gelu(self.norm(self.linear(x)))


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.blocks = nn.Sequential(Block(8, 600), Block(600, 600), Block(600, 32))

    def forward(self, x):
        return self.blocks(x).log_softmax(1)


def data_parallel(rank):
    options = {"simulate": True}
    batches = [torch.randn(6, 8, generator=torch.Generator().manual_seed(n)) for n in range(2)]
    ours, theirs = Network(), Network()
    # Dynamo splits the graph where the buckets end.
    shared = nn.parallel.DistributedDataParallel(ours, bucket_cap_mb=1)
    run = torch.compile(shared, backend="fusewright", options=options)
    run(batches[rank])[:, 0].mean().backward()
    theirs(torch.cat(batches))[:, 0].mean().backward()
    torch.testing.assert_close(
        [p.grad for p in ours.parameters()], [p.grad for p in theirs.parameters()]
    )
    with torch.no_grad():
        torch.testing.assert_close(run(batches[0]), theirs(batches[0]), rtol=1e-4, atol=1e-4)

    def averaged(x):
        return collectives.all_reduce(x.sin(), "sum", dist.group.WORLD) / 2

    got = torch.compile(averaged, backend="fusewright", options=options, fullgraph=True)(
        batches[rank]
    )
    torch.testing.assert_close(got, (batches[0].sin() + batches[1].sin()) / 2)


def fully_sharded(rank):
    from torch.distributed.fsdp import fully_shard

    theirs = Network().cuda()
    ours = copy.deepcopy(theirs)
    for block in ours.blocks:
        block.compile(backend="fusewright")
        fully_shard(block)
    fully_shard(ours)
    for model in (ours, theirs):
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        for step in range(2):
            optimizer.zero_grad()
            x = torch.randn(6, 8, generator=torch.Generator().manual_seed(step)).cuda()
            model(x)[:, 0].mean().backward()
            optimizer.step()
    got = [p.grad.full_tensor() for p in ours.parameters()]
    torch.testing.assert_close(got, [p.grad for p in theirs.parameters()], rtol=1e-4, atol=1e-4)


def run_ranks(scenario, count, backend, folder):
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}
    command = [
        sys.executable,
        __file__,
        scenario.__name__,
        backend,
        str(folder / "store"),
        str(count),
    ]
    ranks = [subprocess.Popen([*command, str(rank)], env=environment) for rank in range(count)]
    try:
        assert [rank.wait(timeout=300) for rank in ranks] == [0] * count
    finally:
        for rank in ranks:
            rank.kill()


def test_distributed_data_parallel_on_two_ranks(tmp_path):
    run_ranks(data_parallel, 2, "gloo", tmp_path)


@pytest.mark.gpu
def test_fully_sharded_data_parallel(tmp_path):
    run_ranks(fully_sharded, 1, "nccl", tmp_path)


def main(scenario, backend, store, count, rank):
    import fusewright.backend

    translate, programs = fusewright.backend.translate, []

    def recording(*args, **kwargs):
        programs.append(translate(*args, **kwargs))
        return programs[-1]

    fusewright.backend.translate = recording
    if backend == "nccl":
        torch.cuda.set_device(int(rank))
    dist.init_process_group(backend, f"file://{store}", world_size=int(count), rank=int(rank))
    globals()[scenario](int(rank))
    dist.destroy_process_group()
    assert sum(program.script.has_kernels for program in programs) >= 4, "too little was generated"


if __name__ == "__main__":
    main(*sys.argv[1:])
