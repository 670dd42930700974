"""Plan XTTS's training steps from the clips' lengths, and load their micro-batches.

Every random choice comes from a clip's `Draw`. The host only reads samples, and the losses compute mel spectrograms on
the device.
"""

from collections.abc import Callable, Iterable, Sequence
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
from dstts.families.xtts.mels import AlignerAudio, distinct_frames
from dstts.families.xtts.networks import speaker_encoder
from dstts.families.xtts.networks.conditioning import PaddingFold
from dstts.families.xtts.networks.gpt import special_codes
from dstts.families.xtts.networks.sequences import IGNORE_INDEX, GptSequences, Segment, code_segment, text_segment

# This much silence follows each clip. It exceeds the codec's receptive field, so no edge effect reaches the codes.
TRAILING_CODES = 10


@dataclass(frozen=True)
class CodecBatch:
    """Hold one micro-batch of audio crops for training XTTS's codec."""

    audio: Tensor  # (clips, samples)
    # Each codebook entry has one candidate vector, somewhere in the global batch, that replaces it if it is unused.
    candidate_indices: Tensor  # (codes,): indices into this micro-batch's vectors
    candidate_here: Tensor  # (codes, 1): 1 if the candidate lies in this micro-batch
    candidate_jitter: Tensor  # (codes, width)


@dataclass(frozen=True)
class Crops:
    """Hold a short crop of each clip's audio, and its speaker conditioning, for training XTTS's vocoder."""

    starts: tuple[int, ...]  # These are in vocoder frames.
    frames: int
    audio: Tensor  # (clips, samples)
    real: Tensor  # (clips, samples): False past the end of a short clip
    band: Tensor  # (clips,): the fraction of the vocoder's bandwidth that the recording has
    # Only one of these two is set: the embeddings if the speaker encoder is frozen, or its input audio if it trains.
    speakers: Tensor | None  # (clips, width)
    speaker_audio: Tensor | None  # (clips, samples at the speaker encoder's rate)


@dataclass(frozen=True)
class SpeechBatch:
    """Hold one micro-batch for training XTTS's GPT, with inputs for the vocoder and the aligner if they are used."""

    sequences: GptSequences
    references: Tensor  # (clips, samples)
    fold: PaddingFold
    crops: Crops | None
    aligner_audio: AlignerAudio | None
    dropout: Dropout
    saved: dict[str, Tensor] = field(default_factory=dict)  # The generator's update leaves tensors here.


@dataclass(frozen=True)
class _Reference:
    """Locate the piece of audio that tells the GPT the speaker's voice, in samples at the mel sample rate."""

    clip: int
    start: int
    length: int
    hidden_codes: range  # These targets lie inside the reference, so the GPT could copy them.


