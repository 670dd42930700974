"""Numbers in words, for every language but Chinese and Japanese."""

import re

from num2words import CONVERTER_CLASSES, num2words

from dstts.families.xtts.normalisation import hindi
from dstts.families.xtts.normalisation.languages import Language

CURRENCIES = {"£": "GBP", "$": "USD", "€": "EUR"}
_DIGITS = "(?<![0-9])([0-9]+)"  # The look-behind keeps the search linear in a long run of digits.

# num2words has no error of its own: each language fails in its own way on a form or a size that it lacks.
_REFUSALS = (ArithmeticError, AssertionError, LookupError, NotImplementedError, RecursionError, TypeError, ValueError)


def spell(text: str, code: str, facts: Language) -> str:
    """Prices, then decimals, then ordinals, then whatever digits are left."""
    separator, grouped = facts.grouping
    text = re.sub(grouped, lambda number: number[0].replace(separator, ""), text)
    text = _spell_prices(text, code, facts.before_cents)
    if point := facts.point:
        text = re.sub(f"{_DIGITS}[.,]([0-9]+)", lambda number: _decimal(number[1], number[2], code, point), text)
    text = re.sub(f"{_DIGITS}(?:{facts.ordinal})", lambda number: _ordinal(number, code), text)
    return re.sub("[0-9]+", lambda number: _cardinal(number[0], code), text)


def spell_whole(text: str, code: str) -> str:
    """For a language without rules here. Its digits stay if num2words doesn't know it."""
    if code not in CONVERTER_CLASSES:  # Left to itself, num2words would read Filipino ("fil") as Finnish ("fi").
        return text
    # Longer runs are codes rather than amounts. In Amharic, num2words can loop for ever from a million up.
    most = 6 if code == "am" else 15
    return re.sub("[0-9]+", lambda run: (_cardinal if len(run[0]) <= most else _one_by_one)(run[0], code), text)


def _words(number: str, code: str, to: str = "cardinal", **options: str) -> str | None:
    """None if the language has no words for this."""
    try:
        value = float(number) if to == "currency" or "." in number else int(number)
        if code == "hi":
            return hindi.words(value, to) if isinstance(value, int) else None
        return num2words(value, lang=code, to=to, **options)
    except _REFUSALS:
        return None


def _one_by_one(digits: str, code: str) -> str:
    return " ".join(_words(digit, code) or digit for digit in digits)


def _cardinal(digits: str, code: str) -> str:
    words = _words(digits, code)
    return _one_by_one(digits, code) if words is None else words


def _ordinal(number: re.Match[str], code: str) -> str:
    words = _words(number[1], code, "ordinal")
    return number[0] if words is None else words  # What is left is read as a cardinal.


def _decimal(whole: str, fraction: str, code: str, point: str) -> str:
    words = _words(f"{whole}.{fraction}", code)
    return f"{_cardinal(whole, code)} {point} {_one_by_one(fraction, code)}" if words is None else words


def _spell_prices(text: str, code: str, before_cents: str) -> str:
    """As in Coqui, one price without words leaves its currency and the later ones to be read as number and symbol."""
    for sign, currency in CURRENCIES.items():
        pieces = re.split(f"([{sign}][0-9.,]*[0-9]|(?<![0-9.,])[0-9.,]*[0-9][{sign}])", text)
        for place in range(1, len(pieces), 2):
            amount = pieces[place].strip(sign).replace(",", ".")
            if (words := _words(amount, code, "currency", currency=currency)) is None:
                return text
            pieces[place] = words.rsplit(before_cents, 1)[0] if float(amount).is_integer() else words
        text = "".join(pieces)
    return text
