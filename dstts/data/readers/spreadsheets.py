"""Undoing what a spreadsheet does to a list whose separator it does not know."""

import csv
import re
from collections.abc import Callable, Sequence
from functools import partial

from dstts.data.readers.locator import audio_ending

_QUOTED = r'"(?:[^"]|"")*+"'
_WRAPPED = re.compile(rf"({_QUOTED})[,;\t]*+")


def line_restorer(sample: Sequence[str]) -> Callable[[str], str]:
    """Return a function that gives a line back as it was before a spreadsheet opened and saved the list.

    The spreadsheet either kept each line in one cell, or split the texts at their commas. On saving, it put quotes
    around some cells, doubled the quotes inside them, and padded the short rows.
    """
    for separator in ",;":
        if _was_split_at(separator, sample):
            return partial(_rejoined, separator)
    wrapped = [found[1] for found in map(_WRAPPED.fullmatch, sample) if found]
    cells = (cell for line in wrapped for cell in re.split("[,;]", line.strip('"'))[:-1])
    if any("|" in line or "\t" in line for line in wrapped) or any(map(audio_ending, cells)):
        return _unwrapped
    return str


def _was_split_at(separator: str, sample: Sequence[str]) -> bool:
    """Tell whether these lines of a `|` list are also a well-formed table with this separator."""
    if 2 * sum("|" in line.partition(separator)[0] for line in sample) <= len(sample):
        return False
    rows = [cells for line in sample if (cells := _cells(separator, line))]
    if len(rows) < len(sample) or len(set(map(len, rows))) > 1 or len(rows[0]) == 1:
        return False
    has_quotes = any('""' in line for line in sample)
    padded = sum(not cells[-1] for cells in rows)
    return has_quotes or (len(rows) > 2 and 0 < padded < len(rows))


def _cells(separator: str, line: str) -> list[str]:
    """Return the cells, or none if a spreadsheet cannot have written this line."""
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
