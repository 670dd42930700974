"""Measure each clip's length, clipping and silence, and cache the results so that a second start reads no audio."""

import os
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import xxhash
from numpy.typing import NDArray

from dstts.audio.decoding import decode, mono
from dstts.data.cache import FeatureCache, Keys
from dstts.errors import UserError

VERSION = 1  # Raise it when a measure changes its meaning, or a file decodes to other samples.
# These limits are in seconds, and hold for every model.
SHORTEST_CLIP = 0.2
LONGEST_CLIP = 300

MIN_PEAK_TO_PEAK = 2e-4  # Anything fainter is only the dither of 16-bit silence.
MEASURE = np.dtype(
    [
        ("digest", "V16"),  # a hash of the samples and their rate
        ("frames", "<i8"),
        ("rate", "<u4"),
        ("clipped", "<f2"),  # the fraction of the samples that are at full scale
        ("silent", "<f2"),  # the fraction of the time that is silent
        ("pause", "<f2"),  # the longest silence, in seconds
    ]
)
Measure = tuple[bytes, int, int, float, float, float]

_FULL_SCALE = 0.99
_WINDOWS_PER_SECOND = 50
_SILENCE_BELOW_LOUDEST = 1e-4  # as power: -40 dB
_SILENCE = 1e-6  # -60 dB of full scale
SAVE_EVERY_SECONDS = 20
_MIN_CLIPS_FOR_PROGRESS = 200
_CLIPS_PER_BATCH = 256


def measure(path: str, content: bytes | None, offset: float, seconds: float | None) -> Measure:
    """Decode a clip, and return its audio hash, length, sample rate, clipping and silence. Raise if it is silent."""
    rate, frames, channels = decode(path, content, offset, seconds, LONGEST_CLIP)
    if len(channels) < SHORTEST_CLIP * rate:
        return bytes(16), frames, rate, 0, 0, 0
    audio = mono(channels)
    if np.ptp(audio) < MIN_PEAK_TO_PEAK:
        raise UserError("its audio is silent.")
    digest = xxhash.xxh3_128_digest(audio.tobytes(), seed=rate)
    clipped = np.count_nonzero(np.abs(channels) >= _FULL_SCALE) / channels.size
    return digest, frames, rate, float(clipped), *_silence(audio, rate)


def _silence(audio: NDArray[np.float32], rate: int) -> tuple[float, float]:
    """Return the fraction of the audio that is silent, and the length of its longest pause in seconds."""
    width = rate // _WINDOWS_PER_SECOND
    power = audio[: len(audio) // width * width].reshape(-1, width).var(axis=1, dtype=np.float64)
    sounding = np.flatnonzero(power > max(_SILENCE, _SILENCE_BELOW_LOUDEST * power.max()))
    longest = np.diff(sounding, prepend=-1, append=len(power)).max() - 1
    return 1 - len(sounding) / len(power), float(longest * width / rate)


class Bar(Protocol):
    def advance(self, count: int) -> None: ...


Progress = Callable[[str, int], AbstractContextManager[Bar]]  # (title, total)


def audio_key(path: str, status: os.stat_result, part: str) -> bytes:
    """Return the cache key for a part of an audio file, which changes when the file's size or timestamp does."""
    return xxhash.xxh3_128_digest(os.fsencode(f"{path}|{status.st_size}|{status.st_mtime_ns}|{part}"))


def measure_all(
    keys: Keys, measure: Callable[[int], Measure], cache: Path | None, progress: Progress | None
) -> tuple[NDArray[Any], dict[int, str]]:
    """Return every clip's measurements, from the cache where possible, and the error of each clip that has none.

    A failure is not cached, since its cause may be temporary.
    """
    measures = np.zeros(len(keys), MEASURE)
    failures = dict[int, str]()
    as_bytes = measures.view(np.uint8).reshape(len(keys), MEASURE.itemsize)
    store = FeatureCache.under(cache, "audio", f"{VERSION} {MEASURE}") if cache else None
    if store:
        store.repair_and_warn()
        store.read_into(as_bytes, keys)
    missing = np.flatnonzero(measures["rate"] == 0)
    unsaved: list[int] = []

    def save() -> None:
        clips = unsaved.copy()
        unsaved.clear()
        if store and clips:
            store.add(keys[clips], list(as_bytes[clips]))

    saved_at = time.monotonic()
    is_long = len(missing) >= _MIN_CLIPS_FOR_PROGRESS
    try:
        with progress("reading audio", len(missing)) if progress and is_long else nullcontext() as bar:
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
    """Measure clips in a thread pool, and yield each clip's index with its measurements or its error message."""

    def attempt(clip: int) -> tuple[int, Measure | str]:
        try:
            return clip, measure(clip)
        except UserError as error:
            return clip, str(error)

    with ThreadPoolExecutor(min(16, os.cpu_count() or 1)) as pool:
        for start in range(0, len(clips), _CLIPS_PER_BATCH):
            yield from pool.map(attempt, clips[start : start + _CLIPS_PER_BATCH].tolist())
