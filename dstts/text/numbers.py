"""The words for one number, one price or one unit, in any language that num2words has, and in Hindi."""

import re
from contextlib import suppress
from decimal import Decimal
from functools import cache
from typing import Any

from babel import Locale, UnknownLocaleError
from babel.numbers import get_currency_name, get_decimal_symbol
from babel.units import format_unit
from num2words import CONVERTER_CLASSES, num2words

from dstts.text import english
from dstts.text.english import Wording
from dstts.text.languages import SYMBOLS, conventions_of, primary_language

# num2words has no error of its own: each language fails in its own way on a form or a size that it lacks.
_REFUSALS = (ArithmeticError, AssertionError, LookupError, NotImplementedError, RecursionError, TypeError, ValueError)
_WITH_PRICES = ("cs", "de", "es", "fr", "it", "nl", "pl", "pt", "ru")  # Elsewhere it names the wrong currency.
_WITH_WRONG_DECIMALS = ("ar", "en", "hi", "tr")
_INFLECTED = ("cs", "pl", "ru")  # A unit's name follows its number there, so one word for a symbol will not do.
_SIGNS = {"USD": "$", "GBP": "£", "EUR": "€", "concentr-percent": "%", "angle-degree": "°"}
_LONGEST = 15  # digits. More are a code, and are read one by one.
_HINDI_BELOW_HUNDRED = """
शून्य एक दो तीन चार पाँच छह सात आठ नौ
दस ग्यारह बारह तेरह चौदह पंद्रह सोलह सत्रह अठारह उन्नीस
बीस इक्कीस बाईस तेईस चौबीस पच्चीस छब्बीस सत्ताईस अट्ठाईस उनतीस
तीस इकतीस बत्तीस तैंतीस चौंतीस पैंतीस छत्तीस सैंतीस अड़तीस उनतालीस
चालीस इकतालीस बयालीस तैंतालीस चौवालीस पैंतालीस छियालीस सैंतालीस अड़तालीस उनचास
पचास इक्यावन बावन तिरपन चौवन पचपन छप्पन सत्तावन अट्ठावन उनसठ
साठ इकसठ बासठ तिरसठ चौंसठ पैंसठ छियासठ सड़सठ अड़सठ उनहत्तर
सत्तर इकहत्तर बहत्तर तिहत्तर चौहत्तर पचहत्तर छिहत्तर सतहत्तर अठहत्तर उन्यासी
अस्सी इक्यासी बयासी तिरासी चौरासी पचासी छियासी सत्तासी अट्ठासी नवासी
नब्बे इक्यानवे बानवे तिरानवे चौरानवे पचानवे छियानवे सत्तानवे अट्ठानवे निन्यानवे
""".split()  # noqa: SIM905
_HINDI_SCALES = {10**11: "खरब", 10**9: "अरब", 10**7: "करोड़", 10**5: "लाख", 1000: "हज़ार", 100: "सौ"}
_HINDI_ORDINALS = {1: "पहला", 2: "दूसरा", 3: "तीसरा", 4: "चौथा", 6: "छठा"}


