"""Run the two models that screening uses: Silero's voice activity detector and Resemblyzer's speaker encoder."""

import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from dstts.audio.files import resample
from dstts.errors import UserError
from dstts.evaluation.resemblyzer import RATE, Resemblyzer
from dstts.tools.screening.profile import EMBEDDING_SIZE
from dstts.tools.segment.cuts import SPEECH_BEGINS
from dstts.tools.segment.recording import Detector, Recording, in_16_bits

_WINDOW = round(1.6 * RATE)


class Models:
    def __init__(self, report: Callable[[str], None]) -> None:
        """Load the models, and `report` what cannot be screened because one is missing."""
        self._detector: Detector | None = None
        self._encoder: Resemblyzer | None = None
        try:
            self._detector = Detector()
        except UserError:
            report("sounds that are neither speech nor music were not looked for. Install dstts[segment] for that.")
        try:
            self._encoder = Resemblyzer()
        except UserError as error:
            report(f"other speakers were not looked for: {error}")

    def __call__(self, samples: NDArray[np.float32], rate: int) -> tuple[float | None, NDArray[np.float32]]:
        """Return the fraction of the time that is speech, and a speaker embedding for each window."""
        audio = resample(torch.from_numpy(samples), rate, RATE)
        return self._speech(audio.numpy()), self._embeddings(audio)

    def _speech(self, audio: NDArray[np.float32]) -> float | None:
        if self._detector is None:
            return None
        with tempfile.TemporaryDirectory() as folder:
            recording = Recording(Path(folder, "samples"), RATE, len(audio), float(np.abs(audio).max()))
            in_16_bits(audio).tofile(recording.scratch)
            activity = self._detector(recording, lambda seconds: None)
        return float((activity.speech >= SPEECH_BEGINS).mean())

    def _embeddings(self, audio: torch.Tensor) -> NDArray[np.float32]:
        if self._encoder is None:
            return np.zeros((0, EMBEDDING_SIZE), np.float32)
        spare = max(0, len(audio) - _WINDOW)
        starts = np.linspace(0, spare, 1 + round(2 * spare / _WINDOW)).astype(int)
        return np.stack([self._encoder(audio[start : start + _WINDOW]).numpy() for start in starts])
