"""Clips as a Tacotron reads them, and a micro-batch of those."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from dstts.data.cache import text_key
from dstts.data.dataset import Dataset
from dstts.families.mel_models import FEATURES_VERSION
from dstts.families.tacotron.config import SharedSettings
from dstts.families.tacotron.text import Inventory
from dstts.nn.dropout import NO_DROPOUT, Dropout
from dstts.nn.lengths import Lengths


class Example(NamedTuple):
    tokens: Tensor
    mel: Tensor  # (frames, bands), on the model's scale
    speaker: int

    def to(self, device: torch.device) -> "Example":
        return Example(self.tokens.to(device), self.mel.to(device), self.speaker)


class Examples:
    def __init__(self, settings: SharedSettings, inventory: Inventory, dataset: Dataset) -> None:
        self._settings = settings
        self._inventory = inventory
        self._clips = dataset.clips
        self.text_version = f"{settings.text.version()} {inventory.symbols}"
        self.audio_version = f"{FEATURES_VERSION} {settings.mel!r} {settings.audio!r} {settings.scale!r}"

    def text_keys(self) -> list[bytes]:
        return [text_key(clip.text, clip.language) for clip in self._clips]

    def tokens(self, clip: int) -> Tensor:
        row = self._clips[clip]
        text = self._settings.text
        return torch.tensor(self._inventory.tokens(text.spell(row.text, row.language), text), dtype=torch.int32)

    def speaker(self, clip: int) -> int:
        return self._inventory.speaker_rows.get(self._clips[clip].speaker, 0)

    def mel(self, clip: int) -> Tensor:
        return self._settings.scale.write(self._settings.mel.levels(self._audio(clip)))

    def frames(self, clip: int) -> Tensor:
        mel = self._settings.mel
        trimmed = self._settings.audio.trim_db
        samples = len(self._audio(clip)) if trimmed else self._clips[clip].audio.samples(mel.sample_rate)
        return torch.tensor([mel.frames(samples)])

    def _audio(self, clip: int) -> Tensor:
        mel = self._settings.mel
        return self._settings.audio.apply(self._clips[clip].audio.read(mel.sample_rate), mel)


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
    def of(cls, examples: Sequence[Example], settings: SharedSettings, reduction: int) -> Self:
        device = examples[0].mel.device
        frames = [len(each.mel) for each in examples]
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
