"""Measure noise, reverberation and musical tones in a clip. This needs only numpy, so it runs before any model."""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

Floats = NDArray[np.float32]

BEST_SNR = 60.0  # in dB. Anything cleaner is reported as this.
_LOWEST_HZ = 70  # Below this is rumble, which is hardly heard.
_TINY = 1e-14

_FRAME, _HOP = 0.032, 0.016  # in seconds
_BAND_EDGES = (_LOWEST_HZ, 250, 500, 750, 1000, 1500, 2000, 3000, 4000, 6000, 8000)
_FLOOR_FRAMES = 5
_FLOOR_BIAS = 1.6  # The quietest stretch of a steady noise is this much below its mean power.
_DECAY_FRAMES = 6

_TONE_FRAME, _TONE_HOP = 0.128, 0.032
_HIGHEST_TONE_HZ = 4000
_NOTE_FRAMES = 7
_PROMINENCE = 8  # the power of a spectral peak over that of the bins around it


class Acoustics(NamedTuple):
    snr: float
    reverb: float | None
    tonal: float
    music: float


def measure_acoustics(audio: Floats, rate: int) -> Acoustics:
    """Measure mono audio at its own sample rate. `Profile` explains the results."""
    bands = _band_powers(audio, rate)
    floor = _noise_floor(bands)
    tonal, music = _tones(audio, rate)
    return Acoustics(_snr(bands, floor), _reverb(bands, floor), tonal, music)


def _spectrogram(audio: Floats, rate: int, frame: float, hop: float) -> Floats:
    """Return the power by frame and bin. The bins are 1 / `frame` Hz apart, whatever the sample rate."""
    width = round(frame * rate)
    audio = np.pad(audio - audio.mean(), (0, max(0, width - len(audio))))
    frames = sliding_window_view(audio, width)[:: round(hop * rate)]
    spectrum = np.fft.rfft(frames * np.hanning(width).astype(np.float32))[:, : round(_BAND_EDGES[-1] * frame)]
    return (np.abs(spectrum / width) ** 2).astype(np.float32)


def _band_powers(audio: Floats, rate: int) -> Floats:
    power = _spectrogram(audio, rate, _FRAME, _HOP)
    starts = [start for edge in _BAND_EDGES[:-1] if (start := int(np.ceil(edge * _FRAME))) < power.shape[1]]
    return np.add.reduceat(power, starts, axis=1) + _TINY


def _noise_floor(bands: Floats) -> Floats:
    """Estimate each band's noise power by minimum statistics: speech leaves every band empty now and then."""
    smooth = sliding_window_view(bands, min(_FLOOR_FRAMES, len(bands)), axis=0).mean(axis=2)
    return np.percentile(smooth, 2, axis=0) * _FLOOR_BIAS


def _snr(bands: Floats, floor: Floats) -> float:
    noise = floor.sum()
    power = bands.sum(axis=1)
    active = power >= power.mean() / 30  # so that long pauses do not lower the speech's level
    ratio = max(power[active].mean() / noise - 1, 1)
    return min(BEST_SNR, float(10 * np.log10(ratio)))


def _reverb(bands: Floats, floor: Floats) -> float | None:
    """Estimate the reverberation time from the steepest decays, since no sound dies faster than its room allows."""
    levels = 10 * np.log10(bands[:, 2:8])
    drops = levels[:-_DECAY_FRAMES] - levels[_DECAY_FRAMES:]
    clear = bands[:-_DECAY_FRAMES, 2:8] > 300 * floor[2:8]  # Noise would hide the end of a quieter sound's decay.
    if np.count_nonzero(clear) < 100:
        return None
    return float(60 * _DECAY_FRAMES * _HOP / max(np.percentile(drops[clear], 95), 1))


def _tones(audio: Floats, rate: int) -> tuple[float, float]:
    """Find notes: spectral peaks that keep their frequency for a third of a second, which a speaking voice's do not."""
    power = _spectrogram(audio, rate, _TONE_FRAME, _TONE_HOP)[:, : round(_HIGHEST_TONE_HZ * _TONE_FRAME)] + _TINY
    power[:, : round(_LOWEST_HZ * _TONE_FRAME) - 1] = _TINY
    if len(power) < _NOTE_FRAMES:
        return 0.0, 0.0
    around = np.pad(power, ((0, 0), (4, 4)), mode="edge")

    def near(shift: int) -> Floats:
        return around[:, 4 + shift : 4 + shift + power.shape[1]]

    lobes = near(-1) + power + near(1)
    peaks = (power >= 0.7 * np.maximum(near(-1), near(1))) & (power > _PROMINENCE * np.minimum(near(-3), near(3)))
    held = sliding_window_view(peaks, _NOTE_FRAMES, axis=0).all(axis=2)
    notes = sliding_window_view(np.pad(held, ((_NOTE_FRAMES - 1,) * 2, (0, 0))), _NOTE_FRAMES, axis=0).any(axis=2)
    spread = notes | np.roll(notes, 1, axis=1) | np.roll(notes, -1, axis=1)
    tonal = float((power * spread).sum() / power.sum())
    audible = notes & (lobes > power.sum(axis=1).mean() * 1e-4) & (notes.mean(axis=0) < 0.6)
    return tonal, float((audible.sum(axis=1) >= 2).mean())
