"""Reading a text in which some words have their pronunciation given."""

import re
from collections.abc import Callable, Sequence
from itertools import zip_longest
from typing import NamedTuple

from dstts.errors import UserError, some_symbols
from dstts.text import roman, spoken
from dstts.text.english import PLAIN, Wording, s_ending
from dstts.text.inline import MARKUP, as_written, marked_up, respelt
from dstts.text.ipa import VOWELS, WORD, is_phoneme_word, is_phonemes
from dstts.text.languages import primary_language
from dstts.text.markup import normalized, without_kaomoji

__all__ = ["MARKUP", "Span", "as_written", "for_model", "is_phonemes", "phonemes_around", "spans_of", "spoken_spans"]

_MARKUP_OR_WORD = re.compile(rf"{MARKUP.pattern}|(?P<slash>/)?(?P<bare>{WORD.pattern})(?(slash)/)")
_STAND_IN = "Qzxqz"  # a name that no rule of `spoken` changes
_NUMERAL = r",?\s(?:the\s)?(?:[IVX]{1,7}(?:er|re)?\b|[\u2160-\u216b])"
_ENDING = re.compile(r"['’]((?a:s|d|ll|ve|re|m))\b|((?a:s))\b", re.IGNORECASE)
_TYPED = str.maketrans("g':", "ɡˈː", "()\u0361\u035c‿")  # keyboard stand-ins, and notation that no model has learnt

_KOKOROS = {"A": "eɪ", "I": "aɪ", "O": "oʊ", "Q": "əʊ", "W": "aʊ", "Y": "ɔɪ", "T": "ɾ", "ʧ": "tʃ", "ʤ": "dʒ", "ᵊ": "ə"}
_AS_IPA = str.maketrans(_KOKOROS)


class Span(NamedTuple):
    """A stretch of spoken text, with its phonemes if they were given."""

    text: str
    phonemes: str | None = None

    @property
    def ipa(self) -> str:
        """Return the phonemes as espeak-ng spells them, also where they were given in Kokoro's spelling."""
        return (self.phonemes or "").translate(_AS_IPA)

    def require_tokens(self, lacking: Sequence[str]) -> None:
        """Raise a UserError that names the word if the model lacks any symbols of its phonemes."""
        if lacking:
            raise UserError(
                f"the model has no token for {some_symbols(lacking)} in the phonemes /{self.phonemes}/ of "
                f"'{self.text}'. Use the nearest sounds that it has, or a respelling."
            )


def for_model(sentence: str, reads_phonemes: bool, language: str = "en") -> str:
    """Resolve the respellings. Phonemes stay as markup, or raise a UserError if the model reads none."""
    for found in () if reads_phonemes else MARKUP.finditer(sentence):
        if found["phonemes"] or is_phonemes(found["respelling"], language=""):
            phonemes = (found["phonemes"] or found["respelling"]).strip()
            raise UserError(
                f"'{found['word']}' is given as the phonemes /{phonemes}/, and this model reads no phonemes. "
                "Respell it with ordinary letters and no slashes, as in [Niamh](Neev)."
            )
    return respelt_in_context(sentence, language)


def respelt_in_context(text: str, language: str) -> str:
    """Resolve the respellings, after reading the numerals that follow them: only "Louis" shows that XIV is a king's."""
    if not re.search(rf"\){_NUMERAL}", text):
        return respelt(text)
    marks = list(MARKUP.finditer(text))
    between = MARKUP.split(text)[:: MARKUP.groups + 1]
    said = _spoken_around(between, [mark["word"] for mark in marks], lambda each: roman.spell(each, language, PLAIN))
    pieces = [between[0]]
    for mark, written, read in zip(marks, between[1:], said[1:], strict=True):
        pieces += [mark[0], read if mark["respelling"] and re.match(_NUMERAL, written) else written]
    return respelt("".join(pieces))


def spoken_spans(text: str, language: str, wording: Wording = PLAIN) -> list[Span]:
    """Return the `spoken` text, cut where phonemes are given. The spans' texts keep the spaces between them."""
    return spans_of(text, language, lambda written: spoken(written, language, wording))


