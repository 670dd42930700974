"""Define how dstts generates speech with a family's model."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol, Self, runtime_checkable

import torch
from torch import Tensor

from dstts.audio.files import AudioFile
from dstts.audio.mels import Mel


class Utterance(NamedTuple):
    audio: Tensor  # on the CPU. It is empty if the sentence holds nothing to pronounce.
    finished: bool  # False: the model was cut off
    # From a `Timed` speaker: each phoneme, space and punctuation mark, with the sample at which it starts.
    phonemes: Sequence[tuple[str, int]] = ()

    @classmethod
    def joined(cls, pieces: Sequence[Self]) -> Self:
        phonemes: list[tuple[str, int]] = []
        offset = 0
        for piece in pieces:
            phonemes += [(symbol, offset + start) for symbol, start in piece.phonemes]
            offset += len(piece.audio)
        return cls(torch.cat([piece.audio for piece in pieces]), all(piece.finished for piece in pieces), phonemes)


class Speaker(Protocol):
    """A model, loaded and ready to talk."""

    sample_rate: int
    languages: Sequence[str]
    voices: Mapping[str, Any]
    longest_sentence: int  # in characters
    imitates: bool  # False: it has only its `voices`, whatever `clone` is given
    runs_away: bool  # True: it decides itself when to stop, and may never do so

    def knows(self, language: str) -> bool:
        """Also by a dataset's name for it."""

    def reading(self, sentence: str, language: str) -> str:
        """What the model gets of a sentence, for a person to check. Empty if it holds nothing to pronounce."""

    def clone(self, recordings: Sequence[AudioFile]) -> Any:
        """A voice like those in `voices`."""

    def say(
        self,
        sentence: str,
        language: str,
        voice: Any,
        temperature: float | None,
        generator: torch.Generator,
        most_seconds: float | None = None,
    ) -> Utterance: ...


class Vocoder(Protocol):
    """Makes sound for a model that makes mels."""

    mel: Mel

    def __call__(self, levels: Tensor, temperature: float | None, generator: torch.Generator) -> Tensor:
        """From (frames, bands), as natural logarithms of magnitudes, to audio on the CPU."""


def trained_speakers(speaker: Speaker) -> list[str]:
    """Return the model's voices, and any further `trained_speakers` whose recordings its export leaves out."""
    return list(dict.fromkeys([*speaker.voices, *getattr(speaker, "trained_speakers", ())]))


@runtime_checkable
class MakesMels(Protocol):
    """A `Speaker` that takes a trained vocoder."""

    def use_vocoder(self, vocoder: Vocoder) -> None: ...


@runtime_checkable
class Paced(Protocol):
    """A `Speaker` that predicts durations, and can scale them. The audio of any other is stretched."""

    def at_speed(self, speed: float) -> Speaker:
        """A copy that shares the weights."""


@runtime_checkable
class Timed(Protocol):
    """A `Speaker` whose utterances have the times of their phonemes, from which subtitles get those of the words."""

    def phonemize(self, text: str, language: str, /) -> str:
        """Return the phonemes of a text, in the symbols of `Utterance.phonemes`."""


@runtime_checkable
class Blends(Protocol):
    """A `Speaker` whose voices can be mixed."""

    def blend(self, voices: Sequence[Any], weights: Sequence[float]) -> Any:
        """Return a voice like those in `voices`. The weights add up to 1."""
