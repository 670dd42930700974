"""Compute the normalised log-mel spectrograms that StyleTTS2's networks read, in fp32."""

from torch import Tensor

from dstts.audio.spectra import MelSpectrogram
from dstts.nn.styletts.settings import MEL_BANDS, NetworkSettings

_FLOOR = 1e-5
# of the logarithm
_MEAN = -4.0
_SPREAD = 4.0
_FILTER_RATE = 16_000  # The published weights expect a filterbank for this rate, whatever the audio's.


class NormalisedLogMel(MelSpectrogram):
    def forward(self, audio: Tensor) -> Tensor:
        return ((super().forward(audio) + _FLOOR).log() - _MEAN) / _SPREAD


class LogMel(NormalisedLogMel):
    """What the networks read: (..., samples) -> (..., 80, samples // hop + 1)."""

    def __init__(self, settings: NetworkSettings) -> None:
        super().__init__(_FILTER_RATE, settings.mel.fft, settings.mel.hop, settings.mel.window, MEL_BANDS)


def frame_energy(mels: Tensor) -> Tensor:
    """(..., bands, frames) -> (..., frames): the logarithm of the L2 norm of each frame's band powers."""
    return (2 * (mels.float() * _SPREAD + _MEAN)).logsumexp(-2) / 2
