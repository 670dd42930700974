"""Convert text to a Tacotron's tokens with a cleaner, an optional phonemizer and a vocabulary of symbols.

Training and generation use the same functions.
"""

import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from functools import cache, cached_property, partial
from importlib import import_module, metadata, util
from typing import Any, Literal

from anyascii import anyascii
from pydantic import field_validator

from dstts import text as front_end
from dstts.api import Section, UserError
from dstts.api.text import Readability, Span, Wording, phonemes_around, primary_language, suggest
from dstts.config.values import Keyword
from dstts.text import espeak, pronunciations, sounds

# Converted texts are cached. Raise this version whenever a change here or in `dstts.text.espeak` changes any symbols.
VERSION = 3

# These are in the order of their token ids.
SPECIALS = {"pad": "<PAD>", "eos": "<EOS>", "bos": "<BOS>", "blank": "<BLNK>"}
ARPABET = "@"  # This prefix marks the symbol of an ARPAbet phoneme.
_IN_BRACES = re.compile(r"\{([A-Z]{1,2}[0-2]?(?: +[A-Z]{1,2}[0-2]?)*)\}")
_PUNCTUATION = re.compile(r'([;:,.!?¡¿—…"«»“”][\s;:,.!?¡¿—…"«»“”]*)')
_LANGUAGE_SWITCH = re.compile(r"\([^)]+\)")
_ESPEAK_NAMES = {"en": "en-us", "zh": "cmn", "zh-cn": "cmn"}
_PACKAGES = {"espeak": "espeakng-loader", "gruut": "gruut"}


def _plain_marks(ampersand: str = "&") -> Callable[[str], str]:
    table = str.maketrans({";": ",", ":": ",", "-": " ", "&": ampersand} | dict.fromkeys('<>()[]"'))
    return lambda text: text.translate(table)


def _ascii(text: str) -> str:
    return anyascii(text.replace("\N{EM DASH}", "--"))  # The published Tacotron reads a dash as two hyphens.


_COQUI_WORDING = Wording(with_commas=True, before_cents=" ", sterling=True, missus="misess", between_letters=" ")
_FATCHORD_WORDING = _COQUI_WORDING._replace(before_cents=", ", sterling=False)
# A trained model needs the cleaner that it was trained with.
CLEANERS: dict[str, tuple[Callable[[str], str], ...]] = {
    "none": (),
    "basic": (str.lower,),
    # These are Coqui's cleaners.
    "english": (str.lower, _plain_marks(" and ")),
    "phoneme": (_plain_marks(" and "),),
    "multilingual": (str.lower, _plain_marks()),
    "multilingual_phoneme": (_plain_marks(),),
    "portuguese": (str.lower, _plain_marks(" e ")),
    "basic_turkish": (lambda text: text.replace("I", "\N{LATIN SMALL LETTER DOTLESS I}"), str.lower),
    # These are fatchord/WaveRNN's cleaners.
    "ascii": (_ascii, str.lower),
    "english_ascii": (_ascii, str.lower),
}
_FOR_OTHER_LANGUAGES = {"english": "multilingual", "phoneme": "multilingual_phoneme"}


def cleaner_for(language: str, cleaner: str) -> str:
    """Return the text cleaner to use for a language: outside English, a variant that inserts no English words."""
    return cleaner if primary_language(language) == "en" else _FOR_OTHER_LANGUAGES.get(cleaner, cleaner)


def clean(text: str, cleaner: str, language: str = "en") -> str:
    """Normalise a text with the named cleaner. The cleaner `none` spells nothing out, so it also suits phonemes."""
    wording = _FATCHORD_WORDING if "ascii" in cleaner else _COQUI_WORDING
    if "phoneme" in cleaner:
        wording = wording._replace(between_letters="")
    text = unicodedata.normalize("NFC", text) if cleaner == "none" else front_end.spoken(text, language, wording)
    for step in CLEANERS[cleaner_for(language, cleaner)]:
        text = step(text)
    return " ".join(text.split())