class Batches:
    """Plan and load XTTS's training batches from a dataset."""

    def __init__(self, frontend: Frontend, dataset: Dataset) -> None:
        self._settings = frontend.settings
        self._tokenizer = frontend.tokenizer
        self._mels = frontend.mels
        self._clips = dataset.clips
        self._training_clips = dataset.training_clips

    @cached_property
    def index(self) -> ClipIndex:
        return ClipIndex(self._clips, self._training_clips)

    @cached_property
    def _lengths(self) -> NDArray[np.int64]:
        """Return the length of every clip, in samples at the mel sample rate."""
        return -(-self._clips.column("frames") * self._settings.mel.sample_rate // self._clips.column("rate"))

    @cached_property
    def _highest_rate(self) -> int:
        return int(self._clips[: self._training_clips].column("rate").max())

    def _band(self, clip: int) -> float:
        """Return the fraction of the vocoder's bandwidth that the losses cover for a clip.

        Frequencies that a low-rate recording lacks are left to the base model or to other recordings. If neither has
        them, the whole band is trained, since it would otherwise remain noise.
        """
        rate = self._clips[clip].audio.rate
        return rate / self._settings.vocoder.sample_rate if self._settings.base or rate < self._highest_rate else 1.0

    def tokens(self, clip: int) -> Tensor:
        source = self._clips[clip]
        return torch.tensor(self._tokenizer.encode(source.text, source.language), dtype=torch.int32)

    def speaker_input(self, clip: int) -> Tensor:
        """Return a whole clip's audio at the speaker encoder's sample rate, in the same form as for voice cloning."""
        return self._read(clip, speaker_encoder.SAMPLE_RATE)

    def _read(self, clip: int, rate: int) -> Tensor:
        return raise_peak(self._clips[clip].audio.read(rate), self._settings.training.lowest_peak)

    def _piece(self, clip: int, rate: int, start: int, length: int) -> Tensor:
        """Read `length` samples of a clip from `start`, or fewer if the clip ends first."""
        if self._settings.training.lowest_peak:  # The peak is that of the whole clip.
            return self._read(clip, rate)[start : start + length]
        return self._clips[clip].audio.piece(rate, start, length)

    def codec_input(self, clip: int) -> Tensor:
        """Return the mel spectrogram of a whole clip followed by silence, which the codec encodes into audio codes."""
        codes = -(-self._lengths.item(clip) // self._settings.samples_per_code)
        length = (codes + TRAILING_CODES) * self._settings.samples_per_code
        return self._mels.for_codec(crop_and_pad(self._read(clip, self._settings.mel.sample_rate), 0, length))[:, :-1]

    def plan_codec(self, draws: Sequence[Draw], shared: Randomness, features: Features) -> Plan:
        settings = self._settings
        generator = shared.generator("candidates")
        crop_codes = settings.training.codec_crop_codes
        codes = settings.codec.codes
        length = crop_codes * settings.samples_per_code
        candidate_slots = torch.randint(len(draws), (codes,), generator=generator)
        candidate_offsets = torch.randint(crop_codes, (codes,), generator=generator)
        # Without jitter, two codes that restart at the same vector would be told apart only by rounding errors.
        jitter = 0.01 * torch.randn(codes, settings.codec.code_width, generator=generator)

        def crop(draw: Draw) -> Tensor:
            start = draw.randomness.random("crop").randint(0, max(0, self._lengths.item(draw.clip) - length))
            return self._piece(draw.clip, settings.mel.sample_rate, start, length)

        def load(micro_batch: Sequence[Draw]) -> CodecBatch:
            here = candidate_slots[:, None] == torch.tensor([draw.slot for draw in micro_batch])
            audio = _padded(map(crop, micro_batch), len(micro_batch), length)
            indices = here.int().argmax(dim=1) * crop_codes + candidate_offsets
            return CodecBatch(audio, indices, here.any(dim=1, keepdim=True).float(), jitter)

        return Plan({"clips": len(draws)}, load)

    def plan_speech(
        self, draws: Sequence[Draw], shared: Randomness, features: Features, *, crop_frames: int | None, aligned: bool
    ) -> Plan:
        # Every rank plans the whole global batch, so a reference is drawn here only where it changes a count.
        clips = np.array([draw.clip for draw in draws])
        samples = self._lengths[clips]
        only_clips = np.flatnonzero(self.index.sibling_counts(clips) < 2)
        hidden = sum(len(self._reference(draws[index]).hidden_codes) for index in only_clips.tolist())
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
        rate = settings.mel.sample_rate
        references = [self._reference(draw) for draw in draws]
        tokens = [features["tokens"](draw.clip) for draw in draws]
        specials = self._tokenizer.start, self._tokenizer.stop, settings.gpt.trains_on_text_stop
        sequences = GptSequences.pack(
            settings.voice_latents,
            [text_segment(each.numpy(), *specials) for each in tokens],
            [
                self._code_segment(draw, features["codes"](draw.clip), reference.hidden_codes)
                for draw, reference in zip(draws, references, strict=True)
            ],
        )
        # The published weights expect every reference to be padded with silence to the maximum length.
        longest = round(settings.training.reference_seconds[1] * rate)
        pieces = (self._piece(each.clip, rate, each.start, each.length) for each in references)
        fold = PaddingFold.of(*distinct_frames(settings.mel, [each.length for each in references], longest))
        aligner_audio = None
        if aligned:
            sounds = (self._read(draw.clip, rate) for draw in draws)
            aligner_audio = AlignerAudio.join(
                settings.mel, tokens, [self._lengths.item(draw.clip) for draw in draws], sounds
            )
        crops = self._crops(draws, references, crop_frames, features.get("speakers")) if crop_frames else None
        dropout = NO_DROPOUT
        if settings.dropout or settings.attention_dropout:
            attention_width = settings.gpt.heads * max(sequences.packing.lengths) if settings.attention_dropout else 0
            dropout = Dropout.packed(draws, sequences.packing.lengths, max(settings.gpt.width, attention_width))
        return SpeechBatch(sequences, _padded(pieces, len(draws), longest), fold, crops, aligner_audio, dropout)

    def _reference(self, draw: Draw) -> _Reference:
        """Choose a random piece of another clip by the same speaker, which conditions the GPT on this clip's voice.

        If the speaker has no other clip, up to half of the clip itself is used, and that part gives no loss.
        """
        rng = draw.randomness.random("reference")
        settings = self._settings
        siblings = self.index.siblings(draw.clip)
        candidates = siblings[rng.sample(range(len(siblings)), min(2, len(siblings)))].tolist()
        clip = next((other for other in candidates if other != draw.clip), draw.clip)
        samples = self._lengths.item(clip)
        drawn_length = round(rng.uniform(*settings.training.reference_seconds) * settings.mel.sample_rate)
        length = min(drawn_length, samples if clip != draw.clip else samples // 2)
        start = rng.randint(0, samples - length)
        per_code = settings.samples_per_code
        hidden = range(start // per_code, -(-(start + length) // per_code)) if clip == draw.clip else range(0)
        return _Reference(clip, start, length, hidden)

    def _code_segment(self, draw: Draw, codes: Tensor, hidden: range) -> Segment:
        inputs = codes.numpy()
        targets = inputs.copy()
        targets[hidden.start : hidden.stop] = IGNORE_INDEX
        noise = self._settings.training.code_noise
        if noise and draw.clip < self._training_clips:
            rng = draw.randomness.random("code noise")
            choices = self._settings.codec.codes
            inputs = np.array([rng.randrange(choices) if rng.random() < noise else code for code in inputs.tolist()])
        return code_segment(inputs, targets, *special_codes(self._settings))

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
        remaining = torch.tensor(lengths) - hop * torch.tensor(starts)
        return Crops(
            starts=tuple(starts),
            frames=frames,
            audio=_padded(pieces, len(draws), frames * hop),
            real=torch.arange(frames * hop) < remaining[:, None],
            band=torch.tensor([self._band(draw.clip) for draw in draws]),
            speakers=torch.stack([speaker(each.clip) for each in references]) if speaker else None,
            speaker_audio=None if speaker else torch.stack([self._speaker_audio(each) for each in references]),
        )

    def _speaker_audio(self, reference: _Reference) -> Tensor:
        """Return a fixed length of a reference's audio for the speaker encoder, so that its batch needs no mask.

        A short clip is repeated, since padding with silence would change the speaker embedding.
        """
        rate = speaker_encoder.SAMPLE_RATE
        start = reference.start * rate // self._settings.mel.sample_rate
        length = round(self._settings.training.speaker_seconds * rate)
        if start + length <= self._clips[reference.clip].audio.samples(rate):
            return self._piece(reference.clip, rate, start, length)
        audio = self._read(reference.clip, rate)
        return audio.repeat(-(-(start + length) // len(audio)))[start : start + length]


def _padded(pieces: Iterable[Tensor], clips: int, samples: int) -> Tensor:
    """Stack pieces of audio into a zero-padded batch, copying each while it is still in the CPU's cache."""
    batch = np.empty((clips, samples), np.float32)
    for row, piece in zip(batch, map(Tensor.numpy, pieces), strict=True):
        row[: len(piece)] = piece
        row[len(piece) :] = 0
    return torch.from_numpy(batch)
