"""Write a single number, price or measurement as words, in Hindi or in any language that num2words supports."""

import re
from contextlib import suppress
from decimal import Decimal
from functools import cache
from typing import Any

from babel import Locale, UnknownLocaleError
from babel.numbers import get_currency_name, get_decimal_symbol
from babel.units import format_unit
from num2words import CONVERTER_CLASSES, num2words

from dstts.text import english, languages

# num2words has no exception of its own. Each language raises something else for a number that it cannot read.
_NUM2WORDS_ERRORS = (
    ArithmeticError,
    AssertionError,
    LookupError,
    NotImplementedError,
    RecursionError,
    TypeError,
    ValueError,
)
# In other languages, num2words names the wrong currency.
_WITH_PRICES = ("cs", "de", "es", "fr", "it", "nl", "pl", "pt", "ru")
_WITH_WRONG_DECIMALS = ("ar", "en", "hi", "tr")
_INFLECTED = ("cs", "pl", "ru")  # These inflect a unit by its number, so one word per symbol is not enough.
_SIGNS = {"USD": "$", "GBP": "£", "EUR": "€", "concentr-percent": "%", "angle-degree": "°"}
_MAX_DIGITS = 15  # A longer number is taken for a code, and read digit by digit.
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
    """Write numbers as words in one language. Each number is passed as a string, with "." before any decimals."""

    def __init__(self, language: str, wording: english.Wording) -> None:
        self.code = languages.primary_language(language)
        self.conventions = languages.conventions_of(language)
        self.wording = wording
        # Without this check, num2words would read Filipino ("fil") as Finnish ("fi").
        self.known = self.code in CONVERTER_CLASSES or self.code == "hi"
        self.locale = _locale(language.replace("-", "_")) or _locale(self.code)
        self.decimal_mark = "," if self.locale and get_decimal_symbol(self.locale) == "," else "."

    def cardinal(self, number: str) -> str:
        whole, _, fraction = number.partition(".")
        if fraction:
            return self._decimal(whole or "0", fraction)
        is_code = len(whole) > _MAX_DIGITS or (len(whole) > 1 and whole[0] == "0")
        return (not is_code and self._words(int(whole))) or self.digit_by_digit(whole)

    def digit_by_digit(self, digits: str) -> str:
        return " ".join(self._words(int(digit)) or digit for digit in digits)

    def ordinal(self, digits: str, **options: str) -> str | None:
        """Return a number as an ordinal in words, or None if it cannot be written in this language."""
        words = self._words(int(digits), to="ordinal", **options) if len(digits) <= _MAX_DIGITS else None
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
        if len(fraction) > 2 or len(whole) > _MAX_DIGITS:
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
        """Return a currency's name in the grammatical form that follows `amount`, such as "dollar" or "dollars"."""
        count = Decimal(amount[:_MAX_DIGITS])
        parts = self._price_parts(1 if count == 1 else 5, 0, currency)
        if parts:
            return parts[0].split(maxsplit=1)[1]
        if currency == "BRL" and self.code == "pt":  # The CLDR adds the country.
            return "real" if count == 1 else "reais"
        return self._symbol(currency) or (get_currency_name(currency, count, self.locale) if self.locale else currency)

    def measure(self, number: str, unit: str, singular: bool = False) -> str | None:
        """Return a number and its unit in words. `unit` is a name from Unicode's locale data, such as "mass-gram"."""
        word = self._symbol(unit)
        if word and (self.code, unit) != ("en", "angle-degree"):
            return f"{word} {self.cardinal(number)}" if word == "yüzde" else f"{self.cardinal(number)} {word}"
        if not self.locale or len(number) > _MAX_DIGITS:
            return None
        written = format_unit(Decimal(1 if singular else number), unit, "long", locale=self.locale)
        return re.sub(r"\d(?:[\d.,\s]*\d)?", lambda _: self.cardinal(number), written)

    def _symbol(self, name: str) -> str:
        if name not in _SIGNS or self.code in _INFLECTED or not self.conventions.symbols:
            return ""
        return self.conventions.symbols.split("|")[languages.SYMBOLS.index(_SIGNS[name])]

    def _price_parts(self, units: int, cents: int, currency: str) -> list[str]:
        """Return the words for a price's whole units and for its cents, or [] if the currency is not supported."""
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
        fits = len(whole + fraction) < _MAX_DIGITS and int(fraction) and self.code not in _WITH_WRONG_DECIMALS
        if fits and (words := self._words(float(f"{whole}.{fraction}"))):
            return words
        point = self.conventions.point or self._without(self._without(self._words(1.1), "1"), "1")
        return f"{self.cardinal(whole)} {point} {self.digit_by_digit(fraction)}"

    def _without(self, words: str | None, digit: str) -> str:
        """Remove the word for a digit from a number's words, which leaves the word for "minus" or "point"."""
        return (words or "").replace(self.digit_by_digit(digit), "", 1).strip()

    def _words(self, number: float, **options: Any) -> str | None:
        """Return a number in words, or None if that number or form cannot be written in this language."""
        if self.code == "hi":
            return _hindi(number, options.get("to", "")) if isinstance(number, int) and number >= 0 else None
        if self.code == "am" and abs(number) >= 1_000_000:  # num2words can loop for ever on these.
            return None
        with suppress(*_NUM2WORDS_ERRORS):
            words = str(num2words(number, lang=self.code, **options))
            if self.code == "en" and not self.wording.with_and and options.get("to") != "ordinal":
                words = words.replace(" and ", " ")
            return words.replace(",", "") if self.code == "en" and not self.wording.with_commas else words
        return None


numbers_of = cache(Numbers)


def feminine_ordinal(masculine: str) -> str:
    """Return the feminine form of a Spanish, French, Italian or Portuguese ordinal."""
    return re.sub(r"o\b", "a", masculine).replace("premier", "première")


def _locale(name: str) -> Locale | None:
    with suppress(UnknownLocaleError, ValueError):
        return Locale.parse(name)
    return None


def _hindi(number: int, to: str) -> str | None:
    """Return a Hindi cardinal or ordinal in words, which num2words cannot, or None if the number is too large."""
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
