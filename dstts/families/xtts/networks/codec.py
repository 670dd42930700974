"""The discrete VAE that turns mels into codes."""

from itertools import pairwise
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dstts.families.xtts import config

DEAD_BELOW = 0.03  # of the mean use of a code


class Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        wide = [nn.Conv1d(width, width, 3, padding=1) for _ in range(2)]
        self.net = nn.Sequential(wide[0], nn.ReLU(), wide[1], nn.ReLU(), nn.Conv1d(width, width, 1))

    def forward(self, x: Tensor) -> Tensor:
        return x + self.net(x)


class Doubling(nn.Module):
    def __init__(self, before: int, after: int) -> None:
        super().__init__()
        self.conv = nn.Conv1d(before, after, 3, padding=1)

    def forward(self, x: Tensor) -> Tensor:
        return self.conv(x.repeat_interleave(2, dim=-1))


class Codebook(nn.Module):
    """Each code is the moving average of the vectors that chose it."""

    embed: Tensor  # (width, codes)
    embed_avg: Tensor
    cluster_size: Tensor

    def __init__(self, width: int, codes: int) -> None:
        super().__init__()
        self.register_buffer("embed", torch.randn(width, codes))
        self.register_buffer("cluster_size", torch.zeros(codes))
        self.register_buffer("embed_avg", torch.zeros(width, codes))

    def nearest(self, vectors: Tensor) -> Tensor:
        # In fp64: the two terms nearly cancel, and a code must not hang on how a batch's products were rounded.
        embed = self.embed.double()
        return (embed.square().sum(0) - 2 * vectors.double() @ embed).argmin(-1)

    def advance(self, uses: Tensor, sums: Tensor, candidates: Tensor, decay: float) -> None:
        """Take in one global batch. A code that has fallen out of use, as all have at first, moves to its candidate."""
        dead = self.cluster_size <= DEAD_BELOW * self.cluster_size.mean()
        usual = uses.mean()
        self.cluster_size.copy_(torch.where(dead, usual, self.cluster_size.lerp(uses, 1 - decay)))
        self.embed_avg.copy_(torch.where(dead, candidates.T * usual, self.embed_avg.lerp(sums.T, 1 - decay)))
        self.embed.copy_(self.embed_avg / self.cluster_size)


class Reconstruction(NamedTuple):
    mels: Tensor  # (clips, bands, frames)
    vectors: Tensor  # (clips, codes, width), before quantising
    quantised: Tensor
    codes: Tensor  # (clips, codes)


class Codec(nn.Module):
    def __init__(self, size: config.Codec, bands: int) -> None:
        super().__init__()
        inner = size.channels[-1]
        self.encoder = nn.Sequential(
            *(nn.Sequential(nn.Conv1d(a, b, 3, 2, 1), nn.ReLU()) for a, b in pairwise((bands, *size.channels))),
            *(Residual(inner) for _ in range(size.blocks)),
            nn.Conv1d(inner, size.code_width, 1),
        )
        self.decoder = nn.Sequential(
            nn.Conv1d(size.code_width, inner, 1),
            *(Residual(inner) for _ in range(size.blocks)),
            *(nn.Sequential(Doubling(a, b), nn.ReLU()) for a, b in pairwise((inner, *reversed(size.channels)))),
            nn.Conv1d(size.channels[0], bands, 1),
        )
        self.codebook = Codebook(size.code_width, size.codes)

    def encode(self, mels: Tensor) -> Tensor:
        """(clips, bands, frames) -> (clips, codes)"""
        return self.codebook.nearest(self.encoder(mels).mT)

    def forward(self, mels: Tensor) -> Reconstruction:
        vectors = self.encoder(mels).mT
        codes = self.codebook.nearest(vectors.detach())
        quantised = F.embedding(codes, self.codebook.embed.T)
        straight_through = vectors + (quantised - vectors).detach()
        return Reconstruction(self.decoder(straight_through.mT), vectors, quantised, codes)