def phonemize(text: str, language: str, phonemizer: str) -> str:
    """Convert text to IPA as Coqui does for its models, and keep the punctuation and the spaces around it."""
    if problem := _language_problem(language, phonemizer):
        raise UserError(problem)
    to_ipa = _by_espeak if phonemizer == "espeak" else _by_gruut
    pieces = _PUNCTUATION.split(text)  # Words and punctuation alternate.
    pieces[::2] = [_keeping_spaces(words, partial(to_ipa, language=language)) for words in pieces[::2]]
    return "".join(pieces)


def _keeping_spaces(words: str, to_ipa: Callable[[str], str]) -> str:
    """Phonemize a piece of text, and keep a leading or trailing space if it has one."""
    if not words.strip():
        return words
    return " " * words.startswith(" ") + to_ipa(words.strip()) + " " * words.endswith(" ")


@cache
def _language_problem(language: str, phonemizer: str) -> str | None:
    if phonemizer == "espeak":
        return None if _espeak().speaks(espeak_name(language)) else f"espeak-ng has no voice for '{language}'."
    if not _gruut().is_language_supported(_hyphenated(language)):
        return f"gruut does not know the language '{language}'. espeak knows more."
    package = f"gruut_lang_{primary_language(language)}"
    if not util.find_spec(package):
        raise UserError(f"gruut needs a package for '{language}'. Run `pip install {package}`.")
    return None


def _hyphenated(language: str) -> str:
    return language.replace("_", "-")


def espeak_name(language: str) -> str:
    return _ESPEAK_NAMES.get(_hyphenated(language), _hyphenated(language))


def _by_espeak(words: str, language: str) -> str:
    phonemes = sounds.phonemize(words, language, lambda part: _espeak().ipa(part, espeak_name(language)))
    return " ".join(_LANGUAGE_SWITCH.sub("", phonemes).split())


def _by_gruut(words: str, language: str) -> str:
    """Convert words to IPA with gruut, without stress marks."""
    from gruut_ipa import IPA

    spoken: list[str] = []
    for word in (word for sentence in _gruut().sentences(words, lang=_hyphenated(language)) for word in sentence):
        if word.is_break:
            spoken[-1:] = ["".join([*spoken[-1:], word.text])]
        elif sounds := "".join(map(IPA.without_stress, word.phonemes or ())):
            spoken.append(sounds.replace("g", "\N{LATIN SMALL LETTER SCRIPT G}"))
    return " ".join(spoken)


@cache
def _espeak() -> espeak.Library:
    return espeak.Library("text is turned into phonemes", "phonemes")


def _gruut() -> Any:
    try:
        return import_module("gruut")
    except ImportError as error:
        raise UserError("this model's phonemes come from gruut. Install dstts with its `gruut` extra.") from error


