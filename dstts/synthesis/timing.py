"""Compute when each sentence and each written word starts and ends in generated audio."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import numpy as np

from dstts.text.markup import without_decoration
from dstts.text.pronunciations import MARKUP

# A word ends at a space, at a dash, or at a comma of a script without spaces.
_BREAKS = "—、\N{FULLWIDTH COMMA}\N{FULLWIDTH SEMICOLON}"
_WORD = re.compile(rf"(?:(?:{MARKUP.pattern})|[^\s{_BREAKS}])+[\s{_BREAKS}]*|[\s{_BREAKS}]+", MARKUP.flags)


class Word(NamedTuple):
    """Hold a written word with its punctuation, and its start and end in seconds from the start of the audio."""

    text: str
    start: float
    end: float


class Sentence(NamedTuple):
    """Hold a sentence with its start and end in seconds. It has `words` only if the model predicts durations."""

    text: str
    start: float
    end: float
    words: tuple[Word, ...] = ()

    def shifted(self, seconds: float) -> Self:
        words = tuple(Word(word.text, word.start + seconds, word.end + seconds) for word in self.words)
        return self._replace(start=self.start + seconds, end=self.end + seconds, words=words)


def shown(text: str) -> str:
    """Return a text as a subtitle shows it: without markup, and with its numbers in digits."""
    return " ".join(without_decoration(text).split())


def word_spans(
    piece: str, phonemes: Sequence[tuple[str, int]], phonemize: Callable[[str], str]
) -> list[tuple[str, int, int]]:
    """Return each written word of a generated sentence, with the audio samples at which it starts and ends.

    One written word may be several spoken ones, as "1984" is, and a phonemizer may merge two. So each word is
    phonemized on its own, and those phonemes are aligned with the sentence's by their edit distance.
    """
    from rapidfuzz.distance import Levenshtein

    texts, sounds = _words_with_phonemes(piece, phonemize)
    if not texts:
        return []
    in_sentence = "".join(symbol for symbol, _ in phonemes)
    alone = " ".join(sounds)
    edits = Levenshtein.opcodes(alone, in_sentence)
    firsts = np.cumsum([0, *(len(sound) + 1 for sound in sounds[:-1])])
    sources = [*(edit.src_start for edit in edits), len(alone)]
    targets = [*(edit.dest_start for edit in edits), len(in_sentence)]
    bounds = [0, *np.interp(firsts[1:], sources, targets).round().astype(int).tolist(), len(in_sentence)]
    starts = [*(start for _, start in phonemes), phonemes[-1][1]]
    spans = []
    for text, first, end in zip(texts, bounds, bounds[1:], strict=False):
        fallback = [min(first, len(in_sentence) - 1)]
        voiced = [index for index in range(first, end) if in_sentence[index].isalpha()] or fallback
        spans.append((text, starts[voiced[0]], starts[voiced[-1] + 1]))
    return spans


def _words_with_phonemes(piece: str, phonemize: Callable[[str], str]) -> tuple[list[str], list[str]]:
    """Split a text into words and phonemize each. A silent token, such as a lone dash, joins the word before it."""
    written: list[str] = []
    sounds: list[str] = []
    opening = ""
    for word in _WORD.finditer(piece):
        sound = phonemize(word[0].strip())
        if any(map(str.isalpha, sound)):
            written.append(opening + word[0])
            sounds.append(sound)
            opening = ""
        elif written:
            written[-1] += word[0]
            sounds[-1] += f" {sound}".rstrip()
        else:
            opening += word[0]
    return list(map(shown, written)), sounds
