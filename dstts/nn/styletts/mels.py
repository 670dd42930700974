"""Compute the normalised log-mel spectrograms that StyleTTS2's networks read, in fp32."""

from torch import Tensor

from dstts.audio.spectra import MelSpectrogram
from dstts.nn.styletts.settings import MEL_BANDS, NetworkSettings

_FLOOR = 1e-5
_LOG_MEAN = -4.0
_LOG_STD = 4.0
_FILTER_RATE = 16_000  # The published weights expect a mel filterbank for this rate, whatever the audio's real rate.


class NormalisedLogMel(MelSpectrogram):
    """Compute a log-mel spectrogram, standardised with StyleTTS2's fixed mean and standard deviation."""

    def forward(self, audio: Tensor) -> Tensor:
        return ((super().forward(audio) + _FLOOR).log() - _LOG_MEAN) / _LOG_STD


class LogMel(NormalisedLogMel):
    """Compute the log-mel input of StyleTTS2's networks, from (..., samples) to (..., 80, samples // hop + 1)."""

    def __init__(self, settings: NetworkSettings) -> None:
        super().__init__(_FILTER_RATE, settings.mel.fft, settings.mel.hop, settings.mel.window, MEL_BANDS)


def frame_energy(mels: Tensor) -> Tensor:
    """Return the energy of each frame of a (..., bands, frames) log-mel: the log L2 norm of its band powers."""
    return (2 * (mels.float() * _LOG_STD + _LOG_MEAN)).logsumexp(-2) / 2
