"""Decode with a Llama-style transformer in a third of the operators that transformers' layers take.

A decoding step does little arithmetic, so the number of operators limits its speed on CPUs and GPUs alike.
"""

from typing import Any

import torch
from torch import Tensor, nn

from dstts.api.generation import CachedAttention

# These have pre-norm RMSNorm layers with rotary embeddings and a gated MLP. Qwen3 also normalises queries and keys.
FUSABLE = ("llama", "mistral", "qwen2", "qwen3")


class FusedLlama(nn.Module):
    """Run the layers of a transformers base model over a KV cache. It takes them out of that model, to save memory."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.rotary = model.rotary_emb
        self.layers = nn.ModuleList(_Layer(model.layers.pop(0)) for _ in range(len(model.layers)))
        self.norm = _rms_norm(model.norm)

    def forward(self, x: Tensor, attention: CachedAttention) -> Tensor:
        """Turn (tokens, width) embeddings into final hidden states."""
        cos, sin = self.rotary(x, attention.positions[None])
        first_half, second_half = sin.chunk(2, dim=-1)
        signed_sin = torch.cat([-first_half, second_half], dim=-1)
        for index, layer in enumerate(self.layers):
            x = layer(x, cos, signed_sin, attention, index)
        return self.norm(x)


class _Layer(nn.Module):
    def __init__(self, layer: Any) -> None:
        super().__init__()
        attention = layer.self_attn
        self.head_size = attention.head_dim
        self.scale = attention.scaling
        self.query_heads = attention.q_proj.out_features // self.head_size
        self.key_heads = attention.k_proj.out_features // self.head_size
        self.attention_norm = _rms_norm(layer.input_layernorm)
        self.qkv = _concatenated(attention.q_proj, attention.k_proj, attention.v_proj)
        self.head_norms = nn.ModuleList(
            _rms_norm(getattr(attention, name)) for name in ("q_norm", "k_norm") if hasattr(attention, name)
        )
        self.output = attention.o_proj
        self.mlp_norm = _rms_norm(layer.post_attention_layernorm)
        self.gate_and_up = _concatenated(layer.mlp.gate_proj, layer.mlp.up_proj)
        self.activation = layer.mlp.act_fn
        self.down = layer.mlp.down_proj

    def forward(self, x: Tensor, cos: Tensor, signed_sin: Tensor, attention: CachedAttention, index: int) -> Tensor:
        heads = self.qkv(self.attention_norm(x)).view(1, len(x), -1, self.head_size).transpose(1, 2)
        query, key, value = heads.split_with_sizes((self.query_heads, self.key_heads, self.key_heads), dim=1)
        for norm, normalised in zip(self.head_norms, (query, key), strict=False):
            normalised.copy_(norm(normalised))
        rotated = heads.narrow(1, 0, self.query_heads + self.key_heads)  # The queries and keys are rotated in place.
        swapped_halves = rotated.roll(self.head_size // 2, dims=-1)
        rotated.mul_(cos).addcmul_(swapped_halves, signed_sin)
        x = x + self.output(attention.attend(index, query, key, value, self.scale).flatten(1))
        gate, up = self.gate_and_up(self.mlp_norm(x)).chunk(2, dim=1)
        return x + self.down(self.activation(gate) * up)


def _rms_norm(norm: Any) -> nn.Module:
    fused = nn.RMSNorm(norm.weight.shape, norm.variance_epsilon, device="meta")
    fused.weight = norm.weight
    return fused


def _concatenated(*layers: nn.Linear) -> nn.Linear:
    """Return one linear layer that computes the outputs of several, side by side."""
    fused = nn.Linear(layers[0].in_features, sum(layer.out_features for layer in layers), bias=False, device="meta")
    for name, _ in layers[0].named_parameters():
        joined = torch.cat([layer.get_parameter(name) for layer in layers])
        fused.register_parameter(name, nn.Parameter(joined, requires_grad=False))
    return fused
