"""Least-squares GAN losses. Each is a mean within a clip, summed over the clips and over the discriminators."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from dstts.speech.spectra import clip_means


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


def _total(errors: Sequence[Tensor]) -> Tensor:
    return torch.stack([clip_means(error) for error in errors]).sum()
