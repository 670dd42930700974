"""From written text to the words that a person would say. Every family trains on them, and speaks them.

num2words has the numbers' words, and Unicode's CLDR, through Babel, each language's number format, months, units and
currencies. docs/text.md lists the rules.
"""

import re
import unicodedata
from functools import cache
from importlib import metadata

from dstts.text import abbreviations, addresses, chinese, formulas, roman, shorthand, typography
from dstts.text.english import PLAIN, Wording
from dstts.text.languages import SYMBOLS, base_language, conventions_of, primary_language
from dstts.text.markup import normalized, without_decoration
from dstts.text.notation import speller_of

VERSION = 2  # Raise it when this package reads any text differently, or caches will keep the old reading.
_JAPANESE_UNITS = str.maketrans({"$": "ドル", "£": "ポンド", "€": "ユーロ", "%": "パーセント", "°": "度"})


def spoken(text: str, language: str, wording: Wording = PLAIN) -> str:
    """Return the words to say. Punctuation stays, and so do digits in a language that num2words lacks."""
    language = "zh" if base_language(language) == "zh" else language
    code = primary_language(language)
    text = without_decoration(normalized("NFC", text))
    text = addresses.spell(text, language, wording)
    text = abbreviations.written_out(text, language, wording)
    text = roman.spell(text, language, wording)
    if code == "ja":  # How a number is read there depends on its counter, which the models learn from the digits.
        return re.sub(r"([$£€])(\d(?:[\d,.]*\d)?)", r"\2\1", text).translate(_JAPANESE_UNITS)
    text = formulas.spell(text, language)
    if code == "en":
        text = shorthand.written_out(text)
    if re.search("[0-9¼-¾⅓-⅞]", text):
        text = typography.with_plain_ranges(text)
        text = chinese.spell(text) if code == "zh" else speller_of(language, wording).spell(text)
    names = zip(SYMBOLS, conventions_of(language).symbols.split("|"), strict=False)
    words = {ord(symbol): f" {word} " for symbol, word in names if word}
    text = " ".join(text.translate(words).split())
    if code == "en":
        text = typography.without_false_initials(text)
    return typography.typeset(text) if wording.typeset else text


@cache
def version() -> str:
    """All that `spoken` depends on besides its arguments, for the keys of caches."""
    return f"{VERSION} {metadata.version('num2words')} {metadata.version('babel')} {unicodedata.unidata_version}"
