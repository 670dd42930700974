"""Parquet tables, with the audio embedded as Hugging Face does it, or with the names of audio files."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from dstts.audio.embedded import opened
from dstts.config.data import Source
from dstts.data.readers import columns as names
from dstts.data.readers.locator import Locator
from dstts.data.readers.records import row_of
from dstts.data.readers.rows import Part, Row


def read_parquet(path: Path, root: Path, source: Source, locator: Locator) -> Part:
    given = source.columns or {}
    with opened(path) as file:
        header: list[str] = file.schema_arrow.names
        holding = [field.name for field in file.schema_arrow if _holds_audio(file, field)]
        leaves = [file.schema.column(number).path for number in range(len(file.schema))]
    # The audio itself wins over a column of paths from the machine that made the file.
    preferred = sorted(holding, key=lambda name: not names.is_name_of("audio", name))[:1]
    given = {"audio": preferred[0], **given} if preferred else given
    columns = names.by_names(header, given)
    names.require(path, header, given, columns)
    audio = header[columns["audio"][0]]
    embedded = audio if audio in holding else None

    wanted = {place: header[place] for places in columns.values() for place in places}
    if f"{audio}.path" in leaves:
        wanted[header.index(audio)] = f"{audio}.path"
    elif embedded:
        del wanted[header.index(audio)]
    rows = _rows(path, header, list(wanted.values()), columns)
    if embedded:
        rows = _named(rows, str(path.relative_to(root)))
    return Part("parquet", path, names.describe(columns, header), rows, locator, embedded=embedded)


def _holds_audio(file: Any, field: Any) -> bool:
    if "binary" in str(field.type) and not field.type.num_fields:
        return True
    inner = {field.type.field(number).name for number in range(field.type.num_fields)}
    if "bytes" not in inner:
        return {"array", "sampling_rate"} <= inner
    (place,) = (n for n in range(len(file.schema)) if file.schema.column(n).path == f"{field.name}.bytes")
    groups = [file.metadata.row_group(number) for number in range(file.num_row_groups)]
    statistics = [(group.column(place).statistics, group.num_rows) for group in groups]
    never_filled = str(field.type.field("bytes").type) == "null"
    return not never_filled and not all(known and known.null_count == rows for known, rows in statistics)


def _rows(path: Path, header: list[str], wanted: list[str], columns: names.Columns) -> Iterator[Row]:
    unit = names.time_unit(header, columns)
    with opened(path) as file:
        records = (record for batch in file.iter_batches(4096, columns=wanted) for record in batch.to_pylist())
        for number, record in enumerate(records, start=1):
            yield row_of(number, [record.get(name) for name in header], columns, "offset" in columns, unit)


def _named(rows: Iterator[Row], shard: str) -> Iterator[Row]:
    """The name of the file that was embedded stays when a dataset is sharded anew, so it is used if it tells."""
    seen = {""}
    for row in rows:
        name = row.audio.replace("\0", "").rpartition("/")[2]
        yield row._replace(audio=f"{shard}#{row.line}" if name in seen else name)
        seen.add(name)
