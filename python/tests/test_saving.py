"""Programs that are saved ahead of time. Without a GPU, the one that `save` gives is simulated."""

import copy
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim, export

import fusewright as fw

ON_GPU = torch.cuda.is_available()
DEVICE = "cuda" if ON_GPU else "cpu"
SAMPLES = Path(__file__).parents[2] / "tests" / "saved"


class Function(nn.Module):
    def __init__(self, fn):
        super().__init__()
        self.fn = fn

    def forward(self, *args):
        return self.fn(*args)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "program.fusewright"


def saved(program, path, *example, **settings):
    made = fw.save(program, path, *example, **settings)
    return fw.load(path) if ON_GPU else made


def normal(*sizes, dtype=torch.float32):
    return torch.randn(sizes).to(DEVICE, dtype)


def assert_near(got, want, tolerance=1e-4):
    torch.testing.assert_close(got, want, rtol=tolerance, atol=tolerance)


def test_an_update_of_an_expanded_view_is_refused(path):
    program = export(Function(lambda x: (x * 2).expand(2, 4).fill_(1) + x), (normal(4),))
    with pytest.raises(RuntimeError, match="whose elements may share memory"):
        fw.save(program, path)
    assert not path.exists()


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.bfloat16, 3e-2)])
def test_a_block_runs_at_batch_sizes_that_it_has_not_seen(path, dtype, tolerance):
    block = nn.Sequential(nn.LayerNorm(64), nn.Linear(64, 320), nn.GELU(), nn.Linear(320, 64))
    block.to(DEVICE, dtype)
    batch = {0: Dim("batch", max=300)}
    program = saved(export(block, (normal(8, 64, dtype=dtype),), dynamic_shapes=[batch]), path)
    for size in (1, 3, 77, 300):
        x = normal(size, 64, dtype=dtype)
        assert_near(program(x), block(x), tolerance)
    with pytest.raises(fw.Error, match="axis 0 of input was saved for sizes 1 to 300.*301"):
        program(normal(301, 64, dtype=dtype))
    with pytest.raises(fw.Error, match="must be of type"):
        program(normal(3, 64, dtype=torch.float64))


def test_attention_with_two_ranges_needs_no_library(path):
    def fn(x):
        return F.scaled_dot_product_attention(x, x, x, is_causal=True).transpose(1, 2)

    sizes = {0: Dim("batch", max=3), 2: Dim("length", min=100, max=140)}
    example = normal(2, 2, 128, 32, dtype=torch.float16)
    program = saved(export(Function(fn), (example,), dynamic_shapes=[(sizes,)]), path)
    assert "chain of products" in str(program)
    x = normal(3, 2, 101, 32, dtype=torch.float16)
    assert_near(program(x), fn(x), 1e-2)


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.head = nn.Embedding(9, 6), nn.Linear(6, 9, bias=False)
        self.head.weight = self.table.weight
        self.turned = nn.Parameter(torch.randn(6, 2).t())
        self.register_buffer("seen", torch.zeros(4, 6))
        self.register_buffer("count", torch.zeros(()), persistent=False)

    def forward(self, token, position, scale, unused):
        self.seen[position] = self.table(token) * scale * token.new_tensor([1, 2, 3, 4, 5, 6])
        self.count += 1
        scores = self.head(self.seen + self.turned[1]) + self.count
        return {"all": scores, "again": scores, "first": scores[0], "token": token}


@pytest.mark.parametrize("is_decomposed", [False, True])
@torch.no_grad()
def test_buffers_are_updated_and_tied_weights_are_stored_once(path, is_decomposed):
    model = Counter().to(DEVICE)
    calls = [(*torch.tensor([[i + 3], [i]], device=DEVICE).unbind(), normal(2)) for i in range(3)]
    calls = [[each.clone() for each in call] for call in calls]
    exported = export(copy.deepcopy(model), (*calls[0][:2], 2.5, calls[0][2]))
    program = saved(exported.run_decompositions() if is_decomposed else exported, path)
    assert len(set(program.weight_names)) == len(program.weight_names) - 1
    for token, position, unused in calls:
        want = model(token, position, 2.5, unused)
        assert_near(program(token, position, unused), tuple(want.values()))


def test_weights_may_be_arguments(path):
    layer = nn.LayerNorm(5).to(DEVICE)
    program = saved(export(layer, (normal(2, 5),)), path, weights=False)
    assert [each.name for each in path.parent.iterdir()] == [path.name]
    x, weight, bias = normal(2, 5), normal(5), normal(5)
    assert_near(program(x, weight, bias), F.layer_norm(x, [5], weight, bias))
    with pytest.raises(fw.Error, match="no weights yet"):
        program(x)
    with pytest.raises(fw.Error, match="takes 1 arguments, or 3 with its weights, but got 2"):
        program(x, x)


