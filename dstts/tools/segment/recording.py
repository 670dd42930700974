"""A long recording, decoded once into a file from which any piece can be read exactly. It is never in memory whole."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from dstts.audio.decoding import mono, streaming
from dstts.errors import UserError

FULL_SCALE = 32768


@dataclass(frozen=True)
class Recording:
    scratch: Path  # mono 16-bit samples, and nothing else
    rate: int
    frames: int
    peak: float

    @classmethod
    def decode(cls, path: Path, scratch: Path) -> "Recording":
        frames, peak = 0, 0.0
        with streaming(str(path)) as stream, scratch.open("wb") as file:
            for block in map(mono, stream.blocks):
                if not np.isfinite(block).all():
                    raise UserError(f"{path} holds samples that are not numbers. Export it again.")
                file.write((block * FULL_SCALE).round().clip(-FULL_SCALE, FULL_SCALE - 1).astype(np.int16).tobytes())
                frames, peak = frames + len(block), max(peak, float(np.abs(block).max()))
        return cls(scratch, stream.rate, frames, peak)

    @property
    def seconds(self) -> float:
        return self.frames / self.rate

    def piece(self, start: float, end: float) -> NDArray[np.int16]:
        """Between two times in seconds."""
        first, last = round(start * self.rate), round(end * self.rate)
        return np.fromfile(self.scratch, np.int16, count=last - first, offset=2 * first)
