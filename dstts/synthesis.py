"""Speaking from an export, or from a published model."""

import math
import os
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from numbers import Integral, Real
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from dstts.api.bases import located
from dstts.api.family import MakesMels, Speaker, Vocoder
from dstts.api.registry import family_named, family_of
from dstts.audio.files import ENDINGS, AudioFile, write_audio
from dstts.audio.pacing import join_sentences, most_seconds
from dstts.errors import UserError, suggest
from dstts.storage.export import is_run, read_config
from dstts.storage.tensors import choose_device
from dstts.text.sentences import split_sentences

GRIFFIN_LIM = "griffin-lim"
LONGEST_TEXT = 300_000  # characters, or some five hours. The audio is held in memory.
LONGEST_REFERENCE = 600  # seconds. No model listens to more.

Place = str | os.PathLike[str]


@dataclass(frozen=True)
class Speech:
    audio: NDArray[np.float32]  # mono, between -1 and 1
    sample_rate: int

    def save(self, path: Place, *, overwrite: bool = False) -> None:
        """Write a .wav, .flac, .ogg or .mp3 file. One that dstts did not make is replaced only with `overwrite`."""
        _require("path", path, Place, "a path")
        write_audio(Path(path), self.audio, self.sample_rate, overwrite)


class Synthesizer:
    """A model that speaks. Get one from `dstts.load`."""

    def __init__(self, speaker: Speaker) -> None:
        self._speaker = speaker
        self._clone = lru_cache(maxsize=8)(
            lambda paths, modified: speaker.clone([AudioFile.open(path, LONGEST_REFERENCE) for path in paths])
        )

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

    def read(self, text: str, *, language: str | None = None) -> list[str]:
        """The pieces that `speak` would say, as the model reads them."""
        language = self._language(language)
        return list(filter(None, (self._speaker.reading(each, language) for each in self._sentences(text, language))))

    def speak(
        self,
        text: str,
        *,
        voice: Place | Sequence[Place] | None = None,
        language: str | None = None,
        temperature: float | None = None,
        seed: int = 0,
        on_sentence: Callable[[int, int], object] | None = None,
    ) -> Speech:
        """Say a text, sentence by sentence.

        `voice` is one of `voices`, or one or more recordings to imitate. `temperature` replaces the model's own; at 0
        it always takes the likeliest sound. The same arguments give the same audio. `on_sentence` is told how many
        sentences are done, and how many there are.
        """
        _require("temperature", temperature, Real | None, "a number")
        _require("seed", seed, Integral, "a whole number")
        _require("on_sentence", on_sentence, Callable | None, "a function")
        if temperature is not None and not 0 <= temperature < math.inf:
            raise UserError(f"the temperature must be 0 or more, not {temperature}.")
        if not -(2**63) <= seed < 2**64:
            raise UserError(f"the seed must fit into 64 bits, and {seed} does not.")
        language = self._language(language)
        sentences, chosen = self._sentences(text, language), self._voice(voice)
        generator, sounds = torch.Generator().manual_seed(int(seed)), []
        for done, sentence in enumerate(sentences, start=1):
            most = most_seconds(sentence, language) if self._speaker.runs_away else None
            said = self._speaker.say(sentence, language, chosen, temperature, generator, most)
            if not said.finished:
                warnings.warn(
                    f"the model did not stop by itself, so the audio for {sentence!r} is cut off.", stacklevel=2
                )
            if len(said.audio):
                sounds.append(said.audio)
            if on_sentence:
                on_sentence(done, len(sentences))
        if not sounds:
            raise UserError(f"the text {text!r:.200} holds nothing that the model can pronounce.")
        return Speech(join_sentences(sounds, self.sample_rate).numpy(), self.sample_rate)

    def _language(self, language: str | None) -> str:
        _require("language", language, str | None, "a code such as 'en'")
        language = (language or self.languages[0]).lower()
        if not self._speaker.knows(language):
            raise UserError(f"the model does not speak '{language}'. {suggest(language, self.languages)}")
        return language

    def _sentences(self, text: str, language: str) -> list[str]:
        require_speakable(text)
        return split_sentences(text, self._speaker.longest_sentence, language)

    def _voice(self, voice: Place | Sequence[Place] | None) -> Any:
        voices, given = self._speaker.voices, list(voice) if isinstance(voice, list | tuple) else [voice]
        if given in ([], [None]):
            if not voices:
                raise UserError("the model comes without voices. Give one: a recording to imitate, with --voice.")
            return voices[self.voices[0]]
        for each in given:
            _require("voice", each, Place, "a name or a path")
        if names := [each for each in given if isinstance(each, str) and each in voices]:
            if len(given) > 1:
                raise UserError(f"'{names[0]}' is a voice of the model. Only recordings can be given together.")
            return voices[names[0]]
        paths = tuple(self._recording(Path(str(each))) for each in given)
        return self._clone(paths, tuple(path.stat().st_mtime_ns for path in paths))

    def _recording(self, path: Path) -> Path:
        if path.is_file():
            if not self._speaker.imitates:
                raise UserError(f"the model imitates nobody, so it cannot take the voice of {path}.")
            return path.resolve()
        if path.suffix.lower() in ENDINGS:
            raise UserError(f"there is no recording at {path} to take the voice from.")
        raise UserError(
            f"'{path}' is neither a voice of the model nor an audio file. {suggest(str(path), self.voices)}"
        )


