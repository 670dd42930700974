"""What is done to a recording before its mels are taken: trimming its silence, and setting its loudness."""

from typing import Annotated

import torch.nn.functional as F
from pydantic import Field, NegativeFloat, PositiveFloat
from torch import Tensor

from dstts.audio.mels import Mel
from dstts.config.values import Section

_MARGIN_SECONDS = 0.01  # Coqui cuts this off each end first, in case of a click.
_SILENCE = 1e-5


class Levelling(Section):
    trim_db: PositiveFloat | None = None  # The ends go where they are this much quieter than the loudest frame.
    peak: Annotated[float, Field(gt=0, le=1)] | None = None
    rms_db: NegativeFloat | None = None

    def apply(self, audio: Tensor, mel: Mel) -> Tensor:
        if self.trim_db:
            audio = trimmed(audio, self.trim_db, mel)
        if self.peak:
            audio = audio * self.peak / audio.abs().max().clamp(min=_SILENCE)
        if self.rms_db:
            audio = audio * 10 ** (self.rms_db / 20) / audio.square().mean().sqrt().clamp(min=_SILENCE)
        return audio


def trimmed(audio: Tensor, decibels: float, mel: Mel) -> Tensor:
    margin, half = int(_MARGIN_SECONDS * mel.sample_rate), mel.window // 2
    if len(audio) < 2 * margin + mel.fft:
        return audio
    audio = audio[margin : len(audio) - margin]
    power = F.pad(audio.square(), (half, half)).unfold(0, mel.window, mel.hop).mean(1).clamp(min=_SILENCE**2)
    heard = (power > power.max() * 10 ** (-decibels / 10)).nonzero()[:, 0].tolist()
    return audio[min(heard[0] * mel.hop, len(audio) - 1) : (heard[-1] + 1) * mel.hop]


def raised(audio: Tensor, lowest_peak: float) -> Tensor:
    return audio * (lowest_peak / audio.abs().max().clamp(min=_SILENCE)).clamp(min=1) if lowest_peak else audio
