"""Define GAN discriminators for waveforms: HiFi-GAN's multi-period one and UnivNet's multi-resolution one."""

from collections.abc import Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn
from torch.nn.utils.parametrizations import weight_norm

from dstts.audio.spectra import PowerSpectrogram, soft_magnitude
from dstts.nn.adversarial import DiscriminatorOutput


class ConvDiscriminator(nn.Module):
    """Run one discriminator's stack of convolutions, and return the last layer's scores and the earlier feature maps.

    The layers use weight norm, which unlike spectral norm keeps no state between calls.
    """

    def __init__(self, layers: Sequence[nn.Module], linear: int = 0) -> None:
        """Build a discriminator from the given convolutions, and apply weight normalisation to each.

        The first `linear` layers are not followed by an activation.
        """
        super().__init__()
        self.linear = linear
        self.layers = nn.ModuleList(map(weight_norm, layers))

    def forward(self, x: Tensor) -> tuple[Tensor, list[Tensor]]:
        features = []
        for index, layer in enumerate(self.layers[:-1]):
            x = layer(x) if index < self.linear else F.leaky_relu(layer(x), 0.1)
            features.append(x)
        return self.layers[-1](x), features


class _TimeLastConv(nn.Conv2d):
    """Apply a 2D convolution to audio that is folded by a period, transposed for speed so that time is the last axis.

    The period's axis is too short to fill a CPU's vector registers.
    """

    def forward(self, x: Tensor) -> Tensor:
        return F.conv2d(x.mT, self.weight.mT, self.bias, self.stride[::-1], self.padding[::-1]).mT


class _ChannelsLastConv(nn.Conv2d):
    """Convolve and keep the output in channels-last layout, which saves copying large feature maps between layouts."""

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x).contiguous(memory_format=torch.channels_last)


def _period_critic(channels: Sequence[int]) -> ConvDiscriminator:
    last = channels[-1]
    strided = [_TimeLastConv(a, b, (5, 1), (3, 1), (2, 0)) for a, b in pairwise((1, *channels))]
    return ConvDiscriminator(
        [*strided, _TimeLastConv(last, last, (5, 1), 1, (2, 0)), _TimeLastConv(last, 1, (3, 1), 1, (1, 0))]
    )


def _spectrogram_critic(channels: int) -> ConvDiscriminator:
    return ConvDiscriminator(
        [
            _ChannelsLastConv(1, channels, (3, 9), 1, (1, 4)),
            *(_ChannelsLastConv(channels, channels, (3, 9), (1, 2), (1, 4)) for _ in range(3)),
            _ChannelsLastConv(channels, channels, 3, 1, 1),
            _ChannelsLastConv(channels, 1, 3, 1, 1),
        ]
    )


class WaveformDiscriminators(nn.Module):
    """Score audio with one discriminator for each period and one for each spectrogram resolution.

    `framings` gives the hop and window of each FFT, by default a quarter of its size and its whole size. `padding` is
    the mode in which audio is padded to whole periods, and `floor` is the smallest spectrogram magnitude.
    """

    def __init__(
        self,
        periods: Sequence[int],
        period_channels: Sequence[int],
        fft_sizes: Sequence[int],
        fft_channels: int,
        *,
        framings: Sequence[tuple[int, int]] | None = None,
        padding: str = "constant",
        floor: float = 1e-4,
        scores_are_features: bool = False,
    ) -> None:
        super().__init__()
        self.periods = tuple(periods)
        self.padding = padding
        self.floor = floor
        self.scores_are_features = scores_are_features
        framings = framings or [(size // 4, size) for size in fft_sizes]
        self.by_period = nn.ModuleList(_period_critic(period_channels) for _ in periods)
        self.powers = nn.ModuleList(
            PowerSpectrogram(size, *framing) for size, framing in zip(fft_sizes, framings, strict=True)
        )
        self.by_spectrogram = nn.ModuleList(_spectrogram_critic(fft_channels) for _ in fft_sizes)

    def forward(self, audio: Tensor) -> DiscriminatorOutput:
        """Return every discriminator's scores and feature maps for audio of shape (clips, samples)."""
        folded = [
            rearrange(F.pad(audio, (0, -audio.shape[1] % p), self.padding), "b (t p) -> b 1 t p", p=p)
            for p in self.periods
        ]
        spectra = [rearrange(soft_magnitude(power(audio), self.floor), "b f t -> b 1 t f") for power in self.powers]
        critics = [*self.by_period, *self.by_spectrogram]
        results = [critic(view) for critic, view in zip(critics, folded + spectra, strict=True)]
        scores = [score for score, _ in results]
        features = [feature for _, maps in results for feature in maps]
        return DiscriminatorOutput(scores, features + scores if self.scores_are_features else features)
