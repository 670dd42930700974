"""Batch norm over the unpadded frames of fixed groups of clips, whichever ranks have them.

Its running averages advance once a step, by the whole global batch.
"""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dstts.api.spec import Draw, norm_groups, pooled

EPSILON = 1e-5
MOMENTUM = 0.1


def memberships(draws: Sequence[Draw], clips: int, most: int) -> Tensor:
    """(draws, groups): which of the groups of a global batch of `clips` each is in."""
    groups = torch.tensor(norm_groups(clips, most))
    return F.one_hot(groups)[[draw.slot for draw in draws]].float()


class BatchNorm(nn.Module):
    running_mean: Tensor
    running_var: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(channels))
        self.bias = nn.Parameter(torch.zeros(channels))
        self.register_buffer("running_mean", torch.zeros(channels))
        self.register_buffer("running_var", torch.ones(channels))
        self.moments: Tensor | None = None  # of the last call: count, sum and sum of squares, about the running mean

    def forward(self, x: Tensor, real: Tensor | None = None, groups: Tensor | None = None) -> Tensor:
        """(clips, channels, time). `real` (clips, time) says which frames count. Frozen, it uses its averages.

        `groups` comes from `memberships`. Without it, the clips are one group. All arithmetic is in fp32 at least.
        """
        centred = x - self.running_mean[:, None]  # so that the variance is no small difference of large sums
        if self.training and self.weight.requires_grad:
            groups = (x.new_ones(len(x), 1) if groups is None else groups).double()
            by_clip = _moments(centred, real)
            self.moments = by_clip.detach().sum(1).to(centred.dtype)
            of_group = groups @ pooled(groups.T @ by_clip)
            mean, variance = (each.to(centred.dtype) for each in _mean_and_variance(of_group))
        else:
            self.moments = centred.new_zeros(3, x.shape[1])
            mean = torch.zeros_like(self.running_mean)
            variance = self.running_var
        gain = self.weight * (variance + EPSILON).rsqrt()
        return torch.addcmul((self.bias - mean * gain)[..., None], centred, gain[..., None]).to(x.dtype)

    def advance(self, moments: Tensor) -> None:
        count = moments[0]
        (mean, variance) = _mean_and_variance(moments)
        rate = MOMENTUM * (count > 1)
        self.running_mean += rate * mean
        self.running_var.lerp_(variance * count / (count - 1).clamp(min=1), rate)


def _moments(x: Tensor, real: Tensor | None) -> Tensor:
    """(3, clips, channels), in float64: a steady sound's variance is a small difference of these sums."""
    if real is None:
        count: Tensor | int = x.shape[2]
        variance, mean = torch.var_mean(x, dim=2, correction=0)
    else:
        count = real.sum(1, keepdim=True)
        variance, mean = _MaskedVarianceAndMean.apply(x, (real.to(x.dtype) / count.clamp(min=1))[:, None])
    mean = mean.double()
    return count * torch.stack([torch.ones_like(mean), mean, torch.addcmul(variance, mean, mean)])


class _MaskedVarianceAndMean(torch.autograd.Function):
    """Over time, by the frames' `shares` (clips, 1, time). Autograd would keep a second tensor as large as `x`."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, shares: Tensor) -> tuple[Tensor, Tensor]:
        mean = (x * shares).sum(2)
        ctx.save_for_backward(x, mean, shares)
        return (x - mean[..., None]).square_().mul_(shares).sum(2), mean

    @staticmethod
    def backward(ctx: Any, of_variance: Tensor, of_mean: Tensor) -> tuple[Tensor, None]:
        x, mean, shares = ctx.saved_tensors
        return (x - mean[..., None]).mul_(2 * of_variance[..., None]).add_(of_mean[..., None]).mul_(shares), None


def _mean_and_variance(moments: Tensor) -> tuple[Tensor, Tensor]:
    mean, mean_square = moments[1:] / moments[0].clamp(min=1)
    return mean, (mean_square - mean.square()).clamp(min=0)


def _norms(network: nn.Module) -> list[BatchNorm]:
    return [module for module in network.modules() if isinstance(module, BatchNorm)]


def moments_of(network: nn.Module) -> Tensor:
    """What its norms have just seen, for a `Statistic`. The forward pass must have called each of them once."""
    seen = [norm.moments for norm in _norms(network)]
    return torch.cat([moments for moments in seen if moments is not None], dim=1)


def advance_norms(network: nn.Module, moments: Tensor) -> None:
    """By the sum of `moments_of` over the global batch."""
    norms = _norms(network)
    for norm, own in zip(norms, moments.split([len(norm.running_mean) for norm in norms], dim=1), strict=True):
        norm.advance(own)
