"""Calling an executor on PyTorch's tensors."""

import json
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.testing import assert_close

import fusewright as fw


def outside(x, number=0):
    rows, columns = x.sizes
    return fw.external("outside", number, [x], [(x.dtype, x.sizes, [columns, 1])])[0]


def test_outputs_are_ordinary_tensors(place):
    with fw.Fusion() as fusion:
        x = fw.make_contig_tensor(3)
        fusion.add_input(x)
        fusion.add_output(-x, strides=[x.size(1) * x.size(2), 1, x.size(1)])
        fusion.add_output(x + 1)
    x = torch.randn(2, 3, 4, device=place)
    outputs = fw.FusionExecutorCache(fusion)(x, simulate=x.is_cpu)
    assert_close(outputs, [-x, x + 1])
    assert [y.stride() for y in outputs] == [(12, 1, 3), (12, 4, 1)]
    for y in outputs:
        assert y._base is None
        assert y.resize_(1000).numel() == 1000


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x.T,
        lambda x: x[1:, 1::2],
        lambda x: x[:1].expand(4, -1),
        lambda x: x[:0],
        lambda x: x[2, 3],
        lambda x: torch.complex(x, x).conj().imag,
        torch.nn.Parameter,
    ],
)
def test_any_view_is_read_as_it_appears(run, place, view):
    x = view(torch.randn(5, 8, device=place))
    assert_close(run(lambda x: x * 2, x)[0], x * 2)


def test_an_update_in_place_is_seen_by_autograd(place):
    with fw.Fusion() as fusion:
        x = fw.make_symbolic_tensor(1)
        fusion.add_input(x)
        fusion.alias_output_to_input(x + 1, x)
    cache = fw.FusionExecutorCache(fusion)
    x = torch.zeros(4, device=place)
    loss = (x * torch.ones_like(x, requires_grad=True)).sum()
    assert cache(x, simulate=x.is_cpu)[0] is x
    assert x.tolist() == [1] * 4
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    with pytest.raises(fw.Error, match="negated view"):
        cache(torch.complex(x, x).conj().imag, simulate=x.is_cpu)


def test_a_fusion_with_no_tensor_input_runs_on_the_named_device(place):
    with fw.Fusion() as fusion:
        fusion.add_output(fw.iota(4))
    outputs = fw.FusionExecutorCache(fusion)(device=place, simulate=place == "cpu")
    assert_close(outputs[0], torch.arange(4, device=place))


@pytest.mark.parametrize(
    "relayout",
    [
        lambda y: y,
        lambda y: y.T.contiguous().T,
        lambda y: torch.cat([y.new_zeros(1), y.flatten()])[1:].view_as(y),
    ],
)
def test_an_external_result_is_brought_into_its_declared_layout(run, place, relayout):
    def function(x):
        y = x + 1
        x.fusion.set_strides(y, [1, y.size(0)])
        z = outside(y, 9)
        return z, fw.sum(z, [1])

    def externals(number, inputs):
        assert (number, inputs[0].stride()) == (9, (1, 4))
        return [relayout(inputs[0].cumsum(0).contiguous())]

    x = torch.randn(4, 8, device=place)
    z, total = run(function, x, externals=externals)
    assert_close([z, total], [(x + 1).cumsum(0), (x + 1).cumsum(0).sum(1)])
    assert z.is_contiguous()


@pytest.mark.parametrize(
    ("result", "error", "message"),
    [
        (None, TypeError, "list or tuple"),
        ([None], TypeError, "must be a torch.Tensor"),
        ([], fw.Error, "must give 1 results"),
        ([torch.ones(2, 2)] * 2, fw.Error, "must give 1 results"),
        ([torch.ones(2, 1)], fw.Error, r"must be float\[2, 2\]"),
        ([torch.ones(2, 2).double()], fw.Error, "but is double"),
    ],
)
def test_a_wrong_external_result_is_refused(run, result, error, message):
    with pytest.raises(error, match=message):
        run(outside, torch.ones(2, 2), externals=lambda *_: result)


def test_an_externals_exception_passes_through(run, place):
    error = KeyboardInterrupt("stop")

    def externals(*_):
        raise error

    with pytest.raises(KeyboardInterrupt) as caught:
        run(lambda x: outside(-x), torch.ones(2, 2, device=place), externals=externals)
    assert caught.value is error


def test_a_boxed_call_drops_each_tensor_after_its_last_reader(define, place):
    arguments = [torch.ones(2, 4, device=place) for _ in range(3)]
    watched = [weakref.ref(tensor) for tensor in arguments]
    fusion = define(lambda a, b, unread: outside(outside(-a) + b) * 3, *arguments)
    alive = []

    def externals(_, inputs):
        alive.append([reference() is not None for reference in watched])
        watched.append(weakref.ref(inputs[0]))
        return [inputs[0] * 2]

    (y,) = fw.FusionExecutorCache(fusion).run_boxed(arguments, externals, place == "cpu")
    assert arguments == []
    assert alive == [[False, True, False], [False, False, False, False]]
    assert_close(y, torch.full_like(y, -6))
    watched.append(weakref.ref(y))
    del y
    assert not any(reference() is not None for reference in watched)


def test_threads_share_an_executor(define, place):
    cache = fw.FusionExecutorCache(define(lambda x: fw.softmax(x, 1), torch.ones(1, 1)))
    inputs = [torch.randn(3, 5 + i % 4, device=place) for i in range(16)]
    with ThreadPoolExecutor(4) as pool:
        outputs = list(pool.map(lambda x: cache(x, simulate=x.is_cpu)[0], inputs))
    assert_close(outputs, [x.softmax(1) for x in inputs])


def test_a_bad_index_is_reported(run, place):
    with pytest.raises(fw.Error, match="index"):
        run(fw.embedding, torch.ones(3, 4, device=place), torch.tensor([3], device=place))
        fw.synchronize()


def test_a_plan_needs_neither_memory_nor_a_gpu(define):
    x = torch.empty(1 << 16, 8192, dtype=torch.bfloat16, device="meta")
    cache = fw.FusionExecutorCache(define(lambda x: outside(fw.softmax(x, 1), 4), x))
    plan = cache.plan(x, target="sm_86")
    (kernel,), (external,) = plan.kernels, plan.externals
    assert [type(step) for step in plan.steps] == [fw.Kernel, fw.ExternalStep]
    assert (external.id, external.name) == (4, "outside")
    assert kernel.scheduler in plan.explanation
    assert "__syncthreads" in kernel.source
    described = json.loads(kernel.memory_plan.to_json())
    assert described["target"] == "a10"
    assert described["shared_bytes"] == kernel.shared_bytes > 0
    assert described["barriers"] == kernel.barriers > 0
    assert kernel.memory_plan.threads == kernel.block[0] * kernel.block[1] * kernel.block[2]
    assert "<html" in kernel.memory_plan.to_html()
    assert kernel.compile().cubin.startswith(b"\x7fELF")
