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

FOLDER = "audio-v1"
MOST_FILES = 32
SAVE_EVERY_SECONDS = 20
FEWEST_FOR_A_BAR = 200
_ENTRY = np.dtype([("key", "<u8"), ("measure", MEASURE)])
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
    measures, entries = np.zeros(len(keys), MEASURE), _load(folder)
    if len(entries):
        known, first = np.unique(entries["key"], return_index=True)
        places = np.searchsorted(known, keys).clip(max=len(known) - 1)
        found = known[places] == keys
        measures[found] = entries["measure"][first[places[found]]]
    return measures


def _load(folder: Path) -> NDArray[Any]:
    content, paths = bytearray(), sorted(folder.glob("*.bin"))
    for path in paths:
        with files.reading(path):
            try:
                piece = path.read_bytes()
            except FileNotFoundError:  # Another run has merged it. At worst its clips are read again.
                continue
        if xxhash.xxh3_128_hexdigest(piece) == path.stem:
            content += piece
        else:
            warnings.warn(f"the cache file {path} is damaged, and is made again.", stacklevel=2)
            with files.writing(path):
                files.remove(path)
    entries = np.frombuffer(content, _ENTRY)
    if len(paths) > MOST_FILES:
        merged = _write(entries, folder)
        with files.writing(folder):
            for path in set(paths) - {merged}:
                files.remove(path)
    return entries


def _write(entries: NDArray[Any], folder: Path) -> Path:
    content = entries.tobytes()
    path = folder / f"{xxhash.xxh3_128_hexdigest(content)}.bin"
    files.write_bytes(path, content)
    return path
