"""StyleTTS2's frames and log-mel spectrograms, in fp32. Aligner, predictor and decoder take frames in pairs."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dstts.families.styletts2.config import FEWEST_FRAMES, Settings
from dstts.nn.styletts.mels import NormalisedLogMel
from dstts.nn.styletts.settings import NetworkSettings

# A crop is at least a pair shorter than its clip, and a style encoder must be able to read it.
FEWEST_PAIRS = FEWEST_FRAMES // 2 + 1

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


class MelDistance(nn.Module):
    """The L1 distance of log-mels as a share of the recording's L1 norm, averaged over several resolutions."""

    def __init__(self, settings: NetworkSettings) -> None:
        super().__init__()
        rate = settings.mel.sample_rate
        resolutions = settings.discriminators.resolutions
        self.views = nn.ModuleList(NormalisedLogMel(rate, *resolution, _LOSS_BANDS) for resolution in resolutions)

    def forward(self, generated: Tensor, recorded: Tensor) -> Tensor:
        """Both are (clips, samples). The result is summed over the clips."""
        pairs = ((view(generated), view(recorded)) for view in self.views)
        shares = [(ours - target).abs().sum((1, 2)) / target.abs().sum((1, 2)) for ours, target in pairs]
        return torch.stack(shares).mean(0).sum()
