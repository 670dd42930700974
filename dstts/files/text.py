"""Read whole text files in whichever encoding they were saved."""

import io
import warnings
from pathlib import Path

from dstts.errors import UserError
from dstts.files.access import reading
from dstts.files.charsets import open_text

_MAX_BYTES = 100_000_000


def read_text(path: Path) -> str:
    """Read a text file or a pipe in whichever encoding it has, and turn every kind of line ending into a newline."""
    with reading(path), path.open("rb") as file:
        content = file.read(_MAX_BYTES + 1)
    if len(content) > _MAX_BYTES:
        raise UserError(f"{path} has more than {_MAX_BYTES // 10**6} MB, which is the limit for a text file.")
    text, warning = open_text(io.BytesIO(content), path)
    if warning:
        warnings.warn(warning, stacklevel=2)
    return text.read()


def read_lines(path: Path) -> list[str]:
    """Return a text file's non-blank lines, stripped of white space, and raise an error if there are none."""
    lines = [line.strip() for line in read_text(path).split("\n") if line.strip()]
    if not lines:
        raise UserError(f"{path} has no text.")
    return lines
