"""Reading a text in which some words have their pronunciation given."""

import re
from typing import NamedTuple

from dstts.errors import UserError
from dstts.text import spoken
from dstts.text.english import PLAIN, Wording
from dstts.text.inline import MARKUP, as_written, marked_up, respelt
from dstts.text.ipa import WORD, is_phoneme_word, is_phonemes
from dstts.text.languages import primary_language
from dstts.text.markup import normalized

__all__ = ["MARKUP", "Span", "as_written", "for_model", "is_phonemes", "spoken_spans"]

_MARKUP_OR_WORD = re.compile(rf"{MARKUP.pattern}|(?P<slash>/)?(?P<bare>{WORD.pattern})(?(slash)/)")
_STAND_IN = "Qzxqz"  # a name that no rule of `spoken` changes
_ENDING = re.compile(r"['’](s|d|ll|ve|re|m)\b|(s)\b", re.IGNORECASE)
_TYPED = str.maketrans("g':", "ɡˈː", "()\u0361\u035c‿")  # keyboard stand-ins, and notation that no model has learnt


class Span(NamedTuple):
    """A stretch of spoken text, with its phonemes if they were given."""

    text: str
    phonemes: str | None = None


def for_model(sentence: str, reads_phonemes: bool) -> str:
    """Resolve the respellings. Phonemes stay as markup, or raise a UserError if the model reads none."""
    sentence = respelt(sentence)
    if not reads_phonemes and (found := MARKUP.search(sentence)):
        word = found["word"]
        raise UserError(
            f"'{word}' is given as the phonemes /{found['phonemes'].strip()}/, and this model reads no phonemes. "
            "Respell it with ordinary letters and no slashes, as in [Niamh](Neev)."
        )
    return sentence


def spoken_spans(text: str, language: str, wording: Wording = PLAIN) -> list[Span]:
    """Return the `spoken` text, cut where phonemes are given. The spans' texts keep the spaces between them."""
    if is_phonemes(text, language):
        return [Span(" ".join(text.split()), " ".join(text.split()))]
    pieces = MARKUP.split(_with_bare_phonemes_marked(respelt(normalized("NFC", text)), language))
    step = MARKUP.groups + 1
    words = [" ".join(word.split()) for word in pieces[1::step]]
    between = _spoken_around(pieces[::step], words, language, wording)
    spans = [Span(between[0])]
    for word, phonemes, after in zip(words, pieces[2::step], between[1:], strict=True):
        given = Span(word, _tidied(phonemes))
        if primary_language(language) == "en" and (ending := _ENDING.match(after)):
            given = Span(word + ending[0], _with_ending(_tidied(phonemes), (ending[1] or ending[2]).lower()))
        spans += [given, Span(after[len(given.text) - len(word) :])]
    return [span for span in spans if span.text]


def _with_bare_phonemes_marked(text: str, language: str) -> str:
    """Turn each IPA word into markup, and drop the stress marks that stray into other words."""

    def replace(found: re.Match[str]) -> str:
        if not found["bare"]:
            return found[0]
        if is_phoneme_word(found["bare"], language):
            return marked_up(found["bare"], f"/{found['bare']}/")
        return re.sub("[ˈˌː]", "", found[0])

    return text if text.isascii() else _MARKUP_OR_WORD.sub(replace, text)


def _spoken_around(between: list[str], words: list[str], language: str, wording: Wording) -> list[str]:
    """Read the text around the words in its context, so that "Louis XIV" stays a king when "Louis" has phonemes."""
    written = between[0]
    earlier = []  # how often each word occurs before its own place
    for word, after in zip(words, between[1:], strict=True):
        earlier.append(written.count(word))
        written += word + after
    said = spoken(written, language, wording)
    if not all(word and said.count(word) == written.count(word) for word in words):  # The rules rewrote one of them.
        return spoken(_STAND_IN.join(between), language, wording).split(_STAND_IN)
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
        if last in "szʃʒʧʤ":
            return phonemes + "ɪz"
        return phonemes + ("s" if last in "ptkfθ" else "z")
    consonant = {"d": "d", "ll": "l", "ve": "v", "re": "ɹ", "m": "m"}[ending]
    return phonemes + ("" if last in "aeiouAIOQWYɑɔəɚɜɪʊ" else "ə") + consonant
