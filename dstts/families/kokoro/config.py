"""Define the `model` section of a Kokoro config. The default sizes are those of Kokoro-82M."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, PositiveInt, model_validator

from dstts.api import Probability, Section, styletts

MAX_FFT = 2048  # This is the largest FFT size in the spectral losses.
SIZES = ("tokens", "width", "layers", "style_width", "longest_duration", "mel", "bert", "decoder")


class Decoder(styletts.DecoderSettings):
    kind: Literal["istftnet"] = "istftnet"
    upsample_rates: styletts.Sizes = (10, 6)
    upsample_kernels: styletts.Sizes = (20, 12)


class Discriminators(styletts.DiscriminatorSettings):
    """Set the sizes of Kokoro's discriminators, which are narrower than StyleTTS2's.

    They are trained from scratch, on only minutes of speech.
    """

    period_channels: styletts.Sizes = (16, 64, 128, 256)
    fft_channels: PositiveInt = 16


class Slm(styletts.SlmSettings):
    name: str = "facebook/wav2vec2-base-960h"


class Training(Section):
    """Set how many pieces of each clip the waveform generator is trained on in one step, and how long a piece is."""

    pieces: PositiveInt = 5
    piece_frames: Annotated[int, Field(ge=8)] = 16


class Settings(styletts.NetworkSettings):
    voice: str | None = None  # New speakers start from this voice of the base, by default the nearest one in pitch.
    dropout: Probability = 0.0
    decoder: Decoder = Decoder()
    discriminators: Discriminators = Discriminators()
    slm: Slm = Slm()
    training: Training = Training()

    @model_validator(mode="after")
    def _long_enough_for_the_losses(self) -> Self:
        samples = self.training.pieces * self.training.piece_frames * self.mel.hop
        longest = max(MAX_FFT, *(fft for fft, _, _ in self.discriminators.resolutions))
        if samples < longest:
            raise ValueError(f"training.pieces come to {samples} samples, and the losses need {longest}")
        return self

    def lasting(self) -> dict[str, Any]:
        """Return only the settings that determine the networks' sizes, which an export passes on to later runs."""
        return self.model_dump(mode="json", include=set(SIZES))


PRESETS = {"tiny": styletts.TINY_SIZES | {"training": {"pieces": 2, "piece_frames": 8}}}
