# ruff: noqa: RUF001
"""Write out digits as words, after recognising them as a date, time, price, measurement, range, ordinal or year."""

import re
import unicodedata
from collections.abc import Callable
from contextlib import suppress
from datetime import date
from functools import cache

from babel.dates import format_date, get_month_names

from dstts.text import english
from dstts.text.numbers import feminine_ordinal, numbers_of

_CURRENCIES = {
    "R$": "BRL", "US$": "USD", "$": "USD", "£": "GBP", "€": "EUR", "¥": "JPY", "₹": "INR", "₽": "RUB", "₩": "KRW",
    "₺": "TRY", "zł": "PLN", "Kč": "CZK", "USD": "USD", "EUR": "EUR", "GBP": "GBP", "CHF": "CHF",
}  # fmt: skip
_UNITS = {  # The values are the units' names in Unicode's locale data (CLDR).
    "%": "concentr-percent", "°": "angle-degree", "km/h": "speed-kilometer-per-hour", "mph": "speed-mile-per-hour",
    "km": "length-kilometer", "cm": "length-centimeter", "mm": "length-millimeter", "ft": "length-foot",
    "kg": "mass-kilogram", "mg": "mass-milligram", "lb": "mass-pound", "lbs": "mass-pound", "oz": "mass-ounce",
    "ml": "volume-milliliter", "kW": "power-kilowatt", "kWh": "energy-kilowatt-hour", "Hz": "frequency-hertz",
    "kHz": "frequency-kilohertz", "MHz": "frequency-megahertz", "GHz": "frequency-gigahertz",
    "ms": "duration-millisecond", "MB": "digital-megabyte", "GB": "digital-gigabyte", "TB": "digital-terabyte",
    "км": "length-kilometer", "кг": "mass-kilogram", "см": "length-centimeter",
    "m²": "area-square-meter", "km²": "area-square-kilometer", "m/s": "speed-meter-per-second",
    "KB": "digital-kilobyte", "kB": "digital-kilobyte", "mL": "volume-milliliter",
}  # fmt: skip
_ENGLISH_UNITS = {
    "mins": "duration-minute", "hr": "duration-hour", "hrs": "duration-hour", "mi": "length-mile",
    "min": "duration-minute", "sec": "duration-second", "secs": "duration-second",
    "tsp": "volume-teaspoon", "tbsp": "volume-tablespoon", "g": "mass-gram",
}  # fmt: skip
_FRENCH_PARTS = {2: "demi", 3: "tiers", 4: "quart"}
_DAY = r"([12]\d|3[01]|0?[1-9])"
_NOUN = re.compile(rf"[ -](?!(?:{english.FUNCTION_WORDS}|per)\b)[A-Za-z]")
_START = r"(?<![0-9])"  # This also keeps the search linear in a long run of digits.
_ALONE = r"(?<![0-9])(?<![0-9][.,:/-])"
_END = r"(?![0-9]|[.,:/-][0-9])"
_MAX_INNER_GROUPS = 40  # This limits a number that starts inside a longer run of digits and separators.
_GERMAN_ARTICLES = "am|im|vom|zum|zur|beim|ins|das|de[mnrs]|die|(?:[kmds]?ein|ihr|unser|jed)(?:e[mnrs]?)?"
_GERMAN_WEAK_ENDING = re.compile(
    r"\b(?:am|im|vom|zum|zur|beim|de[mns]|\w+e[mn]|(?:in|an|auf|bei|mit|von) der) $", re.IGNORECASE
)

Rule = tuple[str, Callable[[re.Match[str]], str | None]]  # A function returns None to leave its match to later rules.


