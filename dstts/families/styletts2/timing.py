"""The times of a sentence's phonemes, from their predicted durations."""

from collections.abc import Sequence

import torch
from torch import Tensor


def phoneme_starts(symbols: Sequence[str], token_of_pair: Tensor, hop: int, early: int = 0) -> list[tuple[str, int]]:
    """Return each symbol with the sample at which it starts, moved `early` samples forward.

    The tokens are the symbols between two pads. The last pad is returned as a space, which marks the end.
    """
    first_pairs = torch.searchsorted(token_of_pair.cpu(), torch.arange(1, len(symbols) + 2))
    starts = (2 * hop * first_pairs - early).clamp(min=0)
    return list(zip([*symbols, " "], starts.tolist(), strict=True))
