# ruff: noqa: RUF001
"""Write out abbreviations, and decide whether an abbreviation's full stop also ends its sentence."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from dstts.text import languages, roman
from dstts.text.english import FUNCTION_WORDS, MONTHS, NEW_SENTENCE, WEEKDAYS, Wording

_CONTEXT = 40  # The rules look at this many characters on each side of an abbreviation.
_CAPITAL = re.compile(r"\s?[A-ZÀ-Þ]")
_AFTER_NAME = re.compile(rf"\b(?!(?i:{FUNCTION_WORDS}|dear|ask|call|see|thanks)\s)[A-Z][\w'’]+\s\Z")
_STREET_NAMES = "Baker|Broad|Church|Elm|Fleet|High|Main|Maple|Market|Oak|Oxford|Park|Pine|Regent|State|Wall|Water"
_AFTER_STREET_NAME = re.compile(
    rf"(?:[0-9](?:st|nd|rd|th)|\b[0-9]{{1,3}}[A-Za-z]?(?:\s[A-Z]\w+){{1,2}}|\b(?:{_STREET_NAMES}))\s\Z"
)
_STREET_WITHOUT_STOP = re.compile(rf"([0-9](?:st|nd|rd|th)|\b(?:{_STREET_NAMES}))\sSt\b(?!\.)")
_AFTER_AMOUNT = re.compile(
    r"(?:[0-9½¼¾]|\b(?:one|two|three|four|five|six|seven|eight|nine|ten|twelve|\w+teen|\w+ty|hundred|thousand|sq\.|square))"
    r"[\s-]?\Z",
    re.IGNORECASE,
)
_AFTER_ONE = re.compile(r"(?<![\w.,-])(?:1|one)\s?\Z|-\Z")
_AFTER_SAYING = re.compile(r"(?:\b(?:sa(?:id|ys?|ying)|is|was|or|oh|answered|voted)\s|,\s)\Z", re.IGNORECASE)
_AFTER_PLACE = {"st": "street", "dr": "drive", "mt": "mountain"}
_LAST_IN_A_NAME = ("co", "jr", "sr", "esq", "ltd")  # These follow a name, so a sentence may end with them.
_BOOKS = {"gen": "Genesis", "rev": "Revelation", "col": "Colossians", "mt": "Matthew"}
_VERSE = re.compile(r"\s(?:[0-9]+:[0-9]|[ivxl]+\.)")
_ENGLISH_TITLES = {"Mr": "mister", "Mrs": "missis", "Ms": "miz"}  # Books in other languages have them too.
_ENGLISH_TITLE = re.compile(r"\b(Mrs?|Ms)\.(?=\s?[A-Z])")
_FULL_NAMES = {name[:3]: name for name in (*WEEKDAYS, *MONTHS)} | {"Apt": "apartment", "Ext": "extension"}
_DAY = "(?:Mon|Tues?|Weds?|Thu(?:rs?)?|Fri|Sat|Sun)"
_MONTH = "(?:Jan|Feb|Mar|Apr|Ju[nl]|Aug|Sept?|Oct|Nov|Dec)"
_JOINER = r"\.?(?: ?[-–/&] ?|,? (?:and|or|to|through) |, )"
# These are also words and names, so they are expanded only beside a date, a time or another day or month.
_SHORT_NAME = re.compile(rf"\b(?:(?P<day>{_DAY})|(?P<month>{_MONTH})|Apt|[Ee]xt)\b(?!['’])\.?")
_BEFORE_DAY = re.compile(rf"(?:\b{_DAY}{_JOINER}|\b(?i:on|every|next|this|until|closed) )\Z")
_AFTER_DAY = re.compile(rf"{_JOINER}{_DAY}\b|[,:]? (?:at )?(?:[0-9]|(?:{_MONTH}|{'|'.join(MONTHS)})\b)")
_BEFORE_MONTH = re.compile(rf"(?:\b[0-9]{{1,2}}(?:st|nd|rd|th)? |\b{_MONTH}\.?[-–])\Z")
_AFTER_MONTH = re.compile(rf" [0-9]|[-–]{_MONTH}\b")


class _Reading(NamedTuple):
    """Hold an abbreviation's position in a text, its full words, and whether its full stop ends the sentence."""

    start: int
    end: int
    words: str
    ends_sentence: bool


def written_out(text: str, language: str, wording: Wording) -> str:
    """Replace the abbreviations by their words. A full stop stays only where it ends a sentence."""
    if languages.primary_language(language) == "en":
        text = _STREET_WITHOUT_STOP.sub(r"\1 street", text)
    pieces = []
    done = 0
    for start, end, words, ends_sentence in _readings(text, language):
        pieces.append(text[done:start])
        pieces.append(wording.missus if words == "missus" else words)
        pieces.append("." if ends_sentence else " " * text[end : end + 1].isalnum())
        done = end
    return "".join(pieces) + text[done:]


def inner_stops(text: str, language: str) -> list[tuple[int, int]]:
    """Return the spans of the abbreviations and Roman numerals whose full stop does not end a sentence."""
    spans = [(each.start, each.end - each.ends_sentence) for each in _readings(text, language)]
    return spans + roman.inner_stops(text)


