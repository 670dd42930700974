"""Least-squares GAN losses. Each is a mean within a clip, summed over the clips and over the discriminators."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from dstts.audio.spectra import clip_means

_RELATIVISTIC_CEILING = 0.04


class Verdict(NamedTuple):
    """Every tensor has the clips in its first dimension."""

    scores: list[Tensor]
    features: list[Tensor]


def generator_loss(generated: Verdict) -> Tensor:
    return _total([(1 - score).square() for score in generated.scores])


def discriminator_loss(both: Verdict) -> Tensor:
    """For one verdict on the recorded clips followed by the generated ones."""
    halves = (score.chunk(2) for score in both.scores)
    return _total([(1 - recorded).square() + generated.square() for recorded, generated in halves])


def feature_distance(generated: Verdict, recorded: Verdict) -> Tensor:
    return _total([(ours - theirs).abs() for ours, theirs in zip(generated.features, recorded.features, strict=True)])


def relativistic_loss(first: Sequence[Tensor], second: Sequence[Tensor]) -> Tensor:
    """The truncated pointwise relativistic loss, on the scores of each discriminator.

    It is the mean squared shortfall where `first` leads `second` by less than the clip's median lead, up to a ceiling.
    Discriminators put the recorded scores first, and a generator the generated ones.
    """
    losses = []
    for ahead, behind in zip(first, second, strict=True):
        leads = (ahead.float() - behind.float()).flatten(1).sort().values
        middle = (leads.shape[1] - 1) // 2  # the lower one of two
        shortfalls = leads[:, middle, None] - leads[:, :middle]
        mean = shortfalls.square().sum(1) / (shortfalls > 0).sum(1).clamp(min=1)
        losses.append(mean.clamp(max=_RELATIVISTIC_CEILING))
    return _total(losses)


def _total(errors: Sequence[Tensor]) -> Tensor:
    return torch.stack([clip_means(error) for error in errors]).sum()
