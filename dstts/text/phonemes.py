"""Convert text to IPA phonemes with espeak-ng."""

import re
from functools import cache
from importlib import metadata

from dstts.text import espeak, sounds

_LANGUAGE_TAG = re.compile(r"\([^()]*\)")  # It matches any characters, since espeak-ng puts ties inside a tag too.
_DIALECTS = {"en": "en-us"}  # The published models were trained on American English.
# The lookbehind keeps the search linear in a long run of spaces.
_MARKS = re.compile(r'(?<!\s)((?:\s*+(?!(?<=\d)[.,]\d)[;:,.!?¡¿—…"«»“”(){}\[\]])+\s*)')


def can_phonemize(language: str) -> bool:
    """Tell whether espeak-ng has a voice for a language."""
    return _espeak().speaks(_dialect(language))


def punctuated_ipa(text: str, language: str) -> str:
    """Convert a text to IPA, and keep its punctuation in place as the `phonemizer` package does."""
    pieces = _MARKS.split(text)  # Words and punctuation alternate.
    pieces[::2] = [ipa(words, language).strip() for words in pieces[::2]]
    return " ".join("".join(pieces).split())


def ipa(words: str, language: str, tie: str = "") -> str:
    """Convert words to IPA, without punctuation and without espeak-ng's language tags around foreign words."""

    def call_espeak(words: str) -> str:
        return _LANGUAGE_TAG.sub("", _espeak().ipa(words, _dialect(language), tie)) if words.strip() else ""

    return sounds.phonemize(words, language, call_espeak)


def _dialect(language: str) -> str:
    return _DIALECTS.get(language, language.replace("_", "-"))


@cache
def _espeak() -> espeak.Library:
    return espeak.Library("plain text is turned into phonemes", "phonemes")


def espeak_version() -> str | None:
    """Return a cache key that changes whenever espeak-ng's phonemes might, or None if it is not installed."""
    return next((f"{found.version} {espeak.VERSION}" for found in metadata.distributions(name="espeakng-loader")), None)