class NumberSpeller:
    """Write out all the digits in a text as words of one language, using an ordered list of rules."""

    def __init__(self, language: str, wording: english.Wording = english.PLAIN) -> None:
        self._numbers = numbers = numbers_of(language, wording)
        self._code = numbers.code
        self._conventions = numbers.conventions
        names = (
            [get_month_names("wide", each, numbers.locale) for each in ("format", "stand-alone")]
            if numbers.locale
            else []
        )
        self._months = "|".join(re.escape(name) for table in names for name in table.values()) or "(?!)"
        marks = {",": ".\u00a0\u202f\u2009 ’", ".": ",\u202f\u2009’"}[numbers.decimal_mark]
        # A failed search restarts at every group of a long run. Only the first start is unbounded, to keep that linear.
        self._grouped = rf"(?:(?<![0-9][.,{marks}]){_digit_groups(marks)}|{_digit_groups(marks, _MAX_INNER_GROUPS)})"
        self._units = _UNITS | _ENGLISH_UNITS if self._code == "en" else _UNITS
        self._rules = [(re.compile(pattern), read) for pattern, read in self._all_rules()]
        # This matches the full stops in ordinals, in "5 min. later" and in the French "8 h. 45".
        units = "|".join(self._units)
        self._with_inner_stop = re.compile(rf"{self._dotted_ordinal()}|\d ?(?:(?:{units})\.(?= [a-z])|h\.(?= \d\d\b))")

    def inner_stops(self, text: str) -> list[tuple[int, int]]:
        """Return the spans of a text's ordinals and units whose full stop does not end a sentence."""
        spans = [found.span() for found in self._with_inner_stop.finditer(text)]
        sums = re.finditer(english.OLD_MONEY, text) if self._code == "en" else ()
        return spans + [(found.start(), found.end() - english.ends_sentence(found)) for found in sums]

    def spell(self, text: str) -> str:
        for pattern, read in self._rules if self._numbers.known else ():
            text = pattern.sub(lambda found, read=read: self._spaced(found, read(found)), text)  # type: ignore[misc]
        return text

    def _all_rules(self) -> list[Rule]:
        """Return the rules in the order in which they apply. A rule may leave digits for later rules to write out."""
        numbers = self._numbers
        conventions = self._conventions
        number = rf"{_START}(?:{self._grouped}|[0-9]++)(?:[.,][0-9]++)?"
        sign = "|".join(map(re.escape, _CURRENCIES))
        short = "|(?i:bn|mn|tn|[kmb])" if self._code == "en" else ""
        multiple = rf"(?P<multiple>(?:\s?(?:{conventions.millions or '(?!)'}){short})\b)?"
        units = "|".join(map(re.escape, sorted(self._units, key=len, reverse=True)))
        hours = r"(?::|\s?h(?:\.?\s)?)" if self._code in ("fr", "pt") else r"(?::|\.(?=\d\d Uhr))"
        gap = r"[\s-]?" if self._code == "en" else r"\s?"
        fraction = rf"{_ALONE}(?:(\d+) ?)??(?:(?<![0-9])([1-9])/([2-9]|10){_END}|([¼-¾⅓-⅞]))"
        rules: list[Rule] = [
            (r"(?<=[^\W\d_])-(?=[0-9])", lambda found: " "),  # COVID-19
            (rf"{_ALONE}(?P<y>\d{{4}})-(?P<m>\d\d)-(?P<d>\d\d){_END}", self._date),
            (rf"{_ALONE}(?P<d>\d\d?)(?P<mark>[./])(?P<m>\d\d?)(?P=mark)(?P<y>\d{{4}}){_END}", self._date),
            (rf"\((\d{{3}})\) ?(?=\d{{3}}-\d{{4}}{_END})", lambda found: f"{found[1]}-"),  # (801) 555-0142
            (rf"{_ALONE}(?:\d+-){{2,}}\d+|{_ALONE}\d{{3}}-\d{{4}}{_END}(?<!00)", self._telephone),
            (
                rf"(?<![0-9A-Za-z-])(?P<from>{number}(?::\d\d)?)(?:[-–]| – )(?=(?:{sign})?[0-9])",
                lambda found: f"{found['from']} {conventions.to} ",
            ),
            (rf"(?<![^\s(\[=])[-−–](?=(?:{sign})?[0-9])", lambda found: f"{numbers.minus} "),
            (rf"{_ALONE}([01]?\d|2[0-4]){hours}([0-5]\d)(?::([0-5]\d))?{_END}{self._after_a_time()}", self._time),
            (rf"(?<![A-Z])(?P<sign>{sign})\s?(?P<amount>{number}|\.\d\d){multiple}", self._price),
            (rf"(?P<amount>{number}){multiple}\s?(?P<sign>{sign})(?![^\W_])", self._price),
            (rf"({number})\s?(?:[°º]\s?([CF])\b|(℃))", self._temperature),
            *([(rf"{fraction}(?: ?({units})(?![^\W_]))?", self._fraction)] if self._code == "en" else []),
            (rf"({number}){gap}({units})(?:(?<=[%°])|\.(?=,| [a-z])|(?![^\W_]))", self._measure),
            (self._dotted_ordinal(), self._ordinal_with_dot),
            (
                rf"{_START}({self._grouped}|[0-9]++)({conventions.ordinal or '(?!)'})(?![A-Za-zÀ-ž])",
                self._ordinal_with_suffix,
            ),
        ]
        if conventions.number:
            rules.insert(0, (r"(?:\b[Nn]\.?[°º]|№)\s?(?=[0-9])", lambda found: f"{conventions.number} "))
        if self._code in ("fr", "pt"):
            rules.append((rf"{_ALONE}(\d{{1,3}})()()\s?h\b(?!['’])(?:\.(?= [a-z]))?", self._time))
        if self._code == "fr":
            rules.append(
                (rf"{_ALONE}(\d{{1,9}}(?: [a-zé]+s| heure| an| jour)? )?([1-3])/([2-4]){_END}", self._french_part)
            )
        else:  # French reads a telephone number in pairs, as it is written.
            rules.insert(0, (r"(?<![\w+])\+[1-9](?:[ .()-]{0,2}[0-9]){9,14}(?![0-9])", self._telephone))
        if self._code == "en":
            day = rf"{_DAY}(?:st|nd|rd|th)?"
            rules[:0] = [
                (rf"(\b[Tt]he )?(?<![\w$£€]){_ALONE}(?:{day}(?:[-–]| to ))?{day} ({self._months})\b", self._day_first),
                (english.OLD_MONEY, english.shillings_and_pence),
                (rf"(?<![^\s(])[~≈] ?(?=(?:{sign})?[0-9])", lambda found: "about "),
            ]
            rules += [
                (rf"{_ALONE}(1[0-2]|0?[1-9])()(){self._after_a_time()}(?<=[mM.])", self._time),
                (
                    rf"\b({self._months}) {_DAY}(?: to {_DAY})?{_END}\b",
                    lambda found: f"{found[1]} {self._days(found, ' to ')}",
                ),
                (rf"{_START}['’]?((?:1\d|20)\d0|[2-9]0)['’]?s\b", lambda found: english.decade(int(found[1]))),
            ]
        if self._code in ("en", "de", "nl"):
            rules.append((rf"{_ALONE}(?:1[1-9]|20)\d\d{_END}", self._year))
        return [
            *rules,
            (rf"{_ALONE}(?!{self._grouped})\d++(?:,\d++){{2,}}", lambda found: found[0].replace(",", ", ")),
            (r"(?<=[0-9])[:/](?=[0-9])", lambda found: " "),
            (rf"{_ALONE}(?!{self._grouped})\d++(?:\.\d++){{2,}}", self._version),
            (rf"{number}|(?<!\S)\.[0-9]+", lambda found: numbers.cardinal(self._plain(found[0]))),
        ]

    def _after_a_time(self) -> str:
        if self._code == "en":
            return r"(?:\s?([aApP])(?:\.\s?[mM]\b(?:\.(?=\s*\S))?|[mM]\b))?"
        return r"()(?: (?:Uhr|uur|horas|heures|h)\b)?"

    def _dotted_ordinal(self) -> str:
        """Return a pattern for an ordinal such as "5.", where the context shows that its full stop ends no sentence."""
        digits = rf"{_ALONE}([0-9]{{1,3}})\."
        if self._code == "de":  # German nouns are capitalised, so a capital letter does not show a new sentence.
            after_article = rf"(?i:\b(?:{_GERMAN_ARTICLES}) ){digits}(?= ?[^\W\d])"
            return rf"{after_article}|{digits}(?= ?(?:{self._months}|[a-zäöü]|Jahrh))"
        if self._conventions.dotted_ordinals:
            return rf"{digits}(?= ?(?:{self._months}|[a-zß-ÿıčďěňřšťůžőűąćęłńśźżğş]))"
        return "(?!)"

    def _spaced(self, found: re.Match[str], words: str | None) -> str:
        """Return the words that replace a number, with a space on each side where it touched a letter, as in "mp3"."""
        if words is None:
            return found[0]
        if self._code == "ko":  # A Korean counter word is attached to its number.
            return words
        needs_space_after = _after(found, 1).isalpha() and not words.endswith(" ")
        return " " * _before(found, 1).isalpha() + words + " " * needs_space_after

    def _plain(self, number: str) -> str:
        """Remove a number's thousands separators, and write its decimal mark as a full stop."""
        grouped = re.match(self._grouped, number)
        whole = grouped[0] if grouped else ""
        return re.sub(r"\D", "", whole) + number[len(whole) :].replace(",", ".")

    def _date(self, found: re.Match[str]) -> str | None:
        year, month, day = (int(found[part]) for part in "ymd")
        locale = self._numbers.locale
        if self._code == "en" and "-" not in found[0] and day <= 12 and locale and locale.territory in (None, "US"):
            day, month = month, day
        with suppress(ValueError):
            written = format_date(date(year, month, day), "long", locale or "en")
            if self._code == "ru":
                of_year = self._numbers.ordinal(str(year), case="g")
                return f"{self._numbers.ordinal(str(day), gender='n')} {written.split()[1]} {of_year} года"
            if self._code == "en" and written[0].isdigit():
                return f"the {self._numbers.ordinal(str(day))} of {written.partition(' ')[2]}"
            if self._code == "hu":
                return written.replace(".", "")
            return re.sub(r"^1 ", "1er ", written) if self._code == "fr" else written
        return None

    def _day_first(self, found: re.Match[str]) -> str | None:
        is_label = re.search(r"(?i:chapter|number|page|part|step|top) \Z", _before(found, 8))
        if is_label or re.match(rf" be\b| {_DAY}\b(?!:)", _after(found, 6)):
            return None
        return f"{found[1] or 'the '}{self._days(found, ' to the ')} of {found[4]}"

    def _days(self, found: re.Match[str], to: str) -> str:
        """Write a matched day of the month as an ordinal, or a range of days as two ordinals joined by a given word."""
        return to.join(str(self._numbers.ordinal(day)) for day in found.group(2, 3) if day)

    def _telephone(self, found: re.Match[str]) -> str:
        plus = "+" * found[0].startswith("+")
        return plus + ", ".join(map(self._numbers.digit_by_digit, re.findall("[0-9]+", found[0])))

    def _time(self, found: re.Match[str]) -> str:
        hour, minute, second = (int(found[part] or 0) for part in (1, 2, 3))
        seconds = f" {self._numbers.cardinal(str(second))}" if second else ""
        if self._code == "en":
            return english.clock(hour, minute, found[4] or "", self._numbers.wording) + seconds
        form = self._conventions.clock[bool(minute)]
        words = form.format(self._numbers.cardinal(str(hour)), self._numbers.cardinal(str(minute)))
        return re.sub(r"\bun heures", "une heure", words.replace("eins Uhr", "ein Uhr")) + seconds

    def _price(self, found: re.Match[str]) -> str:
        amount = self._plain(found["amount"])
        currency = _CURRENCIES[found["sign"]]
        multiple = (found["multiple"] or "").strip()
        singular = self._is_attributive(found) and (multiple or amount.isdecimal())
        if not (multiple or singular):
            return self._numbers.price(amount, currency)
        multiple = english.MULTIPLES.get(multiple.lower(), multiple)
        name = self._numbers.currency(currency, "1") if singular else self._numbers.currency(currency)
        return " ".join(filter(None, [self._numbers.cardinal(amount), multiple, self._conventions.of, name]))

    def _is_attributive(self, found: re.Match[str]) -> bool:
        """Tell whether an English amount modifies a noun, as in "a 40cm gap", which makes its unit singular."""
        has_article = re.search(r"\b[Aa]n? \Z", _before(found, 4))
        return self._code == "en" and bool((has_article or "-" in found[0]) and _NOUN.match(_after(found, 12)))

    def _measure(self, found: re.Match[str]) -> str | None:
        if self._code == "it" and found[2] == "°" and re.match(r" (?!all|[a-z]{1,3}\b)[a-z]", _after(found, 6)):
            return self._numbers.ordinal(found[1]) if found[1].isdecimal() else None  # il 3° piano
        return self._numbers.measure(self._plain(found[1]), self._units[found[2]], self._is_attributive(found))

    def _temperature(self, found: re.Match[str]) -> str | None:
        scale = " Fahrenheit" if found[2] == "F" else " Celsius" * (self._code == "en")  # Others omit it.
        words = self._numbers.measure(self._plain(found[1]), "angle-degree", self._is_attributive(found))
        return words and words + scale

    def _ordinal_with_dot(self, found: re.Match[str]) -> str:
        digits = next(filter(None, found.groups()))
        article = found[0].removesuffix(f"{digits}.")
        words = self._numbers.ordinal(digits) or self._numbers.cardinal(digits)
        if self._code == "de" and _GERMAN_WEAK_ENDING.search(_before(found, 5) + article):
            words += "n"
        elif self._code == "de" and not article:
            words += "r"
        return article + words

    def _ordinal_with_suffix(self, found: re.Match[str]) -> str | None:
        words = self._numbers.ordinal(re.sub(r"\D", "", found[1]))
        suffix = found[2].lstrip(".")
        if not words or self._code not in ("es", "pt", "it", "fr"):
            return words
        if suffix.removesuffix("s") in ("ª", "a", "re", "ère"):
            words = feminine_ordinal(words)
        return words + "s" * suffix.endswith("s")

    def _fraction(self, found: re.Match[str]) -> str | None:
        numerator, denominator = map(
            int, unicodedata.normalize("NFKC", found[4]).split("⁄") if found[4] else found.group(2, 3)
        )
        whole = f"{self._numbers.cardinal(found[1])} and " if found[1] else ""
        if numerator >= denominator:
            return None
        measure = self._numbers.measure("2", self._units[found[5]], singular=not whole) if found[5] else None
        return whole + english.fraction(numerator, denominator) + (measure or "").removeprefix("two")

    def _french_part(self, found: re.Match[str]) -> str | None:
        whole = found[1]
        numerator, denominator = map(int, found.group(2, 3))
        if numerator >= denominator:
            return None
        part = _FRENCH_PARTS[denominator] + "s" * (numerator > 1 and denominator == 4)
        count = "" if whole and denominator == 2 else f"{self._numbers.cardinal(found[2])} "
        return f"{whole}et {count}{part}" if whole else count + part

    def _year(self, found: re.Match[str]) -> str | None:
        before = _before(found, 12)
        after = _after(found, 20)
        if self._code == "en":
            is_year = english.BEFORE_A_YEAR.search(before) or not english.COUNTED.match(after)
        else:
            announced = re.search(rf"(?i:{self._months}|jahre?|jaar|seit|sinds|\bin|anno) $", before)
            is_year = announced or not after[1:2].isalpha()
        return self._numbers.year(found[0]) if is_year else None

    def _version(self, found: re.Match[str]) -> str:
        return f" {self._conventions.point} ".join(map(self._numbers.cardinal, found[0].split(".")))


def _digit_groups(marks: str, max_groups: int | str = "") -> str:
    """Return a regex for an integer with thousands separators, given the separators and a limit on its digit groups."""
    # Foreign separators count too where they cannot be decimals: 1,00,000, 1.000.000, 1,250.75 and 1.250,75.
    foreign = rf"(?:,\d\d){{1,{max_groups}}},\d{{3}}|(?:,\d{{3}}){{2,{max_groups}}}|(?:\.\d{{3}}){{2,{max_groups}}}"
    foreign += r"|,000(?!,)|,\d{3}(?=\.\d)|\.\d{3}(?=,\d\d?(?!\d))"
    return rf"[1-9][0-9]{{0,2}}(?:{foreign}|(?:[{marks}][0-9]{{3}}){{1,{max_groups}}})(?![0-9])"


def _before(found: re.Match[str], characters: int) -> str:
    return found.string[max(0, found.start() - characters) : found.start()]


def _after(found: re.Match[str], characters: int) -> str:
    return found.string[found.end() : found.end() + characters]


speller_of = cache(NumberSpeller)
