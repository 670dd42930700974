"""Text as XTTS's byte-pair encoding expects it. docs/text.md lists where this departs from Coqui."""

import re
import unicodedata

from dstts.families.xtts.normalisation import chinese, numbers, romanisation
from dstts.families.xtts.normalisation.languages import LANGUAGES, SYMBOLS, Language

__all__ = ["language_tag", "normalise"]


def language_tag(language: str) -> str:
    """The code between the brackets of the language's token."""
    code = _without_region(language)
    if code == "zh":
        return "zh-cn"
    return code if code == "ja" or code in LANGUAGES else language.lower()


def normalise(text: str, language: str) -> str:
    """The text as it goes to the byte-pair encoding, before the language's tag and the space tokens are put in."""
    code = _without_region(language)
    text = unicodedata.normalize("NFC", text)
    if code == "ja":  # The romaniser sees the text untouched, quotes and digits included.
        return romanisation.japanese(text).lower()
    text = text.replace('"', "")
    if code not in LANGUAGES:
        return " ".join(numbers.spell_whole(text, code).lower().split())
    if code == "tr":  # lower() would leave the dot behind as a combining mark.
        text = text.replace("İ", "i")
    # Capitals in number words (German "Euro") survive, as they do in Coqui.
    text, facts = text.lower(), LANGUAGES[code]
    text = chinese.spell(text) if code == "zh" else numbers.spell(text, code, facts)
    text = " ".join(_write_out(text, facts).split())
    if code == "zh":
        return romanisation.chinese(text)
    return romanisation.korean(text) if code == "ko" else text


def _without_region(language: str) -> str:
    return re.split("[-_]", language.lower())[0]


def _write_out(text: str, facts: Language) -> str:
    """Abbreviations and symbols as words."""
    for short, word in facts.abbreviations.items():
        text = re.sub(rf"\b{short}{facts.abbreviation_end}", word, text)
    words = zip(SYMBOLS, facts.symbols.split("|"), strict=True)
    return text.translate({ord(symbol): f" {word} " for symbol, word in words})
