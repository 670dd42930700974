"""Escape the CSV cells that a spreadsheet would turn into a formula, a number, a date or a boolean.

Quotes do not prevent that conversion. A leading apostrophe does, and Excel and LibreOffice both save it back.
"""

import re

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


def escape_cell(text: str) -> str:
    """Prefix a CSV cell with an apostrophe if a spreadsheet would convert its text to another type, such as a date.

    A text from which `unescape_cell` would remove an apostrophe gets one too.
    """
    if _CONVERTED.fullmatch(text.lstrip("'")):
        return f"'{text}"
    return text


def unescape_cell(cell: str) -> str:
    """Remove the apostrophe that `escape_cell` put before a CSV cell, but keep one that belongs to the text."""
    if cell.startswith("'") and _CONVERTED.fullmatch(cell.lstrip("'")):
        return cell[1:]
    return cell
