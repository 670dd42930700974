"""From a reference clip's mel to the few latents that tell the GPT how the voice sounds."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn

from dstts.api import partly_padding
from dstts.api.nn import concat_ranges
from dstts.families.xtts import config


@dataclass(frozen=True)
class Folding:
    """The encoder knows no positions, so the silent frames that pad a reference stay equal all through it.

    Its matrices therefore need to see only one of them. Norms and attention still see all, as the weights expect.
    """

    distinct: Tensor  # into the frames of all clips, end to end
    sources: Tensor  # (clips, frames), into `distinct`
    useful_attention: float  # the share of the pairs of frames that are both distinct

    @classmethod
    def of(cls, kept: Sequence[int], frames: int) -> "Folding":
        """Each clip's frames are equal from the last kept one on. With nothing to fold, the graph is the same."""
        counts = np.array(kept)
        sources = np.minimum(np.arange(frames), counts[:, None] - 1) + (counts.cumsum() - counts)[:, None]
        distinct = concat_ranges(frames * np.arange(len(kept)), counts)
        return cls(torch.from_numpy(distinct), torch.from_numpy(sources), float(np.square(counts / frames).mean()))


def _each_frame(layer: nn.Module, x: Tensor, folding: Folding | None) -> Tensor:
    if folding is None:
        return layer(x)
    # A look-up, since the backward pass of index_select would add up a GPU's 16-bit gradients one by one.
    return F.embedding(folding.sources, layer(x.flatten(0, 1).index_select(0, folding.distinct)))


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

    def forward(self, x: Tensor, folding: Folding | None) -> Tensor:
        x = self.norm(x.mT).mT  # The published weights expect the residual to start after the norm.
        qkv = rearrange(_each_frame(self.qkv, x, folding), "b t (h three d) -> three b h t d", h=self.heads, three=3)
        query, key, value = qkv.unbind()
        with partly_padding(folding.useful_attention if folding else 1.0):
            mixed = F.scaled_dot_product_attention(query, key, value)
        return x + _each_frame(self.proj_out, rearrange(mixed, "b h t d -> b t (h d)"), folding)


class ConditioningEncoder(nn.Module):
    def __init__(self, size: config.Gpt, bands: int) -> None:
        super().__init__()
        self.init = Pointwise(bands, size.width)
        self.attn = nn.ModuleList(EncoderBlock(size.width, size.heads) for _ in range(size.encoder_layers))

    def forward(self, mels: Tensor, folding: Folding | None) -> Tensor:
        """(clips, bands, frames) -> (clips, frames, width)"""
        x = self.init(mels.mT)
        for block in self.attn:
            x = block(x, folding)
        return x


class PerceiverAttention(nn.Module):
    def __init__(self, size: config.Gpt) -> None:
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
    def __init__(self, size: config.Gpt) -> None:
        inner = size.width * 8 // 3
        feed_forward = nn.Sequential(nn.Linear(size.width, 2 * inner), GatedGelu(), nn.Linear(inner, size.width))
        super().__init__(PerceiverAttention(size), feed_forward)

    def forward(self, latents: Tensor, frames: Tensor) -> Tensor:  # type: ignore[override]
        attention, feed_forward = self
        latents = latents + attention(latents, frames)
        return latents + feed_forward(latents)


class Perceiver(nn.Module):
    def __init__(self, size: config.Gpt) -> None:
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
