# ruff: noqa: RUF001
"""Write out arithmetic and inline TeX as words, as in `10 - 4 = 6`, `x < 5`, `2^10` and `$E = mc^2$`."""

import re

from dstts.text.languages import primary_language

_SIGNS = ("−", "÷", "<", ">", "≤", "≥", "≠", "±", "^", "^2", "^3")
_WORDS = {  # Each language names the operators of _SIGNS, in their order.
    "de": "minus|geteilt durch|kleiner als|größer als|kleiner gleich|größer gleich|ungleich|plus minus|hoch|"
    "hoch zwei|hoch drei",
    "en": "minus|divided by|less than|greater than|less than or equal to|greater than or equal to|not equal to|"
    "plus or minus|to the power of|squared|cubed",
    "es": "menos|entre|menor que|mayor que|menor o igual que|mayor o igual que|distinto de|más menos|elevado a|"
    "al cuadrado|al cubo",
    "fr": "moins|divisé par|inférieur à|supérieur à|inférieur ou égal à|supérieur ou égal à|différent de|"
    "plus ou moins|puissance|au carré|au cube",
    "it": "meno|diviso|minore di|maggiore di|minore o uguale a|maggiore o uguale a|diverso da|più o meno|elevato a|"
    "al quadrato|al cubo",
    "pt": "menos|dividido por|menor que|maior que|menor ou igual a|maior ou igual a|diferente de|mais ou menos|"
    "elevado a|ao quadrado|ao cubo",
}
_TYPED = {"-": "−", "–": "−", "/": "÷", "<=": "≤", ">=": "≥", "!=": "≠", "+/-": "±", "²": "^2", "³": "^3"}
# Two prices also have two dollar signs, but with a space before the second or a digit after it, and no operator.
_TEX = re.compile(r"(?<![\w$])(\$\$?)(?=[A-Za-z\\(]|[0-9][^$\n]{0,200}[=^\\])([^$\n]{1,200}+)(?<![\s/-])\1(?![\w$])")
_TEX_FRACTION = re.compile(r"\\frac\{([^{}]*+)\}\{([^{}]*+)\}")
_TEX_SIGNS = {
    "times": "×", "cdot": "×", "div": "÷", "pm": "±", "le": "≤", "leq": "≤", "ge": "≥", "geq": "≥", "ne": "≠",
    "neq": "≠", "left": "", "right": "", "text": "",
}  # fmt: skip

_LEFT = r"(?:(?<=[0-9)²³])|(?<=(?<![^\W\d])[b-z]))"  # This matches after a number or a variable.
_AMOUNT = r"[-−]?[$£€]?\.?[0-9]"
_REST_OF_EQUATION = rf"(?=[$£€]?[0-9(b-z](?:[0-9 +×÷/^()$£€−-]|[.,][0-9]|[b-z]\b){{0,40}}= ?(?:{_AMOUNT}|[b-z?](?!\w)))"
_OPERATOR = re.compile(
    "|".join(
        [
            r"(?P<kept><[^<>\s]{1,40}>|[-=]>|<3(?= you\b|[.!]?\Z)(?<![\w)]<3))",  # a tag, an arrow or a heart
            rf"{_LEFT} ?[-–−] ?{_REST_OF_EQUATION}|{_LEFT} / {_REST_OF_EQUATION}|{_LEFT} − ",
            # Between words, ">" separates the steps of a menu path, and is no operator.
            rf"[<>](?= ?{_AMOUNT})|{_LEFT} ?[<>](?= ?[a-z]\b)|[<>]=|(?<= )!=(?= )|\+/-|[÷≤≥≠±]",
            r"(?<=[\w)])\^(?:[23](?![0-9]|[.,][0-9])|(?=[-−(]?\w))",
            r"(?:(?<=[0-9)])|(?<=\b[a-ln-z])|(?<=\bmc))[²³](?![⁰¹²³⁴-⁹])(?<![0-9]{4}.)",  # m² is an area.
        ]
    )
)
# Every formula and operator has one of these signs. Most sentences have none, and the full patterns are slow.
_NEEDED = re.compile(r"[$<>=−÷≤≥≠±^²³]|\+/-")


def spell(text: str, language: str) -> str:
    """Replace mathematical operators by words. Digits and the signs for plus, times and equals are read later."""
    if not _NEEDED.search(text):
        return text
    text = _TEX.sub(_without_tex, text)
    names = _WORDS.get(primary_language(language))
    if names is None:
        return text
    words = dict(zip(_SIGNS, names.split("|"), strict=True))

    def read(found: re.Match[str]) -> str:
        if found["kept"]:
            return found[0]
        sign = found[0].strip()
        is_before_punctuation = text[found.end() : found.end() + 1] in ".,;:!?)"
        return f" {words[_TYPED.get(sign, sign)]}" + " " * (not is_before_punctuation)

    return _OPERATOR.sub(read, text)


def _without_tex(found: re.Match[str]) -> str:
    """Return a TeX formula as plain text, without dollar signs and braces. A command such as pi becomes its name."""
    formula = _TEX_FRACTION.sub(r"\1 ÷ \2", found[2]).replace(" - ", " − ")
    formula = re.sub(r"\\([A-Za-z]+)", lambda command: f" {_TEX_SIGNS.get(command[1], command[1])} ", formula)
    return re.sub("[{}]", "", formula).strip()
