"""Kokoro's updates: the generator's, and those of the discriminators that the later phases add."""

from collections.abc import Collection
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from dstts.api.spec import Loss, Modules, Terms
from dstts.api.styletts import duration_losses, harmonic_excitation, masked_means
from dstts.audio.pitch import LOWEST
from dstts.families.kokoro.batches import Batch
from dstts.families.kokoro.config import Settings
from dstts.nn.adversarial import discriminator_loss, feature_distance, generator_loss

_NARROWEST_RANGE = 0.01


@dataclass(frozen=True)
class Objective:
    settings: Settings
    adversaries: Collection[str]  # `discriminators`, `slm`, both or neither

    def generator(self, parts: Modules, batch: Batch) -> Terms:
        acoustic, prosodic = parts.styles(batch.speakers).chunk(2, dim=1)
        totals = self._prosody(parts, batch, prosodic)
        generated = self._decode(parts, batch, acoustic)
        recorded = batch.montage.audio
        totals |= parts.spectral_distances(generated, recorded)
        if "discriminators" in self.adversaries:
            ours = parts.discriminators(generated)
            theirs = parts.discriminators(recorded)
            totals |= {"adversarial": generator_loss(ours), "features": feature_distance(ours, theirs)}
            batch.saved["audio"] = torch.cat([recorded, generated.detach()])
        if "slm" in self.adversaries:
            generated = parts.slm_resampler(generated)
            recorded = parts.slm_resampler(recorded)
            ours = parts.slm(generated)
            theirs = parts.slm(recorded)
            totals |= {"slm_adversarial": generator_loss(ours), "slm_features": feature_distance(ours, theirs)}
            batch.saved["slm_audio"] = torch.cat([recorded, generated.detach()])
        return _per_clip(totals)

    def discriminators(self, parts: Modules, batch: Batch) -> Terms:
        return _per_clip({"discriminator": discriminator_loss(parts.discriminators(batch.saved["audio"]))})

    def slm(self, parts: Modules, batch: Batch) -> Terms:
        return _per_clip({"slm_discriminator": discriminator_loss(parts.slm(batch.saved["slm_audio"]))})

    def _prosody(self, parts: Modules, batch: Batch, style: Tensor) -> dict[str, Tensor]:
        tokens = batch.texts.tokens
        lengths = batch.texts.lengths
        text = parts.bert_encoder(parts.bert(tokens, lengths))
        logits, encoded = parts.predictor(style, text=text, lengths=lengths, dropout=batch.dropout)
        pitch, energy = parts.predictor(
            style, frames=_by_pair(encoded, batch), lengths=batch.pairs, dropout=batch.dropout
        )
        real = batch.pairs.real.repeat_interleave(2, dim=1)
        # Most tokens are short and a few are long, so errors token by token would settle for speech that is too fast.
        pace = (logits.sigmoid().sum(2) * lengths.real).sum(1) / batch.pairs.real.sum(1)
        return duration_losses(logits, batch.durations, lengths) | {
            "pace": pace.log().abs().sum(),
            "pitch": masked_means(F.smooth_l1_loss(pitch, batch.pitch, reduction="none"), real),
            "pitch_range": (_range(pitch, batch.pitch > 0) / _range(batch.pitch, batch.pitch > 0)).log().abs().sum(),
            "energy": masked_means(F.smooth_l1_loss(energy, batch.energy, reduction="none"), real),
        }

    def _decode(self, parts: Modules, batch: Batch, style: Tensor) -> Tensor:
        """The montage, from the recording's own durations, pitch and energy."""
        montage = batch.montage
        text = parts.text_encoder(batch.texts.tokens, batch.texts.lengths, batch.dropout)
        excitation = harmonic_excitation(self.settings, batch.pitch.gather(1, montage.frames), montage.noise)
        inputs = _by_pair(text, batch), batch.pitch, batch.energy, style, excitation
        return parts.decoder(*inputs, batch.pairs.real, montage.frames) * montage.fade


def _range(pitch: Tensor, voiced: Tensor) -> Tensor:
    """Each clip's mean distance from its mean, in log Hz. Errors frame by frame would settle for a monotone."""
    shares = voiced / voiced.sum(1, keepdim=True).clamp(min=1)
    height = pitch.clamp(min=LOWEST).log()
    return ((height - (height * shares).sum(1, keepdim=True)).abs() * shares).sum(1) + _NARROWEST_RANGE


def _by_pair(by_token: Tensor, batch: Batch) -> Tensor:
    return by_token.take_along_dim(batch.token_of_pair[:, None], dim=2)


def _per_clip(totals: dict[str, Tensor]) -> Terms:
    return {name: Loss(total, per="clips") for name, total in totals.items()}
