"""What a micro-batch holds. All that is random in a step is in here. A pair is two mel frames."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from dstts.families.styletts2.networks.diffusion import Denoising, Sampling
from dstts.families.styletts2.networks.excitation import SourceNoise
from dstts.nn.aligner import AlignerBatch
from dstts.nn.dropout import NO_DROPOUT, Dropout
from dstts.nn.lengths import Lengths


@dataclass(frozen=True)
class Texts:
    tokens: Tensor  # (clips, most tokens)
    lengths: Lengths

    @classmethod
    def pad(cls, texts: Sequence[Tensor]) -> "Texts":
        return cls(pad_sequence(list(texts), batch_first=True).long(), Lengths.of([len(text) for text in texts]))


@dataclass(frozen=True)
class Crops:
    """The piece of each clip that the decoder makes."""

    starts: tuple[int, ...]  # in pairs
    pairs: int
    audio: Tensor  # (clips, samples)
    pitch: Tensor  # (clips, frames)
    energy: Tensor  # (clips, frames)
    style_mels: Tensor  # (clips, bands, frames): this piece, or another one of the clip
    noise: SourceNoise

    def of(self, by_pair: Tensor) -> Tensor:
        """(clips, ..., all pairs) to (clips, ..., pairs)"""
        return torch.stack([clip.narrow(-1, at, self.pairs) for clip, at in zip(by_pair, self.starts, strict=True)])


@dataclass(frozen=True)
class StyleDraws:
    reference_mels: Tensor | None  # (clips, bands, frames), from a clip of the same speaker. None with one speaker
    sampling: Sampling
    denoising: Denoising


@dataclass(frozen=True)
class Recital:
    """Speech that the model makes from text alone, for the SLM to judge. Only some of the clips take part."""

    clips: Tensor  # (reciters,): their places in the micro-batch
    weight: Tensor  # (reciters,): 1, or 0 for the filler of a micro-batch that has none
    texts: Texts
    own_style: Tensor  # (reciters,): True for the recording's style, False for a sampled one
    sampling: Sampling
    position: Tensor  # (reciters,): where the crop lies in the speech, from 0 up to 1
    pairs: int  # of the crop
    noise: SourceNoise
    recorded: Tensor  # (reciters, samples): as long a crop of each recording
    against_reconstruction: bool  # The SLM's head gets the decoder's copy of a recording as the real thing.
    equal_lengths: bool  # It then gets the longer of the two cut to the shorter.
    dropout: Dropout = NO_DROPOUT


@dataclass(frozen=True)
class Batch:
    texts: Texts
    mels: Tensor  # (clips, bands, 2 * most pairs)
    pairs: Lengths
    hidden: Tensor  # (clips, most tokens): those that the `asr` aligner may not read
    soft: Tensor  # (clips,): True where the decoder follows that aligner's attention, and not its monotonic path
    crops: Crops
    utterances: AlignerBatch | None = None  # for the `forward_sum` aligner
    styles: StyleDraws | None = None
    recital: Recital | None = None
    dropout: Dropout = NO_DROPOUT
    handed_on: dict[str, Tensor] = field(default_factory=dict)  # from one update to the later ones
