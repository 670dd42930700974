"""Undo the damage that a spreadsheet does to a list when it does not recognise the list's separator."""

import csv
import io
import re
from collections.abc import Callable, Sequence
from functools import partial

from dstts.data.readers.locator import audio_ending

_QUOTED = r'"(?:[^"]|"")*+"'
_WRAPPED = re.compile(rf"({_QUOTED})[,;\t]*+")
_HEADER = re.compile(r'"?audio_file"?([,;\t])')
_ROW = re.compile(r'"?([^,;\t|"]++)"?([,;\t])')


def line_restorer(sample: Sequence[str]) -> Callable[[str], str]:
    """Return a function that restores a line to what it was before a spreadsheet opened and saved the list.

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
    """Rewrite a row with this list's separator if it was pasted from a list that has another one.

    Users paste such rows from the list of clips that `dstts tune` left out.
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
    """Tell whether a spreadsheet has split the lines of a `|` list at this separator and saved them as a table."""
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
    cells = _cells(separator, line)
    return separator.join(cells).rstrip(separator) if cells else line


def _unwrapped(line: str) -> str:
    found = _WRAPPED.fullmatch(line)
    return found[1][1:-1].replace('""', '"') if found else line
