"""StyleTTS2's frames and log-mel spectrograms, in fp32. Aligner, predictor and decoder take frames in pairs."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dstts.audio.spectra import MelSpectrogram
from dstts.families.styletts2.config import BANDS, FEWEST_FRAMES, Networks, Settings

# A crop is at least a pair shorter than its clip, and a style encoder must be able to read it.
FEWEST_PAIRS = FEWEST_FRAMES // 2 + 1

_FLOOR = 1e-5
# of the logarithm
_MEAN = -4.0
_SPREAD = 4.0
_FILTER_RATE = 16_000  # The published weights expect a filterbank for this rate, whatever the audio's.
_LOSS_BANDS = 128


def pair_count(settings: Settings, samples: int) -> int:
    """Of a recording with this many samples, once it has its silence."""
    return max(FEWEST_PAIRS, ((samples + 2 * settings.mel.silence) // settings.mel.hop + 1) // 2)


def with_silence(settings: Settings, audio: Tensor) -> Tensor:
    """The same at both ends, and more after a clip that would be too short."""
    silence = settings.mel.silence
    shortest = (2 * FEWEST_PAIRS - 1) * settings.mel.hop
    return F.pad(audio, (silence, max(silence, shortest - silence - len(audio))))


def paired(mel: Tensor) -> Tensor:
    """(bands, 2n) to (n, bands): what the forward-sum aligner reads."""
    return mel.unflatten(1, (-1, 2)).mean(2).T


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
        rate = settings.mel.sample_rate
        resolutions = settings.discriminators.resolutions
        self.views = nn.ModuleList(_ScaledLogMel(rate, *resolution, _LOSS_BANDS) for resolution in resolutions)

    def forward(self, generated: Tensor, recorded: Tensor) -> Tensor:
        """Both are (clips, samples). The result is summed over the clips."""
        pairs = ((view(generated), view(recorded)) for view in self.views)
        shares = [(ours - target).abs().sum((1, 2)) / target.abs().sum((1, 2)) for ours, target in pairs]
        return torch.stack(shares).mean(0).sum()
