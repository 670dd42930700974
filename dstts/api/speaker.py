"""Define how dstts generates speech with a family's model."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Generator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, Self, runtime_checkable

import torch
from torch import Tensor

from dstts.audio.files import AudioFile
from dstts.audio.mels import Mel

BATCH_SIZE = 16  # At most this many sentences are generated together.


class Request(NamedTuple):
    """Describe one sentence that a speaker is asked to generate as part of a batch."""

    sentence: str
    language: str
    voice: Any
    temperature: float | None  # None means the model's default.
    seed: int
    most_seconds: float | None = None  # The audio is cut off at this length if the model does not stop by itself.


class Utterance(NamedTuple):
    """Hold the audio that a speaker generated for one sentence."""

    audio: Tensor  # This is on the CPU. It is empty if the sentence holds nothing to pronounce.
    finished: bool  # This is False if the model was cut off before it stopped by itself.
    # A `Timed` speaker lists each phoneme, space and punctuation mark, with the sample at which it starts.
    phonemes: Sequence[tuple[str, int]] = ()

    @classmethod
    def joined(cls, pieces: Sequence[Self]) -> Self:
        """Concatenate utterances, and shift the start times of their phonemes accordingly."""
        phonemes: list[tuple[str, int]] = []
        offset = 0
        for piece in pieces:
            phonemes += [(symbol, offset + start) for symbol, start in piece.phonemes]
            offset += len(piece.audio)
        return cls(torch.cat([piece.audio for piece in pieces]), all(piece.finished for piece in pieces), phonemes)


class Speaker(Protocol):
    """Define the interface of a TTS model that is loaded for inference and turns sentences into audio."""

    sample_rate: int
    languages: Sequence[str]
    voices: Mapping[str, Any]
    longest_sentence: int  # in characters
    imitates: bool  # This is True if the model can clone a voice from recordings.
    runs_away: bool  # This is True if the model decides when to stop, and so may never stop.

    def knows(self, language: str) -> bool:
        """Return whether the model speaks a language, whose code may be written as a dataset writes it."""

    def reading(self, sentence: str, language: str) -> str:
        """Return the normalised text or the phonemes that the model receives, or "" if there is nothing to say."""

    def clone(self, recordings: Sequence[AudioFile]) -> Any:
        """Compute a voice from reference recordings, in the same form as the values of `voices`."""

    def say(
        self,
        sentence: str,
        language: str,
        voice: Any,
        temperature: float | None,
        generator: torch.Generator,
        most_seconds: float | None = None,
    ) -> Utterance:
        """Generate the audio for one sentence, and draw all random numbers from the generator."""


class Draft(NamedTuple):
    """Describe the audio of a sentence as far as it has been generated, without decoding it yet."""

    decode: Callable[[int], Utterance]  # This returns the audio from a sample on, which is 0 or a `final_samples`.
    final_samples: int = 0  # So many samples are the same in every later draft, and can be streamed.


class BatchSpeaker(ABC):
    """Serve as the base class of a loaded TTS model that generates the audio of several sentences in one batch."""

    sample_rate: int

    @abstractmethod
    def say_in_steps(self, request: Request) -> Generator[Draft, None, None]:
        """Generate one sentence, and yield a draft after each round of decoding. The last draft is the whole sentence.

        dstts reads several of these generators in turn, which `DecodingBatch.generate` decodes as one batch. A result
        must not depend on the other sentences. Yield nothing if there is nothing to pronounce.
        """

    def say(
        self,
        sentence: str,
        language: str,
        voice: Any,
        temperature: float | None,
        generator: torch.Generator,
        most_seconds: float | None = None,
    ) -> Utterance:
        """Generate the audio for one sentence, as a batch of one whose seed is drawn from the generator."""
        seed = int(torch.randint(2**62, (), generator=generator))
        with torch.no_grad():
            last = deque(self.say_in_steps(Request(sentence, language, voice, temperature, seed, most_seconds)), 1)
            return last[0].decode(0) if last else Utterance(torch.zeros(0), True)


class Vocoder(Protocol):
    """Define the interface of a vocoder, which turns mel spectrograms into audio."""

    mel: Mel

    def __call__(self, levels: Tensor, temperature: float | None, generator: torch.Generator) -> Tensor:
        """Turn natural-log magnitudes of shape (frames, bands) into audio on the CPU."""


def trained_speakers(speaker: Speaker) -> list[str]:
    """List the speakers that a model was trained on, including those whose recordings its export leaves out."""
    return list(dict.fromkeys([*speaker.voices, *getattr(speaker, "trained_speakers", ())]))


@runtime_checkable
class MakesMels(Protocol):
    """Define the interface of a TTS model that generates mel spectrograms, and accepts a trained vocoder for them."""

    def use_vocoder(self, vocoder: Vocoder) -> None: ...


@runtime_checkable
class Paced(Protocol):
    """Define the interface of a TTS model that changes its speaking rate by scaling its predicted durations.

    The audio of other models is time-stretched instead.
    """

    def at_speed(self, speed: float) -> Speaker:
        """Return a copy of this TTS model that talks at the given speed and shares the same weights."""


@runtime_checkable
class Timed(Protocol):
    """Define the interface of a TTS model that reports when each phoneme starts, which gives subtitles their timing."""

    def phonemize(self, text: str, language: str, /) -> str:
        """Return the phonemes of a text, in the symbols of `Utterance.phonemes`."""


@runtime_checkable
class Blends(Protocol):
    """Define the interface of a TTS model that can mix several of its voices into a new one."""

    def blend(self, voices: Sequence[Any], weights: Sequence[float]) -> Any:
        """Return a weighted mix of several voices. The weights add up to 1."""
