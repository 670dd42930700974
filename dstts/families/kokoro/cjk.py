# ruff: noqa: RUF001
"""What Kokoro's Japanese and Mandarin front ends share: their optional packages, and their punctuation."""

import importlib
import re
from functools import cache
from importlib import metadata
from types import ModuleType

from dstts.errors import UserError, first_line

VERSION = 1  # for the caches. Raise it when japanese.py, counters.py or chinese.py reads any text differently.
# For the `regex` package: a phrase that is read as English. Greek letters count, since English names them.
LATIN_WORDS = r"[\p{Latin}\p{Greek}]+(?:[ '’2-][\p{Latin}\p{Greek}]+)*"  # The 2 is that of "B2B".

_LANGUAGES = {"ja": "Japanese", "zh": "Mandarin"}
_PACKAGES = ("fugashi", "unidic-lite", "opencc", "pypinyin", "rjieba")
_MARKS = str.maketrans("。、「」『』〈〉‘’«»【】《》〔〕[]{}〜~―─–", ".,“”“”“”“”“”()()()()()—————")
_UNSPOKEN = re.compile(r"[^\w\s;:,.!?—…\"“”()→↗↓↘\u0303]")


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


def plain_marks(phonemes: str) -> str:
    """Replace wide punctuation with the marks that Kokoro has tokens for, and space them as in English."""
    plain = _UNSPOKEN.sub(" ", phonemes.translate(_MARKS))
    plain = re.sub(r"\.{3}", "…", plain)
    plain = re.sub(r"([;:,.!?…”)])", r"\1 ", re.sub(r"([“(])", r" \1", plain))
    return re.sub(r" (?=[;:,.!?…”)])|(?<=[“(]) ", "", " ".join(plain.split()))
