"""A text as the words that are spoken, so that two spellings of the same speech compare as equal."""

import re
import unicodedata

from dstts.text import spoken
from dstts.text.languages import primary_language

DIGITS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
UNSPACED = ("zh", "yue", "ja", "th", "lo", "km", "my", "bo")  # Their characters count as words.
_APOSTROPHES = re.compile("['\N{RIGHT SINGLE QUOTATION MARK}]")


def spoken_words(text: str, language: str, digit_by_digit: bool = False) -> list[str]:
    """In lower case, without punctuation, and with numbers spelt out."""
    if digit_by_digit:
        text = re.sub("[0-9]", lambda digit: f" {DIGITS[int(digit[0])]} ", text)
    text = _APOSTROPHES.sub("", unicodedata.normalize("NFKC", spoken(text, language)))
    words = "".join(each if unicodedata.category(each)[0] in "LMN" else " " for each in text.lower()).split()
    return list("".join(words)) if primary_language(language) in UNSPACED else words
