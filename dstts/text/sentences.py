"""Split a text into sentences and pieces that are short enough to generate, or into words for scoring."""

import re
import unicodedata
from collections.abc import Sequence
from itertools import pairwise

from dstts.text import abbreviations, english, languages, markup, notation, spoken
from dstts.text.pronunciations import MARKUP, as_written

DIGITS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
UNSPACED_LETTERS = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"  # These are the ranges of Thai, Lao, kana and Chinese.
_MASK = "ǂ"  # This placeholder letter has no case, and occurs in no ordinary text.
_APOSTROPHES = re.compile("['\N{RIGHT SINGLE QUOTATION MARK}]")
_CLOSERS = "\"'\N{RIGHT DOUBLE QUOTATION MARK}\N{RIGHT SINGLE QUOTATION MARK}»«“」』)"
_WIDE_STOPS = "。\N{FULLWIDTH EXCLAMATION MARK}\N{FULLWIDTH QUESTION MARK}"
_SENTENCE_END = re.compile(
    # The full stop of an initial ends no sentence. French puts a space before a closing quotation mark.
    rf"(?:(?<!\b[A-HJ-ZА-Я])(?<!\bI(?=\. [A-Z]\.))(?<!\bNo(?=\. [0-9]))\.|[!?…؟।])"  # noqa: RUF001
    rf"(?:\s»(?!\w))?+(?P<closers>[{_CLOSERS}*_]*+)\s+"
    rf"|[{_WIDE_STOPS}]++[{_CLOSERS.replace('“', '')}]*+(?!(?<=[」』])[とっ])"  # These particles follow a quote.
    r"|\n\s*\n"
)
_FINAL_STOP = re.compile(rf"[.!?…؟।:{_WIDE_STOPS}](?:\s?[{_CLOSERS}*_]){{0,4}}$")
_QUOTATION_END = re.compile(rf"[!?…](?:\s?[{_CLOSERS}*_]){{1,4}}$")
_VERBS_OF_SAYING = (
    "said|says|asked|asks|cried|replied|answered|shouted|whispered|called|exclaimed|demanded|inquired|enquired|muttered"
    "|murmured|yelled|screamed|snapped|added|repeated|thought|wondered|gasped|continued|began|roared|sighed|laughed"
)
_ATTRIBUTION = re.compile(rf"(?:\w[\w.'-]*\s){{1,4}}(?:{_VERBS_OF_SAYING})\b")
_GOES_ON = rf"[a-z0-9]|[-\u2013] ?[0-9]|(?<=m\. )(?:[CEMP][DS]?T|GMT|UTC|{'|'.join(english.WEEKDAYS)})\b"
# This matches as in "9 a.m. today". The next word is optional, which keeps the search linear in a long run.
_INITIALS = re.compile(rf"\b(?:[^\W\d_]\.\s?){{2,}}+(?=(?P<continues>{_GOES_ON})?)")
_TAG = r"(?:<\|?[A-Za-z][\w-]{0,40}\|?>|\[[a-z][a-z _-]{0,40}\](?!\())"  # <laugh>, <|SAD|> or [sighs]
TAGS = re.compile(rf"(?:{_TAG}[.!?]*[ \t]*)+")
_CUT_POINTS = (
    re.compile("[,;:—،]\\s(?![<\\[])|(?<=\\w)—(?=\\w)|[、\N{FULLWIDTH COMMA}\N{FULLWIDTH SEMICOLON}]"),
    re.compile(r"(?<![0-9])(?<![0-9]\.)\s(?![0-9<\[])"),  # A number or tag is read with its neighbours.
    re.compile(r"\s"),
)


def spoken_words(text: str, language: str, digit_by_digit: bool = False) -> list[str]:
    """Return a text's words as they are spoken: in lower case, without punctuation, and with numbers spelt out.

    In a language that is written without spaces, each character counts as a word.
    """
    if digit_by_digit:
        text = re.sub("[0-9]", lambda digit: f" {DIGITS[int(digit[0])]} ", text)
    text = _APOSTROPHES.sub("", markup.normalise_unicode("NFKC", spoken(text, language)))
    words = "".join(each if unicodedata.category(each)[0] in "LMN" else " " for each in text.lower()).split()
    return list("".join(words)) if languages.is_unspaced(language) else words


