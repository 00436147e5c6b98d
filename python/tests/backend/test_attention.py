"""Masks that say nothing are dropped, all others stay, and no value changes."""

import pytest
import torch
import torch.nn.functional as F
from backend_support import (
    DEVICE,
    INF,
    assert_matches,
    check,
    check_gradients,
    compiled,
    normal,
    tensor,
)
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.checkpoint import checkpoint

import fusewright as fw
import fusewright.backend
from fusewright.backend import attention, masks, tracing
from fusewright.backend.fakes import arguments_of, fake_of

attend = F.scaled_dot_product_attention
LEAST = torch.finfo(torch.float32).min


@pytest.fixture
def calls(monkeypatch):
    """The arguments of each fused forward attention that is compiled during the test."""
    found = []
    translate = fusewright.backend.translate

    def recording(module, *args, **kwargs):
        for node in module.graph.nodes:
            # Within a checkpoint, it is an argument of the call that saves the generator's state.
            is_wrapped = str(node.target) in (
                "run_and_save_rng_state",
                "graphsafe_run_with_rng_state",
            )
            op, *given = node.args if is_wrapped else (node.target, *node.args)
            if "_scaled_dot_product" in str(op) and "backward" not in str(op):
                names = [formal.name for formal in op._schema.arguments]
                found.append(dict(zip(names, given, strict=False)) | node.kwargs)
        return translate(module, *args, **kwargs)

    monkeypatch.setattr(fusewright.backend, "translate", recording)
    return found


def mask_of(call):
    return call.get("attn_mask") or call.get("attn_bias")


def kind_of(call):
    return "kept" if mask_of(call) else "causal" if call.get("is_causal") else "full"


def heads(queries, keys, kv_heads=4, **settings):
    sizes = [(4, queries), (kv_heads, keys), (kv_heads, keys)]
    return [normal(2, *each, 8, **settings) for each in sizes]


def count(n):
    return torch.arange(n, device=DEVICE)


def ones(*sizes):
    return torch.ones(sizes, dtype=torch.bool, device=DEVICE)


def causal(m, n):
    return count(n) <= count(m)[:, None]


def packed(m, n, step=1):
    """Sequences that share a row are told apart by the jumps in their positions."""
    positions = (count(m + n) * step).expand(2, -1)
    sequence = (torch.diff(positions, prepend=positions[:, :1] - 1) != 1).cumsum(-1)
    batch = count(2)[:, None, None, None]
    return causal(m, n) & (sequence[batch, count(m)[:, None]] == sequence[batch, count(n)])


def filled_in_place(m, n):
    mask = torch.full((m, n), LEAST, device=DEVICE)
    mask.masked_fill_(causal(m, n), 0)
    return mask[None, None]


def with_one_hole(m, n):
    mask = causal(m, n)
    mask[2, 1] = False
    return mask


def written_through_a_view(m, n):
    mask = ones(m, n)
    mask.t()[1].zero_()
    return mask


MASKS = {
    "ones": (ones, "full"),
    "zeros": (lambda m, n: torch.zeros(m, n, device=DEVICE), "full"),
    "expanded": (lambda m, n: (count(m)[:, None] >= 0).expand(2, 1, m, n), "full"),
    "all past": (lambda m, n: count(n) <= count(m)[:, None] + n - 1, "full"),
    "compared": (causal, "causal"),
    "tril": (lambda m, n: ones(m, n).tril(), "causal"),
    "not triu": (lambda m, n: ~ones(m, n).triu(1), "causal"),
    "infinite": (lambda m, n: torch.full((m, n), -INF, device=DEVICE).triu(1), "causal"),
    "least": (lambda m, n: torch.where(causal(m, n), 0.0, LEAST), "causal"),
    "scaled": (lambda m, n: (1.0 - causal(m, n).float()) * -3.4e38, "causal"),
    "constant": (lambda m, n: torch.where(causal(m, n), tensor(0.0), -INF), "causal"),
    "in place": (filled_in_place, "causal"),
    "packed": (packed, "causal"),
    "two sequences": (lambda m, n: packed(m, n, step=2), "kept"),
    "bottom right": (lambda m, n: ones(m, n).tril(n - m), "kept"),
    "one ahead": (lambda m, n: ones(m, n).tril(1), "kept"),
    "window": (lambda m, n: causal(m, n) & (count(n) > count(m)[:, None] - 3), "kept"),
    "mild": (lambda m, n: torch.where(causal(m, n), 0.0, -3.0), "kept"),
    "ones as numbers": (lambda m, n: causal(m, n).float(), "kept"),
    "first row for all": (lambda m, n: causal(1, n), "kept"),
    "by batch": (lambda m, n: count(n) <= count(m)[:, None] + count(2).view(2, 1, 1, 1), "kept"),
    "wrapped": (lambda m, n: (count(n) * 64).to(torch.int8).expand(m, n).contiguous() >= 0, "kept"),
    "hole": (with_one_hole, "kept"),
    "through a view": (written_through_a_view, "kept"),
}


