"""Remove file paths from reports, because people share reports and paths can name users, clients and projects."""

import os
import re
from pathlib import PureWindowsPath
from typing import Any

_FREE_TEXT = ("text", "sentences", "speaker", "separator", "row", "chat", "code", "tags")
_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.:-]*", re.ASCII)
_SEPARATOR = re.compile(r"[/\\]")
_CHANGED_KEY = re.compile(r"(?P<key>[\w.]+) was (?P<before>.*) and is now (?P<now>.*)", re.DOTALL)


def file_name(path: str) -> str:
    """Return the last part of a path, which may use Windows backslashes."""
    return PureWindowsPath(path).name


def without_folders(value: str) -> str:
    """Shorten a path to its last part, and return a Hub id or any other value as it is."""
    is_hub_id = _HUB_ID.fullmatch(value) and not os.path.lexists(value.partition("/")[0])
    if is_hub_id or not _SEPARATOR.search(value):
        return value
    return f"\N{HORIZONTAL ELLIPSIS}/{file_name(value)}"


def redact_config(tree: Any, key: str = "") -> Any:
    """Shorten every path in a config to its last part.

    Families add their own keys, so every value may be a path, except under the keys that hold free text.
    """
    if isinstance(tree, dict):
        return {name: redact_config(item, name) for name, item in tree.items()}
    if isinstance(tree, list):
        return [redact_config(item, key) for item in tree]
    return without_folders(tree) if isinstance(tree, str) and key not in _FREE_TEXT else tree


def redact_change(change: str) -> str:
    """Remove the file paths from a sentence that describes how a run's config or data changed when it resumed."""
    if not _SEPARATOR.search(change):
        return change
    found = _CHANGED_KEY.fullmatch(change)
    if found is None:  # A change of data lists clip names after a colon.
        return change.partition(":")[0]
    values = found.group("before", "now")
    if any(value.startswith(("[", "{")) for value in values):
        return f"{found['key']} changed"
    before, now = (redact_config(value, found["key"].rpartition(".")[2]) for value in values)
    return f"{found['key']} was {before} and is now {now}"
