"""A config as Windows, a web page or a person spells it."""

import os
import re
import unicodedata
from collections.abc import Collection

from dstts.errors import Key

_PATHS = (
    "lexicon",
    *("train", "eval", "path", "audio_dir", "cache", "run_dir", "start_from", "base", "deepspeed"),
    *("voices", "recogniser", "speaker_model"),
)
_KEYWORDS = re.compile(r"family|model\.preset|save\.best|phases\.\d+\.name")
_SPACES = " \t\u00a0\u202f\u3000"
# What a program would have escaped stays. In "data\train", a person did not mean a tab.
_BACKSLASH = re.compile(r'(\\[\\"]|\\u[0-9a-fA-F]{4}|\\x[0-9a-fA-F]{2}|\\U[0-9a-fA-F]{8})|\\')


def plain_yaml(text: str, path_keys: Collection[str] | None) -> str:
    """Every line keeps its number. Before the family is known, any key may hold a path."""
    keys = r"(?!separator)\w+" if path_keys is None else "|".join((*_PATHS, *path_keys))
    quoted_path = re.compile(rf'\b(?:{keys}): +"[^"\n]*"', re.IGNORECASE)
    lines = ["" if line.startswith("```") else line.rstrip(_SPACES) for line in text.split("\n")]
    # Beside lines that are indented with spaces, a tab's depth would be a guess.
    tabs_only = not any(re.match(r" +[^ #]", line) for line in lines)

    def plain(line: str) -> str:
        body = line.lstrip(_SPACES)
        indent = re.sub("[^\t]", " ", line[: len(line) - len(body)])
        body = re.sub(f"(:|^-)[\t\u00a0\u202f\u3000][{_SPACES}]*", r"\1 ", body)
        body = re.sub(f"(?<![{_SPACES}]) *+[{_SPACES}]++#", " #", body)
        body = quoted_path.sub(lambda path: _BACKSLASH.sub(lambda found: found[1] or "/", path[0]), body)
        return (indent.replace("\t", "  ") if tabs_only or body.startswith("#") else indent) + body

    return "\n".join(map(plain, lines))


def plain_key(name: str) -> str:
    return unicodedata.normalize("NFKC", name).strip().lower()


def plain_value(key: Key, value: str, path_keys: Collection[str]) -> str:
    if len(value) > 1 and value[0] + value[-1] in ("\u201c\u201d", "\u2018\u2019"):
        value = value[1:-1]
    if _KEYWORDS.fullmatch(".".join(map(str, key))):
        return plain_key(value)
    if key == ("deepspeed",) and re.fullmatch(r"zero\d(_offload)?", value.lower()):
        return value.lower()
    if next((part for part in reversed(key) if isinstance(part, str)), None) in (*_PATHS, *path_keys):
        slashed = value.replace("\\", "/")
        forms = (value, slashed, unicodedata.normalize("NFC", slashed), unicodedata.normalize("NFD", slashed))
        return next((form for form in forms if os.path.exists(os.path.expanduser(form))), slashed)  # noqa: PTH110, PTH111
    return value
