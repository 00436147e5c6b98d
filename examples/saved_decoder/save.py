"""Saves a small decoder for generate.cpp, and afterwards checks the logits that this wrote.

Usage: save.py FOLDER [--check]
"""

import sys
import time
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import nn

import fusewright

WIDTH, HEADS, CONTEXT, VOCABULARY = 512, 8, 1024, 4096


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm1, self.norm2 = nn.RMSNorm(WIDTH), nn.RMSNorm(WIDTH)
        self.qkv, self.out = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.up, self.down = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)
        for name in ("keys", "values"):
            self.register_buffer(name, torch.zeros(1, HEADS, CONTEXT, WIDTH // HEADS))

    def forward(self, x, position, seen):
        q, k, v = self.qkv(self.norm1(x)).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        self.keys[:, :, position] = k
        self.values[:, :, position] = v
        y = F.scaled_dot_product_attention(q, self.keys, self.values, seen)
        x = x + self.out(y.transpose(1, 2).flatten(2))
        return x + self.down(F.gelu(self.up(self.norm2(x))))


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens, self.positions = nn.Embedding(VOCABULARY, WIDTH), nn.Embedding(CONTEXT, WIDTH)
        self.layers = nn.ModuleList([Layer(), Layer()])
        self.norm, self.head = nn.RMSNorm(WIDTH), nn.Linear(WIDTH, VOCABULARY)

    def forward(self, token, position):
        seen = torch.arange(CONTEXT, device=token.device) <= position[:, None]
        x = self.tokens(token) + self.positions(position)
        for layer in self.layers:
            x = layer(x, position, seen)
        logits = self.head(self.norm(x))
        return logits, logits.argmax(-1), position + 1


@torch.no_grad()
def check(model, first, folder):
    from safetensors.torch import load_file

    written = load_file(folder / "logits.safetensors")
    for mode in ("default", "reduce-overhead"):
        compiled = torch.compile(model, backend="fusewright", mode=mode)
        for _ in range(2):  # the first round compiles
            step, all_logits, start = first, [], time.perf_counter()
            for _ in written:
                logits, *step = compiled(*step)
                all_logits.append(logits)
            torch.cuda.synchronize()
            took = (time.perf_counter() - start) * 1e6 / len(written)
        assert all(torch.equal(x.cpu(), written[str(i)]) for i, x in enumerate(all_logits))
        print(f"torch.compile, {mode}: the same bits, {took:.0f} us a step")


def main():
    folder = Path(sys.argv[1])
    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = Decoder().to(device, torch.bfloat16)
    first = torch.tensor([[1]], device=device), torch.tensor([0], device=device)
    if "--check" in sys.argv:
        check(model, first, folder)
    else:
        folder.mkdir(exist_ok=True)
        fusewright.save(torch.export.export(model, first), folder / "decoder.fusewright")


if __name__ == "__main__":
    main()
