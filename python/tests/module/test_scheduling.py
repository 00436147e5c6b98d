"""Scheduling by hand."""

import pytest
import torch
from torch.testing import assert_close

import fusewright as fw
from fusewright import ParallelType

SIZE = 33


def two_tiles():
    """Transposes twice, each time through a shared tile."""
    with fw.Fusion() as fusion:
        x = fw.make_contig_concrete_tensor([2, SIZE, SIZE])
        fusion.add_input(x)
        first = fw.set(x).set_label("first")
        held = fw.transpose(first).fold() + x
        second = fw.tanh(held).set_label("second")
        y = fw.set(fw.transpose(second).fold())
        fusion.add_output(y)
    for tensor in first, held, second, y:
        tensor.axis(0).parallelize(ParallelType.BIDx)
        tensor.axis(2).parallelize(ParallelType.TIDx)
    first.set_memory_type(fw.MemoryType.Shared)
    second.set_memory_type(fw.MemoryType.Shared)
    return fusion, first


@pytest.mark.parametrize("allocator", list(fw.SharedAllocator))
def test_promote_reuse_trades_a_barrier_for_memory(place, allocator):
    fusion, first = two_tiles()
    options = fw.LowerOptions(shared_allocator=allocator, automatic_promotion=False)
    before = fw.lower(fusion, options=options).memory_plan
    first.promote_reuse()
    after = fw.lower(fusion, options=options).memory_plan
    assert after.barriers == before.barriers + 1
    assert before.shared_bytes >= 2 * SIZE * SIZE * 4 > after.shared_bytes
    assert after.buffer("first").offset == after.buffer("second").offset

    x = torch.randn(2, SIZE, SIZE, device=place)
    executor = fw.KernelExecutor()
    executor.compile(fusion, x, options=options, simulate=x.is_cpu)
    assert_close(executor(x, simulate=x.is_cpu)[0], (x.mT + x).tanh().mT)
    assert executor.kernel.shared_bytes == after.shared_bytes


def test_a_vectorized_row_sum(place):
    with fw.Fusion() as fusion:
        x = fw.make_contig_concrete_tensor([-1, 512])
        fusion.add_input(x)
        total = fw.sum(x * x, [1])
        fusion.add_output(total)
        row = x.cache_after()
        total.split(1, 4).split(1, 64)
        fw.transform_all_like(total)
        partial = total.rfactor([1, 3])
        partial.axis(0).parallelize(ParallelType.BIDx)
        partial.axis(2).parallelize(ParallelType.TIDx)
        fw.parallelize_all_like(partial)
        row.axis(-1).parallelize(ParallelType.Vectorize)
        fw.inline_most()
    x = torch.randn(3, 512, device=place)
    kernel = fw.lower(fusion, x)
    assert (kernel.grid, kernel.block) == ((3, 1, 1), (64, 1, 1))
    assert fw.memory_plan(fw.lower(fusion), [[7, 512]]).threads == 64
    fw.test_validate(fusion, x)
    fw.test_validate(fusion, x, outputs=[x.square().sum(1)])
    with pytest.raises(fw.Error, match="is wrong"):
        fw.test_validate(fusion, x, outputs=[x.square().sum(1) + 1])


def test_merge_reorder_and_compute_at(define):
    x = torch.randn(3, 4, 5)
    fusion = define(lambda x: fw.exp(x) + 1, x)
    _, exp, y = fusion.all_tvs()
    y.reorder({2: 0}).merge(1)
    exp.compute_at(y, 2)
    assert [y.axis(i).extent for i in range(y.n_dims)] == [y.size(2), y.size(0) * y.size(1)]
    assert exp.compute_at_position == 2
    fw.test_validate(fusion, x)


def test_a_cluster_sums_a_row(place):
    if fw.current_target().architecture < 90:
        pytest.skip("this GPU has no clusters")
    with fw.Fusion() as fusion:
        x = fw.make_contig_concrete_tensor([3, 200])
        fusion.add_input(x)
        total = fw.sum(x, [1])
        fusion.add_output(total)
    total.split(1, 4, inner_split=False)
    for axis, kind in enumerate([ParallelType.BIDx, ParallelType.BIDy, ParallelType.TIDx]):
        total.axis(axis).parallelize(kind)
    fusion.set_cluster(ParallelType.BIDy)
    assert "cluster" in fw.lower(fusion).source
    fw.test_validate(fusion, torch.randn(3, 200, device=place))


@pytest.mark.parametrize("stages", [1, 3])
def test_rows_are_fetched_ahead(place, stages):
    with fw.Fusion() as fusion:
        x = fw.make_contig_concrete_tensor([7, 128])
        fusion.add_input(x)
        tile = fw.set(x).set_memory_type(fw.MemoryType.Shared)
        y = -tile
        fusion.add_output(y)
    for tensor in tile, y:
        tensor.split(1, 4).axis(1).parallelize(ParallelType.TIDx)
    tile.inline_at(1).axis(2).parallelize(ParallelType.Vectorize)
    assert (tile.copy_async() if stages == 1 else tile.circular_buffer(stages)).stages == stages
    x = torch.randn(7, 128, device=place)
    assert fw.lower(fusion, x).shared_bytes == stages * 128 * 4
    fw.test_validate(fusion, x)


def test_an_aligned_split_follows_each_rows_start(place):
    with fw.Fusion() as fusion:
        x = fw.make_contig_concrete_tensor([5, 101])
        fusion.add_input(x)
        y = -x
        fusion.add_output(y)
    assert fw.row_start(y) == 101 * fw.coordinate(0)
    y.split_aligned(1, 4, fw.row_start(y)).axis(1).parallelize(ParallelType.TIDx)
    assert y.axis(1).extent == 26
    fw.test_validate(fusion, torch.randn(5, 101, device=place))


def test_a_wrong_schedule_is_a_schedule_error():
    fusion, first = two_tiles()
    first.set_memory_type(fw.MemoryType.Local)
    with pytest.raises(fw.ScheduleError, match="first"):
        fw.lower(fusion)
