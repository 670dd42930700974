"""A long recording, decoded once into a file from which any piece can be read exactly. It is never in memory whole."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import soundfile
from numpy.typing import NDArray

from dstts.data.audio import AudioFile
from dstts.errors import UserError

FULL_SCALE = 32768
BLOCK_FRAMES = 1 << 20


@dataclass(frozen=True)
class Recording:
    scratch: Path  # mono 16-bit samples, and nothing else
    rate: int
    frames: int
    peak: float

    @classmethod
    def decode(cls, audio: AudioFile, scratch: Path) -> "Recording":
        frames, peak = 0, 0.0
        with scratch.open("wb") as file:
            for block in _blocks(audio):
                if not np.isfinite(block).all():
                    raise UserError(f"{audio.path} holds samples that are not numbers. Export it again.")
                file.write((block * FULL_SCALE).round().clip(-FULL_SCALE, FULL_SCALE - 1).astype(np.int16).tobytes())
                frames, peak = frames + len(block), max(peak, float(np.abs(block).max()))
        return cls(scratch, audio.rate, frames, peak)

    @property
    def seconds(self) -> float:
        return self.frames / self.rate

    def piece(self, start: float, end: float) -> NDArray[np.int16]:
        """Between two times in seconds."""
        first, last = round(start * self.rate), round(end * self.rate)
        return np.fromfile(self.scratch, np.int16, count=last - first, offset=2 * first)


class _Stream(soundfile.SoundFile):
    def seekable(self) -> bool:
        return False  # Or soundfile seeks after each read, which garbles the next frames of an MP3.


def _blocks(audio: AudioFile) -> Iterator[NDArray[np.float32]]:
    try:
        with _Stream(audio.path) as file:
            while len(block := file.read(BLOCK_FRAMES, dtype="float32", always_2d=True)):
                yield block.mean(axis=1)
    except soundfile.LibsndfileError as error:
        raise UserError(f"cannot read {audio.path} to its end: {error.error_string} Export it again.") from error
