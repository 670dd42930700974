"""English numbers, prices, times and abbreviations, in the words that the published Tacotrons were trained on."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from num2words import num2words

_ABBREVIATIONS = {
    **{"mr": "mister", "mrs": "misess", "dr": "doctor", "drs": "doctors", "jr": "junior", "esq": "esquire"},
    **{"st": "saint", "rev": "reverend", "hon": "honorable", "co": "company", "ltd": "limited", "ft": "fort"},
    **{"gen": "general", "col": "colonel", "maj": "major", "capt": "captain", "lt": "lieutenant", "sgt": "sergeant"},
}
_ABBREVIATED = re.compile(rf"\b({'|'.join(_ABBREVIATIONS)})\.", re.IGNORECASE | re.ASCII)
_TIME = re.compile(r"\b([01]?[0-9]|2[0-3]):([0-5][0-9])\s*([ap]m)?\b")
_LONGEST_AMOUNT = 15  # digits. More are a code, and are read one by one.


class Currency(NamedTuple):
    """Each unit in the singular and the plural."""

    whole: tuple[str, str]
    part: tuple[str, str]
    between: str = " "


DOLLARS = Currency(("dollar", "dollars"), ("cent", "cents"))
CURRENCIES = {
    "$": DOLLARS,
    "£": Currency(("pound sterling", "pounds sterling"), ("penny", "pence")),
    "¥": Currency(("yen", "yen"), ("sen", "sen")),
}


def abbreviations(text: str) -> str:
    return _ABBREVIATED.sub(lambda found: _ABBREVIATIONS[found[1].lower()], text)


def times(text: str) -> str:
    def spoken(found: re.Match[str]) -> str:
        hour, minute = int(found[1]), int(found[2])
        half = found[3] or ("am" if 0 < hour < 12 else "pm")  # Coqui reads the hour after midnight as p.m.
        return " ".join([_cardinal(hour % 12 or 12), *[_second_pair(minute)] * bool(minute), *half])

    return _TIME.sub(spoken, text)


def numbers(text: str, currencies: Mapping[str, Currency] = CURRENCIES, signed: bool = True) -> str:
    text = re.sub(r"(?<=[0-9]),+(?=[0-9])", "", text)
    price = rf"([{''.join(currencies)}])([0-9]{{0,15}})(?:\.([0-9]{{1,15}}))?(?<=[0-9])(?![0-9])"
    text = re.sub(price, lambda found: _price(currencies[found[1]], int(found[2] or 0), int(found[3] or 0)), text)
    text = re.sub(r"(?<![0-9])([0-9]+)\.([0-9]+)", r"\1 point \2", text)
    ordinal = r"(?<![0-9])([0-9]{1,15})(?:st|nd|rd|th)"
    text = re.sub(ordinal, lambda found: num2words(int(found[1]), to="ordinal"), text)
    return re.sub(f"({'-?' * signed})([0-9]+)", lambda found: _number(found[2], negative=bool(found[1])), text)


def _price(currency: Currency, whole: int, part: int) -> str:
    amounts = ((whole, currency.whole), (part, currency.part))
    named = [f"{amount} {names[amount != 1]}" for amount, names in amounts if amount]
    return currency.between.join(named) or f"zero {currency.whole[1]}"


def _number(digits: str, negative: bool) -> str:
    if len(digits) > _LONGEST_AMOUNT:
        return " ".join(_cardinal(int(digit)) for digit in digits)
    if negative and int(digits):
        return f"minus {_cardinal(int(digits))}"
    century, year = divmod(value := int(digits), 100)
    if not 1000 < value < 3000 or 2000 <= value < 2010:
        return _cardinal(value)
    return f"{_cardinal(century)} {_second_pair(year) if year else 'hundred'}"


def _second_pair(value: int) -> str:
    return "oh " * (value < 10) + _cardinal(value)


def _cardinal(value: int) -> str:
    return num2words(value).replace(" and ", " ")
