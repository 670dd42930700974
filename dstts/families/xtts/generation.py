"""Writing codes one at a time, with a key-value cache."""

from typing import NamedTuple

import torch
from torch import Tensor

from dstts.families.xtts.config import Decoding
from dstts.families.xtts.networks.attention import LayerCache
from dstts.families.xtts.networks.gpt import Gpt
from dstts.families.xtts.networks.rows import EXTRA_CODE_POSITIONS


class Generated(NamedTuple):
    codes: list[int]  # the stop code last, unless the model ran out of positions
    latents: Tensor  # (codes, width)


def generate(
    gpt: Gpt, voice: Tensor, text: list[int], decoding: Decoding, generator: torch.Generator, most: int | None = None
) -> Generated:
    """`voice` is (latents, width), and `text` has its start and stop tokens."""
    device, most = voice.device, most or gpt.size.code_positions - EXTRA_CODE_POSITIONS + 1
    positions = torch.arange(max(most, len(text)), device=device)
    prompt = [voice, gpt.embed_text(torch.tensor(text, device=device), positions[: len(text)])]
    caches = [LayerCache(len(voice) + len(text) + most) for _ in range(gpt.size.layers)]
    codes = [gpt.start_code]
    latents: list[Tensor] = []
    while codes[-1] != gpt.stop_code and (done := len(latents)) < most:
        newest = gpt.embed_codes(torch.tensor(codes[-1:], device=device), positions[done : done + 1])
        latents.append(gpt.states(torch.cat([*prompt, newest]), caches)[-1])
        prompt = []
        # On the CPU, so that a seed picks the same codes on every device.
        logits = gpt.mel_head(latents[-1]).float().cpu()
        # Coqui fills its prompt with code 1, which its repetition penalty then counts. Ours agrees with it.
        codes.append(choose_code(logits, [1, *codes], decoding, generator))
    return Generated(codes[1:], torch.stack(latents))


def choose_code(logits: Tensor, earlier: list[int], decoding: Decoding, generator: torch.Generator) -> int:
    penalty = torch.ones_like(logits)
    penalty[earlier] = decoding.repetition_penalty
    logits = torch.where(logits > 0, logits / penalty, logits * penalty)
    if decoding.temperature == 0:
        return int(logits.argmax())
    best = (logits / decoding.temperature).topk(min(decoding.top_k, len(logits)))
    chances = best.values.softmax(dim=0)
    in_nucleus = chances.cumsum(dim=0) - chances < decoding.top_p
    return int(best.indices[torch.multinomial(chances * in_nucleus, 1, generator=generator)])
