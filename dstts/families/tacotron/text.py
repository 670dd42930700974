"""Spelling a text in symbols, and numbering those."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import cached_property
from importlib import metadata
from pathlib import Path
from typing import Literal

import xxhash
from pydantic import field_validator

from dstts import text as front_end
from dstts.config.values import Keyword, Section
from dstts.errors import suggest
from dstts.families.seq2seq.text import phonemizers
from dstts.families.seq2seq.text.cleaners import CLEANERS, clean
from dstts.text import espeak
from dstts.text.languages import primary_language

SPECIALS = {"pad": "<PAD>", "eos": "<EOS>", "bos": "<BOS>", "blank": "<BLNK>"}  # in the order of their rows
ARPABET = "@"  # begins the symbol of such a phoneme
_IN_BRACES = re.compile(r"\{([A-Z]{1,2}[0-2]?(?: +[A-Z]{1,2}[0-2]?)*)\}")


class Text(Section):
    cleaner: Keyword = "auto"
    phonemizer: Literal["none", "espeak", "gruut"] = "none"
    dialect: Keyword | None = None  # such as en-gb: what the phonemizer makes of that language
    arpabet: bool = False  # {HH AH0 L OW1} stands for those phonemes
    blanks: bool = False  # around every symbol
    ends: bool = False  # a token at each end

    @field_validator("cleaner")
    @classmethod
    def _known(cls, cleaner: str) -> str:
        if cleaner not in ("auto", *CLEANERS):
            raise ValueError(f"unknown cleaner '{cleaner}'. {suggest(cleaner, ['auto', *CLEANERS])}".rstrip("."))
        return cleaner

    def pronounced_as(self, language: str) -> str:
        return (
            self.dialect if self.dialect and primary_language(self.dialect) == primary_language(language) else language
        )

    def objection(self, language: str) -> str | None:
        return (
            None if self.phonemizer == "none" else phonemizers.objection(self.pronounced_as(language), self.phonemizer)
        )

    def spell(self, text: str, language: str) -> list[str]:
        symbols: list[str] = []
        for place, piece in enumerate(_IN_BRACES.split(text.strip()) if self.arpabet else [text.strip()]):
            if place % 2:
                symbols += [ARPABET + phoneme for phoneme in piece.split()]
            elif words := clean(piece, self.cleaner, language):
                if self.phonemizer != "none":
                    words = phonemizers.phonemize(words, self.pronounced_as(language), self.phonemizer)
                symbols += " " * piece[0].isspace() + words + " " * piece[-1].isspace()
            else:
                symbols += " " * piece.isspace()
        return symbols

    def version(self) -> str:
        """Changes whenever the symbols of a text might."""
        sources = [*sorted(Path(__file__).parent.glob("*.py")), Path(espeak.__file__)]
        packages = ["anyascii", *filter(None, [phonemizers.PACKAGES.get(self.phonemizer)])]
        libraries = [found.version for name in packages for found in metadata.distributions(name=name)]
        code = xxhash.xxh3_128_hexdigest(b"".join(path.read_bytes() for path in sources))
        return f"{self!r} {code} {libraries} {front_end.version()}"


class Inventory(Section):
    """What the rows of a model's embeddings stand for."""

    symbols: tuple[str, ...] = tuple(SPECIALS.values())  # Of a symbol that stands twice, the later row is used.
    specials: dict[str, str] = SPECIALS
    speakers: tuple[str, ...] = ()  # none: the model has one voice

    @cached_property
    def rows(self) -> dict[str, int]:
        return {symbol: row for row, symbol in enumerate(self.symbols)}

    @cached_property
    def speaker_rows(self) -> dict[str, int]:
        return {name: row for row, name in enumerate(self.speakers)}

    def unknown(self, symbols: Iterable[str]) -> list[str]:
        """Those that are heard. Punctuation and diacritics without a row are merely left out."""
        return sorted({symbol for symbol in symbols if symbol not in self.rows and is_heard(symbol)})

    def tokens(self, symbols: Sequence[str], text: Text) -> list[int]:
        known = [symbol for symbol in symbols if symbol in self.rows]
        if text.blanks:
            blank = self.specials["blank"]
            known = [blank, *(each for symbol in known for each in (symbol, blank))]
        if text.ends:
            known = [self.specials["bos"], *known, self.specials["eos"]]
        return [self.rows[symbol] for symbol in known]


def is_heard(symbol: str) -> bool:
    return symbol[-1].isalnum() and unicodedata.category(symbol[-1]) != "Lm"
