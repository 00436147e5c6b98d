"""Steps of decoding, whose kernels start while those before them end."""

import copy

import pytest
import torch
import torch.nn.functional as F
from backend_support import DEVICE, ON_GPU, assert_matches, compiled, integers, tensor
from torch import nn

import fusewright as fw


class Block(nn.Module):
    def __init__(self, batch, width, context):
        super().__init__()
        self.norms = nn.ModuleList([nn.RMSNorm(width), nn.LayerNorm(width)])
        self.qkv, self.out = nn.Linear(width, 2 * width), nn.Linear(width, width)
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(2 * width, width)
        self.register_buffer("keys", torch.randn(batch, width // 128, context, 64))
        self.register_buffer("values", torch.randn_like(self.keys))

    def forward(self, x, position, seen):
        heads = self.qkv(self.norms[0](x)).unflatten(-1, (-1, 64)).transpose(1, 2)
        q, k, v = heads.split([heads.shape[1] // n for n in (2, 4, 4)], 1)
        self.keys.index_copy_(2, position, k)
        self.values.index_copy_(2, position, v)
        y = F.scaled_dot_product_attention(q, self.keys, self.values, seen, enable_gqa=True)
        x = x + self.out(y.transpose(1, 2).flatten(2))
        return x + self.down(F.glu(self.up(self.norms[1](x))))


class Decoder(nn.Module):
    def __init__(self, batch, width, context):
        super().__init__()
        self.context, self.embedding = context, nn.Embedding(100, width)
        self.blocks = nn.ModuleList(Block(batch, width, context) for _ in range(2))
        self.head = nn.Linear(width, 100)

    def forward(self, tokens, position):
        seen = torch.arange(self.context, device=tokens.device) <= position[:, None]
        x = self.embedding(tokens)
        for block in self.blocks:
            x = block(x, position, seen)
        return self.head(x)


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield


@pytest.mark.parametrize("batch", [1, 8])
def test_every_kernel_but_the_first_starts_early(batch):
    model = Decoder(batch, 256, 640).to(DEVICE, torch.bfloat16)
    exact = copy.deepcopy(model).double()
    tokens = integers(0, 100, batch, 1)
    (graph,) = fw.explain(model, tokens, tensor([0])).graphs
    assert not graph.fallback_ops
    assert graph.explanation.count("starts while the kernel before") == len(graph.kernels) - 1
    ours = compiled(model)
    for position in map(tensor, ([600], [601])):
        assert_matches(ours(tokens, position).double(), exact(tokens, position), tolerance=5e-2)
    assert_matches(model.blocks[1].keys.double(), exact.blocks[1].keys, tolerance=5e-2)


def test_an_older_gpu_has_no_early_starts():
    model = Decoder(1, 256, 640).to(DEVICE, torch.bfloat16)
    report = fw.explain(model, integers(0, 100, 1, 1), tensor([0]), target="a100")
    assert not any("griddepcontrol" in kernel.source for kernel in report.kernels)


@pytest.mark.skipif(not ON_GPU, reason="only a GPU runs two kernels at once")
@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
@pytest.mark.parametrize("batch", [1, 8])
def test_steps_give_the_same_bits_each_time(batch, mode):
    model = Decoder(batch, 1024, 1024).to(DEVICE, torch.bfloat16)
    ours = torch.compile(model, backend="fusewright", mode=mode)
    # They take turns, so that a value which is read too early differs from the right one.
    calls = [(integers(0, 100, batch, 1), tensor([1000])) for _ in range(2)]
    want = [ours(*call) for call in calls]
    assert not torch.equal(*want)
    differences = sum((ours(*calls[i % 2]) != want[i % 2]).sum() for i in range(10_000))
    assert differences == 0


@pytest.mark.skipif(not ON_GPU, reason="`generate` compiles only on a GPU")
def test_greedy_generation_by_transformers():
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 512, "intermediate_size": 1024, "num_key_value_heads": 2}
    config = transformers.LlamaConfig(
        vocab_size=1000, num_hidden_layers=2, num_attention_heads=8, **sizes
    )
    model = transformers.LlamaForCausalLM(config).to(DEVICE, torch.float16).eval()
    prompt = integers(3, 1000, 1, 9)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as trace:
        result = model.generate(
            prompt,
            min_new_tokens=12,
            max_new_tokens=12,
            do_sample=False,
            cache_implementation="static",
            compile_config=transformers.CompileConfig(backend="fusewright"),
            output_logits=True,
            return_dict_in_generate=True,
        )
    assert sum("chain_of_products" in event.name for event in trace.events()) >= 2 * 11
    want = model(result.sequences[:, :-1]).logits[0, 8:]
    assert_matches(torch.cat(result.logits), want.float(), tolerance=1e-2)
