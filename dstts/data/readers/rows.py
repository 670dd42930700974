"""What every reader gives."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from dstts.data.readers.locator import Locator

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
    problem: str = ""


@dataclass(frozen=True)
class Part:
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
