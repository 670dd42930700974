"""Converting IPA to Kokoro's spelling, which is misaki's: one letter stands for a diphthong or an affricate."""

import re
from collections.abc import Mapping

from dstts.text.languages import primary_language
from dstts.text.phonemes import ipa

VOWELS = "AIOQWYaiuæɑɒɔəɛɜɪʊʌᵻ"  # of English

_TIE = "^"  # between the letters of one phoneme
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
_AMERICAN = _ENGLISH | {"ɜːɹ": "ɜɹ", "ɜː": "ɜɹ", "ɪ^ə": "iə", "ɪə": "iə", "ː": ""}
_BRITISH = _ENGLISH | {"e^ə": "ɛː", "i^ə": "iə"}
_OTHERS = _JOINED | {"t^s": "ʦ", "d^z": "ʣ", "t^ɕ": "ʨ", "d^ʑ": "ʥ", "s^s": "S"}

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
_TYPED_AMERICAN = _TYPED_ENGLISH | {"ː": "", "əʊ": "O", "ɒ": "ɑ"}
_TYPED_BRITISH = _TYPED_ENGLISH | {"oʊ": "Q", "æ": "a", "eə": "ɛː", "ɛə": "ɛː"}
_STRESS_BEFORE_ONSET = re.compile(rf"([ˈˌ])([^{VOWELS}ɐeoyøœᵊˈˌ ]+)(?=[{VOWELS}ɐeoyøœ])")


def is_british(language: str) -> bool:
    """Tell whether a variety of English gets the British reading, as all but American do."""
    return language not in ("en", "en-us", "en_us")


def from_espeak(words: str, language: str) -> str:
    """Return espeak-ng's reading of words without punctuation."""
    table = _OTHERS
    if primary_language(language) == "en":
        table = _BRITISH if is_british(language) else _AMERICAN
    respelt = _replaced(ipa(words, language, _TIE), table)
    return re.sub(rf"[{re.escape(_TIE)}\d-]", "", respelt).strip()


def from_ipa(phonemes: str, language: str) -> str:
    """Respell a pronunciation as dictionaries print it. One in Kokoro's spelling stays as it is."""
    table = _TYPED
    if primary_language(language) == "en":
        table = _TYPED_BRITISH if is_british(language) else _TYPED_AMERICAN
    respelt = _replaced(phonemes, table)
    return _STRESS_BEFORE_ONSET.sub(r"\2\1", respelt)  # Kokoro has the mark before the vowel, not the syllable.


def _replaced(phonemes: str, table: Mapping[str, str]) -> str:
    longest_first = "|".join(map(re.escape, sorted(table, key=len, reverse=True)))
    return re.sub(longest_first, lambda found: table[found[0]], phonemes)
