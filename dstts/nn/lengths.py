"""Track the lengths of padded sequences, and run bidirectional recurrent layers without reading the padding."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor, nn


@dataclass(frozen=True)
class Lengths:
    """Hold the lengths of the sequences in a padded batch, both as integers and as a mask."""

    counts: tuple[int, ...]  # These stay on the host, so that reading them never waits for the device.
    real: Tensor  # This mask has shape (clips, max length), and is False in the padding.

    @classmethod
    def of(cls, counts: Sequence[int], device: torch.device | None = None) -> "Lengths":
        return cls(
            tuple(counts), torch.arange(max(counts), device=device) < torch.tensor(counts, device=device)[:, None]
        )

    @classmethod
    def whole(cls, tokens: Tensor) -> "Lengths":
        """Return the lengths of a batch of tokens that has no padding, so that a traced graph accepts any length."""
        return cls((int(tokens.shape[1]),) * len(tokens), torch.ones_like(tokens, dtype=torch.bool))


class BiLstm(nn.LSTM):
    """Run a bidirectional LSTM whose two directions together output `outputs` channels."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs // 2, batch_first=True, bidirectional=True)

    def train(self, mode: bool = True) -> Self:
        """Stay in training mode at all times, since cuDNN cannot backpropagate through an LSTM in eval mode.

        The layer has no dropout, so its output is the same in both modes.
        """
        return super().train(True)

    def forward(self, x: Any, hx: Any = None) -> Any:
        """Run the LSTM without autocast, since rounding errors add up over time and most CPUs have no 16-bit kernel."""
        with torch.autocast(x.device.type, enabled=False):
            return super().forward(x.to(self.weight_ih_l0.dtype), hx)


def run_bidirectional(layer: nn.LSTM | nn.GRU, x: Tensor, lengths: Lengths) -> Tensor:
    """Run a bidirectional RNN over a padded batch, (clips, time, width), so that neither direction reads the padding.

    The output is zero in the padding. The backward direction reads a copy that has the padding in front. PyTorch's
    packed sequences would make the host wait for a GPU, and would stop a CPU from using its fused kernel.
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
