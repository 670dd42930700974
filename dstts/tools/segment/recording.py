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
def _on_one_thread() -> Iterator[None]:
    """Limit torch to one thread for the voice activity detector, and restore the thread count afterwards.

    More threads only slow down so small a model. Importing Silero also sets one thread, which would slow down Whisper.
    """
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


class Detector:
    """Run Silero's voice activity detector over recordings."""

    @_on_one_thread()
    def __init__(self) -> None:
        try:
            from silero_vad import load_silero_vad

            with warnings.catch_warnings(action="ignore"):  # Silero makes deprecated calls.
                self._model = load_silero_vad(onnx=True)  # Its other form is TorchScript, which torch 2.16 cannot load.
        except ImportError as error:
            raise UserError(
                f"cutting and transcribing needs the extra 'segment' ({first_line(error)}). "
                "Install dstts[segment], or run: pip install silero-vad onnxruntime"
            ) from error

    @_on_one_thread()
    @torch.no_grad()
    def __call__(self, recording: Recording, advance: Callable[[int], None]) -> Activity:
        """Return each frame's speech probability and power, and report progress in seconds to `advance`."""
        self._model.reset_states()
        gain = 1 / max(recording.peak, 1 / _MAX_GAIN)  # The detector misses quiet speech.
        speech = [np.empty(0, np.float32)]
        power = [np.empty(0, np.float32)]
        for start in range(0, math.ceil(recording.seconds), BLOCK_SECONDS):
            piece = torch.from_numpy(recording.piece(start, start + BLOCK_SECONDS)) * (gain / FULL_SCALE)
            audio = resample(piece, recording.rate, SAMPLE_RATE)
            frames = crop_and_pad(audio, 0, math.ceil(len(audio) / FRAME) * FRAME).view(-1, FRAME)
            speech.append(np.array([self._model(frame, SAMPLE_RATE).item() for frame in frames], np.float32))
            power.append(frames.square().mean(dim=1).numpy())
            advance(BLOCK_SECONDS)
        return Activity(np.concatenate(speech), np.concatenate(power), recording.seconds)
