"""XTTS's two spectrograms, each divided by the model's mel statistics."""

from functools import partial

from torch import Tensor

from dstts.audio.spectra import MelSpectrogram
from dstts.families.xtts.config import Mel


class Mels:
    """Both map (..., samples) on the CPU to (..., bands, frames)."""

    def __init__(self, settings: Mel, statistics: Tensor) -> None:
        mel = partial(
            MelSpectrogram, settings.sample_rate, bands=settings.bands, highest=settings.f_max, equal_area=True
        )
        self._codec = mel(settings.codec_fft, settings.hop, settings.window)
        self._reference = mel(
            settings.reference_fft, settings.reference_hop or settings.hop, settings.reference_window or settings.window
        )
        self._floor, self._statistics = settings.floor, statistics[:, None]

    def for_codec(self, audio: Tensor) -> Tensor:
        return self._codec(audio).clamp(min=self._floor).log() / self._statistics

    def for_reference(self, audio: Tensor) -> Tensor:
        return self._reference(audio).clamp(min=self._floor).log() / self._statistics
