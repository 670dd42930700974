"""Provide batched autoregressive generation to families: the decoding loop, the sampler and the KV cache."""

from dstts.nn.generation import Decoder, Generated, generate
from dstts.nn.kv_cache import KVCache, LayerCache, cached_attention
from dstts.nn.sampling import Sampler, Sampling

__all__ = ["Decoder", "Generated", "KVCache", "LayerCache", "Sampler", "Sampling", "cached_attention", "generate"]