class Numbers:
    """Every number is given as its digits, with a full stop before any decimals."""

    def __init__(self, language: str, wording: Wording) -> None:
        self.code = primary_language(language)
        self.conventions = conventions_of(language)
        self.wording = wording
        # Left to itself, num2words would read Filipino ("fil") as Finnish ("fi").
        self.known = self.code in CONVERTER_CLASSES or self.code == "hi"
        self.locale = _locale(language.replace("-", "_")) or _locale(self.code)
        self.decimal_mark = "," if self.locale and get_decimal_symbol(self.locale) == "," else "."

    def cardinal(self, number: str) -> str:
        whole, _, fraction = number.partition(".")
        if fraction:
            return self._decimal(whole or "0", fraction)
        # In Amharic, num2words can loop for ever from a million up.
        is_code = len(whole) > (6 if self.code == "am" else _LONGEST) or (len(whole) > 1 and whole[0] == "0")
        return (not is_code and self._words(int(whole))) or self.one_by_one(whole)

    def one_by_one(self, digits: str) -> str:
        return " ".join(self._words(int(digit)) or digit for digit in digits)

    def ordinal(self, digits: str, **options: str) -> str | None:
        words = self._words(int(digits), to="ordinal", **options) if len(digits) <= _LONGEST else None
        if words and self.code == "fr":  # num2words keeps the plural of "quatre-vingts".
            return re.sub("(vingt|cent|illion|illiard)sième", r"\1ième", words)
        return words

    def year(self, digits: str) -> str:
        return english.year(int(digits)) if self.code == "en" else self._words(int(digits), to="year") or digits

    @property
    def minus(self) -> str:
        return {"cs": "mínus", "pl": "minus", "hi": "ऋण"}.get(self.code) or self._without(self._words(-1), "1")

    def price(self, amount: str, currency: str) -> str:
        whole, _, fraction = amount.partition(".")
        if len(fraction) > 2 or len(whole) > _LONGEST:
            return f"{self.cardinal(amount)} {self.currency(currency, amount)}"
        units = int(whole or 0)
        cents = int(fraction.ljust(2, "0"))
        parts = self._price_parts(units, cents, currency)
        if not parts:
            gap = "" if self.code == "ko" else " "
            whole = self.cardinal(str(units)) + gap + self.currency(currency, str(units))
            rest = [self.conventions.before_cents.strip(", "), self.cardinal(str(cents)) + self.conventions.cents]
            return " ".join(filter(None, [whole, *rest])) if cents else whole
        between = self.wording.before_cents if self.code == "en" else self.conventions.before_cents
        return between.join(parts) if units and cents else parts[bool(cents)]

    def currency(self, currency: str, amount: str = "5") -> str:
        """Its name after this amount."""
        count = Decimal(amount[:_LONGEST])
        parts = self._price_parts(1 if count == 1 else 5, 0, currency)
        if parts:
            return parts[0].split(maxsplit=1)[1]
        if currency == "BRL" and self.code == "pt":  # The CLDR adds the country.
            return "real" if count == 1 else "reais"
        return self._symbol(currency) or (get_currency_name(currency, count, self.locale) if self.locale else currency)

    def measure(self, number: str, unit: str, singular: bool = False) -> str | None:
        """`unit` is the CLDR's name for it."""
        word = self._symbol(unit)
        if word and (self.code, unit) != ("en", "angle-degree"):
            return f"{word} {self.cardinal(number)}" if word == "yüzde" else f"{self.cardinal(number)} {word}"
        if not self.locale or len(number) > _LONGEST:
            return None
        written = format_unit(Decimal(1 if singular else number), unit, "long", locale=self.locale)
        return re.sub(r"\d(?:[\d.,\s]*\d)?", lambda _: self.cardinal(number), written)

    def _symbol(self, name: str) -> str:
        if name not in _SIGNS or self.code in _INFLECTED or not self.conventions.symbols:
            return ""
        return self.conventions.symbols.split("|")[SYMBOLS.index(_SIGNS[name])]

    def _price_parts(self, units: int, cents: int, currency: str) -> list[str]:
        if self.code == "en" and currency in english.MONEY:
            names = english.MONEY[currency]
            sterling = " sterling" * (self.wording.sterling and currency == "GBP")
            whole = f"{self.cardinal(str(units))} {names[units != 1]}{sterling}"
            return [whole, f"{self.cardinal(str(cents))} {names[2 + (cents != 1)]}"]
        if self.code not in _WITH_PRICES or currency not in ("USD", "GBP", "EUR", "RUB"):
            return []
        words = self._words(units + cents / 100, to="currency", currency=currency, separator="|") or ""
        return [part.strip() for part in words.split("|")] if "|" in words else []

    def _decimal(self, whole: str, fraction: str) -> str:
        fits = len(whole + fraction) < _LONGEST and int(fraction) and self.code not in _WITH_WRONG_DECIMALS
        words = fits and self._words(float(f"{whole}.{fraction}"))
        if words:
            return words
        point = self.conventions.point or self._without(self._without(self._words(1.1), "1"), "1")
        return f"{self.cardinal(whole)} {point} {self.one_by_one(fraction)}"

    def _without(self, words: str | None, digit: str) -> str:
        return (words or "").replace(self.one_by_one(digit), "", 1).strip()

    def _words(self, number: float, **options: Any) -> str | None:
        """None if the language has no words for this."""
        if self.code == "hi":
            return _hindi(number, options.get("to", "")) if isinstance(number, int) and number >= 0 else None
        with suppress(*_REFUSALS):
            words = str(num2words(number, lang=self.code, **options))
            if self.code == "en" and not self.wording.with_and and options.get("to") != "ordinal":
                words = words.replace(" and ", " ")
            return words.replace(",", "") if self.code == "en" and not self.wording.with_commas else words
        return None


@cache
def numbers_of(language: str, wording: Wording) -> Numbers:
    return Numbers(language, wording)


def _locale(name: str) -> Locale | None:
    with suppress(UnknownLocaleError, ValueError):
        return Locale.parse(name)
    return None


def _hindi(number: int, to: str) -> str | None:
    """A cardinal or an ordinal, since num2words lacks Hindi. None if the number is beyond the scales."""
    if number >= 100 * max(_HINDI_SCALES):
        return None
    parts = []
    rest = number
    for size, name in _HINDI_SCALES.items():
        count, rest = divmod(rest, size)
        if count:
            parts += [_HINDI_BELOW_HUNDRED[count], name]
    if rest or not parts:
        parts.append(_HINDI_BELOW_HUNDRED[rest])
    cardinal = " ".join(parts)
    return _HINDI_ORDINALS.get(number, f"{cardinal}वाँ") if to == "ordinal" else cardinal