class Text(Section):
    """Configure how a Tacotron turns text into symbols, and carry out that conversion."""

    cleaner: Keyword = "auto"
    phonemizer: Literal["none", "espeak", "gruut"] = "none"
    dialect: Keyword | None = None  # The phonemizer uses this dialect, such as en-gb, for texts in that language.
    arpabet: bool = False  # If True, {HH AH0 L OW1} in a text stands for those ARPAbet phonemes.
    blanks: bool = False  # If True, a blank token surrounds every symbol.
    ends: bool = False  # If True, a start token and an end token are added.

    @field_validator("cleaner")
    @classmethod
    def _known(cls, cleaner: str) -> str:
        if cleaner not in ("auto", *CLEANERS):
            raise ValueError(f"unknown cleaner '{cleaner}'. {suggest(cleaner, ['auto', *CLEANERS])}".rstrip("."))
        return cleaner

    @property
    def reads_phonemes(self) -> bool:
        return self.phonemizer != "none"

    def pronounced_as(self, language: str) -> str:
        """Return the configured dialect if it belongs to the given language, and otherwise the language itself."""
        if self.dialect and primary_language(self.dialect) == primary_language(language):
            return self.dialect
        return language

    def language_problem(self, language: str) -> str | None:
        return None if self.phonemizer == "none" else _language_problem(self.pronounced_as(language), self.phonemizer)

    def problem(self, text: str, language: str, trained: Sequence[str]) -> str | None:
        """Return the reason why the phonemizer cannot read a text, or None. `trained` lists the model's languages."""
        problem = self.language_problem(language)
        if problem or self.phonemizer != "espeak":
            return problem
        return Readability(trained, keeps_tones=True).problem(text, self.pronounced_as(language))

    def spell(self, text: str, language: str) -> list[str]:
        """Convert a text into the model's input symbols: letters, IPA characters or ARPAbet phonemes."""
        symbols: list[str] = []
        for index, piece in enumerate(_IN_BRACES.split(text.strip()) if self.arpabet else [text.strip()]):
            if index % 2:
                symbols += [ARPABET + phoneme for phoneme in piece.split()]
            elif words := self._spell_words(piece, language):
                symbols += " " * piece[0].isspace() + words + " " * piece[-1].isspace()
            else:
                symbols += " " * piece.isspace()
        return symbols

    def spans(self, text: str, language: str) -> list[Span]:
        """Clean a text, and split it into spans at the words for which the user has given phonemes."""
        if not self.reads_phonemes:
            return [Span(clean(pronunciations.respelt_in_context(text, language), self.cleaner, language))]
        return pronunciations.spans_of(text, language, lambda written: clean(written, self.cleaner, language))

    def _spell_words(self, text: str, language: str) -> str:
        spans = self.spans(text, language)
        if not self.reads_phonemes:
            return spans[0].text
        to_ipa = partial(phonemize, language=self.pronounced_as(language), phonemizer=self.phonemizer)
        phonemes = "".join(phonemes_around(spans, to_ipa))
        # gruut's models have no stress marks.
        return re.sub("[\u02c8\u02cc]", "", phonemes) if self.phonemizer == "gruut" else phonemes

    def version(self) -> str:
        """Return a cache key that changes whenever the symbols of a text might."""
        packages = ["anyascii"] if self.phonemizer == "none" else ["anyascii", _PACKAGES[self.phonemizer]]
        libraries = [found.version for name in packages for found in metadata.distributions(name=name)]
        return f"{self!r} {VERSION} {libraries} {front_end.version()}"


class Inventory(Section):
    """List the symbols and speakers that a Tacotron has embeddings for, in the order of those embeddings."""

    symbols: tuple[str, ...] = tuple(SPECIALS.values())  # If a symbol occurs twice, the later id is used.
    specials: dict[str, str] = SPECIALS
    speakers: tuple[str, ...] = ()  # This is empty if the model has one voice.

    @cached_property
    def rows(self) -> dict[str, int]:
        return {symbol: row for row, symbol in enumerate(self.symbols)}

    @cached_property
    def speaker_rows(self) -> dict[str, int]:
        return {name: row for row, name in enumerate(self.speakers)}

    def unknown(self, symbols: Iterable[str]) -> list[str]:
        """Return the pronounced symbols that have no token. Unknown punctuation and diacritics do not count."""
        return sorted({symbol for symbol in symbols if symbol not in self.rows and is_pronounced(symbol)})

    def tokens(self, symbols: Sequence[str], text: Text) -> list[int]:
        known = [symbol for symbol in symbols if symbol in self.rows]
        if text.blanks:
            blank = self.specials["blank"]
            known = [blank, *(each for symbol in known for each in (symbol, blank))]
        if text.ends:
            known = [self.specials["bos"], *known, self.specials["eos"]]
        return [self.rows[symbol] for symbol in known]


def is_pronounced(symbol: str) -> bool:
    """Return whether a symbol is a letter, a digit or a phoneme, rather than punctuation or a modifier."""
    return symbol[-1].isalnum() and unicodedata.category(symbol[-1]) != "Lm"
