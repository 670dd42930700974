"""Compute causal attention over key-value (KV) caches, for a batch of sequences that are being generated.

Each sequence has a cache of its own. No sequence is padded, so its attention does not depend on the rest of the batch.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from dstts.nn.dropout import NO_DROPOUT, Dropout


@dataclass
class KVCache:
    """Hold one sequence's keys and values in every layer. It takes the whole prompt first, then a token at a time."""

    capacity: int
    length: int = 0  # The generation loop advances this after each forward pass.
    _layers: dict[int, tuple[Tensor, ...]] = field(default_factory=dict)

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float | None) -> Tensor:
        """Append new keys and values to one layer's cache, and compute causal attention over all the cached ones.

        All tensors have the shape (1, heads, tokens, head size).
        """
        _, heads, tokens, size = key.shape
        is_prompt = self.length == 0
        if is_prompt:
            self._layers[layer] = key.new_empty(2, 1, heads, self.capacity, size).unbind()
        keys, values = (stored.narrow(2, 0, self.length + tokens) for stored in self._layers[layer])
        keys.narrow(2, self.length, tokens).copy_(key)
        values.narrow(2, self.length, tokens).copy_(value)
        is_grouped = heads != query.shape[1]
        return F.scaled_dot_product_attention(
            query, keys, values, is_causal=is_prompt, scale=scale, enable_gqa=is_grouped
        )


@dataclass(frozen=True)
class LayerCache:
    """Compute one layer's attention, either for one sequence's prompt or for the newest token of every sequence."""

    caches: Sequence[KVCache]
    layer: int

    def attend(self, qkv: Tensor, dropout: Dropout = NO_DROPOUT, rate: float = 0.0) -> Tensor:
        """Compute causal self-attention with the KV caches, from queries, keys and values stacked in one tensor.

        `qkv` is (tokens, 3, heads, head size), and the result is (tokens, heads, head size). The dropout arguments are
        ignored: they only match the signature of `Packing.attend`, which training uses.
        """
        query, key, value = qkv.permute(1, 2, 0, 3)[:, None]
        return self.attend_by_head(query, key, value)[0]

    def attend_by_head(self, query: Tensor, key: Tensor, value: Tensor, scale: float | None = None) -> Tensor:
        """Compute causal self-attention over each sequence's own KV cache, from separate queries, keys and values.

        Each input is (1, heads, tokens, head size), and the result is (1, tokens, heads, head size).
        """
        chunks = (tensor.chunk(len(self.caches), dim=2) for tensor in (query, key, value))
        outputs = [
            cache.attend(self.layer, q, k, v, scale) for cache, q, k, v in zip(self.caches, *chunks, strict=True)
        ]
        return torch.cat(outputs, dim=2).transpose(1, 2)


def cached_attention() -> str:
    """Register attention over `KVCache`s with transformers, and return the name to give as `attn_implementation`.

    The model must then be called with `kv_caches=`.
    """
    from transformers import AttentionInterface

    AttentionInterface.register("dstts_cached", _attend)
    return "dstts_cached"


def _attend(
    layer: Any, query: Tensor, key: Tensor, value: Tensor, mask: None, *, scaling: float, **options: Any
) -> tuple[Tensor, None]:
    return LayerCache(options["kv_caches"], layer.layer_idx).attend_by_head(query, key, value, scaling), None
