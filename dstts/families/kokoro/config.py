"""The `model` section of a Kokoro config. The sizes default to Kokoro-82M's."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, PositiveInt, model_validator

from dstts.api import styletts
from dstts.config.values import Probability, Section

LONGEST_FFT = 2048  # of the spectral losses
SIZES = ("tokens", "width", "layers", "style_width", "longest_duration", "mel", "bert", "decoder")


class Decoder(styletts.DecoderSettings):
    kind: Literal["istftnet"] = "istftnet"
    upsample_rates: styletts.Sizes = (10, 6)
    upsample_kernels: styletts.Sizes = (20, 12)


class Discriminators(styletts.DiscriminatorSettings):
    """Narrower than StyleTTS2's, since they start from nothing, on minutes of speech."""

    period_channels: styletts.Sizes = (16, 64, 128, 256)
    fft_channels: PositiveInt = 16


class Slm(styletts.SlmSettings):
    name: str = "facebook/wav2vec2-base-960h"


class Training(Section):
    """In a step, the generator makes this much of each clip: pieces from all over it, joined."""

    pieces: PositiveInt = 5
    piece_frames: Annotated[int, Field(ge=8)] = 16


class Settings(styletts.NetworkSettings):
    voice: str | None = None  # the base's voice that new speakers start from. None: the nearest in pitch
    dropout: Probability = 0.0
    decoder: Decoder = Decoder()
    discriminators: Discriminators = Discriminators()
    slm: Slm = Slm()
    training: Training = Training()

    @model_validator(mode="after")
    def _long_enough_for_the_losses(self) -> Self:
        samples = self.training.pieces * self.training.piece_frames * self.mel.hop
        longest = max(LONGEST_FFT, *(fft for fft, _, _ in self.discriminators.resolutions))
        if samples < longest:
            raise ValueError(f"training.pieces come to {samples} samples, and the losses need {longest}")
        return self

    def lasting(self) -> dict[str, Any]:
        """Only what the weights depend on."""
        return self.model_dump(mode="json", include=set(SIZES))


PRESETS = {"tiny": styletts.TINY_SIZES | {"training": {"pieces": 2, "piece_frames": 8}}}
