"""Generating sound. Sample by sample is slow, so the pieces of a sentence are generated as one batch."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from dstts.families.wavernn.bases import BASES
from dstts.families.wavernn.networks import Hidden, WaveRnn, output_of
from dstts.storage.export import Model
from dstts.storage.meta_init import with_weights


class WaveRnnVocoder:
    def __init__(self, model: Model, device: torch.device) -> None:
        self._settings = BASES.settings_of(model)
        self._device = device
        self._network = with_weights(WaveRnn, self._settings, model.weights, str(model.source)).to(device)
        self._output = output_of(self._settings)
        self.mel = self._settings.mel

    @torch.no_grad()
    def __call__(self, levels: Tensor, temperature: float | None, generator: torch.Generator) -> Tensor:
        settings = self._settings
        decoding = self._settings.decoding
        mels = F.pad(settings.scale.write(levels.to(self._device)), (0, 0, settings.context, settings.context))
        conditions = self._network.conditions(mels[None])[0]
        pieces = fold(conditions, decoding.piece or len(conditions), decoding.overlap)
        sounds = self._output.audio(self._generate(pieces, temperature or 1.0, generator)).cpu()
        return unfold(sounds, decoding.overlap)[: len(conditions)].clamp(-1, 1)

    def _generate(self, pieces: Tensor, temperature: float, generator: torch.Generator) -> Tensor:
        draws = torch.rand(pieces.shape[1], len(pieces), 2, generator=generator).to(self._device)
        samples = [pieces.new_zeros(len(pieces))]
        hidden: Hidden = (None, None)
        for conditions, uniform in zip(pieces.split(1, dim=1), draws, strict=True):
            predicted, hidden = self._network.predict(samples[-1][:, None], conditions, hidden)
            samples.append(self._output.sample(predicted[:, 0], uniform, temperature))
        return torch.stack(samples[1:], dim=1)


def fold(conditions: Tensor, piece: int, overlap: int) -> Tensor:
    """(samples, width) -> (pieces, piece + 2 * overlap, width). Each piece shares `overlap` with the next."""
    size = piece + 2 * overlap
    stride = piece + overlap
    if len(conditions) <= size:
        return conditions[None]
    lacking = -(len(conditions) - size) % stride
    return F.pad(conditions, (0, 0, 0, lacking)).unfold(0, size, stride).mT


def unfold(sounds: Tensor, overlap: int) -> Tensor:
    """A piece warms up during the first half of an overlap, and fades in at constant power during the second."""
    turned = F.pad(torch.linspace(0, math.pi / 2, overlap - overlap // 2), (overlap // 2, 0))
    joined = [sounds[0]]
    for sound in sounds[1:]:
        before = joined.pop()
        kept = len(before) - overlap
        joined += [before[:kept], before[kept:] * turned.cos() + sound[:overlap] * turned.sin(), sound[overlap:]]
    return torch.cat(joined)
