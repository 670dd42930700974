"""The `model` section of a Tacotron config. The defaults are those of fatchord/WaveRNN."""

from typing import Any

from pydantic import NegativeFloat, NonNegativeInt, PositiveInt

from dstts.audio.mels import Scale, Span
from dstts.families.fatchord.storage import MEL
from dstts.families.mel_models import SMALL_MEL
from dstts.families.seq2seq import settings as shared

LIMIT = 4.0  # of its mels, either way


class Settings(shared.Settings):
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
