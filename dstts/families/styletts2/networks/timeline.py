"""Lay the clips of a batch end to end, so that one convolution runs on all of them without computing their padding."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence


@dataclass(frozen=True)
class Timeline:
    """Map the frames of several clips onto one time axis, with a gap after each clip.

    A convolution treats each clip as if it were alone, provided that the gaps hold zeros and are as wide as its reach.
    """

    counts: tuple[int, ...]
    spans: tuple[int, ...]  # Each is a clip's number of frames together with its gap.
    clips: Tensor  # (time,): the clip that a frame or gap belongs to
    positions: Tensor  # (time,): the frame's index in that clip, or 0 in a gap
    real: Tensor  # (time,): False in the gaps

    @classmethod
    def of(cls, counts: Sequence[int], spans: Sequence[int], device: torch.device) -> Self:
        clips = torch.tensor([clip for clip, span in enumerate(spans) for _ in range(span)])
        positions = torch.cat([torch.arange(span) for span in spans])
        real = positions < torch.tensor(counts)[clips]
        tensors = (each.to(device, non_blocking=True) for each in (clips, positions * real, real))
        return cls(tuple(counts), tuple(spans), *tensors)

    def pack(self, padded: Tensor) -> Tensor:
        """Turn a padded batch, (clips, channels, frames), into (1, channels, time) with zeros in the gaps."""
        return padded[self.clips, :, self.positions].T.where(self.real, 0)[None]

    def unpack(self, packed: Tensor) -> Tensor:
        """Turn (1, channels, time) into a batch that is padded with zeros, (clips, frames, channels)."""
        pieces = zip(packed[0].T.split(list(self.spans)), self.counts, strict=True)
        return pad_sequence([piece[:count] for piece, count in pieces], batch_first=True)

    def membership(self) -> Tensor:
        """Return a (clips, time) mask of each clip's own frames."""
        return (self.clips == torch.arange(len(self.counts), device=self.clips.device)[:, None]) & self.real