def require_speakable(text: str) -> None:
    _require("text", text, str, "a string")
    if len(text) > LONGEST_TEXT:
        raise UserError(
            f"the text has {len(text):,} characters, and at most {LONGEST_TEXT:,} are said at once. Split it."
        )


def _require(name: str, value: object, kind: Any, described: str) -> None:
    if not isinstance(value, os.PathLike | str if kind is Place else kind):
        raise UserError(f"`{name}` must be {described}, not {type(value).__name__}.")


def open_speaker(model: str, device: torch.device, vocoder: str | None = None) -> Speaker:
    """`model` and `vocoder` are anything that `model.base` can name."""
    if is_run(Path(located(model))):
        read_config(Path(model))  # It says how to export a run.
    if (name := family_of(model)) is None:
        raise UserError(f"{model} is neither a dstts export nor the published weights of a model that dstts knows.")
    family = family_named(name)
    if family.speaker is None and family.vocoder:
        raise UserError("this is a vocoder, which reads no text. Give a Tacotron as the model, and this as --vocoder.")
    if family.speaker is None:
        raise UserError(f"the family {name} does not speak through dstts.")
    torch.backends.cuda.enable_cudnn_sdp(False)  # It plans anew for each length, so for each token that is decoded.
    speaker = family.speaker(family.bases.open(model), device)
    if vocoder is not None:
        if not isinstance(speaker, MakesMels):
            raise UserError(f"only a model that makes mels takes a vocoder, and {model} is of the family {name}.")
        if vocoder != GRIFFIN_LIM:
            speaker.use_vocoder(_open_vocoder(vocoder, device))
    return speaker


def _open_vocoder(vocoder: str, device: torch.device) -> Vocoder:
    findable = vocoder and (Path(vocoder).exists() or vocoder.count("/") == 1)
    name = family_of(vocoder) if findable else None
    family = family_named(name) if name else None
    if family is None or family.vocoder is None:
        found = (
            f"{vocoder} is a model of the family {name}, and no vocoder"
            if name
            else f"there is no vocoder at '{vocoder}'"
        )
        raise UserError(f"{found}. Give a WaveRNN's export, or {GRIFFIN_LIM}.")
    return family.vocoder(family.bases.open(vocoder), device)


def load(
    folder: str | os.PathLike[str], *, device: str | None = None, vocoder: str | os.PathLike[str] | None = None
) -> Synthesizer:
    """Open an export, or anything that `model.base` takes. The device defaults to a GPU if there is one.

    A Tacotron speaks through `vocoder`, a WaveRNN with the same mel settings, or else through Griffin-Lim.
    """
    _require("folder", folder, Place, "a path")
    _require("device", device, str | torch.device | None, "a name such as 'cuda'")
    _require("vocoder", vocoder, os.PathLike | str | None, "a path")
    through = None if vocoder is None else os.fspath(vocoder)
    return Synthesizer(open_speaker(os.fspath(folder), choose_device(device), through))
