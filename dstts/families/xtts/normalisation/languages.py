# ruff: noqa: RUF001
"""What differs between languages. Odd words ("misess") stay, because the pretrained weights learnt them."""

from dataclasses import dataclass, field

SYMBOLS = "&@%#$£°"

# Any character links the groups, so "12345.678" loses its dot too.
DOT_GROUPS = (".", r"\b\d{1,3}(?:.\d{3})*(?:,\d+)?\b")
COMMA_GROUPS = (",", r"\b\d{1,3}(?:,\d{3})*(?:\.\d+)?\b")
LAKH_GROUPS = (",", r"\b[0-9]{1,3}(?:,[0-9]{2,3})*,[0-9]{3}\b")

ENGLISH_ORDINAL = "st|nd|rd|th"
FINAL_DOT = r"\.(?!\S)"


@dataclass(frozen=True)
class Language:
    symbols: str  # The words for SYMBOLS, with "|" between them.
    ordinal: str = ""  # A pattern for what follows the digits of an ordinal.
    point: str | None = None  # For decimals that num2words refuses. None: decimals are not recognised at all.
    before_cents: str = ", "  # What num2words puts between the two parts of a price.
    grouping: tuple[str, str] = DOT_GROUPS  # The thousands separator, and a pattern for numbers that lose it.
    abbreviations: dict[str, str] = field(default_factory=dict)  # Order matters only in runs such as "mr.dr.".
    abbreviation_end: str = r"\."


def _pairs(table: str) -> dict[str, str]:
    return dict(entry.split(maxsplit=1) for entry in table.split(","))


LANGUAGES = {
    "ar": Language("و|على|في المئة|رقم|دولار|جنيه|درجة", ordinal="ون|ين|[ثرى]", point="فاصلة"),
    "cs": Language(
        "a|na|procento|křížek|dolar|libra|stupně",
        ordinal=FINAL_DOT,
        point="celá",
        abbreviations=_pairs("dr doktor, ing inženýr, p pan"),
    ),
    "de": Language(
        "und|at|prozent|raute|dollar|pfund|grad",
        ordinal=f"[ºª]|{ENGLISH_ORDINAL}|{FINAL_DOT}",
        point="Komma",
        before_cents=" und ",
        abbreviations=_pairs("fr frau, dr doktor, st sankt, co firma, jr junior"),
    ),
    "en": Language(
        "and|at|percent|hash|dollar|pound|degree",
        ordinal=ENGLISH_ORDINAL,
        point="point",
        grouping=COMMA_GROUPS,
        abbreviations=_pairs(
            "mrs misess, mr mister, dr doctor, st saint, co company, jr junior, maj major, gen general, drs doctors,"
            "rev reverend, lt lieutenant, hon honorable, sgt sergeant, capt captain, esq esquire, ltd limited,"
            "col colonel, ft fort"
        ),
    ),
    "es": Language(
        "y|arroba|por ciento|numeral|dolar|libra|grados",
        ordinal="er|[ºªoa]",
        point="punto",
        before_cents=" con ",
        abbreviations=_pairs(
            "sra señora, sr señor, dr doctor, dra doctora, st santo, co compañía, jr junior, ltd limitada"
        ),
    ),
    "fr": Language(
        "et|arobase|pour cent|dièse|dollar|livre|degrés",
        ordinal="er?|re|ème|[ºª]",
        point="virgule",
        before_cents=" et ",
        abbreviations=_pairs("mme madame, mr monsieur, dr docteur, st saint, co compagnie, jr junior, ltd limitée"),
    ),
    "hi": Language(
        "और|ऐट दी रेट|प्रतिशत|हैश|डॉलर|पाउंड|डिग्री", ordinal=ENGLISH_ORDINAL, point="दशमलव", grouping=LAKH_GROUPS
    ),
    "hu": Language(
        "és|kukac|százalék|kettőskereszt|dollár|font|fok",
        ordinal=r"\.|(?:[aeoö]d)?ik",
        point="egész",
        abbreviations=_pairs("dr doktor, b bácsi, nőv nővér"),
    ),
    "it": Language(
        "e|chiocciola|per cento|cancelletto|dollaro|sterlina|gradi",
        ordinal="[º°ªaeio]",
        point="virgola",
        before_cents=" e ",
        abbreviations=_pairs("sig signore, dr dottore, st santo, co compagnia, jr junior, ltd limitata"),
    ),
    "ko": Language("그리고|에|퍼센트|번호|달러|파운드|도", ordinal="번째?|[차째]", point="점"),
    "nl": Language(
        "en|bij|procent|hekje|dollar|pond|graden",
        ordinal="(?:d|st)?e",
        point="komma",
        abbreviations=_pairs("dhr de heer, mevr mevrouw, dr dokter, jhr jonkheer"),
    ),
    "pl": Language(
        "i|małpa|procent|krzyżyk|dolar|funt|stopnie",
        ordinal=f"[ºª]|{ENGLISH_ORDINAL}",
        point="przecinek",
        abbreviations=_pairs("p pani, m pan, dr doktor, sw święty, jr junior"),
    ),
    "pt": Language(
        "e|arroba|por cento|cardinal|dólar|libra|graus",
        ordinal="[ºªoa]",
        point="vírgula",
        before_cents=" e ",
        abbreviations=_pairs(
            "sra senhora, sr senhor, dr doutor, dra doutora, st santo, co companhia, jr júnior, ltd limitada"
        ),
    ),
    "ru": Language(
        "и|собака|процентов|номер|доллар|фунт|градус",
        ordinal="-(?:[йя]|[оь]?е|го)",
        point="запятая",
        grouping=COMMA_GROUPS,
        abbreviations=_pairs("г-жа госпожа, г-н господин, д-р доктор"),
        abbreviation_end=r"\b",
    ),
    "tr": Language(
        "ve|at|yüzde|diyez|dolar|sterlin|derece",
        ordinal=r"\.|i?nci|uncu|üncü",
        abbreviations=_pairs("b bay, byk büyük, dr doktor"),
    ),
    "zh": Language("和|在|百分之|号|美元|英镑|度"),  # Its numbers are in chinese.py.
}
