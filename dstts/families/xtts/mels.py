"""XTTS's two spectrograms, each divided by the model's mel statistics."""

from functools import partial

from torch import Tensor

from dstts.audio.spectra import LogMel
from dstts.families.xtts.settings import Mel


class Mels:
    """Both map (..., samples) on the CPU to (..., bands, frames)."""

    def __init__(self, settings: Mel, statistics: Tensor) -> None:
        log_mel = partial(
            LogMel, settings.sample_rate, bands=settings.bands, f_max=settings.f_max, floor=settings.floor
        )
        self._codec = log_mel(settings.codec_fft, settings.hop, settings.window)
        self._reference = log_mel(
            settings.reference_fft, settings.reference_hop or settings.hop, settings.reference_window or settings.window
        )
        self._statistics = statistics[:, None]

    def for_codec(self, audio: Tensor) -> Tensor:
        return self._codec(audio) / self._statistics

    def for_reference(self, audio: Tensor) -> Tensor:
        return self._reference(audio) / self._statistics
