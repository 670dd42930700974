"""All that is learnt from one reading of a clip's samples. It is cached, so that a second start opens no audio file."""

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
# in seconds, whatever the model
SHORTEST_CLIP = 0.2
LONGEST_CLIP = 300

FAINTEST_SWING = 2e-4  # from the lowest sample to the highest. Less is the dither of 16-bit silence.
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
SAVE_EVERY_SECONDS = 20
FEWEST_FOR_A_BAR = 200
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


def audio_key(path: str, status: os.stat_result, part: str) -> bytes:
    """Names a file, or a part of it, in the cache until the file changes."""
    return xxhash.xxh3_128_digest(os.fsencode(f"{path}|{status.st_size}|{status.st_mtime_ns}|{part}"))


def measure_all(
    keys: Keys, measure: Callable[[int], Measure], cache: Path | None, progress: Progress | None
) -> tuple[NDArray[Any], dict[int, str]]:
    """Each clip's measure, and why some have none. A failure is not stored, since its cause may pass."""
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
