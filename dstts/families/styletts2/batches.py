"""Planning a step from its clips' lengths, and loading micro-batches with all that is random. A pair is two frames."""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property, partial

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from dstts.api.family import Assets
from dstts.api.spec import Draw, Feature, Features, Plan, Randomness
from dstts.audio.files import window
from dstts.audio.pitch import yin
from dstts.data.clips import ClipIndex
from dstts.data.dataset import Dataset
from dstts.families.styletts2.config import Settings
from dstts.families.styletts2.data import OUTSIDE_TEXTS, PackedTexts
from dstts.families.styletts2.mels import pair_count, paired, with_silence
from dstts.families.styletts2.networks.diffusion import Denoising, Sampling
from dstts.families.styletts2.networks.text_aligner import HIDDEN_SHARE
from dstts.families.styletts2.phases import Switches
from dstts.families.styletts2.text import Tokenizer
from dstts.nn.aligner import AlignerBatch
from dstts.nn.dropout import NO_DROPOUT, Dropout
from dstts.nn.lengths import Lengths
from dstts.nn.styletts.decoder import SourceNoise, smoothed
from dstts.nn.styletts.mels import LogMel, frame_energy
from dstts.nn.styletts.text_encoders import PaddedTokens

PITCH_VERSION = 1  # for the cache. Raise it when a clip's pitch would come out otherwise.

REFERENCE_FRAMES = 192
SAMPLING_STEPS = (3, 4)
# Stage 1 blurs the contours over one of these numbers of frames, since the predictor's will be smoother than real ones.
PITCH_BLURS = (0, 3, 7)
ENERGY_BLURS = (0, 3, 7, 15)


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
class SlmBatch:
    """Speech that the model makes from text alone, for the SLM to judge. Only some of the clips take part."""

    clips: Tensor  # (SLM clips,): their places in the micro-batch
    weight: Tensor  # (SLM clips,): 1, or 0 for the filler of a micro-batch that has none
    texts: PaddedTokens
    own_style: Tensor  # (SLM clips,): True for the recording's style, False for a sampled one
    sampling: Sampling
    position: Tensor  # (SLM clips,): where the crop lies in the speech, from 0 up to 1
    pairs: int  # of the crop
    noise: SourceNoise
    recorded: Tensor  # (SLM clips, samples): as long a crop of each recording
    against_reconstruction: bool  # The SLM's head gets the decoder's copy of a recording as the real thing.
    equal_lengths: bool  # It then gets the longer of the two cut to the shorter.
    dropout: Dropout = NO_DROPOUT


@dataclass(frozen=True)
class Batch:
    texts: PaddedTokens
    mels: Tensor  # (clips, bands, 2 * most pairs)
    pairs: Lengths
    hidden: Tensor  # (clips, most tokens): those that the `asr` aligner may not read
    soft: Tensor  # (clips,): True where the decoder follows that aligner's attention, and not its monotonic path
    crops: Crops
    utterances: AlignerBatch | None = None  # for the `forward_sum` aligner
    styles: StyleDraws | None = None
    slm: SlmBatch | None = None
    dropout: Dropout = NO_DROPOUT
    saved: dict[str, Tensor] = field(default_factory=dict)  # from one update to the later ones


@dataclass(frozen=True)
class _Step:
    """What all micro-batches of a step have in common."""

    on: Switches
    features: Features
    shared: Randomness
    shortest: int  # the pairs of the shortest clip
    slm_slots: Collection[int]  # of the clips that take part in the SLM-adversarial updates
    slm_pairs: int  # of their crop


