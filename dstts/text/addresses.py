"""Rewrite URLs and e-mail addresses as they are read aloud."""

import re

from dstts.text import english, languages

_PATH = r"(?:[.,;:!?*_'~]{0,8}+[A-Za-z0-9/#=&%@+-]|_?\([\w%-]{1,80}\))*+"  # Trailing punctuation is left out.
_ENDINGS = r"com|org|net|edu|gov|info|io|dev|app|ai|co\.uk|org\.uk|ac\.uk|gov\.uk"
_LABEL = "[A-Za-z0-9-]{1,63}+"
ADDRESS = re.compile(
    rf"(?<![A-Za-z0-9.+@-])(?:(?:https?://|www\.)(?=[A-Za-z0-9]){_PATH}"
    rf"|(?:mailto:)?[A-Za-z0-9][A-Za-z0-9._+-]{{0,63}}+@{_LABEL}(?:\.{_LABEL}){{1,8}}"
    rf"|(?:{_LABEL}\.){{1,8}}?(?:{_ENDINGS})(?![A-Za-z0-9]|\.[a-z])(?:/{_PATH})?)"
)
_UNSAID = re.compile(r"^(?:https?://|mailto:)|/?(?:[?#].*)?$")  # The scheme, query and fragment are not read aloud.
_SIGNS = "./-_:"
_WORDS = {  # Each language names the characters of _SIGNS, in their order.
    "de": "Punkt|Schrägstrich|Bindestrich|Unterstrich|Doppelpunkt",
    "en": "dot|slash|dash|underscore|colon",
    "es": "punto|barra|guion|guion bajo|dos puntos",
    "fr": "point|slash|tiret|tiret bas|deux-points",
    "it": "punto|barra|trattino|trattino basso|due punti",
    "nl": "punt|slash|streepje|laag streepje|dubbele punt",
    "pl": "kropka|ukośnik|myślnik|podkreślnik|dwukropek",
    "pt": "ponto|barra|hífen|sublinhado|dois pontos",
    "ru": "точка|слеш|дефис|подчёркивание|двоеточие",
}


def spell(text: str, language: str, wording: english.Wording) -> str:
    """Replace the punctuation in each URL or e-mail address by words such as "dot". Digits and `@` stay for later."""
    names = _WORDS.get(languages.primary_language(language))
    if names is None:
        return text
    words = {ord(sign): f" {name} " for sign, name in zip(_SIGNS, names.split("|"), strict=True)}

    def read(address: re.Match[str]) -> str:
        if wording.plain_domains and not {"/", "_"} & set(address[0]):
            return address[0]
        return _UNSAID.sub("", address[0]).replace("%20", " ").translate(words)

    return ADDRESS.sub(read, text)
