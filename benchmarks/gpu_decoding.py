"""Time decoding by a random model of Orpheus 3B's size, for 1 and 16 texts: python -m benchmarks.gpu_decoding

Real time is 82 tokens a second for each text. The codec is not included.
"""

import argparse
import time

import torch

from dstts.api.generation import DecodingBatch, cached_attention
from dstts.api.lm import causal_lm
from dstts.devices import choose_device
from dstts.families.llm.config import Decoding
from dstts.families.llm.decoder import CodeDecoder
from tests.support import decoding, llm

PROMPT_TOKENS = 40


@torch.no_grad()
def main(tokens, layers):
    device = choose_device(None)
    with device:
        lm = causal_lm(llm.ORPHEUS_3B | {"num_hidden_layers": layers}, attn_implementation=cached_attention())
    for weight in lm.parameters():
        weight.data = weight.bfloat16()
    decoder = CodeDecoder(lm.eval(), first_code_id=128_266, stop_id=128_258, codebooks=7, codebook_size=4096)
    decoder.use_fastest_layers()
    batch = DecodingBatch(decoder, Decoding(), device)
    prompt = decoder.embed_ids(torch.arange(PROMPT_TOKENS, device=device))
    for texts in (1, 16):
        for run in ("first", "second"):  # The first run captures the graphs.
            started = time.perf_counter()
            results = decoding.finish([batch.generate(prompt, tokens, decoding.request(n)) for n in range(texts)])
            speed = sum(len(each.tokens) for each in results) / (time.perf_counter() - started)
            print(f"{texts} text(s), {run} run, on {device}: {speed:.0f} tokens/s", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokens", type=int, default=820)
    parser.add_argument("--layers", type=int, default=llm.ORPHEUS_3B["num_hidden_layers"])
    main(**vars(parser.parse_args()))