@pytest.mark.parametrize("how", ["proof", "evaluation", "symbolic"])
@pytest.mark.parametrize("name", MASKS)
def test_masks_built_from_sizes(name, how, calls, monkeypatch):
    build, kind = MASKS[name]
    if how != "symbolic":
        monkeypatch.setattr(
            masks, "_by_evaluation" if how == "proof" else "_by_proof", lambda *_: None
        )

    def fn(q, k, v):
        return attend(q, k, v, build(q.shape[2], k.shape[2]))

    sizes = [(5, 7), (11, 6)] if how == "symbolic" else [(5, 7)]
    check(fn, *(heads(*each) for each in sizes), fallback="aten", dynamic=how == "symbolic")
    assert {kind_of(call) for call in calls} == {kind}


def test_a_window_that_covers_only_the_first_sizes_stays(calls):
    def fn(q, k, v):
        n = q.shape[2]
        return attend(q, k, v, causal(n, n) & (count(n) > count(n)[:, None] - 6))

    check(fn, heads(5, 5), heads(11, 11), fallback="aten", dynamic=True)
    assert {kind_of(call) for call in calls} == {"kept"}


def test_one_query_after_all_its_keys_needs_no_mask(calls):
    def fn(q, k, v):
        return attend(q, k, v, count(k.shape[2]) <= (count(1) + k.shape[2] - 1)[:, None])

    check(fn, heads(1, 5), heads(1, 11), fallback="aten", dynamic=True)
    assert {kind_of(call) for call in calls} == {"full"}


def test_a_mask_is_judged_as_each_call_sees_it(calls):
    def fn(q, k, v):
        mask = ones(5, 5)
        view = mask[None]
        first = attend(q, k, v, view[None])
        mask[:, 1] = False
        return first, attend(q, k, v, view[None])

    check(fn, heads(5, 5), fallback="aten")
    assert list(map(kind_of, calls)) == ["full", "kept"]


@pytest.mark.parametrize("dynamic", [False, True])
def test_layers_share_a_mask_built_in_place_in_inference_mode(dynamic, calls):
    def fn(q, k, v):
        mask = filled_in_place(q.shape[2], k.shape[2]).to(q.dtype)
        return attend(attend(q, k, v, mask), k, v, mask)

    arguments = heads(5, 5)
    with torch.inference_mode():
        check(fn, arguments, fallback="aten", dynamic=dynamic)
    assert list(map(kind_of, calls)) == ["causal", "causal"]


def test_masks_from_data_or_chance_stay(calls):
    def fn(q, k, v, given):
        copied = ones(5, 5).copy_(given)
        drawn = torch.rand(5, 5, device=DEVICE) < 2
        return [attend(q, k, v, mask) for mask in (given, copied, given.to(given) & given, drawn)]

    check(fn, [*heads(5, 5), ones(5, 5)], [*heads(5, 5), causal(5, 5)], fallback="aten")
    assert set(map(kind_of, calls)) == {"kept"}


