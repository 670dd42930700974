# ruff: noqa: RUF001
"""Parse language codes, and list each language's abbreviations and the reading rules that our libraries lack."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache, cached_property

from babel import Locale

SYMBOLS = "&@%#$£°€+=×"
_CANTONESE = re.compile(r"zh[-_](?:yue|(?:han[st][-_])?(?:hk|mo))\b")
# Datasets sometimes give a country's code in place of the code of its language.
_LANGUAGE_BY_COUNTRY = {"jp": "ja", "cn": "zh", "cz": "cs", "gr": "el", "ua": "uk", "vn": "vi", "dk": "da", "kr": "ko"}
_NUMBER = r"\s?(?:[0-9]|(?-i:[IVXL]{2,9}|[ivxl]{2,9})\b|[IVX](?:[.,;:)]|\sof\b|\Z))"  # Arabic or Roman numerals


@dataclass(frozen=True)
class Conventions:
    """Hold one language's words and patterns for reading symbols, numbers, times, prices and abbreviations aloud."""

    symbols: str = ""  # These are the words for SYMBOLS, separated by "|".
    ordinal: str = ""  # This pattern matches the suffix of an ordinal, such as "th".
    dotted_ordinals: bool = False  # A number with a full stop, such as "5.", may be an ordinal.
    point: str = ""  # This word for the decimal point is used where num2words gets decimals wrong.
    to: str = ""  # This word joins the two ends of a range.
    number: str = ""  # This is the word for "n°".
    clock: tuple[str, str] = ("{}", "{} {}")  # These format a time on the hour, and a time with minutes.
    before_cents: str = ", "
    cents: str = ""  # This is the word for cents, for a language in which num2words cannot read prices.
    of: str = ""  # This word stands between "million" and a currency.
    millions: str = ""  # This pattern matches the words that multiply an amount, such as "million".
    titles: Mapping[str, str] = field(default_factory=dict)  # The full stop of these never ends a sentence.
    phrases: Mapping[str, str] = field(default_factory=dict)  # The full stop of these may also end a sentence.
    labels: Mapping[str, str] = field(default_factory=dict)  # These are abbreviations only before a number.

    @cached_property
    def abbreviations(self) -> re.Pattern[str]:
        """Return a pattern for all the language's abbreviations. A label such as "No." matches only before a number."""

        def any_of(table: Mapping[str, str]) -> str:
            spelt = (re.escape(short).replace(r"\.", r"\.\s?") for short in sorted(table, key=len, reverse=True))
            return "|".join(each + (r"\b" if "-" in each else r"\.") for each in spelt) or "(?!)"

        anywhere = any_of({**self.titles, **self.phrases})
        return re.compile(rf"(?<![\w.'’])(?:{anywhere}|(?:{any_of(self.labels)})(?={_NUMBER}))", re.IGNORECASE)


def _pairs(table: str) -> dict[str, str]:
    return dict(entry.split(maxsplit=1) for entry in table.split(","))


