"""From a reference clip's mel to the few latents that tell the GPT how the voice sounds."""

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn

from dstts.families.xtts import settings


class Pointwise(nn.Conv1d):
    """Stored as a convolution of width 1, run as the faster matrix product on (..., channels)."""

    def __init__(self, before: int, after: int) -> None:
        super().__init__(before, after, 1)

    def forward(self, x: Tensor) -> Tensor:
        return F.linear(x, self.weight.squeeze(-1), self.bias)


class EncoderBlock(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        most_groups = 8 if width <= 16 else 16 if width <= 64 else 32
        self.norm = nn.GroupNorm(next(n for n in (32, 16, 8, 4) if n <= most_groups and width % n == 0), width)
        self.qkv = Pointwise(width, 3 * width)
        self.proj_out = Pointwise(width, width)
        for parameter in self.proj_out.parameters():
            nn.init.zeros_(parameter)

    def forward(self, x: Tensor) -> Tensor:
        x = self.norm(x.mT).mT  # The published weights expect the residual to start after the norm.
        query, key, value = rearrange(self.qkv(x), "b t (h three d) -> three b h t d", h=self.heads, three=3).unbind()
        return x + self.proj_out(rearrange(F.scaled_dot_product_attention(query, key, value), "b h t d -> b t (h d)"))


class ConditioningEncoder(nn.Module):
    def __init__(self, size: settings.Gpt, bands: int) -> None:
        super().__init__()
        self.init = Pointwise(bands, size.width)
        self.attn = nn.ModuleList(EncoderBlock(size.width, size.heads) for _ in range(size.encoder_layers))

    def forward(self, mels: Tensor) -> Tensor:
        """(clips, bands, frames) -> (clips, frames, width)"""
        x = self.init(mels.mT)
        for block in self.attn:
            x = block(x)
        return x


class PerceiverAttention(nn.Module):
    def __init__(self, size: settings.Gpt) -> None:
        super().__init__()
        self.heads = size.perceiver_heads
        inner = size.perceiver_heads * size.perceiver_head_width
        self.to_q = nn.Linear(size.width, inner, bias=False)
        self.to_kv = nn.Linear(size.width, 2 * inner, bias=False)
        self.to_out = nn.Linear(inner, size.width, bias=False)

    def forward(self, latents: Tensor, frames: Tensor) -> Tensor:
        query = rearrange(self.to_q(latents), "b t (h d) -> b h t d", h=self.heads)
        both = self.to_kv(torch.cat([latents, frames], dim=1))
        key, value = rearrange(both, "b t (two h d) -> two b h t d", two=2, h=self.heads).unbind()
        return self.to_out(rearrange(F.scaled_dot_product_attention(query, key, value), "b h t d -> b t (h d)"))


class GatedGelu(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        value, gate = x.chunk(2, dim=-1)
        return value * F.gelu(gate)


class RmsNorm(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.gamma = nn.Parameter(torch.ones(width))

    def forward(self, x: Tensor) -> Tensor:
        return F.normalize(x, dim=-1) * x.shape[-1] ** 0.5 * self.gamma


class PerceiverLayer(nn.Sequential):
    def __init__(self, size: settings.Gpt) -> None:
        inner = size.width * 8 // 3
        feed_forward = nn.Sequential(nn.Linear(size.width, 2 * inner), GatedGelu(), nn.Linear(inner, size.width))
        super().__init__(PerceiverAttention(size), feed_forward)

    def forward(self, latents: Tensor, frames: Tensor) -> Tensor:  # type: ignore[override]
        attention, feed_forward = self
        latents = latents + attention(latents, frames)
        return latents + feed_forward(latents)


class Perceiver(nn.Module):
    def __init__(self, size: settings.Gpt) -> None:
        super().__init__()
        self.latents = nn.Parameter(torch.randn(size.perceiver_latents, size.width) * 0.02)
        self.layers = nn.ModuleList(PerceiverLayer(size) for _ in range(size.perceiver_layers))
        self.norm = RmsNorm(size.width)

    def forward(self, frames: Tensor) -> Tensor:
        """(clips, frames, width) -> (clips, latents, width)"""
        latents = self.latents.repeat(len(frames), 1, 1)
        for layer in self.layers:
            latents = layer(latents, frames)
        return self.norm(latents)
