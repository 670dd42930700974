"""Speaking from an export, a run or a published model."""

import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from numbers import Integral, Real
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dstts.api.family import Paced, Speaker, trained_speakers
from dstts.audio.files import ENDINGS, AudioFile
from dstts.audio.pacing import most_seconds, pause, stretch
from dstts.errors import UserError, require_type, some, suggest
from dstts.nn.sampling import COLDEST, HOTTEST
from dstts.storage.checkpoint import Step, require_step
from dstts.storage.tensors import choose_device
from dstts.synthesis import voices
from dstts.synthesis.models import open_speaker
from dstts.synthesis.speech import Speech
from dstts.synthesis.voices import LONGEST_REFERENCE, Voice
from dstts.text.sentences import split_sentences

LONGEST_TEXT = 300_000  # characters, or some five hours. The audio is held in memory.
SLOWEST, FASTEST = 0.25, 4.0
_BY_DURATIONS = 0.5, 1.5  # A token lasts at least one frame, so a model cannot get much faster by itself.

Place = str | os.PathLike[str]
Reference = Place | Voice | Speech | tuple[Any, Any]


class Synthesizer:
    """A model that speaks. Get one from `dstts.load`."""

    def __init__(self, speaker: Speaker) -> None:
        self._speaker = speaker
        self._cloned = lru_cache(maxsize=64)(lambda voice: speaker.clone(voice.recordings))
        self._from_files = lru_cache(maxsize=8)(lambda paths, modified: self._voice_of(paths))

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

    def clone(self, references: Reference | Sequence[Reference], *, transcript: str | None = None) -> Voice:
        """A voice to use again, or to save. A language model needs the words of each reference."""
        require_type("transcript", transcript, str | None, "a string")
        recordings = tuple(map(voices.in_memory, self._voice_of(_listed(references)).recordings))
        if transcript and len(recordings) > 1:
            raise UserError("a transcript is that of one reference. Clone each with its own, and give those together.")
        voice = Voice((replace(recordings[0], transcript=transcript),) if transcript else recordings)
        self._cloned(voice)
        return voice

    def speak(
        self,
        text: str,
        *,
        voice: Reference | Sequence[Reference] | None = None,
        language: str | None = None,
        temperature: float | None = None,
        speed: float = 1.0,
        seed: int = 0,
        on_sentence: Callable[[int, int], object] | None = None,
    ) -> Speech:
        """Say a text, sentence by sentence.

        `voice` is one of `voices`, or what to imitate: files, `(array, rate)`, or the result of `clone`. `temperature`
        replaces the model's own; at 0 it always takes the likeliest sound. The same arguments give the same audio.
        `on_sentence` is told how many sentences are done, and how many there are.
        """
        options: dict[str, Any] = {"voice": voice, "language": language, "temperature": temperature, "speed": speed}
        pieces = self.stream(text, **options, seed=seed, on_sentence=on_sentence)
        return Speech(np.concatenate([piece.audio for piece in pieces]), self.sample_rate)

    def stream(
        self,
        text: str,
        *,
        voice: Reference | Sequence[Reference] | None = None,
        language: str | None = None,
        temperature: float | None = None,
        speed: float = 1.0,
        seed: int = 0,
        on_sentence: Callable[[int, int], object] | None = None,
    ) -> Iterator[Speech]:
        """What `speak` returns, a sentence at a time. Each is made when it is asked for."""
        require_type("temperature", temperature, Real | None, "a number")
        require_type("seed", seed, Integral, "a whole number")
        require_type("on_sentence", on_sentence, Callable | None, "a function")
        require_speed(speed)
        if temperature is not None and not 0 <= temperature <= HOTTEST:
            raise UserError(f"the temperature must be 0 or more, and at most {HOTTEST:g}, not {temperature}.")
        if temperature:
            temperature = max(float(temperature), COLDEST)
        if not -(2**63) <= seed < 2**64:
            raise UserError(f"the seed must fit into 64 bits, and {seed} does not.")
        code = self._language(language)
        sentences, chosen = self._sentences(text, code), self._voice(voice)
        generator, speaker, own_speed = torch.Generator().manual_seed(int(seed)), self._speaker, 1.0
        if isinstance(speaker, Paced):
            own_speed = float(np.clip(speed, *_BY_DURATIONS))
            speaker = speaker.at_speed(own_speed)

        def say(sentence: str) -> Tensor:
            most = most_seconds(sentence, code) if speaker.runs_away else None
            said = speaker.say(sentence, code, chosen, temperature, generator, most)
            if not said.finished:
                warnings.warn(
                    f"the model did not stop by itself, so the audio for {sentence!r} is cut off.", stacklevel=3
                )
            return stretch(said.audio, self.sample_rate, speed / own_speed)

        def pieces() -> Iterator[Speech]:
            before: list[Tensor] = []
            for done, sentence in enumerate(sentences, start=1):
                audio = say(sentence)
                if on_sentence:
                    on_sentence(done, len(sentences))
                if len(audio):
                    yield Speech(torch.cat([*before, audio]).numpy(), self.sample_rate)
                    before = [pause(self.sample_rate, speed)]
            if not before:
                raise UserError(f"the text {text!r:.200} holds nothing that the model can pronounce.")

        return pieces()

    def _language(self, language: str | None) -> str:
        require_type("language", language, str | None, "a code such as 'en'")
        language = (language or self.languages[0]).lower()
        if not self._speaker.knows(language):
            raise UserError(f"the model does not speak '{language}'. {suggest(language, self.languages)}")
        return language

    def _sentences(self, text: str, language: str) -> list[str]:
        require_speakable(text)
        return split_sentences(text, self._speaker.longest_sentence, language)

    def _voice(self, voice: Reference | Sequence[Reference] | None) -> Any:
        known, given = self._speaker.voices, _listed(voice)
        if not given:
            if not known:
                problem = "the model comes without voices. Give one: a recording to imitate, with --voice."
                if trained := trained_speakers(self._speaker):
                    problem += f" For {some(trained)} by name, speak from the run, or export with --include-recordings."
                raise UserError(problem)
            return known[self.voices[0]]
        if names := [each for each in given if isinstance(each, str) and each in known]:
            if len(given) > 1:
                raise UserError(f"'{names[0]}' is a voice of the model. Only recordings can be given together.")
            return known[names[0]]
        if all(isinstance(each, str | os.PathLike) for each in given):
            paths = tuple(self._file(Path(each)) for each in given)
            return self._cloned(self._from_files(paths, tuple(path.stat().st_mtime_ns for path in paths)))
        whole = self._voice_of(given)
        return self._cloned(whole) if whole is given[0] else self._speaker.clone(whole.recordings)

    def _voice_of(self, references: Sequence[Any]) -> Voice:
        def one(reference: Any) -> Voice:
            if isinstance(reference, Voice) or voices.is_array(reference):
                self._require_cloning("a recording")
                return reference if isinstance(reference, Voice) else Voice((voices.from_array(reference),))
            require_type("voice", reference, str | os.PathLike, "a name, a path or (array, rate)")
            path = self._file(Path(reference))
            if path.suffix.lower() == voices.ENDING:
                return Voice.open(path)
            return Voice((AudioFile.open(path, LONGEST_REFERENCE),))

        parts = list(map(one, references))
        if not parts:
            raise UserError("give at least one recording to take the voice from.")
        return parts[0] if len(parts) == 1 else Voice(tuple(each for part in parts for each in part.recordings))

    def _file(self, path: Path) -> Path:
        if os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises for a name that is too long)
            self._require_cloning(path)
            return path.resolve()
        if path.suffix.lower() in (*ENDINGS, voices.ENDING):
            raise UserError(f"there is no recording at {path} to take the voice from.")
        remedy = suggest(str(path), self.voices) if self.voices else "It has no voices: give a recording to imitate."
        raise UserError(f"'{path}' is neither a voice of the model nor an audio file. {remedy}")

    def _require_cloning(self, what: object) -> None:
        if not self._speaker.imitates:
            raise UserError(f"the model imitates nobody, so it cannot take the voice of {what}.")


