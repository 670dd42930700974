"""Guided attention (Tachibana et al., 2018): the text and its recording should advance together."""

import torch
from torch import Tensor

from dstts.families.tacotron.batches import Batch

WIDTH = 0.4


def off_diagonal(attention: Tensor, batch: Batch) -> Tensor:
    """A penalty, summed over the batch's `cells`."""
    in_time, in_text = ((own.real.cumsum(1) - 1) / own.real.sum(1, keepdim=True) for own in (batch.steps, batch.text))
    penalty = 1 - torch.exp(-(in_time[:, :, None] - in_text[:, None]).square() / (2 * WIDTH**2))
    return (attention * penalty * batch.cells).sum()
