"""Sample tokens from a language model's logits, on the device that holds them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol, Self

import torch
from torch import Tensor

from dstts.api.speaker import Request
from dstts.api.spec import derive_seed

# A lower temperature would overflow fp32 logits, and a higher one changes nothing that can be heard.
MIN_TEMPERATURE = 1e-6
MAX_TEMPERATURE = 100.0
# The constants of the SplitMix64 generator, as signed 64-bit integers.
_INCREMENT = 0x9E3779B97F4A7C15 - 2**64
_MIXING_ROUNDS = ((30, 0xBF58476D1CE4E5B9 - 2**64), (27, 0x94D049BB133111EB - 2**64))
_UNIFORM_BITS = 23  # With more, fp32 would round the largest values up to 1.


class Sampling(Protocol):
    """Describe the sampling settings, which mean the same as in transformers."""

    @property
    def temperature(self) -> float: ...
    @property
    def top_k(self) -> int: ...
    @property
    def top_p(self) -> float: ...
    @property
    def repetition_penalty(self) -> float: ...


@dataclass(frozen=True)
class Sampler:
    """Sample the next token for a batch of sequences, each with its own seed and temperature.

    The random number for a token is a hash of the seed, the step and the token's id. It is therefore the same in any
    batch and on any device, and it stays the same when rounding swaps the order of two nearly equal logits.
    """

    settings: Sampling
    seeds: Tensor  # (sequences, 1)
    temperatures: Tensor  # (sequences, 1)

    @classmethod
    def for_requests(cls, settings: Sampling, requests: Sequence[Request], device: torch.device) -> Self:
        """Make a token sampler for a batch of sentences, with each one's own random seed and, if given, temperature."""
        seeds = [[derive_seed(request.seed)] for request in requests]
        temperatures = [[settings.temperature if each.temperature is None else each.temperature] for each in requests]
        return cls(settings, torch.tensor(seeds).to(device), torch.tensor(temperatures).to(device, torch.float32))

    def sample(self, logits: Tensor, penalised: Tensor, step: int | Tensor) -> Tensor:
        """Return one token id for each sequence. `penalised` marks the logits that get the repetition penalty.

        `step` is either the same for all sequences or has the shape (sequences, 1).
        """
        probabilities, tokens = _candidates(logits, penalised, self.temperatures, self.settings)
        uniform = _uniform(self.seeds + (step * logits.shape[1] + tokens) * _INCREMENT)
        # Dividing by exponential noise and taking the largest result samples from the distribution.
        noise = torch.where(self.temperatures > 0, -uniform.log(), 1.0)
        return tokens.gather(1, (probabilities / noise).argmax(1, keepdim=True))[:, 0]


def choose_code(logits: Tensor, earlier: list[int], decoding: Sampling, generator: torch.Generator) -> int:
    """Sample one sequence's next token from its logits with top-k and top-p sampling, using a torch generator.

    The tokens in `earlier` get the repetition penalty.
    """
    penalised = torch.zeros_like(logits, dtype=torch.bool)
    penalised[earlier] = True
    probabilities, tokens = _candidates(logits, penalised, torch.tensor(decoding.temperature), decoding)
    if decoding.temperature == 0:
        return int(tokens[0])
    return int(tokens[torch.multinomial(probabilities, 1, generator=generator)])


def _candidates(logits: Tensor, penalised: Tensor, temperature: Tensor, settings: Sampling) -> tuple[Tensor, Tensor]:
    """Return the probabilities and ids of the top-k tokens, in descending order. Those beyond top-p get zero."""
    logits = logits.float()
    penalty = torch.where(penalised, settings.repetition_penalty, 1.0)
    logits = torch.where(logits > 0, logits / penalty, logits * penalty)
    top = logits.topk(min(settings.top_k, logits.shape[-1]))
    probabilities = (top.values / temperature.clamp(MIN_TEMPERATURE, MAX_TEMPERATURE)).softmax(dim=-1)
    in_nucleus = probabilities.cumsum(dim=-1) - probabilities < settings.top_p
    in_nucleus[..., 0].fill_(True)  # The likeliest token stays even if `top_p` rounds to zero.
    return probabilities * in_nucleus, top.indices


def _uniform(counters: Tensor) -> Tensor:
    """Hash each 64-bit counter to a number that is uniform between 0 and 1, both excluded."""
    for shift, multiplier in _MIXING_ROUNDS:
        counters = (counters ^ _shift_right(counters, shift)) * multiplier
    return (_shift_right(counters, 64 - _UNIFORM_BITS) + 0.5) / 2**_UNIFORM_BITS


def _shift_right(values: Tensor, bits: int) -> Tensor:
    """Shift the values as unsigned integers, since torch's `>>` copies the sign bit."""
    return (values >> bits) & (2 ** (64 - bits) - 1)
