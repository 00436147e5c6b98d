"""Replay as CUDA graphs gives eager's values, whatever the caller does between calls."""

import copy
import gc
import threading

import pytest
import torch
import torch.nn.functional as F
from backend_support import DEVICE, ON_GPU, assert_matches, compiled, integers, normal, tensor
from simulated_graphs import simulate_cuda_graphs
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx

import fusewright as fw
from fusewright.backend import recording
from fusewright.backend.capturable import is_capturable

needs_gpu = pytest.mark.skipif(not ON_GPU, reason="simulated graphs cannot show it")
CALLS = 6  # enough to record, and then to replay more than once


@torch.library.custom_op("fusewright_tests::count_calls", mutates_args=())
def count_calls(x: torch.Tensor) -> torch.Tensor:
    count_calls.count += 1
    return x + count_calls.count


count_calls.register_fake(torch.empty_like)


def replayed(fn, **settings):
    options = {"cuda_graphs": True, "simulate": not ON_GPU}
    return torch.compile(fn, backend="fusewright", options=options, **settings)


@pytest.fixture
def replays(monkeypatch):
    """The recording behind each replay."""
    if not ON_GPU:
        simulate_cuda_graphs(monkeypatch)
    seen, replay = [], recording.Recording.replay
    monkeypatch.setattr(
        recording.Recording, "replay", lambda self, args: seen.append(self) or replay(self, args)
    )
    return seen


def mlp():
    layers = nn.Linear(16, 64), nn.GELU(), nn.LayerNorm(64), nn.Linear(64, 8)
    return nn.Sequential(*layers).to(DEVICE)


def gradients(model):
    return {name: parameter.grad for name, parameter in model.named_parameters()}


@pytest.mark.parametrize("mode", torch._inductor.list_mode_options())
def test_every_mode_is_accepted(mode, replays):
    ours = torch.compile(lambda x: (x @ x).relu(), backend="fusewright", mode=mode)
    for x in (normal(8, 8) for _ in range(CALLS)):
        assert_matches(ours(x), (x @ x).relu())
    assert bool(replays) == (ON_GPU and mode in ("reduce-overhead", "max-autotune"))


@pytest.mark.parametrize(
    ("fn", "expected"),
    [
        (lambda x, scale: (x @ x).softmax(1) * (1 - scale), True),
        (lambda x, scale: x.copy_(torch.rand_like(x)), True),
        (lambda x, scale: count_calls(x), False),
        (lambda x, scale: x.nonzero(), False),
        (lambda x, scale: x.sum().to("cpu"), False),
        (lambda x, scale: x * scale.add_(1), False),
        (lambda x, scale: x * torch.rand((), device="cpu"), False),
    ],
)
def test_what_can_be_captured(fn, expected):
    x = torch.empty(4, 4, device="meta")
    module = make_fx(fn, tracing_mode="symbolic")(x, torch.ones(()))
    assert is_capturable(module.graph, x.device) == expected


def test_a_later_replay_leaves_earlier_outputs_alone(replays):
    def fn(x, w):
        y = (x @ w).tanh()
        return y, y[1:], y.t(), y.sum(), y.argmax(1), y, x[0]

    ours, w = replayed(fn), normal(8, 8)
    inputs = [normal(8, 8) for _ in range(CALLS)]
    results = [ours(x, w) for x in inputs]
    assert len(replays) >= 3
    for x, got in zip(inputs, results, strict=True):
        assert_matches(got, fn(x, w))
        assert got[1].data_ptr() == got[0][1].data_ptr() and got[6].data_ptr() == x.data_ptr()


def test_an_output_is_the_next_input(replays):
    fn = lambda x, w: (x @ w).tanh()  # noqa: E731
    ours, w = replayed(fn), normal(8, 8)
    got = want = normal(8, 8)
    for _ in range(CALLS):
        got, want = ours(got, w), fn(want, w)
    assert_matches(got, want, tolerance=1e-3)
    assert replays