def test_an_input_may_lend_its_type(calls):
    def fn(q, k, v):
        return attend(q, k, v, q.new_full((5, 5), -INF).triu(1).to(q))

    check_gradients(fn, heads(5, 5, grad=True), fallback="aten")
    assert list(map(kind_of, calls)) == ["causal"]


def test_the_least_half_does_not_exclude_a_key(calls):
    def fn(q, k, v):
        return attend(q, k, v, q.new_full((5, 5), -65504).triu(1))

    check(fn, heads(5, 5, dtype=torch.float16), fallback="aten")
    assert list(map(kind_of, calls)) == ["kept"]


def test_a_mask_from_outside_a_checkpoint(calls):
    def fn(q, k, v):
        mask = causal(5, 5)
        return checkpoint(lambda q: attend(q, k, v, mask).sin(), q, use_reentrant=False)

    check_gradients(fn, heads(5, 5, grad=True), fallback="aten")
    assert set(map(kind_of, calls)) == {"causal"}


def test_the_result_keeps_its_strides():
    def fn(q, k, v):
        q, k, v = (x.transpose(1, 2) for x in (q, k, v))
        result = attend(q, k, v, ones(5, 1).expand(5, 5))
        return result, attend(q, k, v, ones(5, 1).expand(5, 5)).transpose(1, 2).reshape(2, 5, 32)

    check(fn, [normal(2, 5, 4, 8) for _ in range(3)], fallback="aten")


def test_layers_share_one_converted_mask(calls):
    def fn(q, k, v, mask):
        return attend(attend(q, k, v, mask), k, v, mask)

    check(fn, [*heads(5, 5), causal(5, 5)], fallback="aten")
    assert mask_of(calls[0]) is mask_of(calls[1])


def test_a_query_that_sees_no_key_gives_zeros():
    mask = (count(5) < 3)[:, None].expand(5, 5)
    got = attention._attention(*(given := heads(5, 5)), mask, has_strided_mask=True)
    torch.testing.assert_close(got[:, :, :3], attend(*given)[:, :, :3])
    assert not got[:, :, 3:].any()


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_strided_mask_gets_a_fused_kernel(dtype, calls):
    def fn(q, k, v, is_real):
        return attend(q, k, v, is_real[:, None].expand(16, 16))

    check_gradients(fn, [*heads(16, 16, dtype=dtype, grad=True), count(16) < 9], fallback="aten")
    assert list(map(kind_of, calls)) == ["kept"]


def by_position(*sizes, device=DEVICE):
    """Heads as a projection leaves them."""
    return torch.randn(sizes, device=device, dtype=torch.bfloat16).transpose(1, 2)


# Each reads the result in another order, and so gives its gradient other strides.
READERS = [
    lambda y: y.transpose(1, 2).flatten(2) * 2,
    lambda y: y.flatten(1) * 2,
    lambda y: y.transpose(0, 1).flatten(1) * 2,
    lambda y: y.sum(),
]


@pytest.mark.gpu
@pytest.mark.parametrize("dropout", [0, 0.1, 0.5])
@pytest.mark.parametrize("eager", range(2))
def test_cudnn_reads_each_gradient_by_its_own_strides(eager, dropout):
    """Whatever ran before. With the identity for values, the result shows the dropped weights."""
    batch = 2 + eager  # so that PyTorch has no plan yet
    q = by_position(batch, 64, 4, 64) / 8
    v = torch.eye(64).to(q).expand_as(q).contiguous().requires_grad_()

    def fn(read):
        with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
            weights = attend(q, q, v, dropout_p=dropout)
        return read(weights), weights.detach()

    torch.manual_seed(1)
    result, dropped = fn(READERS[eager])
    result.backward(torch.randn_like(result))
    for read in READERS:
        torch.manual_seed(1)
        result, weights = compiled(fn, fallback="aten")(read)
        assert torch.equal(weights == 0, dropped == 0)
        seed = torch.randn_like(result)
        (of_weights,) = torch.autograd.grad(read(weights.requires_grad_()), weights, seed)
        assert_matches(torch.autograd.grad(result, v, seed), [weights.mT @ of_weights], None, False)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("dropout", [0.0, 0.25])
