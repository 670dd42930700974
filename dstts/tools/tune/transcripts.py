"""Sharing a long recording's transcript out among its clips, by what Whisper has heard in each."""

import math
import re
from collections.abc import Sequence
from itertools import product

import jiwer

from dstts.evaluation.scores import count_errors
from dstts.text.inline import MARKUP, as_written
from dstts.text.sentences import UNSPACED_LETTERS

MOST_WRONG = 0.25  # of a clip's characters. Past that, the transcript is taken not to be of this clip.
_SHIFTS = (0, -1, 1, -2, 2)  # in words
_OPENING = "\u201c\u300a\u300c\u300e\uff08"  # quotes and brackets
_CHARACTER = f"[{_OPENING}]{{0,3}}[{UNSPACED_LETTERS}]"
# In a script without spaces, each character is a word. A word keeps the punctuation and the space after it.
_WORD = re.compile(rf"(?:{_CHARACTER}[^\w\s\[{_OPENING}]*|(?:{MARKUP.pattern}|(?!{_CHARACTER})\S)+) ?")


def share_out(transcript: str, heard: Sequence[str], language: str) -> list[str | None]:
    """For each clip, its stretch of the transcript, or None if none is close to what was heard."""
    written = _words(" ".join(transcript.split()))
    spoken = [(clip, word) for clip, text in enumerate(heard) for word in _words(text)]
    places: list[list[int]] = [[] for _ in heard]
    if written and spoken:
        wanted = " ".join(map(_bare, written))
        got = " ".join(_bare(word) for _, word in spoken)
        for chunk in jiwer.process_words(wanted, got).alignments[0]:
            own = spoken[chunk.hyp_start_idx : chunk.hyp_end_idx]
            for place, (clip, _) in zip(range(chunk.ref_start_idx, chunk.ref_end_idx), own, strict=False):
                places[clip].append(place)
    return [_closest(written, own, said, language) for own, said in zip(places, heard, strict=True)]


def _words(text: str) -> list[str]:
    return [word[0] for word in _WORD.finditer(text)]


def _bare(word: str) -> str:
    return "".join(filter(str.isalnum, as_written(word).casefold())) or "-"


def _closest(written: Sequence[str], places: Sequence[int], heard: str, language: str) -> str | None:
    """Whole words align poorly where a number is spelt out, so both ends may still move a little."""
    best = None
    fewest = math.inf
    for before, after in product(_SHIFTS, repeat=2) if places else ():
        text = "".join(written[max(0, places[0] + before) : max(0, places[-1] + 1 + after)]).rstrip()
        errors = count_errors(text, heard, language)
        if errors and errors.wrong_characters < fewest and errors.wrong_characters <= MOST_WRONG * errors.characters:
            best = text
            fewest = errors.wrong_characters
    return best
