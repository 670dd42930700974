# ruff: noqa: RUF001
"""What Kokoro's Japanese and Mandarin front ends share: their optional packages, and their punctuation."""

import importlib
import re
from collections.abc import Callable, Sequence
from functools import cache
from importlib import metadata
from types import ModuleType

from dstts.errors import UserError, first_line
from dstts.text.pronunciations import Span

VERSION = 1  # for the caches. Raise it when japanese.py, counters.py or chinese.py reads any text differently.
# For the `regex` package: a phrase that is read as English. Greek letters count, since English names them.
LATIN_WORDS = r"[\p{Latin}\p{Greek}]+(?:[ '’2-][\p{Latin}\p{Greek}]+)*"  # The 2 is that of "B2B".
GIVEN = "\N{OBJECT REPLACEMENT CHARACTER}"  # stands for a word whose phonemes are given

_LANGUAGES = {"ja": "Japanese", "zh": "Mandarin"}
_PACKAGES = ("fugashi", "unidic-lite", "opencc", "pypinyin", "rjieba")
_MARKS = str.maketrans("。、「」『』〈〉‘’«»【】《》〔〕[]{}〜~―─–", ".,“”“”“”“”“”()()()()()—————")
_UNSPOKEN = re.compile(rf"[^\w\s;:,.!?—…\"“”()→↗↓↘\u0303{GIVEN}]")


def version() -> str:
    """Return all that the readings depend on besides the text, for the keys of caches."""
    installed = [found.version for name in _PACKAGES for found in metadata.distributions(name=name)]
    return f"{VERSION} {installed}"


@cache
def import_extra(module: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise UserError(
            f"Kokoro needs the extra '{extra}' to read {_LANGUAGES[extra]} ({first_line(error)}). "
            f"Install dstts[{extra}]."
        ) from error


def read_spans(spans: Sequence[Span], read: Callable[[str], str]) -> str:
    """Read the spans as one text, so that は stays a particle after a word whose phonemes are given."""
    given = (span.phonemes for span in spans if span.phonemes)
    text = "".join(f" {GIVEN} " if span.phonemes else span.text.replace(GIVEN, " ") for span in spans)
    return re.sub(GIVEN, lambda place: next(given), read(text))


def plain_marks(phonemes: str) -> str:
    """Replace wide punctuation with the marks that Kokoro has tokens for, and space them as in English."""
    plain = _UNSPOKEN.sub(" ", phonemes.translate(_MARKS))
    plain = re.sub(r"\.{3}", "…", plain)
    plain = re.sub(r"([;:,.!?…”)])", r"\1 ", re.sub(r"([“(])", r" \1", plain))
    return re.sub(r" (?=[;:,.!?…”)])|(?<=[“(]) ", "", " ".join(plain.split()))
