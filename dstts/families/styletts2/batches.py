"""Planning a step from the lengths of its clips, and loading micro-batches. Every choice comes from a draw."""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from dstts.api.family import Assets
from dstts.api.spec import Draw, Features, Plan, Randomness
from dstts.audio.files import window
from dstts.audio.pitch import yin
from dstts.data.clip_index import ClipIndex
from dstts.data.dataset import Dataset
from dstts.families.styletts2.batch import Batch, Crops, Recital, StyleDraws, Texts
from dstts.families.styletts2.config import Settings
from dstts.families.styletts2.data import ood_texts
from dstts.families.styletts2.framing import pair_count, paired, with_silence
from dstts.families.styletts2.mels import Mels, energy
from dstts.families.styletts2.networks.diffusion import Denoising, Sampling
from dstts.families.styletts2.networks.excitation import SourceNoise, smoothed
from dstts.families.styletts2.networks.text_aligner import HIDDEN_SHARE
from dstts.families.styletts2.switches import Switches
from dstts.families.styletts2.text import Tokenizer
from dstts.nn.aligner import AlignerBatch
from dstts.nn.dropout import NO_DROPOUT, Dropout
from dstts.nn.lengths import Lengths

REFERENCE_FRAMES = 192
SAMPLING_STEPS = (3, 4)
# Stage 1 blurs the contours over one of these numbers of frames, since the predictor's will be smoother than real ones.
PITCH_BLURS, ENERGY_BLURS = (0, 3, 7), (0, 3, 7, 15)


@dataclass(frozen=True)
class _Step:
    """What all micro-batches of a step have in common."""

    on: Switches
    features: Features
    shared: Randomness
    shortest: int  # the pairs of the shortest clip
    reciters: Collection[int]  # slots
    recited_pairs: int


