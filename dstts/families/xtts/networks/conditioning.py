"""Encode a reference clip's mel spectrogram into the few latent vectors that condition XTTS's GPT on a voice."""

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
class PaddingFold:
    """Save compute in the conditioning encoder by running its linear layers on only one of a clip's padding frames.

    The encoder has no positional encoding, so the silent frames that pad a reference stay equal in every layer. Norms
    and attention still see all frames, as the published weights expect.
    """

    distinct: Tensor  # These are indices into the concatenated frames of all clips.
    sources: Tensor  # (clips, frames): indices into `distinct`
    useful_attention: float  # This is the fraction of frame pairs in which both frames are distinct.

    @classmethod
    def of(cls, distinct_counts: Sequence[int], frames: int) -> "PaddingFold":
        """Build the indices that drop the repeated padding frames from a batch of clips, and later restore them.

        `distinct_counts` gives how many leading frames of each clip to keep. The computation graph is the same even if
        no clip has padding.
        """
        counts = np.array(distinct_counts)
        sources = np.minimum(np.arange(frames), counts[:, None] - 1) + (counts.cumsum() - counts)[:, None]
        distinct = concat_ranges(frames * np.arange(len(distinct_counts)), counts)
        return cls(torch.from_numpy(distinct), torch.from_numpy(sources), float(np.square(counts / frames).mean()))


def _each_frame(layer: nn.Module, x: Tensor, fold: PaddingFold | None) -> Tensor:
    if fold is None:
        return layer(x)
    # This uses an embedding look-up, since on a GPU the backward pass of index_select would accumulate in 16 bits.
    return F.embedding(fold.sources, layer(x.flatten(0, 1).index_select(0, fold.distinct)))


class Pointwise(nn.Conv1d):
    """Run a convolution of kernel size 1 as a faster matrix product over the last dimension."""

    def forward(self, x: Tensor) -> Tensor:
        return F.linear(x, self.weight.squeeze(-1), self.bias)


class EncoderBlock(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        max_groups = next(groups for groups, max_width in ((8, 16), (16, 64), (32, width)) if width <= max_width)
        self.norm = nn.GroupNorm(next(n for n in (32, 16, 8, 4) if n <= max_groups and width % n == 0), width)
        self.qkv = Pointwise(width, 3 * width, 1)
        self.proj_out = Pointwise(width, width, 1)
        for parameter in self.proj_out.parameters():
            nn.init.zeros_(parameter)

    def forward(self, x: Tensor, fold: PaddingFold | None) -> Tensor:
        x = self.norm(x.mT).mT  # The published weights expect the residual to start after the norm.
        qkv = rearrange(_each_frame(self.qkv, x, fold), "b t (h three d) -> three b h t d", h=self.heads, three=3)
        query, key, value = qkv.unbind()
        with partly_padding(fold.useful_attention if fold else 1.0):
            attended = F.scaled_dot_product_attention(query, key, value)
        return x + _each_frame(self.proj_out, rearrange(attended, "b h t d -> b t (h d)"), fold)


class ConditioningEncoder(nn.Module):
    def __init__(self, size: config.Gpt, bands: int) -> None:
        super().__init__()
        self.init = Pointwise(bands, size.width, 1)
        self.attn = nn.ModuleList(EncoderBlock(size.width, size.heads) for _ in range(size.encoder_layers))

    def forward(self, mels: Tensor, fold: PaddingFold | None) -> Tensor:
        """Encode mel spectrograms of shape (clips, bands, frames) into vectors of shape (clips, frames, width)."""
        x = self.init(mels.mT)
        for block in self.attn:
            x = block(x, fold)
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


def _perceiver_layer(size: config.Gpt) -> nn.Module:
    inner = size.width * 8 // 3
    feed_forward = nn.Sequential(nn.Linear(size.width, 2 * inner), GatedGelu(), nn.Linear(inner, size.width))
    return nn.ModuleList([PerceiverAttention(size), feed_forward])


class Perceiver(nn.Module):
    def __init__(self, size: config.Gpt) -> None:
        super().__init__()
        self.latents = nn.Parameter(torch.randn(size.perceiver_latents, size.width) * 0.02)
        self.layers = nn.ModuleList(_perceiver_layer(size) for _ in range(size.perceiver_layers))
        self.norm = RmsNorm(size.width)

    def forward(self, frames: Tensor) -> Tensor:
        """Summarise any number of encoded frames as a fixed number of latent vectors, (clips, latents, width)."""
        latents = self.latents.repeat(len(frames), 1, 1)
        for attention, feed_forward in map(nn.Module.children, self.layers):
            latents = latents + attention(latents, frames)
            latents = latents + feed_forward(latents)
        return self.norm(latents)
