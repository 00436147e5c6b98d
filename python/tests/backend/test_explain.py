"""`fusewright.explain`, which needs no GPU."""

import contextlib

import pytest
import torch
import torch.nn.functional as F

import fusewright as fw
from fusewright.backend import FallbackError


def meta(*sizes, dtype=torch.bfloat16, **settings):
    return torch.empty(sizes, dtype=dtype, device="meta", **settings)


def layer(x, w):
    return (x @ w).softmax(-1)


def test_a_report_describes_kernels_and_fallbacks():
    report = fw.explain(layer, meta(4096, 64), meta(64, 8192))
    (kernel,) = report.kernels
    assert "__global__" in kernel.source and "normalization" in kernel.scheduler
    assert kernel.shared_bytes == kernel.plan.shared_bytes > 0
    assert kernel.barriers == kernel.plan.barriers > 0
    assert report.fallback_ops == ["aten.mm.default"]
    assert str(report).startswith("1 kernel for h100, and 1 call to ATen")
    assert kernel.scheduler in str(report) and "aten.mm.default" in str(report)


def test_the_table_numbers_steps_and_not_kernels():
    heading, row = str(fw.explain(layer, meta(4096, 64), meta(64, 8192))).splitlines()[3:5]
    assert (heading.split()[0], row.split()[0]) == ("step", "1")


def test_options_are_those_of_torch_compile():
    x = meta(256, 256)
    assert fw.explain(torch.mm, x, x).fallback_ops == ["aten.mm.default"]
    fused = fw.explain(torch.mm, x, x, options={"matmul": "fused"})
    assert fused.fallback_ops == [] and len(fused.kernels) == 1
    with pytest.raises(FallbackError, match="mode"):
        fw.explain(torch.mode, x, 0, options={"fallback": "error"})
    with pytest.raises(ValueError, match="no option 'matmull'"):
        fw.explain(torch.sin, x, options={"matmull": "fused"})


def test_parameters_on_another_device_are_named():
    model = torch.nn.Linear(64, 4, dtype=torch.bfloat16)
    for fn in (model, model.forward):
        with pytest.raises(ValueError, match="arguments are on meta; the parameters are on cpu"):
            fw.explain(fn, meta(8, 64))
    with pytest.raises(ValueError, match=r'two devices.*model.to\("meta"\)'):
        fw.explain(lambda x: model(x), meta(8, 64))
    with pytest.raises(RuntimeError, match="reduction dim"):
        fw.explain(model.to("meta"), meta(8, 63))
    assert fw.explain(model, meta(8, 64)).fallback_ops == ["aten.addmm.default"]


def test_targets_go_by_name_or_architecture():
    x = meta(2048, 60000)
    reports = [fw.explain(F.softmax, x, dim=1, target=name) for name in ("a100", "sm_86")]
    assert reports[0].kernels[0].shared_bytes <= fw.Target.named("a100").shared_bytes_per_block
    assert reports[1].kernels[0].shared_bytes <= fw.Target.named("sm_86").shared_bytes_per_block
    assert [report.target for report in reports] == [
        fw.Target.named(n).name for n in ("a100", "sm_86")
    ]
    with pytest.raises(fw.Error, match="a100"):
        fw.explain(torch.sin, x, target="voodoo")


def test_a_report_saves_as_a_page_and_shows_in_a_notebook(tmp_path):
    report = fw.explain(layer, torch.randn(3, 4), torch.randn(4, 5))
    report.graphs[0].fallback_ops.append("<script>alert(1)</script>")
    report.save(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert page.startswith("<!DOCTYPE html>") and report._repr_html_() in page
    assert "__global__" in page and "<script>" not in page


def test_the_backward_is_covered_on_request():
    def loss(logits, target):
        return F.cross_entropy(logits.float(), target)

    args = meta(512, 50257, requires_grad=True), meta(512, dtype=torch.int64)
    assert [graph.kind for graph in fw.explain(loss, *args).graphs] == ["forward"]
    report = fw.explain(loss, *args, backward=True)
    assert [kernel.scheduler.split(",")[0] for kernel in report.graphs[1].kernels] == ["pointwise"]
    assert report.fallback_ops == []


def test_attention_is_one_call_as_on_a_gpu():
    q = meta(2, 4, 128, 64)
    report = fw.explain(F.scaled_dot_product_attention, q, q, q, is_causal=True)
    assert report.kernels == [] and "flash_attention" in report.fallback_ops[0]


def test_modules_and_graph_breaks():
    class Broken(torch.nn.LayerNorm):
        def forward(self, x):
            y = super().forward(x)
            torch._dynamo.graph_break()
            return y.sum(0)

    with torch.no_grad():
        assert len(fw.explain(Broken(8), torch.randn(4, 8)).graphs) == 2


def test_explaining_often_does_not_exhaust_the_recompile_limit():
    def fn(x):
        return x + 1

    with torch._dynamo.config.patch(recompile_limit=2):
        assert all(len(fw.explain(fn, meta(n)).kernels) == 1 for n in range(2, 6))
        assert torch.compile(fn, backend="eager", fullgraph=True)(torch.ones(1)) == 2


@pytest.mark.parametrize("device_type", ["cuda", "cpu", None])
def test_autocast_reaches_meta_tensors(device_type):
    def fn(x, w):
        with torch.autocast(device_type or x.device.type, torch.bfloat16):
            hidden = F.linear(x, w)
            assert hidden.dtype == torch.bfloat16
            heads = hidden.view(1, 2, -1, 64)
            attended = F.scaled_dot_product_attention(heads, heads, heads.float())
            return F.mse_loss(attended, heads * 2)

    w = meta(128, 32, dtype=torch.float32, requires_grad=True)
    report = fw.explain(fn, meta(16, 32, dtype=torch.float16), w, backward=True)
    assert [graph.kind for graph in report.graphs] == ["forward", "backward"]
    assert "aten._scaled_dot_product_flash_attention.default" in report.fallback_ops
    assert not torch.is_autocast_enabled("cuda")


def test_a_constant_may_be_made_on_meta():
    report = fw.explain(
        lambda x: x * torch.tensor(2.0, device=x.device) + x.new_tensor([1]), meta(9)
    )
    assert len(report.kernels) == 1 and report.fallback_ops == []


def test_a_target_of_another_type_is_named():
    with pytest.raises(TypeError, match="target must be a Target or a name .* but is 90"):
        fw.explain(torch.sin, meta(3), target=90)


@pytest.mark.parametrize("fails", [False, True])
def test_explaining_changes_nothing(fails):
    model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.BatchNorm1d(4), torch.nn.Dropout())
    optimizer = torch.optim.SGD(model.parameters(), lr=1)
    cache = torch.ones(2, 4)

    @torch.compiler.disable
    def uncompiled(x):
        cache.t_()
        return model[1](x)

    def step(x):
        x[1:] += 1
        cache[0] = x[0]
        uncompiled(model(x)).square().sum().backward()
        optimizer.step()
        if fails:
            raise KeyError("the user's own")

    x = torch.randn(8, 4)
    tensors = [x, cache, *model.parameters(), *model.buffers()]

    def state():
        return [(t.tolist(), t._version, t.grad) for t in tensors], torch.get_rng_state().tolist()

    before = state()
    with pytest.raises(KeyError) if fails else contextlib.nullcontext():
        assert fw.explain(step, x).kernels
    assert state() == before
