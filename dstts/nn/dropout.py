"""Implement dropout whose masks for a clip are the same in any micro-batch, on any rank and on any device.

Each time step of a clip has a random 32-bit key, and each channel has an odd one. Their product, which wraps around,
decides whether an element is kept. This needs no random generator, so a block that activation checkpointing recomputes
gets the same masks.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor, nn

from dstts.api.spec import Draw, derive_seed

_HALF = 2**31  # This is half of the range of a 32-bit key.


@dataclass(frozen=True)
class Dropout:
    """Hold the random keys from which one dropout layer derives its masks, and apply dropout when called.

    `dropout["name"]` derives the keys of another layer, which are independent of these and of every other name's.
    """

    places: Tensor | None = None  # (clips, time), or (tokens,) for packed sequences. With None, nothing is dropped.
    channels: Tensor | None = None

    @classmethod
    def padded(cls, draws: Sequence[Draw], length: int, width: int) -> "Dropout":
        """Draw dropout keys for a padded batch, for tensors of up to `length` time steps and `width` channels."""
        return cls(torch.stack([_places(draw, length) for draw in draws]), _channels(width))

    @classmethod
    def packed(cls, draws: Sequence[Draw], lengths: Sequence[int], width: int) -> "Dropout":
        """Draw dropout keys for sequences of the given lengths that are packed end to end."""
        return cls(torch.cat([_places(*each) for each in zip(draws, lengths, strict=True)]), _channels(width))

    def __getitem__(self, name: str | int) -> "Dropout":
        if self.places is None:
            return self
        flips, factor = _scrambling(name)
        return Dropout((self.places ^ flips) * factor, self.channels)

    def if_training(self, module: nn.Module) -> "Dropout":
        """Return this dropout if the module is in training mode, and otherwise one that drops nothing."""
        return self if module.training else NO_DROPOUT

    def of_clips(self, clips: slice) -> "Dropout":
        """Return a dropout that gives a slice of the batch the same masks as those clips get in the whole batch.

        For packed sequences, the slice counts tokens.
        """
        return self if self.places is None else Dropout(self.places[clips], self.channels)

    def at(self, clips: Tensor, steps: Tensor) -> "Dropout":
        """Return a dropout for one sequence whose time steps are the given steps of the given padded clips."""
        return self if self.places is None else Dropout(self.places[clips, steps][None], self.channels)

    def kept(self, rate: float, length: int, width: int) -> Tensor:
        """Return the boolean mask of the elements that dropout keeps, with shape (clips, length, width)."""
        assert self.places is not None and self.channels is not None
        return self.places.narrow(-1, 0, length)[..., None] * self.channels.narrow(0, 0, width) >= _threshold(rate)

    def drops(self, rate: float) -> bool:
        return rate > 0 and self.places is not None

    def __call__(self, x: Tensor, rate: float) -> Tensor:
        """Apply dropout to a tensor of shape (clips, time, width), or (tokens, width) for packed sequences."""
        return _masked(x, self.kept(rate, *x.shape[-2:]), rate) if self.drops(rate) else x

    def of_attention(self, weights: Tensor, rate: float) -> Tensor:
        """Apply dropout to the attention weights of one sequence, which have shape (heads, queries, keys).

        This needs one channel key for each pair of an attention key and a head.
        """
        assert self.places is not None and self.channels is not None
        heads, _, keys = weights.shape
        channels = self.channels.narrow(0, 0, keys * heads).view(keys, 1, heads).permute(2, 1, 0).contiguous()
        return _masked(weights, self.places[:, None] * channels >= _threshold(rate), rate)

    def channels_first(self, x: Tensor, rate: float) -> Tensor:
        """Apply dropout to a tensor of shape (clips, width, time)."""
        return self(x.mT, rate).mT


NO_DROPOUT = Dropout()


def _masked(x: Tensor, kept: Tensor, rate: float) -> Tensor:
    """Apply a dropout mask: zero the elements that are not `kept`, and scale the others by 1 / (1 - rate).

    The operator that is used takes one GPU kernel forward and one backward.
    """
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
    """Draw random 32-bit keys. A longer draw begins with the keys of a shorter one, so padding changes no mask."""
    return torch.randint(-_HALF, _HALF, (count,), generator=generator, dtype=torch.int32)
