"""Measure noise, reverberation and musical tones in a clip, with NumPy alone and before any model is loaded."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

Floats = NDArray[np.float32]

_MAX_SNR = 60.0  # in dB. Anything cleaner is reported as this.
_LOWEST_HZ = 70  # Below this is rumble, which is hardly heard.
_TINY = 1e-14

# in seconds
_FRAME = 0.032
_HOP = 0.016
_BAND_EDGES = (_LOWEST_HZ, 250, 500, 750, 1000, 1500, 2000, 3000, 4000, 6000, 8000)
_FLOOR_FRAMES = 5
_FLOOR_BIAS = 1.6  # The quietest stretch of a steady noise is this much below its mean power.
_PLATEAU = 3
_DIGITAL_SILENCE = 1e-7  # relative to the clip's power
_DECAY_FRAMES = 6

_TONE_FRAME = 0.128
_TONE_HOP = 0.032
_HIGHEST_TONE_HZ = 4000
_NOTE_FRAMES = 7
_VALLEY_BINS = 4
_PROMINENCE = 6  # the power of a spectral peak over that of the valleys beside it
_LOWEST_NOTE_HZ = 300
_FAINTEST_NOTE = 3e-4  # relative to the clip's power
_MIN_PAUSE_FRAMES = 20  # so that one long vowel is not enough in a short clip


def measure_acoustics(audio: Floats, rate: int) -> tuple[float, float | None, float, float]:
    """Measure mono audio's signal-to-noise ratio, reverberation time, fraction of tones and fraction of music.

    The fields of `Profile` explain these four results.
    """
    bands = _band_powers(audio, rate)
    floor = _noise_floor(_without_digital_silence(bands))
    return _snr(bands, floor), _reverb(bands, floor), *_tones(audio, rate)


def _spectrogram(audio: Floats, rate: int, frame: float, hop: float) -> Floats:
    """Return a power spectrogram (frames, bins) whose bins are 1 / `frame` Hz apart, whatever the sample rate."""
    width = round(frame * rate)
    audio = np.pad(audio - audio.mean(), (0, max(0, width - len(audio))))
    frames = sliding_window_view(audio, width)[:: round(hop * rate)]
    spectrum = np.fft.rfft(frames * np.hanning(width).astype(np.float32))[:, : round(_BAND_EDGES[-1] * frame)]
    return (np.abs(spectrum / width) ** 2).astype(np.float32)


def _band_powers(audio: Floats, rate: int) -> Floats:
    power = _spectrogram(audio, rate, _FRAME, _HOP)
    starts = [start for edge in _BAND_EDGES[:-1] if (start := int(np.ceil(edge * _FRAME))) < power.shape[1]]
    return np.add.reduceat(power, starts, axis=1) + np.float32(_TINY)


def _without_digital_silence(bands: Floats) -> Floats:
    """Drop the frames at or next to digital silence, such as padding, which would hide the noise behind the speech."""
    power = bands.sum(axis=1)
    silent = np.pad(power < _DIGITAL_SILENCE * power.mean(), 2)
    is_kept = ~sliding_window_view(silent, 5).any(axis=1)
    return bands[is_kept] if is_kept.any() else bands


def _noise_floor(bands: Floats) -> Floats:
    """Estimate each frequency band's noise power from its quietest moments, which the pauses in speech provide."""
    smooth = sliding_window_view(bands, min(_FLOOR_FRAMES, len(bands)), axis=0).mean(axis=2)
    lowest, low = np.percentile(smooth, [2, 15], axis=0)
    # Steady noise makes a plateau of low values. Without one, the band's quietest stretches are still speech.
    return np.where(low < _PLATEAU * lowest, lowest * _FLOOR_BIAS, bands.min(axis=0))


def _snr(bands: Floats, floor: Floats) -> float:
    power = bands.sum(axis=1)
    active = power >= power.mean() / 30  # so that long pauses do not lower the speech's level
    ratio = max(power[active].mean() / floor.sum() - 1, 1)
    return min(_MAX_SNR, float(10 * np.log10(ratio)))


def _reverb(bands: Floats, floor: Floats) -> float | None:
    """Estimate the reverberation time in seconds from the steepest decays, or return None if noise hides them.

    No sound dies away faster than its room allows.
    """
    levels = 10 * np.log10(bands[:, 2:8])
    drops = levels[:-_DECAY_FRAMES] - levels[_DECAY_FRAMES:]
    clear = bands[:-_DECAY_FRAMES, 2:8] > 300 * floor[2:8]  # Noise would hide the end of a quieter sound's decay.
    if np.count_nonzero(clear) < 100:
        return None
    return float(60 * _DECAY_FRAMES * _HOP / max(np.percentile(drops[clear], 95), 1))


def _tones(audio: Floats, rate: int) -> tuple[float, float]:
    """Return the fraction of a clip's energy in steady tones, and the fraction of its pauses filled by notes."""
    power = _spectrogram(audio, rate, _TONE_FRAME, _TONE_HOP)[:, : round(_HIGHEST_TONE_HZ * _TONE_FRAME)]
    power[:, : round(_LOWEST_HZ * _TONE_FRAME) - _VALLEY_BINS] = 0
    power += _TINY
    if len(power) < _NOTE_FRAMES:
        return 0.0, 0.0
    loudness = power.sum(axis=1)
    tones = _held_peaks(power)
    tonal = power[_over_whole_notes(tones) > 0].sum() / loudness.sum()

    # A voice holds its lowest harmonics steady too, and an electrical hum never changes. Neither is music.
    tones[:, : round(_LOWEST_NOTE_HZ * _TONE_FRAME)] = 0
    tones[tones < 4 * np.percentile(power, 10, axis=0)] = 0
    notes = _over_whole_notes(tones).sum(axis=1)
    pauses = loudness <= np.percentile(loudness, 20)
    filled = pauses & (notes > 0.05 * loudness) & (notes > _FAINTEST_NOTE * loudness.mean())
    return float(tonal), float(filled.sum() / max(pauses.sum(), _MIN_PAUSE_FRAMES))


def _held_peaks(power: Floats) -> Floats:
    """Return the power of each spectral peak that keeps its frequency for a note's length, at its first frame."""
    padded = np.pad(power, ((0, 0), (_VALLEY_BINS, _VALLEY_BINS)), mode="edge")
    neighbours = sliding_window_view(padded, power.shape[1], axis=1)
    below = neighbours[:, : _VALLEY_BINS - 1].min(axis=1)
    above = neighbours[:, _VALLEY_BINS + 2 :].min(axis=1)
    valley = np.exp(sliding_window_view(np.log(np.maximum(below, above)), _NOTE_FRAMES, axis=0).mean(axis=2))
    held = sliding_window_view(power, _NOTE_FRAMES, axis=0).min(axis=2)
    return held * (held > _PROMINENCE * valley)


def _over_whole_notes(tones: Floats) -> Floats:
    """Extend each detected tone from the frame where it starts over all frames of a note's length."""
    padded = np.pad(tones, ((_NOTE_FRAMES - 1, _NOTE_FRAMES - 1), (0, 0)))
    return sliding_window_view(padded, _NOTE_FRAMES, axis=0).max(axis=2)
