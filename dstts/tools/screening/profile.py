"""Measure one clip for screening. The result is small and can be stored, so a clip is measured only once."""

import base64
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from dstts.audio.decoding import decode, mono
from dstts.audio.files import AudioFile
from dstts.tools.screening.acoustics import measure_acoustics

if TYPE_CHECKING:
    from dstts.tools.screening.models import Models

VERSION = 1  # Raise it when a measure changes its meaning, so that stored profiles are made again.
EMBEDDING_SIZE = 256
MOSTLY_TONES = 0.6


@dataclass(frozen=True)
class Profile:
    seconds: float
    snr: float  # the signal-to-noise ratio, in dB
    reverb: float | None  # the estimated reverberation time (RT60) in seconds. None if noise hides it.
    tonal: float  # the fraction of the energy that is in steady tones
    music: float  # the fraction of the time in which musical notes sound
    speech: float | None = None  # the fraction of the time that is speech. None if the detector did not run.
    voice: bytes = b""  # a speaker embedding for each window, in 8 bits. Empty if the encoder did not run.

    @property
    def embeddings(self) -> NDArray[np.float32]:
        """Return the windows' speaker embeddings as unit vectors, in the order of time."""
        vectors = np.frombuffer(self.voice, np.uint8).reshape(-1, EMBEDDING_SIZE).astype(np.float32)
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1)

    def to_json(self) -> dict[str, Any]:
        return asdict(self) | {"voice": base64.b64encode(self.voice).decode()}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        return cls(**stored | {"voice": base64.b64decode(stored["voice"])})


class Profiler:
    """Computes profiles. The models, and torch with them, are loaded by the first clip that may hold speech."""

    def __init__(self) -> None:
        self.skipped: list[str] = []  # a sentence for each model that could not be loaded

    @cached_property
    def _models(self) -> "Models":
        from dstts.tools.screening.models import Models

        return Models(self.skipped.append)

    def __call__(self, audio: AudioFile) -> Profile:
        path = str(audio.file)
        content = audio.embedded.read(path) if audio.embedded else None
        samples = mono(decode(path, content, audio.offset, audio.seconds).channels)
        return self.profile_samples(samples, audio.rate)

    def profile_samples(self, samples: NDArray[np.float32], rate: int) -> Profile:
        """Profile mono audio that is in memory."""
        profile = Profile(len(samples) / rate, *measure_acoustics(samples, rate))
        if profile.tonal >= MOSTLY_TONES:
            return profile
        speech, embeddings = self._models(samples, rate)
        return replace(profile, speech=speech, voice=(embeddings * 255).round().astype(np.uint8).tobytes())
