"""Detect whether a text, or a single word in a sentence, is written in IPA phonemes or in ordinary spelling."""

import re
import unicodedata

from dstts.text import inline, languages

_DIACRITICS = "\u0300-\u036f"
WORD = re.compile(rf"(?:[^\W_]|[{_DIACRITICS}˞↓↑→↗↘])+")
VOWELS = "aeiouyAIOQWYæøœɐɑɒɔɘəɚɛɜɝɞɤɨɪɯɵɶʉʊʌʏᵻᵊ"  # The capitals are Kokoro's diphthongs.
_STRESSED_VOWEL = re.compile(f"[ˈˌ][{VOWELS}]|[{VOWELS}][ː↓→↗↘]")
_IN_NO_ALPHABET = re.compile("[ɐɒɕɘɚɜɝɞɟɡɤɥɦɫɭɯɰɳɴɸɹɻɾʀʁʂʈʌʎʏʐʑʝʣʤʥʦʧʨʲᵊᵻᵝ]")
_IPA_LETTER = re.compile("[\u0250-\u02af]")  # Ewe, Akan, Azerbaijani and many other alphabets have some of these.
_ALPHABETS_WITHOUT_IPA = frozenset(
    "ar bg ca cs da de el en es et fa fi fr he hi hr hu id is it ja ko lt lv nb nl no pl pt ro ru sk sl sr sv tr uk vi zh".split()  # noqa: SIM905, E501
)
_SYMBOLS = re.compile(f"[a-zAIOQSTWYæçðøħŋœβθχ\u0250-\u02e4ǀ-ǃᵊᵝᵻⱱꭧ{_DIACRITICS}↓↑→↗↘]+")
_PLAIN_LETTERS = re.compile("[A-Za-z\u00c0-\u00ff]+")
_CAPITALISED = re.compile("[A-Z][a-z]{2,}|[A-Z]{3,}")
_ENGLISH_SPELLING = re.compile(r"[cqy]|[stw]h|([a-z])\1")
_NOT_ENGLISH = re.compile("[ðθŋ]|^[^aeiou]*æ[^aeiou]*$")  # "Cæsar" and "larvæ" are English.
# Phonemes that espeak-ng wrote can contain language tags such as "(en)", and digits for tones.
_ESPEAK_TAGS = re.compile(r"\([a-z]{2,3}(?:-[a-z0-9]+)*\)|(?<=[^\s0-9])[0-9](?![0-9])")


def is_phonemes(text: str, language: str) -> bool:
    """Tell whether a whole text is in phonemes: most words have IPA symbols, and hardly any has ordinary spelling."""
    if text.isascii() or inline.MARKUP.search(text):
        return False
    words = WORD.findall(_ESPEAK_TAGS.sub("", text))
    others = [word for word in words if not is_phoneme_word(word, language)]
    spelt = sum(_is_spelt(word, language) for word in others)
    certain = len(words) - len(others)
    if not certain or 10 * spelt >= len(words):
        return False
    # In other languages, the phonemes of unstressed words can look like their spelling, as in "de la".
    if languages.primary_language(language) != "en" and certain >= 3:
        return True
    undecided = sum(bool(_PLAIN_LETTERS.fullmatch(word)) for word in others)  # such as "wi" or "and"
    return 2 * undecided < len(words)


def is_phoneme_word(word: str, language: str) -> bool:
    """Tell whether a word can only be IPA phonemes, such as "nˈiv". A single letter never counts."""
    if word.isascii() or len(word) < 2:
        return False
    symbols = unicodedata.normalize("NFD", word)
    has_ipa_letter = bool(_IPA_LETTER.search(symbols))
    if _STRESSED_VOWEL.search(symbols):
        unmarked = re.sub("[ˈˌ]", "", symbols)
        is_name = re.match("[B-HJ-NPRUVXZ]", unmarked)  # as in Hawaiˈi
        return not is_name and not (unmarked.isascii() and _has_english_spelling(unmarked, language))
    if not _SYMBOLS.fullmatch(symbols):
        return False
    if _IN_NO_ALPHABET.search(symbols):
        return True
    if languages.primary_language(language) == "en" and _NOT_ENGLISH.search(symbols):
        return word.islower()
    return has_ipa_letter and (languages.primary_language(language) in _ALPHABETS_WITHOUT_IPA or "ˈ" in symbols)


def _is_spelt(word: str, language: str) -> bool:
    """Tell whether a word is certainly in ordinary spelling, and cannot be phonemes."""
    has_other_letters = not _SYMBOLS.fullmatch(unicodedata.normalize("NFD", word))
    return has_other_letters or bool(_CAPITALISED.fullmatch(word)) or _has_english_spelling(word, language)


def _has_english_spelling(word: str, language: str) -> bool:
    return languages.primary_language(language) == "en" and bool(_ENGLISH_SPELLING.search(word))
