"""Edit a CSV file of clips and transcripts that the user also edits. Unchanged lines keep their exact bytes."""

import codecs
import io
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from dstts import files
from dstts.config.data import Source
from dstts.console import Console
from dstts.data.readers import delimited, open_dataset, spreadsheets
from dstts.data.readers.columns import columns_by_name
from dstts.data.readers.rows import ListFile, Row
from dstts.data.readers.spreadsheets import escape_cell
from dstts.errors import UserError
from dstts.text.markup import without_invisible
from dstts.tools.tune.state import Cells, Change, State

HEADER = ("audio_file", "text", "speaker_name", "language")
_BOM = "\ufeff"  # Without it, Excel reads UTF-8 as the system's code page.
# A spreadsheet may save plain "CSV" in any of these encodings.
_CODE_PAGES = (*(f"cp{number}" for number in range(1250, 1259)), "mac-roman")


def plain_text(text: str) -> str:
    """Remove invisible characters and repeated spaces from a text, as reading it back from metadata.csv would."""
    return " ".join(without_invisible(text).split())


@dataclass
class Entry:
    """Hold one parsed row of a CSV file of clips and transcripts."""

    cells: Cells
    line: int  # This is the row's index in `CsvList._lines`.
    notes: list[str]  # These are the cells of the columns that the user has added.
    problem: str = ""


class CsvList:
    """Hold a CSV file of clips and transcripts for editing, parsed by training's own reader so that the two agree."""

    def __init__(self, name: str, state: State) -> None:
        self.path = state.folder / name
        self.rows: dict[str, Entry] = {}  # The keys are audio paths, relative to the list.
        with files.reading(self.path):
            self._original = self.path.read_bytes() if self.path.exists() else b""
        self.exists = bool(self._original.removeprefix(codecs.BOM_UTF8).strip())
        self._header = list(HEADER)
        self._separator = ","
        self._newline = "\n"
        self._lines = [_BOM + self._join(HEADER)]
        self._is_converted = False
        if self.exists:
            self._read(state)

    def apply(self, change: Change) -> None:
        """Add, remove or update a row, but keep any row or cell that the user has changed in the meantime."""
        entry = self.rows.get(change.file)
        if change.before is None:
            if entry is None and change.after:
                self._append(change.file, change.after, [])
        elif entry is None or entry.problem:
            return
        elif change.after is None:
            if entry.cells == change.before:
                self._lines[self.rows.pop(change.file).line] = ""
        else:
            versions = zip(entry.cells, change.before, change.after, strict=True)
            self._update(entry, Cells(*(new if current == old else current for current, old, new in versions)))

    def renames(self, earlier: Mapping[str, str]) -> dict[str, str]:
        """Map the old name of each speaker whom the user has renamed in every row to the new name.

        `earlier` maps each audio file to the name that its speaker used to have.
        """
        names: dict[str, Counter[str]] = defaultdict(Counter)
        for file, speaker in earlier.items():
            if file in self.rows and self.rows[file].cells.speaker:
                names[speaker][self.rows[file].cells.speaker] += 1
        return {old: counts.most_common(1)[0][0] for old, counts in names.items() if old not in counts}

    def save(self, draft: Path, console: Console) -> None:
        """Write the CSV file atomically, by renaming the given temporary file over it, unless nothing has changed."""
        content = "".join(self._lines).encode()
        if content == self._original:
            return
        if self._is_converted:
            names = (self.path.with_suffix(f".before-{number}") for number in count(1))
            backup = next(name for name in names if not name.exists())
            files.write_bytes(backup, self._original)
            console.say(f"{self.path} is now CSV in UTF-8, for spreadsheets. {backup.name} has its earlier form.")
        draft.write_bytes(content)
        files.publish(draft, self.path)

    def _read(self, state: State) -> None:
        """Parse the file of transcripts. Unless it is UTF-8 CSV with a header, convert it to that in memory."""
        text = self._original.decode(errors="replace")
        is_utf8 = text.encode() == self._original and "\0" not in text
        code_page = None
        if not is_utf8:
            code_page = _code_page(self._original, (cell for clip in state.clips for cell in clip.cells))
            text = self._original.decode(code_page) if code_page else files.read_text(self.path)
        lines = io.StringIO(text, newline="").readlines()
        bare = [without_invisible(line).strip("\r\n") for line in lines]
        restored = list(map(spreadsheets.line_restorer(list(filter(None, bare))), bare))
        if restored != bare:  # A spreadsheet saved the list without recognising its separator.
            lines = [f"{line}\n" for line in restored]
        has_header = self._find_header(restored)
        has_rows = sum(bool(line.strip()) for line in lines) > has_header
        rows = self._parse_rows(state.language or "en", code_page) if has_rows else []
        parsed = []
        for file, row in rows:
            cells = self._split(self._join_wrapped(lines, row.line - 1))
            notes = [cells[column] for column in self._note_columns() if column < len(cells)]
            entry = Entry(Cells(plain_text(row.text), row.speaker, row.language), row.line - 1, notes, row.problem)
            parsed.append((file, row, entry))

        if is_utf8 and has_header and restored == bare and self._separator != "|":
            self._lines = lines
            self._newline = next((end for end in ("\r\n", "\r") if lines[0].endswith(end)), "\n")
            self.rows = {file: entry for file, _, entry in reversed(parsed)}
            return
        self._is_converted = True
        self._header = [*HEADER, *(self._header[column] for column in self._note_columns())]
        self._separator = ","
        self._lines = [_BOM + self._join(self._header)]
        for file, row, entry in parsed:
            if row.problem or (row.offset and not has_header):
                problem = row.problem or "it has times, and the list has no header."
                raise UserError(f"{self.path}, line {row.line}: {problem} Mend or delete that row.")
            self._append(file, entry.cells, entry.notes)

    def _find_header(self, lines: Sequence[str]) -> bool:
        """Take the columns and the separator from the CSV file's header line, and tell whether the file has one."""
        for line in lines:
            for separator in delimited.SEPARATORS:
                header = delimited.Dialect(separator).split(line)
                if {"audio", "text"} <= columns_by_name(header, {}).keys():
                    self._header = header
                    self._separator = separator
                    return True
        return False

    def _parse_rows(self, language: str, encoding: str | None) -> list[tuple[str, Row]]:
        (listed,) = open_dataset(Source(path=self.path, encoding=encoding), language).lists
        return [(self._file_of(row, listed), row) for row in listed.rows]

    def _file_of(self, row: Row, listed: ListFile) -> str:
        with suppress(UserError):  # Training reports a row whose audio is missing.
            found = Path(listed.locator.find(row.audio)[0])
            if found.is_relative_to(self.path.parent):
                return str(found.relative_to(self.path.parent))
        return row.audio

    def _columns(self) -> dict[str, int]:
        columns = columns_by_name(self._header, {})
        return {role: columns[role][0] for role in ("audio", *Cells._fields) if role in columns}

    def _note_columns(self) -> list[int]:
        known = self._columns().values()
        return [column for column in range(len(self._header)) if column not in known]

    def _append(self, file: str, cells: Cells, notes: Sequence[str]) -> None:
        row = [""] * len(self._header)
        values = {"audio": file} | {role: escape_cell(cell) for role, cell in cells._asdict().items()}
        for role, column in self._columns().items():
            row[column] = values[role]
        for column, note in zip(self._note_columns(), notes, strict=False):
            row[column] = note
        if self._lines[-1] and not self._lines[-1].endswith(("\n", "\r")):
            self._lines[-1] += self._newline
        self.rows[file] = Entry(cells, len(self._lines), list(notes))
        self._lines.append(self._join(row))

    def _update(self, entry: Entry, cells: Cells) -> None:
        row = self._split(self._lines[entry.line])
        if cells == entry.cells or len(row) != len(self._header):  # A row with missing or extra cells is left alone.
            return
        columns = self._columns()
        for role, old, new in zip(Cells._fields, entry.cells, cells, strict=True):
            if new != old and role in columns:
                row[columns[role]] = escape_cell(new)
        entry.cells = cells
        self._lines[entry.line] = self._join(row)

    def _split(self, line: str) -> list[str]:
        return delimited.Dialect(self._separator).split(line.strip("\r\n"))

    def _join(self, cells: Iterable[str]) -> str:
        return self._separator.join(_quoted(cell, self._separator) for cell in cells) + self._newline

    def _join_wrapped(self, lines: list[str], first: int) -> str:
        """Return the CSV row that starts at a given line. If the row spans several lines, also merge those in place."""
        whole = lines[first]
        for last in range(first + 1, len(lines) if whole.count('"') % 2 else 0):
            whole += lines[last]
            if '"' in lines[last]:
                if whole.count('"') % 2 == 0 and len(self._split(whole)) == len(self._header):
                    lines[first : last + 1] = [whole, *[""] * (last - first)]
                break
        return lines[first]


