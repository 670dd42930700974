# ruff: noqa: RUF001
"""Provide the optional imports and the punctuation rules that Kokoro's Japanese and Mandarin phonemizers share."""

import importlib
import re
from collections.abc import Callable, Sequence
from functools import cache
from importlib import metadata
from types import ModuleType

from dstts.api import UserError
from dstts.api.text import Span, first_line

VERSION = 1  # Raise this when japanese.py, counters.py or chinese.py reads any text differently, to rebuild caches.
# This `regex` pattern matches a phrase that is read as English. It includes Greek letters, which English can name.
LATIN_WORDS = r"[\p{Latin}\p{Greek}]+(?:[ '’2-][\p{Latin}\p{Greek}]+)*"  # The 2 is that of "B2B".
PLACEHOLDER = "\N{OBJECT REPLACEMENT CHARACTER}"  # This is the placeholder for a word whose phonemes are given.

_LANGUAGES = {"ja": "Japanese", "zh": "Mandarin"}
_PACKAGES = ("fugashi", "unidic-lite", "opencc", "pypinyin", "rjieba")
_MARKS = str.maketrans("。、「」『』〈〉‘’«»【】《》〔〕[]{}〜~―─–", ".,“”“”“”“”“”()()()()()—————")
_UNSPOKEN = re.compile(rf"[^\w\s;:,.!?—…\"“”()→↗↓↘\u0303{PLACEHOLDER}]")


def version() -> str:
    """Return a cache key that changes whenever the Japanese or Mandarin phonemes of a text might."""
    installed = [found.version for name in _PACKAGES for found in metadata.distributions(name=name)]
    return f"{VERSION} {installed}"


@cache
def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional module, or raise a UserError that names the extra which installs it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise UserError(
            f"Kokoro needs the extra '{extra}' to read {_LANGUAGES[extra]} ({first_line(error)}). "
            f"Install dstts[{extra}]."
        ) from error


def read_spans(spans: Sequence[Span], read: Callable[[str], str]) -> str:
    """Phonemize the pieces of a text in one pass, keeping any pronunciations that the user gave for single words.

    A placeholder stands in for each such word. That preserves the context, so that は is still read as a particle after
    it.
    """
    given = (span.phonemes for span in spans if span.phonemes)
    text = "".join(f" {PLACEHOLDER} " if span.phonemes else span.text.replace(PLACEHOLDER, " ") for span in spans)
    return re.sub(PLACEHOLDER, lambda found: next(given), read(text))


def plain_marks(phonemes: str) -> str:
    """Replace wide punctuation with the marks that Kokoro has tokens for, and space them as in English."""
    plain = _UNSPOKEN.sub(" ", phonemes.translate(_MARKS))
    plain = re.sub(r"\.{3}", "…", plain)
    plain = re.sub(r"([;:,.!?…”)])", r"\1 ", re.sub(r"([“(])", r" \1", plain))
    return re.sub(r" (?=[;:,.!?…”)])|(?<=[“(]) ", "", " ".join(plain.split()))
