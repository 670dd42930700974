"""Write out Roman numerals as words, as in `Henry VIII`, `Chapter IV` and `XIXe siècle`."""

import re

from dstts.text.english import Wording
from dstts.text.languages import primary_language
from dstts.text.numbers import numbers_of
from dstts.text.roman import english, european
from dstts.text.roman.numeral import INNER_STOP, replace_numerals, value

__all__ = ["inner_stops", "spell", "value"]

_WITH_INNER_STOP = re.compile(rf"\b(?:[IVXL]{{2,9}}|[ivx]{{2,9}}|(?<=[a-z] )[IVX]){INNER_STOP}")
_SYMBOLS = re.compile("[\u2160-\u216b\u2170-\u217b]+")


def inner_stops(text: str) -> list[tuple[int, int]]:
    """Return the spans of the Roman numerals, and of initials like them, whose full stop does not end a sentence."""
    return [found.span() for pattern in (_WITH_INNER_STOP, english.MIDDLE_INITIAL) for found in pattern.finditer(text)]


def spell(text: str, language: str, wording: Wording) -> str:
    """Write out a text's Roman numerals. In a language without rules, only symbols such as Ⅳ change, into digits."""
    code = primary_language(language)
    numbers = numbers_of(language, wording)
    if code == "en":
        text = re.sub(r"\bWW ?(II?|[12])\b", r"World War \1", text)
        return replace_numerals(text, english.Reader(numbers, text).read, "and|or|to|through", numbers.conventions.to)
    if code in european.USAGES:
        joiners = european.USAGES[code].joiners
        return replace_numerals(text, european.Reader(numbers).read, joiners, numbers.conventions.to)
    return _SYMBOLS.sub(lambda found: str(value(found[0]) or found[0]), text)