def _code_page(content: bytes, earlier: Iterable[str]) -> str | None:
    """Detect the legacy encoding in which a CSV file of transcripts was saved, or return None if it is unclear.

    The right encoding is the one that reproduces the most non-ASCII words that `dstts tune` previously wrote to the
    file.
    """
    if not content.decode(errors="ignore").isascii():  # Some lines may be UTF-8.
        return None
    known = _words_outside_ascii(" ".join(earlier))
    readings = {}
    for code_page in _CODE_PAGES:
        with suppress(UnicodeDecodeError):
            readings[content.decode(code_page)] = code_page
    words = {code_page: _words_outside_ascii(text) for text, code_page in readings.items()}
    matches = {
        code_page: len(found & known) for code_page, found in words.items() if 2 * len(found & known) > len(found)
    }
    best = [code_page for code_page, count in matches.items() if count == max(matches.values())]
    return best[0] if len(best) == 1 else None


def _words_outside_ascii(text: str) -> set[str]:
    return {word for word in re.split(r'[\s,;"|]+', text) if not word.isascii()}


def _quoted(cell: str, separator: str) -> str:
    """Quote a CSV cell, in more cases than the csv module does, since LibreOffice also splits at semicolons."""
    if re.fullmatch(r'[^,"]*' if separator == "\t" else r"[\w./-]*", cell):
        return cell
    return '"' + cell.replace('"', '""') + '"'
