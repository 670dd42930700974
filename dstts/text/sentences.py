"""A text as the words that are spoken, and as sentences that a model can say in one breath."""

import re
import unicodedata

from dstts.text import spoken
from dstts.text.languages import conventions_of, primary_language
from dstts.text.markup import normalized
from dstts.text.notation import speller_of

DIGITS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
UNSPACED = ("zh", "yue", "ja", "th", "lo", "km", "my", "bo")  # Their characters count as words.
UNSPACED_LETTERS = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"  # Thai, Lao, kana and Chinese, as ranges for a pattern
_APOSTROPHES = re.compile("['\N{RIGHT SINGLE QUOTATION MARK}]")
_CLOSERS = "\"'\N{RIGHT DOUBLE QUOTATION MARK}\N{RIGHT SINGLE QUOTATION MARK}»」』)"
_WIDE_STOPS = "。\N{FULLWIDTH EXCLAMATION MARK}\N{FULLWIDTH QUESTION MARK}"
_SENTENCE_END = re.compile(
    # A full stop ends no sentence after an initial. Chinese and Japanese put no space after theirs.
    rf"(?:(?<!\b[A-HJ-ZА-Я])(?<!\bNo(?=\. [0-9]))\.|[!?…؟।])[{_CLOSERS}*_]*+\s+|[{_WIDE_STOPS}]+[{_CLOSERS}]*|\n\s*\n"  # noqa: RUF001
)
# As in "9 a.m. today". Requiring the next word would restart the search at every letter of a long run.
_INITIALS = re.compile(r"\b(?:[^\W\d_]\.\s?){2,}+(?=(?P<continues>[a-z0-9])?)")
_TAG = r"(?:<\|?[A-Za-z][\w-]{0,40}\|?>|\[[a-z][a-z _-]{0,40}\](?!\())"  # <laugh>, <|SAD|> or [sighs]
_TAGS = re.compile(rf"(?:{_TAG}[.!?]*[ \t]*)+")
_PAUSES = (
    re.compile("[,;:—،]\\s(?![<\\[])|[、\N{FULLWIDTH COMMA}\N{FULLWIDTH SEMICOLON}]"),
    re.compile(r"(?<![0-9])(?<![0-9]\.)\s(?![0-9<\[])"),  # A number or tag is read with its neighbours.
    re.compile(r"\s"),
)


def spoken_words(text: str, language: str, digit_by_digit: bool = False) -> list[str]:
    """In lower case, without punctuation, and with numbers spelt out."""
    if digit_by_digit:
        text = re.sub("[0-9]", lambda digit: f" {DIGITS[int(digit[0])]} ", text)
    text = _APOSTROPHES.sub("", normalized("NFKC", spoken(text, language)))
    words = "".join(each if unicodedata.category(each)[0] in "LMN" else " " for each in text.lower()).split()
    return list("".join(words)) if primary_language(language) in UNSPACED else words


def split_sentences(text: str, longest: int, language: str = "en") -> list[str]:
    """Sentences of at most `longest` characters. Nothing but white space is lost."""
    inner = _inner_stops(text, language)
    ends: list[int] = []
    for stop in _SENTENCE_END.finditer(text):
        if stop.start() not in inner and not (ends and stop.start() < ends[-1]):
            ends.append(_end_with_tags(text, stop))
    sentences = (" ".join(text[start:end].split()) for start, end in zip([0, *ends], [*ends, len(text)], strict=True))
    return [piece for sentence in sentences if sentence for piece in _shorten(sentence, longest)]


def _end_with_tags(text: str, stop: re.Match[str]) -> int:
    """Return where the sentence ends. It keeps the tags after its full stop, since a tag alone generates noise."""
    tags = _TAGS.match(text, stop.end())
    if tags is None:
        return stop.end()
    ends_line = text[tags.end() : tags.end() + 1] in ("", "\r", "\n")
    # A tag that opens a line belongs to the words after it, and so does an emotion such as NeuTTS's <|SAD|>.
    opens_next = "\n" in stop[0] or tags[0].startswith("<|")
    return stop.end() if opens_next and not ends_line else tags.end()


def _inner_stops(text: str, language: str) -> set[int]:
    """The places of abbreviations and ordinals, whose full stops end no sentence."""
    spans = [found.span() for found in speller_of(language).dotted_ordinal.finditer(text)]
    spans += [found.span() for found in _INITIALS.finditer(text) if found["continues"]]
    for found in conventions_of(language).abbreviations.finditer(text):
        may_end = found[2] and not text[found.end() : found.end() + 2].strip().islower()
        spans.append((found.start(), found.end() - bool(may_end)))
    return {place for span in spans for place in range(*span)}


def _shorten(sentence: str, longest: int) -> list[str]:
    """Cut at the last comma that fits, or else at the last space, or else anywhere."""
    pieces, start = [], 0
    while len(sentence) - start > longest:
        head = sentence[start : start + longest + 2]
        cuts = ([match.end() for match in pause.finditer(head)] for pause in _PAUSES)
        fitting = ([cut for cut in found if len(head[:cut].rstrip()) <= longest] for found in cuts)
        cut = next(filter(None, fitting), [longest])[-1]
        pieces.append(head[:cut].rstrip())
        start += cut + (head[cut : cut + 1] == " ")
    return [*pieces, sentence[start:]]
