"""Mels that one model makes and another turns into sound: how they are measured, and on what scale they are written."""

import math
from functools import cache
from typing import Annotated, Literal, Self

import torch
import torch.nn.functional as F
from pydantic import Field, NegativeFloat, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator
from torch import Tensor
from torchaudio.functional import preemphasis

from dstts.audio.spectra import PowerSpectrogram, mel_filters
from dstts.config.values import Probability, Section


class Mel(Section):
    """Magnitudes in Slaney's bands, as librosa makes them. A vocoder needs the very same as its acoustic model."""

    sample_rate: PositiveInt = 22050
    fft: PositiveInt = 1024
    window: PositiveInt = 1024
    hop: PositiveInt = 256
    bands: Annotated[int, Field(ge=11)] = 80  # SSIM's window needs that many.
    lowest: NonNegativeFloat = 0
    highest: PositiveFloat | None = 8000  # None: half the sample rate
    preemphasis: Probability = 0

    @model_validator(mode="after")
    def _possible(self) -> Self:
        if not self.hop < self.window <= self.fft:
            raise ValueError(f"hop < window <= fft must hold, and they are {self.hop}, {self.window} and {self.fft}")
        if not self.lowest < self.top <= self.sample_rate / 2:
            raise ValueError(f"the bands cannot reach from {self.lowest:g} to {self.top:g} Hz at {self.sample_rate} Hz")
        return self

    @property
    def top(self) -> float:
        return self.highest or self.sample_rate / 2

    def frames(self, samples: int) -> int:
        return 1 + max(samples, self.fft) // self.hop

    def differences(self, other: "Mel") -> list[str]:
        ours, theirs = (each.model_dump() | {"highest": each.top} for each in (self, other))
        return [f"{key} {value:g} against {theirs[key]:g}" for key, value in ours.items() if value != theirs[key]]

    def levels(self, audio: Tensor) -> Tensor:
        """(samples) -> (frames, bands), as natural logarithms."""
        audio = F.pad(preemphasis(audio, self.preemphasis), (0, max(0, self.fft - len(audio))))
        power = PowerSpectrogram(self.fft, self.hop, self.window)
        power.window = torch.hann_window(self.window, dtype=torch.float64)  # In fp32, quiet bands differ between CPUs.
        return (power(audio).sqrt().float().T @ filters(self)).clamp(min=1e-20).log()


@cache
def filters(mel: Mel) -> Tensor:
    """(bins, bands)"""
    return mel_filters(mel.sample_rate, mel.fft, mel.bands, mel.lowest, mel.top, "slaney", equal_area=True).T


class Span(Section):
    """The levels from `reference + depth` to `reference` become -limit (or 0) to limit."""

    reference: float = 20
    depth: NegativeFloat = -100
    limit: PositiveFloat = 4
    symmetric: bool = True
    clip: bool = True

    @property
    def bottom(self) -> float:
        return -self.limit if self.symmetric else 0.0

    def clipped(self, values: Tensor) -> Tensor:
        return values.clamp(self.bottom, self.limit) if self.clip else values


class Scale(Section):
    """A gain times a logarithm, and then perhaps a span, or a mean and a deviation for each band."""

    log: Literal["ln", "log10"] = "ln"
    gain: PositiveFloat = 1
    floor: PositiveFloat = 1e-8
    span: Span | None = None
    mean: tuple[float, ...] = ()
    deviation: tuple[PositiveFloat, ...] = ()

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        if len(self.mean) != len(self.deviation) or (self.mean and self.span):
            raise ValueError("give either a `span`, or equally many values for `mean` and `deviation`")
        return self

    @classmethod
    def decibels(cls, span: Span) -> Self:
        return cls(log="log10", gain=20, floor=1e-5, span=span)

    @property
    def _factor(self) -> float:
        return self.gain / (math.log(10) if self.log == "log10" else 1)

    def write(self, levels: Tensor) -> Tensor:
        """From natural logarithms (..., bands) to what a network sees."""
        values = self._factor * levels.clamp(min=math.log(self.floor))
        span = self.span
        if span:
            return span.clipped(span.limit + (span.reference - values) / span.depth * (span.limit - span.bottom))
        return (values - values.new_tensor(self.mean)) / values.new_tensor(self.deviation) if self.mean else values

    def read(self, values: Tensor) -> Tensor:
        """The reverse."""
        span = self.span
        if span:
            values = span.reference - (span.clipped(values) - span.limit) * span.depth / (span.limit - span.bottom)
        elif self.mean:
            values = values * values.new_tensor(self.deviation) + values.new_tensor(self.mean)
        return values / self._factor
