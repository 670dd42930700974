"""Convert Mandarin text to Kokoro's phonemes: split it into words with jieba, and turn their pinyin into IPA."""

import re
from collections.abc import Callable
from functools import cache
from typing import Any

import regex

from dstts.api.text import normalise_unicode, spoken
from dstts.families.kokoro import cjk

_INITIALS = {
    "b": "p", "p": "pʰ", "d": "t", "t": "tʰ", "g": "k", "k": "kʰ", "h": "x", "j": "ʨ", "q": "ʨʰ", "x": "ɕ",
    "z": "ʦ", "c": "ʦʰ", "zh": "ꭧ", "ch": "ꭧʰ", "sh": "ʂ", "r": "ɻ",
}  # fmt: skip
_SIBILANTS = ("z", "c", "s", "zh", "ch", "sh", "r")  # An "i" after these is pronounced ɨ.
_GLIDES = {"i": "j", "u": "w", "v": "ɥ"}  # pypinyin writes "v" for "ü".
_FINAL = re.compile("([iuv](?=[aeo]))?(.+?)(ng|n|)$")  # a glide, a vowel and a nasal
_VOWELS = {"ao": "au", "e": "ɤ", "er": "ɚ", "v": "y"}
_VOWELS_BEFORE_NASAL = {"e": "ə", "o": "ʊ", "v": "y"}
_IRREGULAR_FINALS = {"ie": ("je", ""), "ve": ("ɥe", ""), "ian": ("jɛ", "n"), "van": ("ɥɛ", "n"), "o": ("wo", "")}
_INTERJECTIONS = {"o": "ɔ", "ê": "ɛ", "m": "m", "n": "n", "ng": "ŋ", "hm": "hm", "hng": "hŋ"}
_TONES = {"1": "→", "2": "↗", "3": "↓", "4": "↘", "5": ""}
# Two of something is 两, but `spoken` writes 二 for the digit.
_TWO_OF = re.compile(
    "(?<![第一零十百千万点之初周期])二(?=[个本只位条张件天周岁种块辆杯瓶倍份台]|小时|分钟|公[里斤]|年(?!级))"
)
_TITLE_MARKS = str.maketrans("《》【】", "“”“”")
_WORDS = regex.compile(rf"(\p{{Han}}+)|({cjk.LATIN_WORDS})")


def phonemize(text: str, english: Callable[[str], str]) -> str:
    """Convert Mandarin text to phonemes, keeping its punctuation. `english` phonemizes any words in Latin letters.

    A character without a known reading stays as it is, so that the caller reports it as having no token.
    """

    def read(found: regex.Match[str]) -> str:
        if found[2]:
            return f" {english(found[2])} "
        return " ".join(map(_word, cjk.import_extra("rjieba", "zh").cut(found[1])))

    text = text.encode(errors="ignore").decode()  # OpenCC raises on the lone surrogates that JSON can hold.
    written = normalise_unicode("NFKC", spoken(_simplified(text), "zh"))
    written = spoken(written, "zh")  # Normalising turns signs such as ① into digits.
    written = _TWO_OF.sub("两", written).translate(_TITLE_MARKS)
    return cjk.plain_marks(_WORDS.sub(read, written))


def _simplified(text: str) -> str:
    """Convert traditional Chinese characters to simplified ones, which are all that the dictionaries know."""
    if _converter("t2s").convert(text) == text:
        return text
    # Taiwan's table also tells the two readings of 著 apart, but it would damage a simplified text.
    return _converter("tw2s").convert(text.replace("么", "麼"))


@cache
def _converter(table: str) -> Any:
    return cjk.import_extra("opencc", "zh").OpenCC(table)


def _word(word: str) -> str:
    pypinyin = cjk.import_extra("pypinyin", "zh")
    syllables = pypinyin.lazy_pinyin(word, style=pypinyin.Style.TONE3, neutral_tone_with_five=True)
    return "".join(map(_syllable, syllables))


@cache
def _syllable(pinyin: str) -> str:
    """Return the IPA for a pinyin syllable such as `zhong1`, with an arrow for its tone after the vowel."""
    letters = pinyin[:-1]
    if not re.fullmatch("[a-zê]+[1-5]", pinyin):
        return pinyin.removesuffix("5")
    tone = _TONES[pinyin[-1]]
    if letters in _INTERJECTIONS:
        return _INTERJECTIONS[letters] + tone
    parts = cjk.import_extra("pypinyin.contrib.tone_convert", "zh")
    initial = parts.to_initials(letters)
    final = parts.to_finals(letters)
    onset = _INITIALS.get(initial, initial)
    if final == "i" and initial in _SIBILANTS:
        return f"{onset}ɨ{tone}"
    vowel, nasal = _IRREGULAR_FINALS.get(final) or _regular_final(final)
    return onset + vowel + tone + nasal


def _regular_final(final: str) -> tuple[str, str]:
    """Return the IPA for a pinyin final in two parts: its glide and vowel, and its closing nasal."""
    glide, vowel, nasal = _FINAL.findall(final)[0]
    vowels = _VOWELS_BEFORE_NASAL if nasal else _VOWELS
    return _GLIDES.get(glide, "") + vowels.get(vowel, vowel), nasal.replace("ng", "ŋ")
