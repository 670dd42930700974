"""Generate audio with WaveRNN. Sampling is sequential and slow, so a sentence is cut into pieces that form a batch."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from dstts.api import Model
from dstts.api.nn import with_weights
from dstts.families.wavernn import bases, networks


class WaveRnnVocoder:
    """Turn a mel spectrogram into a waveform with a trained WaveRNN."""

    def __init__(self, model: Model, device: torch.device) -> None:
        self._settings = bases.BASES.settings_of(model)
        self._device = device
        self._network = with_weights(networks.WaveRnn, self._settings, model.weights, str(model.source)).to(device)
        self._output = networks.output_of(self._settings)
        self.mel = self._settings.mel

    @torch.no_grad()
    def __call__(self, levels: Tensor, temperature: float | None, generator: torch.Generator) -> Tensor:
        decoding = self._settings.decoding
        context = self._settings.context
        mels = F.pad(self._settings.scale.write(levels.to(self._device)), (0, 0, context, context))
        conditions = self._network.conditions(mels[None])[0]
        pieces = fold(conditions, decoding.piece or len(conditions), decoding.overlap)
        sounds = self._output.audio(self._generate(pieces, temperature or 1.0, generator)).cpu()
        return unfold(sounds, decoding.overlap)[: len(conditions)].clamp(-1, 1)

    def _generate(self, pieces: Tensor, temperature: float, generator: torch.Generator) -> Tensor:
        draws = torch.rand(pieces.shape[1], len(pieces), 2, generator=generator).to(self._device)
        samples = [pieces.new_zeros(len(pieces))]
        hidden: networks.Hidden = (None, None)
        for conditions, uniform in zip(pieces.split(1, dim=1), draws, strict=True):
            predicted, hidden = self._network.predict(samples[-1][:, None], conditions, hidden)
            samples.append(self._output.sample(predicted[:, 0], uniform, temperature))
        return torch.stack(samples[1:], dim=1)


def fold(conditions: Tensor, piece: int, overlap: int) -> Tensor:
    """Cut (samples, width) conditioning into overlapping pieces of shape (pieces, piece + 2 * overlap, width)."""
    size = piece + 2 * overlap
    stride = piece + overlap
    if len(conditions) <= size:
        return conditions[None]
    padding = -(len(conditions) - size) % stride
    return F.pad(conditions, (0, 0, 0, padding)).unfold(0, size, stride).mT


def unfold(sounds: Tensor, overlap: int) -> Tensor:
    """Join overlapping pieces of generated audio into one waveform with an equal-power crossfade.

    Each piece warms up silently during the first half of an overlap, and fades in during the second half.
    """
    angles = F.pad(torch.linspace(0, math.pi / 2, overlap - overlap // 2), (overlap // 2, 0))
    joined = [sounds[0]]
    for sound in sounds[1:]:
        before = joined.pop()
        cut = len(before) - overlap
        joined += [before[:cut], before[cut:] * angles.cos() + sound[:overlap] * angles.sin(), sound[overlap:]]
    return torch.cat(joined)
