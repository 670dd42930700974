"""The measures of clips that have been read before, so that a second start opens no audio file.

A file is named by its checksum and never changes, so an interrupted reading keeps its progress and runs can share it.
"""

import os
import time
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import xxhash
from numpy.typing import NDArray

from dstts import files
from dstts.data.measures import MEASURE, Measure
from dstts.errors import UserError

FOLDER = "audio-v2"
MOST_SMALL_FILES = 32  # Then they are merged.
SAVE_EVERY_SECONDS = 20
FEWEST_FOR_A_BAR = 200
_ENTRY = np.dtype([("key", "<u8"), ("measure", MEASURE)])
_SMALL_FILE = 1 << 18
_CLIPS_AT_ONCE = 256


class Bar(Protocol):
    def advance(self, count: int) -> None: ...


Progress = Callable[[str, int], AbstractContextManager[Bar]]  # (title, total)


def key_of(path: str, status: os.stat_result, part: str) -> int:
    return xxhash.xxh3_64_intdigest(os.fsencode(f"{path}|{status.st_size}|{status.st_mtime_ns}|{part}"))


def measure_all(
    keys: NDArray[np.uint64], measure: Callable[[int], Measure], cache: Path | None, progress: Progress | None
) -> tuple[NDArray[Any], dict[int, str]]:
    """Each clip's measure, and why some have none. A failure is not stored, since its cause may pass."""
    folder = cache / FOLDER if cache else None
    measures = _look_up(keys, folder) if folder else np.zeros(len(keys), MEASURE)
    missing = np.flatnonzero(measures["rate"] == 0)
    failures: dict[int, str] = {}
    unsaved: list[int] = []

    def save() -> None:
        entries = np.empty(len(unsaved), _ENTRY)
        entries["key"], entries["measure"] = keys[unsaved], measures[unsaved]
        unsaved.clear()
        if folder and len(entries):
            _write(entries, folder)

    saved_at = time.monotonic()
    shown = progress("reading audio", len(missing)) if progress and len(missing) >= FEWEST_FOR_A_BAR else nullcontext()
    try:
        with shown as bar:
            for clip, outcome in _in_threads(measure, missing):
                if isinstance(outcome, str):
                    failures[clip] = outcome
                else:
                    measures[clip] = outcome
                    unsaved.append(clip)
                if bar:
                    bar.advance(1)
                if time.monotonic() - saved_at > SAVE_EVERY_SECONDS:
                    save()
                    saved_at = time.monotonic()
    finally:
        save()
    return measures, failures


def _in_threads(measure: Callable[[int], Measure], clips: NDArray[np.intp]) -> Iterator[tuple[int, Measure | str]]:
    def attempt(clip: int) -> tuple[int, Measure | str]:
        try:
            return clip, measure(clip)
        except UserError as error:
            return clip, str(error)

    with ThreadPoolExecutor(min(16, os.cpu_count() or 1)) as pool:
        for start in range(0, len(clips), _CLIPS_AT_ONCE):
            yield from pool.map(attempt, clips[start : start + _CLIPS_AT_ONCE].tolist())


def _look_up(keys: NDArray[np.uint64], folder: Path) -> NDArray[Any]:
    measures, paths = np.zeros(len(keys), MEASURE), sorted(folder.glob("*.bin"))
    small = [path for path in paths if _size(path) < _SMALL_FILE]
    if len(small) > MOST_SMALL_FILES:
        merged = _write(np.concatenate([_load(path) for path in small]), folder)
        with files.writing(folder):
            for path in set(small) - {merged}:
                files.remove(path)
        paths = [*set(paths) - set(small), merged]
    order = np.argsort(keys)
    wanted = keys[order]
    for entries in map(_load, paths):
        # A key is wanted several times if several rows name one file.
        first, last = wanted.searchsorted(entries["key"]), wanted.searchsorted(entries["key"], "right")
        while len(found := np.flatnonzero(first < last)):
            entries, first, last = entries[found], first[found], last[found]
            measures[order[first]] = entries["measure"]
            first += 1
    return measures


def _size(path: Path) -> int:
    try:
        return path.stat().st_size
    except FileNotFoundError:
        return 0


def _load(path: Path) -> NDArray[Any]:
    with files.reading(path):
        try:
            content = path.read_bytes()
        except FileNotFoundError:  # Another run has merged it. At worst its clips are read again.
            return np.zeros(0, _ENTRY)
    if xxhash.xxh3_128_hexdigest(content) == path.stem:
        return np.frombuffer(content, _ENTRY)
    warnings.warn(f"the cache file {path} is damaged, and is made again.", stacklevel=2)
    with files.writing(path):
        files.remove(path)
    return np.zeros(0, _ENTRY)


def _write(entries: NDArray[Any], folder: Path) -> Path:
    content = entries.tobytes()
    path = folder / f"{xxhash.xxh3_128_hexdigest(content)}.bin"
    files.write_bytes(path, content)
    return path
