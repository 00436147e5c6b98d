"""Views, copies, look-ups and factories against eager."""

import pytest
import torch
import torch.nn.functional as F
from backend_support import DEVICE, check, check_gradients, compiled, integers, normal, tensor

import fusewright as fw

VIEWS = {
    "reshape": lambda x: x.reshape(-1, x.shape[2]),
    "permute": lambda x: x.permute(2, 0, 1),
    "transpose": lambda x: x.transpose(0, -1),
    "squeeze": lambda x: x[:, None, :1].squeeze(),
    "expand": lambda x: x[:, :1].expand(2, -1, 3, -1),
    "slice": lambda x: x[1:, -4:-1, 1::2],
    "slice past the ends": lambda x: x[-99:99, 2:99],
    "empty slice": lambda x: x[:, 3:1],
    "select": lambda x: x[-1, :, 2],
    "chunk": lambda x: x.chunk(2, 2)[1],
    "split": lambda x: x.split([1, 2, x.shape[1] - 3], 1)[2],
    "unbind": lambda x: x.unbind(0)[1],
}
WINDOWS = {
    "diagonal": lambda x: x.diagonal(1, 2, 0),
    "unfold": lambda x: x.unfold(2, 3, 2),
    "as_strided": lambda x: x.flip(0).contiguous().as_strided((3, 4), (5, 2), 1),
}
COPIES = {
    "cat": lambda x: torch.cat([x, x[:, :0], x[:, :2] * 2], 1),
    "stack": lambda x: torch.stack([x, x.flip(1)], -1),
    "pad": lambda x: F.pad(x, (1, -2, 0, 3), value=7),
    "flip": lambda x: x.flip(0, 2),
    "repeat": lambda x: x.repeat(2, 1, 3, 1),
    "roll": lambda x: x.roll((1, -8), (0, 2)),
    "flat roll": lambda x: x.roll(5),
    "tril": lambda x: x.tril(-1),
    "triu": lambda x: x.triu(2),
    "slice_scatter": lambda x: x.slice_scatter(x[:, 3:5], 1, 1, 4, 2),
    "select_scatter": lambda x: x.select_scatter(x[:, :, 0], 2, -2),
}


def consumed(table):
    return lambda x: {name: function(x) * 2 for name, function in table.items()}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int8, torch.bool], ids=str)
def test_kernels_read_through_every_movement(dtype):
    x = integers(0, 2 if dtype == torch.bool else 50, 3, 5, 6, dtype=dtype)
    check(consumed(VIEWS | WINDOWS | COPIES), (x,), layouts=False)


def test_movements_of_a_strided_input():
    x = normal(7, 4, 11).permute(1, 2, 0)[1:, ::2, 1:]
    check(consumed(VIEWS | WINDOWS | COPIES), (x,), layouts=False)


def test_movements_at_changing_sizes(programs):
    calls = [(normal(*sizes),) for sizes in ((3, 7, 6), (4, 9, 8), (5, 11, 12))]
    table = {name: f for name, f in (VIEWS | COPIES).items() if name != "unbind"}
    check(consumed(table), *calls, layouts=False, dynamic=True)
    assert len(programs) == 1


def test_gradients_of_movements():
    check_gradients(consumed(VIEWS | COPIES), (normal(3, 5, 6, grad=True),))


def test_returned_views_have_eagers_layout_and_share_memory():
    def fn(x):
        y = x + 1
        return {"base": y, **{name: function(y) for name, function in (VIEWS | WINDOWS).items()}}

    check(fn, (normal(3, 5, 6),))
    results = compiled(fn)(normal(3, 5, 6))
    results["base"].zero_()
    assert not any(results[name].any() for name in VIEWS)


def test_views_alone_cost_no_kernel():
    x = normal(3, 5, 6)
    report = fw.explain(lambda x: [function(x) for function in VIEWS.values()], x)
    assert report.kernels == [] and report.fallback_ops == []
    assert compiled(lambda x: x.t()[1:])(x[1]).data_ptr() == x[1, 0, 1].data_ptr()


def test_views_between_products_cost_no_kernel():
    def fn(x, w):
        return F.dropout(x @ w, 0.0).view(6, 4).t()[1:] @ w.t()[:6]

    assert fw.explain(fn, normal(3, 5), normal(5, 8)).kernels == []
    check(fn, (normal(3, 5), normal(5, 8)), fallback="aten")


def test_an_explicit_offset_counts_from_the_start_of_the_storage():
    storage = normal(40)
    fn = lambda x: x.as_strided((4,), (2,), 9) + 1  # noqa: E731
    check(fn, (storage[:20],), (storage[8:28],), fallback="aten")


def test_look_ups():
    def fn(x, rows, columns):
        return {
            "embedding": F.embedding(rows.abs(), x[0]),
            "index_select": x.index_select(1, rows.abs().flatten().int()),
            "gather": x.gather(2, columns.abs().expand(2, 3, -1)),
            "negative": x[:, rows],
            "adjacent": x[:, rows, columns],
            "apart": x[rows, :, columns],
            "of a computed value": (x * 2)[rows],
            "masked": x.index_put((x > 0,), x.new_full((), 9)),
        }

    check(fn, (normal(4, 5, 6), integers(-3, 4, 2, 3), integers(-5, 6, 3)), layouts=False)


@pytest.mark.parametrize("row, column", [(0, 6), (1, -7), (4, 0), (2**62, 0)])
def test_an_index_out_of_range_is_an_error(row, column):
    fn = compiled(lambda x, rows, columns: x[rows, columns])
    with pytest.raises(fw.Error, match="index"):
        fn(normal(4, 6), tensor([row]), tensor([column]))
        if DEVICE == "cuda":
            fw.synchronize()


def test_factories():
    def fn(x):
        here = {"device": x.device}
        return (
            torch.arange(x.shape[0], **here),
            torch.arange(9, -4, -3, dtype=torch.int16, **here),
            torch.arange(0.5, 3, 0.25, dtype=torch.bfloat16, **here),
            torch.linspace(-1, 2, 7, **here),
            torch.eye(3, 4, **here),
            torch.full((2, 3), -0.5, **here),
            torch.tensor([1.0, 4.0, 9.0], **here) + x[0],
            torch.zeros_like(x.t()),
            x.new_ones(2, dtype=torch.bool),
            x.new_full((0, 2), 3),
        )

    check(fn, (normal(5, 3),), (normal(8, 3),))


@pytest.mark.parametrize("sizes", [(3,), (300,), (2, 70000), (0, 4)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bool])
def test_eye(sizes, dtype):
    check(lambda x: (x + 1, torch.eye(*sizes, dtype=dtype, device=x.device)), (normal(2),))


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("axes", [(1, 2), (-1, 0), (2, 2)])
def test_a_roll_along_two_axes(axes, dynamic):
    calls = (normal(2, 5, 6, 8),), (normal(3, 7, 4, 16),)
    check(lambda x: x.sin().roll((3, -11), axes), *calls, dynamic=dynamic)
