"""A plan calls ATen itself, and Python does only what has no other way."""

import sys

import pytest
import torch
import torch.nn.functional as F
from backend_support import (
    DEVICE,
    ON_GPU,
    assert_matches,
    check,
    check_gradients,
    compiled,
    fallbacks,
    integers,
    normal,
    tensor,
)
from torch.fx.experimental.proxy_tensor import make_fx
from torch.multiprocessing.reductions import StorageWeakRef
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.special import airy_ai

import fusewright as fw
from fusewright.backend.library_calls import may_be_library_call


def callbacks(programs):
    return [str(step.target) for program in programs for step in program.script.callbacks]


CASES = {
    "products": (
        lambda x, w, b: F.linear(x.relu(), w, b) @ w + (x[None] @ x.t()[None]).sum(),
        lambda: (normal(5, 8, grad=True), normal(6, 8, grad=True), normal(6, grad=True)),
    ),
    "convolution": (
        lambda x, w: F.avg_pool2d(F.conv2d(x * 2, w, padding=1).relu(), 2),
        lambda: (normal(2, 3, 6, 6, grad=True), normal(4, 3, 3, 3, grad=True)),
    ),
    "attention": (
        lambda q, k: F.scaled_dot_product_attention(q * 2, k, k[..., :16], is_causal=True) + 1,
        lambda: (normal(2, 2, 8, 16, grad=True), normal(2, 2, 8, 16, grad=True)),
    ),
    "a look-up's gradient": (
        lambda table, index: F.embedding(index, table).sin(),
        lambda: (normal(9, 4, grad=True), integers(0, 9, 5)),
    ),
    "a list with gaps": (
        lambda x, index: x[:, index] * 2,
        lambda: (normal(4, 9, grad=True), integers(0, 9, 5)),
    ),
    "empty operands": (
        lambda x, w: (x[:, :0] @ w[:0]).cos() + (x[:0] @ w).sum(),
        lambda: (normal(4, 3, grad=True), normal(3, 5, grad=True)),
    ),
}


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("name", CASES)
def test_training_needs_no_callback(name, dynamic, programs):
    fn, make = CASES[name]
    check_gradients(fn, make(), make(), tolerance=2e-3, fallback="aten", dynamic=dynamic)
    assert callbacks(programs) == []


@pytest.mark.gpu
@pytest.mark.parametrize("kernel", ["FLASH_ATTENTION", "CUDNN_ATTENTION", "EFFICIENT_ATTENTION"])
@pytest.mark.parametrize("scale", [None, 0.3])
def test_each_attention_kernel_needs_no_callback(kernel, scale, programs):
    def fn(q, k, v):
        return F.scaled_dot_product_attention(q * 2, k, v, is_causal=True, scale=scale) + 1

    heads = [normal(2, 2, 64, 64, dtype=torch.float16, grad=True) for _ in range(3)]
    with sdpa_kernel(getattr(SDPBackend, kernel)):
        check_gradients(fn, heads, tolerance=2e-2, fallback="aten")
    assert callbacks(programs) == []


def test_numbers_among_the_results_need_an_entry_point_of_their_own():
    """The dispatcher's C interface fails on them."""

    def attend(q):
        flash = torch.ops.aten._scaled_dot_product_flash_attention(q, q, q)
        efficient = torch.ops.aten._efficient_attention_forward(q, q, q, *[None] * 5, 0.0, 0)
        return flash[0], efficient[0]

    q = torch.empty(2, 2, 8, 8, dtype=torch.float16, device="meta")
    graph = make_fx(attend, tracing_mode="fake")(q).graph
    graph.eliminate_dead_code()
    calls = [node for node in graph.nodes if "attention" in str(node.target)]
    assert list(map(may_be_library_call, calls)) == [True, False]


def test_each_kind_of_argument(programs):
    def fn(x, values):
        middle = (x + 1).nanmedian(0, keepdim=True)
        zeros = torch.randint_like(x, 1, dtype=torch.int32)
        places = torch.searchsorted(values.cumsum(1), values, side="right", out_int32=True)
        wider = F.interpolate(x[None, None], scale_factor=1.5, mode="bilinear", antialias=True)
        return middle, zeros, places, wider

    check(fn, (normal(4, 6), integers(0, 2, 4, 6)), fallback="aten")
    assert callbacks(programs) == [] and len(fallbacks(programs)) == 4


