# ruff: noqa: RUF001
"""Spoken words as XTTS's byte-pair encoding expects them: in lower case, and some scripts romanised."""

import re
import string

from dstts.families.xtts import romanisation
from dstts.text import spoken
from dstts.text.english import Wording
from dstts.text.languages import LANGUAGES, primary_language

_WORDING = Wording(
    with_and=True, with_commas=True, before_cents=", ", sterling=True, missus="misess", between_letters=" "
)
_FULL_WIDTH = "".join(chr(ord(mark) + 0xFEE0) for mark in string.punctuation if mark != ".")
_CHINESE_PAUSES = re.compile(f"[{re.escape(string.punctuation)}{_FULL_WIDTH}｟-､、-〃〈-】〔-〟〰〾〿–—‘’‛-‟…‧﹏·]")


def language_tag(language: str) -> str:
    """The code between the brackets of the language's token."""
    code = primary_language(language)
    if code == "zh":
        return "zh-cn"
    return code if code == "ja" or code in LANGUAGES else language.lower()


def normalise(text: str, language: str) -> str:
    """The text as it goes to the byte-pair encoding, before the language's tag and the space tokens are put in."""
    code, words = primary_language(language), spoken(text, language, _WORDING)
    if code == "ja":
        return romanisation.japanese(words).lower()
    if code == "tr":  # lower() would leave the dot behind as a combining mark.
        words = words.replace("İ", "i")
    words = " ".join(words.replace('"', "").lower().split())
    if code == "zh":
        return romanisation.chinese(_CHINESE_PAUSES.sub(",", words))
    return romanisation.korean(words) if code == "ko" else words
