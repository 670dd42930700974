"""Planning a step from the lengths of its clips, and loading micro-batches. Every choice comes from a draw.

The host only reads samples. Their mels are taken on the device, in the losses.
"""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from dstts.api import ClipIndex, Dataset, Draw, Features, Plan, Randomness
from dstts.api.audio import crop_and_pad, raise_peak
from dstts.api.nn import NO_DROPOUT, Dropout
from dstts.families.xtts.config import STOP_TARGETS
from dstts.families.xtts.data import Frontend
from dstts.families.xtts.mels import Utterances, distinct_frames
from dstts.families.xtts.networks import speaker_encoder
from dstts.families.xtts.networks.conditioning import Folding
from dstts.families.xtts.networks.gpt import special_codes
from dstts.families.xtts.networks.sequences import IGNORE_INDEX, GptSequences, Segment, code_segment, text_segment

# Silence after a clip, wider than the codec looks, so that its last codes are the same whatever follows.
TRAILING_CODES = 10


@dataclass(frozen=True)
class CodecBatch:
    audio: Tensor  # (clips, samples)
    # Each code has a candidate to restart from, somewhere in the global batch.
    candidate_places: Tensor  # (codes,), into this micro-batch's vectors
    candidate_here: Tensor  # (codes, 1): 1 if it lies in this micro-batch
    candidate_jitter: Tensor  # (codes, width)


@dataclass(frozen=True)
class Crops:
    starts: tuple[int, ...]  # in vocoder frames
    frames: int
    audio: Tensor  # (clips, samples)
    real: Tensor  # (clips, samples): False past the end of a short clip
    band: Tensor  # (clips,): the share of the vocoder's band that the recording has
    # One of these two: a frozen speaker encoder's vectors, or the audio for one that trains.
    speakers: Tensor | None  # (clips, width)
    speaker_audio: Tensor | None  # (clips, samples at the speaker encoder's rate)


@dataclass(frozen=True)
class SpeechBatch:
    sequences: GptSequences
    references: Tensor  # (clips, samples)
    folding: Folding
    crops: Crops | None
    utterances: Utterances | None
    dropout: Dropout
    saved: dict[str, Tensor] = field(default_factory=dict)  # left here by the generator's update


@dataclass(frozen=True)
class _Reference:
    """The piece of a clip that conditions a row, in samples at the mel rate."""

    clip: int
    start: int
    length: int
    hidden_codes: range  # the targets that the row could copy from it


