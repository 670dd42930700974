"""Generate audio codes with a transformers language model, which may sample only from the current codebook."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dstts.api.generation import CachedAttention, HalfLinear, Sampler, has_half_linear, use_half_linear
from dstts.api.lm import FUSABLE, FusedLlama, can_pack, transformers_config

# These scale their rotary embeddings by the longest sequence in the batch.
_BATCH_DEPENDENT_ROPE = ("dynamic", "longrope")

Layer = Callable[[Tensor], Tensor]


def can_batch(architecture: Mapping[str, Any], max_tokens: int) -> bool:
    """Return whether a model can generate several sequences at once without their affecting each other."""
    rope = getattr(transformers_config(architecture), "rope_parameters", None) or {}
    return can_pack(architecture, max_tokens) and rope.get("rope_type") not in _BATCH_DEPENDENT_ROPE


class _TransformersLayers(nn.Module):
    """Run a transformers base model that was built with `cached_attention`."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, embeddings: Tensor, attention: CachedAttention) -> Tensor:
        inputs = {"inputs_embeds": embeddings[None], "position_ids": attention.positions[None], "cached": attention}
        return self.model(**inputs, use_cache=False, return_dict=True).last_hidden_state[0]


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
        self.transformer: nn.Module = _TransformersLayers(self.lm.base_model)
        self._dtype = self.lm.dtype
        self._linear: Callable[[Tensor], Layer] = lambda weight: partial(F.linear, weight=weight)

    def use_fastest_layers(self) -> None:
        """Replace the model's layers by faster ones with the same weights. `generate_alone` no longer works then."""
        from transformers.pytorch_utils import Conv1D

        if self.lm.config.model_type in FUSABLE:
            self.transformer = FusedLlama(self.lm.base_model)
        if not has_half_linear(self.lm.device):
            return
        use_half_linear(self.transformer, transposed=Conv1D)
        token_embeddings = self.lm.get_input_embeddings().weight
        for weight in self.transformer.parameters():
            if weight is not token_embeddings:
                weight.data = weight.float()
        self._dtype = torch.float32
        self._linear = HalfLinear

    def generate_alone(self, prompt: Tensor, max_tokens: int, sampler: Sampler) -> list[int]:
        """Return the sampled codes for one prompt. Transformers keeps the cache, so any architecture works."""
        penalised = torch.zeros(self.codebooks, 1, self.vocab_size, dtype=torch.bool, device=prompt.device)
        codes: list[Tensor] = []

        def force_sampled_code(tokens: Tensor, logits: Tensor) -> Tensor:
            codebook = len(codes) % self.codebooks
            steps = torch.full((1,), len(codes), device=prompt.device)
            allowed = _with_stop(logits[:, self._ids(codebook)], logits[:, self.stop_id, None], codebook, steps)
            codes.append(sampler.sample(allowed, penalised[codebook], len(codes)))
            penalised[codebook].scatter_(1, codes[-1][:, None], True)
            return torch.full_like(logits, -torch.inf).scatter_(1, self._token_ids(codes[-1], codebook)[:, None], 0)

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

    def embed_ids(self, ids: Tensor) -> Tensor:
        """Return the input embeddings of ids in the model's whole vocabulary."""
        return self.lm.get_input_embeddings()(ids).to(self._dtype)

    def hidden_states(self, embeddings: Tensor, attention: CachedAttention) -> Tensor:
        return self.transformer(embeddings, attention)

    def logits(self, hidden_states: Tensor, codebook: int, steps: Tensor) -> Tensor:
        """Compute the logits of the current codebook alone, which is a small fraction of the output layer."""
        *codebook_heads, stop_head = self._heads
        return _with_stop(codebook_heads[codebook](hidden_states), stop_head(hidden_states), codebook, steps)

    def embed(self, tokens: Tensor, codebook: int, steps: Tensor) -> Tensor:
        return self.embed_ids(self._token_ids(tokens, codebook))

    @cached_property
    def _heads(self) -> list[Layer]:
        weight = self.lm.get_output_embeddings().weight
        parts = [*map(self._ids, range(self.codebooks)), slice(self.stop_id, self.stop_id + 1)]
        return [self._linear(weight[ids]) for ids in parts]

    def _token_ids(self, tokens: Tensor, codebook: int) -> Tensor:
        return torch.where(tokens == self.stop_token, self.stop_id, tokens + self._ids(codebook).start)

    def _ids(self, codebook: int) -> slice:
        first = self.first_code_id + codebook * self.codebook_size
        return slice(first, first + self.codebook_size)


def _with_stop(codes: Tensor, stop: Tensor, codebook: int, steps: Tensor) -> Tensor:
    """Append the stop token's logit to those of the codes. The model may stop only after a whole frame."""
    if codebook:
        return F.pad(codes, (0, 1), value=-torch.inf)
    return torch.cat([codes, stop.masked_fill(steps[:, None] == 0, -torch.inf)], dim=1)
