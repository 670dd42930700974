"""Define XTTS's codec, a vector-quantised autoencoder (VQ-VAE) that turns mel spectrograms into discrete codes."""

from collections import OrderedDict
from itertools import pairwise
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dstts.families.xtts import config

DEAD_BELOW = 0.03  # A code is dead if it is used less than this fraction of the average.


class Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        wide = [nn.Conv1d(width, width, 3, padding=1) for _ in range(2)]
        self.net = nn.Sequential(wide[0], nn.ReLU(), wide[1], nn.ReLU(), nn.Conv1d(width, width, 1))

    def forward(self, x: Tensor) -> Tensor:
        return x + self.net(x)


def _upsample(in_channels: int, out_channels: int) -> nn.Module:
    conv = nn.Conv1d(in_channels, out_channels, 3, padding=1)
    return nn.Sequential(OrderedDict(repeat=nn.Upsample(scale_factor=2), conv=conv))


class Codebook(nn.Module):
    """Hold a vector-quantisation codebook, whose entries are moving averages of the vectors assigned to them."""

    embed: Tensor  # (width, codes)
    embed_avg: Tensor
    cluster_size: Tensor

    def __init__(self, width: int, codes: int) -> None:
        super().__init__()
        self.register_buffer("embed", torch.randn(width, codes))
        self.register_buffer("cluster_size", torch.zeros(codes))
        self.register_buffer("embed_avg", torch.zeros(width, codes))

    def nearest(self, vectors: Tensor) -> Tensor:
        # This needs fp64, since the two terms nearly cancel and the chosen code must not depend on rounding errors.
        embed = self.embed.double()
        return (embed.square().sum(0) - 2 * vectors.double() @ embed).argmin(-1)

    def advance(self, uses: Tensor, sums: Tensor, candidates: Tensor, decay: float) -> None:
        """Update the codebook's moving averages from one global batch, and restart unused entries.

        An entry that has fallen out of use, as all have at first, is replaced by its candidate vector.
        """
        dead = self.cluster_size <= DEAD_BELOW * self.cluster_size.mean()
        mean_uses = uses.mean()
        self.cluster_size.copy_(torch.where(dead, mean_uses, self.cluster_size.lerp(uses, 1 - decay)))
        self.embed_avg.copy_(torch.where(dead, candidates.T * mean_uses, self.embed_avg.lerp(sums.T, 1 - decay)))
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
            *(nn.Sequential(_upsample(a, b), nn.ReLU()) for a, b in pairwise((inner, *reversed(size.channels)))),
            nn.Conv1d(size.channels[0], bands, 1),
        )
        self.codebook = Codebook(size.code_width, size.codes)

    def encode(self, mels: Tensor) -> Tensor:
        """Encode mel spectrograms of shape (clips, bands, frames) into code indices of shape (clips, codes)."""
        return self.codebook.nearest(self.encoder(mels).mT)

    def forward(self, mels: Tensor) -> Reconstruction:
        vectors = self.encoder(mels).mT
        codes = self.codebook.nearest(vectors.detach())
        quantised = F.embedding(codes, self.codebook.embed.T)
        straight_through = vectors + (quantised - vectors).detach()
        return Reconstruction(self.decoder(straight_through.mT), vectors, quantised, codes)
