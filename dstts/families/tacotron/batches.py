"""Load clips as tokens and mel spectrograms for a Tacotron, and pad them into micro-batches."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from dstts.api import Clip
from dstts.api.nn import NO_DROPOUT, Dropout, Lengths
from dstts.api.text import text_key
from dstts.families.mel_models import FEATURES_VERSION
from dstts.families.tacotron.config import SharedSettings
from dstts.families.tacotron.text import Inventory


class Example(NamedTuple):
    tokens: Tensor
    mel: Tensor  # (frames, bands), on the model's scale
    speaker: int

    def to(self, device: torch.device) -> "Example":
        return Example(self.tokens.to(device), self.mel.to(device), self.speaker)


@dataclass
class Examples:
    """Compute the tokens, speaker index and mel spectrogram of each clip in a Tacotron's dataset."""

    settings: SharedSettings
    inventory: Inventory
    clips: Sequence[Clip]

    def __post_init__(self) -> None:
        self.text_version = f"{self.settings.text.version()} {self.inventory.symbols}"
        self.audio_version = f"{FEATURES_VERSION} {self.settings.mel!r} {self.settings.audio!r} {self.settings.scale!r}"

    def text_keys(self) -> list[bytes]:
        return [text_key(clip.text, clip.language) for clip in self.clips]

    def tokens(self, clip: int) -> Tensor:
        symbols = self.settings.text.spell(self.clips[clip].text, self.clips[clip].language)
        return torch.tensor(self.inventory.tokens(symbols, self.settings.text), dtype=torch.int32)

    def speaker(self, clip: int) -> int:
        return self.inventory.speaker_rows.get(self.clips[clip].speaker, 0)

    def mel(self, clip: int) -> Tensor:
        return self.settings.scale.write(self.settings.mel.levels(self._audio(clip)))

    def frames(self, clip: int) -> Tensor:
        """Return a clip's number of mel frames. The audio is read only if its silence has to be trimmed."""
        if self.settings.audio.trim_db:
            samples = len(self._audio(clip))
        else:
            samples = self.clips[clip].audio.samples(self.settings.mel.sample_rate)
        return torch.tensor([self.settings.mel.frames(samples)])

    def _audio(self, clip: int) -> Tensor:
        return self.settings.audio.apply(self.clips[clip].audio.read(self.settings.mel.sample_rate), self.settings.mel)


@dataclass(frozen=True)
class Batch:
    tokens: Tensor  # (clips, tokens)
    text: Lengths
    speakers: Tensor  # (clips)
    mels: Tensor  # (clips, frames, bands), padded to a whole number of decoder steps
    recorded: Tensor  # (clips, frames): False after the recording's end
    steps: Lengths  # These are the numbers of decoder steps.
    reduction: int
    dropout: Dropout = NO_DROPOUT
    groups: Tensor | None = None  # This assigns the clips to batch norm groups.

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
        """Return each clip's number of mel frames, rounded up to a whole number of decoder steps.

        That is the length to which upstream pads a clip in a batch of one.
        """
        real = self.steps.real[..., None].expand(-1, -1, self.reduction).flatten(1)
        return Lengths(tuple(count * self.reduction for count in self.steps.counts), real)

    @property
    def cells(self) -> Tensor:
        """Return a (clips, steps, tokens) mask that is True where the attention matrix is not padding."""
        return self.steps.real[:, :, None] & self.text.real[:, None]
