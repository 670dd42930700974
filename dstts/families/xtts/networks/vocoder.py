"""Define XTTS's vocoders, which turn the GPT's latents and a speaker embedding into audio."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.parametrizations import weight_norm

from dstts.api.generation import receptive_field
from dstts.api.nn import Conv1d, ConvTranspose1d
from dstts.families.xtts.config import Settings

SLOPE = 0.1
OVERLAP = 4  # This many of the Fourier vocoder's frames cover each sample.
MAX_LOG_MAGNITUDE = 5.0


def to_vocoder_rate(latents: Tensor, model: Settings) -> Tensor:
    """Upsample the GPT's latents, (codes, width), to the vocoder's frame rate, (width, frames).

    This takes the two interpolation steps that the published weights were trained with. A code does not last a whole
    number of frames, so crop only after upsampling.
    """
    frames = latents.T[None]
    for factor in (model.samples_per_code / model.vocoder.hop, model.vocoder.sample_rate / model.mel.sample_rate):
        if factor != 1:
            frames = F.interpolate(frames, scale_factor=factor, mode="linear")
    return frames[0]


def _leaky_relu(x: Tensor) -> Tensor:
    return F.leaky_relu(x, SLOPE)


class ResidualStack(nn.Module):
    def __init__(self, width: int, kernel: int, dilations: Sequence[int]) -> None:
        super().__init__()

        def conv(dilation: int) -> nn.Module:
            return weight_norm(Conv1d(width, width, kernel, dilation=dilation, padding=dilation * (kernel // 2)))

        self.convs1 = nn.ModuleList(map(conv, dilations))
        self.convs2 = nn.ModuleList(conv(1) for _ in dilations)

    def forward(self, x: Tensor) -> Tensor:
        for dilated, plain in zip(self.convs1, self.convs2, strict=True):
            x = plain(dilated(x, _leaky_relu), _leaky_relu, residual=x)
        return x


class HifiGan(nn.Module):
    def __init__(self, model: Settings) -> None:
        super().__init__()
        size = model.vocoder
        speaker_width = model.speaker_encoder.vector_width
        self.stacks_per_rate = len(size.block_kernels)
        self.conv_pre = Conv1d(model.gpt.width, size.channels, 7, padding=3)
        self.cond_layer = nn.Conv1d(speaker_width, size.channels, 1)
        self.ups = nn.ModuleList()
        self.conds = nn.ModuleList()
        self.resblocks = nn.ModuleList()
        width = size.channels
        for rate, kernel in zip(size.upsample_rates, size.upsample_kernels, strict=True):
            self.ups.append(weight_norm(ConvTranspose1d(width, width // 2, kernel, rate, (kernel - rate) // 2)))
            width //= 2
            self.conds.append(nn.Conv1d(speaker_width, width, 1))
            self.resblocks.extend(ResidualStack(width, each, size.block_dilations) for each in size.block_kernels)
        self.conv_post = Conv1d(width, 1, 7, padding=3, bias=False)

    def forward(self, frames: Tensor, speaker: Tensor) -> Tensor:
        """Generate audio, (clips, samples), from latents of shape (clips, width, frames) and speaker embeddings."""
        speaker = speaker[..., None]
        x = self.conv_pre(frames) + self.cond_layer(speaker)
        stacks = iter(self.resblocks)
        for upsample, condition in zip(self.ups, self.conds, strict=True):
            x = upsample(_leaky_relu(x)) + condition(speaker)
            outputs = [next(stacks)(x) for _ in range(self.stacks_per_rate)]
            x = outputs[0] if len(outputs) == 1 else sum(outputs[1:], outputs[0]) / len(outputs)
        # This last slope is torch's default, not SLOPE, in the published model.
        return torch.tanh(self.conv_post(F.leaky_relu(x)).float())[:, 0]

    def blocks(self) -> list[nn.Module]:
        return list(self.resblocks)

    def context(self) -> int:
        """Return how many frames on each side a frame's audio depends on."""
        widest = max(self.resblocks, key=receptive_field)  # Every rate has the same kernels and dilations.
        stages = (layer for upsample in self.ups for layer in (upsample, widest))
        return math.ceil(receptive_field(self.conv_pre, *stages, self.conv_post) / 2)


class ConvNextBlock(nn.Module):
    def __init__(self, width: int, kernel: int) -> None:
        super().__init__()
        self.mix = nn.Conv1d(width, width, kernel, padding=kernel // 2, groups=width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 3 * width), nn.GELU(), nn.Linear(3 * width, width)
        )

    def forward(self, x: Tensor) -> Tensor:
        return x + self.mlp(self.mix(x.mT).mT)


class FourierVocoder(nn.Module):
    """Generate audio by predicting a spectrogram and inverting it, as Vocos does.

    At a small size, this is far clearer and faster than HiFi-GAN.
    """

    def __init__(self, model: Settings) -> None:
        super().__init__()
        size = model.vocoder
        self.hop = size.hop
        self.conv_pre = nn.Conv1d(model.gpt.width, size.channels, 7, padding=3)
        self.cond_layer = nn.Linear(model.speaker_encoder.vector_width, size.channels)
        self.body = nn.Sequential(*(ConvNextBlock(size.channels, kernel) for kernel in size.block_kernels))
        self.head = nn.Sequential(nn.LayerNorm(size.channels), nn.Linear(size.channels, OVERLAP * self.hop + 2))

    def forward(self, frames: Tensor, speaker: Tensor) -> Tensor:
        """Generate audio, (clips, samples), from latents of shape (clips, width, frames) and speaker embeddings."""
        x = self.conv_pre(frames).mT + self.cond_layer(speaker)[:, None]
        log_magnitude, phase = self.head(self.body(x)).float().chunk(2, dim=2)
        pieces = torch.fft.irfft(torch.polar(log_magnitude.clamp(max=MAX_LOG_MAGNITUDE).exp(), phase))
        hops = (pieces * torch.hann_window(pieces.shape[2], device=pieces.device)).chunk(OVERLAP, dim=2)
        added = torch.stack([F.pad(hop, (0, 0, at, OVERLAP - 1 - at)) for at, hop in enumerate(hops)]).sum(dim=0)
        start = (OVERLAP - 1) * self.hop // 2  # This centres each window on its frame.
        return added.flatten(1)[:, start : start + frames.shape[2] * self.hop].tanh()

    def blocks(self) -> list[nn.Module]:
        return list(self.body)

    def context(self) -> int:
        """Return how many frames on each side a frame's audio depends on."""
        return math.ceil((receptive_field(self.conv_pre, self.body) + OVERLAP) / 2)
