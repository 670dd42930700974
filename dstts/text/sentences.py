"""A text as the words that are spoken, and as sentences that a model can say in one breath."""

import re
import unicodedata
from collections.abc import Sequence
from itertools import pairwise

from dstts.text import abbreviations, spoken
from dstts.text.english import WEEKDAYS
from dstts.text.languages import is_unspaced
from dstts.text.markup import normalized
from dstts.text.notation import speller_of
from dstts.text.pronunciations import MARKUP, as_written

DIGITS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
UNSPACED = ("zh", "cmn", "yue", "ja", "th", "lo", "km", "my", "bo")  # Their characters count as words.
UNSPACED_LETTERS = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"  # Thai, Lao, kana and Chinese, as ranges for a pattern
_MASK = "ǂ"  # a letter without case that no prose has
_APOSTROPHES = re.compile("['\N{RIGHT SINGLE QUOTATION MARK}]")
_CLOSERS = "\"'\N{RIGHT DOUBLE QUOTATION MARK}\N{RIGHT SINGLE QUOTATION MARK}»«“」』)"
_WIDE_STOPS = "。\N{FULLWIDTH EXCLAMATION MARK}\N{FULLWIDTH QUESTION MARK}"
_SENTENCE_END = re.compile(
    # A full stop ends no sentence after an initial. French puts a space before its closing quotation mark.
    rf"(?:(?<!\b[A-HJ-ZА-Я])(?<!\bI(?=\. [A-Z]\.))(?<!\bNo(?=\. [0-9]))\.|[!?…؟।])"  # noqa: RUF001
    rf"(?:\s»(?!\w))?+(?P<closers>[{_CLOSERS}*_]*+)\s+"
    rf"|[{_WIDE_STOPS}]++[{_CLOSERS.replace('“', '')}]*+(?!(?<=[」』])[とっ])"  # These particles report a quotation.
    r"|\n\s*\n"
)
_FINAL_STOP = re.compile(rf"[.!?…؟।:{_WIDE_STOPS}](?:\s?[{_CLOSERS}*_]){{0,4}}$")
_QUOTATION_END = re.compile(rf"[!?…](?:\s?[{_CLOSERS}*_]){{1,4}}$")
_VERBS_OF_SAYING = (
    "said|says|asked|asks|cried|replied|answered|shouted|whispered|called|exclaimed|demanded|inquired|enquired|muttered"
    "|murmured|yelled|screamed|snapped|added|repeated|thought|wondered|gasped|continued|began|roared|sighed|laughed"
)
_ATTRIBUTION = re.compile(rf"(?:\w[\w.'-]*\s){{1,4}}(?:{_VERBS_OF_SAYING})\b")
_GOES_ON = rf"[a-z0-9]|[-\u2013] ?[0-9]|(?<=m\. )(?:[CEMP][DS]?T|GMT|UTC|{'|'.join(WEEKDAYS)})\b"
# As in "9 a.m. today". Requiring the next word would restart the search at every letter of a long run.
_INITIALS = re.compile(rf"\b(?:[^\W\d_]\.\s?){{2,}}+(?=(?P<continues>{_GOES_ON})?)")
_TAG = r"(?:<\|?[A-Za-z][\w-]{0,40}\|?>|\[[a-z][a-z _-]{0,40}\](?!\())"  # <laugh>, <|SAD|> or [sighs]
TAGS = re.compile(rf"(?:{_TAG}[.!?]*[ \t]*)+")
_PAUSES = (
    re.compile("[,;:—،]\\s(?![<\\[])|(?<=\\w)—(?=\\w)|[、\N{FULLWIDTH COMMA}\N{FULLWIDTH SEMICOLON}]"),
    re.compile(r"(?<![0-9])(?<![0-9]\.)\s(?![0-9<\[])"),  # A number or tag is read with its neighbours.
    re.compile(r"\s"),
)


def spoken_words(text: str, language: str, digit_by_digit: bool = False) -> list[str]:
    """In lower case, without punctuation, and with numbers spelt out."""
    if digit_by_digit:
        text = re.sub("[0-9]", lambda digit: f" {DIGITS[int(digit[0])]} ", text)
    text = _APOSTROPHES.sub("", normalized("NFKC", spoken(text, language)))
    words = "".join(each if unicodedata.category(each)[0] in "LMN" else " " for each in text.lower()).split()
    return list("".join(words)) if is_unspaced(language) else words


