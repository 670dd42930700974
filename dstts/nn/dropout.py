"""Dropout that follows the clips: a clip's masks are the same in any micro-batch, on any rank and any device.

Each place in time of a clip has a random 32-bit key, and each channel an odd one. An element is kept or dropped by
their product, which wraps around. That takes no generator, so a recomputed block gets the same masks.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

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
        flips, factor = _scrambling(name)
        return Dropout((self.places ^ flips) * factor, self.channels)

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
        return _masked(x, self.kept(rate, *x.shape[-2:]), rate) if self.drops(rate) else x

    def of_attention(self, weights: Tensor, rate: float) -> Tensor:
        """(heads, queries, keys) of one packed row. It takes a channel for each pair of a key and a head."""
        assert self.places is not None and self.channels is not None
        heads, _, keys = weights.shape
        channels = self.channels.narrow(0, 0, keys * heads).view(keys, 1, heads).permute(2, 1, 0).contiguous()
        return _masked(weights, self.places[:, None] * channels >= _threshold(rate), rate)

    def channels_first(self, x: Tensor, rate: float) -> Tensor:
        """(clips, width, time)"""
        return self(x.mT, rate).mT


NO_DROPOUT = Dropout()


def _masked(x: Tensor, kept: Tensor, rate: float) -> Tensor:
    """x * kept / (1 - rate), which a GPU does in one kernel, and its gradient too."""
    return torch.ops.aten.native_dropout_backward(x, kept, 1 / (1 - rate))


@cache
def _scrambling(name: str | int) -> tuple[int, int]:
    return derive_seed(name, "flips") % _HALF, derive_seed(name, "factor") % _HALF | 1


def _threshold(rate: float) -> int:
    return int(2 * _HALF * rate) - _HALF


def _places(draw: Draw, length: int) -> Tensor:
    return _keys(length, draw.randomness.generator("dropout"))


def _channels(width: int) -> Tensor:
    return _keys(width, torch.Generator().manual_seed(0)) | 1


def _keys(count: int, generator: torch.Generator) -> Tensor:
    """A longer row begins like a shorter one, so padding changes nothing."""
    return torch.randint(-_HALF, _HALF, (count,), generator=generator, dtype=torch.int32)
