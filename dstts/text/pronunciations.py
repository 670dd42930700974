"""Normalise and phonemize a text in which the user has given the pronunciation of some words."""

import re
from collections.abc import Callable, Sequence
from itertools import zip_longest
from typing import NamedTuple

from dstts.errors import UserError, short_symbol_list
from dstts.text import languages, markup, roman, spoken
from dstts.text.english import PLAIN, Wording, s_ending
from dstts.text.inline import MARKUP, as_written, marked_up, respelt
from dstts.text.ipa import VOWELS, WORD, is_phoneme_word, is_phonemes

__all__ = ["MARKUP", "Span", "as_written", "for_model", "is_phonemes", "phonemes_around", "spans_of", "spoken_spans"]

_MARKUP_OR_WORD = re.compile(rf"{MARKUP.pattern}|(?P<slash>/)?(?P<bare>{WORD.pattern})(?(slash)/)")
_STAND_IN = "Qzxqz"  # This placeholder is a name that no rule of `spoken` changes.
_NUMERAL = r",?\s(?:the\s)?(?:[IVX]{1,7}(?:er|re)?\b|[\u2160-\u216b])"
_ENDING = re.compile(r"['’]((?a:s|d|ll|ve|re|m))\b|((?a:s))\b", re.IGNORECASE)
# This replaces keyboard substitutes by IPA symbols, and removes notation that no model was trained on.
_TYPED = str.maketrans("g':", "ɡˈː", "()\u0361\u035c‿")

_KOKORO_TO_IPA = str.maketrans(
    {"A": "eɪ", "I": "aɪ", "O": "oʊ", "Q": "əʊ", "W": "aʊ", "Y": "ɔɪ", "T": "ɾ", "ʧ": "tʃ", "ʤ": "dʒ", "ᵊ": "ə"}
)


class Span(NamedTuple):
    """Hold a piece of normalised text, with its phonemes if the user gave them."""

    text: str
    phonemes: str | None = None

    @property
    def ipa(self) -> str:
        """Return the given phonemes in espeak-ng's IPA, converting any of Kokoro's own symbols."""
        return (self.phonemes or "").translate(_KOKORO_TO_IPA)

    def require_tokens(self, lacking: Sequence[str]) -> None:
        """Raise a UserError that names this word if any of its phonemes were found to have no token in the model."""
        if lacking:
            raise UserError(
                f"the model has no token for {short_symbol_list(lacking)} in the phonemes /{self.phonemes}/ of "
                f"'{self.text}'. Use the nearest sounds that it has, or a respelling."
            )


def for_model(sentence: str, reads_phonemes: bool, language: str = "en") -> str:
    """Apply a sentence's inline respellings. Keep its inline phonemes, or raise a UserError if the model reads none."""
    for found in () if reads_phonemes else MARKUP.finditer(sentence):
        if found["phonemes"] or is_phonemes(found["respelling"], language=""):
            phonemes = (found["phonemes"] or found["respelling"]).strip()
            raise UserError(
                f"'{found['word']}' is given as the phonemes /{phonemes}/, and this model reads no phonemes. "
                "Respell it with ordinary letters and no slashes, as in [Niamh](Neev)."
            )
    return respelt_in_context(sentence, language)


def respelt_in_context(text: str, language: str) -> str:
    """Apply a text's inline respellings, after writing out any Roman numeral that follows a respelt word.

    The order matters, since only the written name "Louis" shows that XIV means "the fourteenth".
    """
    if not re.search(rf"\){_NUMERAL}", text):
        return respelt(text)
    marks = list(MARKUP.finditer(text))
    between = MARKUP.split(text)[:: MARKUP.groups + 1]
    normalised = _spoken_around(
        between, [mark["word"] for mark in marks], lambda each: roman.spell(each, language, PLAIN)
    )
    pieces = [between[0]]
    for mark, written, read in zip(marks, between[1:], normalised[1:], strict=True):
        pieces += [mark[0], read if mark["respelling"] and re.match(_NUMERAL, written) else written]
    return respelt("".join(pieces))


def spoken_spans(text: str, language: str, wording: Wording = PLAIN) -> list[Span]:
    """Normalise a text for speech, and split it into spans at the words whose phonemes the user has given.

    The spans' texts include the spaces between them.
    """
    return spans_of(text, language, lambda written: spoken(written, language, wording))


