"""Splitting long text into pieces that a model can say in one breath, and joining their sound."""

import re
from collections.abc import Sequence

import torch
from torch import Tensor

PAUSE_SECONDS = 0.15

_TITLES = ("mr", "mrs", "ms", "dr", "prof", "st", "vs", "e.g", "i.e")
_NOT_AFTER_TITLE = "".join(rf"(?<!\b{re.escape(title)})" for title in _TITLES)
_CLOSERS = "\"'\N{RIGHT DOUBLE QUOTATION MARK}\N{RIGHT SINGLE QUOTATION MARK}»」』)"
_WIDE_STOPS = "。\N{FULLWIDTH EXCLAMATION MARK}\N{FULLWIDTH QUESTION MARK}"
_SENTENCE_END = re.compile(
    # A full stop ends no sentence after a title or an initial. Chinese and Japanese put no space after theirs.
    rf"(?:(?i:{_NOT_AFTER_TITLE})(?<!\b[A-HJ-Z])\.|[!?…؟।])[{_CLOSERS}]*\s+|[{_WIDE_STOPS}]+[{_CLOSERS}]*|\n\s*\n"
)
_PAUSES = (re.compile("[,;:—،]\\s|[、\N{FULLWIDTH COMMA}\N{FULLWIDTH SEMICOLON}]"), re.compile(r"\s"))


def split_sentences(text: str, longest: int) -> list[str]:
    """Sentences of at most `longest` characters. Nothing but white space is lost."""
    ends = [match.end() for match in _SENTENCE_END.finditer(text)]
    sentences = (" ".join(text[start:end].split()) for start, end in zip([0, *ends], [*ends, len(text)], strict=True))
    return [piece for sentence in sentences if sentence for piece in _shorten(sentence, longest)]


def join_sentences(sounds: Sequence[Tensor], rate: int) -> Tensor:
    pause = torch.zeros(round(PAUSE_SECONDS * rate))
    return torch.cat([piece for sound in sounds for piece in (pause, sound)][1:])


def _shorten(sentence: str, longest: int) -> list[str]:
    """Cut at the last comma that fits, or else at the last space, or else anywhere."""
    pieces = []
    while len(sentence) > longest:
        cuts = ([match.end() for match in pause.finditer(sentence[: longest + 1])] for pause in _PAUSES)
        fitting = ([cut for cut in found if len(sentence[:cut].rstrip()) <= longest] for found in cuts)
        cut = next(filter(None, fitting), [longest])[-1]
        pieces.append(sentence[:cut].rstrip())
        sentence = sentence[cut:].lstrip()
    return [*pieces, sentence]
