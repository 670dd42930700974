"""Define the mel spectrograms that acoustic models and vocoders exchange, their scaling, and Griffin-Lim."""

import math
from functools import cache
from typing import Annotated, Literal, Self

import torch
import torch.nn.functional as F
from pydantic import Field, NegativeFloat, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator
from torch import Tensor
from torchaudio.functional import lfilter, preemphasis

from dstts.audio.griffin_lim import griffin_lim
from dstts.audio.spectra import PowerSpectrogram, mel_filters
from dstts.config.values import Probability, Section

_MARGIN_SECONDS = 0.01  # Coqui cuts this off each end first, in case of a click.
_SILENCE = 1e-5
_MAX_LOG_MEL = 10.0  # No recording reaches this, and an untrained model's larger values would overflow.


class Mel(Section):
    """Configure a mel spectrogram of magnitudes with Slaney's filters, as librosa computes it.

    A vocoder needs exactly the same settings as its acoustic model.
    """

    sample_rate: PositiveInt = 22050
    fft: PositiveInt = 1024
    window: PositiveInt = 1024
    hop: PositiveInt = 256
    bands: Annotated[int, Field(ge=11)] = 80  # SSIM's window needs that many.
    lowest: NonNegativeFloat = 0
    highest: PositiveFloat | None = 8000  # None: half the sample rate
    preemphasis: Probability = 0

    @model_validator(mode="after")
    def _check_sizes(self) -> Self:
        if not self.hop < self.window <= self.fft:
            raise ValueError(f"hop < window <= fft must hold, and they are {self.hop}, {self.window} and {self.fft}")
        if not self.lowest < self.top <= self.sample_rate / 2:
            raise ValueError(f"the bands cannot reach from {self.lowest:g} to {self.top:g} Hz at {self.sample_rate} Hz")
        return self

    @property
    def top(self) -> float:
        """Return the upper frequency limit of the mel bands, in Hz."""
        return self.highest or self.sample_rate / 2

    def frames(self, samples: int) -> int:
        """Return the number of spectrogram frames for audio of this many samples."""
        return 1 + max(samples, self.fft) // self.hop

    def differences(self, other: "Mel") -> list[str]:
        """Describe each setting in which this mel configuration differs from `other`."""
        first, second = (mel.model_dump() | {"highest": mel.top} for mel in (self, other))
        return [f"{key} {value:g} against {second[key]:g}" for key, value in first.items() if value != second[key]]

    def levels(self, audio: Tensor) -> Tensor:
        """Return the natural-log mel spectrogram of mono audio, with the shape (frames, bands)."""
        audio = F.pad(preemphasis(audio, self.preemphasis), (0, max(0, self.fft - len(audio))))
        power = PowerSpectrogram(self.fft, self.hop, self.window)
        power.window = torch.hann_window(self.window, dtype=torch.float64)  # In fp32, quiet bands differ between CPUs.
        return (power(audio).sqrt().float().T @ filters(self)).clamp(min=1e-20).log()


@cache
def filters(mel: Mel) -> Tensor:
    """Return the mel filter bank for these settings, with the shape (bins, bands)."""
    return mel_filters(mel.sample_rate, mel.fft, mel.bands, mel.lowest, mel.top, "slaney", equal_area=True).T


class Span(Section):
    """Configure a linear map of log-mel values onto the range that a network works with.

    The values from `reference + depth` to `reference` map onto -limit to limit, or 0 to limit unless `symmetric`.
    """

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
    """Configure how log-mel spectrograms are normalised for a network.

    The logarithm is multiplied by `gain`. It may then be mapped onto a `span`, or be standardised with a mean and a
    standard deviation for each band.
    """

    log: Literal["ln", "log10"] = "ln"
    gain: PositiveFloat = 1
    floor: PositiveFloat = 1e-8
    span: Span | None = None
    mean: tuple[float, ...] = ()
    deviation: tuple[PositiveFloat, ...] = ()

    @model_validator(mode="after")
    def _check_normalisation(self) -> Self:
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
        """Normalise a natural-log mel spectrogram of the shape (..., bands) into the values that the network sees."""
        values = self._factor * levels.clamp(min=math.log(self.floor))
        if span := self.span:
            return span.clipped(span.limit + (span.reference - values) / span.depth * (span.limit - span.bottom))
        if self.mean:
            return (values - values.new_tensor(self.mean)) / values.new_tensor(self.deviation)
        return values

    def read(self, values: Tensor) -> Tensor:
        """Convert a network's normalised mel values back to a natural-log mel spectrogram."""
        if span := self.span:
            values = span.reference - (span.clipped(values) - span.limit) * span.depth / (span.limit - span.bottom)
        elif self.mean:
            values = values * values.new_tensor(self.deviation) + values.new_tensor(self.mean)
        return values / self._factor


