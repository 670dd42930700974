"""Define what all dataset readers share: a text file's lines in any encoding, and the rows that they become."""

import math
import re
import stat
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import count, islice
from pathlib import Path
from typing import NamedTuple

from dstts import files
from dstts.data.readers.locator import Locator
from dstts.errors import UserError
from dstts.files.charsets import open_text
from dstts.text.markup import without_invisible

LONGEST_LINE = 100_000
TOO_LONG = f"the line has more than {LONGEST_LINE:,} characters. Give each clip a line of its own."
SEVERAL_SPEAKERS = "several people speak in it. Give each of them a clip of their own."
SAMPLE_LINES = 1000
SLACK_SECONDS = 0.1  # Lists round their durations.
_MAX_LIST_BYTES = 16_000_000_000

Line = tuple[int, str]  # (number, text)
_SYLLABIC = re.compile("[\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]")


def require_plain_file(path: Path, largest: float = math.inf) -> None:
    """Refuse a pipe or a device, which may never end, and a file of more than `largest` bytes."""
    with files.reading(path):
        status = path.stat()
    if not stat.S_ISREG(status.st_mode):
        raise UserError(f"{path} is not a plain file. Save its text in one.")
    if status.st_size > largest:
        raise UserError(f"{path} has more than {largest / 1e6:,.0f} MB, which is the limit for such a file. Split it.")


class TextFile:
    """Read a possibly huge text file line by line, in its given or detected encoding."""

    def __init__(self, path: Path, encoding: str | None, language: str, largest: int = _MAX_LIST_BYTES) -> None:
        require_plain_file(path, largest)
        self.path = path
        remedy = "set another encoding" if encoding else "save it as UTF-8, or set its encoding"
        with files.reading(path), path.open("rb") as raw:
            text, warning = open_text(raw, path, encoding, language, remedy)
        self._encoding = text.encoding
        self.notes = [warning] if warning else []

    def __iter__(self) -> Iterator[Line]:
        """Yield each non-blank line with its number. An overlong line is truncated just beyond the length limit."""
        with files.reading(self.path), self.path.open(encoding=self._encoding) as file:
            for number in count(1):
                text = rest = file.readline(LONGEST_LINE + 1)
                if not text:
                    return
                while len(rest) > LONGEST_LINE and not rest.endswith("\n"):
                    rest = file.readline(LONGEST_LINE + 1)
                # Joined files have byte-order marks inside, and old editors end a file with Ctrl-Z.
                text = without_invisible(text).strip("\n\x1a")
                if text and not text.isspace() and not text.startswith("```"):
                    yield number, text

    def whole(self) -> str:
        with files.reading(self.path):
            return without_invisible(self.path.read_text(self._encoding))

    def sample(self) -> list[Line]:
        """Return the file's first lines, from which its format and columns are detected."""
        lines = list(islice(self, SAMPLE_LINES))
        usable = [line for line in lines if len(line[1]) <= LONGEST_LINE]
        if lines and lines[0][1].lstrip().startswith('[{"'):  # json.dump writes a whole list on one line.
            return lines
        if lines and not usable:
            raise UserError(f"{self.path}, line {lines[0][0]}: {TOO_LONG}")
        return usable


class Row(NamedTuple):
    """Hold the cells of one dataset row as stripped strings, with an empty string for each missing cell."""

    line: int
    audio: str
    text: str = ""
    speaker: str = ""
    language: str = ""
    offset: str = ""
    duration: str = ""  # The duration and the end are used only if there is an offset.
    end: str = ""
    problem: str = ""


@dataclass(frozen=True)
class ListFile:
    """Hold the rows of one transcript file of a dataset, with its format and the means to find its audio files."""

    format: str
    source: Path
    mapping: dict[str, str]  # where the audio, the text and each other field come from, in the user's terms
    rows: Iterable[Row]
    locator: Locator
    notes: list[str] = field(default_factory=list)
    embedded: str | None = None  # the Parquet column that holds the audio itself
    speaker: str = ""  # the default for rows that name no speaker
    language: str = ""


def spoken_length(text: str) -> int:
    """Return a text's length in characters, counting each Chinese, Japanese or Korean syllable as three."""
    return len(text) if text.isascii() else len(text) + 2 * len(_SYLLABIC.findall(text))


def seconds_of(cell: str) -> float:
    """Parse a time such as `90.5`, `1:30.5`, `00:01:30,500` or `90500ms` into seconds."""
    try:
        parts = [float(part) for part in (cell.removesuffix("ms").replace(",", ".") or "0").split(":")]
    except ValueError:
        parts = [math.nan]
    seconds = sum(part * 60**place for place, part in enumerate(parts[:-4:-1])) / (1000 if cell.endswith("ms") else 1)
    if not 0 <= seconds < 1e7:
        raise UserError(f"its offset or duration, '{cell[:40]}', is not a number of seconds.")
    return seconds
