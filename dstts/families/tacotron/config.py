"""Define the `model` keys that both Tacotrons share, and those of Tacotron 1 with fatchord/WaveRNN's defaults."""

from typing import TYPE_CHECKING, Any, Self

from pydantic import Field, NegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from dstts.api import PhaseConfig, Probability, Section
from dstts.audio.mels import Scale, Span
from dstts.families import fatchord, mel_models
from dstts.families.tacotron.text import Text

LIMIT = 4.0  # Tacotron's mel values lie between -LIMIT and LIMIT.


class TacotronPhase(PhaseConfig):
    reduction: PositiveInt | None = None  # The decoder generates this many frames per step.


class Decoding(Section):
    longest_seconds: PositiveFloat = 30  # This limits the audio of one sentence.
    griffin_lim_iterations: PositiveInt = 60
    sharpening: float = Field(1.5, ge=1, le=5)


class SharedSettings(mel_models.MelSettings):
    text: Text = Text()
    decoding: Decoding = Decoding()
    max_reduction: PositiveInt = 6  # The decoder's last layer has outputs for this many frames.
    reduction: PositiveInt | None = None  # This applies to phases that set none. None means `max_reduction`.
    recurrent_dropout: Probability | None = None  # None means a fifth of `dropout`.
    longest_clip: PositiveFloat = 30  # This is in seconds.

    if TYPE_CHECKING:

        @property
        def scale(self) -> Scale: ...

        @property
        def max_dropout_width(self) -> int:
            """Return the width of the widest layer that uses dropout, or an upper bound on it."""

    @model_validator(mode="after")
    def _reduction_fits(self) -> Self:
        if self.default_reduction > self.max_reduction:
            raise ValueError(f"reduction {self.reduction} is more than max_reduction, {self.max_reduction}")
        return self

    @property
    def default_reduction(self) -> int:
        return self.reduction or self.max_reduction

    @property
    def state_dropout(self) -> float:
        return self.dropout / 5 if self.recurrent_dropout is None else self.recurrent_dropout

    def steps(self, frames: int, reduction: int) -> int:
        """Return the number of decoder steps for a recording with this many mel frames."""
        return -(-frames // reduction)

    @property
    def silence(self) -> float:
        """Return the mel value that pads a recording up to the end of its last decoder step."""
        return 0.0


class Settings(SharedSettings):
    depth_db: NegativeFloat = -100  # This level counts as silence.
    max_reduction: PositiveInt = 20
    embedding_width: PositiveInt = 256
    encoder_width: PositiveInt = 128  # The prenets and the attention have twice that.
    decoder_width: PositiveInt = 512
    postnet_width: PositiveInt = 128
    projection_width: PositiveInt = 256  # This is the width of the postnet's projection.
    location_filters: PositiveInt = 32
    encoder_kernels: PositiveInt = 16
    postnet_kernels: PositiveInt = 8
    highways: PositiveInt = 4
    stop_level: float = -3.4  # Generation stops at the first step whose frames are all below this.
    # The model learns to stop from this many silent steps after each recording. Upstream gets them from batch padding.
    silent_steps: NonNegativeInt = 3

    @property
    def scale(self) -> Scale:
        return Scale.decibels(Span(reference=0, depth=self.depth_db, limit=LIMIT))

    @property
    def max_dropout_width(self) -> int:
        return 2 * max(self.encoder_width, self.decoder_width)

    @property
    def silence(self) -> float:
        return -LIMIT

    def steps(self, frames: int, reduction: int) -> int:
        return frames // reduction + 1 + self.silent_steps


_SHAPES = (
    *("embedding_width", "encoder_width", "decoder_width", "postnet_width", "projection_width", "location_filters"),
    *("encoder_kernels", "postnet_kernels", "highways"),
)
SIZES = (*_SHAPES, "max_reduction")

_SMALL: dict[str, Any] = {"mel": mel_models.SMALL_MEL, "max_reduction": 7, "reduction": 5}
PRESETS: dict[str, dict[str, Any]] = {
    "ljspeech": {"mel": fatchord.MEL, "reduction": 2, "longest_clip": 15.6},
    "small": _SMALL | dict(zip(_SHAPES, (32, 48, 96, 32, 32, 8, 4, 3, 2), strict=True)) | {"dropout": 0.3},
    "tiny": _SMALL | dict(zip(_SHAPES, (8, 6, 16, 8, 8, 4, 3, 2, 1), strict=True)),
}
