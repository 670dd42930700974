# ruff: noqa: RUF001
"""Normalise text for XTTS's tokenizer: spell out numbers, use lower case, and romanise Chinese, Japanese and Korean."""

import importlib
import re
import shlex
import string
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from dstts.api import UserError
from dstts.api.text import SPOKEN_LANGUAGES, Wording, first_line, primary_language, spoken

_WORDING = Wording(
    with_and=True,
    with_commas=True,
    before_cents=", ",
    sterling=True,
    missus="misess",
    between_letters=" ",
    plain_domains=True,
)
_FULL_WIDTH = "".join(chr(ord(mark) + 0xFEE0) for mark in string.punctuation if mark != ".")
_CHINESE_PAUSES = re.compile(f"[{re.escape(string.punctuation)}{_FULL_WIDTH}｟-､、-〃〈-】〔-〟〰〾〿–—‘’‛-‟…‧﹏·]")
# Romanising needs an extra, which is imported on first use.
_EXTRAS = {
    "zh": ("Chinese", "pypinyin"),
    "ja": ("Japanese", "cutlet unidic-lite"),
    "ko": ("Korean", "ko-speech-tools"),
}


def language_tag(language: str) -> str:
    """Return the code by which XTTS's vocabulary names a language, such as `zh-cn` for the token `[zh-cn]`."""
    code = primary_language(language)
    if code == "zh":
        return "zh-cn"
    return code if code == "ja" or code in SPOKEN_LANGUAGES else language.lower()


def normalise(text: str, language: str) -> str:
    """Return a text as XTTS's byte-pair encoding expects it, before the language tag and space tokens are added."""
    code = primary_language(language)
    words = spoken(text, language, _WORDING)
    if code == "ja":
        return _cutlet().romaji(words).lower()
    if code == "tr":  # lower() would leave the dot behind as a combining mark.
        words = words.replace("İ", "i")
    words = " ".join(words.replace('"', "").lower().split())
    if code == "zh":
        # Chinese becomes pinyin without spaces, in which each syllable is followed by its tone from 1 to 5.
        pypinyin = _load("pypinyin", "zh")
        words = _CHINESE_PAUSES.sub(",", words)
        return "".join(pypinyin.lazy_pinyin(words, style=pypinyin.Style.TONE3, neutral_tone_with_five=True))
    return _load("ko_speech_tools", "ko").hangul_romanize(words) if code == "ko" else words


@cache
def _cutlet() -> Any:
    # The dictionary is named explicitly, since another installed one would take precedence and change the tokens.
    dictionary = Path(_load("unidic_lite", "ja").DICDIR)
    arguments = shlex.join(["-d", str(dictionary), "-r", str(dictionary / "mecabrc")])
    return _load("cutlet", "ja").Cutlet(mecab_args=arguments)


def _load(module: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        language, packages = _EXTRAS[extra]
        raise UserError(
            f"{language} text needs the extra '{extra}' ({first_line(error)}). "
            f"Install dstts[{extra}], or run: pip install {packages}"
        ) from error
