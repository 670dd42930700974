"""A text as the words that are spoken, so that two spellings of the same speech compare as equal."""

import re
import unicodedata

from num2words import CONVERTER_CLASSES, num2words

DIGITS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
UNSPACED = ("zh", "yue", "ja", "th", "lo", "km", "my", "bo")  # Their characters count as words.
_APOSTROPHES = re.compile("['\N{RIGHT SINGLE QUOTATION MARK}]")
_NUMBER = re.compile(r"(?<![0-9])(?:[0-9]{1,3}(?:[,.][0-9]{3}){1,2}|[0-9]{1,9})(?![0-9])")


def primary_language(code: str) -> str:
    """`pt` for `pt-BR`."""
    return re.split("[-_]", code.lower())[0]


def spoken_words(text: str, language: str, digit_by_digit: bool = False) -> list[str]:
    """In lower case, without punctuation, and with numbers spelt out where num2words has the language."""
    language = primary_language(language)
    text = _APOSTROPHES.sub("", unicodedata.normalize("NFKC", text))
    if digit_by_digit:
        text = re.sub("[0-9]", lambda digit: f" {DIGITS[int(digit[0])]} ", text)
    elif language in CONVERTER_CLASSES:
        text = _NUMBER.sub(lambda number: f" {num2words(int(re.sub('[,.]', '', number[0])), lang=language)} ", text)
    words = "".join(each if unicodedata.category(each)[0] in "LMN" else " " for each in text.lower()).split()
    return list("".join(words)) if language in UNSPACED else words
