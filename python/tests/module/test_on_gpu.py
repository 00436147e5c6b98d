"""Streams, graph capture, PyTorch's allocator and deferred faults."""

import gc

import pytest
import torch
from torch.testing import assert_close

import fusewright as fw

pytestmark = pytest.mark.gpu

LONG_WAIT_CYCLES = 400_000_000


def with_grid_barrier():
    """Reverses 8 blocks of 128 elements, through global memory."""
    with fw.Fusion() as fusion:
        x = fw.make_contig_concrete_tensor([8, 128])
        fusion.add_input(x)
        doubled = x * 2
        y = fw.flip(doubled, [0])
        fusion.add_output(y)
        for tensor in doubled, y:
            tensor.axis(0).parallelize(fw.ParallelType.BIDx)
            tensor.axis(1).parallelize(fw.ParallelType.TIDx)
        fw.infer_memory_types(fusion)
    executor = fw.KernelExecutor()
    executor.compile(fusion)
    assert "gridSync" in executor.kernel.source
    return executor


@pytest.fixture
def lookup(define):
    table, rows = torch.randn(10, 32, device="cuda"), torch.tensor([1, 9], device="cuda")
    cache = fw.FusionExecutorCache(define(fw.embedding, table, rows))
    cache(table, rows)
    fw.synchronize()
    return cache, table, rows


def test_a_call_is_queued_on_the_current_stream_and_does_not_wait(lookup):
    cache, table, rows = lookup
    stream = torch.cuda.Stream()
    with torch.cuda.stream(stream):
        # First uses load kernels and take memory, either of which may wait for the GPU.
        torch.cuda._sleep(1)
        cache(table.fill_(0), rows)
        stream.synchronize()
        torch.cuda._sleep(LONG_WAIT_CYCLES)
        (y,) = cache(table.fill_(5), rows)
        assert not stream.query()
    stream.synchronize()
    assert_close(y, torch.full_like(y, 5))


def test_a_bad_index_is_raised_once_by_a_later_call(lookup):
    cache, table, rows = lookup
    cache(table, rows + 1)
    torch.cuda.synchronize()
    with pytest.raises(fw.Error, match="an earlier call"):
        cache(table, rows)
    assert_close(cache(table, rows)[0], table[rows])
    fw.synchronize()


def test_memory_comes_from_pytorch(define):
    def two_kernels(x):
        y = -x
        x.fusion.cut_after(y)
        return y + 1

    x = torch.randn(1 << 16, device="cuda")
    cache = fw.FusionExecutorCache(define(two_kernels, x))
    gc.collect()
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    (y,) = cache(x)
    assert torch.cuda.max_memory_allocated() - before == 2 * x.nbytes
    assert torch.cuda.memory_allocated() - before == x.nbytes
    assert_close(y, 1 - x)


def test_grid_barriers_work_again_and_again_on_several_streams():
    executor, x = with_grid_barrier(), torch.randn(8, 128, device="cuda")
    torch.cuda.synchronize()
    outputs = []
    for stream in [torch.cuda.default_stream(), torch.cuda.Stream(), torch.cuda.Stream()] * 5:
        with torch.cuda.stream(stream):
            outputs += executor(x)
    torch.cuda.synchronize()
    assert_close(outputs, [x.flip(0) * 2] * 15)


def test_even_a_first_call_can_be_captured_and_outlived_by_its_graph(define):
    x, rows = torch.randn(8, 128, device="cuda"), torch.tensor([1, 7], device="cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        cache = fw.FusionExecutorCache(define(lambda x, i: fw.embedding(x, i) - 0.625, x, rows))
        (y,) = cache(with_grid_barrier()(x)[0], rows)
        del cache
    for _ in range(3):
        x.normal_()
        graph.replay()
        assert_close(y, (x.flip(0) * 2)[rows] - 0.625)
    rows.fill_(8)
    graph.replay()
    with pytest.raises(fw.Error, match="index"):
        fw.synchronize()


def test_a_call_works_on_autograds_thread(define):
    x = torch.randn(64, device="cuda", requires_grad=True)
    cache = fw.FusionExecutorCache(define(lambda grad: grad * 3, x))
    y = x.clone()
    y.register_hook(lambda grad: cache(grad)[0])
    y.backward(x.detach())
    assert_close(x.grad, x.detach() * 3)


def test_progress_counts_the_kernels_of_a_first_call_only(define):
    x = torch.randn(64, device="cuda")
    cache = fw.FusionExecutorCache(define(fw.tanh, x))
    with pytest.raises(fw.Error, match="while it compiles"):
        cache(x, progress=lambda *_: cache(x))
    counts = []
    for _ in range(2):
        cache(x, progress=lambda *count: counts.append(count))
    assert counts == [(0, 1), (1, 1)]


def test_cpu_tensors_go_through_the_gpu_unless_simulated(define):
    def function(x):
        return fw.external("outside", 0, [-x], [(x.dtype, x.sizes, [1])])[0] + 1

    x = torch.randn(9)
    cache = fw.FusionExecutorCache(define(function, x))
    for simulate in False, True:
        (y,) = cache(x, externals=lambda _, inputs: [inputs[0].cumsum(0)], simulate=simulate)
        assert_close(y, 1 - x.cumsum(0))
