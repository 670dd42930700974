"""Plan StyleTTS2's training steps, and load their micro-batches together with all their random draws.

A pair is two mel frames, the time unit of the aligner and the duration predictor.
"""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property, partial

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from dstts.api import Assets, ClipIndex, Dataset, Draw, Feature, Features, Plan, Randomness, styletts
from dstts.api.audio import crop_and_pad, estimate_pitch
from dstts.api.nn import NO_DROPOUT, AlignerBatch, Dropout, Lengths
from dstts.families.styletts2 import data, phases
from dstts.families.styletts2.config import Settings
from dstts.families.styletts2.networks import diffusion, text_aligner
from dstts.families.styletts2.text import Tokenizer
from dstts.nn.styletts.decoder import moving_average

PITCH_VERSION = 1  # Raise this cache version whenever a clip's pitch would change.

REFERENCE_FRAMES = 192
SAMPLING_STEPS = (3, 4)
# Stage 1 smooths the contours over one of these widths in frames, since predicted contours will be smoother than real
# ones.
PITCH_BLURS = (0, 3, 7)
ENERGY_BLURS = (0, 3, 7, 15)


@dataclass(frozen=True)
class Crops:
    """Hold the segment of each training clip that the decoder reconstructs."""

    starts: tuple[int, ...]  # These are counted in pairs.
    pairs: int
    audio: Tensor  # (clips, samples)
    pitch: Tensor  # (clips, frames)
    energy: Tensor  # (clips, frames)
    style_mels: Tensor  # (clips, bands, frames), from this segment or another one of the same clip
    noise: styletts.SourceNoise

    def of(self, by_pair: Tensor) -> Tensor:
        """Cut each clip's training crop out of the last dimension, which is time in pairs of mel frames."""
        return torch.stack([clip.narrow(-1, at, self.pairs) for clip, at in zip(by_pair, self.starts, strict=True)])


@dataclass(frozen=True)
class StyleDraws:
    """Hold the reference audio and the random draws that the style diffusion needs in a training step."""

    # (clips, bands, frames), from a clip of the same speaker. It is None for a single-speaker model.
    reference_mels: Tensor | None
    sampling: diffusion.Sampling
    denoising: diffusion.Denoising


@dataclass(frozen=True)
class SlmBatch:
    """Hold the inputs for generating speech from text alone, which the SLM discriminator then scores.

    Only some clips of a micro-batch take part.
    """

    clips: Tensor  # (SLM clips,). These are indices into the micro-batch.
    weight: Tensor  # (SLM clips,). It is 1, or 0 for the placeholder in a micro-batch that has no SLM clip.
    texts: styletts.PaddedTokens
    own_style: Tensor  # (SLM clips,). True selects the recording's style, and False a sampled one.
    sampling: diffusion.Sampling
    position: Tensor  # (SLM clips,). This is the crop's relative position in the speech, from 0 to 1.
    pairs: int  # This is the crop's length.
    noise: styletts.SourceNoise
    recorded: Tensor  # (SLM clips, samples). This is an equally long crop of each recording.
    against_reconstruction: bool  # The discriminator's real example is the decoder's reconstruction of a recording.
    equal_lengths: bool  # In that case, the longer of the real and the generated example is cut to the shorter.
    dropout: Dropout = NO_DROPOUT


@dataclass(frozen=True)
class Batch:
    texts: styletts.PaddedTokens
    mels: Tensor  # (clips, bands, 2 * max pairs)
    pairs: Lengths
    hidden: Tensor  # (clips, max tokens). The `asr` aligner may not read these tokens.
    soft: Tensor  # (clips,). Where True, the decoder uses that aligner's soft attention, and not its monotonic path.
    crops: Crops
    utterances: AlignerBatch | None = None  # Only the `forward_sum` aligner needs this.
    styles: StyleDraws | None = None
    slm: SlmBatch | None = None
    dropout: Dropout = NO_DROPOUT
    saved: dict[str, Tensor] = field(default_factory=dict)  # An update leaves tensors here for the later ones.


@dataclass(frozen=True)
class _Step:
    """Hold the values that all micro-batches of a training step have in common."""

    on: phases.Switches
    features: Features
    shared: Randomness
    shortest: int  # This is the length of the shortest clip, in pairs.
    slm_slots: Collection[int]  # These clips of the global batch take part in the SLM-adversarial updates.
    slm_pairs: int  # This is the length of those clips' crops.


