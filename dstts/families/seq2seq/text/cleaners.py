"""The ways of tidying a text before it is spelt in symbols. A trained model needs the one that it was trained with."""

import unicodedata
from collections.abc import Callable
from functools import partial, reduce

from anyascii import anyascii

from dstts.families.seq2seq.text import english

Step = Callable[[str], str]


def _plain_marks(ampersand: str = "&") -> Step:
    table = str.maketrans({";": ",", ":": ",", "-": " ", "&": ampersand} | dict.fromkeys('<>()[]"'))
    return lambda text: text.translate(table)


def _ascii(text: str) -> str:
    return anyascii(text.replace("\N{EM DASH}", "--"))  # The published Tacotron knows a dash as two hyphens.


_dollars_only = partial(english.numbers, currencies={"$": english.DOLLARS._replace(between=", ")}, signed=False)

CLEANERS: dict[str, tuple[Step, ...]] = {
    "none": (),
    "basic": (str.lower,),
    # Coqui's.
    "english": (str.lower, english.times, english.numbers, english.abbreviations, _plain_marks(" and ")),
    "phoneme": (english.numbers, english.abbreviations, _plain_marks(" and ")),
    "multilingual": (str.lower, _plain_marks()),
    "multilingual_phoneme": (_plain_marks(),),
    "portuguese": (str.lower, _plain_marks(" e ")),
    "basic_turkish": (lambda text: text.replace("I", "\N{LATIN SMALL LETTER DOTLESS I}"), str.lower),
    # Those of fatchord/WaveRNN.
    "ascii": (_ascii, str.lower),
    "english_ascii": (_ascii, str.lower, _dollars_only, english.abbreviations),
}
ENGLISH_ONLY = ("english", "phoneme", "english_ascii")


def clean(text: str, cleaner: str) -> str:
    return " ".join(
        reduce(lambda so_far, step: step(so_far), CLEANERS[cleaner], unicodedata.normalize("NFC", text)).split()
    )
