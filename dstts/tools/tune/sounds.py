"""Recognising a recording by its sound: exactly by a hash of its samples, or after an edit by cross-correlation."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import xxhash
from numpy.typing import NDArray

from dstts.audio.decoding import streaming
from dstts.audio.files import AudioFile

Signal = NDArray[np.float32]

_RATE = 2000  # This keeps the pitch and the first formant, which tell two takes of one sentence apart.
_BLOCK_SECONDS = 600
_COMPARED = 60  # seconds
_LONG = 300 * _RATE
_NEARBY = _RATE // 4
_SAME_TAKE = 0.7  # the least normalised cross-correlation


class Sound(NamedTuple):
    digest: str
    seconds: float


def hash_sound(audio: AudioFile) -> Sound:
    """Hash a whole recording's samples, which tags, names and lossless containers do not affect."""
    path = str(audio.file)
    content = audio.embedded.read(path) if audio.embedded else None
    frames = 0
    with streaming(path, content) as stream:
        digest = xxhash.xxh3_128(str(stream.rate).encode())
        for block in stream.blocks:
            digest.update(block.tobytes())
            frames += len(block)
    return Sound(digest.hexdigest(), frames / stream.rate)


def low_band(audio: AudioFile) -> Signal:
    """Read audio at the low sample rate that `locate` works with, a block at a time."""
    blocks = [np.zeros(0, np.float32)]
    size = _BLOCK_SECONDS * audio.rate
    for start in range(0, audio.frames, size):
        block = replace(audio, offset=audio.offset + start / audio.rate, frames=min(size, audio.frames - start))
        blocks.append(block.read(_RATE).numpy())
    return np.diff(np.concatenate(blocks), prepend=np.float32(0))  # This removes rumble, and any offset.


def locate(clips: Sequence[tuple[Signal, float]], recording: Signal) -> list[float | None]:
    """Find where each clip starts in a recording, given where it used to. None means that it is not there.

    A clip is still found after trimming, a change of level, denoising or lossy encoding.
    """
    starts: list[float | None] = [None] * len(clips)
    misses = 0
    shift = 0.0
    order = list(range(len(clips)))
    if len(recording) >= _LONG:  # The way back finds the clips that were skipped before one that was found.
        order += order[::-1]
    for index in order:
        clip, former = clips[index]
        start = starts[index]
        if start is None:
            expected = round((former + shift) * _RATE)
            found = _best_match(clip, recording, expected - _NEARBY, expected + _NEARBY)
            # A search through all of a long recording is slow, so it is made ever more rarely while it fails.
            if found is None and (len(recording) < _LONG or math.isqrt(misses) ** 2 == misses):
                margin = len(clip) // 2  # Trimming may have taken off its ends.
                found = _best_match(clip, recording, -margin, max(0, len(recording) - margin))
            if found is None:
                misses += 1
                continue
            start = starts[index] = found / _RATE
        misses = 0
        shift = start - former
    return starts


def have_same_start(one: AudioFile, other: AudioFile) -> bool:
    """Tell whether two pieces of audio begin with the same take."""
    first, second = (low_band(replace(each, frames=min(each.frames, _COMPARED * each.rate))) for each in (one, other))
    return _best_match(first, second, -_NEARBY, _NEARBY) is not None


def _best_match(clip: Signal, recording: Signal, first: int, last: int) -> int | None:
    """Return the best start between two samples, which may lie outside the recording, if the clip matches there."""
    inside = recording[max(0, first) : max(0, last + len(clip))]
    if not (inside.any() and clip.any()):
        return None
    stretch = np.zeros(last - first + len(clip))
    stretch[max(0, -first) :][: len(inside)] = inside
    size = 1 << len(stretch).bit_length()
    products = np.fft.irfft(np.fft.rfft(stretch, size) * np.fft.rfft(clip, size).conj())[: last - first + 1]
    running = np.concatenate([[0], np.cumsum(np.square(stretch))])
    energies = (running[len(clip) :] - running[: -len(clip)]).clip(min=running[-1] * 1e-9)
    scores = np.abs(products) / np.sqrt(energies) / np.linalg.norm(clip)
    best = int(scores.argmax())
    return first + best if scores[best] >= _SAME_TAKE else None