def spans_of(text: str, language: str, read: Callable[[str], str]) -> list[Span]:
    """Split a text into spans at the words with user-given phonemes, and apply a text normaliser to the other spans."""
    text = markup.without_kaomoji(text)  # Some emoticons contain IPA letters.
    if is_phonemes(text, language):
        return [Span(" ".join(text.split()), " ".join(text.split()))]
    text = respelt_in_context(markup.normalise_unicode("NFC", text), language)
    pieces = MARKUP.split(_with_bare_phonemes_marked(text, language))
    step = MARKUP.groups + 1
    words = [" ".join(word.split()) for word in pieces[1::step]]
    between = _spoken_around(pieces[::step], words, read)
    spans = [Span(between[0])]
    for word, phonemes, after in zip(words, pieces[2::step], between[1:], strict=True):
        given = Span(word, _tidied(phonemes))
        if languages.primary_language(language) == "en" and (ending := _ENDING.match(after)):
            given = Span(word + ending[0], _with_ending(_tidied(phonemes), (ending[1] or ending[2]).lower()))
        spans += [given, Span(after[len(given.text) - len(word) :])]
    return [span for span in spans if span.text]


def phonemes_around(spans: Sequence[Span], phonemize: Callable[[str], str]) -> list[str]:
    """Return the phonemes of each span of a text: those that the user gave, or else those from the given phonemizer."""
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
    """Phonemize a text that another word follows, by appending a placeholder name and removing its phonemes.

    Without a word after it, a final "a" or "to" would be stressed, and a French "d'" would be spelt out.
    """
    name = "Anna" if following.ipa.lstrip("ˈˌ")[:1] in VOWELS else "Tina"
    with_name = phonemize(text + name).rstrip()
    alone = phonemize(name).strip()
    if with_name.endswith(alone):
        return with_name.removesuffix(alone)
    if text.endswith(" ") and " " in with_name:
        return with_name.rpartition(" ")[0] + " "
    return phonemize(text)


def _with_bare_phonemes_marked(text: str, language: str) -> str:
    """Wrap each word that is written in IPA in pronunciation markup, and remove stress marks from all other words."""

    def replace(found: re.Match[str]) -> str:
        if not found["bare"]:
            return found[0]
        if is_phoneme_word(found["bare"], language):
            return marked_up(found["bare"], f"/{found['bare']}/")
        return re.sub("[ˈˌː]", "", found[0])

    return text if text.isascii() else _MARKUP_OR_WORD.sub(replace, text)


def _spoken_around(between: list[str], words: list[str], read: Callable[[str], str]) -> list[str]:
    """Normalise a whole text, and return only the stretches between the words whose phonemes the user has given.

    The text alternates `between` and `words`. The words are context for the rules, so "Louis XIV" is still read as a
    king when "Louis" has given phonemes.
    """
    written = between[0]
    earlier = []  # This counts how often each word also occurs earlier in the text.
    for word, after in zip(words, between[1:], strict=True):
        earlier.append(written.count(word))
        written += word + after
    normalised = read(written)
    # If the rules have rewritten one of the words, it cannot be found again, so placeholders stand in for them all.
    if not all(word and normalised.count(word) == written.count(word) for word in words):
        return re.split(_STAND_IN, read(_STAND_IN.join(between)), flags=re.IGNORECASE)
    pieces = []
    start = 0
    for word, count in zip(words, earlier, strict=True):
        offset = len(normalised) - len(normalised.split(word, count + 1)[-1]) - len(word)
        pieces.append(normalised[start:offset])
        start = offset + len(word)
    return [*pieces, normalised[start:]]


def _tidied(phonemes: str) -> str:
    """Normalise typed phonemes, and remove the dots between syllables, which a model would take for full stops."""
    return " ".join(re.sub(r"\.(?=\S)", "", phonemes).translate(_TYPED).split())


def _with_ending(phonemes: str, ending: str) -> str:
    """Append the phonemes of an English plural, possessive or contraction, which depend on the word's last sound."""
    last = phonemes.rstrip("ːʰ")[-1:]
    if ending == "s":
        return phonemes + s_ending(last, "ɪ")
    consonant = {"d": "d", "ll": "l", "ve": "v", "re": "ɹ", "m": "m"}[ending]
    return phonemes + ("" if last in "aeiouAIOQWYɑɔəɚɜɪʊ" else "ə") + consonant
