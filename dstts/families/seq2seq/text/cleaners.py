"""The ways of tidying a text before it is spelt in symbols. A trained model needs the one that it was trained with."""

import unicodedata
from collections.abc import Callable
from functools import reduce

from anyascii import anyascii

from dstts.text import spoken
from dstts.text.english import Wording

Step = Callable[[str], str]


def _plain_marks(ampersand: str = "&") -> Step:
    table = str.maketrans({";": ",", ":": ",", "-": " ", "&": ampersand} | dict.fromkeys('<>()[]"'))
    return lambda text: text.translate(table)


def _ascii(text: str) -> str:
    return anyascii(text.replace("\N{EM DASH}", "--"))  # The published Tacotron knows a dash as two hyphens.


_COQUIS = Wording(with_commas=True, before_cents=" ", sterling=True, missus="misess", between_letters=" ")
_FATCHORDS = _COQUIS._replace(before_cents=", ", sterling=False)
CLEANERS: dict[str, tuple[Step, ...]] = {
    "none": (),
    "basic": (str.lower,),
    # Coqui's.
    "english": (str.lower, _plain_marks(" and ")),
    "phoneme": (_plain_marks(" and "),),
    "multilingual": (str.lower, _plain_marks()),
    "multilingual_phoneme": (_plain_marks(),),
    "portuguese": (str.lower, _plain_marks(" e ")),
    "basic_turkish": (lambda text: text.replace("I", "\N{LATIN SMALL LETTER DOTLESS I}"), str.lower),
    # Those of fatchord/WaveRNN.
    "ascii": (_ascii, str.lower),
    "english_ascii": (_ascii, str.lower),
}
ENGLISH_ONLY = ("english", "phoneme", "english_ascii")


def clean(text: str, cleaner: str, language: str = "en") -> str:
    """`none` takes the text as it is written, so it can also be phonemes."""
    wording = (
        _FATCHORDS if "ascii" in cleaner else _COQUIS._replace(between_letters="") if "phoneme" in cleaner else _COQUIS
    )
    text = unicodedata.normalize("NFC", text) if cleaner == "none" else spoken(text, language, wording)
    return " ".join(reduce(lambda so_far, step: step(so_far), CLEANERS[cleaner], text).split())
