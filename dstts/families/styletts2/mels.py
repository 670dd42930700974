"""Count and pad StyleTTS2's mel frames, and compute its mel loss in fp32.

The aligner, the predictor and the decoder work on pairs of mel frames.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dstts.api.styletts import NetworkSettings
from dstts.families.styletts2.config import MIN_FRAMES, Settings
from dstts.nn.styletts.mels import NormalisedLogMel

# A crop is at least one pair shorter than its clip, and must still be long enough for a style encoder.
MIN_PAIRS = MIN_FRAMES // 2 + 1

_LOSS_BANDS = 128


def pair_count(settings: Settings, samples: int) -> int:
    """Return the number of mel frame pairs in a recording of this many samples, after padding it with silence."""
    return max(MIN_PAIRS, ((samples + 2 * settings.mel.silence) // settings.mel.hop + 1) // 2)


def with_silence(settings: Settings, audio: Tensor) -> Tensor:
    """Pad a waveform with equal silence at both ends, and with more at the end if it would still be too short."""
    silence = settings.mel.silence
    shortest = (2 * MIN_PAIRS - 1) * settings.mel.hop
    return F.pad(audio, (silence, max(silence, shortest - silence - len(audio))))


def paired(mel: Tensor) -> Tensor:
    """Average each two adjacent frames of a (bands, 2n) mel into (n, bands), the forward-sum aligner's input."""
    return mel.unflatten(1, (-1, 2)).mean(2).T


class MelDistance(nn.Module):
    """Compute the L1 distance between log-mels relative to the recording's L1 norm, averaged over resolutions."""

    def __init__(self, settings: NetworkSettings) -> None:
        super().__init__()
        rate = settings.mel.sample_rate
        resolutions = settings.discriminators.resolutions
        self.transforms = nn.ModuleList(NormalisedLogMel(rate, *resolution, _LOSS_BANDS) for resolution in resolutions)

    def forward(self, generated: Tensor, recorded: Tensor) -> Tensor:
        """Return the mel loss between two (clips, samples) waveforms, summed over the clips."""
        pairs = ((transform(generated), transform(recorded)) for transform in self.transforms)
        errors = [(mel - target).abs().sum((1, 2)) / target.abs().sum((1, 2)) for mel, target in pairs]
        return torch.stack(errors).mean(0).sum()
