"""Pack the GPT's training sequences end to end. Each sequence is one clip's voice latents, text and audio codes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from dstts.api.nn import Packing, concat_ranges
from dstts.families.xtts.config import STOP_TARGETS

IGNORE_INDEX = -100  # A target with this value adds nothing to the loss.

Integers = Sequence[int] | NDArray[np.integer]


class Segment(NamedTuple):
    """Hold the input tokens and the next-token targets of either one clip's text or its audio codes."""

    inputs: NDArray[np.int64]
    targets: NDArray[np.int64]


def text_segment(tokens: Integers, start: int, stop: int, with_stop: bool) -> Segment:
    """Return the inputs and targets for a clip's text. The stop token is an input only if `with_stop` is set."""
    inputs = _concat([start], tokens, [stop])
    targets = _concat(tokens, [stop, IGNORE_INDEX])
    return Segment(inputs, targets) if with_stop else Segment(inputs[:-1], targets[:-1])


def code_segment(inputs: Integers, targets: Integers, start: int, stop: int) -> Segment:
    """Add start and stop tokens to a clip's audio codes. The input codes may be a noisy copy of the target codes."""
    return Segment(_concat([start], inputs, [stop] * (STOP_TARGETS - 1)), _concat(targets, [stop] * STOP_TARGETS))


def _concat(*parts: Integers) -> NDArray[np.int64]:
    return np.concatenate(parts, dtype=np.int64, casting="unsafe")  # NumPy takes an empty list for floats.


@dataclass(frozen=True)
class PackedSegments:
    """Hold either the text tokens or the audio codes of all clips in a micro-batch, concatenated into flat tensors."""

    inputs: Tensor
    positions: Tensor  # These start at 0 in each clip.
    targets: Tensor
    indices: Tensor  # These say where each token lies in the packed sequences.
    lengths: tuple[int, ...]

    @classmethod
    def join(cls, segments: Sequence[Segment], starts: Integers) -> Self:
        """Concatenate all clips' text tokens, or all their audio codes, and record their indices in the packed batch.

        `starts` gives the index at which each clip's segment begins there.
        """
        lengths = tuple(len(segment.inputs) for segment in segments)
        return cls(
            inputs=torch.from_numpy(_concat(*(segment.inputs for segment in segments))),
            positions=torch.from_numpy(concat_ranges([0] * len(lengths), lengths)),
            targets=torch.from_numpy(_concat(*(segment.targets for segment in segments))),
            indices=torch.from_numpy(concat_ranges(starts, lengths)),
            lengths=lengths,
        )


@dataclass(frozen=True)
class GptSequences:
    """Hold a micro-batch of training sequences for XTTS's GPT, packed end to end without padding."""

    text: PackedSegments
    codes: PackedSegments
    order: Tensor  # This permutes (all voice latents, all text, all codes) into the packed sequences.
    packing: Packing

    @classmethod
    def pack(cls, voice_latents: int, texts: Sequence[Segment], codes: Sequence[Segment]) -> Self:
        """Pack the clips into one unpadded batch for the GPT, each as its voice latents, its text and its audio codes.

        `voice_latents` is the number of positions to reserve for the voice.
        """
        packing = Packing.of([voice_latents + len(t.inputs) + len(c.inputs) for t, c in zip(texts, codes, strict=True)])
        starts = packing.bounds[:-1].numpy()
        all_text = PackedSegments.join(texts, starts + voice_latents)
        all_codes = PackedSegments.join(codes, starts + voice_latents + all_text.lengths)
        voice_indices = concat_ranges(starts, [voice_latents] * len(starts))
        indices = _concat(voice_indices, all_text.indices.numpy(), all_codes.indices.numpy())
        order = np.empty_like(indices)
        order[indices] = np.arange(len(indices))
        return cls(all_text, all_codes, torch.from_numpy(order), packing)
