"""Compute XTTS's log-mel spectrograms, and lay out audio so that the device computes a micro-batch's in one call."""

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
    """Turn audio into a log-mel spectrogram, (..., bands, frames), with each band divided by its stored statistic."""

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
    """Hold XTTS's two log-mel transforms: one for the codec's input, and one for the reference audio."""

    def __init__(self, settings: Mel, statistics: Tensor) -> None:
        self.for_codec = LogMel(settings, settings.codec_fft, settings.hop, settings.window, statistics)
        self.for_reference = LogMel(settings, settings.reference_fft, *_reference_framing(settings), statistics)
        self.statistics = statistics


def distinct_frames(settings: Mel, lengths: Sequence[int], longest: int) -> tuple[list[int], int]:
    """Count the mel frames of each silence-padded reference clip, up to and including its first silent frame.

    The second result is the number of frames that every reference has after padding to `longest` samples.
    """
    hop, window = _reference_framing(settings)
    frames = 1 + (longest - settings.reference_fft % 2) // hop
    reach = window // 2 + 2  # Through reflection padding, the last frame reaches a little further back.
    return [min(frames, -(-(length + reach) // hop) + 1) for length in lengths], frames


def _reference_framing(settings: Mel) -> tuple[int, int]:
    return settings.reference_hop or settings.hop, settings.reference_window or settings.window


@dataclass(frozen=True)
class AlignerAudio:
    """Hold whole clips for the aligner, concatenated so that one call computes all their mel spectrograms.

    Each clip has its own reflection padding, and so gets the same spectrogram as it would alone.
    """

    audio: Tensor  # (samples,)
    first_frames: Tensor  # (clips,)
    tokens: Tensor  # (clips, max tokens)
    sizes: Tensor  # (2, clips): each clip's number of tokens and of frames
    token_counts: tuple[int, ...]
    frame_counts: tuple[int, ...]

    @classmethod
    def join(
        cls, settings: Mel, tokens: Sequence[Tensor], lengths: Sequence[int], sounds: Iterable[Tensor]
    ) -> "AlignerAudio":
        hop = settings.hop
        edge = settings.codec_fft // 2
        before = -(-edge // hop)
        spans = np.array([before + -(-(length + edge) // hop) for length in lengths])
        first_frames = spans.cumsum() - spans + before
        audio = np.zeros(hop * _round_up_frames(int(spans.sum())), np.float32)
        for start, sound in zip(hop * first_frames, map(Tensor.numpy, sounds), strict=True):
            end = start + len(sound)
            audio[start - edge : start] = sound[edge:0:-1]
            audio[start:end] = sound
            audio[end : end + edge] = sound[-2 : -edge - 2 : -1]
        counts = tuple(map(len, tokens)), tuple(length // hop + 1 for length in lengths)
        padded = pad_sequence(list(tokens), batch_first=True).long()
        return cls(torch.from_numpy(audio), torch.from_numpy(first_frames), padded, torch.tensor(counts), *counts)

    def to_batch(self, mel: Callable[[Tensor], Tensor]) -> AlignerBatch:
        """Compute the clips' mel spectrograms with the transform `mel`, and pad them into a batch for the aligner."""
        frames = torch.arange(max(self.frame_counts), device=self.audio.device)
        mask = frames < self.sizes.select(0, 1).unsqueeze(1)
        mels = F.embedding((self.first_frames.unsqueeze(1) + frames) * mask, mel(self.audio).T.contiguous())
        return AlignerBatch(self.tokens, mels * mask.unsqueeze(2), self.sizes, self.token_counts, self.frame_counts)


def _round_up_frames(frames: int) -> int:
    """Round a frame count up by at most 6%, so that fewer sizes occur, since cuFFT makes a new plan for each size."""
    step = 1 << max(0, frames.bit_length() - 5)
    return -(-frames // step) * step
