"""All that is learnt from one reading of a clip's samples."""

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
from dstts.audio.decoding import decode, mono
from dstts.errors import UserError

SHORTEST_CLIP, LONGEST_CLIP = 0.2, 300  # in seconds, whatever the model

FAINTEST_SWING = 2e-4  # from the lowest sample to the highest. Less is the dither of 16-bit silence.
# Stored in the index: raise its version when these change in form or meaning.
MEASURE = np.dtype(
    [
        ("digest", "V16"),  # of the samples and their rate
        ("frames", "<i8"),
        ("rate", "<u4"),
        ("clipped", "<f2"),  # the share of the samples that are at full scale
        ("silent", "<f2"),  # the share of the time
        ("pause", "<f2"),  # the longest silence, in seconds
    ]
)
Measure = tuple[bytes, int, int, float, float, float]

_FULL_SCALE = 0.99
_WINDOWS_PER_SECOND = 50
_SILENCE_BELOW_LOUDEST = 1e-4  # as power: -40 dB
_SILENCE = 1e-6  # -60 dB of full scale
FOLDER = "audio-v2"
MOST_SMALL_FILES = 32  # Then they are merged.
SAVE_EVERY_SECONDS = 20
FEWEST_FOR_A_BAR = 200
_ENTRY = np.dtype([("key", "<u8"), ("measure", MEASURE)])
_SMALL_FILE = 1 << 18
_CLIPS_AT_ONCE = 256


def measure(path: str, content: bytes | None, offset: float, seconds: float | None) -> Measure:
    rate, frames, channels = decode(path, content, offset, seconds, LONGEST_CLIP)
    if len(channels) < SHORTEST_CLIP * rate:
        return bytes(16), frames, rate, 0, 0, 0
    audio = channels[:, 0] if channels.shape[1] == 1 else mono(channels)
    if np.ptp(audio) < FAINTEST_SWING:
        raise UserError("its audio is silent.")
    digest = xxhash.xxh3_128_digest(audio.tobytes(), seed=rate)
    clipped = np.count_nonzero(np.abs(channels) >= _FULL_SCALE) / channels.size
    return digest, frames, rate, float(clipped), *_silence(audio, rate)


def _silence(mono: NDArray[np.float32], rate: int) -> tuple[float, float]:
    width = rate // _WINDOWS_PER_SECOND
    power = mono[: len(mono) // width * width].reshape(-1, width).var(axis=1, dtype=np.float64)
    sounding = np.flatnonzero(power > max(_SILENCE, _SILENCE_BELOW_LOUDEST * power.max()))
    longest = np.diff(sounding, prepend=-1, append=len(power)).max() - 1
    return 1 - len(sounding) / len(power), float(longest * width / rate)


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
