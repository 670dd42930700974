"""How a clip is cut into frames. The aligner, the predictor and the decoder take them in pairs."""

import torch.nn.functional as F
from torch import Tensor

from dstts.families.styletts2.config import FEWEST_FRAMES, Settings

# A crop is at least a pair shorter than its clip, and a style encoder must be able to read it.
FEWEST_PAIRS = FEWEST_FRAMES // 2 + 1


def pair_count(settings: Settings, samples: int) -> int:
    """Of a recording with this many samples, once it has its silence."""
    return max(FEWEST_PAIRS, ((samples + 2 * settings.mel.silence) // settings.mel.hop + 1) // 2)


def with_silence(settings: Settings, audio: Tensor) -> Tensor:
    """The same at both ends, and more after a clip that would be too short."""
    silence, shortest = settings.mel.silence, (2 * FEWEST_PAIRS - 1) * settings.mel.hop
    return F.pad(audio, (silence, max(silence, shortest - silence - len(audio))))


def paired(mel: Tensor) -> Tensor:
    """(bands, 2n) to (n, bands): what the forward-sum aligner reads."""
    return mel.unflatten(1, (-1, 2)).mean(2).T