@pytest.mark.parametrize("layout", ["sliced", "expanded", "misaligned"])
def test_inputs_of_any_layout_are_copied_in(layout, replays):
    make = {
        "sliced": lambda: normal(8, 20)[:, 2:18:2],
        "expanded": lambda: normal(8).expand(8, 8),
        "misaligned": lambda: normal(65)[1:].view(8, 8),
    }[layout]
    ours, inputs = replayed(lambda x: x.sin() @ x), [make() for _ in range(CALLS)]
    assert_matches([ours(x) for x in inputs], [x.sin() @ x for x in inputs])
    assert replays


def test_an_input_whose_gaps_are_read(replays):
    fn = lambda x: x.as_strided((3, 4), (4, 1)) + 1  # noqa: E731
    ours, inputs = replayed(fn), [normal(3, 4)[:, :2] for _ in range(2)] * CALLS
    assert_matches([ours(x) for x in inputs], [fn(x) for x in inputs])
    assert replays


def test_moved_and_changed_parameters(replays):
    model, x, old = mlp(), normal(4, 16), []
    ours = replayed(model)
    with torch.no_grad():
        for _ in range(3):
            for _ in range(CALLS):
                model[0].weight.mul_(1.1)
                assert_matches(ours(x), model(x))
            for parameter in model.parameters():
                old.append(parameter.data)
                parameter.data = torch.randn_like(parameter)
    assert len(set(replays)) == 3


def test_new_shapes(replays):
    model = mlp()
    ours = replayed(model, dynamic=True)
    with torch.no_grad():
        for rows in [4, 9, 300] * CALLS:
            x = normal(rows, 16)
            assert_matches(ours(x), model(x))
    assert len(set(replays)) >= 3


@needs_gpu
def test_numbers_and_host_scalars_that_change(replays):
    fn = lambda x, count, rate, scale: (x @ x) * rate + count / scale  # noqa: E731
    ours, x = replayed(fn, dynamic=True), normal(8, 8)
    for count, rate, scale in [
        (2, 0.5, 0.0),
        (3, 0.5, -0.0),
        (3, 0.5, 0.0),
        (2, 0.25, 2.0),
    ] * CALLS:
        args = x, count, rate, torch.tensor(scale)
        assert_matches(ours(*args), fn(*args))
    assert replays


def test_updates_reach_the_callers_tensors(replays):
    def fn(cache, total, new, at):
        cache[:, at] = new
        total += new.sum()
        return cache.sum(1)

    ours = replayed(fn)
    states = [(normal(4, 32), normal()) for _ in range(2)]
    twins = copy.deepcopy(states)
    for step in range(2 * CALLS):
        new, at = normal(4, 1), tensor([step])
        assert_matches(ours(*states[step % 2], new, at), fn(*twins[step % 2], new, at))
    assert_matches(states, twins)
    assert replays


def test_random_numbers_are_new_each_time_and_follow_the_seed(replays):
    def fn(x):
        return F.dropout(x, 0.5), torch.poisson(x * 9)

    def draws(function):
        torch.manual_seed(1)
        return [function(x) for _ in range(CALLS)]

    x = torch.ones(512, device=DEVICE)
    got = draws(replayed(fn))
    assert replays
    assert_matches(got, draws(compiled(fn, "aten")))
    assert not any(map(torch.equal, got[-1], got[-2]))


def test_a_callback_that_cannot_be_captured_runs_each_time(replays):
    count_calls.count = 0
    ours, x = replayed(lambda x: count_calls(x * 2) + 1), normal(4)
    for call in range(1, CALLS):
        assert_matches(ours(x), x * 2 + call + 1)
    assert not replays


