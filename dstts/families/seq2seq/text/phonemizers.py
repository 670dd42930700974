"""IPA from espeak-ng or gruut, in the form that Coqui gives its models."""

import re
from functools import cache
from importlib import import_module, util
from typing import Any

from dstts.errors import UserError
from dstts.text import espeak
from dstts.text.languages import primary_language

PACKAGES = {"espeak": "espeakng-loader", "gruut": "gruut"}

_PUNCTUATION = re.compile(r'([;:,.!?¡¿—…"«»“”][\s;:,.!?¡¿—…"«»“”]*)')
_LANGUAGE_SWITCH = re.compile(r"\([^)]+\)")
_ESPEAK_NAMES = {"en": "en-us", "zh": "cmn", "zh-cn": "cmn"}


def phonemize(text: str, language: str, phonemizer: str) -> str:
    """The punctuation stays where it is, with the spaces around it."""
    if problem := objection(language, phonemizer):
        raise UserError(problem)
    say = _by_espeak if phonemizer == "espeak" else _by_gruut
    pieces = _PUNCTUATION.split(text)  # words and marks by turns
    pieces[::2] = [words and say(words.strip(), _name(language)) + " " * words.endswith(" ") for words in pieces[::2]]
    return "".join(pieces)


@cache
def objection(language: str, phonemizer: str) -> str | None:
    if phonemizer == "espeak":
        return None if _espeak().speaks(espeak_name(language)) else f"espeak-ng has no voice for '{language}'."
    if not _gruut().is_language_supported(_name(language)):
        return f"gruut does not know the language '{language}'. espeak knows more."
    if not util.find_spec(package := f"gruut_lang_{primary_language(language)}"):
        raise UserError(f"gruut needs a package for '{language}'. Run `pip install {package}`.")
    return None


def _name(language: str) -> str:
    return language.replace("_", "-")


def espeak_name(language: str) -> str:
    return _ESPEAK_NAMES.get(_name(language), _name(language))


def _by_espeak(words: str, language: str) -> str:
    return " ".join(_LANGUAGE_SWITCH.sub("", _espeak().ipa(words, espeak_name(language))).split())


def _by_gruut(words: str, language: str) -> str:
    """Without stress."""
    from gruut_ipa import IPA

    spoken: list[str] = []
    for word in (word for sentence in _gruut().sentences(words, lang=language) for word in sentence):
        if word.is_break:
            spoken[-1:] = ["".join([*spoken[-1:], word.text])]
        elif sounds := "".join(map(IPA.without_stress, word.phonemes or ())):
            spoken.append(sounds.replace("g", "\N{LATIN SMALL LETTER SCRIPT G}"))
    return " ".join(spoken)


@cache
def _espeak() -> espeak.Library:
    return espeak.Library("text is turned into phonemes", "phonemes")


def _gruut() -> Any:
    try:
        return import_module("gruut")
    except ImportError as error:
        raise UserError("this model's phonemes come from gruut. Install dstts with its `gruut` extra.") from error
