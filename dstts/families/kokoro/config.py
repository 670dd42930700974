"""The `model` section of a Kokoro config. The sizes default to Kokoro-82M's."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, PositiveInt, model_validator

from dstts.config.values import Probability, Section
from dstts.families.styletts2 import config as styletts2

LONGEST_FFT = 2048  # of the spectral losses
SIZES = ("tokens", "width", "layers", "style_width", "longest_duration", "mel", "bert", "decoder")


class Decoder(styletts2.Decoder):
    kind: Literal["istftnet"] = "istftnet"
    upsample_rates: styletts2.Sizes = (10, 6)
    upsample_kernels: styletts2.Sizes = (20, 12)


class Discriminators(styletts2.Discriminators):
    """Narrower than StyleTTS2's, since they start from nothing, on minutes of speech."""

    period_channels: styletts2.Sizes = (16, 64, 128, 256)
    fft_channels: PositiveInt = 16


class Slm(styletts2.Slm):
    name: str = "facebook/wav2vec2-base-960h"


class Training(Section):
    """In a step, the generator makes this much of each clip: pieces from all over it, joined."""

    pieces: PositiveInt = 5
    piece_frames: Annotated[int, Field(ge=8)] = 16


class Settings(styletts2.Networks):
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


_TINY = styletts2.PRESETS["tiny"]
PRESETS = {
    "tiny": {key: _TINY[key] for key in (*SIZES, "discriminators", "slm") if key in _TINY and key != "mel"}
    | {
        "decoder": _TINY["decoder"] | {"upsample_rates": [10, 6], "upsample_kernels": [20, 12]},
        "training": {"pieces": 2, "piece_frames": 8},
    }
}
