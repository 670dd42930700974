"""Parquet and Arrow tables, with paths or with embedded audio."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from dstts.audio.arrow import is_arrow, mapped_table
from dstts.audio.parquet import opened
from dstts.config.data import Source
from dstts.data.readers.columns import (
    columns_by_name,
    describe_columns,
    is_name_of,
    require_columns,
    time_unit,
    with_source_column,
)
from dstts.data.readers.locator import Locator
from dstts.data.readers.records import row_of
from dstts.data.readers.rows import ListFile, Row

_ROWS_AT_ONCE = 4096


class _Table(NamedTuple):
    header: list[str]
    with_audio: list[str]  # the columns that hold the audio itself
    with_paths: list[str]  # the columns whose cells have a field `path`
    batches: Callable[[list[str]], Iterator[Any]]  # of these columns, or of fields such as `audio.path`


def is_table(name: str) -> bool:
    return is_arrow(name) or name.lower().endswith(".parquet")


def embeds_audio(path: Path) -> bool:
    return bool(_open(path).with_audio)


def read_table(path: Path, root: Path, source: Source, locator: Locator) -> ListFile:
    table = _open(path)
    header = table.header
    given: Mapping[str, str] = source.columns or {}
    # The audio itself wins over a column of paths from the machine that made the file.
    preferred = sorted(table.with_audio, key=lambda name: not is_name_of("audio", name))
    if preferred:
        given = {"audio": preferred[0], **given}
    columns = with_source_column(columns_by_name(header, given), header, given)
    require_columns(path, header, given, columns)
    audio = header[columns["audio"][0]]
    embedded = audio if audio in table.with_audio else None

    wanted = {header[place]: header[place] for places in columns.values() for place in places}
    if audio in table.with_paths:
        wanted[audio] = f"{audio}.path"
    elif embedded:
        del wanted[audio]
    records = (record for batch in table.batches(list(wanted.values())) for record in batch.to_pylist())
    unit = time_unit(header, columns)
    rows: Iterator[Row] = (
        row_of(number, [record.get(name) for name in header], columns, "offset" in columns, unit)
        for number, record in enumerate(records, start=1)
    )
    if embedded:
        rows = _named(rows, str(path.relative_to(root)))
    kind = "arrow" if is_arrow(path) else "parquet"
    return ListFile(kind, path, describe_columns(columns, header), rows, locator, embedded=embedded)


def _open(path: Path) -> _Table:
    if is_arrow(path):
        table = mapped_table(path)
        return _described(table.schema, partial(_arrow_has_bytes, table), partial(_arrow_batches, table))
    with opened(path) as file:
        return _described(file.schema_arrow, partial(_parquet_has_bytes, file), partial(_parquet_batches, path))


def _described(schema: Any, has_bytes: Callable[[str], bool], batches: Callable[[list[str]], Iterator[Any]]) -> _Table:
    with_audio = []
    with_paths = []
    for field in schema:
        inner = {field.type.field(number).name for number in range(field.type.num_fields)}
        is_binary = "binary" in str(field.type) and not inner
        if is_binary or (has_bytes(field.name) if "bytes" in inner else {"array", "sampling_rate"} <= inner):
            with_audio.append(field.name)
        if "path" in inner:
            with_paths.append(field.name)
    return _Table(schema.names, with_audio, with_paths, batches)


def _parquet_has_bytes(file: Any, column: str) -> bool:
    (place,) = (n for n in range(len(file.schema)) if file.schema.column(n).path == f"{column}.bytes")
    groups = [file.metadata.row_group(number) for number in range(file.num_row_groups)]
    statistics = [(group.column(place).statistics, group.num_rows) for group in groups]
    never_filled = str(file.schema_arrow.field(column).type.field("bytes").type) == "null"
    return not never_filled and not all(known and known.null_count == rows for known, rows in statistics)


def _parquet_batches(path: Path, columns: list[str]) -> Iterator[Any]:
    with opened(path) as file:
        yield from file.iter_batches(_ROWS_AT_ONCE, columns=columns)


def _arrow_has_bytes(table: Any, column: str) -> bool:
    return bool(table.select([column]).flatten()[f"{column}.bytes"].null_count < len(table))


def _arrow_batches(table: Any, columns: Sequence[str]) -> Iterator[Any]:
    flat = table.flatten()
    chosen = table.select([name for name in columns if name in table.column_names])
    for name in set(columns) - set(table.column_names):
        chosen = chosen.append_column(name.removesuffix(".path"), flat[name])
    yield from chosen.to_batches(_ROWS_AT_ONCE)


def _named(rows: Iterator[Row], shard: str) -> Iterator[Row]:
    """The name of the file that was embedded stays when a dataset is sharded anew, so it is used if it tells."""
    seen = {""}
    for row in rows:
        name = row.audio.replace("\0", "").rpartition("/")[2]
        yield row._replace(audio=f"{shard}#{row.line}" if name in seen else name)
        seen.add(name)
