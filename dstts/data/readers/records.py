"""Rows from records with named fields, as JSON and Parquet have them."""

from collections.abc import Sequence
from typing import Any

from dstts.config.data import ROLES
from dstts.data.readers.columns import Columns
from dstts.data.readers.rows import Row


def row_of(line: int, values: Sequence[Any], columns: Columns, has_offsets: bool, unit: str = "") -> Row:
    cells = dict.fromkeys(ROLES, "")
    problem = ""
    for role, places in columns.items():
        for place in places:
            value = values[place]
            if role == "audio" and isinstance(value, dict):
                value = value.get("path")
            if isinstance(value, list | dict | bytes):
                problem = f"its {role} is not a single word, text or number."
            elif not cells[role]:
                cells[role] = _cell(value)
    cells["offset"] = cells["offset"] or ("0" if has_offsets else "")
    cells |= {role: cells[role] + unit for role in ("offset", "duration", "end") if cells[role]}
    return Row(line, **cells, problem=problem)


def _cell(value: Any) -> str:
    if isinstance(value, str):
        text = value.strip()
        return " ".join(map(str.strip, text.splitlines())) if "\n" in text or "\r" in text else text
    if value is None or value != value:  # pandas writes NaN for an empty cell, and then 3.0 for 3.
        return ""
    return str(value).removesuffix(".0")
