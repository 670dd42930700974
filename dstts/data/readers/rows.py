"""What every reader gives."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from dstts.data.readers.locator import Locator
from dstts.errors import UserError

_SYLLABIC = re.compile("[\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]")


class Row(NamedTuple):
    """Cells as they were written, trimmed. An absent one is empty."""

    line: int
    audio: str
    text: str = ""
    speaker: str = ""
    language: str = ""
    offset: str = ""
    duration: str = ""  # counts only beside an offset
    end: str = ""  # likewise
    problem: str = ""


@dataclass(frozen=True)
class ListFile:
    """One list of a dataset."""

    format: str
    source: Path
    mapping: dict[str, str]  # by role: where it is taken from, in the user's terms
    rows: Iterable[Row]
    locator: Locator
    notes: list[str] = field(default_factory=list)
    embedded: str | None = None  # the Parquet column that holds the audio itself
    speaker: str = ""  # for the rows that name none
    language: str = ""


def spoken_length(text: str) -> int:
    """In characters. One that stands for a syllable counts as three."""
    return len(text) if text.isascii() else len(text) + 2 * len(_SYLLABIC.findall(text))


def seconds_of(cell: str) -> float:
    """From 90.5, 1:30.5, 00:01:30,500 or 90500ms."""
    try:
        parts = [float(part) for part in (cell.removesuffix("ms").replace(",", ".") or "0").split(":")]
    except ValueError:
        parts = [math.nan]
    seconds = sum(part * 60**place for place, part in enumerate(parts[:-4:-1])) / (1000 if cell.endswith("ms") else 1)
    if not 0 <= seconds < 1e7:
        raise UserError(f"its offset or duration, '{cell[:40]}', is not a number of seconds.")
    return seconds
