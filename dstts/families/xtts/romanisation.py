"""Chinese, Japanese and Korean in Latin letters. Each needs an extra, which is imported on first use."""

import importlib
import shlex
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from dstts.errors import UserError, first_line

_EXTRAS = {
    "zh": ("Chinese", "pypinyin"),
    "ja": ("Japanese", "cutlet unidic-lite"),
    "ko": ("Korean", "ko-speech-tools"),
}


def chinese(text: str) -> str:
    """Pinyin without spaces, each syllable followed by its tone from 1 to 5."""
    pypinyin = _load("pypinyin", "zh")
    return "".join(pypinyin.lazy_pinyin(text, style=pypinyin.Style.TONE3, neutral_tone_with_five=True))


def japanese(text: str) -> str:
    return str(_cutlet().romaji(text))


def korean(text: str) -> str:
    return str(_load("ko_speech_tools", "ko").hangul_romanize(text))


@cache
def _cutlet() -> Any:
    # Named outright, since another installed dictionary would take precedence and change the tokens.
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
