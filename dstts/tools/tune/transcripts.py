"""Work with the transcripts that come with recordings: detect their language, and split them among clips."""

import re
from collections.abc import Sequence
from itertools import product

import jiwer

from dstts.errors import UserError
from dstts.evaluation.scores import count_errors
from dstts.text import detection, inline, sentences

_MAX_ERROR_RATE = 0.25  # With more character errors than this, a piece of transcript does not belong to the clip.
_MIN_LANGUAGE_PROBABILITY = 0.7
_ODDS_AGAINST_ENGLISH = 100  # A few names or numbers fit any language a little, so they count as English.
_SHIFTS = (0, -1, 1, -2, 2)  # Each end of a clip's text may move by this many words.
_OPENING = "\u201c\u300a\u300c\u300e\uff08"  # opening quotation marks and brackets
_CHARACTER = f"[{_OPENING}]{{0,3}}[{sentences.UNSPACED_LETTERS}]"
# In a script without spaces, each character is a word. A word keeps the punctuation and the space after it.
_WORD = re.compile(rf"(?:{_CHARACTER}[^\w\s\[{_OPENING}]*|(?:{inline.MARKUP.pattern}|(?!{_CHARACTER})\S)+) ?")


def language_of_texts(texts: Sequence[str]) -> str:
    """Detect the language of the transcripts. Ask for --language if it is not English and remains unclear."""
    ranking = detection.rank_languages(texts)
    likeliest, probability = ranking[0]
    if probability < _ODDS_AGAINST_ENGLISH * dict(ranking)["en"]:
        return "en"
    if probability < _MIN_LANGUAGE_PROBABILITY or len(likeliest) > 2:  # Three-letter codes are mostly dialects.
        raise UserError(f"the transcripts may be in '{likeliest}' or '{ranking[1][0]}'. Give --language.")
    return str(likeliest)


def split_transcript(transcript: str, heard: Sequence[str], language: str) -> list[str | None]:
    """Split a recording's transcript among its clips, by aligning it with what Whisper heard in each clip.

    A clip gets None if no part of the transcript is close to what Whisper heard.
    """
    written = _words(" ".join(transcript.split()))
    spoken = [(clip, word) for clip, text in enumerate(heard) for word in _words(text)]
    positions: list[list[int]] = [[] for _ in heard]
    if written and spoken:
        reference = " ".join(map(_bare, written))
        hypothesis = " ".join(_bare(word) for _, word in spoken)
        for chunk in jiwer.process_words(reference, hypothesis).alignments[0]:
            aligned = spoken[chunk.hyp_start_idx : chunk.hyp_end_idx]
            for position, (clip, _) in zip(range(chunk.ref_start_idx, chunk.ref_end_idx), aligned, strict=False):
                positions[clip].append(position)
    return [_closest(written, aligned, text, language) for aligned, text in zip(positions, heard, strict=True)]


def _words(text: str) -> list[str]:
    return [word[0] for word in _WORD.finditer(text)]


def _bare(word: str) -> str:
    return "".join(filter(str.isalnum, inline.as_written(word).casefold())) or "-"


def _closest(written: Sequence[str], positions: Sequence[int], heard: str, language: str) -> str | None:
    """Return the stretch of a transcript near given word indices that best matches Whisper's text for a clip.

    Return None if no stretch is close. Words align poorly where a number is spelt out, so each end of the range may
    move a little.
    """
    close = {}  # This maps each text that is close enough to its number of wrong characters.
    for before, after in product(_SHIFTS, repeat=2) if positions else ():
        text = "".join(written[max(0, positions[0] + before) : max(0, positions[-1] + 1 + after)]).rstrip()
        errors = count_errors(text, heard, language)
        if errors and errors.wrong_characters <= _MAX_ERROR_RATE * errors.characters:
            close[text] = errors.wrong_characters
    return min(close, key=close.__getitem__, default=None)
