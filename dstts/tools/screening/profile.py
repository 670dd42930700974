"""Measure one clip for screening. The result is small and can be stored, so a clip is measured only once."""

import base64
import math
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

VERSION = 3  # Raise it when a measure changes its meaning, so that stored profiles are made again.
WINDOW_SECONDS = 1.2
HOP_SECONDS = 0.4
MOSTLY_TONES = 0.8
_STEADY_BELOW = 3  # dB. The level of such a sound hardly changes.
_LEAST_SPEECH = 0.1
_SHORTEST_FOR_MODELS = 0.6  # seconds. Less tells nothing about the speaker.
_LEAST_AUDIO = 15  # seconds
_EMBEDDING_SIZE = 256
_SCALE = 255  # of the embeddings in 8 bits. Their components stay below 0.5.

Vectors = NDArray[np.float32]


@dataclass(frozen=True)
class Profile:
    seconds: float
    snr: float  # the signal-to-noise ratio, in dB
    reverb: float | None  # the estimated reverberation time (RT60) in seconds. None if noise hides it.
    tonal: float  # the fraction of the energy that is in steady tones
    music: float  # the fraction of the pauses in which musical notes sound
    speech: float | None = None  # the fraction of the time that is speech. None if the detector did not run.
    voice: bytes = b""  # `embeddings` in 8 bits. Empty if the encoder did not run.
    variants: bytes = b""  # `shifts` in 8 bits

    @property
    def may_be_speech(self) -> bool:
        if self.tonal >= MOSTLY_TONES or self.snr < _STEADY_BELOW:
            return False
        return self.speech is None or self.speech >= _LEAST_SPEECH

    @property
    def embeddings(self) -> Vectors:
        """Return a speaker embedding for each window, in the order of time."""
        return _unpack(self.voice)

    @property
    def shifts(self) -> Vectors:
        """Return how the embeddings would move at other pitches and in another room."""
        return _unpack(self.variants)

    def with_voice(self, embeddings: Vectors, shifts: Vectors) -> Self:
        return replace(self, voice=_pack(embeddings), variants=_pack(shifts))

    def to_json(self) -> dict[str, Any]:
        return asdict(self) | {key: base64.b64encode(getattr(self, key)).decode() for key in ("voice", "variants")}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        packed: dict[str, Any] = {key: base64.b64decode(stored[key]) for key in ("voice", "variants")}
        return cls(**stored | packed)


def _pack(vectors: Vectors) -> bytes:
    return (vectors * _SCALE).round().clip(-127, 127).astype(np.int8).tobytes()


def _unpack(packed: bytes) -> Vectors:
    return np.divide(np.frombuffer(packed, np.int8).reshape(-1, _EMBEDDING_SIZE), _SCALE, dtype=np.float32)


class Profiler:
    """Computes profiles. The models, and torch with them, are loaded by the first clip that may hold speech."""

    def __init__(self, seconds: float = math.inf) -> None:
        """Take the `seconds` of all clips that are to come, if known. Too few are not worth loading the models."""
        self._has_enough = seconds >= _LEAST_AUDIO
        self.skipped: list[str] = []  # a sentence for each thing that could not be screened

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
        if not profile.may_be_speech or profile.seconds < _SHORTEST_FOR_MODELS:
            return profile
        if not self._has_enough:
            self.skipped[:] = [f"other voices were not looked for, since that takes {_LEAST_AUDIO} s of audio or more."]
            return profile
        return self._models.complete(profile, samples, rate)
