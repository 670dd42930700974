"""Convert text to phonemes, and phonemes to StyleTTS2's tokens, in the same way for training and generation."""

import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass

from dstts.api import UserError, styletts
from dstts.api.text import ipa, is_phonemes, phonemes_around, short_symbol_list, spoken_spans
from dstts.nn.styletts.symbols import MARKS, SYMBOLS
from dstts.text.pronunciations import MARKUP

PAD = 0

_NOT_IN_VOCABULARY = re.compile(f"[^{re.escape(SYMBOLS)}]")
_LANGUAGE_SWITCH = re.compile(r"\([a-z]{2,3}(?:-[a-z0-9]+)*\)")
# Punctuation between digits belongs to the number. Brackets separate clauses, and have no token.
_PUNCTUATION = re.compile(rf"(\.{{2,}}|(?!(?<=\d)[.,:]\d)[{MARKS}])|[()\[\]{{}}]")


def phonemize(text: str, language: str) -> str:
    """Convert text to IPA with stress marks and with spaces around punctuation, as in StyleTTS2's training lists."""
    pieces = phonemes_around(spoken_spans(text, language), lambda words: _by_espeak(words, language))
    return " ".join(" ".join(pieces).split())


def _by_espeak(words: str, language: str) -> str:
    pieces = _PUNCTUATION.split(words.translate(styletts.WIDE_MARKS))  # Words and punctuation alternate.
    pieces[::2] = [ipa(each, language) for each in pieces[::2]]
    return " ".join(filter(None, pieces))


def _phonemize_or_refuse(text: str, language: str) -> str:
    """Phonemize a text, and raise an error if a pronunciation that the user gave has a symbol without a token.

    Such symbols in espeak-ng's output are dropped later instead, since the user cannot correct them.
    """
    for span in spoken_spans(text, language):
        span.require_tokens(without_token(span.ipa.replace("-", "")))
    return phonemize(text, language)


def without_token(phonemes: str) -> list[str]:
    """Return the distinct symbols of a phoneme string that are not in StyleTTS2's vocabulary."""
    return sorted(set(_NOT_IN_VOCABULARY.findall(_normalised(phonemes))))


def unknown_in(phonemes: str) -> list[str]:
    """Return the letters and digits in a phoneme string that have no token. Hyphens and diacritics do not count."""
    return [symbol for symbol in without_token(phonemes) if symbol.isalnum() and unicodedata.category(symbol) != "Lm"]


def lost_in(phonemes: str) -> list[str]:
    """Return the audible symbols in a phoneme string that have no token, including diacritics.

    An example is the tilde that distinguishes French "lin" from "lait".
    """
    return [symbol for symbol in without_token(phonemes) if unicodedata.category(symbol)[0] in "LMN"]


def tokens_of(phonemes: str) -> list[int]:
    """Return the token ids of a phoneme string, with a pad token at both ends. Unknown symbols are dropped."""
    return [PAD, *map(styletts.SYMBOL_IDS.__getitem__, _NOT_IN_VOCABULARY.sub("", _normalised(phonemes))), PAD]


def has_sound(phonemes: str) -> bool:
    """Return whether a phoneme string has at least one letter that is in StyleTTS2's vocabulary."""
    return any(symbol.isalpha() and symbol in styletts.SYMBOL_IDS for symbol in _normalised(phonemes))


def _normalised(phonemes: str) -> str:
    """Remove espeak-ng's language markers from phonemes, and decompose the characters that have no token.

    Dataset lists are read in Unicode NFC, which merges a vowel and its tilde into a letter that the vocabulary lacks.
    """
    if not _NOT_IN_VOCABULARY.search(phonemes):
        return phonemes
    spaced = " ".join(_LANGUAGE_SWITCH.sub("", phonemes).split())
    return _NOT_IN_VOCABULARY.sub(lambda found: unicodedata.normalize("NFD", found[0]), spaced)


@dataclass(frozen=True)
class Tokenizer:
    """Turn transcripts into StyleTTS2's token ids, and phonemize them first if they are plain text."""

    mode: str  # This is `model.text`.
    phonemizer: Callable[[str, str], str] = _phonemize_or_refuse

    def is_plain(self, text: str, language: str) -> bool:
        """Return whether a text is treated as ordinary words, which must be phonemized."""
        return self.mode == "plain" or (self.mode == "auto" and not is_phonemes(text, language))

    def phonemes(self, text: str, language: str) -> str:
        if self.is_plain(text, language):
            return self.phonemizer(text, language)
        return MARKUP.sub(lambda found: (found["phonemes"] or found["respelling"]).strip(), text)

    def encode(self, text: str, language: str) -> list[int]:
        phonemes = self.phonemes(text, language)
        if unknown := unknown_in(phonemes):
            raise UserError(f"StyleTTS2 has no token for {short_symbol_list(unknown)} in the phonemes '{phonemes}'.")
        return tokens_of(phonemes)
