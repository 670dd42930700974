"""The part of the `model` section that both Tacotrons have."""

from typing import TYPE_CHECKING, Self

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from dstts.audio.mels import Scale
from dstts.config.schema import PhaseConfig
from dstts.config.values import Probability, Section
from dstts.families.mel_models import NetworkSettings
from dstts.families.tacotron.text import Text


class Decoding(Section):
    longest_seconds: PositiveFloat = 30  # of one sentence
    griffin_lim_iterations: PositiveInt = 60
    sharpening: float = Field(1.5, ge=1, le=5)


class Settings(NetworkSettings):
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
    def _room(self) -> Self:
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


class Phase(PhaseConfig):
    reduction: PositiveInt | None = None  # frames that the decoder makes in one step
