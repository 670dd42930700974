"""Provide the English words for years, times and fractions, and word lists that the normalisation rules share."""

import re
from typing import NamedTuple

from babel.dates import get_month_names
from num2words import num2words


class Wording(NamedTuple):
    """Choose among equally correct English readings, so that a pretrained model gets the one it was trained on."""

    with_and: bool = False  # Say "one hundred and five".
    with_commas: bool = False  # Say "one thousand, two hundred".
    before_cents: str = " and "
    sterling: bool = False  # Say "pounds sterling".
    missus: str = "missus"
    between_letters: str = ""  # This separates the two letters of AM and PM.
    plain_domains: bool = False  # Leave example.org as it is written, unless it is part of a URL.
    typeset: bool = False  # Turn "--" and " - " into a dash, which a character-level model may have no token for.


PLAIN = Wording(typeset=True)
MONEY = {  # Each currency has its unit and its hundredth, both in the singular and the plural.
    "USD": ("dollar", "dollars", "cent", "cents"),
    "GBP": ("pound", "pounds", "penny", "pence"),
    "EUR": ("euro", "euros", "cent", "cents"),
    "JPY": ("yen", "yen", "sen", "sen"),
    "INR": ("rupee", "rupees", "paisa", "paise"),
}
MULTIPLES = {"k": "thousand", "m": "million", "mn": "million", "b": "billion", "bn": "billion", "tn": "trillion"}
WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
MONTHS = tuple(get_month_names("wide", locale="en").values())
# A four-digit number is a year if it follows one of these words, or if no plural noun follows it.
BEFORE_A_YEAR = re.compile(r"\b(?:in|since|until|till|year|circa|during|early|late|mid|the)[ -]$", re.IGNORECASE)
COUNTED = re.compile(
    r" (?!(?:was|is|has|as|his|its|this|us|thus|does|less)\b)(?:[a-z]+s|people|men|women|children|feet)\b"
)
# Alone, "5s." may be seconds, so shillings need their pounds or their pence.
OLD_MONEY = r"(?:(£[0-9,]{1,12}|\bpounds)\.? |\b(?=\d\d?s\.? \d\d?d\b))(\d\d?)s\b\.?(?: (\d\d?)d\b\.?)?"
# These words are never names, so one with a capital letter must start a sentence.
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
    """Return a year in English words, such as "nineteen oh five" for 1905."""
    century, rest = divmod(number, 100)
    if 2000 <= number < 2010:
        return num2words(number).replace(" and ", " ")
    return f"{num2words(century)} {_second_pair(rest) if rest else 'hundred'}"


def decade(number: int) -> str:
    return re.sub("y$", "ie", year(number) if number > 1000 else num2words(number)) + "s"


def clock(hour: int, minute: int, half: str, wording: Wording) -> str:
    """Return a time of day in English words. `half` is "a" for AM, "p" for PM, or empty."""
    if minute:
        rest = _second_pair(minute)
    elif half:
        rest = ""
    else:
        rest = "o'clock" if 0 < hour <= 12 else "hundred"
    return " ".join(filter(None, [num2words(hour), rest, half and f"{half.upper()}{wording.between_letters}M"]))


def fraction(numerator: int, denominator: int) -> str:
    part = {2: "half", 4: "quarter"}.get(denominator) or num2words(denominator, to="ordinal")
    return f"{num2words(numerator)} {part if numerator == 1 else part.replace('half', 'halve') + 's'}"


def shillings_and_pence(found: re.Match[str]) -> str:
    """Write out the units in an old British price such as "2s. 6d.". Its digits are spelt out later."""
    pounds, shillings, pence = found.groups()
    parts = [pounds, f"{shillings} shilling{'s' * (shillings != '1')}"]
    if pence:
        parts.append("1 penny" if pence == "1" else f"{pence} pence")
    return " ".join(filter(None, parts)) + "." * ends_sentence(found)


def ends_sentence(found: re.Match[str]) -> bool:
    """Tell whether the full stop at the end of a matched unit, as in "6d.", also ends the sentence."""
    return found[0].endswith(".") and bool(_CAPITAL_OR_END.match(found.string, found.end()))


def s_ending(last_sound: str, vowel: str) -> str:
    """Return the phonemes of an English plural or possessive -s. After a sibilant, they begin with `vowel`."""
    if last_sound in "szʃʒʧʤ":
        return f"{vowel}z"
    return "s" if last_sound in "ptkfθ" else "z"


def _second_pair(number: int) -> str:
    return "oh " * (number < 10) + num2words(number)
