"""Hindi whole numbers, which num2words lacks."""

_BELOW_HUNDRED = """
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
_SCALES = {10**11: "खरब", 10**9: "अरब", 10**7: "करोड़", 10**5: "लाख", 1000: "हज़ार", 100: "सौ"}
_IRREGULAR_ORDINALS = {1: "पहला", 2: "दूसरा", 3: "तीसरा", 4: "चौथा", 6: "छठा"}


def words(number: int, to: str) -> str | None:
    """A cardinal or an ordinal. None if the number is beyond the scales."""
    if number >= 100 * max(_SCALES):
        return None
    parts, rest = [], number
    for size, name in _SCALES.items():
        count, rest = divmod(rest, size)
        if count:
            parts += [_BELOW_HUNDRED[count], name]
    if rest or not parts:
        parts.append(_BELOW_HUNDRED[rest])
    cardinal = " ".join(parts)
    return _IRREGULAR_ORDINALS.get(number, f"{cardinal}वाँ") if to == "ordinal" else cardinal
