"""Remove steady background noise and late reverberation from a clip, without changing its phase or timing."""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

_FRAME_SECONDS = 0.04
_NOISE_FRACTION = 0.05  # This fraction of the frames is taken to hold only noise.
_DIGITAL_SILENCE = 1e-7  # relative to the clip's power
_OVERESTIMATE = 1.3  # The quietest frames are below the noise's mean.
_SMOOTHING = 0.9
_MIN_GAIN = 10 ** (-15 / 20)  # Deeper cuts leave artefacts, which a model would learn too.
# Late reverberation is modelled as a faint, decaying copy of the frames that came at least this many hops earlier.
_REVERB_DELAY = 4
_REVERB_DECAY = 0.63
_REVERB_POWER = 0.04
_TINY = 1e-12


def denoise(audio: Tensor, rate: int) -> Tensor:
    """Denoise audio with a Wiener filter, estimating the SNR by two-step noise reduction (Plapous et al., 2006)."""
    size = 2 ** round(math.log2(_FRAME_SECONDS * rate))
    window = torch.hann_window(size)
    spectra = torch.stft(audio, size, window=window, pad_mode="constant", return_complex=True)
    power = spectra.abs().square().numpy().T
    gains = torch.from_numpy(_gains(power, _noise_power(power)).T)
    return torch.istft(spectra * gains, size, window=window, length=len(audio))


def _noise_power(power: NDArray[np.float32]) -> NDArray[np.float32]:
    """Estimate the noise power in each frequency bin from the quietest frames.

    Digital silence, such as padding, is skipped, since it would hide the noise.
    """
    totals = power.sum(axis=1)
    silent = totals < _DIGITAL_SILENCE * totals.mean()
    touches_silence = np.convolve(np.pad(silent, 4), np.ones(9), "valid") > 0
    frames = power if touches_silence.all() else power[~touches_silence]
    levels = np.log(frames + _TINY).mean(axis=1)
    noise = frames[levels <= np.quantile(levels, _NOISE_FRACTION)].mean(axis=0)
    smoothed = np.convolve(np.pad(noise, 2, mode="edge"), np.ones(5) / 5, "valid")
    return (_OVERESTIMATE * smoothed + _TINY).astype(np.float32)


def _gains(power: NDArray[np.float32], noise: NDArray[np.float32]) -> NDArray[np.float32]:
    """Return the Wiener filter's gain for each frame and frequency bin."""
    gains = np.empty_like(power)
    speech = np.zeros_like(noise)
    earlier = np.zeros_like(noise)
    for frame, observed in enumerate(power):
        if frame >= _REVERB_DELAY:
            earlier = _REVERB_DECAY * earlier + (1 - _REVERB_DECAY) * power[frame - _REVERB_DELAY]
        interference = noise + _REVERB_POWER * earlier
        expected = _SMOOTHING * speech + (1 - _SMOOTHING) * np.maximum(observed - interference, 0)
        # That estimate lags by a frame, so the gain comes from the speech that it finds in this one.
        speech = (expected / (expected + interference)) ** 2 * observed
        gains[frame] = np.maximum(speech / (speech + interference), _MIN_GAIN)
    return gains