def test_cudnn_gets_gradients_that_lie_like_its_results(dropout, dynamic, monkeypatch):
    def fn(q):
        op = torch.ops.aten._scaled_dot_product_cudnn_attention
        return sum(read(op(q, q, q, None, True, dropout)[0]).square().sum() for read in READERS)

    calls, partition = {"forward": [], "backward": []}, tracing.partition

    def recording(joint, *args, **kwargs):
        for node in (each for each in joint.graph.nodes if "cudnn" in str(each.target)):
            kind = "backward" if "backward" in str(node.target) else "forward"
            calls[kind].append({key: fake_of(x) for key, x in arguments_of(node).items()})
        return partition(joint, *args, **kwargs)

    monkeypatch.setattr(tracing, "partition", recording)
    q = by_position(2, 32, 4, 16, device="meta").requires_grad_()
    torch._dynamo.mark_dynamic(q, [2] if dynamic else [])
    fw.explain(fn, q, backward=True)
    assert len(calls["backward"]) == len(READERS)
    for call in calls["backward"]:
        assert call["grad_out"].stride() == call["out"].stride()
        assert repr(call["dropout_p"]) == repr(0.25 - 2**-26 if dropout else -0.0)
        assert all(each.get("dropout_p", 0) == call["dropout_p"] for each in calls["forward"])


def each_twice(x):
    b, h, s, d = x.shape
    return x[:, :, None].expand(b, h, 2, s, d).reshape(b, 2 * h, s, d)


def written_after_the_repeat(x):
    x = x.clone()
    repeated = each_twice(x)
    x[:, 0] = 0
    return repeated


REPEATS = {
    "expand": (each_twice, 2),
    "interleave": (lambda x: x.repeat_interleave(2, dim=1), 2),
    "written before": (lambda x: each_twice(x.clone().mul_(2)), 2),
    "tiled": (lambda x: x[:, None].expand(-1, 2, -1, -1, -1).flatten(1, 2), 4),
    "written after": (written_after_the_repeat, 4),
}


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("name", REPEATS)
def test_repeated_heads(name, dynamic, calls):
    repeat, kv_heads = REPEATS[name]

    def fn(q, k, v):
        return attend(q, repeat(k), repeat(v), causal(q.shape[2], k.shape[2]))

    arguments = heads(5, 5, kv_heads=2, dtype=torch.bfloat16, grad=True)
    check_gradients(fn, arguments, fallback="aten", dynamic=dynamic)
    assert [fake_of(call["key"]).shape[1] for call in calls] == [kv_heads]


@pytest.mark.gpu
def test_heads_stay_repeated_for_a_kernel_without_groups(calls):
    def fn(q, k, v):
        with sdpa_kernel([SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]):
            return attend(q, each_twice(k), each_twice(v))

    check(fn, heads(16, 16, kv_heads=2), fallback="aten")
    assert len(calls) == 1


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(("family", "kind"), [("Bert", "full"), ("Llama", "causal")])
def test_transformers(family, kind, dynamic, calls):
    hf = pytest.importorskip("transformers")
    config = getattr(hf, f"{family}Config")(
        vocab_size=50,
        hidden_size=32,
        intermediate_size=32,
        num_hidden_layers=1,
        num_attention_heads=4,
        num_key_value_heads=2,
        use_cache=False,
    )
    model = getattr(hf, f"{family}Model")(config).to(DEVICE).eval()
    tokens = torch.randint(50, (3, 6), device=DEVICE)
    with torch.no_grad():
        got = compiled(model, fallback="aten", dynamic=dynamic)(tokens).last_hidden_state
        torch.testing.assert_close(got, model(tokens).last_hidden_state, rtol=1e-4, atol=1e-4)
    assert list(map(kind_of, calls)) == [kind]


