"""Export the signal processing that a family needs to prepare audio and to compare it in losses."""

from dstts.audio.files import resample
from dstts.audio.files import window as crop_and_pad
from dstts.audio.mels import raised as raise_peak
from dstts.audio.mels import trimmed as trim_silence
from dstts.audio.pitch import LOWEST as MIN_PITCH
from dstts.audio.pitch import yin as estimate_pitch
from dstts.audio.spectra import SpectralDistance
from dstts.audio.spectra import clip_means as sum_clip_means
from dstts.audio.spectra import keep_band as low_pass
from dstts.audio.spectra import magnitude as soft_magnitude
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
