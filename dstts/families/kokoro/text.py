"""From text to Kokoro's phonemes and tokens.

Kokoro learnt from misaki's spelling, in which one letter stands for a diphthong or an affricate. espeak-ng's IPA is
respelt in it.
"""

import re
import unicodedata
from collections.abc import Mapping

from dstts.families.styletts2 import text as styletts2
from dstts.text import spoken
from dstts.text.languages import primary_language
from dstts.text.phonemes import ipa

VERSION = 1  # for the caches. Raise it when a change here gives a text other phonemes or tokens.
PAD = 0
PROBE = "ðə ɹˈAn wʌz ˈOvəɹ, ænd wi wˈɔkt hˈOm əlˈɔŋ ðə ɹˈɪvəɹ."  # to hear a voice's pitch by

_SHARED = ';:,.!?—…"“” IOQSTWYabcdefhijklmnopqrstuvwxyzɑɐɒæβɔɕçɖðʤəɚɛɜɟɡɥɨɪʝɯɰŋɳɲɴøɸθœɹɾɻʁɽʂʃʈʧʊʋʌɣɤχʎʒʔˈˌːʰʲ↓→↗↘ᵻ'
_OWN = {"(": 12, ")": 13, "\u0303": 17, "ʣ": 18, "ʥ": 19, "ʦ": 20, "ʨ": 21, "ᵝ": 22, "ꭧ": 23, "A": 24, "ᵊ": 42}
VOCABULARY = dict(sorted(({s: styletts2.IDS[s] for s in _SHARED} | _OWN).items(), key=lambda entry: entry[1]))

_TIE = "^"  # between the letters of one phoneme
_JOINED = {"e^ɪ": "A", "a^ɪ": "I", "o^ʊ": "O", "ə^ʊ": "Q", "a^ʊ": "W", "ɔ^ɪ": "Y", "t^ʃ": "ʧ", "d^ʒ": "ʤ"}
_ENGLISH = _JOINED | {
    "ʔˌn\u0329": "tᵊn",
    "ʔn\u0329": "tᵊn",
    "n\u0329": "ᵊn",
    "ə^l": "ᵊl",
    "ɚɹ": "əɹ",
    "ɚ": "əɹ",
    "ʲ": "",
    "\u0303": "",
    "r": "ɹ",
    "x": "k",
    "ɬ": "l",
    "ɐ": "ə",
    "ʔ": "t",
    "ɾ": "T",
    "o": "ɔ",
}
_AMERICAN = _ENGLISH | {"ɜːɹ": "ɜɹ", "ɜː": "ɜɹ", "ɪ^ə": "iə", "ː": ""}
_BRITISH = _ENGLISH | {"e^ə": "ɛː", "i^ə": "ɪə"}
_OTHERS = _JOINED | {"t^s": "ʦ", "d^z": "ʣ", "t^ɕ": "ʨ", "d^ʑ": "ʥ", "s^s": "S"}
# Sounds of other languages that Kokoro has no token for, and the nearest that it has.
_NEAREST = str.maketrans("gɫɬɭɮɦħʕʀʐʑʏʉɵɘɝɞɶɱɓɗʄɠɢʍʙɺ«»", "ɡllllhhʔʁʒʒyuøəɜɜœmbdɟɡɡwbɾ“”")
_MARKS = ';:,.!?—…"“”()«»'
# A mark between digits belongs to the number.
_PUNCTUATION = re.compile(rf"(\s*(?:(?!(?<=\d)[.,:]\d)[{_MARKS}]\s*)+)")
_PLAIN_MARKS = styletts2.WIDE_MARKS | str.maketrans("[]{}„", "()()“", "¡¿")


def version() -> str:
    """Changes whenever the phonemes of a text might."""
    return f"kokoro {VERSION} {styletts2.Tokenizer('plain').version}"


def phonemize(text: str, language: str) -> str:
    """Punctuation stays where it was written. A text in phonemes already is taken as it is."""
    if styletts2.looks_like_phonemes(text, language):
        return " ".join(text.split())
    plain = spoken(text, language).translate(_PLAIN_MARKS).replace("...", "…")
    pieces = _PUNCTUATION.split(plain)  # words and marks by turns
    pieces[::2] = [_respelt(ipa(words, language, _TIE), language) for words in pieces[::2]]
    return " ".join("".join(pieces).translate(_NEAREST).split())


def _respelt(phonemes: str, language: str) -> str:
    table = _OTHERS
    if primary_language(language) == "en":
        table = _AMERICAN if language in ("en", "en-us", "en_us") else _BRITISH
    longest_first = "|".join(map(re.escape, sorted(table, key=len, reverse=True)))
    respelt = re.sub(longest_first, lambda found: table[found[0]], phonemes)
    return re.sub(rf"[{re.escape(_TIE)}\d-]", "", respelt).strip()  # Digits are tones, which Kokoro cannot read.


def tokens_of(phonemes: str, vocabulary: Mapping[str, int]) -> list[int]:
    """With the pad at both ends, and without the symbols that have no token."""
    return [PAD, *(vocabulary[symbol] for symbol in _symbols(phonemes, vocabulary) if symbol in vocabulary), PAD]


def unknown_in(phonemes: str, vocabulary: Mapping[str, int]) -> list[str]:
    """The letters and digits without a token. Other symbols, such as diacritics, are merely left out."""
    lacking = set(_symbols(phonemes, vocabulary)) - set(vocabulary)
    return sorted(symbol for symbol in lacking if symbol.isalnum() and unicodedata.category(symbol) != "Lm")


def has_sound(phonemes: str, vocabulary: Mapping[str, int]) -> bool:
    known = set(_symbols(phonemes, vocabulary)) & set(vocabulary)
    return any(unicodedata.category(symbol) in ("Ll", "Lu", "Lo") for symbol in known)  # not a mark of stress


def _symbols(phonemes: str, vocabulary: Mapping[str, int]) -> str:
    """A nasal vowel is a letter and a tilde, which lists in NFC have merged."""
    return "".join(each if each in vocabulary else unicodedata.normalize("NFD", each) for each in phonemes)
