"""Micro-batches. The predictor and the decoder's first half get whole clips, and the generator a montage of each."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np
import torch
import xxhash
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from dstts.api.family import Assets
from dstts.api.spec import Draw, Feature, Features, Plan, Randomness
from dstts.api.styletts import PaddedTokens, SourceNoise
from dstts.data.cache import KEY, Keys, text_key
from dstts.data.dataset import Dataset
from dstts.families.kokoro import data, text
from dstts.families.kokoro.config import Settings
from dstts.families.kokoro.export import style_rows
from dstts.families.references import FACTS
from dstts.nn.dropout import NO_DROPOUT, Dropout
from dstts.nn.lengths import Lengths


@dataclass(frozen=True)
class Montage:
    """Pieces from all over each clip, joined.

    The generator normalises over time. One short stretch would be normalised quite unlike a sentence, with its pauses.
    """

    frames: Tensor  # (clips, frames): their places in the clips
    fade: Tensor  # (samples,): it hides the joins
    audio: Tensor  # (clips, samples), faded
    noise: SourceNoise


@dataclass(frozen=True)
class Batch:
    speakers: Tensor  # (clips,)
    texts: PaddedTokens
    pairs: Lengths  # A pair is two frames.
    token_of_pair: Tensor  # (clips, most pairs)
    durations: Tensor  # (clips, most tokens), in pairs
    pitch: Tensor  # (clips, most frames)
    energy: Tensor
    montage: Montage
    dropout: Dropout
    saved: dict[str, Tensor] = field(default_factory=dict)  # from the generator's update to the discriminators'


class Batches:
    def __init__(self, settings: Settings, dataset: Dataset, assets: Assets) -> None:
        facts = json.loads(assets[FACTS])
        self._settings = settings
        self._dataset = dataset
        self._vocabulary = facts["vocabulary"]
        self._rows = style_rows(facts)

    def features(self) -> dict[str, Feature]:
        settings = f"{data.TARGETS_VERSION} {self._settings.mel!r} {text.version()} {self._vocabulary}"
        feature = partial(Feature, settings, keys=lambda: self._keys)
        pair = 2 * self._settings.mel.hop
        return {
            "tokens": feature(lambda clip: self._tokens(clip).int()),
            "contours": feature(lambda clip: data.contours(self._settings, self._recording(clip).audio)),
            "durations": feature(
                self._recording,
                "aligner",
                data.token_of_pair,
                blank=lambda recording: torch.zeros(len(recording.audio) // pair),
            ),
        }

    @cached_property
    def _keys(self) -> Keys:
        """Of each clip's audio and text together."""
        both = zip(self._dataset.corpus().keys, self._dataset.clips, strict=True)
        return np.fromiter((xxhash.xxh3_128_digest(key + text_key(c.text, c.language)) for key, c in both), KEY)

    def _tokens(self, clip: int) -> Tensor:
        row = self._dataset.clips[clip]
        return torch.tensor(text.tokens_of(text.phonemize(row.text, row.language), self._vocabulary))

    def _audio(self, clip: int, tokens: int) -> Tensor:
        recording = self._dataset.clips[clip].audio.read(self._settings.mel.sample_rate)
        return data.framed(self._settings, recording, tokens)

    def _recording(self, clip: int) -> data.Recording:
        tokens = self._tokens(clip)
        return data.Recording(tokens, self._audio(clip, len(tokens)))

    def plan(self, draws: Sequence[Draw], shared: Randomness, features: Features) -> Plan:
        return Plan({"clips": len(draws)}, partial(self._load, features))

    def _load(self, features: Features, draws: Sequence[Draw]) -> Batch:
        settings = self._settings
        tokens = [features["tokens"](draw.clip) for draw in draws]
        paths = [features["durations"](draw.clip).long() for draw in draws]
        contours = [features["contours"](draw.clip) for draw in draws]
        durations = [path.bincount(minlength=len(own)) for path, own in zip(paths, tokens, strict=True)]
        pitch, energy = pad_sequence(contours, batch_first=True).unbind(2)
        audio = [self._audio(draw.clip, len(own)) for draw, own in zip(draws, tokens, strict=True)]
        return Batch(
            # A speaker who is only in the held-out clips has no style, and is measured against the first.
            speakers=torch.tensor([self._rows.get(self._dataset.clips[draw.clip].speaker, 0) for draw in draws]),
            texts=PaddedTokens.pad(tokens),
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
        frames = torch.stack([self._pieces(draw, len(own)) for draw, own in zip(draws, by_frame, strict=True)])
        rising = torch.arange(training.piece_frames * hop) / hop
        fade = torch.minimum(rising, rising.flip(0)).clamp(max=1).repeat(training.pieces)
        recorded = torch.stack([own[chosen].flatten() for own, chosen in zip(by_frame, frames, strict=True)])
        noise = SourceNoise.draw(self._settings, frames.shape[1], [draw.randomness.generator("hiss") for draw in draws])
        return Montage(frames, fade, recorded * fade, noise)

    def _pieces(self, draw: Draw, frames: int) -> Tensor:
        """The frames of one piece from each equal part of the clip."""
        count = self._settings.training.pieces
        length = self._settings.training.piece_frames
        offsets = torch.rand(count, generator=draw.randomness.generator("pieces"))
        centres = (torch.arange(count) + offsets) * frames / count
        starts = (centres - length / 2).long().clamp(0, max(0, frames - length))
        return (starts[:, None] + torch.arange(length)).flatten().clamp(max=frames - 1)
