"""Dropout that follows the clips: a clip's masks are the same in any micro-batch, on any rank and any device.

Each place in time of a clip has a random 32-bit key, and each channel an odd one. An element is kept or dropped by
their product, which wraps around. That takes no generator, so a recomputed block gets the same masks.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from dstts.api.spec import Draw, derive_seed

_HALF = 2**31  # of the range of a key


@dataclass(frozen=True)
class Dropout:
    """One dropout layer's randomness. `dropout["name"]` gives another, independent of it and of all other names."""

    places: Tensor | None = None  # (clips, time), or (tokens,) for packed rows. None: nothing is dropped
    channels: Tensor | None = None

    @classmethod
    def padded(cls, draws: Sequence[Draw], length: int, width: int) -> "Dropout":
        """For tensors up to this long and wide."""
        return cls(torch.stack([_places(draw, length) for draw in draws]), _channels(width))

    @classmethod
    def packed(cls, draws: Sequence[Draw], lengths: Sequence[int], width: int) -> "Dropout":
        return cls(torch.cat([_places(*each) for each in zip(draws, lengths, strict=True)]), _channels(width))

    def __getitem__(self, name: str | int) -> "Dropout":
        if self.places is None:
            return self
        flips, factor = (derive_seed(name, role) % _HALF for role in ("flips", "factor"))
        return Dropout((self.places ^ flips) * (factor | 1), self.channels)

    def if_training(self, module: nn.Module) -> "Dropout":
        return self if module.training else NO_DROPOUT

    def of_clips(self, clips: slice) -> "Dropout":
        """Of packed rows, the slice counts tokens."""
        return self if self.places is None else Dropout(self.places[clips], self.channels)

    def kept(self, rate: float, length: int, width: int) -> Tensor:
        """(clips, length, width)"""
        assert self.places is not None and self.channels is not None
        return self.places.narrow(-1, 0, length)[..., None] * self.channels.narrow(0, 0, width) >= _threshold(rate)

    def drops(self, rate: float) -> bool:
        return rate > 0 and self.places is not None

    def __call__(self, x: Tensor, rate: float) -> Tensor:
        """(clips, time, width), or (tokens, width)"""
        return x * self.kept(rate, *x.shape[-2:]) / (1 - rate) if self.drops(rate) else x

    def channels_first(self, x: Tensor, rate: float) -> Tensor:
        """(clips, width, time)"""
        return self(x.mT, rate).mT


NO_DROPOUT = Dropout()


def _threshold(rate: float) -> int:
    return int(2 * _HALF * rate) - _HALF


def _places(draw: Draw, length: int) -> Tensor:
    return _keys(length, draw.randomness.generator("dropout"))


def _channels(width: int) -> Tensor:
    return _keys(width, torch.Generator().manual_seed(0)) | 1


def _keys(count: int, generator: torch.Generator) -> Tensor:
    """A longer row begins like a shorter one, so padding changes nothing."""
    return torch.randint(-_HALF, _HALF, (count,), generator=generator, dtype=torch.int32)
