"""Convert text to Kokoro's phonemes and token ids, in the same way for training and for generation."""

import re
import unicodedata
from collections.abc import Mapping
from functools import partial

from dstts.api import styletts
from dstts.api.text import Span, base_language, is_phonemes, phonemes_around, spoken_spans
from dstts.families.kokoro import chinese, cjk, english, japanese, spelling

VERSION = 2  # Raise this when a change here gives any text other phonemes or tokens, so that caches are rebuilt.
PAD = 0
PROBE = "ðə ɹˈAn wʌz ˈOvəɹ, ænd wi wˈɔkt hˈOm əlˈɔŋ ðə ɹˈɪvəɹ."  # A voice's pitch is measured on this sentence.

_AS_IN_STYLETTS2 = (
    ';:,.!?—…"“” IOQSTWYabcdefhijklmnopqrstuvwxyzɑɐɒæβɔɕçɖðʤəɚɛɜɟɡɥɨɪʝɯɰŋɳɲɴøɸθœɹɾɻʁɽʂʃʈʧʊʋʌɣɤχʎʒʔˈˌːʰʲ↓→↗↘ᵻ'
)
_KOKORO_ONLY = {"(": 12, ")": 13, "\u0303": 17, "ʣ": 18, "ʥ": 19, "ʦ": 20, "ʨ": 21, "ᵝ": 22, "ꭧ": 23, "A": 24, "ᵊ": 42}
VOCABULARY = dict(
    sorted(({s: styletts.SYMBOL_IDS[s] for s in _AS_IN_STYLETTS2} | _KOKORO_ONLY).items(), key=lambda entry: entry[1])
)

# This maps the sounds that Kokoro has no token for to the nearest ones that it has.
_NEAREST = str.maketrans("gɫɬɭɮɦħʕʀʐʑʏʉɵɘɝɞɶɱɓɗʄɠɢʍʙɺ", "ɡllllhhʔʁʒʒyuøəɜɜœmbdɟɡɡwbɾ")
_MARKS = ';:,.!?—…"“”()'
# A mark between digits belongs to the number.
_PUNCTUATION = re.compile(rf"(\s*(?:(?!(?<=\d)[.,:]\d)[{_MARKS}]\s*)+)")
_PLAIN_MARKS = styletts.WIDE_MARKS | str.maketrans("[]{}„«»", "()()““”", "¡¿")
_FRONT_ENDS = {"ja": japanese.phonemize, "zh": chinese.phonemize}


def version() -> str:
    """Return a cache key that changes whenever Kokoro's phonemes for a text might."""
    return f"kokoro {VERSION} {styletts.tokenizer_version()} {english.version()} {cjk.version()}"


def phonemize(text: str, language: str) -> str:
    """Convert a text to Kokoro's phonemes, keeping its punctuation. A text in phonemes stays as it is."""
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
    """Raise a UserError that names the word if an inline pronunciation has a phoneme that is not in the vocabulary."""
    if not is_phonemes(text, language):
        for span in spoken_spans(text, language):
            span.require_tokens(
                unknown_in(spelling.from_ipa(span.phonemes or "", language).translate(_NEAREST), vocabulary)
            )


def _prepared(span: Span, language: str) -> Span:
    """Convert a span's phonemes or punctuation to the symbols in Kokoro's vocabulary."""
    if span.phonemes is not None:
        return Span(span.text, spelling.from_ipa(span.phonemes, language))
    return Span(span.text.translate(_PLAIN_MARKS).replace("...", "…"))


def _from_espeak(text: str, language: str) -> str:
    pieces = _PUNCTUATION.split(text)  # Words and punctuation alternate.
    pieces[::2] = [spelling.from_espeak(words, language) for words in pieces[::2]]
    return " " * text.startswith(" ") + "".join(pieces) + " " * text.endswith(" ")


def tokens_of(phonemes: str, vocabulary: Mapping[str, int]) -> list[int]:
    """Return the token ids of phonemes, with a padding token at each end. Unknown symbols are skipped."""
    return [PAD, *(vocabulary[symbol] for symbol in _symbols(phonemes, vocabulary) if symbol in vocabulary), PAD]


def unknown_in(phonemes: str, vocabulary: Mapping[str, int]) -> list[str]:
    """Return the letters and digits in phonemes that the vocabulary lacks. Diacritics and other marks do not count."""
    lacking = set(_symbols(phonemes, vocabulary)) - set(vocabulary)
    return sorted(symbol for symbol in lacking if symbol.isalnum() and unicodedata.category(symbol) != "Lm")


def has_sound(phonemes: str, vocabulary: Mapping[str, int]) -> bool:
    """Tell whether phonemes have a speech sound from the vocabulary, and not just punctuation or stress marks."""
    known = set(_symbols(phonemes, vocabulary)) & set(vocabulary)
    return any(unicodedata.category(symbol) in ("Ll", "Lu", "Lo") for symbol in known)


def _symbols(phonemes: str, vocabulary: Mapping[str, int]) -> str:
    """Split each phoneme character that the vocabulary lacks into its base letter and diacritics (Unicode NFD).

    An example is a nasal vowel that NFC has merged with its tilde.
    """
    return "".join(each if each in vocabulary else unicodedata.normalize("NFD", each) for each in phonemes)
