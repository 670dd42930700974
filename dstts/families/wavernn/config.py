"""Define the `model` section of a WaveRNN config. The defaults are those of fatchord/WaveRNN."""

import math
from typing import Annotated, Any, Literal, Self

from pydantic import Field, NegativeFloat, NonNegativeInt, PositiveInt, model_validator

from dstts.api import Section
from dstts.audio.mels import Scale, Span
from dstts.config.values import AbsolutePath
from dstts.families import fatchord, mel_models


class Decoding(Section):
    """Configure the length and overlap, in samples, of the pieces of a sentence that WaveRNN generates in parallel."""

    piece: NonNegativeInt = 11_000  # 0 generates the sentence in one piece.
    overlap: NonNegativeInt = 550


class Settings(mel_models.MelSettings):
    mels_from: AbsolutePath | None = None  # The vocoder trains on this Tacotron's teacher-forced mels.
    # This is larger than the Tacotrons' default because each clip contributes only a few frames.
    norm_clips: NonNegativeInt = 32
    depth_db: NegativeFloat = -100  # This level counts as silence.
    output: Literal["mixture", "mu_law", "linear"] = "mixture"
    bits: Annotated[int, Field(ge=2, le=16)] = 9  # This applies to the outputs `mu_law` and `linear`.
    rnn_width: PositiveInt = 512
    head_width: PositiveInt = 512
    resnet_width: PositiveInt = 128
    resnet_blocks: PositiveInt = 10
    feature_width: Annotated[int, Field(gt=0, multiple_of=4)] = 128  # The resnet's output is split among four layers.
    context: PositiveInt = 2  # The network sees this many frames on each side.
    # None splits the hop into three factors.
    upsampling: Annotated[tuple[PositiveInt, ...], Field(min_length=1)] | None = None
    crop_frames: PositiveInt = 5
    decoding: Decoding = Decoding()

    @model_validator(mode="after")
    def _reaches_the_hop(self) -> Self:
        if math.prod(self.factors) != self.mel.hop:
            raise ValueError(f"upsampling multiplies to {math.prod(self.factors)}, and mel.hop is {self.mel.hop}")
        return self

    @property
    def scale(self) -> Scale:
        return Scale.decibels(Span(reference=0, depth=self.depth_db, limit=1, symmetric=False))

    @property
    def needs_fp32(self) -> bool:
        """Return whether the model's audio samples are finer than bf16 can represent, which is 9 bits with the sign."""
        return self.output == "mixture" or self.bits > 9

    @property
    def factors(self) -> tuple[int, ...]:
        """Return the upsampling factors: the configured ones, or three roughly equal factors of the hop length."""
        if self.upsampling:
            return self.upsampling
        factors = [1, 1, 1]
        for prime in reversed(_prime_factors(self.mel.hop)):
            factors = sorted([factors[0] * prime, *factors[1:]])
        return tuple(factors)


def _prime_factors(number: int) -> list[int]:
    """Return the prime factors of a number in ascending order, with repetitions."""
    smallest = next((divisor for divisor in range(2, number + 1) if number % divisor == 0), None)
    return [smallest, *_prime_factors(number // smallest)] if smallest else []


_WIDTHS = ("rnn_width", "head_width", "resnet_width", "resnet_blocks", "feature_width")
SIZES = (*_WIDTHS, "output", "bits", "context", "upsampling")

_SMALL: dict[str, Any] = {"mel": mel_models.SMALL_MEL, "decoding": {"piece": 2000, "overlap": 200}}
PRESETS: dict[str, dict[str, Any]] = {
    "ljspeech": {"mel": fatchord.MEL},
    "small": _SMALL | dict(zip(_WIDTHS, (96, 96, 64, 3, 64), strict=True)) | {"crop_frames": 2, "output": "mu_law"},
    "tiny": _SMALL | dict(zip(_WIDTHS, (16, 16, 8, 1, 8), strict=True)) | {"crop_frames": 1},
}
