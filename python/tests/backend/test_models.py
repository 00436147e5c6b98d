"""Small versions of real models train as they do in eager, with only library calls left to ATen."""

import copy
import re

import pytest
import torch
import torch.nn.functional as F
import transformers as hf
from backend_support import DEVICE, assert_matches, compiled, fallbacks, integers, normal
from torch import nn

LEFT_TO_ATEN = r"aten\.(b?mm|addmm|convolution|_scaled_dot_product|embedding_dense_backward)"
SIZES = {"vocab_size": 61, "num_hidden_layers": 1, "hidden_size": 32, "num_attention_heads": 2}


def language_model(model):
    tokens = integers(0, 61, 3, 16)
    return model, lambda m: m(input_ids=tokens, labels=tokens).loss


def gpt2():
    no_dropout = {"resid_pdrop": 0, "embd_pdrop": 0, "attn_pdrop": 0}
    special = {"bos_token_id": 0, "eos_token_id": 0}
    config = hf.GPT2Config(**SIZES, **no_dropout, **special, n_positions=16, use_cache=False)
    return language_model(hf.GPT2LMHeadModel(config))


def bert():
    no_dropout = {"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0}
    config = hf.BertConfig(**SIZES, **no_dropout, intermediate_size=48, max_position_embeddings=16)
    return language_model(hf.BertForMaskedLM(config))


def llama():
    config = hf.LlamaConfig(**SIZES, intermediate_size=48, num_key_value_heads=1, use_cache=False)
    return language_model(hf.LlamaForCausalLM(config))


def convolution(inputs, outputs, size, stride):
    conv = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs))


class Residual(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        first, second = convolution(inputs, outputs, 3, 2), convolution(outputs, outputs, 3, 1)
        self.path = nn.Sequential(first, nn.ReLU(inplace=True), second)
        self.shortcut = convolution(inputs, outputs, 1, 2)

    def forward(self, x):
        return F.relu(self.path(x) + self.shortcut(x))


def resnet():
    stem = convolution(3, 8, 7, 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, 10)
    model = nn.Sequential(*stem, Residual(8, 16), *head).to(memory_format=torch.channels_last)
    images = normal(8, 3, 24, 24).contiguous(memory_format=torch.channels_last)
    labels = integers(0, 10, 8)
    return model, lambda m: F.cross_entropy(m(images.to(next(m.parameters()))).float(), labels)


def gradients(model, loss_of, run=None):
    model.zero_grad()
    loss = loss_of(model if run is None else run)
    loss.backward()
    return {"loss": loss.detach(), **{name: p.grad for name, p in model.named_parameters()}}


def assert_only_library_calls(programs):
    assert [name for name in fallbacks(programs) if not re.match(LEFT_TO_ATEN, name)] == []


@pytest.mark.parametrize("make", [gpt2, bert, llama, resnet])
def test_training_follows_eager(make, programs):
    theirs, loss_of = make()
    ours = copy.deepcopy(theirs.to(DEVICE).train())
    run = compiled(ours, "aten", fullgraph=False)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        for _ in range(2):
            got, want = gradients(ours, loss_of, run), gradients(theirs, loss_of)
            assert_matches(got, want, tolerance=5e-4)
            for model in (ours, theirs):
                torch.optim.SGD(model.parameters(), lr=0.1).step()
    assert_matches(dict(ours.named_buffers()), dict(theirs.named_buffers()), tolerance=5e-4)
    assert_only_library_calls(programs)


@pytest.mark.parametrize("make", [gpt2, llama])
def test_half_gradients_are_as_accurate_as_eagers(make, programs):
    model, loss_of = make()
    model.to(DEVICE, torch.bfloat16).train()
    exact = gradients(copy.deepcopy(model).float(), loss_of)
    theirs = gradients(model, loss_of)
    ours = gradients(model, loss_of, compiled(model, "aten", fullgraph=False))
    for name, _ in model.named_parameters():
        assert (ours[name] - exact[name]).norm() <= 1.5 * (theirs[name] - exact[name]).norm(), name
    assert_only_library_calls(programs)


def test_a_compiled_optimizer(programs):
    def train(compile):
        torch.manual_seed(0)
        weights = [normal(5, 3, grad=True), normal(7, grad=True)]
        step = compile(torch.optim.AdamW(weights, lr=0.1, foreach=True).step)
        for _ in range(2):
            for weight in weights:
                weight.grad = normal(*weight.shape)
            step()
        return weights

    assert_matches(
        train(lambda step: compiled(step, "aten", fullgraph=False)), train(lambda step: step)
    )
    assert programs and fallbacks(programs) == []
