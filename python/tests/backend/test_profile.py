"""Each step's time, floor and source, from `explain` and `profile`."""

import inspect

import pytest
import torch
import torch.nn.functional as F
from backend_support import DEVICE, ON_GPU, normal
from torch import nn

import fusewright as fw


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(32, 64), nn.LayerNorm(64))

    def forward(self, x):
        y = self.layers(x)
        return torch.special.bessel_j0(y.detach()) + y


LINE = inspect.getsourcelines(Model.forward)[1] + 1


def test_explain_names_operators_lines_and_reasons():
    forward, backward = fw.explain(Model(), torch.empty(1000, 32), backward=True).graphs
    product, norm, special, _ = forward.steps
    assert product.operators == ["addmm"]
    assert "half types" in product.why_aten
    assert product.sources == [f"test_profile.py:{LINE} in layers.0"]
    assert (norm.why_aten, norm.sources) == ("", [f"test_profile.py:{LINE} in layers.1"])
    assert norm.size_bytes == pytest.approx(2 * 1000 * 64 * 4, rel=0.05)
    assert 0 < norm.floor_us < norm.estimated_us
    assert "never generated" in special.why_aten
    assert special.sources == [f"test_profile.py:{LINE + 1}"]
    assert any("layers.1" in source for step in backward.steps for source in step.sources)


def test_the_floor_of_a_large_product_is_that_of_the_tensor_cores():
    x = torch.empty(8192, 8192, dtype=torch.bfloat16, device="meta")
    (step,) = fw.explain(torch.mm, x, x).graphs[0].steps
    assert "cuBLAS" in step.why_aten
    assert 2 * 8192**3 / step.floor_us / 1e6 == pytest.approx(900, rel=0.1)  # TFLOP/s


def meta(*sizes):
    return torch.empty(sizes, dtype=torch.bfloat16, device="meta", requires_grad=True)


@pytest.mark.parametrize(
    ("fn", "sizes", "multiply_adds"),
    [
        (
            lambda q, k: F.scaled_dot_product_attention(q, k, k, is_causal=True, enable_gqa=True),
            [(2, 32, 4096, 128), (2, 8, 4096, 128)],
            2 * 32 * 4096**2 * 128,
        ),
        (
            lambda x, w: F.conv2d(x, w, padding=1, groups=2),
            [(64, 1024, 32, 32), (1024, 512, 3, 3)],
            64 * 1024 * 32 * 32 * 512 * 9,
        ),
    ],
)
def test_floors_know_groups_and_causal_masks(fn, sizes, multiply_adds):
    report = fw.explain(fn, *(meta(*each) for each in sizes), backward=True)
    forward, backward = (max(step.floor_us for step in graph.steps) for graph in report.graphs)
    assert 2 * multiply_adds / forward / 1e6 == pytest.approx(900, rel=0.1)
    assert backward == pytest.approx(2 * forward)


def test_profile_measures_each_step_of_both_halves():
    options = {"simulate": not ON_GPU}
    report = fw.profile(Model().to(DEVICE), normal(8, 32), backward=True, options=options)
    assert [graph.kind for graph in report.graphs] == ["forward", "backward"]
    assert all(step.measured_us is not None for graph in report.graphs for step in graph.steps)
    for text in (str(report), report.to_html()):
        assert "measured us" in text
        assert f"test_profile.py:{LINE} in layers.1" in text


def test_profile_leaves_out_a_graph_that_only_the_first_call_runs():
    state = {"scale": 2}

    def fn(x):
        y = x.sin() * state["scale"]
        state["scale"] = 3
        return y

    assert len(fw.profile(fn, normal(8), options={"simulate": not ON_GPU}).graphs) == 1


@pytest.mark.parametrize("fn", [F.scaled_dot_product_attention, torch.special.bessel_j0])
def test_a_lone_call_to_aten_has_its_reason_and_its_bytes(fn):
    args = [meta(4, 16, 2048, 64).detach() for _ in range(1 if "bessel" in fn.__name__ else 3)]
    (step,) = fw.explain(fn, *args).graphs[0].steps
    assert "never generated" in step.why_aten
    assert step.size_bytes == pytest.approx((len(args) + 1) * args[0].nbytes, rel=0.02)


def test_profile_refuses_what_would_not_be_compiled():
    with pytest.raises(ValueError, match="CUDA tensors"):
        fw.profile(torch.neg, torch.ones(3))


def test_a_modules_name_stays_text():
    model = nn.Sequential()
    model.add_module("<b>", nn.LayerNorm(4))
    page = fw.explain(model, torch.ones(2, 4)).to_html()
    assert "module &lt;b&gt;" in page
    assert "<b>" not in page
