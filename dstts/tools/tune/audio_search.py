"""Recognise audio: an identical copy by a hash of its samples, and an edited copy by cross-correlation."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import xxhash
from numpy.typing import NDArray

from dstts.audio.decoding import streaming
from dstts.audio.files import AudioFile

Signal = NDArray[np.float32]

_RATE = 2000  # This keeps the pitch and first formant, which tell two readings of a sentence apart.
_BLOCK_SECONDS = 600
_COMPARED_SECONDS = 60
_LONG_SAMPLES = 300 * _RATE
_NEARBY_SAMPLES = _RATE // 4
_MIN_CORRELATION = 0.7


def hash_sound(audio: AudioFile) -> tuple[str, float]:
    """Return a hash of a recording's decoded samples, and its duration in seconds.

    Metadata tags, the file's name and the choice of lossless format do not affect the hash.
    """
    frames = 0
    with streaming(str(audio.file), audio.embedded_bytes()) as stream:
        digest = xxhash.xxh3_128(str(stream.rate).encode())
        for block in stream.blocks:
            digest.update(block.tobytes())
            frames += len(block)
    return digest.hexdigest(), frames / stream.rate


def low_band(audio: AudioFile) -> Signal:
    """Read audio block by block at the low sample rate that `locate` uses, and apply a high-pass filter."""
    blocks = [np.zeros(0, np.float32)]
    size = _BLOCK_SECONDS * audio.rate
    for start in range(0, audio.frames, size):
        block = replace(audio, offset=audio.offset + start / audio.rate, frames=min(size, audio.frames - start))
        blocks.append(block.read(_RATE).numpy())
    return np.diff(np.concatenate(blocks), prepend=np.float32(0))  # This removes rumble and any DC offset.


def locate(clips: Sequence[tuple[Signal, float]], recording: Signal) -> list[float | None]:
    """Return each clip's start time in a recording, or None for a clip that is not in it.

    Each clip comes with its former start time, where the search begins. A clip is still found after trimming, a change
    of level, denoising or lossy encoding.
    """
    starts: list[float | None] = [None] * len(clips)
    misses = 0
    shift = 0.0
    order = list(range(len(clips)))
    if len(recording) >= _LONG_SAMPLES:  # A second pass in reverse finds the clips that the first one skipped.
        order += order[::-1]
    for index in order:
        clip, former = clips[index]
        start = starts[index]
        if start is None:
            expected = round((former + shift) * _RATE)
            found = _best_match(clip, recording, expected - _NEARBY_SAMPLES, expected + _NEARBY_SAMPLES)
            # Searching a whole long recording is slow, so it is tried less often the more it fails.
            if found is None and (len(recording) < _LONG_SAMPLES or math.isqrt(misses) ** 2 == misses):
                margin = len(clip) // 2  # Trimming may have removed either end of the clip.
                found = _best_match(clip, recording, -margin, max(0, len(recording) - margin))
            if found is None:
                misses += 1
                continue
            start = starts[index] = found / _RATE
        misses = 0
        shift = start - former
    return starts


def have_same_start(one: AudioFile, other: AudioFile) -> bool:
    """Tell whether two audio files begin with the same recorded sound, going by their cross-correlation."""
    first, second = (
        low_band(replace(each, frames=min(each.frames, _COMPARED_SECONDS * each.rate))) for each in (one, other)
    )
    return _best_match(first, second, -_NEARBY_SAMPLES, _NEARBY_SAMPLES) is not None


def _best_match(clip: Signal, recording: Signal, first: int, last: int) -> int | None:
    """Return the offset at which a clip correlates best with a recording, or None if the correlation is low.

    The offsets from `first` to `last` are tried. They count samples, and may lie outside the recording.
    """
    inside = recording[max(0, first) : max(0, last + len(clip))]
    if not (inside.any() and clip.any()):
        return None
    window = np.zeros(last - first + len(clip))
    window[max(0, -first) :][: len(inside)] = inside
    size = 1 << len(window).bit_length()
    products = np.fft.irfft(np.fft.rfft(window, size) * np.fft.rfft(clip, size).conj())[: last - first + 1]
    running = np.concatenate([[0], np.cumsum(np.square(window))])
    energies = (running[len(clip) :] - running[: -len(clip)]).clip(min=running[-1] * 1e-9)
    scores = np.abs(products) / np.sqrt(energies) / np.linalg.norm(clip)
    best = int(scores.argmax())
    return first + best if scores[best] >= _MIN_CORRELATION else None
