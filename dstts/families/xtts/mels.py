"""XTTS's log-mels, and audio laid out so that the device can take them for a whole micro-batch at once."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from dstts.api.nn import AlignerBatch, MelSpectrogram
from dstts.families.xtts.config import Mel


class LogMel(MelSpectrogram):
    """(..., samples) -> (..., bands, frames), each band divided by its statistic."""

    statistics: Tensor

    def __init__(self, settings: Mel, fft: int, hop: int, window: int, statistics: Tensor) -> None:
        super().__init__(
            settings.sample_rate, fft, hop, window, settings.bands, highest=settings.f_max, equal_area=True
        )
        self.floor = settings.floor
        self.register_buffer("statistics", statistics[:, None], persistent=False)

    def forward(self, audio: Tensor) -> Tensor:
        return super().forward(audio).clamp(min=self.floor).log() / self.statistics


class Mels:
    def __init__(self, settings: Mel, statistics: Tensor) -> None:
        self.for_codec = LogMel(settings, settings.codec_fft, settings.hop, settings.window, statistics)
        self.for_reference = LogMel(settings, settings.reference_fft, *_reference_framing(settings), statistics)
        self.statistics = statistics


def distinct_frames(settings: Mel, lengths: Sequence[int], longest: int) -> tuple[list[int], int]:
    """Of references that silence pads to the longest: each one's frames up to the first silent one, and all frames."""
    hop, window = _reference_framing(settings)
    frames = 1 + (longest - settings.reference_fft % 2) // hop
    reach = window // 2 + 2  # The last frame hears a little further back, through the reflection at the end.
    return [min(frames, -(-(length + reach) // hop) + 1) for length in lengths], frames


def _reference_framing(settings: Mel) -> tuple[int, int]:
    return settings.reference_hop or settings.hop, settings.reference_window or settings.window


@dataclass(frozen=True)
class Utterances:
    """Whole clips for the aligner, end to end. Each has its own reflected edges, and so the mel that it has alone."""

    audio: Tensor  # (samples,)
    first_frames: Tensor  # (clips,)
    tokens: Tensor  # (clips, most tokens)
    sizes: Tensor  # (2, clips): tokens and frames
    token_counts: tuple[int, ...]
    frame_counts: tuple[int, ...]

    @classmethod
    def join(
        cls, settings: Mel, tokens: Sequence[Tensor], lengths: Sequence[int], sounds: Iterable[Tensor]
    ) -> "Utterances":
        hop = settings.hop
        edge = settings.codec_fft // 2
        before = -(-edge // hop)
        room = np.array([before + -(-(length + edge) // hop) for length in lengths])
        first_frames = room.cumsum() - room + before
        audio = np.zeros(hop * _coarse(int(room.sum())), np.float32)
        for start, sound in zip(hop * first_frames, map(Tensor.numpy, sounds), strict=True):
            end = start + len(sound)
            audio[start - edge : start] = sound[edge:0:-1]
            audio[start:end] = sound
            audio[end : end + edge] = sound[-2 : -edge - 2 : -1]
        counts = tuple(map(len, tokens)), tuple(length // hop + 1 for length in lengths)
        padded = pad_sequence(list(tokens), batch_first=True).long()
        return cls(torch.from_numpy(audio), torch.from_numpy(first_frames), padded, torch.tensor(counts), *counts)

    def heard(self, mel: Callable[[Tensor], Tensor]) -> AlignerBatch:
        frames = torch.arange(max(self.frame_counts), device=self.audio.device)
        real = frames < self.sizes.select(0, 1).unsqueeze(1)
        mels = F.embedding((self.first_frames.unsqueeze(1) + frames) * real, mel(self.audio).T.contiguous())
        return AlignerBatch(self.tokens, mels * real.unsqueeze(2), self.sizes, self.token_counts, self.frame_counts)


def _coarse(frames: int) -> int:
    """Up to 6% more, since cuFFT makes a new plan for each number of frames."""
    step = 1 << max(0, frames.bit_length() - 5)
    return -(-frames // step) * step
