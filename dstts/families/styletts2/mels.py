"""StyleTTS2's log-mel spectrograms, and what it derives from them. All of it runs in fp32."""

import warnings

import torch
from torch import Tensor, nn
from torchaudio.functional import melscale_fbanks

from dstts.audio.spectra import PowerSpectrogram
from dstts.families.styletts2.settings import BANDS, Networks

_FLOOR = 1e-5
_MEAN, _SPREAD = -4.0, 4.0  # of the logarithm
_FILTER_RATE = 16_000  # The published weights expect a filterbank for this rate, whatever the audio's.
_LOSS_BANDS = 128


class _ScaledLogMel(nn.Module):
    filters: Tensor

    def __init__(self, rate: int, fft: int, hop: int, window: int, bands: int) -> None:
        super().__init__()
        with torch.device("cpu"), warnings.catch_warnings():
            # A short FFT leaves low bands empty. They stay, since they count in the loss's denominator.
            warnings.filterwarnings("ignore", "At least one mel filterbank has all zero values")
            self.power = PowerSpectrogram(fft, hop, window)
            filters = melscale_fbanks(fft // 2 + 1, 0.0, rate // 2, bands, rate)
        self.register_buffer("filters", filters.T.contiguous(), persistent=False)

    def forward(self, audio: Tensor) -> Tensor:
        """(..., samples) -> (..., bands, frames)"""
        with torch.autocast(audio.device.type, enabled=False):
            mels = self.filters @ self.power(audio.reshape(-1, audio.shape[-1]))
        return (((mels + _FLOOR).log() - _MEAN) / _SPREAD).reshape(*audio.shape[:-1], *mels.shape[1:])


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