@needs_gpu
@pytest.mark.parametrize("is_announced", [True, False])
def test_a_call_that_waits_for_the_gpu_runs_each_time(is_announced, replays, monkeypatch):
    if not is_announced:
        monkeypatch.setattr(torch.cuda, "set_sync_debug_mode", lambda _: None)
    fn = lambda x: torch.histc(x * 2, 4) + torch.rand_like(x[:4]) * 0  # noqa: E731
    ours = replayed(fn)
    for x in (normal(50) for _ in range(CALLS)):
        assert_matches(ours(x), fn(x))
    assert not replays
    other, x = replayed(lambda x: x @ x), normal(4, 4)
    assert_matches([other(x) for _ in range(CALLS)], [x @ x] * CALLS)
    assert replays


@needs_gpu
def test_capture_inside_the_users_own_graph(replays):
    model, x = mlp(), normal(4, 16)
    ours, graph = replayed(model), torch.cuda.CUDAGraph()
    with torch.no_grad():
        for _ in range(CALLS):
            ours(x)
        before = len(replays)
        with torch.cuda.graph(graph):
            y = ours(x)
        assert len(replays) == before > 0
        x.normal_()
        graph.replay()
        assert_matches(y, model(x))


@pytest.mark.parametrize("accumulates", [False, True])
def test_training(accumulates, replays):
    model = mlp()
    reference, ours = copy.deepcopy(model), replayed(model)
    losses = {ours: [], reference: []}
    for _ in range(2 * CALLS):
        x = normal(4, 16)
        for each in losses:
            if not accumulates:
                each.zero_grad()
            losses[each].append(each(x).square().mean())
            losses[each][-1].backward()
        assert_matches(gradients(model), gradients(reference), tolerance=1e-3)
    assert_matches(losses[ours], losses[reference])
    assert len(set(replays[-4:])) == 2


def test_several_forwards_before_their_backwards(replays):
    model = mlp()
    reference, ours = copy.deepcopy(model), replayed(model)
    for _ in range(CALLS):
        inputs = [normal(4, 16) for _ in range(3)]
        for each in (ours, reference):
            each.zero_grad()
            losses = [each(x).square().mean() for x in inputs]
            losses[1].backward(retain_graph=True)
            each(inputs[0] * 2)
            sum(losses).backward()
        assert_matches(gradients(model), gradients(reference), tolerance=1e-3)
    assert len({each.pool for each in replays}) >= 3


@pytest.mark.parametrize("keep", [lambda x: x, lambda x: x.detach()], ids=["itself", "a view"])
def test_a_saved_tensor_that_is_kept_past_the_backward_stays_whole(keep, replays):
    ours, kept = replayed(mlp()), []
    for _ in range(CALLS):
        y = ours(normal(4, 16))
        saved = [keep(each) for each in y.grad_fn.saved_tensors]
        kept.append((saved, [each.clone() for each in saved]))
        y.sum().backward()
    assert replays
    for saved, copies in kept:
        assert_matches(saved, copies, tolerance=0, layouts=False)


def test_losses_that_are_kept_take_only_a_few_pools(replays):
    model, x = mlp(), normal(4, 16)
    ours = replayed(model)
    assert_matches([ours(x) for _ in range(20)], [model(x)] * 20)
    assert len(set(replays)) == 4


def test_graph_breaks_in_training(replays):
    def fn(x, w):
        for _ in range(2):
            x = (x @ w).tanh()
        torch._dynamo.graph_break()
        return (x @ w).sigmoid().sum()

    ours, w = replayed(fn), nn.Parameter(normal(16, 16) / 4)
    for x in (normal(4, 16, grad=True) for _ in range(2 * CALLS)):
        got, want = (torch.autograd.grad(f(x, w), (x, w)) for f in (ours, fn))
        assert_matches(got, want, tolerance=1e-3)
    assert len(set(replays)) >= 4


