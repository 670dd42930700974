"""Durations, in pairs of frames. A token's logit k says whether it lasts longer than k."""

import torch
import torch.nn.functional as F
from torch import Tensor

from dstts.nn.lengths import Lengths


def duration_losses(logits: Tensor, durations: Tensor, lengths: Lengths) -> dict[str, Tensor]:
    """From (clips, tokens, longest) and (clips, tokens). Each is a mean within a clip, summed over the clips."""
    longer = (durations[..., None] > torch.arange(logits.shape[2], device=logits.device)).float()
    entropy = F.binary_cross_entropy_with_logits(logits, longer, reduction="none").mean(2)
    error = (logits.sigmoid().sum(2) - durations).abs()
    # The pad tokens at both ends take the silence, which the text says nothing about.
    return {
        "duration": token_means(error[:, 1:-1], lengths.real[:, 2:]),
        "duration_ce": token_means(entropy, lengths.real),
    }


def token_means(values: Tensor, real: Tensor) -> Tensor:
    """The mean over the real tokens of each clip, summed over the clips."""
    return ((values * real).sum(1) / real.sum(1).clamp(min=1)).sum()


def differentiable_attention(
    logits: Tensor, lengths: Lengths, position: Tensor, pairs: int, sigma: float
) -> tuple[Tensor, Tensor]:
    """Which token each pair of a crop belongs to, (clips, tokens, pairs), and whose speech is longer than the crop.

    Each token's logits are laid out from its centre on, and blurred by a Gaussian. Only the crop is computed.
    """
    durations = logits.sigmoid().sum(2) * lengths.real
    centres, spare = durations.cumsum(1) - durations / 2, durations.detach().sum(1).round() - pairs
    times = (position * spare.clamp(min=0)).floor()[:, None] + torch.arange(pairs, device=logits.device)
    lag = times[:, None] - torch.arange(logits.shape[2], device=logits.device)[:, None]  # (clips, longest, pairs)
    # Far out, the bell would fall into subnormal numbers, which a CPU computes very slowly.
    distance = ((centres[..., None, None] - 1 - lag[:, None]) / sigma).clamp(-8, 8)
    scores = torch.einsum("ctk,ctkp->ctp", logits, (-0.5 * distance.square()).exp() * (lag >= 0)[:, None])
    return scores.masked_fill(~lengths.real[..., None], -torch.inf).softmax(1), spare > 0
