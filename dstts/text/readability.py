"""Detect the texts that espeak-ng would garble, by dropping their tones or vowels or by spelling out their letters.

The tables come from running espeak-ng 1.52 on words of each language and script.
"""

import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import regex
from babel.core import get_global

from dstts.errors import UserError, short_symbol_list
from dstts.text import inline, ipa, languages, markup, phonemes

# espeak-ng writes their tones as digits or signs, which only a model with tokens for those can learn.
_TONAL = {"vi": "Vietnamese", "yue": "Cantonese", "hak": "Hakka", "pa": "Punjabi"}
_GARBLED = {
    "zh": "espeak-ng gives different tones of Mandarin the same phonemes",
    "ja": "espeak-ng cannot read the kanji of Japanese",
    "th": "espeak-ng misreads the vowels and tones of Thai",
    "my": "espeak-ng misreads the vowels and tones of Burmese",
    "shn": "espeak-ng drops the tones of Shan",
    "chr": "espeak-ng cannot read the Cherokee syllabary",
    "he": "espeak-ng drops the vowels of Hebrew, and spells out words that have vowel points",
    "fo": "espeak-ng comes without its dictionary for Faroese",
    "kaa": "espeak-ng comes without its dictionary for Karakalpak",
}

# Scripts have their ISO 15924 codes. espeak-ng reads these in any language, by switching to a voice that knows them.
_ALWAYS_READ = "Zyyy Latn Grek Armn Geor Hang Deva Beng Guru Gujr Taml Knda Mlym Sinh"
# The script of every other language comes from Unicode's locale data (CLDR).
_SCRIPTS = dict.fromkeys(("bs", "hr", "hbs", "uz"), "Cyrl") | {"en": "Shaw", "yue": "Hani", "hak": "", "ko": ""}
_CJK_SCRIPTS = {"ja": "Zyyy Latn Grek Hani Hira Kana", "zh": "Zyyy Latn Grek Hani"}
# The English voice names Greek letters, which is right for a symbol and wrong for a word.
_GREEK_WORD = r"\p{Grek}?[\p{Grek}&&\p{Ll}]{3,}"
_LIKELY_LANGUAGES = {r"\p{Hira}|\p{Kana}": "ja", r"\p{Hani}": "zh or ja", r"\p{Cyrl}": "ru", r"\p{Grek}": "el"}
_ARABIC_WORD = re.compile("[\u0621-\u0652]{3,}")
_ARABIC_VOWEL = re.compile("[\u064b-\u0652]")


@dataclass(frozen=True)
class Readability:
    """Check that a text can be phonemized correctly, for a model that gets its phonemes from espeak-ng."""

    trained: Sequence[str] = ()  # These languages are allowed even if garbled, since the model was trained on them.
    keeps_tones: bool = False  # The model has tokens for espeak-ng's tone digits.
    reads_cjk: bool = False  # The model has its own front ends for Japanese and Mandarin.

    def problem(self, text: str, language: str) -> str | None:
        """Return a message that says why a text would be phonemized wrongly and what to do, or None if it is fine."""
        code = languages.base_language(language)
        text = _without_given_phonemes(text, language)
        if not text:
            return None
        if self.reads_cjk and code in _CJK_SCRIPTS:
            return _script_problem(text, language, _unreadable(_CJK_SCRIPTS[code], names_greek=True))
        if defect := self._defect(text, code):
            return None if code in map(languages.base_language, self.trained) else f"{defect}. {_remedy(code)}"
        if not phonemes.can_phonemize(language):
            return f"espeak-ng has no voice for the language '{language}'. Give phonemes instead of plain text."
        script = _SCRIPTS.get(code, get_global("likely_subtags").get(code, "und_Latn").split("_")[1])
        return _script_problem(text, language, _unreadable(f"{_ALWAYS_READ} {script}", code == "en"))

    def require(self, text: str, language: str) -> None:
        """Raise a UserError if a text would be phonemized wrongly, or only warn if the model was trained that way."""
        if problem := self.problem(text, language):
            raise UserError(problem)
        if defect := self._defect(_without_given_phonemes(text, language), languages.base_language(language)):
            warnings.warn(f"{defect}. The model was trained that way, so some words will be wrong.", stacklevel=2)

    def _defect(self, text: str, code: str) -> str | None:
        """Describe the sounds, such as tones, that espeak-ng or the model's tokens would lose, or return None."""
        if not text or (self.reads_cjk and code in _CJK_SCRIPTS):
            return None
        if code in _TONAL and not self.keeps_tones:
            return f"the model has no tokens for the tones of {_TONAL[code]}"
        if code == "ar" and _lacks_vowel_marks(text):
            return "espeak-ng drops the short vowels of Arabic that is written without vowel marks"
        return _GARBLED.get(code)


def _without_given_phonemes(text: str, language: str) -> str:
    """Return the part of a text that espeak-ng must phonemize, without the words whose phonemes are given."""
    if ipa.is_phonemes(text, language):
        return ""
    return markup.without_kaomoji(inline.MARKUP.sub(" ", inline.respelt(text))).strip()


def _remedy(code: str) -> str:
    if code == "ar":
        return "Add the marks (tashkeel), or use XTTS."
    if code in _CJK_SCRIPTS:
        return "Use Kokoro or XTTS, or give phonemes instead of plain text."
    return "Use a model that reads characters, such as an `llm`, or give phonemes instead of plain text."


def _lacks_vowel_marks(text: str) -> bool:
    words = _ARABIC_WORD.findall(text)
    marked = sum(1 for word in words if _ARABIC_VOWEL.search(word))
    return 2 * marked < len(words)


@cache
def _unreadable(scripts: str, names_greek: bool) -> regex.Pattern[str]:
    """Return a regex that matches letters outside the given writing systems, and optionally Greek words too."""
    readable = "".join(rf"\p{{Script={script}}}" for script in scripts.split())
    pattern = rf"[\p{{L}}--[{readable}]]"
    if names_greek:
        pattern += f"|{_GREEK_WORD}"
    return regex.compile(pattern, regex.VERSION1)


def _script_problem(text: str, language: str, unreadable: regex.Pattern[str]) -> str | None:
    letters = "".join(unreadable.findall(markup.normalise_unicode("NFKC", text)))
    if not letters:
        return None
    likely = (f" (perhaps {code})" for script, code in _LIKELY_LANGUAGES.items() if regex.search(script, letters))
    return (
        f"the language '{language}' cannot read {short_symbol_list(list(dict.fromkeys(letters)))}. "
        f"Set the language to the text's own{next(likely, '')}, or respell those words, as in [Niamh](Neev)."
    )