def spans_of(text: str, language: str, read: Callable[[str], str]) -> list[Span]:
    """Cut a text where phonemes are given, and let `read` spell out the rest."""
    text = without_kaomoji(text)  # Some are drawn with IPA's letters.
    if is_phonemes(text, language):
        return [Span(" ".join(text.split()), " ".join(text.split()))]
    pieces = MARKUP.split(_with_bare_phonemes_marked(respelt_in_context(normalized("NFC", text), language), language))
    step = MARKUP.groups + 1
    words = [" ".join(word.split()) for word in pieces[1::step]]
    between = _spoken_around(pieces[::step], words, read)
    spans = [Span(between[0])]
    for word, phonemes, after in zip(words, pieces[2::step], between[1:], strict=True):
        given = Span(word, _tidied(phonemes))
        if primary_language(language) == "en" and (ending := _ENDING.match(after)):
            given = Span(word + ending[0], _with_ending(_tidied(phonemes), (ending[1] or ending[2]).lower()))
        spans += [given, Span(after[len(given.text) - len(word) :])]
    return [span for span in spans if span.text]


def phonemes_around(spans: Sequence[Span], phonemize: Callable[[str], str]) -> list[str]:
    """Return each span's phonemes: its `ipa` if they are given, or else what `phonemize` makes of its text."""
    pieces = []
    for span, following in zip_longest(spans, spans[1:]):
        if span.phonemes is not None:
            pieces.append(span.ipa)
        elif following and re.search(r"\w[ '’]$", span.text):
            pieces.append(_before_a_word(span.text, following, phonemize))
        else:
            pieces.append(phonemize(span.text))
    return pieces


def _before_a_word(text: str, following: Span, phonemize: Callable[[str], str]) -> str:
    """Phonemize a text with a name after it, since a final "a" or "to" would be stressed, and "d'" spelt out."""
    name = "Anna" if following.ipa.lstrip("ˈˌ")[:1] in VOWELS else "Tina"
    together = phonemize(text + name).rstrip()
    alone = phonemize(name).strip()
    if together.endswith(alone):
        return together.removesuffix(alone)
    if text.endswith(" ") and " " in together:
        return together.rpartition(" ")[0] + " "
    return phonemize(text)


def _with_bare_phonemes_marked(text: str, language: str) -> str:
    """Turn each IPA word into markup, and drop the stress marks that stray into other words."""

    def replace(found: re.Match[str]) -> str:
        if not found["bare"]:
            return found[0]
        if is_phoneme_word(found["bare"], language):
            return marked_up(found["bare"], f"/{found['bare']}/")
        return re.sub("[ˈˌː]", "", found[0])

    return text if text.isascii() else _MARKUP_OR_WORD.sub(replace, text)


def _spoken_around(between: list[str], words: list[str], read: Callable[[str], str]) -> list[str]:
    """Read the text around the words in its context, so that "Louis XIV" stays a king when "Louis" has phonemes."""
    written = between[0]
    earlier = []  # how often each word occurs before its own place
    for word, after in zip(words, between[1:], strict=True):
        earlier.append(written.count(word))
        written += word + after
    said = read(written)
    if not all(word and said.count(word) == written.count(word) for word in words):  # The rules rewrote one of them.
        return re.split(_STAND_IN, read(_STAND_IN.join(between)), flags=re.IGNORECASE)
    pieces = []
    start = 0
    for word, count in zip(words, earlier, strict=True):
        place = len(said) - len(said.split(word, count + 1)[-1]) - len(word)
        pieces.append(said[start:place])
        start = place + len(word)
    return [*pieces, said[start:]]


def _tidied(phonemes: str) -> str:
    """Drop the dots between syllables, which a model would take for full stops."""
    return " ".join(re.sub(r"\.(?=\S)", "", phonemes).translate(_TYPED).split())


def _with_ending(phonemes: str, ending: str) -> str:
    """Add an English plural, possessive or contraction, whose sound depends on the one before it."""
    last = phonemes.rstrip("ːʰ")[-1:]
    if ending == "s":
        return phonemes + s_ending(last, "ɪ")
    consonant = {"d": "d", "ll": "l", "ve": "v", "re": "ɹ", "m": "m"}[ending]
    return phonemes + ("" if last in "aeiouAIOQWYɑɔəɚɜɪʊ" else "ə") + consonant
