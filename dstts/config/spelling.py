"""Normalise a config as people type it or paste it: tabs, odd spaces, letter case, curly quotes and Windows paths."""

import os
import re
import unicodedata

import yaml

from dstts.errors import Key

_KEYWORDS = re.compile(r"family|model\.preset|save\.best|phases\.\d+\.name")
_SPACES = " \t\u00a0\u202f\u3000"
_QUOTED_VALUE = re.compile(r'\w: +"[^"\n]*"')
# This matches a YAML escape as group 1, or else a backslash that starts none, as in "C:\Users".
_BACKSLASH = re.compile(r'(\\[\\"0abtnvfreNLP/]|\\u[0-9a-fA-F]{4}|\\x[0-9a-fA-F]{2}|\\U[0-9a-fA-F]{8})|\\')
# In "data\train", YAML reads a tab. In a path, this table turns each such character back into what the user meant.
_TO_SLASHES = str.maketrans({yaml.SafeLoader.ESCAPE_REPLACEMENTS[letter]: f"/{letter}" for letter in "0abtnvfreNLP"})


def plain_yaml(text: str) -> str:
    """Make hand-typed or pasted text valid YAML, without changing any line's number.

    This removes Markdown fences, replaces tabs and no-break spaces where YAML needs spaces, and escapes the stray
    backslashes in double-quoted values.
    """
    lines = ["" if line.startswith("```") else line.rstrip(_SPACES) for line in text.split("\n")]
    # If other lines are indented with spaces, a tab's depth is ambiguous, so it is left for the parser to refuse.
    tabs_only = not any(re.match(r" +[^ #]", line) for line in lines)
    return "\n".join(_plain_line(line, tabs_only) for line in lines)


def _plain_line(line: str, tabs_only: bool) -> str:
    body = line.lstrip(_SPACES)
    indent = re.sub("[^\t]", " ", line.removesuffix(body))
    if tabs_only or body.startswith("#"):
        indent = indent.replace("\t", "  ")
    body = re.sub(f"(:|^-)[\t\u00a0\u202f\u3000][{_SPACES}]*", r"\1 ", body)
    body = re.sub(f"(?<![{_SPACES}]) *+[{_SPACES}]++#", " #", body)
    return indent + _QUOTED_VALUE.sub(lambda value: _BACKSLASH.sub(lambda found: found[1] or "\\\\", value[0]), body)


def plain_key(name: str) -> str:
    """Return a key or keyword in lower case, without surrounding spaces or full-width characters."""
    return unicodedata.normalize("NFKC", name).strip().lower()


def plain_value(key: Key, value: str) -> str:
    """Remove curly quotes around a value, and lower its case if it names a family, preset, phase or similar choice."""
    if len(value) > 1 and value[0] + value[-1] in ("\u201c\u201d", "\u2018\u2019"):
        value = value[1:-1]
    if _KEYWORDS.fullmatch(".".join(map(str, key))):
        return plain_key(value)
    if key == ("deepspeed",) and re.fullmatch(r"zero\d(_offload)?", value.lower()):
        return value.lower()
    return value


def plain_path(value: str) -> str:
    """Return the spelling of a path that exists on disk, trying forward slashes and both Unicode normal forms.

    If no spelling exists, return the path with forward slashes.
    """
    slashed = value.replace("\\", "/").translate(_TO_SLASHES)
    forms = (value, slashed, unicodedata.normalize("NFC", slashed), unicodedata.normalize("NFD", slashed))
    return next((form for form in forms if os.path.exists(os.path.expanduser(form))), slashed)  # noqa: PTH110, PTH111
