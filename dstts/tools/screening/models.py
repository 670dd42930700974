"""Run the two models that screening uses: Silero's voice activity detector and Resemblyzer's speaker encoder."""

import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from dstts.audio.files import resample
from dstts.errors import UserError
from dstts.evaluation.resemblyzer import RATE
from dstts.tools.screening.encoder import WindowEncoder
from dstts.tools.screening.profile import Profile
from dstts.tools.segment.cuts import SPEECH_BEGINS
from dstts.tools.segment.recording import Detector, Recording, in_16_bits


class Models:
    def __init__(self, report: Callable[[str], None]) -> None:
        """Load the voice activity detector and the speaker encoder, and pass `report` a warning if one is missing."""
        self._detector: Detector | None = None
        self._encoder: WindowEncoder | None = None
        try:
            self._detector = Detector()
        except UserError:
            report("sounds that are neither speech nor music were not looked for. Install dstts[segment] for that.")
        try:
            self._encoder = WindowEncoder()
        except UserError as error:
            report(f"other speakers were not looked for: {error}")

    def complete(self, profile: Profile, samples: NDArray[np.float32], rate: int) -> Profile:
        """Add the measurements that need a model to a clip's profile: its fraction of speech and speaker embeddings."""
        audio = resample(torch.from_numpy(samples), rate, RATE)
        audio = audio / audio.abs().max().clamp(min=1e-8)
        if self._detector:
            profile = replace(profile, speech=_speech_fraction(self._detector, audio.numpy()))
        if self._encoder and profile.may_be_speech:
            profile = profile.with_voice(*self._encoder.embed(audio))
        return profile


def _speech_fraction(detector: Detector, audio: NDArray[np.float32]) -> float:
    with tempfile.TemporaryDirectory() as folder:
        recording = Recording(Path(folder, "samples"), RATE, len(audio), peak=1)
        in_16_bits(audio).tofile(recording.scratch)
        activity = detector(recording, lambda seconds: None)
    return float((activity.speech >= SPEECH_BEGINS).mean())
