"""Decode a long recording to a temporary file, and find its speech with Silero's voice activity detector.

Any part of that file can be read exactly, and the whole recording is never in memory.
"""

import math
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from dstts.audio.decoding import mono, streaming
from dstts.audio.files import crop_and_pad, resample
from dstts.errors import UserError, first_line
from dstts.tools.segment.cuts import FRAME_SECONDS, Activity

FULL_SCALE = 32768
SAMPLE_RATE = 16_000
FRAME = round(FRAME_SECONDS * SAMPLE_RATE)
BLOCK_SECONDS = 32  # a whole number of frames, and of samples at any rate
_MAX_GAIN = 100
_CONTEXT = 64  # The detector reads each frame together with this many samples before it.
_STATE_SHAPE = (1, 1, 128)


def in_16_bits(audio: NDArray[np.float32]) -> NDArray[np.int16]:
    return (audio * FULL_SCALE).round().clip(-FULL_SCALE, FULL_SCALE - 1).astype(np.int16)


@dataclass(frozen=True)
class Recording:
    """Give random access to a long recording that has been decoded to a temporary file of mono 16-bit samples."""

    scratch: Path
    rate: int
    frames: int
    peak: float

    @classmethod
    def decode(cls, path: Path, scratch: Path) -> "Recording":
        frames = 0
        peak = 0.0
        with streaming(str(path)) as stream, scratch.open("wb") as file:
            for block in map(mono, stream.blocks):
                if not np.isfinite(block).all():
                    raise UserError(f"{path} holds samples that are not numbers. Export it again.")
                file.write(in_16_bits(block).tobytes())
                frames += len(block)
                peak = max(peak, float(np.abs(block).max()))
        return cls(scratch, stream.rate, frames, peak)

    @property
    def seconds(self) -> float:
        return self.frames / self.rate

    def piece(self, start: float, end: float) -> NDArray[np.int16]:
        """Return the samples between two times, which are given in seconds."""
        first = round(start * self.rate)
        return np.fromfile(self.scratch, np.int16, count=round(end * self.rate) - first, offset=2 * first)


@contextmanager
def _keeping_threads() -> Iterator[None]:
    """Restore torch's thread count afterwards. Importing Silero sets one thread, which would slow down Whisper."""
    threads = torch.get_num_threads()
    try:
        yield
    finally:
        torch.set_num_threads(threads)


class Detector:
    """Run Silero's voice activity detector over recordings."""

    @_keeping_threads()
    def __init__(self) -> None:
        try:
            from silero_vad import load_silero_vad

            with warnings.catch_warnings(action="ignore"):  # Silero makes deprecated calls.
                self._session = load_silero_vad(sequence=True).session
        except ImportError as error:
            raise UserError(
                f"cutting and transcribing needs the extra 'segment' ({first_line(error)}). "
                "Install dstts[segment], or run: pip install silero-vad onnxruntime"
            ) from error

    def __call__(self, recording: Recording, advance: Callable[[int], None]) -> Activity:
        """Return each frame's speech probability and power, and report progress in seconds to `advance`."""
        gain = 1 / max(recording.peak, 1 / _MAX_GAIN)  # The detector misses quiet speech.
        speech = [np.empty(0, np.float32)]
        power = [np.empty(0, np.float32)]
        # Silero's own loop would need the whole recording in memory, so its state is carried across the blocks here.
        context = torch.zeros(_CONTEXT)
        hidden = cell = np.zeros(_STATE_SHAPE, np.float32)
        for start in range(0, math.ceil(recording.seconds), BLOCK_SECONDS):
            piece = torch.from_numpy(recording.piece(start, start + BLOCK_SECONDS)) * (gain / FULL_SCALE)
            audio = resample(piece, recording.rate, SAMPLE_RATE)
            audio = crop_and_pad(audio, 0, math.ceil(len(audio) / FRAME) * FRAME)
            windows = torch.cat([context, audio]).unfold(0, _CONTEXT + FRAME, FRAME)
            inputs = {"input": windows.contiguous().numpy(), "h": hidden, "c": cell}
            probabilities, hidden, cell = self._session.run(["speech_probs", "hn", "cn"], inputs)
            context = audio[-_CONTEXT:]
            speech.append(probabilities.ravel())
            power.append(audio.view(-1, FRAME).square().mean(dim=1).numpy())
            advance(BLOCK_SECONDS)
        return Activity(np.concatenate(speech), np.concatenate(power), recording.seconds)
