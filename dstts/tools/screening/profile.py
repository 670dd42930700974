"""Measure the acoustic profile of one clip for screening. Profiles are small, so that they can be cached."""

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
_MIN_SPEECH_SNR = 3  # dB. Below this, the level hardly changes, which is not so in speech.
_MIN_SPEECH = 0.1
_MIN_CLIP_SECONDS = 0.6  # A shorter clip tells nothing about the speaker.
_MIN_TOTAL_SECONDS = 15
_EMBEDDING_SIZE = 256
_SCALE = 255  # Embeddings are multiplied by this to be stored in 8 bits. Their components stay below 0.5.

Vectors = NDArray[np.float32]


@dataclass(frozen=True)
class Profile:
    """Hold a clip's noise, reverberation, music and speech measurements, and its speaker embeddings."""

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
        if self.tonal >= MOSTLY_TONES or self.snr < _MIN_SPEECH_SNR:
            return False
        return self.speech is None or self.speech >= _MIN_SPEECH

    @property
    def embeddings(self) -> Vectors:
        """Return a speaker embedding for each short window of the clip, in the order of time."""
        return _unpack(self.voice)

    @property
    def shifts(self) -> Vectors:
        """Return the vectors by which the clip's speaker embeddings would move at other pitches and with reverb."""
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
    """Compute acoustic profiles of clips, loading torch and the models only once a clip may contain speech."""

    def __init__(self, seconds: float = math.inf) -> None:
        """Decide from the clips' total duration whether it is worth loading the screening models."""
        self._has_enough = seconds >= _MIN_TOTAL_SECONDS
        self.skipped: list[str] = []  # a sentence for each thing that could not be screened

    @cached_property
    def _models(self) -> "Models":
        from dstts.tools.screening.models import Models

        return Models(self.skipped.append)

    def __call__(self, audio: AudioFile) -> Profile:
        samples = mono(decode(str(audio.file), audio.embedded_bytes(), audio.offset, audio.seconds).channels)
        return self.profile_samples(samples, audio.rate)

    def profile_samples(self, samples: NDArray[np.float32], rate: int) -> Profile:
        """Compute the acoustic profile of mono audio samples that are already in memory."""
        profile = Profile(len(samples) / rate, *measure_acoustics(samples, rate))
        if not profile.may_be_speech or profile.seconds < _MIN_CLIP_SECONDS:
            return profile
        if not self._has_enough:
            self.skipped[:] = [
                f"other voices were not looked for, since that takes {_MIN_TOTAL_SECONDS} s of audio or more."
            ]
            return profile
        return self._models.complete(profile, samples, rate)
