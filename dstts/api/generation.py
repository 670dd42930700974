"""Provide batched autoregressive generation to families: the decoding loop, the sampler and the KV cache."""

from dstts.nn.generation import Decoder, DecodingBatch, Generated
from dstts.nn.half_linear import HalfLinear, has_half_linear, use_half_linear
from dstts.nn.kv_cache import CachedAttention, LayerCache, cached_attention
from dstts.nn.receptive_field import receptive_field
from dstts.nn.sampling import Sampler, Sampling

__all__ = [
    "CachedAttention",
    "Decoder",
    "DecodingBatch",
    "Generated",
    "HalfLinear",
    "LayerCache",
    "Sampler",
    "Sampling",
    "cached_attention",
    "has_half_linear",
    "receptive_field",
    "use_half_linear",
]
