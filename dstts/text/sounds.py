# ruff: noqa: RUF001
"""Correct espeak-ng's reading of interjections, stretched words, stutters and letters that look like Roman numerals."""

import re
from collections.abc import Callable

from dstts.text.languages import primary_language

_MAX_WORD_LENGTH = 100
_EDGE = r"(?<![\w'’])"
_RESPELLINGS = {
    "h'?m+|h+m{2,}": "hmm",
    "p+s{2,}t+": "psst",
    "h+m+p+[hf]+": "humph",
    "a+w{2,}": "aw",
    "e+w{2,}": "ew",
    "u+h{2,}": "uh",
    "o{2,}h+": "ooh",
    "a+r+g+h+": "argh",
    "pshaw": "shaw",
}
_PHONEMES = {
    "s*sh{2,}|s{3,}h|(?-i:[Ss]h|Ssh)": "ʃʃ",
    "m+-?h+m+": "mhˈʌm",
    "m{3,}|m{2,}-m{2,}|(?-i:Mm)": "mm",
    "b+r{2,}": "bˈɜːɹ",
    "g+r{2,}": "ɡˈɜːɹ",
    "p+f{2,}t*|pft": "pft",
    "s{3,}": "ss",
    "z{3,}": "zz",
}
_NO_STUTTERS = "d-days?|t-tests?|t-tops?|b-boys?|b-ball|c-cl(?:amps?|ass)|c-corps?|s-shaped?|s-series"
_STUTTER = (
    rf"(?<!-)(?!(?:{_NO_STUTTERS})\b)(?P<broken>(?P<start>[b-df-hj-np-tv-z]{{1,3}}|[aeiou])-(?:(?P=start)-){{0,9}}+)"
    r"(?P<word>(?=(?P=start))(?=[a-z]{0,4}[aeiouy])(?-i:[A-Za-z][a-z'’]++|[A-Z][A-Z'’]{2,}+))"
)
_NONWORD = re.compile(rf"{_EDGE}(?:{_STUTTER}|(?:{'|'.join(_PHONEMES)})(?![\w'’]))", re.IGNORECASE)
_RESPELT = re.compile(rf"{_EDGE}(?!(?-i:HM)\b)(?:{'|'.join(_RESPELLINGS)})(?![\w'’])", re.IGNORECASE)
_STRETCHED = re.compile(r"\b(?=[A-Za-z]*?([A-Za-z])\1\1)[A-Za-z]++", re.IGNORECASE)
_WITH_DOUBLE_VOWEL = re.compile(
    r"(?:good|cool|too|soon|food|look|ooh|oops|boo|moo|woo|yahoo|\w*ee\w*)s?", re.IGNORECASE
)
_WITH_SINGLE_E = re.compile(r"\w*ee(?:a\w*|y|lp|ll\w*|s|w)|(?:m|h|sh|w)ee|neever|veery", re.IGNORECASE)
# espeak-ng reads these as "roman four", even in "an IV drip". Real numerals have already been written out.
_LIKE_A_NUMERAL = re.compile(r"\b(?=[IVXL]{2}|[ivxl]{2})(?i:(?:XL|X{0,3})(?:I[XV]|V?I{0,3}))(?<=\w)(?P<plural>s)?\b")
_WITH_ANNOUNCED_NUMERALS = ("de", "en", "fr", "hi", "ru")
_ONSET = re.compile(r"[ˈˌ]?([td]\W?[ʃʒ]|.)([lɹwjptkmn]{0,2})")


def with_usual_spelling(text: str) -> str:
    """Respell English words such as "hmmmm" and "sooo" in their usual form, and hyphenate letters such as "IV"."""
    text = _RESPELT.sub(lambda found: _lookup(_RESPELLINGS, found[0]), text)
    return _STRETCHED.sub(_unstretched, _with_letters_apart(text))


def is_nonword(word: str) -> bool:
    """Tell whether an English word is a stutter or a sound such as "Shh", which no dictionary can pronounce."""
    return bool(_NONWORD.fullmatch(word))


def phonemize(words: str, language: str, call_espeak: Callable[[str], str]) -> str:
    """Phonemize words with espeak-ng, except for English stutters and interjections, which espeak-ng misreads."""
    code = primary_language(language)
    if code != "en":
        return call_espeak(_with_letters_apart(words) if code in _WITH_ANNOUNCED_NUMERALS else words)
    words = with_usual_spelling(words)
    pieces = []
    done = 0
    for found in _NONWORD.finditer(words):
        pieces.append(call_espeak(words[done : found.start()]))
        pieces.append(_stuttered(found, call_espeak) if found["word"] else _lookup(_PHONEMES, found[0]))
        done = found.end()
    if not pieces:
        return call_espeak(words)
    return " ".join(" ".join([*pieces, call_espeak(words[done:])]).split())


def _lookup(table: dict[str, str], word: str) -> str:
    return next(entry for pattern, entry in table.items() if re.fullmatch(pattern, word, re.IGNORECASE))


def _with_letters_apart(text: str) -> str:
    def apart(found: re.Match[str]) -> str:
        if found[0] in ("xi", "xis", "vis"):  # espeak-ng reads these as words if they are capitalised.
            return found[0].title()
        return "-".join(found[0].removesuffix("s").upper()) + "'s" * bool(found["plural"])

    return _LIKE_A_NUMERAL.sub(apart, text)


def _unstretched(found: re.Match[str]) -> str:
    word = found[0]
    is_no_word = len(set(word.lower())) == 1 or not re.search("[aeiouy]", word, re.IGNORECASE)  # AAA, www, Shhh
    is_acronym = word.isupper() and len(word) < 5 and not word.endswith("OOO")  # IEEE
    if len(word) > _MAX_WORD_LENGTH or is_no_word or is_acronym:
        return word
    doubled = re.sub(r"(.)\1{2,}", r"\1\1", word, flags=re.IGNORECASE)
    if _WITH_DOUBLE_VOWEL.fullmatch(doubled) and not _WITH_SINGLE_E.fullmatch(doubled):
        return doubled
    word = re.sub(r"([aeiouyhs])\1{2,}", r"\1", word, flags=re.IGNORECASE)
    return re.sub(r"(.)\1{2,}", r"\1\1", word)


def _stuttered(found: re.Match[str], call_espeak: Callable[[str], str]) -> str:
    """Phonemize a stutter such as "b-b-but", as the word's first sound for each false start and then the word."""
    word = call_espeak(found["word"].lower()).strip()
    onset = _ONSET.match(word)
    if onset is None:
        return word
    start = onset[1]
    if found["start"].lower() not in "aeiou":
        start += onset[2][: len(found["start"].lower().replace("h", "")) - 1] + "ə"
    return " ".join([*[start] * found["broken"].count("-"), word])
