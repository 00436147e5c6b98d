"""The models that training.py times, with random weights and no dropout.

Each function gives a model, on the default device, and the function from it to its loss.
"""

import torch
import torch.nn.functional as F
import transformers as hf
from torch import nn


def _on_random_text(model, batch):
    text = torch.randint(model.config.vocab_size, batch)
    return model, lambda model: model(text, labels=text).loss


def gpt2(batch=(16, 1024), **changes):
    settings = dict.fromkeys(("attn_pdrop", "embd_pdrop", "resid_pdrop"), 0.0)
    settings |= {"n_layer": 6, "use_cache": False}
    return _on_random_text(hf.GPT2LMHeadModel(hf.GPT2Config(**settings | changes)), batch)


def bert(batch=(32, 512), **changes):
    settings = dict.fromkeys(("attention_probs_dropout_prob", "hidden_dropout_prob"), 0.0)
    settings |= {"num_hidden_layers": 6}
    return _on_random_text(hf.BertForMaskedLM(hf.BertConfig(**settings | changes)), batch)


def llama(batch=(4, 2048), **changes):
    """Four layers of Llama 3.2 1B, with embeddings that are not tied."""
    settings = {"num_hidden_layers": 4, "hidden_size": 2048, "intermediate_size": 8192}
    settings |= {"num_attention_heads": 32, "num_key_value_heads": 8}
    settings |= {"vocab_size": 128256, "use_cache": False}
    return _on_random_text(hf.LlamaForCausalLM(hf.LlamaConfig(**settings | changes)), batch)


