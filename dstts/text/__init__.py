"""Normalise written text into the words that a person would say. All families use this to train and to generate.

The words for numbers come from num2words. Each language's number format, months, units and currencies come from
Unicode's locale data (CLDR), through Babel. docs/text.md gives examples.
"""

import re
import unicodedata
from functools import cache, lru_cache
from importlib import metadata

from dstts.text import (
    abbreviations,
    addresses,
    chinese,
    english,
    formulas,
    languages,
    markup,
    notation,
    roman,
    shorthand,
    typography,
)

VERSION = 2  # Raise it when this package reads any text differently, or caches will keep the old reading.
_JAPANESE_UNITS = str.maketrans({"$": "ドル", "£": "ポンド", "€": "ユーロ", "%": "パーセント", "°": "度"})


@lru_cache(maxsize=16)  # A family normalises one sentence several times in a row.
def spoken(text: str, language: str, wording: english.Wording = english.PLAIN) -> str:
    """Normalise a text for speech: remove its markup, and write out numbers, abbreviations and symbols as words.

    Punctuation stays. So do the digits of Japanese, and of any language that num2words does not support.
    """
    language = "zh" if languages.base_language(language) == "zh" else language
    code = languages.primary_language(language)
    text = markup.without_decoration(markup.normalise_unicode("NFC", text))
    text = addresses.spell(text, language, wording)
    text = abbreviations.written_out(text, language, wording)
    text = roman.spell(text, language, wording)
    if code == "ja":  # A Japanese number's reading depends on the counter word after it, so the digits stay.
        return re.sub(r"([$£€])(\d(?:[\d,.]*\d)?)", r"\2\1", text).translate(_JAPANESE_UNITS)
    text = formulas.spell(text, language)
    if code == "en":
        text = shorthand.written_out(text)
    if re.search("[0-9¼-¾⅓-⅞]", text):
        text = typography.with_plain_ranges(text)
        text = chinese.spell(text) if code == "zh" else notation.speller_of(language, wording).spell(text)
    names = zip(languages.SYMBOLS, languages.conventions_of(language).symbols.split("|"), strict=False)
    words = {ord(symbol): f" {word} " for symbol, word in names if word}
    text = " ".join(text.translate(words).split())
    if code == "en":
        text = typography.without_false_initials(text)
    return typography.typeset(text) if wording.typeset else text


@cache
def version() -> str:
    """Return a cache key that changes whenever `spoken` might give a different result for the same text."""
    return f"{VERSION} {metadata.version('num2words')} {metadata.version('babel')} {unicodedata.unidata_version}"
