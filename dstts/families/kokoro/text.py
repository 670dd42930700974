"""From text to Kokoro's phonemes and tokens. Training and synthesis both go through here."""

import re
import unicodedata
from collections.abc import Mapping
from functools import partial

from dstts.api import styletts
from dstts.families.kokoro import chinese, cjk, english, japanese
from dstts.families.kokoro.spelling import from_espeak, from_ipa
from dstts.text.pronunciations import Span, is_phonemes, phonemes_around, spoken_spans
from dstts.text.readability import base_language

VERSION = 2  # for the caches. Raise it when a change here gives a text other phonemes or tokens.
PAD = 0
PROBE = "ðə ɹˈAn wʌz ˈOvəɹ, ænd wi wˈɔkt hˈOm əlˈɔŋ ðə ɹˈɪvəɹ."  # to hear a voice's pitch by

_SHARED = ';:,.!?—…"“” IOQSTWYabcdefhijklmnopqrstuvwxyzɑɐɒæβɔɕçɖðʤəɚɛɜɟɡɥɨɪʝɯɰŋɳɲɴøɸθœɹɾɻʁɽʂʃʈʧʊʋʌɣɤχʎʒʔˈˌːʰʲ↓→↗↘ᵻ'
_OWN = {"(": 12, ")": 13, "\u0303": 17, "ʣ": 18, "ʥ": 19, "ʦ": 20, "ʨ": 21, "ᵝ": 22, "ꭧ": 23, "A": 24, "ᵊ": 42}
VOCABULARY = dict(sorted(({s: styletts.SYMBOL_IDS[s] for s in _SHARED} | _OWN).items(), key=lambda entry: entry[1]))

# Sounds of other languages that Kokoro has no token for, and the nearest that it has.
_NEAREST = str.maketrans("gɫɬɭɮɦħʕʀʐʑʏʉɵɘɝɞɶɱɓɗʄɠɢʍʙɺ", "ɡllllhhʔʁʒʒyuøəɜɜœmbdɟɡɡwbɾ")
_MARKS = ';:,.!?—…"“”()'
# A mark between digits belongs to the number.
_PUNCTUATION = re.compile(rf"(\s*(?:(?!(?<=\d)[.,:]\d)[{_MARKS}]\s*)+)")
_PLAIN_MARKS = styletts.WIDE_MARKS | str.maketrans("[]{}„«»", "()()““”", "¡¿")
_FRONT_ENDS = {"ja": japanese.phonemize, "zh": chinese.phonemize}


def version() -> str:
    """Return a string that changes whenever the phonemes of a text might."""
    return f"kokoro {VERSION} {styletts.tokenizer_version()} {english.version()} {cjk.version()}"


def phonemize(text: str, language: str) -> str:
    """Return a text's phonemes, with punctuation where it was written. A text in phonemes is taken as it is."""
    if is_phonemes(text, language):
        return " ".join(text.split())
    code = base_language(language)
    if code in _FRONT_ENDS:
        read = partial(_FRONT_ENDS[code], english=partial(phonemize, language="en"))
        return cjk.read_spans(spoken_spans(text, code), read)
    spans = [_prepared(span, language) for span in spoken_spans(text, language)]
    if code == "en":
        phonemes = english.phonemize(spans, language)
    else:
        pieces = phonemes_around(spans, partial(_from_espeak, language=language))
        phonemes = "".join(span.phonemes or piece for span, piece in zip(spans, pieces, strict=True))
    return " ".join(phonemes.translate(_NEAREST).split())


def require_tokens(text: str, language: str, vocabulary: Mapping[str, int]) -> None:
    """Raise a UserError that names the word if a given pronunciation has a sound without a token."""
    if not is_phonemes(text, language):
        for span in spoken_spans(text, language):
            span.require_tokens(unknown_in(from_ipa(span.phonemes or "", language).translate(_NEAREST), vocabulary))


def _prepared(span: Span, language: str) -> Span:
    """Respell a span's phonemes and punctuation with the symbols that Kokoro has."""
    if span.phonemes is not None:
        return Span(span.text, from_ipa(span.phonemes, language))
    return Span(span.text.translate(_PLAIN_MARKS).replace("...", "…"))


def _from_espeak(text: str, language: str) -> str:
    pieces = _PUNCTUATION.split(text)  # words and marks by turns
    pieces[::2] = [from_espeak(words, language) for words in pieces[::2]]
    return " " * text.startswith(" ") + "".join(pieces) + " " * text.endswith(" ")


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
