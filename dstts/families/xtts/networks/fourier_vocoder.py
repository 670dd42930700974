"""A vocoder that predicts a spectrogram, as Vocos does. At a small size it is far clearer and faster than HiFi-GAN."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dstts.families.xtts.config import Settings

OVERLAP = 4  # frames that cover each sample
LOUDEST = 5.0  # the largest log magnitude


class ConvNextBlock(nn.Module):
    def __init__(self, width: int, kernel: int) -> None:
        super().__init__()
        self.mix = nn.Conv1d(width, width, kernel, padding=kernel // 2, groups=width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 3 * width), nn.GELU(), nn.Linear(3 * width, width)
        )

    def forward(self, x: Tensor) -> Tensor:
        """(clips, frames, width)"""
        return x + self.mlp(self.mix(x.mT).mT)


class FourierVocoder(nn.Module):
    def __init__(self, model: Settings) -> None:
        super().__init__()
        size, self.hop = model.vocoder, model.vocoder.hop
        self.conv_pre = nn.Conv1d(model.gpt.width, size.channels, 7, padding=3)
        self.cond_layer = nn.Linear(model.speaker_encoder.vector_width, size.channels)
        self.body = nn.Sequential(*(ConvNextBlock(size.channels, kernel) for kernel in size.block_kernels))
        self.head = nn.Sequential(nn.LayerNorm(size.channels), nn.Linear(size.channels, OVERLAP * self.hop + 2))

    def forward(self, frames: Tensor, speaker: Tensor) -> Tensor:
        """(clips, width, frames) and (clips, speaker width) -> (clips, samples)"""
        x = self.conv_pre(frames).mT + self.cond_layer(speaker)[:, None]
        log_magnitude, phase = self.head(self.body(x)).float().chunk(2, dim=2)
        pieces = torch.fft.irfft(torch.polar(log_magnitude.clamp(max=LOUDEST).exp(), phase))
        hops = (pieces * torch.hann_window(pieces.shape[2], device=pieces.device)).chunk(OVERLAP, dim=2)
        added = torch.stack([F.pad(hop, (0, 0, at, OVERLAP - 1 - at)) for at, hop in enumerate(hops)]).sum(dim=0)
        start = (OVERLAP - 1) * self.hop // 2  # so that each piece is centred on its frame
        return added.flatten(1)[:, start : start + frames.shape[2] * self.hop].tanh()

    def blocks(self) -> list[nn.Module]:
        return list(self.body)
