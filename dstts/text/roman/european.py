# ruff: noqa: RUF001
"""Write out Roman numerals in European languages other than English, mostly for rulers, centuries and chapters."""

import re
from typing import NamedTuple

from dstts.text.numbers import Numbers, feminine_ordinal
from dstts.text.roman.numeral import Numeral


class Usage(NamedTuple):
    """Hold one language's patterns for the words that show a Roman numeral, and that decide an ordinal's gender."""

    kings: str
    queens: str
    series: str  # A numeral follows these words.
    nouns: str  # A numeral before these words is an ordinal.
    joiners: str  # These words join the numerals of a list or a range.
    feminine: str = "(?!)"


USAGES = {
    "de": Usage(
        "Alexander|August|Benedikt|Eduard|Ferdinand|Franz|Friedrich|Georg|Gregor|Gustav|Heinrich|Innozenz|Iwan|Jakob|"
        "Johann|Johannes|Joseph|Karl|Konrad|Leo|Leopold|Ludwig|Maximilian|Napoleon|Nikolaus|Otto|Paul|Peter|Philipp|"
        "Pius|Ramses|Richard|Rudolf|Wilhelm|Charles",
        "Elisabeth|Elizabeth|Isabella|Katharina|Margrethe|Maria",
        "Abschnitt|Akt|Artikel|Band|Buch|Kapitel|Klasse|Phase|Stufe|Szene|Teil|Typ",
        r"Jahrhunderts?|Weltkriege?s?|Kapitel|Buch|Akt|Teil",
        "und|oder|bis",
    ),
    "es": Usage(
        "Alejandro|Alfonso|Benedicto|Carlos|Eduardo|Enrique|Federico|Felipe|Fernando|Francisco|Gregorio|Guillermo|Jaime|"
        "Jorge|Juan|León|Luis|Napoleón|Pablo|Pedro|Pío|Ramsés|Ricardo|Sancho",
        "Catalina|Isabel|Juana|María",
        "acto|artículo|canto|capítulo|escena|fase|libro|parte|siglos?|tipo|título|tomo|volumen",
        "Congreso|Concilio|Guerra|República",
        "y|o|a|al",
        "Guerra|República",
    ),
    "fr": Usage(
        "Alexandre|Benoît|Charles|Clément|Édouard|François|Frédéric|Georges?|Grégoire|Guillaume|Henri|Jacques|Jean|Léon|"
        "Léopold|Louis|Napoléon|Nicolas|Paul|Philippe|Pie|Pierre|Ramsès|Richard|Albert",
        "Catherine|Élisabeth|Elisabeth|Isabelle|Marie",
        "acte|article|chant|chapitre|livre|partie|phase|scène|titre|tome|type|volume|an",
        r"siècles?|arrondissement|République|dynastie|millénaire|et [IVXivx]+(?:e|ème)",
        "et|ou|à|au",
    ),
    "it": Usage(
        "Alessandro|Benedetto|Bonifacio|Carlo|Clemente|Emanuele|Enrico|Federico|Ferdinando|Filippo|Francesco|Giorgio|"
        "Giovanni|Giulio|Gregorio|Leone|Luigi|Napoleone|Paolo|Pio|Sisto|Umberto",
        "Caterina|Elisabetta|Giovanna|Isabella|Maria",
        "atto|canto|capitolo|libro|parte|scena|secol[oi]|titolo|tomo|volume",
        "secolo|guerra|legislatura|edizione",
        "e|o|al",
        "parte|scena|guerra|legislatura|edizione",
    ),
    "nl": Usage(
        "Albert|Benedictus|Filips|Floris|Frederik|George|Hendrik|Jan|Johannes|Karel|Leo|Leopold|Lodewijk|Napoleon|"
        "Paulus|Pius|Willem|Charles",
        "Catharina|Elizabeth|Elisabeth|Maria",
        "artikel|bedrijf|boek|deel|fase|hoofdstuk|type|Wereldoorlog",
        "eeuw",
        "en|of|tot",
    ),
    "pl": Usage(
        "Aleksander|August|Benedykt|Bolesław|Fryderyk|Henryk|Jan|Karol|Kazimierz|Leon|Ludwik|Mieszko|Mikołaj|Napoleon|"
        "Otton|Paweł|Pawł|Piotr|Pius|Władysław|Zygmunt",
        "Elżbieta|Katarzyna|Maria",
        "akt|część|księga|rozdział|scena|tom|wieku?",
        r"wiek(?:u|iem)?|w(?=\.)|wojn[aąyę]|wojnie|Rzeczpospolita|Rzesza",
        "i|lub|do",
        r"część|księga|scena|wojn\w+|Rzeczpospolita|Rzesza",
    ),
    "pt": Usage(
        "Afonso|Bento|Carlos|Fernando|Filipe|Henrique|João|Jorge|José|Leão|Luís|Manuel|Napoleão|Paulo|Pedro|Pio|Sancho",
        "Catarina|Elizabeth|Isabel|Maria",
        "artigo|ato|canto|capítulo|cena|fase|livro|parte|séculos?|tipo|título|tomo|volume",
        "Congresso|Concílio|Guerra|República",
        "e|ou|a|ao",
        "Guerra|República",
    ),
    "ru": Usage(
        "Александр|Алексе|Васили|Вильгельм|Генрих|Георг|Иван|Иоанн|Карл|Людовик|Наполеон|Никола|Павел|Павл|Пётр|Петр|"
        "Ричард|Филипп|Фридрих|Эдуард",
        "Екатерин|Елизавет|Изабелл|Мари",
        "акт|глава|книга|раздел|сцена|том|часть",
        r"век(?:[аеу]|ом|ов|ах)?|вв?(?=\.)|съезд(?:[аеу]|ом)?|глава|часть",
        "и|или",
        "глава|книга|сцена|часть",
    ),
}
# In these languages, a name has an ending for its grammatical case.
_NAME_ENDINGS = {"de": "s?", "pl": "(?:a|owi|em)?", "ru": "(?:ий|ией|ии|ию|ия|ем|ом|ой|[аейуыюя])?"}
_ORDINAL_SUFFIXES = {"fr": "er?|ème|[èe]?re", "nl": "e", "es": r"\.?[ºª]", "pt": r"\.?[ºª]", "it": "[ºª°]"}
# These map a Russian noun's ending to num2words's letter for its grammatical case.
_RUSSIAN_CASES = {
    "ом": "i",
    "ем": "i",
    "ой": "i",
    "а": "g",
    "я": "g",
    "ов": "g",
    "у": "d",
    "ю": "d",
    "е": "p",
    "ах": "p",
}
_RUSSIAN_FEMININE_CASES = {"ы": "g", "и": "g", "е": "d", "ой": "i", "ей": "i", "у": "a", "ю": "a"}
_POLISH_ENDINGS = {"a": "ego", "u": "ego", "owi": "emu", "em": "ym"}
_POLISH_FEMININE_ENDINGS = {"y": "ej", "ie": "ej", "ę": "ą", "ą": "ą"}
_GERMAN_DATIVE = re.compile(r"\b(?:von|mit|unter|bei|nach|zu|seit|vor)(?: [A-ZÄÖÜ]\w+){1,3} \Z", re.IGNORECASE)
_GERMAN_ACCUSATIVE = re.compile(r"\b(?:für|gegen|durch|ohne|um)(?: [A-ZÄÖÜ]\w+){1,3} \Z", re.IGNORECASE)


