"""Parsing a Roman numeral, and finding the candidates in a text."""

import re
import unicodedata
from itertools import zip_longest

_LETTERS = {"I": 1, "V": 5, "X": 10, "L": 50, "C": 100, "D": 500, "M": 1000}
_WELL_FORMED = re.compile("(?=.)M{0,3}(?:C[MD]|D?C{0,3})(?:X[CL]|L?X{0,3})(?:I[XV]|V?I{0,3})")


def value(text: str) -> int | None:
    """Return the number that `XIV`, `xiv` or `Ⅳ` stands for, or None if the text is not exactly one numeral."""
    if len(text) > 15:  # MMMDCCCLXXXVIII is the longest.
        return None
    letters = unicodedata.normalize("NFKC", text)
    if not (letters.isascii() and (letters.isupper() or letters.islower()) and _WELL_FORMED.fullmatch(letters.upper())):
        return None
    numbers = [_LETTERS[letter] for letter in letters.upper()]
    return sum(-this if this < later else this for this, later in zip_longest(numbers, numbers[1:], fillvalue=0))
