# ruff: noqa: RUF001
"""Write out the shorthand of English messages, such as prices per month, ratings, opening hours and numeric codes."""

import re
from collections.abc import Callable

from dstts.text.english import MONTHS, MULTIPLES, PLAIN, WEEKDAYS
from dstts.text.numbers import numbers_of

_NUMBERS = numbers_of("en", PLAIN)
_START = r"(?<![0-9])(?<![0-9][.,:/-])"
_END = r"(?![0-9A-Za-z%]|[.,:/-][0-9])"
_AMOUNT = r"[0-9][0-9,]{0,15}+(?:\.[0-9]{1,4}+)?"
_MULTIPLE = r"(?:[kKMB]|bn| [mb]illion)\b"
_DASH = r"(?: ?[-–] ?|—)"
_HALF_DAY = r" ?(?i:[ap]\.?m\b\.?)"
_CALENDAR_NAME = "|".join([*WEEKDAYS, *MONTHS])

_SHORT_UNITS = {
    "mo": "month", "yr": "year", "wk": "week", "hr": "hour", "h": "hour", "min": "minute", "sec": "second",
    "s": "second", "lb": "pound", "kg": "kilogram", "gal": "gallon", "GB": "gigabyte",
}  # fmt: skip
_PER = "|".join([*_SHORT_UNITS, *_SHORT_UNITS.values(), "day|night|person|user|seat|unit|item|mile|serving|share"])
_COUNTED = "(?:customers|downloads|followers|likes|miles|people|points|steps|subscribers|tokens|users|views)"
_RATED = re.compile(r"(?i:\b(?:rat(?:ed|ings?)|scor(?:e[ds]?|ing)|g[ai]ves? it|solid|step|question)\b[^.,;]{0,16})\Z")

_STATES = (
    "A[KLRZ]|C[AOT]|D[CE]|FL|GA|HI|I[ADLN]|K[SY]|LA|M[ADEINOST]|"
    "N[CDEHJMVY]|O[HKR]|P[AR]|RI|S[CD]|T[NX]|UT|V[AT]|W[AIVY]"
)
_NUMBERED = "account|booking|card|case|claim|confirmation|invoice|order|policy|reference|reservation|ticket|tracking"
_CODE_NAME = (
    rf"(?i:(?:pass|zip|post)?code|zip|otp|extension|digits|(?:{_NUMBERED}|member|phone|routing|serial) number)|PIN|ID"
)
_LINK = r"(?: is| are| was)?:? "
_GROUPS = r"[0-9]{3,20}+(?:[ -][0-9]{3,8}+){0,5}"
_NO_QUANTITY = r"(?! (?:lines|characters|bytes|words|digits|years|days|times|units|items)\b)"


def _digit_by_digit(found: re.Match[str]) -> str:
    """Write out a matched numeric code digit by digit, with a comma between its blocks of digits."""
    groups = re.findall("[0-9]+", found["code"])
    return found[0].removesuffix(found["code"]) + ", ".join(map(_NUMBERS.digit_by_digit, groups))


def _identifier(found: re.Match[str]) -> str:
    """Write the digits of an identifier such as ORD-48213 one by one. Short names such as A380 stay as they are."""
    runs = re.findall("[0-9]+", found[0])
    if not runs or (len(runs) == 1 and len(runs[0]) < 5) or re.search("USD|EUR|GBP|CHF|[0-9]X[0-9]+$", found[0]):
        return found[0]
    return re.sub("-?([0-9]+)-?", lambda digits: f" {_NUMBERS.digit_by_digit(digits[1])} ", found[0]).strip()


def _per(found: re.Match[str]) -> str:
    units = re.findall("[A-Za-z]+", found["units"])
    return " per ".join([found["amount"], *(_SHORT_UNITS.get(unit, unit) for unit in units)])


def _rating(found: re.Match[str]) -> str:
    """Write a rating such as 4.5/5 as "4.5 out of 5", if its decimals, scale or context show that it is one."""
    score, scale = found.groups()
    is_announced = _RATED.search(found.string[max(0, found.start() - 30) : found.start()])
    has_stars = found.string.startswith((" star", " rating", " points"), found.end())
    is_plain = ("." in score and scale in ("5", "5.0", "10")) or (scale == "100" and float(score) > 9)
    is_rating = float(score) <= float(scale) and (is_announced or has_stars or is_plain)
    return f"{score} out of {scale}" if is_rating else found[0]


def _date(found: re.Match[str]) -> str:
    """Write 3/15 as "March 15". If the second number could also be a month, leave the text as it is."""
    if int(found[3]) <= 12:
        return found[0]
    return f"{found[0][: found.start(2) - found.start()]}{MONTHS[int(found[2]) - 1]} {found[3]}"


def _price_range(found: re.Match[str]) -> str:
    """Write a price range with "to". If both amounts share the currency or a word such as "million", say it once."""
    sign, low, high = found.group("sign", "low", "high")
    is_shared = not re.search(r"[A-Za-z]|\.\d\d", low) and (not found["again"] or high[-1].isalpha())
    return f"{'' if is_shared else sign}{low} to {sign}{high}"


