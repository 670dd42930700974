"""Compute causal attention over a static key-value (KV) cache, which has one row for each sequence of a batch."""

from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from dstts.nn.dropout import NO_DROPOUT, Dropout

PAGE = 256  # The cache grows by this many tokens at a time.


class KVCache:
    """Hold the keys and values of every layer in tensors that keep their address until the cache must grow."""

    def __init__(self) -> None:
        self.rows = 0
        self.capacity = 0
        self._layers: dict[int, Tensor] = {}  # Each is (keys or values, rows, heads, capacity, head size).

    def reserve(self, rows: int, tokens: int) -> bool:
        """Make room for so many sequences of so many tokens, and return whether the tensors had to be replaced."""
        if rows <= self.rows and tokens <= self.capacity:
            return False
        self.rows = max(self.rows, rows)
        self.capacity = max(self.capacity, whole_pages(tokens))
        for layer, old in self._layers.items():
            self._layers[layer] = F.pad(old, (0, 0, 0, self.capacity - old.shape[3], 0, 0, 0, self.rows - old.shape[1]))
        return True

    def move(self, source: int, target: int) -> None:
        """Copy one row over another, which closes the gap that a finished sequence leaves."""
        for stored in self._layers.values():
            stored[:, target] = stored[:, source]

    def of_layer(self, layer: int, key: Tensor) -> Tensor:
        """Return a layer's keys and values. The first call allocates them, with the heads and the dtype of `key`."""
        if layer not in self._layers:
            self._layers[layer] = key.new_zeros(2, self.rows, key.shape[1], self.capacity, key.shape[3])
        return self._layers[layer]


def whole_pages(tokens: int) -> int:
    """Round a number of tokens up to a multiple of `PAGE`."""
    return tokens + -tokens % PAGE


class PromptAttention:
    """Compute attention within one sequence's prompt, and store its keys and values in a row of the cache."""

    def __init__(self, cache: KVCache, row: int, embeddings: Tensor) -> None:
        self._cache = cache
        self._row = row
        self.positions = torch.arange(len(embeddings), device=embeddings.device)

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float | None) -> Tensor:
        """Attend from (1, heads, tokens, head size) inputs, and return (tokens, heads, head size)."""
        stored = self._cache.of_layer(layer, key)[:, self._row]
        stored.zero_()  # A mask would not hide a NaN that an earlier sequence has left here.
        stored[:, :, : len(self.positions)] = torch.cat([key, value])
        is_grouped = key.shape[1] != query.shape[1]
        attended = F.scaled_dot_product_attention(query, key, value, is_causal=True, scale=scale, enable_gqa=is_grouped)
        return attended[0].transpose(0, 1)


class StepAttention:
    """Compute attention for the newest token of every sequence, over the first `span` positions of the cache.

    The positions are read on the device alone, so that a CUDA graph can replay the step with other positions.
    """

    def __init__(self, cache: KVCache, positions: Tensor, span: int, dtype: torch.dtype) -> None:
        self._cache = cache
        self._rows = torch.arange(len(positions), device=positions.device)
        is_future = torch.arange(span, device=positions.device) > positions[:, None, None, None]
        self._mask = torch.zeros_like(is_future, dtype=dtype).masked_fill_(is_future, -torch.inf)
        self.positions = positions

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float | None) -> Tensor:
        """Attend from (1, heads, sequences, head size) inputs, and return (sequences, heads, head size)."""
        _, heads, rows, size = key.shape
        stored = self._cache.of_layer(layer, key)
        stored[:, self._rows, :, self.positions] = torch.cat([key, value]).permute(2, 0, 1, 3)
        keys, values = stored[:, :rows, :, : self._mask.shape[3]].unbind()
        # The query heads that share a key head act as its queries, so that grouped keys are read only once.
        queries = query.transpose(0, 2).reshape(rows, heads, -1, size)
        return F.scaled_dot_product_attention(queries, keys, values, self._mask, scale=scale).flatten(1, 2)


CachedAttention = PromptAttention | StepAttention


@dataclass(frozen=True)
class LayerCache:
    """Give one layer's cached attention the interface of `Packing`, so that a network can train and generate."""

    attention: CachedAttention
    layer: int

    def attend(self, qkv: Tensor, dropout: Dropout = NO_DROPOUT, rate: float = 0.0) -> Tensor:
        """Attend from (tokens, 3, heads, head size) inputs without dropout, and return (tokens, heads, head size)."""
        query, key, value = qkv.permute(1, 2, 0, 3)[:, None]
        return self.attention.attend(self.layer, query, key, value, None)


def cached_attention() -> str:
    """Register attention over a `KVCache` with transformers, and return the name to give as `attn_implementation`.

    The model must then be called with `cached=`, which is a `CachedAttention`.
    """
    from transformers import AttentionInterface

    AttentionInterface.register("dstts_cached", _attend)
    return "dstts_cached"


def _attend(
    layer: Any, query: Tensor, key: Tensor, value: Tensor, mask: None, *, scaling: float, **options: Any
) -> tuple[Tensor, None]:
    return options["cached"].attend(layer.layer_idx, query, key, value, scaling)[None], None
