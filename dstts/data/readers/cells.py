"""Splitting a line into cells.

The csv module will not do: after one unclosed quote it fuses the following rows, and such quotes are common in
transcripts. Here a quote is special only if it encloses a whole cell.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

SEPARATORS = ("|", "\t", ";", ",")
PUNCTUATION = (";", ",")


@dataclass(frozen=True, slots=True)
class Dialect:
    separator: str
    quoting: bool = True  # False: quotes around a cell belong to its text, unless it could not do without them

    def split(self, line: str, tight: bool = False) -> list[str]:
        """With `tight`, a comma or semicolon before a space is part of a sentence."""
        if self.separator == " ":
            return line.split(maxsplit=1)
        if '"' not in line and not tight:
            return [cell.strip() for cell in line.split(self.separator)]
        cells = []
        for match in _cell(self.separator, tight and self.separator in PUNCTUATION).finditer(self.separator + line):
            inside = match[1]
            if inside is not None and (self.quoting or any(mark in inside for mark in ('""', "\n", self.separator))):
                cells.append(inside.replace('""', '"').replace("\n", " ").strip())
            else:
                cells.append(match[0][1:].replace("\n", " ").strip())
        return cells


def dialect_of(separator: str, lines: Sequence[str]) -> Dialect:
    """Lists with `|` or tabs mostly come from programs that know no quoting."""
    if separator in PUNCTUATION:
        return Dialect(separator)
    cells = [cell.strip() for line in lines for cell in line.split(separator)]
    quoted = [cell for cell in cells if len(cell) > 1 and cell[0] == cell[-1] == '"']
    # A program that quotes every text quotes the file's name too, so all its cells but the numbers have quotes.
    mark, text, rows = re.escape(separator), ' *+"(?:[^"]|"")*+" *+', [line for line in lines if separator in line]
    all_quoted = re.compile(f"{text}(?:{mark}(?:{text}|[0-9.]*+))++")
    always = 2 * sum(bool(all_quoted.fullmatch(row)) for row in rows) > len(rows)
    # Excel, when it saves with tabs, quotes just the cells that hold a comma or a quote.
    by_excel = separator == "\t" and quoted and quoted == [cell for cell in cells if "," in cell or '"' in cell]
    return Dialect(separator, always or bool(by_excel and all("," in cell or '""' in cell for cell in quoted)))


@cache
def _cell(separator: str, tight: bool) -> re.Pattern[str]:
    mark = re.escape(separator)
    bare = f"(?:[^{mark}]|{mark}(?= ))*+" if tight else f"[^{mark}]*+"
    return re.compile(f'{mark}(?: *+"((?:[^"]|"")*+)" *+(?={mark}|$)|{bare})')