class Batches:
    def __init__(self, settings: Settings, dataset: Dataset, assets: Assets) -> None:
        self._settings = settings
        self._clips = dataset.clips
        self._training_clips = dataset.training_clips
        self._assets = assets
        self._mels = LogMel(settings)
        self._tokenizer = Tokenizer(settings.text)

    @cached_property
    def _index(self) -> ClipIndex:
        return ClipIndex(self._clips, self._training_clips)

    @cached_property
    def _outside_texts(self) -> Sequence[Sequence[int]]:
        packed = self._assets.get(OUTSIDE_TEXTS)
        return PackedTexts(packed) if packed and self._settings.adversarial.texts else ()

    def features(self) -> dict[str, Feature]:
        settings = self._settings
        mel = self._settings.mel
        key = f"{PITCH_VERSION} {settings.pitch} {mel!r}"
        if settings.pitch == "yin":
            pitch = Feature(key, lambda clip: yin(self._sound(clip), mel.sample_rate, mel.hop))
        else:
            pitch = Feature(
                key,
                lambda clip: self._mel_of(clip, self._sound(clip)),
                "pitch_extractor",
                lambda extractor, mels: extractor(mels[None])[0],
            )
        tokens = Feature(self._tokenizer.version, self._tokens, keys=lambda: self._index.text_keys)
        return {"tokens": tokens, "pitch": pitch}

    def _tokens(self, clip: int) -> Tensor:
        row = self._clips[clip]
        return torch.tensor(self._tokenizer.encode(row.text, row.language), dtype=torch.int32)

    def _sound(self, clip: int) -> Tensor:
        return with_silence(self._settings, self._clips[clip].audio.read(self._settings.mel.sample_rate))

    def _mel_of(self, clip: int, sound: Tensor) -> Tensor:
        return self._mels(sound)[:, : 2 * self._pairs(clip)]

    def _pairs(self, clip: int) -> int:
        return pair_count(self._settings, self._clips[clip].audio.samples(self._settings.mel.sample_rate))

    def plan(self, on: Switches, draws: Sequence[Draw], shared: Randomness, features: Features) -> Plan:
        adversarial = self._settings.adversarial
        pairs = {draw.slot: self._pairs(draw.clip) for draw in draws}
        shortest = min(pairs.values())
        longest_first = sorted(pairs, key=pairs.__getitem__, reverse=True)
        slm_slots = longest_first[: math.ceil(adversarial.batch_share * len(draws))]
        fewest, most = (max(1, frames // 2) for frames in adversarial.crop_frames)
        slm_pairs = min(most, max(fewest, shortest // 2 - 1))
        if slm_pairs >= pairs[slm_slots[-1]]:  # Leave room for the model to speak faster than the recording.
            slm_pairs = 3 * pairs[slm_slots[-1]] // 4
        step = _Step(on, features, shared, shortest, set(slm_slots), slm_pairs)
        counts = {"clips": len(draws), "pairs": sum(pairs.values()), "slm_clips": len(slm_slots)}
        return Plan(counts, partial(self._load, step))

    def _load(self, step: _Step, draws: Sequence[Draw]) -> Batch:
        sound = cache(self._sound)
        mel = cache(lambda clip: self._mel_of(clip, sound(clip)))
        tokens = [step.features["tokens"](draw.clip).long() for draw in draws]
        mels = [mel(draw.clip) for draw in draws]
        hidden = [
            torch.rand(len(text), generator=draw.randomness.generator("hidden"))
            < HIDDEN_SHARE * (step.on.trains_aligner and draw.clip < self._training_clips)
            for draw, text in zip(draws, tokens, strict=True)
        ]
        by_forward_sum = self._settings.aligner.kind == "forward_sum"
        return Batch(
            texts=PaddedTokens.pad(tokens),
            mels=pad_sequence([each.T for each in mels], batch_first=True).mT,
            pairs=Lengths.of([self._pairs(draw.clip) for draw in draws]),
            hidden=pad_sequence(hidden, batch_first=True),
            soft=torch.tensor([step.on.soft_attention and _coin(draw.randomness, "soft") for draw in draws]),
            crops=self._crops(step, draws, sound, mel),
            utterances=AlignerBatch.pad(tokens, [paired(each) for each in mels]) if by_forward_sum else None,
            styles=self._style_draws(step, draws, mel) if step.on.diffusion else None,
            slm=self._slm_batch(step, draws, tokens, sound) if step.on.slm_adversarial else None,
            dropout=self._dropout(draws, max(each.shape[1] for each in mels)),
        )

    def _dropout(self, draws: Sequence[Draw], length: int) -> Dropout:
        settings = self._settings
        width = max(settings.width, settings.aligner.width)
        return Dropout.padded(draws, length, width) if settings.dropout else NO_DROPOUT

    def _start(self, draw: Draw, purpose: str, pairs: int) -> int:
        return draw.randomness.random(purpose).randrange(max(1, self._pairs(draw.clip) - pairs))

    def _audio(self, sound: Tensor, start: int, pairs: int) -> Tensor:
        return window(sound, 2 * start * self._settings.mel.hop, 2 * pairs * self._settings.mel.hop)

    def _crops(
        self, step: _Step, draws: Sequence[Draw], sound: Callable[[int], Tensor], mel: Callable[[int], Tensor]
    ) -> Crops:
        def frames(of: Callable[[int], Tensor], purpose: str, pairs: int) -> Tensor:
            return torch.stack([window(of(d.clip), 2 * self._start(d, purpose, pairs), 2 * pairs) for d in draws])

        def blurred(contours: Tensor, purpose: str, widths: Sequence[int]) -> Tensor:
            blurs = not step.on.prosody and draws[0].clip < self._training_clips
            return smoothed(contours, step.shared.random(purpose).choice(widths)) if blurs else contours

        settings = self._settings
        pairs = min(step.shortest - 1, settings.training.crop_frames // 2)
        starts = tuple(self._start(draw, "crop", pairs) for draw in draws)
        mels = frames(mel, "crop", pairs)
        apart = settings.multispeaker and not (step.on.prosody and settings.training.fine_tune)
        return Crops(
            starts=starts,
            pairs=pairs,
            audio=torch.stack([self._audio(sound(d.clip), at, pairs) for d, at in zip(draws, starts, strict=True)]),
            pitch=blurred(frames(step.features["pitch"], "crop", pairs), "pitch blur", PITCH_BLURS),
            energy=blurred(frame_energy(mels), "energy blur", ENERGY_BLURS),
            style_mels=frames(mel, "style crop", step.shortest - 1) if apart else mels,
            noise=SourceNoise.draw(settings, 2 * pairs, _generators(draws, "hiss")),
        )

    def _style_draws(self, step: _Step, draws: Sequence[Draw], mel: Callable[[int], Tensor]) -> StyleDraws:
        def reference(draw: Draw) -> Tensor:
            rng = draw.randomness.random("reference")
            siblings = self._index.siblings(draw.clip)
            whole = mel(int(siblings[rng.randrange(len(siblings))]) if len(siblings) else draw.clip)
            return window(whole, rng.randrange(max(1, whole.shape[1] - REFERENCE_FRAMES)), REFERENCE_FRAMES)

        settings = self._settings
        return StyleDraws(
            reference_mels=torch.stack([reference(draw) for draw in draws]) if settings.multispeaker else None,
            sampling=self._sampling(step, draws, "style"),
            denoising=Denoising.draw(settings, _generators(draws, "denoising"), settings.noise.text_dropout),
        )

    def _sampling(self, step: _Step, draws: Sequence[Draw], purpose: str) -> Sampling:
        steps = step.shared.random(f"{purpose} steps").choice(SAMPLING_STEPS)
        return Sampling.draw(self._settings, steps, _generators(draws, purpose), self._settings.noise.text_dropout)

    def _slm_batch(
        self, step: _Step, all_draws: Sequence[Draw], tokens: Sequence[Tensor], sound: Callable[[int], Tensor]
    ) -> SlmBatch:
        places = [place for place, draw in enumerate(all_draws) if draw.slot in step.slm_slots] or [0]
        draws = [all_draws[place] for place in places]
        pairs = step.slm_pairs
        others = self._outside_texts
        own_text = [not others or _coin(draw.randomness, "own text") for draw in draws]
        texts = [
            tokens[place] if own else torch.tensor(draw.randomness.random("other text").choice(others))
            for place, draw, own in zip(places, draws, own_text, strict=True)
        ]
        return SlmBatch(
            clips=torch.tensor(places),
            weight=torch.tensor([float(draw.slot in step.slm_slots) for draw in draws]),
            texts=PaddedTokens.pad(texts),
            own_style=torch.tensor(own_text) & torch.tensor([_coin(draw.randomness, "own style") for draw in draws]),
            sampling=self._sampling(step, draws, "recited style"),
            position=torch.tensor([draw.randomness.random("recited crop").random() for draw in draws]),
            pairs=pairs,
            noise=SourceNoise.draw(self._settings, 2 * pairs, _generators(draws, "recited hiss")),
            recorded=torch.stack([self._audio(sound(d.clip), self._start(d, "recorded", pairs), pairs) for d in draws]),
            against_reconstruction=_coin(step.shared, "reconstruction"),
            equal_lengths=_coin(step.shared, "equal lengths"),
            dropout=self._dropout(draws, max(2 * pairs, *map(len, texts)))["recital"],
        )


def _coin(randomness: Randomness, purpose: str) -> bool:
    return randomness.random(purpose).random() < 0.5


def _generators(draws: Sequence[Draw], purpose: str) -> list[torch.Generator]:
    return [draw.randomness.generator(purpose) for draw in draws]