def split_sentences(text: str, longest: int, language: str = "en") -> list[str]:
    """Split a text into sentences, and those into pieces of at most `longest` characters. Only white space is lost."""
    return [piece for sentence in sentences_of(text, language) for piece in shorten(sentence, longest)]


def sentences_of(text: str, language: str) -> list[str]:
    """Split a text into sentences. A quotation keeps an attribution that begins in lower case."""
    masked, places = _masked(text)
    inner = _inner_stops(masked, language)
    ends: list[int] = []
    for stop in _SENTENCE_END.finditer(masked):
        is_attributed = stop["closers"] and "\n\n" not in stop[0] and masked[stop.end() : stop.end() + 1].islower()
        if stop.start() not in inner and not is_attributed and not (ends and stop.start() < ends[-1]):
            ends.append(_end_with_tags(masked, stop))
    bounds = [0, *(places[end] for end in ends), len(text)]
    sentences = (" ".join(text[start:end].split()) for start, end in pairwise(bounds))
    return [sentence for sentence in sentences if sentence]


def ends_sentence(text: str) -> bool:
    return bool(_FINAL_STOP.search(text[-10:]))


def continues(piece: str, following: str) -> bool:
    """Tell whether `following` goes on with the sentence of `piece`, as an attribution does after its quotation."""
    piece = TAGS.sub("", piece).rstrip()
    if not ends_sentence(piece) or piece.endswith(":"):
        return True
    if _QUOTATION_END.search(piece[-10:]) and _ATTRIBUTION.match(as_written(following)):
        return True
    # "Alas! it was gone", or a Russian attribution after a dash. Chats begin sentences in lower case after a full stop.
    return not piece.endswith(".") and following.lstrip("—- ")[:1].islower()


def _masked(text: str) -> tuple[str, Sequence[int]]:
    """Replace each pronunciation by a word that is as long as the written one, and has no place to cut.

    Return that text, and for each of its places the matching one in the original.
    """
    if "](" not in text:
        return text, range(len(text) + 1)
    parts = []
    places: list[int] = []
    done = 0
    for markup in MARKUP.finditer(text):
        word = markup["word"]
        parts += [text[done : markup.start()], word[0], _MASK * (len(word) - 1)]
        places += [*range(done, markup.start()), *[markup.start()] * len(word)]
        done = markup.end()
    return "".join(parts) + text[done:], [*places, *range(done, len(text) + 1)]


def _end_with_tags(text: str, stop: re.Match[str]) -> int:
    """Return where the sentence ends. It keeps the tags after its full stop, since a tag alone generates noise."""
    tags = TAGS.match(text, stop.end())
    if tags is None:
        return stop.end()
    ends_line = text[tags.end() : tags.end() + 1] in ("", "\r", "\n")
    # A tag that opens a line belongs to the words after it, and so does an emotion such as NeuTTS's <|SAD|>.
    opens_next = "\n" in stop[0] or tags[0].startswith("<|")
    return stop.end() if opens_next and not ends_line else tags.end()


def _inner_stops(text: str, language: str) -> set[int]:
    """Return the places of abbreviations and ordinals, whose full stops end no sentence."""
    spans = speller_of(language).inner_stops(text)
    spans += [found.span() for found in _INITIALS.finditer(text) if found["continues"]]
    spans += abbreviations.inner_stops(text, language)
    return {place for span in spans for place in range(*span)}


def shorten(sentence: str, longest: int) -> list[str]:
    """Cut at the last comma that fits, or else at the last space, or else anywhere."""
    masked, places = _masked(sentence)
    pieces = []
    start = 0
    while len(masked) - start > longest:
        head = masked[start : start + longest + 2]
        cuts = ([match.end() for match in pause.finditer(head)] for pause in _PAUSES)
        fitting = ([cut for cut in found if len(head[:cut].rstrip()) <= longest] for found in cuts)
        end = start + next(filter(None, fitting), [longest])[-1]
        while masked[end : end + 1] == _MASK:
            end += 1
        pieces.append(sentence[places[start] : places[end]].rstrip())
        start = end + (masked[end : end + 1] == " ")
    return [piece for piece in [*pieces, sentence[places[start] :]] if piece]
