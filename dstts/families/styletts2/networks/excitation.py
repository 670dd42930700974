"""What the decoder gets of the pitch: its harmonics as sine waves. Phases need fp32, so this runs outside an engine."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from dstts.families.styletts2.config import Networks

HARMONICS = 9  # the fundamental included
VOICED_ABOVE = 10  # Hz
_SINE_LEVEL = 0.1
_VOICED_NOISE, _UNVOICED_NOISE = 0.003, _SINE_LEVEL / 3


@dataclass(frozen=True)
class SourceNoise:
    """The original also draws starting phases and a second noise, but neither reaches its output."""

    hiss: Tensor  # (clips, samples, HARMONICS), standard normal

    @classmethod
    def draw(cls, settings: Networks, frames: int, generator: Sequence[torch.Generator]) -> "SourceNoise":
        """On the CPU, for this many mel frames, with one generator for each clip."""
        return cls(torch.stack([torch.randn(frames * settings.mel.hop, HARMONICS, generator=die) for die in generator]))


@torch.no_grad()
def excite(settings: Networks, pitch: Tensor, noise: SourceNoise) -> Tensor:
    """Pitch in Hz, (clips, frames), to (clips, frames * mel.hop, HARMONICS)."""
    hop, pitch = settings.mel.hop, pitch.float()
    with torch.autocast(pitch.device.type, enabled=False):
        multiples = torch.arange(1, HARMONICS + 1, device=pitch.device)[:, None]
        turns_per_sample = (pitch[:, None] * multiples / settings.mel.sample_rate) % 1
        # Phases reach tens of thousands, so another order of these factors would round to visibly other sines.
        phases = F.interpolate(turns_per_sample.cumsum(2) * math.tau * hop, scale_factor=hop, mode="linear")
    voiced = (pitch > VOICED_ABOVE).repeat_interleave(hop, dim=1)[..., None]
    hiss = noise.hiss.to(pitch.device, non_blocking=True) * torch.where(voiced, _VOICED_NOISE, _UNVOICED_NOISE)
    return hiss.add_(phases.sin_().mT * (voiced * _SINE_LEVEL))


def smoothed(curve: Tensor, width: int) -> Tensor:
    """The moving average of (clips, frames) over an odd width, with zeros beyond the ends. 0 leaves it as it is."""
    return F.avg_pool1d(F.pad(curve, (width // 2, width // 2)), width, stride=1) if width else curve
