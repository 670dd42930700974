"""Generate audio codes with a transformers language model, which may sample only from the current codebook."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from dstts.api.generation import KVCache, Sampler, generate
from dstts.api.lm import can_pack, transformers_config

# These scale their rotary embeddings by the longest sequence in the batch.
_BATCH_DEPENDENT_ROPE = ("dynamic", "longrope")


def can_batch(architecture: Mapping[str, Any], max_tokens: int) -> bool:
    """Return whether a model can generate several sequences at once without their affecting each other."""
    rope = getattr(transformers_config(architecture), "rope_parameters", None) or {}
    return can_pack(architecture, max_tokens) and rope.get("rope_type") not in _BATCH_DEPENDENT_ROPE


@dataclass
class CodeDecoder:
    """Generate a codec's audio codes one at a time with a language model, cycling through the codebooks.

    At each step, only the current codebook's codes and the stop token can be sampled.
    """

    lm: Any
    first_code_id: int  # the id, in the model's vocabulary, of the first code of the first codebook
    stop_id: int
    codebooks: int
    codebook_size: int
    penalised_tokens: Sequence[int] = ()

    def __post_init__(self) -> None:
        self.stop_token = self.codebook_size
        self.vocab_size = self.codebook_size + 1

    def generate_batch(self, prompts: Sequence[Tensor], max_tokens: Sequence[int], sampler: Sampler) -> list[list[int]]:
        """Return the sampled codes for each prompt, from a model that was built with `cached_attention`."""
        embeddings = list(map(self.lm.get_input_embeddings(), prompts))
        return [result.tokens for result in generate(self, embeddings, max_tokens, sampler)]

    def generate_alone(self, prompt: Tensor, max_tokens: int, sampler: Sampler) -> list[int]:
        """Return the sampled codes for one prompt. Transformers keeps the cache, so any architecture works."""
        penalised = torch.zeros(self.codebooks, 1, self.vocab_size, dtype=torch.bool, device=prompt.device)
        codes: list[Tensor] = []

        def force_sampled_code(tokens: Tensor, logits: Tensor) -> Tensor:
            step = len(codes)
            in_codebook = penalised[step % self.codebooks]
            codes.append(sampler.sample(self._allowed_logits(lambda ids: logits[:, ids], step), in_codebook, step))
            in_codebook.scatter_(1, codes[-1][:, None], True)
            return torch.full_like(logits, -torch.inf).scatter_(1, self._token_ids(codes[-1], step)[:, None], 0)

        self.lm.generate(
            prompt[None],
            attention_mask=torch.ones_like(prompt[None]),
            logits_processor=[force_sampled_code],
            use_cache=True,
            max_new_tokens=max_tokens,
            eos_token_id=self.stop_id,
            pad_token_id=self.stop_id,
        )
        return torch.cat(codes).tolist()

    def hidden_states(self, embeddings: Tensor, caches: Sequence[KVCache]) -> Tensor:
        tokens = len(embeddings) // len(caches)
        positions = torch.tensor([[cache.length + offset for cache in caches for offset in range(tokens)]])
        positions = positions.to(embeddings.device, non_blocking=True)
        inputs = {"inputs_embeds": embeddings[None], "position_ids": positions, "kv_caches": caches}
        return self.lm.base_model(**inputs, use_cache=False, return_dict=True).last_hidden_state[0]

    def logits(self, hidden_states: Tensor, step: int) -> Tensor:
        """Compute the logits of the current codebook alone, which is a small fraction of the output layer."""
        weight = self.lm.get_output_embeddings().weight
        return self._allowed_logits(lambda ids: F.linear(hidden_states, weight[ids]), step)

    def embed(self, tokens: Tensor, step: int) -> Tensor:
        return self.lm.get_input_embeddings()(self._token_ids(tokens, step))

    def _allowed_logits(self, logits_of: Callable[[slice], Tensor], step: int) -> Tensor:
        first = self._first_id(step)
        codes = logits_of(slice(first, first + self.codebook_size))
        if step == 0 or step % self.codebooks:  # The model may stop only between two frames.
            return F.pad(codes, (0, 1), value=-torch.inf)
        return torch.cat([codes, logits_of(slice(self.stop_id, self.stop_id + 1))], dim=1)

    def _token_ids(self, tokens: Tensor, step: int) -> Tensor:
        return torch.where(tokens == self.stop_token, self.stop_id, tokens + self._first_id(step))

    def _first_id(self, step: int) -> int:
        return self.first_code_id + step % self.codebooks * self.codebook_size
