"""IPA for a text, from espeak-ng."""

import re
from functools import cache
from importlib import metadata

from dstts.text import espeak, sounds

_ANY_SWITCH = re.compile(r"\([^()]*\)")  # espeak-ng ties the letters of its tags too.
_DIALECTS = {"en": "en-us"}  # that of the published models
# The lookbehind keeps the search linear in a long run of spaces.
_MARKS = re.compile(r'(?<!\s)((?:\s*+(?!(?<=\d)[.,]\d)[;:,.!?¡¿—…"«»“”(){}\[\]])+\s*)')


def can_phonemize(language: str) -> bool:
    return _espeak().speaks(_dialect(language))


def punctuated_ipa(text: str, language: str) -> str:
    """Punctuation stays where it is, as in the `phonemizer` package."""
    pieces = _MARKS.split(text)  # words and marks by turns
    pieces[::2] = [ipa(words, language).strip() for words in pieces[::2]]
    return " ".join("".join(pieces).split())


def ipa(words: str, language: str, tie: str = "") -> str:
    """Without the tags that espeak-ng puts round a foreign word."""

    def say(words: str) -> str:
        return _ANY_SWITCH.sub("", _espeak().ipa(words, _dialect(language), tie)) if words.strip() else ""

    return sounds.phonemize(words, language, say)


def _dialect(language: str) -> str:
    return _DIALECTS.get(language, language.replace("_", "-"))


@cache
def _espeak() -> espeak.Library:
    return espeak.Library("plain text is turned into phonemes", "phonemes")


def espeak_version() -> str | None:
    """Return all that the phonemes depend on besides the text, for the keys of caches."""
    return next((f"{found.version} {espeak.VERSION}" for found in metadata.distributions(name="espeakng-loader")), None)
