"""A list's lines, one at a time, in whichever encoding it was saved."""

from collections.abc import Iterator
from itertools import count
from pathlib import Path

from dstts import charsets, files
from dstts.errors import UserError
from dstts.text.markup import without_invisible

LONGEST_LINE = 100_000
TOO_LONG = f"the line has more than {LONGEST_LINE:,} characters. Give each clip a line of its own."
SAMPLE_LINES = 1000
_REMEDY = "Save the file as UTF-8, or set its encoding."

Line = tuple[int, str]  # (number, text)


class TextFile:
    def __init__(self, path: Path, encoding: str | None, language: str) -> None:
        self.path = path
        self.notes: list[str] = []
        with files.reading(path):
            self._encoding = encoding or charsets.detect(path, language, _REMEDY)
            if encoding and (line := _first_bad_line(path, encoding)):
                raise UserError(f"{path}, line {line}: this is not {encoding} text. Set another encoding.")
        if not encoding and charsets.is_guess(self._encoding):
            number, text = next(line for line in self if not line[1].isascii())
            self.notes.append(
                f"{path} is not UTF-8, and is read as {self._encoding}. If line {number} should not read "
                f"'{text[:120]}', set its encoding."
            )

    def __iter__(self) -> Iterator[Line]:
        """Those that are not blank. One that is too long is cut off just beyond the limit."""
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
        """The first lines, from which the layout is learnt."""
        lines = [line for _, line in zip(range(SAMPLE_LINES), self, strict=False)]
        usable = [line for line in lines if len(line[1]) <= LONGEST_LINE]
        if lines and lines[0][1].lstrip().startswith('[{"'):  # json.dump writes a whole list on one line.
            return lines
        if lines and not usable:
            raise UserError(f"{self.path}, line {lines[0][0]}: {TOO_LONG}")
        return usable


def _first_bad_line(path: Path, encoding: str) -> int | None:
    try:
        return charsets.first_bad_line(path, encoding)
    except UnicodeError:  # `utf-16` insists on a byte-order mark.
        return 1
