"""Load Kokoro's micro-batches.

The prosody predictor and the first half of the decoder get whole clips. The waveform generator, which is expensive,
gets only a montage of short pieces from each clip.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np
import torch
import xxhash
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from dstts.api import Assets, Dataset, Draw, Feature, Features, Plan, Randomness, files, styletts
from dstts.api.nn import NO_DROPOUT, Dropout, Lengths
from dstts.api.text import text_key
from dstts.families.kokoro import data, text
from dstts.families.kokoro.alignment import Aligner, Recording, mel_cepstra, version_of
from dstts.families.kokoro.config import Settings
from dstts.families.kokoro.export import style_rows


@dataclass(frozen=True)
class Montage:
    """Hold short pieces from all over each clip, joined together, on which Kokoro's waveform generator is trained.

    The generator normalises over time, and one short crop would have very different statistics from a whole sentence
    with its pauses.
    """

    frames: Tensor  # (clips, frames): each frame's index in its clip
    fade: Tensor  # (samples,): this gain hides the joins between pieces
    audio: Tensor  # (clips, samples): the recorded audio, with the fade applied
    noise: styletts.SourceNoise


@dataclass(frozen=True)
class Batch:
    """Hold one micro-batch for Kokoro: each clip's speaker, tokens, durations, pitch, energy and audio."""

    speakers: Tensor  # (clips,)
    texts: styletts.PaddedTokens
    pairs: Lengths  # Durations are counted in pairs of mel frames.
    token_of_pair: Tensor  # (clips, max pairs): the token that is spoken in each pair of frames
    durations: Tensor  # (clips, max tokens), in pairs of frames
    pitch: Tensor  # (clips, max frames)
    energy: Tensor
    montage: Montage
    dropout: Dropout
    saved: dict[str, Tensor] = field(default_factory=dict)  # The generator's update leaves tensors here.


class Batches:
    """Plan and load Kokoro's training batches from a dataset."""

    def __init__(self, settings: Settings, dataset: Dataset, assets: Assets) -> None:
        metadata = json.loads(assets[files.METADATA_ASSET])
        self._settings = settings
        self._dataset = dataset
        self._vocabulary = metadata["vocabulary"]
        self._alignment = version_of(metadata)
        self._rows = style_rows(metadata)

    def features(self) -> dict[str, Feature]:
        """Declare the per-clip tensors that are computed once and cached: tokens, pitch and energy, and durations."""
        versions = f"{data.TARGETS_VERSION} {self._alignment}"
        settings = f"{versions} {self._settings.mel!r} {text.version()} {self._vocabulary}"
        feature = partial(Feature, settings, keys=lambda: self._keys)
        return {
            "tokens": feature(lambda clip: self._tokens(clip).int()),
            "contours": feature(lambda clip: data.contours(self._settings, self._audio(clip, len(self._tokens(clip))))),
            "durations": feature(
                self._recording,
                "aligner",
                Aligner.token_of_pair,
                blank=lambda recording: torch.zeros(recording.cepstra.shape[1] // 2),
            ),
        }

    @cached_property
    def _keys(self) -> NDArray[np.bytes_]:
        """Return a cache key for each clip that covers both its audio and its transcript."""
        both = zip(self._dataset.corpus().keys, self._dataset.clips, strict=True)
        return np.fromiter((xxhash.xxh3_128_digest(key + text_key(c.text, c.language)) for key, c in both), "S16")

    def _tokens(self, clip: int) -> Tensor:
        source = self._dataset.clips[clip]
        return torch.tensor(text.tokens_of(text.phonemize(source.text, source.language), self._vocabulary))

    def _audio(self, clip: int, tokens: int) -> Tensor:
        recording = self._dataset.clips[clip].audio.read(self._settings.mel.sample_rate)
        return data.pad_with_silence(self._settings, recording, tokens)

    def _recording(self, clip: int) -> Recording:
        tokens = self._tokens(clip)
        return Recording(tokens, mel_cepstra(self._settings, self._audio(clip, len(tokens))))

    def plan(self, draws: Sequence[Draw], shared: Randomness, features: Features) -> Plan:
        return Plan({"clips": len(draws)}, partial(self._load, features))

    def _load(self, features: Features, draws: Sequence[Draw]) -> Batch:
        settings = self._settings
        tokens = [features["tokens"](draw.clip) for draw in draws]
        paths = [features["durations"](draw.clip).long() for draw in draws]
        contours = [features["contours"](draw.clip) for draw in draws]
        durations = [path.bincount(minlength=len(ids)) for path, ids in zip(paths, tokens, strict=True)]
        pitch, energy = pad_sequence(contours, batch_first=True).unbind(2)
        audio = [self._audio(draw.clip, len(ids)) for draw, ids in zip(draws, tokens, strict=True)]
        return Batch(
            # A speaker who appears only in the validation clips has no style, and is given the first speaker's.
            speakers=torch.tensor([self._rows.get(self._dataset.clips[draw.clip].speaker, 0) for draw in draws]),
            texts=styletts.PaddedTokens.pad(tokens),
            pairs=Lengths.of([len(path) for path in paths]),
            token_of_pair=pad_sequence(paths, batch_first=True),
            durations=pad_sequence(durations, batch_first=True),
            pitch=pitch,
            energy=energy,
            montage=self._montage(draws, audio),
            dropout=Dropout.padded(draws, pitch.shape[1], settings.width) if settings.dropout else NO_DROPOUT,
        )

    def _montage(self, draws: Sequence[Draw], audio: Sequence[Tensor]) -> Montage:
        hop = self._settings.mel.hop
        training = self._settings.training
        by_frame = [each.view(-1, hop) for each in audio]
        frames = torch.stack([self._pieces(draw, len(clip)) for draw, clip in zip(draws, by_frame, strict=True)])
        rising = torch.arange(training.piece_frames * hop) / hop
        fade = torch.minimum(rising, rising.flip(0)).clamp(max=1).repeat(training.pieces)
        recorded = torch.stack([clip[chosen].flatten() for clip, chosen in zip(by_frame, frames, strict=True)])
        noise = styletts.SourceNoise.draw(
            self._settings, frames.shape[1], [draw.randomness.generator("hiss") for draw in draws]
        )
        return Montage(frames, fade, recorded * fade, noise)

    def _pieces(self, draw: Draw, frames: int) -> Tensor:
        """Return the frame indices of a clip's montage: one random piece from each equal part of the clip."""
        count = self._settings.training.pieces
        length = self._settings.training.piece_frames
        offsets = torch.rand(count, generator=draw.randomness.generator("pieces"))
        centres = (torch.arange(count) + offsets) * frames / count
        starts = (centres - length / 2).long().clamp(0, max(0, frames - length))
        return (starts[:, None] + torch.arange(length)).flatten().clamp(max=frames - 1)