class Batches:
    def __init__(self, frontend: Frontend, dataset: Dataset) -> None:
        self._settings = frontend.settings
        self._tokenizer = frontend.tokenizer
        self._mels = frontend.mels
        self._clips = dataset.clips
        self._training_clips = dataset.training_clips

    @cached_property
    def _index(self) -> ClipIndex:
        return ClipIndex(self._clips, self._training_clips)

    @cached_property
    def _lengths(self) -> NDArray[np.int64]:
        """Of all clips, in samples at the mel rate."""
        return -(-self._clips.column("frames") * self._settings.mel.sample_rate // self._clips.column("rate"))

    @cached_property
    def _highest_rate(self) -> int:
        return int(self._clips[: self._training_clips].column("rate").max())

    def _band(self, clip: int) -> float:
        """The share of the vocoder's band that the losses hear.

        What a recording lacks is left to the base or to wider recordings. Without either, it would stay noise.
        """
        rate = self._clips[clip].audio.rate
        return rate / self._settings.vocoder.sample_rate if self._settings.base or rate < self._highest_rate else 1.0

    def text_keys(self) -> Collection[bytes]:
        return self._index.text_keys

    def tokens(self, clip: int) -> Tensor:
        row = self._clips[clip]
        return torch.tensor(self._tokenizer.encode(row.text, row.language), dtype=torch.int32)

    def speaker_input(self, clip: int) -> Tensor:
        """The whole clip, which is also what the encoder hears of a voice to imitate."""
        return self._read(clip, speaker_encoder.SAMPLE_RATE)

    def _read(self, clip: int, rate: int) -> Tensor:
        return raise_peak(self._clips[clip].audio.read(rate), self._settings.training.lowest_peak)

    def _piece(self, clip: int, rate: int, start: int, length: int) -> Tensor:
        """It is shorter where the clip ends first."""
        if self._settings.training.lowest_peak:  # The peak is that of the whole clip.
            return self._read(clip, rate)[start : start + length]
        return self._clips[clip].audio.piece(rate, start, length)

    def _samples(self, clip: int) -> int:
        return self._lengths.item(clip)

    def code_count(self, clip: int) -> int:
        return -(-self._samples(clip) // self._settings.samples_per_code)

    def codec_input(self, clip: int) -> Tensor:
        """The mel of a whole clip, with the trailing silence."""
        length = (self.code_count(clip) + TRAILING_CODES) * self._settings.samples_per_code
        return self._mels.for_codec(crop_and_pad(self._read(clip, self._settings.mel.sample_rate), 0, length))[:, :-1]

    def plan_codec(self, draws: Sequence[Draw], shared: Randomness, features: Features) -> Plan:
        settings = self._settings
        generator = shared.generator("candidates")
        crop_codes = settings.training.codec_crop_codes
        codes = settings.codec.codes
        length = crop_codes * settings.samples_per_code
        candidate_slots = torch.randint(len(draws), (codes,), generator=generator)
        candidate_offsets = torch.randint(crop_codes, (codes,), generator=generator)
        # Two codes on the same spot would be told apart by rounding alone.
        jitter = 0.01 * torch.randn(codes, settings.codec.code_width, generator=generator)

        def crop(draw: Draw) -> Tensor:
            start = draw.randomness.random("crop").randint(0, max(0, self._samples(draw.clip) - length))
            return self._piece(draw.clip, settings.mel.sample_rate, start, length)

        def load(micro_batch: Sequence[Draw]) -> CodecBatch:
            here = candidate_slots[:, None] == torch.tensor([draw.slot for draw in micro_batch])
            audio = _padded(map(crop, micro_batch), len(micro_batch), length)
            places = here.int().argmax(dim=1) * crop_codes + candidate_offsets
            return CodecBatch(audio, places, here.any(dim=1, keepdim=True).float(), jitter)

        return Plan({"clips": len(draws)}, load)

    def plan_speech(
        self, draws: Sequence[Draw], shared: Randomness, features: Features, *, crop_frames: int | None, aligned: bool
    ) -> Plan:
        # Every rank does this for the clips of all, so a reference is drawn only where it changes a count.
        clips = np.array([draw.clip for draw in draws])
        samples = self._lengths[clips]
        alone = np.flatnonzero(self._index.sibling_counts(clips) < 2)
        hidden = sum(len(self._reference(draws[place]).hidden_codes) for place in alone.tolist())
        counts = {
            "clips": len(draws),
            "codes": int((-(-samples // self._settings.samples_per_code) + STOP_TARGETS).sum()) - hidden,
            "tokens": sum(features["tokens"](draw.clip).numel() + 1 for draw in draws),
            "frames": int((samples // self._settings.mel.hop + 1).sum()),
        }
        return Plan(counts, partial(self._load_speech, features, crop_frames, aligned))

    def _load_speech(
        self, features: Features, crop_frames: int | None, aligned: bool, draws: Sequence[Draw]
    ) -> SpeechBatch:
        settings = self._settings
        tokenizer = self._tokenizer
        rate = settings.mel.sample_rate
        references = [self._reference(draw) for draw in draws]
        tokens = [features["tokens"](draw.clip) for draw in draws]
        codes = features["codes"]
        specials = tokenizer.start, tokenizer.stop, settings.gpt.trains_on_text_stop
        sequences = GptSequences.pack(
            settings.voice_latents,
            [text_segment(each.numpy(), *specials) for each in tokens],
            [self._code_segment(d, codes(d.clip), own.hidden_codes) for d, own in zip(draws, references, strict=True)],
        )
        # The published weights expect every reference to be padded with silence to the longest that there can be.
        longest = round(settings.training.reference_seconds[1] * rate)
        pieces = (self._piece(each.clip, rate, each.start, each.length) for each in references)
        folding = Folding.of(*distinct_frames(settings.mel, [each.length for each in references], longest))
        utterances = None
        if aligned:
            sounds = (self._read(draw.clip, rate) for draw in draws)
            utterances = Utterances.join(settings.mel, tokens, [self._samples(draw.clip) for draw in draws], sounds)
        crops = self._crops(draws, references, crop_frames, features.get("speakers")) if crop_frames else None
        lengths = sequences.packing.lengths
        gpt = settings.gpt
        dropout = NO_DROPOUT
        if settings.dropout or settings.attention_dropout:
            widest = max(gpt.width, gpt.heads * max(lengths)) if settings.attention_dropout else gpt.width
            dropout = Dropout.packed(draws, lengths, widest)
        return SpeechBatch(sequences, _padded(pieces, len(draws), longest), folding, crops, utterances, dropout)

    def _reference(self, draw: Draw) -> _Reference:
        """Another clip of the speaker. Failing that, up to half of the clip itself, which then gives no loss."""
        rng = draw.randomness.random("reference")
        settings = self._settings
        siblings = self._index.siblings(draw.clip)
        two = siblings[rng.sample(range(len(siblings)), min(2, len(siblings)))].tolist()
        clip = next((other for other in two if other != draw.clip), draw.clip)
        samples = self._samples(clip)
        wanted = round(rng.uniform(*settings.training.reference_seconds) * settings.mel.sample_rate)
        length = min(wanted, samples if clip != draw.clip else samples // 2)
        start = rng.randint(0, samples - length)
        per_code = settings.samples_per_code
        hidden = range(start // per_code, -(-(start + length) // per_code)) if clip == draw.clip else range(0)
        return _Reference(clip, start, length, hidden)

    def _code_segment(self, draw: Draw, codes: Tensor, hidden: range) -> Segment:
        heard = codes.numpy()
        wanted = codes.numpy().copy()
        wanted[hidden.start : hidden.stop] = IGNORE_INDEX
        noise = self._settings.training.code_noise
        if noise and draw.clip < self._training_clips:
            rng = draw.randomness.random("code noise")
            choices = self._settings.codec.codes
            heard = np.array([rng.randrange(choices) if rng.random() < noise else code for code in heard.tolist()])
        return code_segment(heard, wanted, *special_codes(self._settings))

    def _crops(
        self,
        draws: Sequence[Draw],
        references: Sequence[_Reference],
        frames: int,
        speaker: Callable[[int], Tensor] | None,
    ) -> Crops:
        rate = self._settings.vocoder.sample_rate
        hop = self._settings.vocoder.hop
        lengths = [self._clips[draw.clip].audio.samples(rate) for draw in draws]
        latest = [max(0, length // hop - frames) for length in lengths]
        starts = [draw.randomness.random("crop").randint(0, last) for draw, last in zip(draws, latest, strict=True)]
        pieces = (self._piece(d.clip, rate, at * hop, frames * hop) for d, at in zip(draws, starts, strict=True))
        left = torch.tensor(lengths) - hop * torch.tensor(starts)
        return Crops(
            starts=tuple(starts),
            frames=frames,
            audio=_padded(pieces, len(draws), frames * hop),
            real=torch.arange(frames * hop) < left[:, None],
            band=torch.tensor([self._band(draw.clip) for draw in draws]),
            speakers=torch.stack([speaker(each.clip) for each in references]) if speaker else None,
            speaker_audio=None if speaker else torch.stack([self._speaker_audio(each) for each in references]),
        )

    def _speaker_audio(self, reference: _Reference) -> Tensor:
        """Of fixed length, so that no mask is needed. A short clip repeats, since silence would count as the voice."""
        clip = reference.clip
        rate = speaker_encoder.SAMPLE_RATE
        start = reference.start * rate // self._settings.mel.sample_rate
        length = round(self._settings.training.speaker_seconds * rate)
        if start + length <= self._clips[clip].audio.samples(rate):
            return self._piece(clip, rate, start, length)
        audio = self._read(clip, rate)
        return audio.repeat(-(-(start + length) // len(audio)))[start : start + length]


def _padded(pieces: Iterable[Tensor], clips: int, samples: int) -> Tensor:
    """Each piece is copied as it comes, while the processor's cache still holds it."""
    rows = np.empty((clips, samples), np.float32)
    for row, piece in zip(rows, map(Tensor.numpy, pieces), strict=True):
        row[: len(piece)] = piece
        row[len(piece) :] = 0
    return torch.from_numpy(rows)