class Levelling(Section):
    """Configure how a clip's silent ends are trimmed and how its peak or RMS level is normalised."""

    trim_db: PositiveFloat | None = None  # Ends that are this much quieter than the loudest frame are trimmed.
    peak: Annotated[float, Field(gt=0, le=1)] | None = None
    rms_db: NegativeFloat | None = None

    def apply(self, audio: Tensor, mel: Mel) -> Tensor:
        if self.trim_db:
            audio = trim_silence(audio, self.trim_db, mel)
        if self.peak:
            audio = audio * self.peak / audio.abs().max().clamp(min=_SILENCE)
        if self.rms_db:
            audio = audio * 10 ** (self.rms_db / 20) / audio.square().mean().sqrt().clamp(min=_SILENCE)
        return audio


def trim_silence(audio: Tensor, decibels: float, mel: Mel) -> Tensor:
    """Trim the audio's start and end where they are more than `decibels` quieter than its loudest frame."""
    margin = int(_MARGIN_SECONDS * mel.sample_rate)
    if len(audio) < 2 * margin + mel.fft:
        return audio
    audio = audio[margin : len(audio) - margin]
    power = (
        F.pad(audio.square(), (mel.window // 2, mel.window // 2))
        .unfold(0, mel.window, mel.hop)
        .mean(1)
        .clamp(min=_SILENCE**2)
    )
    audible = (power > power.max() * 10 ** (-decibels / 10)).nonzero()[:, 0].tolist()
    return audio[min(audible[0] * mel.hop, len(audio) - 1) : (audible[-1] + 1) * mel.hop]


def raise_peak(audio: Tensor, lowest_peak: float) -> Tensor:
    """Amplify quiet audio so that its peak is at least `lowest_peak`, and leave louder audio unchanged."""
    return audio * (lowest_peak / audio.abs().max().clamp(min=_SILENCE)).clamp(min=1) if lowest_peak else audio


class GriffinLim:
    """Turn mel spectrograms into audio with the Griffin-Lim algorithm, which needs no trained vocoder.

    The magnitudes are raised to the power `sharpening`, which hides the hiss between the harmonics.
    """

    def __init__(self, mel: Mel, iterations: int, sharpening: float) -> None:
        self.mel = mel
        self._iterations = iterations
        self._sharpening = sharpening
        self._to_bins = torch.linalg.pinv(filters(mel))

    def __call__(self, levels: Tensor, temperature: float | None, generator: torch.Generator) -> Tensor:
        """Return the audio for a log-mel spectrogram, computed on the CPU from the same initial phases every time."""
        mel = self.mel
        magnitudes = (levels.cpu().clamp(max=_MAX_LOG_MEL).exp() @ self._to_bins).clamp(min=1e-10).T
        sharp = magnitudes**self._sharpening
        sharp = F.pad(sharp * magnitudes.norm() / sharp.norm().clamp(min=1e-20), (0, mel.fft // mel.hop + 1))
        margin = mel.fft - mel.window
        window = F.pad(torch.hann_window(mel.window), (margin // 2, margin - margin // 2))
        audio = griffin_lim(sharp.T, window, mel.hop, self._iterations, torch.Generator().manual_seed(0))
        if mel.preemphasis:
            audio = lfilter(audio, torch.tensor([1, -mel.preemphasis]), torch.tensor([1.0, 0]), clamp=False)
        return audio[: len(levels) * mel.hop] / audio.abs().max().clamp(min=1)