def mask_written_by_a_list_operation(q, bias):
    mask = torch.zeros(6, 6, device=DEVICE)
    torch._foreach_add_([mask], [bias[0, 0, :, :6]])
    return attend(q, q, q, mask)


def keys_written_after_their_repeat(q, k):
    repeated = k.repeat_interleave(2, 1)
    torch._foreach_mul_([k], 2.0)
    return attend(q, repeated, repeated)


def mask_written_as_running_statistics(q, x):
    mean, variance = torch.zeros(6, device=DEVICE), torch.ones(6, device=DEVICE)
    F.batch_norm(x[0, 0, :, :6], mean, variance, training=True, momentum=1.0)
    return attend(q, q, q, mean.expand(6, 6))


def result_squeezed_in_place(q, _):
    return attend(q[:1], q[:1], q[:1], ones(6, 6).tril()).squeeze_(0)


def query_transposed_later(q, k):
    q, k = q[:, :1, :4] * 1, k[:, :1]
    result = attend(q, k, k, ones(1, 6).tril())
    return result, q.transpose_(1, 2)


@pytest.mark.parametrize(
    "fn",
    [
        mask_written_by_a_list_operation,
        keys_written_after_their_repeat,
        mask_written_as_running_statistics,
        result_squeezed_in_place,
        query_transposed_later,
    ],
)
def test_changes_in_place_that_raise_no_version(fn):
    check(fn, heads(6, 6, kv_heads=2)[:2], fallback="aten", layouts=False, tolerance=1e-3)


def test_keys_that_are_repeated_without_a_gradient_get_none():
    def fn(q, k):
        with torch.no_grad():
            repeated = k.repeat_interleave(2, 1)
        return attend(q, repeated, repeated)

    q, k, _ = heads(6, 6, kv_heads=2, grad=True)
    compiled(fn, "aten")(q, k).sum().backward()
    assert q.grad is not None and k.grad is None


@pytest.mark.parametrize(("start", "is_copied"), [(0, False), (1, True)])
def test_heads_are_read_where_a_projection_left_them(calls, start, is_copied):
    def fn(x):
        packed = x.sin()[..., start : start + 96].unflatten(-1, (3, 4, 8))
        q, k, v = (each.transpose(1, 2).contiguous() for each in packed.unbind(2))
        return attend(q, k, v)

    check_gradients(fn, (normal(2, 16, 104, grad=True),), fallback="aten", tolerance=1e-4)
    assert fake_of(calls[0]["key"]).is_contiguous() == is_copied
    check(fn, (normal(2, 16, 104),), fallback="aten", tolerance=1e-4)  # and the result's strides


def test_a_copy_of_heads_that_are_then_overwritten_stays():
    def fn(x):
        heads = x.sin().transpose(1, 2)
        copy = heads.contiguous()
        heads.zero_()
        return attend(copy, x.transpose(1, 2), x.transpose(1, 2)), heads

    check(fn, (normal(2, 16, 4, 8),), fallback="aten", tolerance=1e-4)


@pytest.mark.parametrize("repeats", [False, True])
def test_what_a_copy_was_made_of_may_change_before_the_backward(repeats):
    def fn(x):
        h = x * 2
        heads = h.transpose(1, 2)
        copy = heads[:, :2].repeat_interleave(2, 1) if repeats else heads.contiguous()
        return h.add_(attend(x.transpose(1, 2), copy, copy).transpose(1, 2))

    check_gradients(fn, (normal(2, 16, 4, 8, grad=True),), fallback="aten", tolerance=1e-4)


def test_the_caller_may_change_what_a_copy_was_made_of():
    def fn(x):
        h = x * 2
        copy = h.transpose(1, 2).contiguous()
        return attend(copy, copy, copy), h

    x, gradients = normal(2, 16, 4, 8, grad=True), []
    for function in (fn, compiled(fn, fallback="aten")):
        result, h = function(x)
        h.mul_(2)
        gradients += torch.autograd.grad(result.square().sum(), x)
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-3)
