"""Generate audio sentence by sentence, trim the model's own silence, and insert the planned pauses in between."""

import warnings
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from torch import Tensor

from dstts.api.speaker import BatchSpeaker, Request, Speaker, Timed, Utterance
from dstts.audio.pacing import most_seconds, stretch, stretch_unfinished
from dstts.audio.silence import FADE_SECONDS, Audible, cut, opening, whole_frames
from dstts.batching import Progress, progress
from dstts.errors import UserError
from dstts.synthesis.script import Script, merged, pieces_of
from dstts.synthesis.speech import Speech
from dstts.synthesis.timing import Sentence, Word, shown, word_spans
from dstts.text import pauses
from dstts.text.pauses import Pause
from dstts.text.pronunciations import for_model

_LEAD_SECONDS = 0.02  # This much is kept before the first audible frame, so that a soft onset is not cut.
_SHORTEST_TAIL_SECONDS = 0.02
_LONGEST_SILENCE = 10  # A longer pause is split into several `Speech` objects of this many seconds.
_REMEMBERED_WORDS = 4096


class NothingToSay(UserError):
    """Signal that a text has no word that the model can pronounce."""


def nothing_to_say(script: Script) -> NothingToSay:
    """Return the error for a text that produces no audio. Its message quotes the start of the text."""
    text = " ".join(pieces_of(script[:50]))
    return NothingToSay(f"the text {text!r:.200} holds nothing that the model can pronounce.")


def model_text(speaker: Speaker, piece: str, language: str) -> str:
    """Return a sentence as the model receives it, with words replaced by the user's phonetic respellings of them."""
    return for_model(piece, getattr(speaker, "reads_phonemes", False), language)


def _require_finite(piece: str, audio: Tensor) -> None:
    if not audio.isfinite().all():
        raise UserError(f"the model's audio for {shown(piece)!r} is not finite. Its weights may be damaged.")


