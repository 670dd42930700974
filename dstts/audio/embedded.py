"""Read audio that is embedded in Parquet and Arrow tables.

Parquet can only be read a whole row group at a time, which is too slow for shuffled training. So the first process that
needs a row group unpacks it into the cache, as a table of offsets followed by the clips.
"""

import io
import os
import struct
import threading
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate
from pathlib import Path
from typing import Any

import soundfile
import xxhash

from dstts import files
from dstts.errors import UserError, first_line

_CACHE_FOLDER = "parquet-v1"
_OFFSET = struct.Struct("<Q")
_unpacking = threading.Lock()


@dataclass(frozen=True, slots=True)
class Embedded:
    """Locate the cell of a Parquet or Arrow table that holds a clip's audio."""

    column: str
    row: int
    cache: Path | None

    def read(self, path: str) -> bytes:
        """Return the bytes of the audio file that is embedded in this cell of the table at `path`."""
        if is_arrow(path):
            return _encoded(mapped_table(path)[self.column][self.row].as_py())
        version = _version(path)
        starts = _group_starts(path, version)
        group = bisect_right(starts, self.row) - 1
        row = self.row - starts[group]
        if self.cache is None:
            with _unpacking:
                return _recent_group(path, version, self.column, group)[row]
        name = xxhash.xxh3_128_hexdigest(os.fsencode(f"{path}|{version}|{self.column}|{group}"))
        unpacked = self.cache / _CACHE_FOLDER / f"{name}.bin"
        with _unpacking:
            if not unpacked.exists():
                _unpack(_group(path, version, self.column, group), unpacked)
        return _read_unpacked(unpacked, row)


@contextmanager
def opened(path: Path | str) -> Iterator[Any]:
    """Open a Parquet file, and turn pyarrow's errors into a `UserError`."""
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            yield file
    except (OSError, pyarrow.ArrowException) as error:
        raise UserError(f"cannot read {path} as Parquet: {first_line(error)} Copy or download it again.") from error


def is_arrow(path: Path | str) -> bool:
    return str(path).lower().endswith(".arrow")


def mapped_table(path: Path | str) -> Any:
    """Return an Arrow file, as `datasets` saves them, as a memory-mapped `pyarrow.Table` without reading its data."""
    return _map_arrow(str(path), _version(path))


def _version(path: Path | str) -> str:
    """Return a file's size and modification time as a string, which goes into cache keys to detect changed files."""
    with files.reading(path):
        status = os.stat(path)  # noqa: PTH116
    return f"{status.st_size}|{status.st_mtime_ns}"


@lru_cache(maxsize=256)
def _map_arrow(path: str, version: str) -> Any:
    import pyarrow.ipc

    try:
        with pyarrow.memory_map(path) as file:  # The table keeps the mapping alive.
            open_reader = pyarrow.ipc.open_file if file.read_at(6, 0) == b"ARROW1" else pyarrow.ipc.open_stream
            return open_reader(file).read_all()
    except (OSError, pyarrow.ArrowException) as error:
        raise UserError(f"cannot read {path} as Arrow: {first_line(error)}. Copy or save it again.") from error


@lru_cache(maxsize=4096)
def _group_starts(path: str, version: str) -> list[int]:
    with opened(path) as file:
        return [0, *accumulate(file.metadata.row_group(group).num_rows for group in range(file.num_row_groups))]


def _group(path: str, version: str, column: str, group: int) -> list[bytes]:
    """Return the audio of each row in a Parquet row group. `version` only serves as a cache key."""
    with opened(path) as file:
        batches = file.iter_batches(16, row_groups=[group], columns=[column], use_threads=False)
        return [_encoded(cell) for batch in batches for cell in batch.column(0).to_pylist()]


_recent_group = lru_cache(maxsize=2)(_group)


def _encoded(cell: Any) -> bytes:
    """Return a table cell's audio as the bytes of an audio file, encoding a raw array of samples as WAV."""
    if not isinstance(cell, dict):
        return cell or b""
    if cell.get("array") and cell.get("sampling_rate"):
        wave = io.BytesIO()
        soundfile.write(wave, cell["array"], int(cell["sampling_rate"]), "FLOAT", format="WAV")
        return wave.getvalue()
    return cell.get("bytes") or b""


def _unpack(clips: list[bytes], target: Path) -> None:
    with files.drafting(target) as draft, draft.open("wb") as file:
        file.writelines(map(_OFFSET.pack, accumulate(map(len, clips), initial=_OFFSET.size * (len(clips) + 1))))
        file.writelines(clips)


def _read_unpacked(unpacked: Path, row: int) -> bytes:
    with files.reading(unpacked), unpacked.open("rb") as file:
        file.seek(_OFFSET.size * row)
        start = int.from_bytes(file.read(_OFFSET.size), "little")
        end = int.from_bytes(file.read(_OFFSET.size), "little")
        if not 0 < start <= end <= unpacked.stat().st_size:
            raise UserError(f"the cache file {unpacked} is damaged. Delete it, and it will be made again.")
        file.seek(start)
        return file.read(end - start)
