"""Generate a batch of token sequences autoregressively, with one decoding loop for every family."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from dstts.nn.kv_cache import KVCache
from dstts.nn.sampling import Sampler

# Checking for finished sequences makes the host wait for the GPU, so it is not done after every token.
GPU_STEPS_BETWEEN_CHECKS = 16


class Decoder(Protocol):
    """Define the interface that a causal transformer needs for the batched autoregressive decoding loop, `generate`."""

    stop_token: int
    vocab_size: int  # the number of logits at each step
    codebooks: int  # The steps cycle through the codebooks, and each codebook has its own repetition penalty.
    penalised_tokens: Sequence[int]  # These get the repetition penalty from the first step on.

    def hidden_states(self, embeddings: Tensor, caches: Sequence[KVCache]) -> Tensor:
        """Run the transformer with KV caches on (tokens, width) input embeddings, and return its final hidden states.

        The input is either one sequence's prompt or the newest token of every sequence.
        """

    def logits(self, hidden_states: Tensor, step: int) -> Tensor:
        """Return the next token's logits at a decoding step, with minus infinity for each disallowed token."""

    def embed(self, tokens: Tensor, step: int) -> Tensor:
        """Return the input embeddings of the tokens that were sampled at a step."""


class Generated(NamedTuple):
    """Hold one generated sequence's tokens, and the hidden state from which each was sampled."""

    tokens: list[int]  # The last one is the stop token, unless the sequence has reached its length limit.
    hidden_states: Tensor  # (tokens, width): the state from which each token was sampled


@torch.no_grad()
def generate(
    decoder: Decoder,
    prompts: Sequence[Tensor],
    max_tokens: Sequence[int],
    sampler: Sampler,
    steps_between_checks: int | None = None,
) -> list[Generated]:
    """Continue each prompt until it samples the stop token or reaches its limit of new tokens.

    A prompt is a tensor of embeddings, (tokens, width). A finished sequence leaves the batch.
    """
    device = prompts[0].device
    interval = steps_between_checks or (1 if device.type == "cpu" else GPU_STEPS_BETWEEN_CHECKS)
    active = {index: KVCache(len(prompt) + max_tokens[index]) for index, prompt in enumerate(prompts)}
    states = torch.cat([_forward(decoder, prompts[index], [cache])[-1:] for index, cache in active.items()])
    tokens = torch.zeros(len(prompts), max(max_tokens), dtype=torch.long, device=device)
    all_states = states.new_empty(*tokens.shape, states.shape[1])
    penalised = torch.zeros(len(prompts), decoder.codebooks, decoder.vocab_size, dtype=torch.bool, device=device)
    penalised[..., list(decoder.penalised_tokens)] = True
    rows = torch.arange(len(prompts), device=device)
    results = {}
    step = 0
    while True:
        in_codebook = penalised[:, step % decoder.codebooks]
        sampled = sampler.sample(decoder.logits(states, step), in_codebook, step)
        in_codebook.scatter_(1, sampled[:, None], True)
        tokens[rows, step] = sampled
        all_states[rows, step] = states
        length = step + 1
        if length % interval == 0 or length in max_tokens:
            has_stopped = (tokens[:, :length] == decoder.stop_token).any(1).tolist()
            finished = [index for index in active if has_stopped[index] or length == max_tokens[index]]
            for index in finished:
                results[index] = _until_stop(tokens[index, :length].tolist(), all_states[index], decoder.stop_token)
            if len(results) == len(prompts):
                return [results[index] for index in range(len(prompts))]
            if finished:
                kept = torch.tensor([row for row, index in enumerate(active) if index not in finished], device=device)
                active = {index: cache for index, cache in active.items() if index not in finished}
                rows, sampled, penalised = (tensor[kept] for tensor in (rows, sampled, penalised))
                sampler = sampler.select(kept)
        states = _forward(decoder, decoder.embed(sampled, step), list(active.values()))
        step += 1


def _forward(decoder: Decoder, embeddings: Tensor, caches: Sequence[KVCache]) -> Tensor:
    states = decoder.hidden_states(embeddings, caches)
    for cache in caches:
        cache.length += len(embeddings) // len(caches)
    return states


def _until_stop(tokens: list[int], hidden_states: Tensor, stop_token: int) -> Generated:
    """Cut a generated sequence's tokens and hidden states off after its first stop token.

    On a GPU, the decoding loop checks for that token only every few steps, so more may have been sampled.
    """
    if stop_token in tokens:
        tokens = tokens[: tokens.index(stop_token) + 1]
    return Generated(tokens, hidden_states[: len(tokens)])
