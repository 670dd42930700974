"""The lengths of padded sequences, and recurrent layers that heed them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor, nn


@dataclass(frozen=True)
class Lengths:
    counts: tuple[int, ...]  # on the host, so that nothing waits for the device
    real: Tensor  # (clips, longest): False in the padding

    @classmethod
    def of(cls, counts: Sequence[int], device: torch.device | None = None) -> "Lengths":
        return cls(
            tuple(counts), torch.arange(max(counts), device=device) < torch.tensor(counts, device=device)[:, None]
        )

    @classmethod
    def whole(cls, tokens: Tensor) -> "Lengths":
        """Of (clips, longest) without padding. A traced graph then takes any length."""
        return cls((int(tokens.shape[1]),) * len(tokens), torch.ones_like(tokens, dtype=torch.bool))


class BiLstm(nn.LSTM):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs // 2, batch_first=True, bidirectional=True)

    def train(self, mode: bool = True) -> Self:
        """It has no dropout, and cuDNN passes no gradient through an LSTM in eval mode."""
        return super().train(True)

    def forward(self, x: Any, hx: Any = None) -> Any:
        """Without autocast: rounding adds up along a recurrence, and most CPUs have no 16-bit kernel for it."""
        with torch.autocast(x.device.type, enabled=False):
            return super().forward(x.to(self.weight_ih_l0.dtype), hx)


def run_both_ways(layer: nn.LSTM | nn.GRU, x: Tensor, lengths: Lengths) -> Tensor:
    """(clips, time, width). Neither direction reads the padding, which comes out as zeros.

    The backward direction gets a copy with the padding in front. Packing would make the host wait for a GPU, and
    keep a CPU from its fused kernel.
    """
    if min(lengths.counts) == x.shape[1]:
        return layer(x)[0]
    padding = (~lengths.real).sum(1, keepdim=True)
    from_start, from_end = layer(torch.cat([x, _rolled(x, padding)]))[0].chunk(2)
    forward = from_start.chunk(2, dim=2)[0]
    backward = _rolled(from_end.chunk(2, dim=2)[1], -padding)
    return torch.cat([forward, backward], dim=2) * lengths.real[..., None]


def _rolled(x: Tensor, shifts: Tensor) -> Tensor:
    places = (torch.arange(x.shape[1], device=x.device) - shifts) % x.shape[1]
    return x.gather(1, places[..., None].expand_as(x))
