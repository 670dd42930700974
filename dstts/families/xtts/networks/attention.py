"""The GPT's packed rows, and causal attention over a key-value cache.

A row is one clip: its voice latents, its text and its codes.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from dstts.families.xtts.config import STOP_TARGETS
from dstts.nn.dropout import NO_DROPOUT, Dropout
from dstts.nn.packing import Numbers, Packing, ranges

IGNORED = -100  # a target that no loss is taken for


class LayerCache:
    """One layer's keys and values for one row. It takes the whole prompt first, then a token at a time."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._length = 0
        self._stored: Tensor | None = None  # (2, 1, heads, capacity, size)

    def attend(self, qkv: Tensor, dropout: Dropout = NO_DROPOUT, rate: float = 0.0) -> Tensor:
        tokens, _, heads, size = qkv.shape
        by_head = qkv.permute(1, 2, 0, 3)[:, None]
        if self._stored is None:
            self._stored = qkv.new_empty(2, 1, heads, self._capacity, size)
        start = self._length
        self._length = self._length + tokens
        self._stored[..., start : self._length, :] = by_head[1:]
        key, value = self._stored[..., : self._length, :].unbind()
        return F.scaled_dot_product_attention(by_head[0], key, value, is_causal=start == 0)[0].transpose(0, 1)


@dataclass(frozen=True)
class Segment:
    """One clip's text or codes."""

    inputs: NDArray[np.int64]
    targets: NDArray[np.int64]


def text_segment(tokens: Numbers, start: int, stop: int, with_stop: bool) -> Segment:
    inputs = _joined([start], tokens, [stop])
    targets = _joined(tokens, [stop, IGNORED])
    return Segment(inputs, targets) if with_stop else Segment(inputs[:-1], targets[:-1])


def code_segment(heard: Numbers, wanted: Numbers, start: int, stop: int) -> Segment:
    """The codes that the GPT is shown may be noisier than those that it must predict."""
    return Segment(_joined([start], heard, [stop] * (STOP_TARGETS - 1)), _joined(wanted, [stop] * STOP_TARGETS))


def _joined(*parts: Numbers) -> NDArray[np.int64]:
    return np.concatenate(parts, dtype=np.int64, casting="unsafe")  # An empty list counts as floats.


@dataclass(frozen=True)
class Segments:
    """All clips' texts, or all their codes. Every tensor is (tokens,)."""

    inputs: Tensor
    positions: Tensor  # from 0 in each clip
    targets: Tensor
    places: Tensor  # in the packed sequence
    lengths: tuple[int, ...]

    @classmethod
    def join(cls, segments: Sequence[Segment], starts: Numbers) -> "Segments":
        lengths = tuple(len(segment.inputs) for segment in segments)
        return cls(
            inputs=torch.from_numpy(_joined(*(segment.inputs for segment in segments))),
            positions=torch.from_numpy(ranges([0] * len(lengths), lengths)),
            targets=torch.from_numpy(_joined(*(segment.targets for segment in segments))),
            places=torch.from_numpy(ranges(starts, lengths)),
            lengths=lengths,
        )


@dataclass(frozen=True)
class Rows:
    text: Segments
    codes: Segments
    order: Tensor  # takes (all voice latents, all text, all codes) to the packed sequence
    packing: Packing

    @classmethod
    def pack(cls, voice_latents: int, texts: Sequence[Segment], codes: Sequence[Segment]) -> "Rows":
        packing = Packing.of([voice_latents + len(t.inputs) + len(c.inputs) for t, c in zip(texts, codes, strict=True)])
        starts = packing.bounds[:-1].numpy()
        all_text = Segments.join(texts, starts + voice_latents)
        all_codes = Segments.join(codes, starts + voice_latents + all_text.lengths)
        voice_places = ranges(starts, [voice_latents] * len(starts))
        places = _joined(voice_places, all_text.places.numpy(), all_codes.places.numpy())
        order = np.empty_like(places)
        order[places] = np.arange(len(places))
        return cls(all_text, all_codes, torch.from_numpy(order), packing)
