"""Implement batch norm over the unpadded frames of fixed groups of clips, whichever ranks hold those clips.

The running averages are updated once per optimizer step, from the whole global batch.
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
    """Return a one-hot matrix that assigns a micro-batch's clips to the groups that share batch norm statistics.

    Its shape is (draws, groups). The global batch has `clips` clips, and is split into groups of at most `most`.
    """
    return F.one_hot(torch.tensor(norm_groups(clips, most)))[[draw.slot for draw in draws]].float()


class BatchNorm(nn.Module):
    """Apply batch normalisation that ignores padding, and gives the same result however a batch is split over ranks."""

    running_mean: Tensor
    running_var: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(channels))
        self.bias = nn.Parameter(torch.zeros(channels))
        self.register_buffer("running_mean", torch.zeros(channels))
        self.register_buffer("running_var", torch.ones(channels))
        # These are the last call's count, sum and sum of squares, taken after subtracting the running mean.
        self.moments: Tensor | None = None

    def forward(self, x: Tensor, real: Tensor | None = None, groups: Tensor | None = None) -> Tensor:
        """Normalise a tensor of shape (clips, channels, time). A frozen layer uses its running averages.

        `real` is a mask of shape (clips, time) that selects the frames which count. `groups` comes from `memberships`,
        and without it all clips form one group. The computation runs in at least fp32.
        """
        centred = x - self.running_mean[:, None]  # Centring avoids catastrophic cancellation in the variance.
        if self.training and self.weight.requires_grad:
            groups = (x.new_ones(len(x), 1) if groups is None else groups).double()
            by_clip = _moments(centred, real)
            self.moments = by_clip.detach().sum(1).to(centred.dtype)
            group_moments = groups @ pooled(groups.T @ by_clip)
            mean, variance = (each.to(centred.dtype) for each in _mean_and_variance(group_moments))
        else:
            self.moments = centred.new_zeros(3, x.shape[1])
            mean = torch.zeros_like(self.running_mean)
            variance = self.running_var
        gain = self.weight * (variance + EPSILON).rsqrt()
        return torch.addcmul((self.bias - mean * gain)[..., None], centred, gain[..., None]).to(x.dtype)

    def advance(self, moments: Tensor) -> None:
        """Update the running mean and variance from the count, sum and sum of squares of one global batch."""
        count = moments[0]
        mean, variance = _mean_and_variance(moments)
        rate = MOMENTUM * (count > 1)
        self.running_mean += rate * mean
        self.running_var.lerp_(variance * count / (count - 1).clamp(min=1), rate)


def _moments(x: Tensor, real: Tensor | None) -> Tensor:
    """Return each clip's frame count, sum and sum of squares over time, with shape (3, clips, channels).

    They are in float64, because the variance of a steady sound is a small difference between these sums.
    """
    if real is None:
        count: Tensor | int = x.shape[2]
        variance, mean = torch.var_mean(x, dim=2, correction=0)
    else:
        count = real.sum(1, keepdim=True)
        variance, mean = _MaskedVarianceAndMean.apply(x, (real.to(x.dtype) / count.clamp(min=1))[:, None])
    mean = mean.double()
    return count * torch.stack([torch.ones_like(mean), mean, torch.addcmul(variance, mean, mean)])


class _MaskedVarianceAndMean(torch.autograd.Function):
    """Compute the weighted variance and mean over time, with a backward pass that saves memory.

    The frames' weights have shape (clips, 1, time). Autograd would keep a second tensor as large as the input.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
        mean = (x * weights).sum(2)
        ctx.save_for_backward(x, mean, weights)
        return (x - mean[..., None]).square_().mul_(weights).sum(2), mean

    @staticmethod
    def backward(ctx: Any, grad_variance: Tensor, grad_mean: Tensor) -> tuple[Tensor, None]:
        x, mean, weights = ctx.saved_tensors
        return (x - mean[..., None]).mul_(2 * grad_variance[..., None]).add_(grad_mean[..., None]).mul_(weights), None


def _mean_and_variance(moments: Tensor) -> tuple[Tensor, Tensor]:
    mean, mean_square = moments[1:] / moments[0].clamp(min=1)
    return mean, (mean_square - mean.square()).clamp(min=0)


def _norms(network: nn.Module) -> list[BatchNorm]:
    return [module for module in network.modules() if isinstance(module, BatchNorm)]


def moments_of(network: nn.Module) -> Tensor:
    """Collect the batch statistics from the last forward pass of a network's batch norm layers, for a `Statistic`.

    That forward pass must have called each of the layers exactly once.
    """
    return torch.cat([norm.moments for norm in _norms(network) if norm.moments is not None], dim=1)


def advance_norms(network: nn.Module, moments: Tensor) -> None:
    """Update the running mean and variance of every batch norm layer in a network, from one global batch's statistics.

    `moments` is the result of `moments_of`, summed over that batch.
    """
    norms = _norms(network)
    for norm, layer_moments in zip(
        norms, moments.split([len(norm.running_mean) for norm in norms], dim=1), strict=True
    ):
        norm.advance(layer_moments)
