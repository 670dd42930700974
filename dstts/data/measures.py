"""All that is learnt from one reading of a clip's samples."""

import numpy as np
import xxhash
from numpy.typing import NDArray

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