class Batches:
    def __init__(self, settings: Settings, dataset: Dataset, assets: Assets) -> None:
        self._settings, self._clips, self._training_clips = settings, dataset.clips, dataset.training_clips
        self._assets, self._mels, self.tokenizer = assets, Mels(settings), Tokenizer(settings.text)

    @cached_property
    def _index(self) -> ClipIndex:
        return ClipIndex(self._clips, self._training_clips)

    @cached_property
    def _other_texts(self) -> Sequence[Sequence[int]]:
        return ood_texts(self._settings, self._assets)

    def text_keys(self) -> Collection[bytes]:
        return self._index.text_keys

    def tokens(self, clip: int) -> Tensor:
        row = self._clips[clip]
        return torch.tensor(self.tokenizer.encode(row.text, row.language), dtype=torch.int32)

    def mel(self, clip: int) -> Tensor:
        return self._mel_of(clip, self._sound(clip))

    def yin_pitch(self, clip: int) -> Tensor:
        return yin(self._sound(clip), self._settings.mel.sample_rate, self._settings.mel.hop)

    def _sound(self, clip: int) -> Tensor:
        return with_silence(self._settings, self._clips[clip].audio.read(self._settings.mel.sample_rate))

    def _mel_of(self, clip: int, sound: Tensor) -> Tensor:
        return self._mels(sound)[:, : 2 * self._pairs(clip)]

    def _pairs(self, clip: int) -> int:
        return pair_count(self._settings, self._clips[clip].audio.samples(self._settings.mel.sample_rate))

    def plan(self, on: Switches, draws: Sequence[Draw], shared: Randomness, features: Features) -> Plan:
        pairs, adversarial = {draw.slot: self._pairs(draw.clip) for draw in draws}, self._settings.adversarial
        reciters = sorted(pairs, key=pairs.__getitem__, reverse=True)[: math.ceil(adversarial.batch_share * len(draws))]
        fewest, most = (max(1, frames // 2) for frames in adversarial.crop_frames)
        recited = min(most, max(fewest, min(pairs.values()) // 2 - 1))
        if recited >= pairs[reciters[-1]]:  # Leave room for the model to speak faster than the recording.
            recited = 3 * pairs[reciters[-1]] // 4
        step = _Step(on, features, shared, min(pairs.values()), set(reciters), recited)
        counts = {"clips": len(draws), "pairs": sum(pairs.values()), "reciters": len(reciters)}
        return Plan(counts, partial(self._load, step))

    def _load(self, step: _Step, hand: Sequence[Draw]) -> Batch:
        sound = cache(self._sound)
        mel = cache(lambda clip: self._mel_of(clip, sound(clip)))
        tokens, mels = [step.features["tokens"](draw.clip).long() for draw in hand], [mel(draw.clip) for draw in hand]
        hidden = [
            torch.rand(len(text), generator=draw.randomness.generator("hidden"))
            < HIDDEN_SHARE * (step.on.trains_aligner and draw.clip < self._training_clips)
            for draw, text in zip(hand, tokens, strict=True)
        ]
        by_forward_sum = self._settings.aligner.kind == "forward_sum"
        return Batch(
            texts=Texts.pad(tokens),
            mels=pad_sequence([each.T for each in mels], batch_first=True).mT,
            pairs=Lengths.of([self._pairs(draw.clip) for draw in hand]),
            hidden=pad_sequence(hidden, batch_first=True),
            soft=torch.tensor([step.on.soft_attention and _coin(draw.randomness, "soft") for draw in hand]),
            crops=self._crops(step, hand, sound, mel),
            utterances=AlignerBatch.pad(tokens, [paired(each) for each in mels]) if by_forward_sum else None,
            styles=self._style_draws(step, hand, mel) if step.on.diffusion else None,
            recital=self._recital(step, hand, tokens, sound) if step.on.recital else None,
            dropout=self._dropout(hand, max(each.shape[1] for each in mels)),
        )

    def _dropout(self, hand: Sequence[Draw], length: int) -> Dropout:
        settings = self._settings
        return (
            Dropout.padded(hand, length, max(settings.width, settings.aligner.width))
            if settings.dropout
            else NO_DROPOUT
        )

    def _start(self, draw: Draw, purpose: str, pairs: int) -> int:
        return draw.randomness.random(purpose).randrange(max(1, self._pairs(draw.clip) - pairs))

    def _audio(self, sound: Tensor, start: int, pairs: int) -> Tensor:
        return window(sound, 2 * start * self._settings.mel.hop, 2 * pairs * self._settings.mel.hop)

    def _crops(
        self, step: _Step, hand: Sequence[Draw], sound: Callable[[int], Tensor], mel: Callable[[int], Tensor]
    ) -> Crops:
        def frames(of: Callable[[int], Tensor], purpose: str, pairs: int) -> Tensor:
            return torch.stack([window(of(d.clip), 2 * self._start(d, purpose, pairs), 2 * pairs) for d in hand])

        def blurred(contours: Tensor, purpose: str, widths: Sequence[int]) -> Tensor:
            blurs = not step.on.prosody and hand[0].clip < self._training_clips
            return smoothed(contours, step.shared.random(purpose).choice(widths)) if blurs else contours

        settings = self._settings
        pairs = min(step.shortest - 1, settings.training.crop_frames // 2)
        starts, mels = tuple(self._start(draw, "crop", pairs) for draw in hand), frames(mel, "crop", pairs)
        apart = settings.multispeaker and not (step.on.prosody and settings.training.fine_tune)
        return Crops(
            starts=starts,
            pairs=pairs,
            audio=torch.stack([self._audio(sound(d.clip), at, pairs) for d, at in zip(hand, starts, strict=True)]),
            pitch=blurred(frames(step.features["pitch"], "crop", pairs), "pitch blur", PITCH_BLURS),
            energy=blurred(energy(mels), "energy blur", ENERGY_BLURS),
            style_mels=frames(mel, "style crop", step.shortest - 1) if apart else mels,
            noise=SourceNoise.draw(settings, 2 * pairs, _generators(hand, "hiss")),
        )

    def _style_draws(self, step: _Step, hand: Sequence[Draw], mel: Callable[[int], Tensor]) -> StyleDraws:
        def reference(draw: Draw) -> Tensor:
            rng, siblings = draw.randomness.random("reference"), self._index.siblings(draw.clip)
            whole = mel(int(siblings[rng.randrange(len(siblings))]) if len(siblings) else draw.clip)
            return window(whole, rng.randrange(max(1, whole.shape[1] - REFERENCE_FRAMES)), REFERENCE_FRAMES)

        settings = self._settings
        return StyleDraws(
            reference_mels=torch.stack([reference(draw) for draw in hand]) if settings.multispeaker else None,
            sampling=self._sampling(step, hand, "style"),
            denoising=Denoising.draw(settings, _generators(hand, "denoising"), settings.noise.text_dropout),
        )

    def _sampling(self, step: _Step, hand: Sequence[Draw], purpose: str) -> Sampling:
        steps = step.shared.random(f"{purpose} steps").choice(SAMPLING_STEPS)
        return Sampling.draw(self._settings, steps, _generators(hand, purpose), self._settings.noise.text_dropout)

    def _recital(
        self, step: _Step, hand: Sequence[Draw], tokens: Sequence[Tensor], sound: Callable[[int], Tensor]
    ) -> Recital:
        places = [place for place, draw in enumerate(hand) if draw.slot in step.reciters] or [0]
        draws, pairs, others = [hand[place] for place in places], step.recited_pairs, self._other_texts
        own_text = [not others or _coin(draw.randomness, "own text") for draw in draws]
        texts = [
            tokens[place] if own else torch.tensor(draw.randomness.random("other text").choice(others))
            for place, draw, own in zip(places, draws, own_text, strict=True)
        ]
        return Recital(
            clips=torch.tensor(places),
            weight=torch.tensor([float(draw.slot in step.reciters) for draw in draws]),
            texts=Texts.pad(texts),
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


def _generators(hand: Sequence[Draw], purpose: str) -> list[torch.Generator]:
    return [draw.randomness.generator(purpose) for draw in hand]
