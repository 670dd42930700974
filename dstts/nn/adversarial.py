"""Compute least-squares GAN losses, each averaged within a clip and summed over the clips and the discriminators."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from dstts.api.spec import Loss, Modules, Terms
from dstts.audio.spectra import sum_clip_means

_MAX_RELATIVISTIC_LOSS = 0.04


class DiscriminatorOutput(NamedTuple):
    """Hold the scores and intermediate feature maps that discriminators output. Every tensor is batch-first."""

    scores: list[Tensor]
    features: list[Tensor]


class _Batch(Protocol):
    @property
    def saved(self) -> dict[str, Tensor]: ...


@dataclass(frozen=True)
class AdversarialLosses:
    """Compute the GAN losses of a model that generates waveforms, against waveform and SLM discriminators.

    The recipe must name its components `discriminators`, `slm` and `slm_resampler`, and the batch must have a dict
    `saved`. The generator's update calls `waveform_terms` and `slm_terms`, which save what the discriminators' own
    updates need. Those updates take the methods `discriminators` and `slm` as their `losses`.
    """

    # With a frozen backbone, the SLM's update can reuse the features that the generator's update has computed.
    reuse_slm_features: bool = False

    def save_waveforms(self, batch: _Batch, generated: Tensor, recorded: Tensor) -> None:
        """Save a batch's audio for the waveform discriminators' update, without adding to the generator's loss."""
        batch.saved["audio"] = torch.cat([recorded, generated.detach()])

    def waveform_terms(self, parts: Modules, batch: _Batch, generated: Tensor, recorded: Tensor) -> dict[str, Loss]:
        """Return the generator's adversarial and feature-matching losses against the waveform discriminators."""
        self.save_waveforms(batch, generated, recorded)
        fake = parts.discriminators(generated)
        real = parts.discriminators(recorded)
        return {
            "adversarial": Loss(generator_loss(fake), per="clips"),
            "features": Loss(feature_matching_loss(fake, real), per="clips"),
        }

    def slm_terms(
        self, parts: Modules, batch: _Batch, generated: Tensor, recorded: Tensor, adversarial: bool = True
    ) -> dict[str, Loss]:
        """Return the generator's feature-matching loss against the SLM, and optionally its adversarial loss too."""
        generated = parts.slm_resampler(generated)
        recorded = parts.slm_resampler(recorded)
        fake = parts.slm(generated)
        real = parts.slm(recorded)
        terms = {}
        if adversarial:
            terms["slm_adversarial"] = Loss(generator_loss(fake), per="clips")
            inputs = (real.features[0], fake.features[0]) if self.reuse_slm_features else (recorded, generated)
            batch.saved["slm"] = torch.cat(inputs).detach()
        return terms | {"slm_features": Loss(feature_matching_loss(fake, real), per="clips")}

    def discriminators(self, parts: Modules, batch: _Batch) -> Terms:
        """Return the waveform discriminators' loss on the audio that the generator's update has saved."""
        return {"discriminator": Loss(discriminator_loss(parts.discriminators(batch.saved["audio"])), per="clips")}

    def slm(self, parts: Modules, batch: _Batch) -> Terms:
        """Return the SLM discriminator's loss on the audio or features that the generator's update has saved."""
        inputs = batch.saved["slm"]
        output = parts.slm(features=inputs) if self.reuse_slm_features else parts.slm(inputs)
        return {"slm_discriminator": Loss(discriminator_loss(output), per="clips")}


def generator_loss(generated: DiscriminatorOutput) -> Tensor:
    """Return the generator's least-squares GAN loss, which pushes the scores of generated audio towards 1."""
    return _sum_of_clip_means([(1 - score).square() for score in generated.scores])


def discriminator_loss(both: DiscriminatorOutput) -> Tensor:
    """Return the discriminators' least-squares GAN loss for real clips followed by as many generated ones."""
    halves = (score.chunk(2) for score in both.scores)
    return _sum_of_clip_means([(1 - recorded).square() + generated.square() for recorded, generated in halves])


def feature_matching_loss(generated: DiscriminatorOutput, recorded: DiscriminatorOutput) -> Tensor:
    """Return the feature-matching loss: the L1 distance between discriminator features of generated and real audio."""
    return _sum_of_clip_means(
        [(fake - real).abs() for fake, real in zip(generated.features, recorded.features, strict=True)]
    )


def relativistic_loss(first: Sequence[Tensor], second: Sequence[Tensor]) -> Tensor:
    """Return the truncated pointwise relativistic GAN loss between two lists of discriminator scores.

    The loss is the mean squared shortfall at the points where `first` leads `second` by less than the clip's median
    lead, capped at a maximum. A discriminator passes the scores of real audio as `first`, and a generator passes those
    of generated audio.
    """
    losses = []
    for ahead, behind in zip(first, second, strict=True):
        leads = (ahead.float() - behind.float()).flatten(1).sort().values
        middle = (leads.shape[1] - 1) // 2  # Of two middle values, this takes the lower one.
        shortfalls = leads[:, middle, None] - leads[:, :middle]
        mean = shortfalls.square().sum(1) / (shortfalls > 0).sum(1).clamp(min=1)
        losses.append(mean.clamp(max=_MAX_RELATIVISTIC_LOSS))
    return _sum_of_clip_means(losses)


def _sum_of_clip_means(errors: Sequence[Tensor]) -> Tensor:
    return torch.stack([sum_clip_means(error) for error in errors]).sum()
