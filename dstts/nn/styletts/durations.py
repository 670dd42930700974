"""Compute the losses of predicted phoneme durations, and turn durations into start times."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from dstts.nn.lengths import Lengths


def duration_losses(logits: Tensor, durations: Tensor, lengths: Lengths) -> dict[str, Tensor]:
    """Return the L1 and binary cross-entropy losses of predicted durations, averaged per clip and summed over clips.

    Durations count pairs of mel frames. A token's logit k predicts whether the token lasts longer than k pairs.
    """
    longer = (durations[..., None] > torch.arange(logits.shape[2], device=logits.device)).float()
    entropy = F.binary_cross_entropy_with_logits(logits, longer, reduction="none").mean(2)
    error = (logits.sigmoid().sum(2) - durations).abs()
    # The pad tokens at both ends absorb the silence, whose length the text cannot predict.
    return {
        "duration": masked_means(error[:, 1:-1], lengths.real[:, 2:]),
        "duration_ce": masked_means(entropy, lengths.real),
    }


def masked_means(values: Tensor, mask: Tensor) -> Tensor:
    """Average (clips, length) values over each clip's unpadded positions, and sum these means over the clips."""
    return ((values * mask).sum(1) / mask.sum(1).clamp(min=1)).sum()


def phoneme_starts(symbols: Sequence[str], token_of_pair: Tensor, hop: int, early: int = 0) -> list[tuple[str, int]]:
    """Return each phoneme symbol with the audio sample at which it starts, shifted `early` samples earlier.

    `token_of_pair` gives the token index of each pair of mel frames. The tokens are the symbols with a pad token at
    each end. The last pad is returned as a space, which marks the end.
    """
    first_pairs = torch.searchsorted(token_of_pair.cpu(), torch.arange(1, len(symbols) + 2))
    starts = (2 * hop * first_pairs - early).clamp(min=0)
    return list(zip([*symbols, " "], starts.tolist(), strict=True))
