"""Export the signal processing that a family needs to prepare audio and to compare it in losses."""

from dstts.audio.files import crop_and_pad, resample
from dstts.audio.mels import raise_peak, trim_silence
from dstts.audio.pitch import MIN_PITCH, estimate_pitch
from dstts.audio.spectra import SpectralDistance, low_pass, soft_magnitude, sum_clip_means
from dstts.data.survey import load_references, reference_assets

__all__ = [
    "MIN_PITCH",
    "SpectralDistance",
    "crop_and_pad",
    "estimate_pitch",
    "load_references",
    "low_pass",
    "raise_peak",
    "reference_assets",
    "resample",
    "soft_magnitude",
    "sum_clip_means",
    "trim_silence",
]
