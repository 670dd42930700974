"""Choosing the next code from a language model's logits."""

from typing import Protocol

import torch
from torch import Tensor

# A lower temperature would overflow fp32 logits, and a higher one changes nothing that can be heard.
COLDEST = 1e-6
HOTTEST = 100.0


class Sampling(Protocol):
    @property
    def temperature(self) -> float: ...
    @property
    def top_k(self) -> int: ...
    @property
    def top_p(self) -> float: ...
    @property
    def repetition_penalty(self) -> float: ...


def choose_code(logits: Tensor, earlier: list[int], decoding: Sampling, generator: torch.Generator) -> int:
    """As transformers' logits processors choose. Importing those would delay the first sentence by half a second."""
    penalty = torch.ones_like(logits)
    penalty[earlier] = decoding.repetition_penalty
    logits = torch.where(logits > 0, logits / penalty, logits * penalty)
    if decoding.temperature == 0:
        return int(logits.argmax())
    temperature = min(max(decoding.temperature, COLDEST), HOTTEST)
    best = (logits / temperature).topk(min(decoding.top_k, len(logits)))
    chances = best.values.softmax(dim=0)
    in_nucleus = chances.cumsum(dim=0) - chances < decoding.top_p
    in_nucleus[0] = True  # also if `top_p` rounds to zero
    return int(best.indices[torch.multinomial(chances * in_nucleus, 1, generator=generator)])
