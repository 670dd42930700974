"""The lengths of padded sequences."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence


@dataclass(frozen=True)
class Lengths:
    counts: tuple[int, ...]  # on the host, so that nothing waits for the device
    real: Tensor  # (clips, longest): False in the padding

    @classmethod
    def of(cls, counts: Sequence[int], device: torch.device | None = None) -> "Lengths":
        return cls(
            tuple(counts), torch.arange(max(counts), device=device) < torch.tensor(counts, device=device)[:, None]
        )


def run_lstm(lstm: nn.LSTM, x: Tensor, lengths: Lengths) -> Tensor:
    """(clips, time, width). Neither direction reads the padding, which comes out as zeros."""
    packed = pack_padded_sequence(x, torch.tensor(lengths.counts), batch_first=True, enforce_sorted=False)
    return pad_packed_sequence(lstm(packed)[0], batch_first=True, total_length=x.shape[1])[0]
