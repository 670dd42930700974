"""Protect a dataset's transcript file from spreadsheet programs, and undo the damage that they do on saving it."""

import csv
import io
import re
from collections.abc import Callable, Sequence
from functools import partial

from dstts.data.readers.locator import audio_ending

_LETTERS = r"[^\W\d_]"
_CONVERTED = re.compile(
    rf"""
    [=+@\#-].*                                                      # a formula, or an error such as #N/A
    | [\W_]*+ \d [\d\W_]*+ (?:{_LETTERS}++ [\d\W_]*+){{0,3}}        # 007, 1/2, $5, 1e5, 5 PM, 5 May 2020
    | {_LETTERS}{{3,10}}+ [-./ ]*+ \d [\d\W]*+ (?:[ap]m)?           # May 5, MARCH1
    | true|false|wahr|falsch|vrai|faux|vero|falso|verdadero|verdadeiro|waar|onwaar|prawda|fałsz|истина|ложь
    """,
    re.VERBOSE | re.IGNORECASE | re.DOTALL,
)

_QUOTED = r'"(?:[^"]|"")*+"'
_WRAPPED = re.compile(rf"({_QUOTED})[,;\t]*+")
_HEADER = re.compile(r'"?audio_file"?([,;\t])')
_ROW = re.compile(r'"?([^,;\t|"]++)"?([,;\t])')


def escape_cell(text: str) -> str:
    """Prefix a CSV cell with an apostrophe if a spreadsheet would convert its text to another type, such as a date.

    Quotes do not prevent that conversion. A leading apostrophe does, and Excel and LibreOffice both save it back. A
    text from which `unescape_cell` would remove an apostrophe gets one too.
    """
    return f"'{text}" if _CONVERTED.fullmatch(text.lstrip("'")) else text


def unescape_cell(cell: str) -> str:
    """Remove the apostrophe that `escape_cell` put before a CSV cell, but keep one that belongs to the text."""
    if cell.startswith("'") and _CONVERTED.fullmatch(cell.lstrip("'")):
        return cell[1:]
    return cell


def line_restorer(sample: Sequence[str]) -> Callable[[str], str]:
    """Return a function that restores a transcript file's line to what it was before a spreadsheet saved the file.

    The spreadsheet either kept each line in one cell, or split the texts at their commas. On saving, it put quotes
    around some cells, doubled the quotes inside them, and padded the short rows.
    """
    for separator in ",;":
        if _was_split_at(separator, sample):
            return partial(_rejoined, separator)
    wrapped = [found[1] for found in map(_WRAPPED.fullmatch, sample) if found]
    cells = (cell for line in wrapped for cell in re.split("[,;]", line.strip('"'))[:-1])
    is_wrapped = any("|" in line or "\t" in line for line in wrapped) or any(map(audio_ending, cells))
    restore: Callable[[str], str] = _unwrapped if is_wrapped else str
    if sample and (header := _HEADER.match(sample[0])):
        width = len(_cells(header[1], sample[0]))
        return lambda line: _with_separator(header[1], width, restore(line))
    return restore


def _with_separator(separator: str, width: int, line: str) -> str:
    """Convert a row to its transcript file's separator, if the row was pasted from a file that has another one.

    Users paste such rows from left_out.csv, which holds the clips that `dstts tune` left out.
    """
    start = _ROW.match(line)
    if not start or start[2] == separator or not audio_ending(start[1]):
        return line
    cells = _cells(start[2], line.rstrip(separator))
    if not 1 < len(cells) <= width:
        return line
    row = io.StringIO()
    csv.writer(row, delimiter=separator, lineterminator="").writerow(cells + [""] * (width - len(cells)))
    return row.getvalue()


def _was_split_at(separator: str, sample: Sequence[str]) -> bool:
    """Tell whether a spreadsheet has wrongly split the lines of a `|`-separated file at another separator."""
    if 2 * sum("|" in line.partition(separator)[0] for line in sample) <= len(sample):
        return False
    rows = [cells for line in sample if (cells := _cells(separator, line))]
    if len(rows) < len(sample) or len(set(map(len, rows))) > 1 or len(rows[0]) == 1:
        return False
    has_quotes = any('""' in line for line in sample)
    padded = sum(not cells[-1] for cells in rows)
    return has_quotes or (len(rows) > 2 and 0 < padded < len(rows))


def _cells(separator: str, line: str) -> list[str]:
    """Split a line as strict CSV, or return an empty list if a spreadsheet cannot have written the line."""
    cell = f'(?:{_QUOTED}|[^"{separator}]*+)'
    if len(line) >= csv.field_size_limit() or not re.fullmatch(f"{cell}(?:{separator}{cell})*+", line):
        return []
    return next(csv.reader([line], delimiter=separator))


def _rejoined(separator: str, line: str) -> str:
    """Rejoin a line of a `|`-separated transcript file that a spreadsheet has split into cells at another separator."""
    cells = _cells(separator, line)
    return separator.join(cells).rstrip(separator) if cells else line


def _unwrapped(line: str) -> str:
    """Remove the quotes and the padding from a line that a spreadsheet has saved as a single cell."""
    found = _WRAPPED.fullmatch(line)
    return found[1][1:-1].replace('""', '"') if found else line
