"""The benchmarks of torch.compile compute what they time, here at tiny sizes."""

import importlib
from pathlib import Path

import pytest
import torch
from backend_support import DEVICE, ON_GPU, assert_matches, fallbacks

import fusewright as fw

TINY_TEXT = {"batch": (2, 8), "vocab_size": 61, "hidden_size": 16, "num_attention_heads": 2}
TINY_MODELS = {
    "gpt2": TINY_TEXT | {"n_layer": 1, "bos_token_id": 0, "eos_token_id": 0},
    "bert": TINY_TEXT | {"num_hidden_layers": 1, "intermediate_size": 24},
    "llama": TINY_TEXT
    | {"num_hidden_layers": 1, "intermediate_size": 24, "num_key_value_heads": 1},
    "t5": {"batch": (2, 16), "vocab_size": 61, "num_layers": 1}
    | {"d_model": 16, "d_kv": 8, "d_ff": 24, "num_heads": 2},
    "gemma2": TINY_TEXT
    | {"num_hidden_layers": 1, "intermediate_size": 24, "num_key_value_heads": 1}
    | {"head_dim": 8, "sliding_window": 4},
    "swin": {"batch": (8, 3, 16, 16), "image_size": 16, "embed_dim": 8, "window_size": 2}
    | {"depths": [2], "num_heads": [2], "num_labels": 9},
    "convnext": {"batch": (8, 3, 16, 16), "num_stages": 1, "depths": [1], "hidden_sizes": [8]}
    | {"num_labels": 9},
    "deberta": TINY_TEXT | {"num_hidden_layers": 1, "intermediate_size": 24, "position_buckets": 4},
    "bloom": {"batch": (2, 8), "vocab_size": 61, "hidden_size": 16, "n_head": 2, "n_layer": 1},
    "bart": {"batch": (2, 8), "vocab_size": 61, "d_model": 16}
    | {f"{half}coder_layers": 1 for half in ("en", "de")}
    | {f"{half}coder_attention_heads": 2 for half in ("en", "de")}
    | {f"{half}coder_ffn_dim": 24 for half in ("en", "de")},
    "modernbert": TINY_TEXT
    | {"num_hidden_layers": 2, "intermediate_size": 24, "local_attention": 4}
    | {f"{name}_token_id": 0 for name in ("pad", "bos", "eos", "cls", "sep")},
    "phi": TINY_TEXT | {"num_hidden_layers": 1, "intermediate_size": 24},
    "poolformer": {"batch": (8, 3, 16, 16), "num_encoder_blocks": 1, "depths": [1]}
    | {"hidden_sizes": [8], "num_labels": 9},
    "regnet": {"batch": (16, 3, 32, 32), "embedding_size": 4, "depths": [1], "hidden_sizes": [8]}
    | {"groups_width": 4, "num_labels": 9},
    "wav2vec2": {"batch": (8, 64), "num_hidden_layers": 1, "num_attention_heads": 2}
    | {"hidden_size": 16, "intermediate_size": 24, "classifier_proj_size": 8, "num_labels": 9}
    | {"conv_dim": [8, 8], "conv_stride": [3, 2], "conv_kernel": [5, 3]}
    | {"num_conv_pos_embeddings": 4, "num_conv_pos_embedding_groups": 2},
    "clip": {"batch": 4, "num_hidden_layers": 1, "num_attention_heads": 2}
    | {"hidden_size": 16, "intermediate_size": 24, "image_size": 8, "patch_size": 4},
    "segformer": {"batch": (4, 3, 16, 16), "num_encoder_blocks": 2, "hidden_sizes": [8, 8]}
    | {"sr_ratios": [2, 1], "decoder_hidden_size": 8, "num_labels": 9},
    # In a smaller batch, one ReLU that rounds the other way can make either error 40 times larger.
    "resnet18": {"batch": (16, 3, 48, 48), "widths": (4,), "classes": 5},
}


@pytest.fixture
def load(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).resolve().parents[3] / "benchmarks")
    return importlib.import_module


@pytest.mark.parametrize(("choice", "calls_to_aten"), [("fused", 0), ("aten", 1)])
def test_products_follow_the_backends_name(load, programs, choice, calls_to_aten):
    for case in load("products").PRODUCTS[1:]:
        programs.clear()
        with torch.device(DEVICE):
            args = case.make((16, 24, 32))
        fn = load("contenders").compile_with(f"fusewright:{choice}", case.fn, simulate=not ON_GPU)
        assert load("compare").relative_error(fn(*args), case.fn(*(x.float() for x in args))) < 0.01
        assert len(fallbacks(programs)) == calls_to_aten


def test_random_cases_match_float32(load):
    for case in load("random_shapes").random_cases(seed=1, count=12, elements=2000):
        with torch.device(DEVICE):
            args = case.arguments()
        fn = load("contenders").compile_with("fusewright", case.fn, simulate=not ON_GPU)
        assert load("compare").relative_error(fn(*args), case.fn(*(x.float() for x in args))) < 0.01
        assert load("compare").estimate_of(case, args) > 1


@pytest.mark.parametrize("name", TINY_MODELS)
def test_training_holds_gradients_against_eagers(load, programs, name):
    with torch.device(DEVICE):
        model, loss_of = load("models").MODELS[name](**TINY_MODELS[name])
    eager, ours = load("training").measure(model, loss_of, ["fusewright"], steps=1)
    assert any(program.script.has_kernels for program in programs)
    assert eager.gradient_error == 1 and 0 < ours.gradient_error < 5


def test_the_residual_network_is_resnet18(load):
    with torch.device("meta"):
        model, _ = load("models").resnet18()
    assert sum(parameter.numel() for parameter in model.parameters()) == 11_689_512


def test_host_time_is_that_of_one_kernel(load):
    with torch.device(DEVICE):
        args = load("memory_bound").operands(1, 1)((8, 4096))
    rms_norm = load("host_time").rms_norm
    assert_matches(rms_norm(*args), torch.rms_norm(args[0], [4096], args[1]))
    assert len(fw.explain(rms_norm, *args).kernels) == 1