_ENGLISH_ORDINAL = "st|nd|rd|th|ST|ND|RD|TH"
SPOKEN_LANGUAGES = {
    "ar": Conventions(
        "و|على|في المئة|رقم|دولار|جنيه|درجة|يورو|زائد|يساوي|في",
        "ون|ين|[ثرى]",
        point="فاصلة",
        to="إلى",
        clock=("{}", "{} و {}"),
    ),
    "cs": Conventions(
        "a|na|procento|křížek|dolar|libra|stupně|euro|plus|rovná se|krát",
        dotted_ordinals=True,
        point="celá",
        to="až",
        millions=r"mili[oó]n\w*|miliard\w*|tisíc\w*",
        titles=_pairs("dr doktor, ing inženýr, p pan"),
        phrases=_pairs("např například, atd a tak dále, tzv takzvaný"),
    ),
    "de": Conventions(
        "und|at|Prozent|Raute|Dollar|Pfund|Grad|Euro|plus|gleich|mal",
        f"[ºª]|{_ENGLISH_ORDINAL}",
        dotted_ordinals=True,
        point="Komma",
        to="bis",
        clock=("{} Uhr", "{} Uhr {}"),
        before_cents=" und ",
        millions="Million(?:en)?|Milliarden?|Billion(?:en)?|Tausend",
        titles=_pairs(
            "fr Frau, hr Herr, dr Doktor, prof Professor, st Sankt, co Firma, jr junior, nr Nummer, ca circa,"
            "z.b zum Beispiel, d.h das heißt, u.a unter anderem, bzw beziehungsweise, ggf gegebenenfalls,"
            "vgl vergleiche, evtl eventuell, inkl inklusive"
        ),
        phrases=_pairs("usw und so weiter, etc et cetera, mio Millionen, mrd Milliarden"),
    ),
    "en": Conventions(
        "and|at|percent|hash|dollar|pound|degree|euro|plus|equals|times",
        _ENGLISH_ORDINAL,
        point="point",
        to="to",
        number="number",
        millions="[mb]illion|trillion|thousand",
        titles=_pairs(
            "mrs missus, mr mister, ms miz, dr doctor, st saint, co company, jr junior, sr senior, maj major,"
            "gen general, drs doctors, rev reverend, lt lieutenant, hon honorable, sgt sergeant, capt captain,"
            "esq esquire, ltd limited, col colonel, ft fort, mt mount, prof professor, sen senator, gov governor,"
            "vs versus, e.g for example, i.e that is, approx approximately, messrs messieurs, mme madame,"
            "mlle mademoiselle, viz namely, cf compare, sq square, incl including, excl excluding"
        ),
        phrases=_pairs(
            "etc et cetera, &c et cetera, inc incorporated, corp corporation, dept department, ave avenue, rd road,"
            "blvd boulevard, bros brothers"
        ),
        labels=_pairs(
            "no number, nos numbers, vol volume, vols volumes, ch chapter, chap chapter, p page, pp pages, fig figure,"
            "op opus, bk book, sc scene, c circa, jan January, feb February, mar March, apr April, jun June,"
            "jul July, aug August, sep September, sept September, oct October, nov November, dec December,"
            "ext extension, apt apartment, ste suite, rm room, bldg building, tel telephone,"
            "max maximum, min minimum, est estimated"
        ),
    ),
    "es": Conventions(
        "y|arroba|por ciento|numeral|dolar|libra|grados|euro|más|igual a|por",
        r"er|\.?[ºª]|[oa]s?",
        point="punto",
        to="a",
        number="número",
        clock=("{} en punto", "{} y {}"),
        before_cents=" con ",
        of="de",
        millions="(?:mil )?mill(?:ón|ones)|bill(?:ón|ones)",
        titles=_pairs(
            "sra señora, srta señorita, sr señor, dr doctor, dra doctora, st santo, co compañía, jr junior,"
            "ltd limitada, p.ej por ejemplo"
        ),
        phrases=_pairs("etc etcétera, ud usted, uds ustedes"),
    ),
    "fr": Conventions(
        "et|arobase|pour cent|dièse|dollar|livre|degrés|euro|plus|égale|fois",
        "er?|è?re|ème|[ºª]",
        point="virgule",
        to="à",
        number="numéro",
        clock=("{} heures", "{} heures {}"),
        before_cents=" et ",
        of="de",
        millions="millions?|milliards?",
        titles=_pairs(
            "mme madame, mlle mademoiselle, m monsieur, mr monsieur, dr docteur, st saint, co compagnie, jr junior,"
            "ltd limitée, p.ex par exemple, mm messieurs, mmes mesdames, mlles mesdemoiselles"
        ),
        phrases=_pairs("etc et cetera"),
    ),
    "hi": Conventions(
        "और|ऐट दी रेट|प्रतिशत|हैश|डॉलर|पाउंड|डिग्री|यूरो|धन|बराबर|गुणा",
        _ENGLISH_ORDINAL,
        point="दशमलव",
        to="से",
        clock=("{} बजे", "{} बजकर {} मिनट"),
        millions="लाख|करोड़|हज़ार|अरब",
    ),
    "hu": Conventions(
        "és|kukac|százalék|kettőskereszt|dollár|font|fok|euró|plusz|egyenlő|szor",
        "-?(?:[aeoö]d)?ik",
        dotted_ordinals=True,
        point="egész",
        clock=("{} óra", "{} óra {}"),
        millions="millió|milliárd|ezer",
        titles=_pairs("dr doktor, b bácsi, nőv nővér, pl például, kb körülbelül"),
        phrases=_pairs("stb és a többi"),
    ),
    "it": Conventions(
        "e|chiocciola|per cento|cancelletto|dollaro|sterlina|gradi|euro|più|uguale|per",
        "[ºªaeio]",
        point="virgola",
        to="a",
        number="numero",
        clock=("{}", "{} e {}"),
        before_cents=" e ",
        of="di",
        millions="milion[ei]|miliard[oi]",
        titles=_pairs(
            "sig signore, dr dottore, dott dottore, prof professore, st santo, co compagnia, jr junior, ltd limitata"
        ),
        phrases=_pairs("ecc eccetera"),
    ),
    "ko": Conventions(
        "그리고|에|퍼센트|번호|달러|파운드|도|유로|더하기|는|곱하기",
        "번째?|[차째]",
        point="점",
        to="에서",
        cents="센트",
    ),
    "nl": Conventions(
        "en|bij|procent|hekje|dollar|pond|graden|euro|plus|is|keer",
        "(?:d|st)?e",
        point="komma",
        to="tot",
        clock=("{} uur", "{} uur {}"),
        millions="miljoen|miljard",
        titles=_pairs("dhr de heer, mevr mevrouw, dr dokter, jhr jonkheer, bijv bijvoorbeeld, o.a onder andere"),
        phrases=_pairs("enz enzovoort"),
    ),
    "pl": Conventions(
        "i|małpa|procent|krzyżyk|dolar|funt|stopnie|euro|plus|równa się|razy",
        f"[ºª]|{_ENGLISH_ORDINAL}",
        dotted_ordinals=True,
        point="przecinek",
        to="do",
        millions=r"milion\w*|miliard\w*|tysi\w+",
        titles=_pairs("p pani, m pan, dr doktor, sw święty, św święty, jr junior, np na przykład, ul ulica"),
        phrases=_pairs("itd i tak dalej"),
    ),
    "pt": Conventions(
        "e|arroba|por cento|cardinal|dólar|libra|graus|euro|mais|igual a|vezes",
        r"\.?[ºª]|[oa]s?",
        point="vírgula",
        to="a",
        number="número",
        clock=("{} horas", "{} e {}"),
        before_cents=" e ",
        of="de",
        millions="[mb]ilh(?:ão|ões)",
        titles=_pairs(
            "sra senhora, sr senhor, dr doutor, dra doutora, st santo, co companhia, jr júnior, ltd limitada"
        ),
        phrases=_pairs("etc et cetera"),
    ),
    "ru": Conventions(
        "и|собака|процентов|номер|доллар|фунт|градус|евро|плюс|равно|на",
        "-(?:[йя]|[оь]?е|го)",
        point="запятая",
        number="номер",
        clock=("{} ноль ноль", "{} {}"),
        millions=r"миллион\w*|миллиард\w*|тысяч\w*",
        titles=_pairs("г-жа госпожа, г-н господин, д-р доктор, т.е то есть, т.к так как, ул улица"),
        phrases=_pairs("т.д так далее, т.п тому подобное"),
    ),
    "tr": Conventions(
        "ve|at|yüzde|diyez|dolar|sterlin|derece|avro|artı|eşittir|çarpı",
        "'?(?:[iı]?nc[iı]|u?ncu|ü?ncü)",
        dotted_ordinals=True,
        point="virgül",
        to="ila",
        millions="milyon|milyar|bin",
        titles=_pairs("b bay, byk büyük, dr doktor, prof profesör"),
        phrases=_pairs("vb ve benzeri"),
    ),
    "zh": Conventions("和|在|百分之|号|美元|英镑|度|欧元|加|等于|乘"),  # Its numbers are in chinese.py.
}
# These languages have no entry above, but also write an ordinal as "5.".
_DOTTED_ORDINALS = ("da", "et", "fi", "hr", "is", "lv", "no", "nb", "sk", "sl", "sr")


