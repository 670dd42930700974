# ruff: noqa: RUF001
"""Words that espeak-ng would misread: interjections, stretched words, stutters, and letters that look like numerals."""

import re
from collections.abc import Callable

from dstts.text.languages import primary_language

_LONGEST_WORD = 100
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
# espeak-ng announces these as "roman four", even in "an IV drip". Real numerals are words by now.
_LIKE_A_NUMERAL = re.compile(r"\b(?=[IVXL]{2}|[ivxl]{2})(?i:(?:XL|X{0,3})(?:I[XV]|V?I{0,3}))(?<=\w)(?P<plural>s)?\b")
_WITH_ANNOUNCED_NUMERALS = ("de", "en", "fr", "hi", "ru")
_ONSET = re.compile(r"[ˈˌ]?([td]\W?[ʃʒ]|.)([lɹwjptkmn]{0,2})")


def with_usual_spelling(text: str) -> str:
    """Give English interjections and stretched words their usual spelling, and hyphenate letters such as `IV`."""
    text = _RESPELT.sub(lambda found: _lookup(_RESPELLINGS, found[0]), text)
    return _STRETCHED.sub(_unstretched, _with_letters_apart(text))


def is_nonword(word: str) -> bool:
    """Tell whether an English word is a stutter or a sound such as "Shh", which no dictionary can pronounce."""
    return bool(_NONWORD.fullmatch(word))


def phonemize(words: str, language: str, say: Callable[[str], str]) -> str:
    """Return the phonemes of `words`. `say` calls espeak-ng, and is given only what that reads properly."""
    code = primary_language(language)
    if code != "en":
        return say(_with_letters_apart(words) if code in _WITH_ANNOUNCED_NUMERALS else words)
    words = with_usual_spelling(words)
    pieces = []
    done = 0
    for found in _NONWORD.finditer(words):
        pieces.append(say(words[done : found.start()]))
        pieces.append(_stuttered(found, say) if found["word"] else _lookup(_PHONEMES, found[0]))
        done = found.end()
    if not pieces:
        return say(words)
    return " ".join(" ".join([*pieces, say(words[done:])]).split())


def _lookup(table: dict[str, str], word: str) -> str:
    return next(entry for pattern, entry in table.items() if re.fullmatch(pattern, word, re.IGNORECASE))


def _with_letters_apart(text: str) -> str:
    def apart(found: re.Match[str]) -> str:
        if found[0] in ("xi", "xis", "vis"):  # words, which espeak-ng knows by their capital
            return found[0].title()
        return "-".join(found[0].removesuffix("s").upper()) + "'s" * bool(found["plural"])

    return _LIKE_A_NUMERAL.sub(apart, text)


def _unstretched(found: re.Match[str]) -> str:
    word = found[0]
    if (
        len(word) > _LONGEST_WORD or len(set(word.lower())) == 1 or not re.search("[aeiouy]", word, re.IGNORECASE)
    ):  # AAA, www, Shhh
        return word
    if word.isupper() and len(word) < 5 and not word.endswith("OOO"):  # IEEE
        return word
    doubled = re.sub(r"(.)\1{2,}", r"\1\1", word, flags=re.IGNORECASE)
    if _WITH_DOUBLE_VOWEL.fullmatch(doubled) and not _WITH_SINGLE_E.fullmatch(doubled):
        return doubled
    word = re.sub(r"([aeiouyhs])\1{2,}", r"\1", word, flags=re.IGNORECASE)
    return re.sub(r"(.)\1{2,}", r"\1\1", word)


def _stuttered(found: re.Match[str], say: Callable[[str], str]) -> str:
    """Say the word's first sound once for each false start, and then the word."""
    word = say(found["word"].lower()).strip()
    onset = _ONSET.match(word)
    if onset is None:
        return word
    start = onset[1]
    if found["start"].lower() not in "aeiou":
        start += onset[2][: len(found["start"].lower().replace("h", "")) - 1] + "ə"
    return " ".join([*[start] * found["broken"].count("-"), word])
