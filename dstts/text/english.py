"""English has its own ways with years, times, prices and fractions."""

import re
from typing import NamedTuple

from babel.dates import get_month_names
from num2words import num2words


class Wording(NamedTuple):
    """Where several readings are right. A published model knows the one that it was trained on."""

    with_and: bool = False  # one hundred and five
    with_commas: bool = False  # one thousand, two hundred
    before_cents: str = " and "
    sterling: bool = False
    missus: str = "missus"
    between_letters: str = ""  # of AM and PM
    plain_domains: bool = False  # example.org stays as it is written, unless it is part of a URL
    typeset: bool = False  # "--" and a spaced hyphen become a dash, which a model of letters may have no token for


PLAIN = Wording(typeset=True)
MONEY = {  # the whole unit and its hundredth, each in the singular and the plural
    "USD": ("dollar", "dollars", "cent", "cents"),
    "GBP": ("pound", "pounds", "penny", "pence"),
    "EUR": ("euro", "euros", "cent", "cents"),
    "JPY": ("yen", "yen", "sen", "sen"),
    "INR": ("rupee", "rupees", "paisa", "paise"),
}
MULTIPLES = {"k": "thousand", "m": "million", "mn": "million", "b": "billion", "bn": "billion", "tn": "trillion"}
WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
MONTHS = tuple(get_month_names("wide", locale="en").values())
# After these, or without a plural after it, a number of four digits is a year.
BEFORE_A_YEAR = re.compile(r"\b(?:in|since|until|till|year|circa|during|early|late|mid|the)[ -]$", re.IGNORECASE)
COUNTED = re.compile(
    r" (?!(?:was|is|has|as|his|its|this|us|thus|does|less)\b)(?:[a-z]+s|people|men|women|children|feet)\b"
)
# Alone, "5s." may be seconds, so shillings need their pounds or their pence.
OLD_MONEY = r"(?:(£[0-9,]{1,12}|\bpounds)\.? |\b(?=\d\d?s\.? \d\d?d\b))(\d\d?)s\b\.?(?: (\d\d?)d\b\.?)?"
# Words that are no names. With a capital, they show that a sentence starts there.
FUNCTION_WORDS = (
    "a|about|after|all|also|although|an|and|any|are|as|at|be|because|before|both|but|by|can|could|did|do|does|during|"
    "each|even|every|for|from|had|has|have|he|her|here|his|how|however|i|if|in|is|it|its|just|later|let|many|maybe|"
    "meanwhile|most|my|near|no|not|nothing|now|of|oh|on|once|one|only|or|our|perhaps|please|she|should|since|so|some|"
    "soon|still|such|that|the|their|then|there|these|they|this|those|though|thus|to|today|under|until|was|we|well|were|"
    "what|when|where|which|while|who|why|with|would|yes|yet|you|your"
)
NEW_SENTENCE = re.compile(rf"""["”’')]*+(?:\s*+\Z|\s++["“‘'(]*+(?=[A-Z])(?i:{FUNCTION_WORDS})\b(?![.-]))""")  # noqa: RUF001
_CAPITAL_OR_END = re.compile(r"""["”’')]*+(?:\s*+\Z|\s++["“‘'(]*+[A-Z])""")  # noqa: RUF001


def year(number: int) -> str:
    century, rest = divmod(number, 100)
    if 2000 <= number < 2010:
        return num2words(number).replace(" and ", " ")
    return f"{num2words(century)} {_second_pair(rest) if rest else 'hundred'}"


def decade(number: int) -> str:
    return re.sub("y$", "ie", year(number) if number > 1000 else num2words(number)) + "s"


def clock(hour: int, minute: int, half: str, wording: Wording) -> str:
    """`half` is a, p or nothing."""
    rest = _second_pair(minute) if minute else "" if half else "o'clock" if 0 < hour <= 12 else "hundred"
    return " ".join(filter(None, [num2words(hour), rest, half and f"{half.upper()}{wording.between_letters}M"]))


def fraction(above: int, below: int) -> str:
    part = {2: "half", 4: "quarter"}.get(below) or num2words(below, to="ordinal")
    return f"{num2words(above)} {part if above == 1 else part.replace('half', 'halve') + 's'}"


def shillings_and_pence(found: re.Match[str]) -> str:
    """Name the units in a match of OLD_MONEY. The digits are left to the later rules."""
    pounds, shillings, pence = found.groups()
    parts = [pounds, f"{shillings} shilling{'s' * (shillings != '1')}"]
    if pence:
        parts.append("1 penny" if pence == "1" else f"{pence} pence")
    return " ".join(filter(None, parts)) + "." * ends_sentence(found)


def ends_sentence(found: re.Match[str]) -> bool:
    """Tell whether a match that ends in a unit's full stop also ends its sentence."""
    return found[0].endswith(".") and bool(_CAPITAL_OR_END.match(found.string, found.end()))


def s_ending(last_sound: str, vowel: str) -> str:
    """Return the phonemes of an English plural or possessive -s. After a sibilant, they begin with `vowel`."""
    if last_sound in "szʃʒʧʤ":
        return f"{vowel}z"
    return "s" if last_sound in "ptkfθ" else "z"


def _second_pair(number: int) -> str:
    return "oh " * (number < 10) + num2words(number)
