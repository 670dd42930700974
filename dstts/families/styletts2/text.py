"""From text to phonemes, and from phonemes to tokens. Training and synthesis both go through here."""

import re
import unicodedata
from collections.abc import Callable
from functools import cached_property

from dstts.errors import UserError, some_symbols
from dstts.nn.styletts.symbols import MARKS, SYMBOL_IDS, SYMBOLS, WIDE_MARKS, tokenizer_version
from dstts.text.phonemes import ipa
from dstts.text.pronunciations import MARKUP, is_phonemes, phonemes_around, spoken_spans

PAD = 0

_FOREIGN = re.compile(f"[^{re.escape(SYMBOLS)}]")
_LANGUAGE_SWITCH = re.compile(r"\([a-z]{2,3}(?:-[a-z0-9]+)*\)")
# A mark between digits belongs to the number. Brackets part clauses, and have no token.
_PUNCTUATION = re.compile(rf"(\.{{2,}}|(?!(?<=\d)[.,:]\d)[{MARKS}])|[()\[\]{{}}]")


def phonemize(text: str, language: str) -> str:
    """IPA with stress, and each punctuation mark between spaces, as in StyleTTS2's lists."""
    pieces = phonemes_around(spoken_spans(text, language), lambda words: _by_espeak(words, language))
    return " ".join(" ".join(pieces).split())


def _by_espeak(words: str, language: str) -> str:
    pieces = _PUNCTUATION.split(words.translate(WIDE_MARKS))  # words and marks by turns
    pieces[::2] = [ipa(each, language) for each in pieces[::2]]
    return " ".join(filter(None, pieces))


def _phonemize_or_refuse(text: str, language: str) -> str:
    """Refuse given phonemes that have no token. Those of espeak-ng are left out, since the user cannot mend them."""
    for span in spoken_spans(text, language):
        span.require_tokens(without_token(span.ipa.replace("-", "")))
    return phonemize(text, language)


def without_token(phonemes: str) -> list[str]:
    return sorted(set(_FOREIGN.findall(_tidied(phonemes))))


def unknown_in(phonemes: str) -> list[str]:
    """The letters and digits without a token. Other symbols, such as hyphens and diacritics, are merely left out."""
    return [symbol for symbol in without_token(phonemes) if symbol.isalnum() and unicodedata.category(symbol) != "Lm"]


def lost_in(phonemes: str) -> list[str]:
    """All that is heard and has no token: also diacritics, such as the tilde that tells French "lin" from "lait"."""
    return [symbol for symbol in without_token(phonemes) if unicodedata.category(symbol)[0] in "LMN"]


def tokens_of(phonemes: str) -> list[int]:
    """With the pad at both ends, and without the symbols that have no token."""
    return [PAD, *map(SYMBOL_IDS.__getitem__, _FOREIGN.sub("", _tidied(phonemes))), PAD]


def has_sound(phonemes: str) -> bool:
    return any(symbol.isalpha() and symbol in SYMBOL_IDS for symbol in _tidied(phonemes))


def _tidied(phonemes: str) -> str:
    """Lists are read in NFC, which merges a vowel and its tilde into a letter that the table lacks."""
    if not _FOREIGN.search(phonemes):
        return phonemes
    spaced = " ".join(_LANGUAGE_SWITCH.sub("", phonemes).split())
    return _FOREIGN.sub(lambda found: unicodedata.normalize("NFD", found[0]), spaced)


class Tokenizer:
    def __init__(self, mode: str, phonemizer: Callable[[str, str], str] = _phonemize_or_refuse) -> None:
        """`mode` is `model.text`."""
        self._mode = mode
        self._phonemize = phonemizer

    @cached_property
    def version(self) -> str:
        """Changes whenever the tokens of a text might."""
        return tokenizer_version(self._mode)

    def is_plain(self, text: str, language: str) -> bool:
        return self._mode == "plain" or (self._mode == "auto" and not is_phonemes(text, language))

    def phonemes(self, text: str, language: str) -> str:
        if self.is_plain(text, language):
            return self._phonemize(text, language)
        return MARKUP.sub(lambda found: (found["phonemes"] or found["respelling"]).strip(), text)

    def encode(self, text: str, language: str) -> list[int]:
        phonemes = self.phonemes(text, language)
        if unknown := unknown_in(phonemes):
            raise UserError(f"StyleTTS2 has no token for {some_symbols(unknown)} in the phonemes '{phonemes}'.")
        return tokens_of(phonemes)
