"""StyleTTS2's log-mel spectrograms, and what it derives from them. All of it runs in fp32."""

import torch
from torch import Tensor, nn

from dstts.audio.spectra import MelSpectrogram
from dstts.families.styletts2.config import BANDS, Networks

_FLOOR = 1e-5
_MEAN, _SPREAD = -4.0, 4.0  # of the logarithm
_FILTER_RATE = 16_000  # The published weights expect a filterbank for this rate, whatever the audio's.
_LOSS_BANDS = 128


class _ScaledLogMel(MelSpectrogram):
    def forward(self, audio: Tensor) -> Tensor:
        return ((super().forward(audio) + _FLOOR).log() - _MEAN) / _SPREAD


class Mels(_ScaledLogMel):
    """What the networks read: (..., samples) -> (..., 80, samples // hop + 1)."""

    def __init__(self, settings: Networks) -> None:
        super().__init__(_FILTER_RATE, settings.mel.fft, settings.mel.hop, settings.mel.window, BANDS)


def energy(mels: Tensor) -> Tensor:
    """(..., bands, frames) -> (..., frames): the logarithm of the L2 norm of each frame's band powers."""
    return (2 * (mels.float() * _SPREAD + _MEAN)).logsumexp(-2) / 2


class MelDistance(nn.Module):
    """The L1 distance of log-mels as a share of the recording's L1 norm, averaged over several resolutions."""

    def __init__(self, settings: Networks) -> None:
        super().__init__()
        rate, resolutions = settings.mel.sample_rate, settings.discriminators.resolutions
        self.views = nn.ModuleList(_ScaledLogMel(rate, *resolution, _LOSS_BANDS) for resolution in resolutions)

    def forward(self, generated: Tensor, recorded: Tensor) -> Tensor:
        """Both are (clips, samples). The result is summed over the clips."""
        pairs = ((view(generated), view(recorded)) for view in self.views)
        shares = [(ours - target).abs().sum((1, 2)) / target.abs().sum((1, 2)) for ours, target in pairs]
        return torch.stack(shares).mean(0).sum()
