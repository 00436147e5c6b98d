"""Times what a length that was not seen before adds to a call of a 16-layer Llama.

    tools/run benchmarks/new_lengths.py

The model has the sizes of Llama 3.2 1B and random weights. It decodes one token with a cache of
each length, and then reads a prompt of each length. A call's time is the host's, until it returns.
"""

import statistics
import time

import torch
import transformers as hf
from contenders import await_gpu, compile_with
from models import llama

SLOW_MILLISECONDS = 20


def milliseconds(call):
    await_gpu()
    start = time.perf_counter()
    call()
    return (time.perf_counter() - start) * 1000


def report(title, call_for, lengths):
    added = []
    for length in lengths:
        first, again = (milliseconds(call_for(length)) for _ in range(2))
        added.append(first - again)
    slow = sum(each > SLOW_MILLISECONDS for each in added)
    print(
        f"{title}: a new length adds {statistics.median(added):.2f} ms at the median; "
        f"{slow} of {len(added)} are planned or compiled anew",
        flush=True,
    )


def main():
    with torch.device("cuda"), torch.no_grad():
        model = llama(batch=(1, 1), num_hidden_layers=16)[0].bfloat16().eval()
        compiled = compile_with("fusewright:dynamic", model, is_model=True)

        def decode(length):
            cache = hf.DynamicCache(config=model.config)
            past = torch.zeros(1, 8, length, 64, dtype=torch.bfloat16)
            for layer in range(model.config.num_hidden_layers):
                cache.update(past, past, layer)
            token = torch.zeros(1, 1, dtype=torch.int64)
            return lambda: compiled(token, past_key_values=cache, use_cache=True)

        def prompt(length):
            tokens = torch.zeros(1, length, dtype=torch.int64)
            return lambda: compiled(tokens, logits_to_keep=1)

        lengths = [*range(2, 130), *range(130, 4097, 31)]
        report("decoding", decode, lengths)
        report("a prompt", prompt, lengths)


if __name__ == "__main__":
    main()
