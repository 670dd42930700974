"""XTTS's two spectrograms, each divided by the model's mel statistics."""

from torch import Tensor

from dstts.families.xtts.settings import Mel
from dstts.speech.spectra import LogMel


class Mels:
    """Both map (..., samples) on the CPU to (..., bands, frames)."""

    def __init__(self, settings: Mel, statistics: Tensor) -> None:
        self._codec, self._reference = (
            LogMel(
                settings.sample_rate,
                n_fft,
                settings.hop,
                settings.window,
                settings.bands,
                settings.f_max,
                settings.floor,
            )
            for n_fft in (settings.codec_fft, settings.reference_fft)
        )
        self._statistics = statistics[:, None]

    def for_codec(self, audio: Tensor) -> Tensor:
        return self._codec(audio) / self._statistics

    def for_reference(self, audio: Tensor) -> Tensor:
        return self._reference(audio) / self._statistics
