"""Saying a script: each piece without the model's own silence, and with the script's pauses between the pieces."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import torch

from dstts.api.speaker import Speaker, Timed, Utterance
from dstts.audio.pacing import most_seconds, stretch
from dstts.audio.silence import Audible, cut
from dstts.errors import UserError
from dstts.synthesis.script import Script, merged
from dstts.synthesis.speech import Speech
from dstts.synthesis.timing import Sentence, Word, shown, word_spans
from dstts.text import pauses
from dstts.text.pauses import Pause
from dstts.text.pronunciations import for_model

_LEAD_SECONDS = 0.02  # kept before the first audible frame, for a soft onset
_SHORTEST_TAIL_SECONDS = 0.02
_LONGEST_SILENCE = 10  # seconds in one `Speech`
_REMEMBERED_WORDS = 4096


class NothingToSay(UserError):
    """The text has no word that the model can pronounce."""


def model_text(speaker: Speaker, piece: str, language: str) -> str:
    """Return a piece as this model takes it: with respellings in place of their words."""
    return for_model(piece, getattr(speaker, "reads_phonemes", False), language)


@dataclass
class Narrator:
    speaker: Speaker
    language: str
    voice: Any
    temperature: float | None
    generator: torch.Generator
    speed: float
    stretch: float  # the part of the speed that the model does not apply itself
    on_sentence: Callable[[int, int], object] | None

    def __post_init__(self) -> None:
        self._phonemes = lru_cache(_REMEMBERED_WORDS)(self._phonemize)

    def narrate(self, script: Script) -> Iterator[Speech]:
        """Yield a `Speech` for each piece, which begins with the pause before it. A tag's pause comes on its own."""
        rate = self.speaker.sample_rate
        total = sum(isinstance(item, str) for item in script)
        done = 0
        pause = Pause(0)
        tail = None  # the samples of silence that the last piece ended with
        for index, item in enumerate(script):
            if isinstance(item, Pause):
                pause = merged(pause, item)
                continue
            said = self._say(item)
            done += 1
            if self.on_sentence:
                self.on_sentence(done, total)
            if not len(said.audio):
                continue
            following = script[index + 1] if index + 1 < len(script) else None
            is_last = done == total
            if not isinstance(following, Pause) or (is_last and not following.tagged):
                following = pauses.SENTENCE  # A voice agent plays its answers back to back.
            speech = self._trimmed(item, said, self._samples(following))
            (sentence,) = speech.sentences
            gap = max(0, self._samples(pause) - (tail or 0) - round(sentence.start * rate))
            if pause.tagged:
                yield from self._silence(gap)
            if pause.tagged or tail is None:
                gap = 0
            yield Speech(np.pad(speech.audio, (gap, 0)), rate, (sentence.shifted(gap / rate),))
            tail = len(speech.audio) - round(sentence.end * rate)
            pause = Pause(0)
        if tail is None and not (pause.tagged and self._samples(pause)):
            text = " ".join(item for item in script[:50] if isinstance(item, str))
            raise NothingToSay(f"the text {text!r:.200} holds nothing that the model can pronounce.")
        if pause.tagged:
            yield from self._silence(self._samples(pause) - (tail or 0))

    def _say(self, piece: str) -> Utterance:
        text = model_text(self.speaker, piece, self.language)
        most = most_seconds(text, self.language) if self.speaker.runs_away else None
        said = self.speaker.say(text, self.language, self.voice, self.temperature, self.generator, most)
        if not said.finished:
            warnings.warn(f"the model did not stop by itself, so the audio for {text!r} is cut off.", stacklevel=4)
        if not said.audio.isfinite().all():
            raise UserError(f"the model's audio for {text!r} is not finite. Its weights may be damaged.")
        audio = stretch(said.audio, self.speaker.sample_rate, self.stretch)
        phonemes = [(symbol, min(round(start / self.stretch), len(audio))) for symbol, start in said.phonemes]
        return Utterance(audio, said.finished, phonemes)

    def _trimmed(self, piece: str, said: Utterance, longest_tail: int) -> Speech:
        """Cut the silence before the first word. The model's own decay stays, as far as the next pause has room."""
        rate = self.speaker.sample_rate
        audible = Audible(said.audio, rate)
        start, end = audible.within(0, len(said.audio))
        lead = round(_LEAD_SECONDS * rate)
        first = max(0, start - lead)
        last = end + max(longest_tail - lead, round(_SHORTEST_TAIL_SECONDS * rate))
        words = []
        if said.phonemes and isinstance(self.speaker, Timed):
            for text, *span in word_spans(piece, said.phonemes, self._phonemes):
                word_start, word_end = audible.within(*np.clip(span, start, end).tolist())
                words.append(Word(text, (word_start - first) / rate, (word_end - first) / rate))
        sentence = Sentence(shown(piece), (start - first) / rate, (end - first) / rate, tuple(words))
        return Speech(cut(said.audio, first, last, rate).numpy(), rate, (sentence,))

    def _phonemize(self, word: str) -> str:
        assert isinstance(self.speaker, Timed)
        return self.speaker.phonemize(model_text(self.speaker, word, self.language), self.language)

    def _samples(self, pause: Pause) -> int:
        seconds = pause.seconds if pause.tagged else pause.seconds / self.speed
        return round(seconds * self.speaker.sample_rate)

    def _silence(self, samples: int) -> Iterator[Speech]:
        rate = self.speaker.sample_rate
        for start in range(0, samples, _LONGEST_SILENCE * rate):
            yield Speech(np.zeros(min(_LONGEST_SILENCE * rate, samples - start), np.float32), rate)