def test_types_that_kernels_lack_pass_between_calls(programs):
    check(
        lambda z: torch.fft.ifft(torch.fft.fft(z).exp()).abs() + 1,
        (normal(8) * 0.1j,),
        fallback="aten",
    )
    assert callbacks(programs) == []


def test_results_and_arguments_are_freed():
    ours = compiled(lambda x, w: (F.conv2d(x, w).sin(), airy_ai(x), airy_ai(x + 1)[1:]), "aten")
    for _ in range(2):
        args = normal(2, 3, 6, 6, grad=True), normal(4, 3, 3, 3, grad=True)
        results = ours(*args)
        # A GPU's own thread of autograd lets go of its task some time after the call returns.
        with torch.autograd.set_multithreading_enabled(False):
            gradients = torch.autograd.grad(results[0].sum(), args)
    memories = [StorageWeakRef(x.untyped_storage()) for x in (*args, *results, *gradients)]
    del args, results, gradients
    assert all(each.expired() for each in memories)


def test_a_callback_between_calls(programs):
    @torch.library.custom_op("fusewright_tests::keep", mutates_args=())
    def keep(x: torch.Tensor) -> torch.Tensor:
        kept.append(x)
        return x.clone()

    keep.register_fake(torch.empty_like)
    kept, x = [], normal(8, 8)
    fn = lambda x: ((airy_ai(keep(x @ x)) + 1) @ x).relu() @ x  # noqa: E731
    assert_matches(compiled(fn, "aten")(x), fn(x), tolerance=1e-3)
    assert callbacks(programs) == ["fusewright_tests.keep.default"]
    assert_matches(kept[0], x @ x)  # its memory was not reused


def test_the_python_in_a_call_does_not_grow_with_the_model():
    def python_calls(layers):
        def fn(x, w):
            for _ in range(layers):
                x = airy_ai((x @ w).tanh())
            return x

        ours, args, events = compiled(fn, "aten"), (normal(4, 4), normal(4, 4)), []
        ours(*args)
        sys.setprofile(lambda frame, event, _: events.append(event))
        try:
            ours(*args)
        finally:
            sys.setprofile(None)
        torch.compiler.reset()
        return events.count("call")

    assert python_calls(2) == python_calls(12)


def test_autocast_does_not_reach_calls_that_turned_it_off():
    def fn(x):
        with torch.autocast(DEVICE, enabled=False):
            return F.conv1d(x, x)

    with torch.autocast(DEVICE, torch.bfloat16):
        check(fn, (normal(2, 3, 4),), fallback="aten", tolerance=2e-3)


@pytest.mark.skipif(ON_GPU, reason="there, ATen's assertion would end the context")
@pytest.mark.parametrize("in_place", [False, True])
def test_an_error_is_eagers(in_place):
    def fn(x, at):
        return (x.put_ if in_place else x.put)(at, torch.ones(1))

    ours = compiled(fn, "aten")
    for _ in range(2):  # PyTorch watches the first call through a dispatch mode
        with pytest.raises(IndexError, match="out of (bounds|range)"):
            ours(normal(3), tensor([7]))
        check(fn, (normal(3), tensor([1])), fallback="aten")


def test_intermediates_share_an_arena():
    def fn(x, w):
        for _ in range(6):
            x = (x @ w).tanh()
        return x

    (graph,) = fw.explain(fn, normal(32, 16), normal(16, 16)).graphs
    assert graph.arena.size_bytes == graph.arena.lower_bound_bytes == 2 * 32 * 16 * 4
    assert [each.note for each in graph.arena.buffers] == [""] * 11 + ["an output"]
    assert graph.arena.peak_bytes == 3 * 32 * 16 * 4


def test_a_gradient_that_is_a_zero_tensor():
    x = normal(5, grad=True)
    zeros = torch._efficientzerotensor(5, device=DEVICE)
    (gradient,) = torch.autograd.grad(compiled(torch.sin)(x), x, zeros)
    assert_matches(gradient, torch.zeros_like(x))


@pytest.mark.skipif(ON_GPU, reason="only a file's mapping gives such addresses")
def test_elements_at_odd_addresses():
    def at_odd_address(x):
        memory = bytearray(x.nbytes + 1)
        return torch.frombuffer(memory, dtype=x.dtype, offset=1).view_as(x).copy_(x)

    def fn(x, w):
        x += 1
        return (x * w) @ w.t()

    x, w = normal(3, 4), normal(3, 4)
    odd = at_odd_address(x)
    assert_matches(compiled(fn, "aten")(odd, at_odd_address(w)), fn(x, w))
    assert_matches(odd, x)