def t5(batch=(32, 512), **changes):
    """An encoder and a decoder, with a learned relative bias and padded inputs."""
    settings = {"num_layers": 3, "dropout_rate": 0, "decoder_start_token_id": 0, "use_cache": False}
    model = hf.T5ForConditionalGeneration(hf.T5Config(**settings | changes))
    count, length = batch
    text = torch.randint(model.config.vocab_size, batch)
    is_token = torch.arange(length) < torch.randint(length // 2, length + 1, (count, 1))
    labels = text[:, : length // 4].contiguous()
    return model, lambda model: model(text, attention_mask=is_token.long(), labels=labels).loss


def gemma2(batch=(4, 2048), **changes):
    """Attention with a soft cap and a window, written out, and a cap on the logits."""
    settings = {"num_hidden_layers": 4, "hidden_size": 1024, "intermediate_size": 4096}
    settings |= {"head_dim": 128, "sliding_window": 512, "attn_implementation": "eager"}
    settings |= {"vocab_size": 64000, "use_cache": False}
    return _on_random_text(hf.Gemma2ForCausalLM(hf.Gemma2Config(**settings | changes)), batch)


def deberta(batch=(16, 512), **changes):
    """Attention that gathers scores by relative position."""
    settings = dict.fromkeys(("attention_probs_dropout_prob", "hidden_dropout_prob"), 0.0)
    settings |= {"num_hidden_layers": 4, "hidden_size": 768, "intermediate_size": 3072}
    settings |= {"num_attention_heads": 12, "relative_attention": True, "position_buckets": 256}
    settings |= {"pos_att_type": ["p2c", "c2p"], "share_att_key": True, "vocab_size": 32000}
    return _on_random_text(hf.DebertaV2ForMaskedLM(hf.DebertaV2Config(**settings | changes)), batch)


def bloom(batch=(8, 1024), **changes):
    """ALiBi added by `baddbmm`, and a GELU with a gradient of its own."""
    settings = {"n_layer": 4, "hidden_size": 1024, "n_head": 16}
    settings |= {"vocab_size": 64000, "use_cache": False}
    return _on_random_text(hf.BloomForCausalLM(hf.BloomConfig(**settings | changes)), batch)


def bart(batch=(16, 512), **changes):
    """An encoder and a decoder. In some releases, LayerDrop breaks the graph at each layer."""
    settings = {"encoder_layers": 3, "decoder_layers": 3, "dropout": 0.0, "use_cache": False}
    config = hf.BartConfig(**settings | changes)
    return _on_random_text(hf.BartForConditionalGeneration(config), batch)


def modernbert(batch=(8, 2048), **changes):
    """Attention within a window in two layers of three, and a gated GELU."""
    config = hf.ModernBertConfig(**{"num_hidden_layers": 4} | changes)
    return _on_random_text(hf.ModernBertForMaskedLM(config), batch)


def phi(batch=(8, 1024), **changes):
    """Attention beside the MLP, and rotary embeddings on half of each head."""
    config = hf.PhiConfig(**{"num_hidden_layers": 3, "use_cache": False} | changes)
    return _on_random_text(hf.PhiForCausalLM(config), batch)


def wav2vec2(batch=(16, 160000), **changes):
    """Strided convolutions over sound, and a grouped one with weight norm for positions."""
    parts = ("hidden", "activation", "attention", "feat_proj", "final")
    settings = {f"{part}_dropout": 0.0 for part in parts}
    settings |= {"num_hidden_layers": 4, "layerdrop": 0.0, "mask_time_prob": 0.0}
    model = hf.Wav2Vec2ForSequenceClassification(hf.Wav2Vec2Config(**settings | changes))
    sound = torch.randn(batch, dtype=torch.bfloat16)
    labels = torch.randint(model.config.num_labels, batch[:1])
    return model, lambda model: model(sound.to(model.dtype), labels=labels).loss


def clip(batch=256, **changes):
    """A tower for text and one for images, with a contrastive loss."""
    tower = {"num_hidden_layers": 4} | changes
    model = hf.CLIPModel(hf.CLIPConfig(text_config=tower, vision_config=tower))
    text = torch.randint(model.config.text_config.vocab_size, (batch, 77))
    side = model.config.vision_config.image_size
    images = torch.randn(batch, 3, side, side, dtype=torch.bfloat16)
    return model, lambda model: model(text, images.to(model.dtype), return_loss=True).loss


def _on_random_images(model, batch):
    # Left open, the first call would set it, and the second would compile again.
    model.config.problem_type = "single_label_classification"
    images = torch.randn(batch, dtype=torch.bfloat16)
    labels = torch.randint(model.config.num_labels, batch[:1])
    return model, lambda model: model(images.to(model.dtype), labels=labels).loss


def swin(batch=(128, 3, 224, 224), **changes):
    """Attention within shifted windows of an image."""
    config = hf.SwinConfig(**{"depths": [2] * 4, "drop_path_rate": 0} | changes)
    return _on_random_images(hf.SwinForImageClassification(config), batch)


def convnext(batch=(128, 3, 224, 224), **changes):
    """Depthwise convolutions, and layer norms in both layouts."""
    config = hf.ConvNextConfig(**{"depths": [2] * 4} | changes)
    return _on_random_images(hf.ConvNextForImageClassification(config), batch)


def mobilenet(batch=(128, 3, 224, 224), **changes):
    """Version 2: inverted residual blocks, with batch norms and padding as a step of its own."""
    config = hf.MobileNetV2Config(**{"classifier_dropout_prob": 0.0} | changes)
    return _on_random_images(hf.MobileNetV2ForImageClassification(config), batch)


def poolformer(batch=(128, 3, 224, 224), **changes):
    """Average pooling in place of attention, between group norms and 1 x 1 convolutions."""
    config = hf.PoolFormerConfig(**{"depths": [2] * 4} | changes)
    return _on_random_images(hf.PoolFormerForImageClassification(config), batch)


def regnet(batch=(128, 3, 224, 224), **changes):
    """Grouped convolutions, with squeeze and excitation."""
    config = hf.RegNetConfig(**{"depths": [1, 1, 2, 1]} | changes)
    return _on_random_images(hf.RegNetForImageClassification(config), batch)


def segformer(batch=(16, 3, 512, 512), **changes):
    """Attention over shortened keys, upsampling, and a loss for each pixel."""
    settings = {"depths": [1] * 4, "num_labels": 150}
    settings |= {"drop_path_rate": 0.0, "classifier_dropout_prob": 0.0}
    model = hf.SegformerForSemanticSegmentation(hf.SegformerConfig(**settings | changes))
    images = torch.randn(batch, dtype=torch.bfloat16)
    labels = torch.randint(model.config.num_labels, (batch[0], *batch[2:]))
    return model, lambda model: model(images.to(model.dtype), labels=labels).loss


def _normalized_convolution(inputs, outputs, size, stride=1):
    convolution = nn.Conv2d(inputs, outputs, size, stride, padding=size // 2, bias=False)
    nn.init.kaiming_normal_(convolution.weight, mode="fan_out")
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs))


class _ResidualBlock(nn.Module):
    """One that widens the channels also halves the image."""

    def __init__(self, inputs, outputs):
        super().__init__()
        widens = outputs != inputs
        self.first = _normalized_convolution(inputs, outputs, 3, 2 if widens else 1)
        self.second = _normalized_convolution(outputs, outputs, 3)
        self.skip = _normalized_convolution(inputs, outputs, 1, 2) if widens else nn.Identity()

    def forward(self, x):
        return self.second(self.first(x).relu_()).add_(self.skip(x)).relu_()


def resnet18(batch=(128, 3, 224, 224), widths=(64, 128, 256, 512), classes=1000):
    layers = [_normalized_convolution(3, widths[0], 7, 2), nn.ReLU(True), nn.MaxPool2d(3, 2, 1)]
    for inputs, outputs in zip((widths[0], *widths), widths, strict=False):
        layers += [_ResidualBlock(inputs, outputs), _ResidualBlock(outputs, outputs)]
    layers += [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(widths[-1], classes)]
    network = nn.Sequential(*layers).to(memory_format=torch.channels_last)
    images = torch.randn(batch, dtype=torch.bfloat16).to(memory_format=torch.channels_last)
    labels = torch.randint(classes, batch[:1])

    def loss_of(model):
        dtype = next(model.parameters()).dtype
        return F.cross_entropy(model(images.to(dtype)).float(), labels)

    return network, loss_of


_OF_TEXT_AND_SOUND = gpt2, bert, llama, t5, gemma2, deberta, bloom, bart, modernbert, phi, wav2vec2
_OF_IMAGES = clip, swin, convnext, mobilenet, poolformer, regnet, segformer, resnet18
MODELS = {make.__name__: make for make in (*_OF_TEXT_AND_SOUND, *_OF_IMAGES)}