@dataclass
class Batches:
    """Compute the cached features of StyleTTS2's training clips, and build the micro-batches of each step."""

    settings: Settings
    dataset: Dataset
    assets: Assets

    @cached_property
    def _mels(self) -> styletts.LogMel:
        return styletts.LogMel(self.settings)

    @cached_property
    def _index(self) -> ClipIndex:
        return ClipIndex(self.dataset.clips, self.dataset.training_clips)

    @cached_property
    def _ood_texts(self) -> Sequence[Sequence[int]]:
        packed = self.assets.get(data.OOD_TEXTS)
        return data.PackedTexts(packed) if packed and self.settings.adversarial.texts else ()

    def features(self) -> dict[str, Feature]:
        mel = self.settings.mel
        key = f"{PITCH_VERSION} {self.settings.pitch} {mel!r}"
        if self.settings.pitch == "yin":
            pitch = Feature(key, lambda clip: estimate_pitch(self._sound(clip), mel.sample_rate, mel.hop))
        else:
            pitch = Feature(
                key,
                lambda clip: self._mel_of(clip, self._sound(clip)),
                "pitch_extractor",
                lambda extractor, mels: extractor(mels[None])[0],
            )
        tokens = Feature(
            styletts.tokenizer_version(self.settings.text), self._tokens, keys=lambda: self._index.text_keys
        )
        return {"tokens": tokens, "pitch": pitch}

    def _tokens(self, clip: int) -> Tensor:
        row = self.dataset.clips[clip]
        return torch.tensor(Tokenizer(self.settings.text).encode(row.text, row.language), dtype=torch.int32)

    def _sound(self, clip: int) -> Tensor:
        return self.settings.with_silence(self.dataset.clips[clip].audio.read(self.settings.mel.sample_rate))

    def _mel_of(self, clip: int, sound: Tensor) -> Tensor:
        return self._mels(sound)[:, : 2 * self._pairs(clip)]

    def _pairs(self, clip: int) -> int:
        return self.settings.pair_count(self.dataset.clips[clip].audio.samples(self.settings.mel.sample_rate))

    def plan(self, on: phases.Switches, draws: Sequence[Draw], shared: Randomness, features: Features) -> Plan:
        pairs = {draw.slot: self._pairs(draw.clip) for draw in draws}
        shortest = min(pairs.values())
        longest_first = sorted(pairs, key=pairs.__getitem__, reverse=True)
        slm_slots = longest_first[: math.ceil(self.settings.adversarial.batch_share * len(draws))]
        min_pairs, max_pairs = (max(1, frames // 2) for frames in self.settings.adversarial.crop_frames)
        slm_pairs = min(max_pairs, max(min_pairs, shortest // 2 - 1))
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
            < text_aligner.MASKED_FRACTION * (step.on.trains_aligner and draw.clip < self.dataset.training_clips)
            for draw, text in zip(draws, tokens, strict=True)
        ]
        uses_forward_sum = self.settings.aligner.kind == "forward_sum"
        return Batch(
            texts=styletts.PaddedTokens.pad(tokens),
            mels=pad_sequence([each.T for each in mels], batch_first=True).mT,
            pairs=Lengths.of([self._pairs(draw.clip) for draw in draws]),
            hidden=pad_sequence(hidden, batch_first=True),
            soft=torch.tensor([step.on.soft_attention and _coin_flip(draw.randomness, "soft") for draw in draws]),
            crops=self._crops(step, draws, sound, mel),
            utterances=AlignerBatch.pad(tokens, [paired(each) for each in mels]) if uses_forward_sum else None,
            styles=self._style_draws(step, draws, mel) if step.on.diffusion else None,
            slm=self._slm_batch(step, draws, tokens, sound) if step.on.slm_adversarial else None,
            dropout=self._dropout(draws, max(each.shape[1] for each in mels)),
        )

    def _dropout(self, draws: Sequence[Draw], length: int) -> Dropout:
        width = max(self.settings.width, self.settings.aligner.width)
        return Dropout.padded(draws, length, width) if self.settings.dropout else NO_DROPOUT

    def _start(self, draw: Draw, purpose: str, pairs: int) -> int:
        return draw.randomness.random(purpose).randrange(max(1, self._pairs(draw.clip) - pairs))

    def _audio(self, sound: Tensor, start: int, pairs: int) -> Tensor:
        return crop_and_pad(sound, 2 * start * self.settings.mel.hop, 2 * pairs * self.settings.mel.hop)

    def _crops(
        self, step: _Step, draws: Sequence[Draw], sound: Callable[[int], Tensor], mel: Callable[[int], Tensor]
    ) -> Crops:
        def frames(load: Callable[[int], Tensor], purpose: str, pairs: int) -> Tensor:
            return torch.stack(
                [crop_and_pad(load(d.clip), 2 * self._start(d, purpose, pairs), 2 * pairs) for d in draws]
            )

        def blurred(contours: Tensor, purpose: str, widths: Sequence[int]) -> Tensor:
            blurs = not step.on.prosody and draws[0].clip < self.dataset.training_clips
            return moving_average(contours, step.shared.random(purpose).choice(widths)) if blurs else contours

        pairs = min(step.shortest - 1, self.settings.training.crop_frames // 2)
        starts = tuple(self._start(draw, "crop", pairs) for draw in draws)
        mels = frames(mel, "crop", pairs)
        separate_style_crop = self.settings.multispeaker and not (step.on.prosody and self.settings.training.fine_tune)
        return Crops(
            starts=starts,
            pairs=pairs,
            audio=torch.stack([self._audio(sound(d.clip), at, pairs) for d, at in zip(draws, starts, strict=True)]),
            pitch=blurred(frames(step.features["pitch"], "crop", pairs), "pitch blur", PITCH_BLURS),
            energy=blurred(styletts.frame_energy(mels), "energy blur", ENERGY_BLURS),
            style_mels=frames(mel, "style crop", step.shortest - 1) if separate_style_crop else mels,
            noise=styletts.SourceNoise.draw(self.settings, 2 * pairs, _generators(draws, "hiss")),
        )

    def _style_draws(self, step: _Step, draws: Sequence[Draw], mel: Callable[[int], Tensor]) -> StyleDraws:
        def reference(draw: Draw) -> Tensor:
            rng = draw.randomness.random("reference")
            siblings = self._index.siblings(draw.clip)
            whole = mel(int(siblings[rng.randrange(len(siblings))]) if len(siblings) else draw.clip)
            return crop_and_pad(whole, rng.randrange(max(1, whole.shape[1] - REFERENCE_FRAMES)), REFERENCE_FRAMES)

        return StyleDraws(
            reference_mels=torch.stack([reference(draw) for draw in draws]) if self.settings.multispeaker else None,
            sampling=self._sampling(step, draws, "style"),
            denoising=diffusion.Denoising.draw(
                self.settings, _generators(draws, "denoising"), self.settings.noise.text_dropout
            ),
        )

    def _sampling(self, step: _Step, draws: Sequence[Draw], purpose: str) -> diffusion.Sampling:
        steps = step.shared.random(f"{purpose} steps").choice(SAMPLING_STEPS)
        return diffusion.Sampling.draw(
            self.settings, steps, _generators(draws, purpose), self.settings.noise.text_dropout
        )

    def _slm_batch(
        self, step: _Step, all_draws: Sequence[Draw], tokens: Sequence[Tensor], sound: Callable[[int], Tensor]
    ) -> SlmBatch:
        indices = [index for index, draw in enumerate(all_draws) if draw.slot in step.slm_slots] or [0]
        draws = [all_draws[index] for index in indices]
        pairs = step.slm_pairs
        uses_transcript = [not self._ood_texts or _coin_flip(draw.randomness, "own text") for draw in draws]
        texts = [
            tokens[index]
            if is_transcript
            else torch.tensor(draw.randomness.random("other text").choice(self._ood_texts))
            for index, draw, is_transcript in zip(indices, draws, uses_transcript, strict=True)
        ]
        return SlmBatch(
            clips=torch.tensor(indices),
            weight=torch.tensor([float(draw.slot in step.slm_slots) for draw in draws]),
            texts=styletts.PaddedTokens.pad(texts),
            own_style=torch.tensor(uses_transcript)
            & torch.tensor([_coin_flip(draw.randomness, "own style") for draw in draws]),
            sampling=self._sampling(step, draws, "recited style"),
            position=torch.tensor([draw.randomness.random("recited crop").random() for draw in draws]),
            pairs=pairs,
            noise=styletts.SourceNoise.draw(self.settings, 2 * pairs, _generators(draws, "recited hiss")),
            recorded=torch.stack([self._audio(sound(d.clip), self._start(d, "recorded", pairs), pairs) for d in draws]),
            against_reconstruction=_coin_flip(step.shared, "reconstruction"),
            equal_lengths=_coin_flip(step.shared, "equal lengths"),
            dropout=self._dropout(draws, max(2 * pairs, *map(len, texts)))["recital"],
        )


def _coin_flip(randomness: Randomness, purpose: str) -> bool:
    return randomness.random(purpose).random() < 0.5


def _generators(draws: Sequence[Draw], purpose: str) -> list[torch.Generator]:
    return [draw.randomness.generator(purpose) for draw in draws]


def paired(mel: Tensor) -> Tensor:
    """Average each two adjacent frames of a (bands, 2n) mel into (n, bands), the forward-sum aligner's input."""
    return mel.unflatten(1, (-1, 2)).mean(2).T
