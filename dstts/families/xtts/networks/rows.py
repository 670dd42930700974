"""The GPT's training input: for each clip its voice latents, text and codes, all clips end to end."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

import torch
from torch import Tensor

from dstts.families.xtts.networks.attention import Packing

IGNORED = -100  # a target that no loss is taken for
STOP_TARGETS = 4  # XTTS learns to say "stop" this often after the last code
EXTRA_CODE_POSITIONS = STOP_TARGETS
EXTRA_TEXT_POSITIONS = 2


@dataclass(frozen=True)
class Segment:
    """One clip's text or codes."""

    inputs: Sequence[int]
    targets: Sequence[int]


def text_segment(tokens: Sequence[int], start: int, stop: int, with_stop: bool) -> Segment:
    if with_stop:
        return Segment([start, *tokens, stop], [*tokens, stop, IGNORED])
    return Segment([start, *tokens], [*tokens, stop])


def code_segment(heard: Sequence[int], wanted: Sequence[int], start: int, stop: int) -> Segment:
    """The codes that the GPT is shown may be noisier than those that it must predict."""
    return Segment([start, *heard, *[stop] * (STOP_TARGETS - 1)], [*wanted, *[stop] * STOP_TARGETS])


@dataclass(frozen=True)
class Segments:
    """All clips' texts, or all their codes. Every tensor is (tokens,)."""

    inputs: Tensor
    positions: Tensor  # from 0 in each clip
    targets: Tensor
    places: Tensor  # in the packed sequence
    lengths: tuple[int, ...]

    @classmethod
    def join(cls, segments: Sequence[Segment], starts: Sequence[int]) -> "Segments":
        lengths = tuple(len(segment.inputs) for segment in segments)
        columns = (
            (segment.inputs for segment in segments),
            map(range, lengths),
            (segment.targets for segment in segments),
            (range(start, start + length) for start, length in zip(starts, lengths, strict=True)),
        )
        inputs, positions, targets, places = (torch.tensor(list(chain.from_iterable(column))) for column in columns)
        return cls(inputs, positions, targets, places, lengths)


@dataclass(frozen=True)
class Rows:
    text: Segments
    codes: Segments
    order: Tensor  # takes (all voice latents, all text, all codes) to the packed sequence
    packing: Packing

    @classmethod
    def pack(cls, voice_latents: int, texts: Sequence[Segment], codes: Sequence[Segment]) -> "Rows":
        packing = Packing.of([voice_latents + len(t.inputs) + len(c.inputs) for t, c in zip(texts, codes, strict=True)])
        starts = packing.bounds[:-1].long()
        text_starts = (starts + voice_latents).tolist()
        all_text = Segments.join(texts, text_starts)
        all_codes = Segments.join(codes, [a + b for a, b in zip(text_starts, all_text.lengths, strict=True)])
        voice_places = (starts[:, None] + torch.arange(voice_latents)).flatten()
        return cls(all_text, all_codes, torch.cat([voice_places, all_text.places, all_codes.places]).argsort(), packing)
