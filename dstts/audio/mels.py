"""Mels that one model makes and another turns into sound: their measure and scale, levelling, and Griffin-Lim."""

import math
from functools import cache
from typing import Annotated, Literal, Self

import torch
import torch.nn.functional as F
from pydantic import Field, NegativeFloat, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator
from torch import Tensor
from torchaudio.functional import griffinlim, lfilter, preemphasis

from dstts.audio.spectra import PowerSpectrogram, mel_filters
from dstts.config.values import Probability, Section

_MARGIN_SECONDS = 0.01  # Coqui cuts this off each end first, in case of a click.
_SILENCE = 1e-5
_LOUDEST = 10.0  # a level that no recording reaches. An untrained model's would overflow.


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
    margin = int(_MARGIN_SECONDS * mel.sample_rate)
    half = mel.window // 2
    if len(audio) < 2 * margin + mel.fft:
        return audio
    audio = audio[margin : len(audio) - margin]
    power = F.pad(audio.square(), (half, half)).unfold(0, mel.window, mel.hop).mean(1).clamp(min=_SILENCE**2)
    heard = (power > power.max() * 10 ** (-decibels / 10)).nonzero()[:, 0].tolist()
    return audio[min(heard[0] * mel.hop, len(audio) - 1) : (heard[-1] + 1) * mel.hop]


def raised(audio: Tensor, lowest_peak: float) -> Tensor:
    return audio * (lowest_peak / audio.abs().max().clamp(min=_SILENCE)).clamp(min=1) if lowest_peak else audio


class GriffinLim:
    def __init__(self, mel: Mel, iterations: int, sharpening: float) -> None:
        """The magnitudes are raised to the power `sharpening`, which hides the hiss between the harmonics."""
        self.mel = mel
        self._iterations = iterations
        self._sharpening = sharpening
        self._to_bins = torch.linalg.pinv(filters(mel))

    def __call__(self, levels: Tensor, temperature: float | None, generator: torch.Generator) -> Tensor:
        """It runs on the CPU, and starts from the same phases every time."""
        mel = self.mel
        frames = len(levels)
        plain = (levels.cpu().clamp(max=_LOUDEST).exp() @ self._to_bins).clamp(min=1e-10).T
        sharp = plain**self._sharpening
        sharp = F.pad(sharp * plain.norm() / sharp.norm().clamp(min=1e-20), (0, mel.fft // mel.hop + 1))
        window = torch.hann_window(mel.window)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            audio = griffinlim(sharp, window, mel.fft, mel.hop, mel.window, 1, self._iterations, 0.99, None, True)
        if mel.preemphasis:
            audio = lfilter(audio, torch.tensor([1, -mel.preemphasis]), torch.tensor([1.0, 0]), clamp=False)
        return audio[: frames * mel.hop] / audio.abs().max().clamp(min=1)
