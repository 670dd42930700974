"""Sums over the ranks in the middle of a forward pass, as batch norm needs them."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from dstts.api.spec import POOL
from dstts.train.cluster.ranks import Ranks


class _SumOverRanks(torch.autograd.Function):
    """Every rank's loss depends on every rank's share, so the gradients are summed too."""

    @staticmethod
    def forward(context: Any, own: Tensor, ranks: Ranks) -> Tensor:
        context.ranks = ranks
        return ranks.sum_in_place(own.clone(memory_format=torch.contiguous_format))

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return context.ranks.sum_in_place(gradient.clone(memory_format=torch.contiguous_format)), None


@contextmanager
def pooling(ranks: Ranks, weight: float) -> Iterator[None]:
    """Makes `spec.pooled` span the ranks. A filler's weight is 0, so it takes part and adds nothing."""
    token = POOL.set(lambda own: _SumOverRanks.apply(own * weight, ranks))
    try:
        yield
    finally:
        POOL.reset(token)