_RULES: list[tuple[str, str | Callable[[re.Match[str]], str]]] = [
    (r"\b([A-G])#(?![\w#])", r"\1 sharp"),
    (r"(\b[Nn]umber )?(?<![&#])#(?=[0-9]{1,20}\b|[A-Z]{1,4}-?[0-9]{4})", lambda found: found[1] or "number "),
    (r"\bw/(o\b)?(?(1)|(?= ))", lambda found: "without" if found[1] else "with"),
    (r"\b40([13])\(?([kb])\b\)?", lambda found: f"four oh {found[1]} {found[2].upper()}"),
    (r"\bsq ft\b", "square feet"),
    (rf"{_START}([1-7])['’′] ?(1[01]|[0-9])(?:[\"”″]|'')", r"\1 foot \2"),
    (rf"{_START}([0-9]{{1,2}}) ?¢", lambda found: f"{found[1]} cent{'s' * (found[1] != '1')}"),
    (rf"{_START}\b([1-9][0-9]{{0,4}})x(?=[0-9]{{1,5}}\b)", r"\1 by "),
    (
        rf"(?<![\w$£€.,–-])({_AMOUNT})([kKM])(?= {_COUNTED}\b)",
        lambda found: f"{found[1]} {MULTIPLES[found[2].lower()]}",
    ),
    (r"\b((?i:blood pressure|BP)\b[^.0-9]{1,20}[0-9]{2,3})/(?=[0-9]{2,3}\b)", r"\1 over "),
    (
        rf"\b((?i:due|until|arrives|ships)(?: on| by)?|{'|'.join(WEEKDAYS)}),? (1[0-2]|0?[1-9])/(3[01]|[12]?\d){_END}",
        _date,
    ),
    (rf"\b({_CALENDAR_NAME}){_DASH}(?=(?:{_CALENDAR_NAME})\b)", r"\1 to "),
    (rf"\b((?:{_CALENDAR_NAME}) [0-9]{{1,2}}){_DASH}(?=(?:{_CALENDAR_NAME}) [0-9])", r"\1 to "),
    (rf"([0-9]{_HALF_DAY}|\bnoon){_DASH}(?=[0-9:]{{1,5}}{_HALF_DAY}|noon|midnight)", r"\1 to "),
    (r"([0-9]:[0-9]{2}) - (?=[0-9]{1,2}:[0-9]{2})", r"\1 to "),
    (rf"([0-9] ?(%|°[CF]?|[A-Za-z]{{1,3}}))[-–](?={_AMOUNT} ?\2(?!\w))(?<![0-9A-Z][A-Z]-)", r"\1 to "),
    (
        rf"(?P<sign>[$£€])(?P<low>{_AMOUNT}(?:{_MULTIPLE})?)(?:[-–]| – )(?P<again>(?P=sign))?"
        rf"(?P<high>{_AMOUNT}(?:{_MULTIPLE})?)",
        _price_range,
    ),
    (rf"(?P<amount>[0-9](?: ?[A-Za-z%]{{1,12}})?)(?<!km)(?<![0-9 ]m)(?P<units>(?: ?/ ?(?:{_PER})\b){{1,3}})", _per),
    (rf"{_START}([0-9]{{1,3}}(?:\.[0-9]{{1,2}})?)/([0-9]{{1,3}}(?:\.0)?){_END}", _rating),
    (rf"\b(?:{_CODE_NAME}){_LINK}(?:number )?(?![1-9]00\b)(?P<code>{_GROUPS}){_END}{_NO_QUANTITY}", _digit_by_digit),
    (rf"\b(?i:{_NUMBERED}){_LINK}(?P<code>[0-9]{{5,20}})(?<!000){_END}{_NO_QUANTITY}", _digit_by_digit),
    (
        rf"\b(?i:{_NUMBERED}|number|visa|mastercard) end(?:ing|s)(?: in| with)? (?P<code>\d{{2,6}}){_END}",
        _digit_by_digit,
    ),
    (rf"\b[Ee]nd(?:ing|s) (?:in|with) (?!19|20)(?P<code>[0-9]{{4}}){_END}", _digit_by_digit),  # not a year
    (rf"\b(?:{_STATES}),? (?P<code>[0-9]{{5}}(?:-[0-9]{{4}})?){_END}{_NO_QUANTITY}", _digit_by_digit),
    (rf"\b(?i:call|dial|text|ring)(?:s|ed|ing)? (?P<code>[1-9]11|112|988|999){_END}", _digit_by_digit),
    (r"\b[Tt]ext [A-Z]{1,12} to (?P<code>[0-9]{5,6})\b", _digit_by_digit),
    (rf"{_START}(?P<code>1-8[0-9]{{2}}-)(?=[A-Z])", lambda found: f"{_digit_by_digit(found)}, "),
    (rf"{_START}(?P<code>0\d{{2,4}} \d{{3,4}} ?\d{{3,4}}|\d{{3}}([ .])\d{{3}}\2\d{{4}}){_END}", _digit_by_digit),
    (
        r"(?<![\w$£€.,-])(?:[A-Z]{2,4}-(?=[0-9]{5})|(?=[0-9]{0,9}[A-Z][A-Z0-9]{2})(?=\w{6}))[A-Z0-9]{5,40}\b",
        _identifier,
    ),
]
_COMPILED = [(re.compile(pattern), words) for pattern, words in _RULES]
# No rule changes a text without one of these. Most sentences have none, and trying every rule is slow.
_NEEDED = re.compile(rf"[\d#/]|sq ft|(?:{_CALENDAR_NAME}|noon){_DASH}")


def written_out(text: str) -> str:
    """Replace English shorthand by words. The digits of ordinary quantities stay, and are spelt out later."""
    if not _NEEDED.search(text):
        return text
    for pattern, words in _COMPILED:
        text = pattern.sub(words, text)
    return text
