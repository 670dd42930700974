"""Convert IPA to Kokoro's phoneme alphabet, which comes from misaki and has one letter per diphthong or affricate."""

import re
from collections.abc import Mapping

from dstts.api.text import ipa, primary_language

VOWELS = "AIOQWYaiuæɑɒɔəɛɜɪʊʌᵻ"  # These are the English vowels.

_TIE = "^"  # espeak-ng is asked to put this between the letters of one phoneme.
_JOINED = {"e^ɪ": "A", "a^ɪ": "I", "o^ʊ": "O", "ə^ʊ": "Q", "a^ʊ": "W", "ɔ^ɪ": "Y", "t^ʃ": "ʧ", "d^ʒ": "ʤ"}
_ENGLISH = _JOINED | {
    "ʔˌn\u0329": "tn",
    "ʔn\u0329": "tn",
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
_FROM_ESPEAK = {
    "american": _ENGLISH | {"ɜːɹ": "ɜɹ", "ɜː": "ɜɹ", "ɪ^ə": "iə", "ɪə": "iə", "ː": ""},
    "british": _ENGLISH | {"e^ə": "ɛː", "i^ə": "iə"},
    "other": _JOINED | {"t^s": "ʦ", "d^z": "ʣ", "t^ɕ": "ʨ", "d^ʑ": "ʥ", "s^s": "S"},
}

# Dictionaries write no ties, and English ones have "e" for the vowel of "bed".
_TYPED = {pair.replace(_TIE, ""): letter for pair, letter in _JOINED.items()}
_TYPED_ENGLISH = _TYPED | {
    "r": "ɹ",
    "e": "ɛ",
    "ɚ": "əɹ",
    "ɝ": "ɜɹ",
    "ɫ": "l",
    "ɾ": "T",
    "t\u032c": "T",
    "l\u0329": "ᵊl",
    "m\u0329": "ᵊm",
    "n\u0329": "ᵊn",
}
_FROM_TYPED = {
    "american": _TYPED_ENGLISH | {"ː": "", "əʊ": "O", "ɒ": "ɑ"},
    "british": _TYPED_ENGLISH | {"oʊ": "Q", "æ": "a", "eə": "ɛː", "ɛə": "ɛː"},
    "other": _TYPED,
}
_STRESS_BEFORE_ONSET = re.compile(rf"([ˈˌ])([^{VOWELS}ɐeoyøœᵊˈˌ ]+)(?=[{VOWELS}ɐeoyøœ])")


def is_british(language: str) -> bool:
    """Tell whether a variety of English gets British pronunciations, as every one except American does."""
    return language not in ("en", "en-us", "en_us")


def from_espeak(words: str, language: str) -> str:
    """Phonemize words with espeak-ng, and return the result in Kokoro's phoneme alphabet, without punctuation."""
    respelt = _replaced(ipa(words, language, _TIE), language, _FROM_ESPEAK)
    return re.sub(rf"[{re.escape(_TIE)}\d-]", "", respelt).strip()


def from_ipa(phonemes: str, language: str) -> str:
    """Convert a pronunciation from dictionary-style IPA to Kokoro's phoneme alphabet. Kokoro's own symbols stay."""
    respelt = _replaced(phonemes, language, _FROM_TYPED)
    return _STRESS_BEFORE_ONSET.sub(r"\2\1", respelt)  # Kokoro marks stress before the vowel, not the syllable.


def _replaced(phonemes: str, language: str, tables: Mapping[str, Mapping[str, str]]) -> str:
    """Replace phoneme symbols, using the table for American English, British English or any other language."""
    table = tables["other"]
    if primary_language(language) == "en":
        table = tables["british" if is_british(language) else "american"]
    longest_first = "|".join(map(re.escape, sorted(table, key=len, reverse=True)))
    return re.sub(longest_first, lambda found: table[found[0]], phonemes)