class Reader:
    """Read the Roman numerals of a text in one of the languages in USAGES."""

    def __init__(self, numbers: Numbers) -> None:
        self._numbers = numbers
        self._code = numbers.code
        self._usage = USAGES[numbers.code]

    def read(self, numeral: Numeral) -> str | None:
        """Return a numeral in words, or in digits to be spelt out later, or None if its letters are not a numeral."""
        # In "XIX и XX веках" both numerals belong to the noun.
        joined = rf"(?:\.?(?: (?:{self._usage.joiners}) |[-–])[IVX]+)?"
        noun = re.match(rf"{joined}\.?\s((?i:{self._usage.nouns}))\b", numeral.after)
        if numeral.suffix:
            return self._with_suffix(numeral, has_noun=bool(noun))
        is_small = numeral.number < 40 and numeral.letters.isupper()
        ending = _NAME_ENDINGS.get(self._code, "")
        ruler = re.search(
            rf"\b(?i:(?:{self._usage.kings}|(?P<queen>{self._usage.queens}))({ending}))\s\Z", numeral.before
        )
        if ruler and is_small and not self._is_initial(numeral):
            return self._regnal(numeral, is_queen=bool(ruler["queen"]), ending=ruler[2].lower())
        if noun and is_small and not self._is_word(numeral):
            return self._before_noun(numeral, noun[1])
        series = re.search(rf"\b((?i:{self._usage.series}))\s\Z", numeral.before)
        is_numeral = is_small or (len(numeral.letters) > 1 and numeral.letters not in ("vi", "li", "ci"))
        if series and is_numeral and numeral.number < 200:
            return self._after_noun(numeral, series[1])
        is_heading = not numeral.before.strip() and numeral.after.strip() in ("", ".") and len(numeral.letters) > 1
        if numeral.continues or (numeral.is_certain and numeral.letters.isupper()) or (is_heading and is_small):
            return self._after_noun(numeral, "")
        return None

    def _is_initial(self, numeral: Numeral) -> bool:
        """Tell whether a letter is a middle initial, as in "Juan V. Gómez". A German king's numeral has a stop too."""
        return len(numeral.letters) == 1 and self._code != "de" and bool(re.match(r"\. [A-ZÀ-Þ]\w{3}", numeral.after))

    def _is_word(self, numeral: Numeral) -> bool:
        """Tell whether `I` opens a sentence as a word: the Polish "and", or the Italian plural article."""
        opens = not numeral.before.strip() or numeral.before.rstrip()[-1] in ".!?"
        return numeral.letters == "I" and opens and self._code in ("pl", "it") and not numeral.after.startswith(" wojn")

    def _with_suffix(self, numeral: Numeral, has_noun: bool) -> str | None:
        if not re.fullmatch(_ORDINAL_SUFFIXES.get(self._code, "(?!)"), numeral.suffix) or numeral.number >= 40:
            return None
        is_first = numeral.letters == "I" and numeral.suffix != "e"  # François Ier
        is_plain = len(numeral.letters) > 1 and numeral.letters.isupper() and numeral.suffix in ("e", "ème", "º", "ª")
        return f"{numeral.number}{numeral.suffix.replace('°', 'º')}" if has_noun or is_first or is_plain else None

    def _regnal(self, numeral: Numeral, is_queen: bool, ending: str) -> str:
        if (self._code == "fr" and numeral.number > 1) or (self._code in ("es", "pt") and numeral.number > 10):
            return self._numbers.cardinal(str(numeral.number))
        ordinal = self._ordinal(numeral.number, is_queen, ending)
        if self._code == "nl":
            return f"de {ordinal}"
        if self._code != "de":
            return ordinal
        if ending:
            return f"{'der' if is_queen else 'des'} {ordinal}n"
        if _GERMAN_DATIVE.search(numeral.before):
            return f"{'der' if is_queen else 'dem'} {ordinal}n"
        if is_queen:
            return f"die {ordinal}"
        return f"den {ordinal}n" if _GERMAN_ACCUSATIVE.search(numeral.before) else f"der {ordinal}"

    def _before_noun(self, numeral: Numeral, noun: str) -> str:
        if self._code == "de":
            ordinal = self._ordinal(numeral.number, False, "")
            is_weak = re.search(r"\b(?:[iva]m|zum|vom|de[mns]) \Z", numeral.before, re.IGNORECASE)
            has_article = re.search(r"\b(?:der|das|ins) \Z", numeral.before, re.IGNORECASE)
            if is_weak or has_article:
                return ordinal + "n" * bool(is_weak)
            return ordinal + ("s" if noun in ("Jahrhundert", "Kapitel", "Buch") else "r")
        is_feminine = bool(re.fullmatch(self._usage.feminine, noun, re.IGNORECASE))
        ending = re.sub("^(?:wiek|wojn|век|съезд|.*)", "", noun.lower()).replace("iem", "em")
        is_located = re.search(r"\b(?:we?|o|po|во?) (?:[IVX]+(?: \w+ |[-–]))?\Z", numeral.before, re.IGNORECASE)
        if is_located and not is_feminine and ending in ("u", "") and noun.lower() != "век":
            ending = {"pl": "em", "ru": "е"}.get(self._code, "")
        elif noun in ("w", "в", "вв"):
            ending = "u" if noun == "w" else "а"
        return self._ordinal(numeral.number, is_feminine, ending)

    def _after_noun(self, numeral: Numeral, noun: str) -> str:
        is_ordinal = self._code in ("it", "pl", "ru") and (noun or numeral.continues) and numeral.number < 200
        if not is_ordinal:
            return self._numbers.cardinal(str(numeral.number))
        return self._ordinal(numeral.number, bool(re.fullmatch(self._usage.feminine, noun, re.IGNORECASE)), "")

    def _ordinal(self, number: int, is_feminine: bool, ending: str) -> str:
        """Return an ordinal in words, inflected to agree with a noun of the given gender and case ending."""
        if self._code == "ru":
            cases = _RUSSIAN_FEMININE_CASES if is_feminine else _RUSSIAN_CASES
            case = cases.get(ending[-2:]) or cases.get(ending[-1:], "n")
            return self._numbers.ordinal(str(number), gender="f" if is_feminine else "m", case=case) or str(number)
        words = self._numbers.ordinal(str(number)) or str(number)
        if self._code == "pl":
            return " ".join(_polish_adjective(word, is_feminine, ending) for word in words.split())
        if is_feminine and self._code in ("es", "fr", "it", "pt"):
            return feminine_ordinal(words)
        return words


def _polish_adjective(masculine: str, is_feminine: bool, noun_ending: str) -> str:
    ending = _POLISH_FEMININE_ENDINGS.get(noun_ending, "a") if is_feminine else _POLISH_ENDINGS.get(noun_ending)
    if ending is None or masculine[-1] not in "yi":
        return masculine
    if masculine.endswith("y"):
        return masculine[:-1] + ending
    return (masculine + ending.removeprefix("y")).replace("gia", "ga").replace("gią", "gą")
