# ruff: noqa: RUF001
"""Normalise typewriter-style dashes and ellipses, and ordinary words that are written in capitals."""

import re

_RANGE = re.compile(r"(?<![0-9.,])([0-9]{1,4})(?:--| - )(?=([0-9]{1,4})(?![0-9]| ?=))")
_DASH = re.compile(r"-{2,}+|(?<=\S\s)[-–](?=\s)|[―⸺⸻]")
_SPACED_STOPS = re.compile(r"(?<=\S)\s?\.(?:\s\.){2,}+|\A\.(?:\s\.){2,}+")
_CAPITALS = re.compile(r"\b[A-Z][A-Z'’]*+(?:,?\s[A-Z][A-Z'’]*+)++\b")
# espeak-ng reads these words as initials. That is right only after an article, as in "THE US ARMY".
_LIKE_INITIALS = re.compile(r"(?<!\bTHE\s)(?<!\bAN\s)(?<!\bA\s)\b(?:IT|US)\b|(?<=\bI\s)AM\b|\bAM(?=\sI\b)")
_SHOUTED = re.compile(
    r"\b(?:[A-Z]+['’][A-Z]+|AND|ARE|AT|DID|DO|FOR|GET|GIVE|GOT|HELP|I|IS|JOIN|LEAVE|LET|LOVE|ME|NOT|NOW|OF|SAVE|STOP|TELL|"
    r"THAT|TO|WAS|WE|WHAT|WILL|WITH|YOU|[A-Z]{3,}ED|[A-Z]{3,}ING)\b"
)


def with_plain_ranges(text: str) -> str:
    """Rewrite a range such as `1914--18` or `10 - 12` with an en dash, which the number rules read as "to".

    `5 - 3` stays, since its numbers do not rise.
    """

    def ranged(found: re.Match[str]) -> str:
        is_range = found[0].endswith("--") or int(found[1]) < int(found[2])
        return f"{found[1]}–" if is_range else found[0]

    return _RANGE.sub(ranged, text)


def typeset(text: str) -> str:
    """Turn `--` and spaced hyphens into em dashes, and `. . .` into `...`, so that phonemes keep the pause."""
    return _SPACED_STOPS.sub("...", _DASH.sub("—", text))


def without_false_initials(text: str) -> str:
    """Lower-case IT, US and AM in a shouted phrase such as "STOP IT", so that they are not read letter by letter."""

    def lowered(phrase: re.Match[str]) -> str:
        if not _SHOUTED.search(phrase[0]):
            return phrase[0]
        return _LIKE_INITIALS.sub(lambda word: word[0].lower(), phrase[0])

    return _CAPITALS.sub(lowered, text)
