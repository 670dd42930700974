"""Read and write files that hold a JSON object."""

import json
from pathlib import Path
from typing import Any

from dstts.errors import UserError
from dstts.files.text import read_text


def read_json(path: Path) -> dict[str, Any]:
    """Return the JSON object in a file, or raise a `UserError` that says what is wrong with the file."""
    return parse_json(read_text(path), path)


def parse_json(text: str, path: Path) -> dict[str, Any]:
    """Parse `text` as a JSON object, and name the file `path` in any error."""
    try:
        content = json.loads(text)
    except json.JSONDecodeError as error:
        raise UserError(f"{path}, line {error.lineno}: this is not valid JSON ({error.msg}).") from error
    except RecursionError as error:
        raise UserError(f"{path} is nested too deeply to be read as JSON.") from error
    if not isinstance(content, dict):
        raise UserError(f"{path} must hold a JSON object.")
    return content


def read_versioned(path: Path, kind: str, newest: int) -> dict[str, Any]:
    """Read a JSON manifest, and check that its format is `kind` and that its format version is at most `newest`."""
    content = read_json(path)
    version = content.get("format_version")
    if content.get("format") != kind or not isinstance(version, int):
        raise UserError(f"{path} is not a {kind} file.")
    if version > newest:
        raise UserError(f"{path} has format version {version}, and this dstts reads up to {newest}. Upgrade dstts.")
    return content


def to_json(content: object) -> bytes:
    """Serialise a value as indented JSON in UTF-8."""
    return (json.dumps(content, indent=2, ensure_ascii=False) + "\n").encode()
