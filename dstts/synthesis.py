"""Speaking from an export, or from a published model."""

import math
import os
import warnings
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from dstts.data.audio import ENDINGS, AudioFile, write_audio
from dstts.errors import UserError, suggest
from dstts.families import Speaker
from dstts.families.opening import open_speaker
from dstts.speech.sentences import join_sentences, split_sentences
from dstts.tensors import choose_device


@dataclass(frozen=True)
class Speech:
    audio: NDArray[np.float32]  # mono, between -1 and 1
    sample_rate: int

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a .wav, .flac, .ogg or .mp3 file."""
        write_audio(Path(path), self.audio, self.sample_rate)


class Synthesizer:
    """A model that speaks. Get one from `dstts.load`."""

    def __init__(self, speaker: Speaker) -> None:
        self._speaker = speaker
        self._clone = lru_cache(maxsize=8)(lambda path, modified: speaker.clone([AudioFile.open(path)]))

    @property
    def sample_rate(self) -> int:
        return self._speaker.sample_rate

    @property
    def voices(self) -> list[str]:
        """The trained speakers. The first, who had the most audio, is the default."""
        return list(self._speaker.voices)

    @property
    def languages(self) -> list[str]:
        """The first is the default."""
        return list(self._speaker.languages)

    def speak(
        self,
        text: str,
        *,
        voice: str | os.PathLike[str] | None = None,
        language: str | None = None,
        temperature: float | None = None,
        seed: int = 0,
    ) -> Speech:
        """Say text of any length, sentence by sentence.

        `voice` is one of `voices`, or a recording to imitate. `temperature` replaces the model's own; at 0 it always
        takes the likeliest sound. The same arguments give the same audio.
        """
        language = language or self.languages[0]
        if not self._speaker.knows(language):
            raise UserError(f"the model does not speak '{language}'. {suggest(language, self.languages)}")
        if temperature is not None and not 0 <= temperature < math.inf:
            raise UserError(f"the temperature must be 0 or more, not {temperature}.")
        chosen, dice = self._voice(voice), torch.Generator().manual_seed(seed)
        sounds = []
        for sentence in split_sentences(text, self._speaker.longest_sentence):
            said = self._speaker.say(sentence, language, chosen, temperature, dice)
            if not said.finished:
                warnings.warn(
                    f"the model did not stop by itself, so the audio for {sentence!r} is cut off.", stacklevel=2
                )
            if len(said.audio):
                sounds.append(said.audio)
        if not sounds:
            raise UserError(f"the text {text!r} holds nothing that the model can pronounce.")
        return Speech(join_sentences(sounds, self.sample_rate).numpy(), self.sample_rate)

    def _voice(self, voice: str | os.PathLike[str] | None) -> Any:
        voices = self._speaker.voices
        if voice is None and not voices:
            raise UserError("the model comes without voices. Give one: a recording to imitate, with --voice.")
        if voice is None or (isinstance(voice, str) and voice in voices):
            return voices[voice or self.voices[0]]
        if (path := Path(voice)).is_file():
            if not self._speaker.imitates:
                raise UserError(f"the model imitates nobody, so it cannot take the voice of {path}.")
            return self._clone(path.resolve(), path.stat().st_mtime_ns)
        if path.suffix.lower() in ENDINGS:
            raise UserError(f"there is no recording at {path} to take the voice from.")
        raise UserError(f"'{voice}' is neither a voice of the model nor an audio file. {suggest(str(voice), voices)}")


def load(
    folder: str | os.PathLike[str], *, device: str | None = None, vocoder: str | os.PathLike[str] | None = None
) -> Synthesizer:
    """Open an export, or anything that `model.base` takes. The device defaults to a GPU if there is one.

    A Tacotron speaks through `vocoder`, a WaveRNN with the same mel settings, or else through Griffin-Lim.
    """
    through = None if vocoder is None else os.fspath(vocoder)
    return Synthesizer(open_speaker(os.fspath(folder), choose_device(device), through))