def primary_language(code: str) -> str:
    """Return the first part of a language code in lower case, such as `pt` for `pt-BR`."""
    return code.lower().replace("_", "-").partition("-")[0]


def base_language(language: str) -> str:
    """Return the first part of a language code, but `zh` for every code of Mandarin and `yue` for Cantonese."""
    if _CANTONESE.match(language.lower()):
        return "yue"
    code = primary_language(language)
    return "zh" if code == "cmn" else code


def is_unspaced(language: str) -> bool:
    """Tell whether a language is written without spaces between its words, as Chinese and Thai are."""
    return base_language(language) in ("zh", "yue", "ja", "th", "lo", "km", "my", "bo")


def language_code(given: str) -> str:
    """Return the language code for a code, a country's code or a language's English name, or "" if it is unknown."""
    plain = given.lower()
    if re.fullmatch(r"[a-z]{2,3}([-_][a-z]+)?", plain):
        return _LANGUAGE_BY_COUNTRY.get(plain, plain)
    return next((code for code, name in Locale("en").languages.items() if name.lower() == plain), "").lower()


@cache
def conventions_of(language: str) -> Conventions:
    code = primary_language(language)
    return SPOKEN_LANGUAGES.get(code) or Conventions(dotted_ordinals=code in _DOTTED_ORDINALS)
