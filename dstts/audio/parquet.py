"""Audio inside Parquet files.

Parquet can only be read a whole row group at a time, which shuffled training cannot afford. So whichever process first
needs a group unpacks it into the cache, as a table of offsets followed by the clips.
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
from dstts.audio.arrow import is_arrow, mapped_table
from dstts.errors import UserError, first_line

FOLDER = "parquet-v1"
_OFFSET = struct.Struct("<Q")
_unpacking = threading.Lock()


@dataclass(frozen=True, slots=True)
class Embedded:
    column: str
    row: int
    cache: Path | None

    def read(self, path: str) -> bytes:
        if is_arrow(path):
            return _encoded(mapped_table(path)[self.column][self.row].as_py())
        with files.reading(path):
            status = os.stat(path)  # noqa: PTH116
        version = f"{status.st_size}|{status.st_mtime_ns}"
        starts = _group_starts(path, version)
        group = bisect_right(starts, self.row) - 1
        place = self.row - starts[group]
        if self.cache is None:
            with _unpacking:
                return _recent_group(path, version, self.column, group)[place]
        name = xxhash.xxh3_128_hexdigest(os.fsencode(f"{path}|{version}|{self.column}|{group}"))
        unpacked = self.cache / FOLDER / f"{name}.bin"
        with _unpacking:
            if not unpacked.exists():
                _unpack(_group(path, self.column, group), unpacked)
        return _piece(unpacked, place)


@contextmanager
def opened(path: Path | str) -> Iterator[Any]:
    import pyarrow
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            yield file
    except (OSError, pyarrow.ArrowException) as error:
        raise UserError(f"cannot read {path} as Parquet: {first_line(error)} Copy or download it again.") from error


@lru_cache(maxsize=4096)
def _group_starts(path: str, version: str) -> list[int]:
    with opened(path) as file:
        return [0, *accumulate(file.metadata.row_group(group).num_rows for group in range(file.num_row_groups))]


@lru_cache(maxsize=2)
def _recent_group(path: str, version: str, column: str, group: int) -> list[bytes]:
    return _group(path, column, group)


def _group(path: str, column: str, group: int) -> list[bytes]:
    with opened(path) as file:
        batches = file.iter_batches(16, row_groups=[group], columns=[column], use_threads=False)
        return [_encoded(cell) for batch in batches for cell in batch.column(0).to_pylist()]


def _encoded(cell: Any) -> bytes:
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


def _piece(unpacked: Path, place: int) -> bytes:
    with files.reading(unpacked), unpacked.open("rb") as file:
        file.seek(_OFFSET.size * place)
        bounds = file.read(2 * _OFFSET.size)
        start, end = (int.from_bytes(half, "little") for half in (bounds[: _OFFSET.size], bounds[_OFFSET.size :]))
        if not 0 < start <= end <= unpacked.stat().st_size:
            raise UserError(f"the cache file {unpacked} is damaged. Delete it, and it will be made again.")
        file.seek(start)
        return file.read(end - start)
