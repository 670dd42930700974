"""Read JSON transcript files, which hold either one object on each line, as NeMo's manifests do, or an array."""

import json
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import islice
from typing import Any

from dstts.config.data import ROLES, Source
from dstts.data.readers.columns import (
    Columns,
    columns_by_name,
    describe_columns,
    format_of,
    plain_name,
    require_columns,
    with_explicit_times,
    with_source_column,
)
from dstts.data.readers.locator import Locator
from dstts.data.readers.rows import LONGEST_LINE, SAMPLE_LINES, TOO_LONG, Line, ListFile, Row, TextFile
from dstts.errors import UserError

_NO_OBJECT = "it is not a JSON object."
_FORMAT_HINT = 'Write an object on each line, such as {"audio_filepath": "wavs/0001.wav", "text": "The text."}.'
_BETWEEN_OBJECTS = re.compile(r"(?:[][,\s\ufeff\x1a]|```.*)*+")
Records = Iterator[tuple[int, dict[str, Any] | str]]  # each line's number, with its object or an error message


def row_of(line: int, values: Sequence[Any], columns: Columns) -> Row:
    """Convert the values of one JSON object or table record to a `Row`, using `columns` to find each field."""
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
                cells[role] = _cell_text(value)
    return Row(line, **cells, problem=problem)


def _cell_text(value: Any) -> str:
    if isinstance(value, str):
        text = value.strip()
        return " ".join(map(str.strip, text.splitlines())) if "\n" in text or "\r" in text else text
    if value is None or value != value:  # pandas writes NaN for an empty cell, and then 3.0 for 3.
        return ""
    return str(value).removesuffix(".0")


def is_json(file: TextFile, sample: list[Line]) -> bool:
    starts = [text.lstrip(" \t[")[:2] for _, text in sample]
    return file.path.suffix.lower() in (".json", ".jsonl") or 2 * starts.count('{"') > len(starts)


def read_json_lines(file: TextFile, sample: list[Line], source: Source, locator: Locator) -> ListFile:
    given = dict(source.columns or {})
    first_line = sample[0][1].strip()
    records = _objects_in_array if first_line.startswith("[") or first_line == "{" else _objects_by_line
    parsed = list(islice(records(file), SAMPLE_LINES))
    keys = list(dict.fromkeys(key for _, record in parsed if isinstance(record, dict) for key in record))
    if parsed and not keys:
        raise UserError(f"{file.path}, line {parsed[0][0]}: {parsed[0][1]} {_FORMAT_HINT}")
    keys = list({plain_name(key): key for key in reversed(keys)}.values())[::-1]
    if "audio" not in given and "audio" not in columns_by_name(keys, given):
        first = next((record for _, record in parsed if isinstance(record, dict)), {})
        found = [key for key, cell in first.items() if isinstance(cell, str) and locator.has(cell)]
        given |= {"audio": found[0]} if found else {}
    columns = columns_by_name(keys, given)
    extended = with_source_column(columns, keys, given)
    if extended != columns:
        columns = extended
        given["speaker"] = keys[columns["speaker"][0]]
    if parsed:
        require_columns(file.path, keys, given, columns)
    by_name = {role: keys[columns[role][0]] if column and parsed else "" for role, column in given.items()}
    rows = with_explicit_times(_json_rows(records(file), by_name), keys, columns)
    kind = "audiofolder" if format_of(keys) == "audiofolder" else "nemo"
    return ListFile(kind, file.path, describe_columns(columns, keys), rows, locator, file.notes)


def _json_rows(records: Records, given: dict[str, str]) -> Iterator[Row]:
    columns_of = lru_cache(maxsize=256)(lambda keys: columns_by_name(keys, given))
    for number, record in records:
        if isinstance(record, dict):
            yield row_of(number, list(record.values()), columns_of(tuple(record)))
        else:
            yield Row(number, "", problem=record)


def _objects_by_line(file: TextFile) -> Records:
    return ((number, _parse_line(text)) for number, text in file)


def _objects_in_array(file: TextFile) -> Records:
    """Yield the JSON objects of a file in which they span or share lines, each with its line number.

    A syntax error ends the reading, since it cannot be known where the next object begins.
    """
    decoder = json.JSONDecoder()
    text = file.whole()
    position = 0
    line = 1
    counted = 0
    while (position := _BETWEEN_OBJECTS.match(text, position).end()) < len(text):  # type: ignore[union-attr]
        line += text.count("\n", counted, position)
        counted = position
        try:
            record, position = decoder.raw_decode(text, position)
        except (RecursionError, ValueError) as error:
            raise UserError(
                f"{file.path}, line {line}: what begins here is not a valid JSON object. {_FORMAT_HINT}"
            ) from error
        yield line, record if isinstance(record, dict) else _NO_OBJECT


def _parse_line(text: str) -> dict[str, Any] | str:
    """Return the JSON object on a line, or an error message if the line does not hold one."""
    if len(text) > LONGEST_LINE:
        return TOO_LONG
    try:
        record = json.loads(text.strip().removesuffix(","))
    except json.JSONDecodeError as error:
        hint = " Write / or \\\\ in paths." if "escape" in error.msg else ""
        return f"it is not valid JSON ({error.msg}: character {error.colno}).{hint}"
    except (RecursionError, ValueError):
        return "it is nested too deeply, or holds an endless number."
    return record if isinstance(record, dict) else _NO_OBJECT
