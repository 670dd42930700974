"""Read Parquet and Arrow tables, whose rows either name audio files or embed the audio itself."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from dstts.audio.embedded import is_arrow, mapped_table, opened
from dstts.config.data import Source
from dstts.data.readers.columns import (
    columns_by_name,
    describe_columns,
    is_name_of,
    require_columns,
    with_explicit_times,
    with_source_column,
)
from dstts.data.readers.locator import Locator
from dstts.data.readers.records import row_of
from dstts.data.readers.rows import ListFile, Row

_ROWS_PER_BATCH = 4096


def is_table(name: str) -> bool:
    return is_arrow(name) or name.lower().endswith(".parquet")


def embeds_audio(path: Path) -> bool:
    return bool(_inspect(path)[1])


def read_table(path: Path, root: Path, source: Source, locator: Locator) -> ListFile:
    """Read the rows of a Parquet or Arrow table, without loading any audio that is embedded in it."""
    schema, audio_columns = _inspect(path)
    header = schema.names
    given: Mapping[str, str] = source.columns or {}
    if audio_columns:  # Embedded audio is preferred to paths, which refer to the machine that made the file.
        given = {"audio": min(audio_columns, key=lambda name: not is_name_of("audio", name)), **given}
    columns = with_source_column(columns_by_name(header, given), header, given)
    require_columns(path, header, given, columns)
    audio = header[columns["audio"][0]]
    embedded = audio if audio in audio_columns else None

    wanted = {header[place]: header[place] for places in columns.values() for place in places}
    if "path" in _subfields(schema.field(columns["audio"][0])):
        wanted[audio] = f"{audio}.path"
    elif embedded:
        del wanted[audio]
    records = (record for batch in _batches(path, list(wanted.values())) for record in batch.to_pylist())
    values = ([record.get(name) for name in header] for record in records)
    rows = with_explicit_times((row_of(n, cells, columns) for n, cells in enumerate(values, start=1)), header, columns)
    if embedded:
        rows = _with_clip_names(rows, str(path.relative_to(root)))
    kind = "arrow" if is_arrow(path) else "parquet"
    return ListFile(kind, path, describe_columns(columns, header), rows, locator, embedded=embedded)


def _inspect(path: Path) -> tuple[Any, list[str]]:
    """Return a table's Arrow schema and the names of its columns that contain embedded audio."""
    if is_arrow(path):
        schema = mapped_table(path).schema
    else:
        with opened(path) as file:
            schema = file.schema_arrow
    return schema, [field.name for field in schema if _holds_audio(path, field)]


def _subfields(field: Any) -> set[str]:
    return {field.type.field(number).name for number in range(field.type.num_fields)}


def _holds_audio(path: Path, field: Any) -> bool:
    """Tell whether a table's column embeds audio, as plain bytes or in one of the structs that `datasets` writes."""
    subfields = _subfields(field)
    if not subfields:
        return "binary" in str(field.type)
    if "bytes" not in subfields:
        return {"array", "sampling_rate"} <= subfields
    if is_arrow(path):
        table = mapped_table(path).select([field.name]).flatten()
        return bool(table[f"{field.name}.bytes"].null_count < len(table))
    with opened(path) as file:
        return _parquet_has_bytes(file, field.name)


def _parquet_has_bytes(file: Any, column: str) -> bool:
    """Tell from a Parquet file's statistics whether any cell of an audio column has embedded bytes."""
    (place,) = (n for n in range(len(file.schema)) if file.schema.column(n).path == f"{column}.bytes")
    groups = [file.metadata.row_group(number) for number in range(file.num_row_groups)]
    statistics = [(group.column(place).statistics, group.num_rows) for group in groups]
    never_filled = str(file.schema_arrow.field(column).type.field("bytes").type) == "null"
    return not never_filled and not all(known and known.null_count == rows for known, rows in statistics)


def _batches(path: Path, columns: list[str]) -> Iterator[Any]:
    """Yield record batches of the given columns of a table, which may include a struct's field as `audio.path`."""
    if is_arrow(path):
        table = mapped_table(path)
        chosen = table.select([name for name in columns if name in table.column_names])
        for name in set(columns) - set(table.column_names):
            chosen = chosen.append_column(name.removesuffix(".path"), table.flatten()[name])
        yield from chosen.to_batches(_ROWS_PER_BATCH)
    else:
        with opened(path) as file:
            yield from file.iter_batches(_ROWS_PER_BATCH, columns=columns)


def _with_clip_names(rows: Iterator[Row], shard: str) -> Iterator[Row]:
    """Name each embedded clip after its original file, or after its shard and row if that name is missing or taken.

    The original name is preferred because it stays the same when a dataset is sharded again.
    """
    seen = {""}
    for row in rows:
        name = row.audio.replace("\0", "").rpartition("/")[2]
        yield row._replace(audio=f"{shard}#{row.line}" if name in seen else name)
        seen.add(name)
