"""The `model` section of a WaveRNN config. The defaults are those of fatchord/WaveRNN."""

import math
from typing import Annotated, Any, Literal, Self

from pydantic import Field, NegativeFloat, NonNegativeInt, PositiveInt, model_validator

from dstts.audio.mels import Scale, Span
from dstts.config.values import Place, Section
from dstts.families.fatchord import MEL
from dstts.families.mel_models import SMALL_MEL, MelSettings


class Decoding(Section):
    """A sentence is cut into pieces that are generated side by side. Both are in samples."""

    piece: NonNegativeInt = 11_000  # 0: in one piece
    overlap: NonNegativeInt = 550


class Settings(MelSettings):
    mels_from: Place | None = None  # a Tacotron, whose teacher-forced mels it trains on
    norm_clips: NonNegativeInt = 32  # A clip gives only a few frames.
    depth_db: NegativeFloat = -100  # the level that counts as silence
    output: Literal["mixture", "mu_law", "linear"] = "mixture"
    bits: Annotated[int, Field(ge=2, le=16)] = 9  # of mu_law and linear
    rnn_width: PositiveInt = 512
    head_width: PositiveInt = 512
    resnet_width: PositiveInt = 128
    resnet_blocks: PositiveInt = 10
    feature_width: Annotated[int, Field(gt=0, multiple_of=4)] = 128  # what the resnet tells the four layers
    context: PositiveInt = 2  # frames on each side
    upsampling: Annotated[tuple[PositiveInt, ...], Field(min_length=1)] | None = None  # None: three factors of the hop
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
        """The samples that it reads, and a mixture's means, are finer than bf16, which has 9 bits with its sign."""
        return self.output == "mixture" or self.bits > 9

    @property
    def factors(self) -> tuple[int, ...]:
        if self.upsampling:
            return self.upsampling
        factors = [1, 1, 1]
        rest = self.mel.hop
        while rest > 1:
            prime = next(each for each in range(rest, 1, -1) if rest % each == 0 and _is_prime(each))
            factors = sorted([factors[0] * prime, *factors[1:]])
            rest = rest // prime
        return tuple(factors)


def _is_prime(number: int) -> bool:
    return all(number % divisor for divisor in range(2, math.isqrt(number) + 1))


_WIDTHS = ("rnn_width", "head_width", "resnet_width", "resnet_blocks", "feature_width")
SIZES = (*_WIDTHS, "output", "bits", "context", "upsampling")

_SMALL: dict[str, Any] = {"mel": SMALL_MEL, "decoding": {"piece": 2000, "overlap": 200}}
PRESETS: dict[str, dict[str, Any]] = {
    "ljspeech": {"mel": MEL},
    "small": _SMALL | dict(zip(_WIDTHS, (96, 96, 64, 3, 64), strict=True)) | {"crop_frames": 2, "output": "mu_law"},
    "tiny": _SMALL | dict(zip(_WIDTHS, (16, 16, 8, 1, 8), strict=True)) | {"crop_frames": 1},
}
