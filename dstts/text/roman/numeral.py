# ruff: noqa: RUF001
"""Parse Roman numerals, and find the sequences of letters in a text that could be one."""

import re
import unicodedata
from collections.abc import Callable
from itertools import zip_longest
from typing import NamedTuple

_LETTERS = {"I": 1, "V": 5, "X": 10, "L": 50, "C": 100, "D": 500, "M": 1000}
_WELL_FORMED = re.compile("(?=.)M{0,3}(?:C[MD]|D?C{0,3})(?:X[CL]|L?X{0,3})(?:I[XV]|V?I{0,3})")
# These abbreviations were expanded earlier, so they lack a capital even at a sentence's start.
_TITLES = "mister|missus|miz|doctor|saint"
# Older books, and German, put a stop after a numeral in the middle of a sentence: "Charles II. was".
INNER_STOP = rf"\.(?=[,;:]|['’]s\b|\s(?!{_TITLES})[a-zà-ÿ]|\s(?:Jahrh|Weltkrieg|Kapitel\b|Buch\b|Akt\b|Teil\b))"
_CANDIDATE = re.compile(
    r"(?P<dash>(?<=[IVXLivxl])[-–])?"
    r"(?:(?<![\w&<|\[])(?<![A-Za-z]['’])(?P<letters>[IVXLCDM]++|[ivxlc]++)|(?P<symbols>[\u2160-\u217f]++))"
    r"(?P<suffix>th|[nr]d|er?|ème|[èe]?re|\.?[ºª°])?(?![\w&>|\]])"
    rf"(?P<stop>{INNER_STOP})?"
)
_CONTEXT = 60  # The context is this many characters on each side. A fixed window keeps the time linear.
# These valid numerals are more often a word, a size or an abbreviation.
_ALSO_WORDS = re.compile("(?i:.|iv|xxx?|[ivx]*[lcdm].{0,2}|mmxx)|vi|xi")
_LONG_BUT_PLAIN = re.compile("(?i:XL[IV]+|L[VX]I+|LXV)")


class Numeral(NamedTuple):
    """Hold letters that may be a Roman numeral, with their value and the text around them."""

    letters: str
    number: int
    suffix: str  # This is an ordinal's suffix, as in XIXe.
    before: str
    after: str
    is_certain: bool  # The letters alone show that it is a numeral.
    continues: bool  # It follows a smaller numeral in a list or a range.


def value(text: str) -> int | None:
    """Return the number that `XIV`, `xiv` or `Ⅳ` stands for, or None if the text is not exactly one numeral."""
    if len(text) > 15:  # MMMDCCCLXXXVIII is the longest.
        return None
    letters = unicodedata.normalize("NFKC", text)
    if not (letters.isascii() and (letters.isupper() or letters.islower()) and _WELL_FORMED.fullmatch(letters.upper())):
        return None
    numbers = [_LETTERS[letter] for letter in letters.upper()]
    return sum(-this if this < later else this for this, later in zip_longest(numbers, numbers[1:], fillvalue=0))


def replace_numerals(text: str, read: Callable[[Numeral], str | None], joiners: str, to: str) -> str:
    """Replace each possible Roman numeral in a text by the words that `read` returns, unless it returns None.

    `joiners` is a pattern for the words between the numerals of a list, and `to` replaces the dash of a range.
    """
    between = re.compile(rf"(?:\.?,? (?:(?:{joiners}|&) )?|/)?", re.IGNORECASE)
    last_end = 0
    last_number = 4000

    def replace(found: re.Match[str]) -> str:
        nonlocal last_end, last_number
        letters = unicodedata.normalize("NFKC", found["letters"] or found["symbols"])
        number = value(letters)
        if number is None:
            return found[0]
        start = found.start() + bool(found["dash"])
        end = found.end() - bool(found["stop"])
        is_word = _ALSO_WORDS.fullmatch(letters) and not _LONG_BUT_PLAIN.fullmatch(letters)
        numeral = Numeral(
            letters,
            number,
            suffix=found["suffix"] or "",
            before=text[max(0, start - _CONTEXT) : start],
            after=text[end : end + _CONTEXT],
            is_certain=bool(found["symbols"]) or not is_word,
            continues=last_number < number < last_number + 30
            and bool(between.fullmatch(text, last_end, found.start())),
        )
        words = read(numeral)
        if words is None:
            return found[0]
        last_end = found.end()
        last_number = number
        if found["dash"]:
            return f" {to} {words}" if numeral.continues else f"-{words}"
        return " " * numeral.before[-1:].isalpha() + words

    return _CANDIDATE.sub(replace, text)