def test_the_weights_of_another_model_are_refused(path):
    other = path.with_name("other.fusewright")
    fw.save(export(nn.LayerNorm(4), (torch.ones(2, 4),)), other)
    program = fw.save(export(nn.LayerNorm(5), (torch.ones(2, 5),)), path)
    with pytest.raises(fw.Error, match=r"weight must be float\[5\], but is float\[4\]"):
        program.load_weights(other.with_suffix(".safetensors"), DEVICE)


def test_a_step_that_needs_pytorch_is_named(path):
    layer = nn.Conv2d(3, 4, 3).to(DEVICE)
    x = normal(2, 3, 8, 8)
    with pytest.raises(fw.Error, match="calls aten.convolution.default, which needs PyTorch"):
        fw.save(export(layer, (x,)), path)
    assert not list(path.parent.iterdir())
    assert_near(saved(export(layer, (x,)), path, allow_handlers=True)(x), layer(x), 1e-2)


@pytest.mark.parametrize(
    ("fn", "sizes", "message"),
    [
        (lambda x: x + torch.rand_like(x), None, "only Python can run randint"),
        (lambda x: x.nonzero(), None, "only Python can run"),
        (lambda x: x + 1, {0: Dim("n")}, "needs a Dim with a max"),
        (lambda x: x + 1, {0: Dim("n", max=10**9)}, "more than 262144 combinations"),
        (lambda x: x.sort()[0], {0: Dim("n", max=200_000)}, "compiled where .* narrow its ranges"),
    ],
)
def test_what_cannot_be_saved(path, fn, sizes, message):
    with pytest.raises(fw.Error, match=message):
        fw.save(export(Function(fn), (normal(6),), dynamic_shapes=[(sizes,)]), path)


def test_a_recurrent_layer(path):
    layer = nn.GRU(6, 10).to(DEVICE)
    x = normal(5, 2, 6)
    assert_near(saved(export(layer, (x,)), path)(x), layer(x), 2e-3)


def test_a_fusion_with_a_number_and_a_callback(path):
    with fw.Fusion() as fusion:
        x, scale = fw.make_symbolic_tensor(2), fw.make_scalar(fw.DataType.Float)
        fusion.add_input(x)
        fusion.add_input(scale)
        (doubled,) = fw.external_step("twice", 7, [x], [(x.dtype, x.sizes, [x.size(1), 1])])
        fusion.add_output(fw.sum(doubled, [1]) * scale)
    settings = {"ranges": {(0, 1): (1, 40)}, "allow_handlers": True}
    program = saved(fusion, path, normal(3, 8), 1.0, **settings)
    x = normal(3, 37)
    assert_near(program(x, 0.5, externals=lambda _, inputs: [inputs[0] * 2]), x.sum(1))
    with pytest.raises(fw.Error, match=r"outside the guards .* sizes \[900, 37\]"):
        program(normal(900, 37), 0.5, externals=lambda _, inputs: inputs)


def test_the_tool_prints_a_file_or_why_it_cannot(path):
    model = nn.LayerNorm(4096, device="meta")
    exported = export(model, (torch.empty(2, 4096, device="meta"),))
    fw.save(exported, path, targets=["a100", "h100"], weights=False)
    command = [sys.executable, "-m", "fusewright", path]
    text = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    for part in (
        "input input: float[2, 4096]",
        "weight bias",
        "sm_80",
        "sm_90",
        "guards",
        "shared",
    ):
        assert part in text
    path.write_bytes(path.read_bytes()[:-1])
    failed = subprocess.run(command, capture_output=True, text=True)
    assert failed.returncode == 1
    assert "truncated" in failed.stderr


def sample_function(x, token, count):
    """That of the samples, with x of [1 to 3, 1, 64, 64] halves, two tokens and two counts."""
    count += 1
    mixed = F.scaled_dot_product_attention(x, x, x).float()
    return (mixed @ mixed.mT)[:, 0, 0].index_select(1, token) + count


@pytest.mark.parametrize("sample", sorted(SAMPLES.glob("*.fusewright")), ids=lambda each: each.stem)
def test_a_file_of_each_version_still_runs(sample):
    program = fw.load(sample)
    assert "chain of products" in str(program)
    args = [normal(2, 1, 64, 64, dtype=torch.float16) / 4, torch.tensor([5, 63], device=DEVICE)]
    counts = torch.zeros(2, device=DEVICE), torch.zeros(2, device=DEVICE)
    if not ON_GPU:
        with pytest.raises(fw.Error, match="runs only on a GPU"):
            program(*args, counts[0])
    elif torch.cuda.get_device_capability() == (9, 0):
        assert_near(program(*args, counts[0]), sample_function(*args, counts[1]), 1e-2)
        assert counts[0].tolist() == [1, 1]
