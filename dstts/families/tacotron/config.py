"""The keys that both Tacotrons have, and those of the original one, whose defaults are fatchord/WaveRNN's."""

from typing import TYPE_CHECKING, Any, Self

from pydantic import Field, NegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from dstts.audio.mels import Scale, Span
from dstts.config.schema import Config, PhaseConfig
from dstts.config.values import Probability, Section
from dstts.families.fatchord import MEL
from dstts.families.mel_models import SMALL_MEL, MelSettings
from dstts.families.tacotron.text import Text

LIMIT = 4.0  # of the original's mels, either way


class TacotronPhase(PhaseConfig):
    reduction: PositiveInt | None = None  # frames that the decoder makes in one step


def reductions(config: Config) -> list[int | None]:
    """Of each phase."""
    phases = (phase.model_dump(include={"name", "reduction"}) for phase in config.phase_list)
    return [TacotronPhase.model_validate(phase).reduction for phase in phases]


class Decoding(Section):
    longest_seconds: PositiveFloat = 30  # of one sentence
    griffin_lim_iterations: PositiveInt = 60
    sharpening: float = Field(1.5, ge=1, le=5)


class SharedSettings(MelSettings):
    text: Text = Text()
    decoding: Decoding = Decoding()
    max_reduction: PositiveInt = 6  # the frames that the decoder's last layer has room for
    reduction: PositiveInt | None = None  # of a phase that names none. None: `max_reduction`
    recurrent_dropout: Probability | None = None  # None: a fifth of `dropout`
    longest_clip: PositiveFloat = 30  # seconds

    if TYPE_CHECKING:

        @property
        def scale(self) -> Scale: ...

        @property
        def widest(self) -> int:
            """No layer with dropout is wider."""

    @model_validator(mode="after")
    def _reduction_fits(self) -> Self:
        if self.usual_reduction > self.max_reduction:
            raise ValueError(f"reduction {self.reduction} is more than max_reduction, {self.max_reduction}")
        return self

    @property
    def usual_reduction(self) -> int:
        return self.reduction or self.max_reduction

    @property
    def state_dropout(self) -> float:
        return self.dropout / 5 if self.recurrent_dropout is None else self.recurrent_dropout

    @property
    def speaker_embedding_width(self) -> int:
        """0: it has one voice, whoever speaks in the data."""
        return 0

    def steps(self, frames: int, reduction: int) -> int:
        """How many the decoder takes for a recording."""
        return -(-frames // reduction)

    @property
    def silence(self) -> float:
        """What follows a recording, up to the end of its last step."""
        return 0.0


class Settings(SharedSettings):
    depth_db: NegativeFloat = -100  # the level that counts as silence
    max_reduction: PositiveInt = 20
    embedding_width: PositiveInt = 256
    encoder_width: PositiveInt = 128  # The prenets and the attention have twice that.
    decoder_width: PositiveInt = 512
    postnet_width: PositiveInt = 128
    projection_width: PositiveInt = 256  # in the postnet
    location_filters: PositiveInt = 32
    encoder_kernels: PositiveInt = 16
    postnet_kernels: PositiveInt = 8
    highways: PositiveInt = 4
    stop_level: float = -3.4  # It stops at the first step that is all below this.
    # It learns to stop from the silence after a recording. The original gets that from its batches' padding.
    silent_steps: NonNegativeInt = 3

    @property
    def scale(self) -> Scale:
        return Scale.decibels(Span(reference=0, depth=self.depth_db, limit=LIMIT))

    @property
    def widest(self) -> int:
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

_SMALL: dict[str, Any] = {"mel": SMALL_MEL, "max_reduction": 7, "reduction": 5}
PRESETS: dict[str, dict[str, Any]] = {
    "ljspeech": {"mel": MEL, "reduction": 2, "longest_clip": 15.6},
    "small": _SMALL | dict(zip(_SHAPES, (32, 48, 96, 32, 32, 8, 4, 3, 2), strict=True)) | {"dropout": 0.3},
    "tiny": _SMALL | dict(zip(_SHAPES, (8, 6, 16, 8, 8, 4, 3, 2, 1), strict=True)),
}
