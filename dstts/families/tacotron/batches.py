"""A micro-batch of texts and their mels."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from dstts.families.seq2seq.settings import Settings
from dstts.nn.dropout import NO_DROPOUT, Dropout
from dstts.nn.lengths import Lengths


class Example(NamedTuple):
    tokens: Tensor
    mel: Tensor  # (frames, bands), on the model's scale
    speaker: int

    def to(self, device: torch.device) -> "Example":
        return Example(self.tokens.to(device), self.mel.to(device), self.speaker)


@dataclass(frozen=True)
class Batch:
    tokens: Tensor  # (clips, tokens)
    text: Lengths
    speakers: Tensor  # (clips)
    mels: Tensor  # (clips, frames, bands), in whole steps
    recorded: Tensor  # (clips, frames): False after the recording's end
    steps: Lengths  # of the decoder
    reduction: int
    dropout: Dropout = NO_DROPOUT
    groups: Tensor | None = None  # of batch norm

    @classmethod
    def of(cls, examples: Sequence[Example], settings: Settings, reduction: int) -> Self:
        device, frames = examples[0].mel.device, [len(each.mel) for each in examples]
        steps = [settings.steps(count, reduction) for count in frames]
        width = max(steps) * reduction
        mels = [F.pad(each.mel, (0, 0, 0, width - len(each.mel)), value=settings.silence) for each in examples]
        return cls(
            tokens=pad_sequence([each.tokens.long() for each in examples], batch_first=True),
            text=Lengths.of([len(each.tokens) for each in examples], device),
            speakers=torch.tensor([each.speaker for each in examples], device=device),
            mels=torch.stack(mels),
            recorded=torch.arange(width, device=device) < torch.tensor(frames, device=device)[:, None],
            steps=Lengths.of(steps, device),
            reduction=reduction,
        )

    @property
    def decoded(self) -> Lengths:
        """The frames of each clip's own steps. They are all that the originals would see of it, were it alone."""
        real = self.steps.real[..., None].expand(-1, -1, self.reduction).flatten(1)
        return Lengths(tuple(count * self.reduction for count in self.steps.counts), real)

    @property
    def cells(self) -> Tensor:
        """(clips, steps, tokens): where the attention is no padding."""
        return self.steps.real[:, :, None] & self.text.real[:, None]