def test_saved_activations_outlive_their_recording(replays):
    model, x = mlp(), normal(4, 16)
    reference, ours = copy.deepcopy(model), replayed(model)
    for _ in range(CALLS):
        ours(x).sum().backward()
    model.zero_grad()
    loss = ours(x).square().sum()
    del ours, replays[:]
    torch.compiler.reset()
    gc.collect()
    torch.cuda.empty_cache()
    loss.backward()
    reference(x).square().sum().backward()
    assert_matches(gradients(model), gradients(reference), tolerance=1e-3)


@needs_gpu
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_attention_with_dropout_keeps_its_mask_for_the_backward(dtype):
    ours = replayed(lambda q, v: F.scaled_dot_product_attention(q, q, v, dropout_p=0.5))
    q = normal(2, 2, 64, 64, dtype=dtype) / 8
    for _ in range(CALLS):
        v = torch.eye(64, device=DEVICE, dtype=dtype).repeat(2, 2, 1, 1).requires_grad_()
        weights = ours(q, v)
        (gradient,) = torch.autograd.grad(weights, v, v.detach())
        assert torch.equal(gradient.mT == 0, weights == 0)


@needs_gpu
def test_threads_on_their_own_streams(replays):
    model, wrong = mlp().requires_grad_(False), []
    ours = replayed(model)
    inputs = [normal(64, 16) for _ in range(40)]
    wanted = [model(x) for x in inputs]
    ours(inputs[0])
    torch.cuda.synchronize()

    def serve():
        with torch.cuda.stream(torch.cuda.Stream()):
            got = [ours(x) for x in inputs]
            torch.cuda.current_stream().synchronize()
        wrong.append(
            sum(not torch.allclose(*pair, atol=1e-4) for pair in zip(got, wanted, strict=True))
        )

    threads = [threading.Thread(target=serve) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert wrong == [0, 0, 0] and replays


def test_inference_mode_and_then_training(replays):
    model = nn.Sequential(mlp(), nn.Dropout(0.0))
    ours = replayed(model)
    for mode in (torch.inference_mode, torch.no_grad, torch.enable_grad):
        for x in [normal(4, 16) for _ in range(CALLS)]:
            with mode():
                assert_matches(ours(x), model(x))
    assert len(set(replays)) >= 2


@needs_gpu
@pytest.mark.parametrize("good_calls", [0, 1, CALLS])
def test_a_bad_index_is_reported(good_calls, replays):
    ours, table = replayed(lambda table, index: table[index] * 2), normal(9, 4)
    for _ in range(good_calls):
        ours(table, integers(0, 9, 5))
    ours(table, tensor([0, 1, 2, 3, 99]))
    torch.cuda.synchronize()
    with pytest.raises(fw.Error, match="index"):
        ours(table, integers(0, 9, 5))
    for _ in range(CALLS):
        ours(table, integers(0, 9, 5))
    assert replays


def test_a_backward_stops_recording_saved_tensors_that_move(replays):
    """The forward is too large to copy out of a recording, so nothing pins what it saves."""
    ours = replayed(lambda x, w: (x * w).sin())
    w = nn.Parameter(normal(1024))
    x = normal(1100, 1024)
    saved = [nn.Parameter(x.clone(), requires_grad=False) for _ in range(5)]
    seed = torch.ones_like(x)
    want = torch.autograd.grad((x * w).sin(), w, seed)
    for each in saved:
        for _ in range(2):
            assert_matches(torch.autograd.grad(ours(each, w), w, seed), want, tolerance=1e-3)
    assert len(set(replays)) == 2


def test_a_large_result_of_several_kernels_is_copied(replays):
    def fn(x, y):
        return x + 1, y.sum(0), y[1:].cumsum(1)

    ours, args = replayed(fn), (normal(1100, 1024), normal(30, 20))
    assert_matches([ours(*args) for _ in range(CALLS)], [fn(*args)] * CALLS)
    assert replays


def test_a_large_result_of_little_work_is_not_copied(replays):
    ours, x = replayed(lambda x: x + 1), normal(1100, 1024)
    assert_matches([ours(x) for _ in range(CALLS)], [x + 1] * CALLS)
    assert not replays