@dataclass
class Narrator:
    """Generate speech for texts that have been split into sentences and pauses, with one voice and set of options."""

    speaker: Speaker
    language: str
    voice: Any
    temperature: float | None
    seed: int
    speed: float
    stretch: float  # the part of the speed that the model does not apply itself
    on_sentence: Callable[[int, int], object] | None

    def __post_init__(self) -> None:
        self._phonemes = lru_cache(_REMEMBERED_WORDS)(self._phonemize)

    def narrate(self, scripts: Sequence[Script], streaming: bool = False) -> list[Iterator[Speech]]:
        """Return an iterator over the speech of each script, which is a text split into sentences and pauses.

        The scripts' sentences are generated in shared batches, so the iterators must be read in order. When streaming,
        a sentence may come in several pieces, and an empty piece follows each round of decoding without new audio.
        """
        results = progress(self.speaker, map(self._requests, scripts), streaming)
        counted = self._counted(results, sum(len(pieces_of(script)) for script in scripts))
        return [self._with_pauses(script, counted) for script in scripts]

    def _requests(self, script: Script) -> Iterator[Request]:
        for piece in pieces_of(script):
            text = model_text(self.speaker, piece, self.language)
            limit = most_seconds(text, self.language) if self.speaker.runs_away else None
            yield Request(text, self.language, self.voice, self.temperature, self.seed, limit)

    def _counted(self, results: Iterator[Progress], total: int) -> Iterator[Progress]:
        done = 0
        for result in results:
            if isinstance(result, Utterance) and self.on_sentence:
                done += 1
                self.on_sentence(done, total)
            yield result

    def _with_pauses(self, script: Script, results: Iterator[Progress]) -> Iterator[Speech]:
        """Yield a text's audio in pieces. The first piece of each sentence starts with the pause before it.

        The silence for a pause tag is yielded separately.
        """
        pause = Pause(0)
        tail = None  # the samples of silence that the last piece ended with
        for index, item in enumerate(script):
            if isinstance(item, Pause):
                pause = merged(pause, item)
                continue
            following = script[index + 1] if index + 1 < len(script) else None
            is_last = index + 2 == len(script)
            if not isinstance(following, Pause) or (is_last and not following.tagged):
                following = pauses.SENTENCE  # A voice agent plays its answers back to back.
            new_tail = yield from self._after_pause(self._growing(item, results, self._samples(following)), pause, tail)
            if new_tail is not None:
                tail = new_tail
                pause = Pause(0)
        if tail is None and not (pause.tagged and self._samples(pause)):
            raise nothing_to_say(script)
        if pause.tagged:
            yield from self._silence(self._samples(pause) - (tail or 0))

    def _after_pause(
        self, growing: Iterator[tuple[Speech | None, bool]], pause: Pause, tail: int | None
    ) -> Generator[Speech, None, int | None]:
        """Yield the rest of a pause, and then each new part of a sentence. Return the silent samples that it ends with.

        `tail` is that number for the sentence before. It is None if there is no such sentence, or it made no sound.
        """
        rate = self.speaker.sample_rate
        sent = 0
        for speech, is_finished in growing:
            if speech is None:
                yield Speech(np.zeros(0, np.float32), rate)
                continue
            (sentence,) = speech.sentences
            gap = max(0, self._samples(pause) - (tail or 0) - round(sentence.start * rate))
            if pause.tagged and not sent:
                yield from self._silence(gap)
            if pause.tagged or tail is None:
                gap = 0
            new_audio = np.pad(speech.audio, (gap, 0))[sent:]
            if is_finished:
                yield Speech(new_audio, rate, (sentence.shifted((gap - sent) / rate),))
                return len(speech.audio) - round(sentence.end * rate)
            yield Speech(new_audio, rate)
            sent += len(new_audio)
        return None

    def _growing(
        self, piece: str, results: Iterator[Progress], longest_tail: int
    ) -> Iterator[tuple[Speech | None, bool]]:
        """Yield a sentence's trimmed speech so far, or None if it has not grown, and whether it is finished."""
        while not isinstance(result := next(results), Utterance):
            yield self._settled(piece, result.audio, longest_tail) if result else None, False
        utterance = self._checked_and_stretched(piece, result)
        if len(utterance.audio):
            yield self._trimmed(piece, utterance, longest_tail), True

    def _settled(self, piece: str, audio: Tensor, longest_tail: int) -> Speech | None:
        """Return the speech that a sentence is sure to start with, given the start of its audio."""
        rate = self.speaker.sample_rate
        _require_finite(piece, audio)
        audio = whole_frames(stretch_unfinished(audio, rate, self.stretch), rate)
        if not len(audio) or opening(audio, rate) is None:
            return None
        # More audio can only move the end of the sentence later, so all but the fade-out stays.
        speech = self._trimmed(piece, Utterance(audio, True), longest_tail)
        return Speech(speech.audio[: -round(FADE_SECONDS * rate)], rate, speech.sentences)

    def _checked_and_stretched(self, piece: str, utterance: Utterance) -> Utterance:
        text = shown(piece)
        if not utterance.finished:
            warnings.warn(f"the model did not stop by itself, so the audio for {text!r} is cut off.", stacklevel=6)
        _require_finite(piece, utterance.audio)
        audio = stretch(utterance.audio, self.speaker.sample_rate, self.stretch)
        phonemes = [(symbol, min(round(start / self.stretch), len(audio))) for symbol, start in utterance.phonemes]
        return Utterance(audio, utterance.finished, phonemes)

    def _trimmed(self, piece: str, utterance: Utterance, longest_tail: int) -> Speech:
        """Trim the silence before the first word, and keep as much of the final decay as fits into the next pause."""
        rate = self.speaker.sample_rate
        audible = Audible(utterance.audio, rate)
        start, end = audible.within(0, len(utterance.audio))
        if isinstance(self.speaker, BatchSpeaker) and (first_sound := opening(utterance.audio, rate)) is not None:
            start, _ = Audible(first_sound, rate).within(0, len(first_sound))
        lead = round(_LEAD_SECONDS * rate)
        first = max(0, start - lead)
        last = end + max(longest_tail - lead, round(_SHORTEST_TAIL_SECONDS * rate))
        words = []
        if utterance.phonemes and isinstance(self.speaker, Timed):
            for text, *span in word_spans(piece, utterance.phonemes, self._phonemes):
                word_start, word_end = audible.within(*np.clip(span, start, end).tolist())
                words.append(Word(text, (word_start - first) / rate, (word_end - first) / rate))
        sentence = Sentence(shown(piece), (start - first) / rate, (end - first) / rate, tuple(words))
        return Speech(cut(utterance.audio, first, last, rate).numpy(), rate, (sentence,))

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
