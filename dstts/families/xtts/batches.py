"""Planning a step from the lengths of its clips, and loading micro-batches. Every choice comes from a draw."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property, partial

import torch
from torch import Tensor

from dstts.api.spec import Draw, Features, Plan, Randomness
from dstts.audio.files import window
from dstts.audio.mels import raised
from dstts.data.clips import ClipIndex
from dstts.data.dataset import Dataset
from dstts.families.xtts.config import STOP_TARGETS
from dstts.families.xtts.data import Frontend
from dstts.families.xtts.networks import speaker_encoder
from dstts.families.xtts.networks.attention import IGNORED, Rows, Segment, code_segment, text_segment
from dstts.families.xtts.networks.conditioning import Folding
from dstts.families.xtts.networks.gpt import special_codes
from dstts.nn.aligner import AlignerBatch
from dstts.nn.dropout import NO_DROPOUT, Dropout

# Silence after a clip, wider than the codec looks, so that its last codes are the same whatever follows.
TRAILING_CODES = 10

Reader = Callable[[int, int], Tensor]  # (clip, sample rate) -> audio


@dataclass(frozen=True)
class CodecBatch:
    mels: Tensor  # (clips, bands, frames)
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
    rows: Rows
    reference_mels: Tensor  # (clips, bands, frames)
    folding: Folding
    crops: Crops | None
    utterances: AlignerBatch | None
    dropout: Dropout
    for_discriminators: dict[str, Tensor] = field(default_factory=dict)  # left here by the generator's update


@dataclass(frozen=True)
class _Reference:
    """The piece of a clip that conditions a row, in samples at the mel rate."""

    clip: int
    start: int
    length: int
    hidden_codes: range  # the targets that the row could copy from it


class Batches:
    def __init__(self, frontend: Frontend, dataset: Dataset) -> None:
        self._settings, self._tokenizer, self._mels = frontend.settings, frontend.tokenizer, frontend.mels
        self._clips, self._training_clips = dataset.clips, dataset.training_clips

    @cached_property
    def _index(self) -> ClipIndex:
        return ClipIndex(self._clips, self._training_clips)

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
        return raised(self._clips[clip].audio.read(rate), self._settings.training.lowest_peak)

    def _samples(self, clip: int) -> int:
        return self._clips[clip].audio.samples(self._settings.mel.sample_rate)

    def code_count(self, clip: int) -> int:
        return -(-self._samples(clip) // self._settings.samples_per_code)

    def codec_input(self, clip: int) -> Tensor:
        """The mel of a whole clip, with the trailing silence."""
        length = (self.code_count(clip) + TRAILING_CODES) * self._settings.samples_per_code
        return self._mels.for_codec(window(self._read(clip, self._settings.mel.sample_rate), 0, length))[:, :-1]

    def plan_codec(self, draws: Sequence[Draw], shared: Randomness, features: Features) -> Plan:
        settings, generator = self._settings, shared.generator("candidates")
        crop_codes, codes = settings.training.codec_crop_codes, settings.codec.codes
        length = crop_codes * settings.samples_per_code
        candidate_slots = torch.randint(len(draws), (codes,), generator=generator)
        candidate_offsets = torch.randint(crop_codes, (codes,), generator=generator)
        # Two codes on the same spot would be told apart by rounding alone.
        jitter = 0.01 * torch.randn(codes, settings.codec.code_width, generator=generator)

        def crop(draw: Draw) -> Tensor:
            start = draw.randomness.random("crop").randint(0, max(0, self._samples(draw.clip) - length))
            return window(self._read(draw.clip, settings.mel.sample_rate), start, length)

        def load(micro_batch: Sequence[Draw]) -> CodecBatch:
            here = candidate_slots[:, None] == torch.tensor([draw.slot for draw in micro_batch])
            mels = self._mels.for_codec(torch.stack([crop(draw) for draw in micro_batch]))[..., :-1]
            places = here.int().argmax(dim=1) * crop_codes + candidate_offsets
            return CodecBatch(mels, places, here.any(dim=1, keepdim=True).float(), jitter)

        return Plan({"clips": len(draws)}, load)

    def plan_speech(
        self, draws: Sequence[Draw], shared: Randomness, features: Features, *, crop_frames: int | None, aligned: bool
    ) -> Plan:
        references = {draw.slot: self._reference(draw) for draw in draws}
        hidden = sum(len(reference.hidden_codes) for reference in references.values())
        counts = {
            "clips": len(draws),
            "codes": sum(self.code_count(draw.clip) + STOP_TARGETS for draw in draws) - hidden,
            "tokens": sum(len(features["tokens"](draw.clip)) + 1 for draw in draws),
            "frames": sum(self._samples(draw.clip) // self._settings.mel.hop + 1 for draw in draws),
        }
        return Plan(counts, partial(self._load_speech, references, features, crop_frames, aligned))

    def _load_speech(
        self,
        references: dict[int, _Reference],
        features: Features,
        crop_frames: int | None,
        aligned: bool,
        draws: Sequence[Draw],
    ) -> SpeechBatch:
        settings, tokenizer, read = self._settings, self._tokenizer, cache(self._read)
        rate, chosen = settings.mel.sample_rate, [references[draw.slot] for draw in draws]
        tokens, codes = [features["tokens"](draw.clip).tolist() for draw in draws], features["codes"]
        rows = Rows.pack(
            settings.voice_latents,
            [text_segment(each, tokenizer.start, tokenizer.stop, settings.gpt.trains_on_text_stop) for each in tokens],
            [self._code_segment(draw, codes(draw.clip), references[draw.slot].hidden_codes) for draw in draws],
        )
        # The published weights expect every reference to be padded with silence to the longest that there can be.
        longest = round(settings.training.reference_seconds[1] * rate)
        pieces = [window(window(read(each.clip, rate), each.start, each.length), 0, longest) for each in chosen]
        utterances = None
        if aligned:
            mels = [self._mels.for_codec(read(draw.clip, rate)).T for draw in draws]
            utterances = AlignerBatch.pad([torch.tensor(each) for each in tokens], mels)
        crops = self._crops(draws, chosen, crop_frames, read, features.get("speakers")) if crop_frames else None
        reference_mels = self._mels.for_reference(torch.stack(pieces))
        lengths, gpt, dropout = rows.packing.lengths, settings.gpt, NO_DROPOUT
        if settings.dropout or settings.attention_dropout:
            widest = max(gpt.width, gpt.heads * max(lengths)) if settings.attention_dropout else gpt.width
            dropout = Dropout.packed(draws, lengths, widest)
        differs = (reference_mels != reference_mels[..., -1:]).any(dim=1)
        kept = (differs * torch.arange(1, differs.shape[1] + 1)).amax(dim=1) + 1
        return SpeechBatch(
            rows, reference_mels, Folding.of(kept.tolist(), differs.shape[1]), crops, utterances, dropout
        )

    def _reference(self, draw: Draw) -> _Reference:
        """Another clip of the speaker. Failing that, up to half of the clip itself, which then gives no loss."""
        rng, settings = draw.randomness.random("reference"), self._settings
        siblings = self._index.siblings(draw.clip)
        two = siblings[rng.sample(range(len(siblings)), min(2, len(siblings)))].tolist()
        clip = next((other for other in two if other != draw.clip), draw.clip)
        samples = self._samples(clip)
        wanted = round(rng.uniform(*settings.training.reference_seconds) * settings.mel.sample_rate)
        length = min(wanted, samples if clip != draw.clip else samples // 2)
        start, per_code = rng.randint(0, samples - length), settings.samples_per_code
        hidden = range(start // per_code, -(-(start + length) // per_code)) if clip == draw.clip else range(0)
        return _Reference(clip, start, length, hidden)

    def _code_segment(self, draw: Draw, codes: Tensor, hidden: range) -> Segment:
        heard, wanted = codes.tolist(), codes.tolist()
        wanted[hidden.start : hidden.stop] = [IGNORED] * len(hidden)
        noise = self._settings.training.code_noise
        if noise and draw.clip < self._training_clips:
            rng = draw.randomness.random("code noise")
            heard = [rng.randrange(self._settings.codec.codes) if rng.random() < noise else code for code in heard]
        return code_segment(heard, wanted, *special_codes(self._settings))

    def _crops(
        self,
        draws: Sequence[Draw],
        references: Sequence[_Reference],
        frames: int,
        read: Reader,
        speaker: Callable[[int], Tensor] | None,
    ) -> Crops:
        rate, hop = self._settings.vocoder.sample_rate, self._settings.vocoder.hop
        sounds = [read(draw.clip, rate) for draw in draws]
        latest = [max(0, len(sound) // hop - frames) for sound in sounds]
        starts = [draw.randomness.random("crop").randint(0, last) for draw, last in zip(draws, latest, strict=True)]
        left = torch.tensor([len(sound) - start * hop for sound, start in zip(sounds, starts, strict=True)])
        return Crops(
            starts=tuple(starts),
            frames=frames,
            audio=torch.stack([window(s, start * hop, frames * hop) for s, start in zip(sounds, starts, strict=True)]),
            real=torch.arange(frames * hop) < left[:, None],
            band=torch.tensor([self._band(draw.clip) for draw in draws]),
            speakers=torch.stack([speaker(each.clip) for each in references]) if speaker else None,
            speaker_audio=None if speaker else torch.stack([self._speaker_audio(each, read) for each in references]),
        )

    def _speaker_audio(self, reference: _Reference, read: Reader) -> Tensor:
        """Of fixed length, so that no mask is needed. A short clip repeats, since silence would count as the voice."""
        audio = read(reference.clip, speaker_encoder.SAMPLE_RATE)
        start = reference.start * speaker_encoder.SAMPLE_RATE // self._settings.mel.sample_rate
        length = round(self._settings.training.speaker_seconds * speaker_encoder.SAMPLE_RATE)
        return audio.repeat(-(-(start + length) // len(audio)))[start : start + length]