def split_sentences(text: str, longest: int, language: str = "en") -> list[str]:
    """Split a text into sentences, and split those further into pieces of at most `longest` characters."""
    return [piece for sentence in sentences_of(text, language) for piece in shorten(sentence, longest)]


def sentences_of(text: str, language: str) -> list[str]:
    """Split a text into sentences. A quotation stays with a lower-case attribution after it, such as "she said"."""
    masked, offsets = _masked(text)
    inner = _inner_stops(masked, language)
    ends: list[int] = []
    for stop in _SENTENCE_END.finditer(masked):
        is_attributed = stop["closers"] and "\n\n" not in stop[0] and masked[stop.end() : stop.end() + 1].islower()
        if stop.start() not in inner and not is_attributed and not (ends and stop.start() < ends[-1]):
            ends.append(_end_with_tags(masked, stop))
    bounds = [0, *(offsets[end] for end in ends), len(text)]
    sentences = (" ".join(text[start:end].split()) for start, end in pairwise(bounds))
    return [sentence for sentence in sentences if sentence]


def ends_sentence(text: str) -> bool:
    return bool(_FINAL_STOP.search(text[-10:]))


def continues(piece: str, following: str) -> bool:
    """Tell whether a text continues the sentence of the text before it, as "she said" does after a quotation."""
    piece = TAGS.sub("", piece).rstrip()
    if not ends_sentence(piece) or piece.endswith(":"):
        return True
    if _QUOTATION_END.search(piece[-10:]) and _ATTRIBUTION.match(as_written(following)):
        return True
    # Lower case continues "Alas! it was gone", but not after a full stop, since chat messages start sentences that way.
    return not piece.endswith(".") and following.lstrip("—- ")[:1].islower()


def _masked(text: str) -> tuple[str, Sequence[int]]:
    """Replace each inline pronunciation by a placeholder of its word's length, so that no cut falls inside it.

    Return the masked text, and for each offset in it the matching offset in `text`.
    """
    if "](" not in text:
        return text, range(len(text) + 1)
    parts = []
    offsets: list[int] = []
    done = 0
    for found in MARKUP.finditer(text):
        word = found["word"]
        parts += [text[done : found.start()], word[0], _MASK * (len(word) - 1)]
        offsets += [*range(done, found.start()), *[found.start()] * len(word)]
        done = found.end()
    return "".join(parts) + text[done:], [*offsets, *range(done, len(text) + 1)]


def _end_with_tags(text: str, stop: re.Match[str]) -> int:
    """Return a sentence's end offset, including tags such as <laugh> after it, since a tag alone generates noise."""
    tags = TAGS.match(text, stop.end())
    if tags is None:
        return stop.end()
    ends_line = text[tags.end() : tags.end() + 1] in ("", "\r", "\n")
    # A tag that opens a line belongs to the words after it, and so does an emotion such as NeuTTS's <|SAD|>.
    opens_next = "\n" in stop[0] or tags[0].startswith("<|")
    return stop.end() if opens_next and not ends_line else tags.end()


def _inner_stops(text: str, language: str) -> set[int]:
    """Return the offsets of all characters in abbreviations and ordinals whose full stop does not end a sentence."""
    spans = notation.speller_of(language).inner_stops(text)
    spans += [found.span() for found in _INITIALS.finditer(text) if found["continues"]]
    spans += abbreviations.inner_stops(text, language)
    return {offset for span in spans for offset in range(*span)}


def shorten(sentence: str, longest: int) -> list[str]:
    """Split a sentence into pieces of at most `longest` characters, at commas if possible and otherwise at spaces."""
    masked, offsets = _masked(sentence)
    pieces = []
    start = 0
    while len(masked) - start > longest:
        head = masked[start : start + longest + 2]
        cuts = ([match.end() for match in pattern.finditer(head)] for pattern in _CUT_POINTS)
        fitting = ([cut for cut in found if len(head[:cut].rstrip()) <= longest] for found in cuts)
        end = start + next(filter(None, fitting), [longest])[-1]
        while masked[end : end + 1] == _MASK:
            end += 1
        pieces.append(sentence[offsets[start] : offsets[end]].rstrip())
        start = end + (masked[end : end + 1] == " ")
    return [piece for piece in [*pieces, sentence[offsets[start] :]] if piece]