def _listed(given: Any) -> list[Any]:
    if isinstance(given, list | tuple) and not voices.is_array(given):
        return [each for each in given if each is not None]
    return [] if given is None else [given]


def require_speakable(text: str) -> None:
    require_type("text", text, str, "a string")
    if len(text) > LONGEST_TEXT:
        raise UserError(
            f"the text has {len(text):,} characters, and at most {LONGEST_TEXT:,} are said at once. Split it."
        )


def require_speed(speed: float) -> None:
    require_type("speed", speed, Real, "a number")
    if not SLOWEST <= speed <= FASTEST:
        raise UserError(f"the speed must be between {SLOWEST:g} and {FASTEST:g}, not {speed}.")


def load(folder: Place, *, device: str | None = None, vocoder: Place | None = None, step: Step = None) -> Synthesizer:
    """Open an export, a run, or anything that `model.base` takes. The device defaults to a GPU if there is one.

    Of a run it takes `step`, or else the best checkpoint, or else the newest. A Tacotron speaks through `vocoder`, a
    WaveRNN with the same mel settings, or else through Griffin-Lim.
    """
    require_type("folder", folder, str | os.PathLike, "a path")
    require_type("device", device, str | torch.device | None, "a name such as 'cuda'")
    require_type("vocoder", vocoder, str | os.PathLike | None, "a path")
    require_step(step)
    through = None if vocoder is None else os.fspath(vocoder)
    return Synthesizer(open_speaker(os.fspath(folder), choose_device(device), through, step))