def _readings(text: str, language: str) -> list[_Reading]:
    """Find a text's abbreviations, in order. If two start at the same offset, the language's own table wins."""
    titles = (_Reading(*found.span(), _ENGLISH_TITLES[found[1]], False) for found in _ENGLISH_TITLE.finditer(text))
    others = _short_names(text) if languages.primary_language(language) == "en" else titles
    by_start = {reading.start: reading for reading in (*others, *_listed(text, language))}
    return sorted(by_start.values())


def _short_names(text: str) -> Iterator[_Reading]:
    """Find shortened English weekdays, months and labels, which may lack a full stop: `Mon-Fri`, `5 Jan`, `Apt 4`."""
    for found in _SHORT_NAME.finditer(text):
        before, after = _context(found)
        if found["day"]:
            starts_a_name = not found[0].endswith(".") and _CAPITAL.match(after)  # on Sun Tzu
            is_short = _AFTER_DAY.match(after) or (_BEFORE_DAY.search(before) and not starts_a_name)
            is_short = is_short and not (found["day"] == "Sun" and before.lower().endswith("the "))
        elif found["month"]:
            is_short = _AFTER_MONTH.match(after) or _BEFORE_MONTH.search(before)
        else:
            is_short = re.match(" #?[0-9]", after)
        if is_short:
            ends_sentence = found[0].endswith(".") and not _continues(after) and not _AFTER_DAY.match(after)
            yield _Reading(*found.span(), _FULL_NAMES[found[0][:3].title()], ends_sentence)


def _context(found: re.Match[str]) -> tuple[str, str]:
    """Return the characters of a text just before a regex match, and those just after it."""
    start, end = found.span()
    return found.string[max(0, start - _CONTEXT) : start], found.string[end : end + _CONTEXT]


def _listed(text: str, language: str) -> Iterator[_Reading]:
    conventions = languages.conventions_of(language)
    is_english = languages.primary_language(language) == "en"
    for found in conventions.abbreviations.finditer(text):
        short = re.sub(r"\s|\.$", "", found[0].lower())
        words = conventions.titles.get(short) or conventions.phrases.get(short) or conventions.labels.get(short)
        if words is None:  # Some letters fold oddly.
            continue
        before, after = _context(found)
        if short in ("m", "mm") and found[0].islower() and (short == "mm" or _AFTER_AMOUNT.search(before)):
            continue  # meters and millimeters
        usual = words, short in conventions.phrases and not _continues(after)
        if reading := _in_english(found[0], short, before, after, usual) if is_english else usual:
            yield _Reading(*found.span(), *reading)


def _continues(after: str) -> bool:
    """Tell from the text after an abbreviation's full stop whether the same sentence continues."""
    following = re.match(r"""["”’')]*+(?:\s*+\Z|\s++["“‘'(«„¿¡*_]*+(\w))""", after)
    return not following or bool(following[1] and not following[1].isupper())


def _in_english(written: str, short: str, before: str, after: str, usual: tuple[str, bool]) -> tuple[str, bool] | None:
    """Disambiguate an English abbreviation, such as "St.", from the text around it.

    Return its words and whether it ends the sentence, or None if it is not an abbreviation here.
    """
    ends_sentence = bool(NEW_SENTENCE.match(after))
    if short in _AFTER_PLACE and _follows_its_name(short, before, after):
        return _AFTER_PLACE[short], ends_sentence
    if short == "ft" and _AFTER_AMOUNT.search(before):
        return "foot" if _AFTER_ONE.search(before) else "feet", not _continues(after)
    if short == "ft" and written.islower() and _CAPITAL.match(after):
        return "featuring", False
    if short in _BOOKS and written[0].isupper() and _VERSE.match(after):
        return _BOOKS[short], False
    if short in _LAST_IN_A_NAME:
        return usual[0], ends_sentence
    if short == "est" and re.match(r"\s?(?:1[5-9]|20)\d\d\b", after) and not written.isupper():
        return "established", False
    if short in ("max", "min", "est") and (not written.islower() or _AFTER_AMOUNT.search(before)):
        return None  # a name, a time zone or minutes
    if short in ("p", "c") and written.isupper():  # an initial
        return None
    if short == "no" and (re.match(r"\s[Ii]\b", after) or (written.islower() and _AFTER_SAYING.search(before))):
        return None
    if short == "ms" and (_AFTER_AMOUNT.search(before) or (written.isupper() and not after[1:3].isupper())):
        return None  # milliseconds, or a manuscript
    if short in ("hon", "gen", "rev", "col", "sen", "ms") and (ends_sentence or not re.match(r"\s?[^\W\d]", after)):
        return None  # "Thanks, hon."
    return usual


def _follows_its_name(short: str, before: str, after: str) -> bool:
    """Tell whether an abbreviation ends a place name, as in "Baker St.", or precedes a name, as in "St. Helens"."""
    has_name_after = bool(_CAPITAL.match(after)) and not NEW_SENTENCE.match(after)
    if _AFTER_STREET_NAME.search(before):
        return short == "st" or not has_name_after
    if short == "st" and re.match(r"\s(?:North|South|East|West|[NS][EW]|Station|Suite|Apt)\b", after):
        has_name_after = False
    if short == "dr" and re.match(r"\s(?:Who|No|He|An|Do|So)\b", after):
        return False
    return bool(_AFTER_NAME.search(before)) and not has_name_after
