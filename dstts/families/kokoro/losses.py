"""Compute Kokoro's training losses on prosody, on spectrograms and against discriminators."""

from collections.abc import Collection
from dataclasses import dataclass

import torch.nn.functional as F
from torch import Tensor

from dstts.api import Loss, Modules, Terms, styletts
from dstts.api.audio import MIN_PITCH
from dstts.api.nn import AdversarialLosses
from dstts.families.kokoro.batches import Batch
from dstts.families.kokoro.config import Settings

_MIN_PITCH_RANGE = 0.01


@dataclass(frozen=True)
class Objective:
    """Compute the losses of Kokoro's own networks, with adversarial terms for the discriminators that a phase uses."""

    settings: Settings
    adversaries: Collection[str]  # This holds "discriminators", "slm", both or neither.
    gan: AdversarialLosses

    def generator(self, parts: Modules, batch: Batch) -> Terms:
        acoustic, prosodic = parts.styles(batch.speakers).chunk(2, dim=1)
        totals = self._prosody(parts, batch, prosodic)
        generated = self._decode(parts, batch, acoustic)
        recorded = batch.montage.audio
        totals |= parts.spectral_distances(generated, recorded)
        losses = {name: Loss(total, per="clips") for name, total in totals.items()}
        if "discriminators" in self.adversaries:
            losses |= self.gan.waveform_terms(parts, batch, generated, recorded)
        if "slm" in self.adversaries:
            losses |= self.gan.slm_terms(parts, batch, generated, recorded)
        return losses

    def _prosody(self, parts: Modules, batch: Batch, style: Tensor) -> dict[str, Tensor]:
        """Return the losses on the predicted durations, speaking rate, pitch and energy, each summed over the clips."""
        lengths = batch.texts.lengths
        text = parts.bert_encoder(parts.bert(batch.texts.tokens, lengths))
        logits, encoded = parts.predictor(style, text=text, lengths=lengths, dropout=batch.dropout)
        pitch, energy = parts.predictor(
            style, frames=_expand_to_pairs(encoded, batch), lengths=batch.pairs, dropout=batch.dropout
        )
        mask = batch.pairs.real.repeat_interleave(2, dim=1)
        # Most tokens are short and a few are long, so a per-token loss alone would favour speech that is too fast.
        pace = (logits.sigmoid().sum(2) * lengths.real).sum(1) / batch.pairs.real.sum(1)
        return styletts.duration_losses(logits, batch.durations, lengths) | {
            "pace": pace.log().abs().sum(),
            "pitch": styletts.masked_means(F.smooth_l1_loss(pitch, batch.pitch, reduction="none"), mask),
            "pitch_range": (_pitch_range(pitch, batch.pitch > 0) / _pitch_range(batch.pitch, batch.pitch > 0))
            .log()
            .abs()
            .sum(),
            "energy": styletts.masked_means(F.smooth_l1_loss(energy, batch.energy, reduction="none"), mask),
        }

    def _decode(self, parts: Modules, batch: Batch, style: Tensor) -> Tensor:
        """Generate the audio of each clip's montage from the recording's own durations, pitch and energy."""
        montage = batch.montage
        text = parts.text_encoder(batch.texts.tokens, batch.texts.lengths, batch.dropout)
        excitation = styletts.harmonic_excitation(self.settings, batch.pitch.gather(1, montage.frames), montage.noise)
        inputs = _expand_to_pairs(text, batch), batch.pitch, batch.energy, style, excitation
        return parts.decoder(*inputs, batch.pairs.real, montage.frames) * montage.fade


def _pitch_range(pitch: Tensor, voiced: Tensor) -> Tensor:
    """Return how much each clip's pitch varies, as the mean absolute deviation of its log pitch over voiced frames.

    A loss on this is needed because a per-frame pitch loss alone would favour a monotone.
    """
    weights = voiced / voiced.sum(1, keepdim=True).clamp(min=1)
    log_pitch = pitch.clamp(min=MIN_PITCH).log()
    return ((log_pitch - (log_pitch * weights).sum(1, keepdim=True)).abs() * weights).sum(1) + _MIN_PITCH_RANGE


def _expand_to_pairs(by_token: Tensor, batch: Batch) -> Tensor:
    return by_token.take_along_dim(batch.token_of_pair[:, None], dim=2)
