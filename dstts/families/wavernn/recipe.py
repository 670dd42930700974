"""How WaveRNN trains. Each clip of a step gives one short crop, with its own mels or those of a teacher."""

import json
from collections.abc import Collection, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
import xxhash
from torch import Tensor, nn

from dstts import files
from dstts.api.family import Assets, Preparation
from dstts.api.spec import (
    Component,
    Draw,
    Feature,
    Features,
    Loss,
    Modules,
    Phase,
    Plan,
    Randomness,
    Recipe,
    Statistic,
    Terms,
)
from dstts.audio.files import window
from dstts.audio.mels import Scale
from dstts.config.schema import Config
from dstts.data.clips import Clip
from dstts.data.dataset import Dataset
from dstts.families.mel_models import FACTS, FEATURES_VERSION, MOMENTS, trained_component, update_with_norms
from dstts.families.tacotron.bases import TacotronModel
from dstts.families.tacotron.batches import Batch, Example, Examples
from dstts.families.tacotron.data import unreadable
from dstts.families.wavernn.bases import BASES, open_teacher
from dstts.families.wavernn.config import Settings
from dstts.families.wavernn.networks import WaveRnn, output_of
from dstts.nn.batch_norm import memberships
from dstts.storage.tensors import check_tensors, load_tensors

_INT16 = 2**15  # Labels are cached as 16-bit numbers, less this.


def prepare(config: Config, clips: Sequence[Clip], stored: Assets, resuming: bool) -> Preparation:
    """All that is stored is the notes on how the base was read."""
    settings = Settings.model_validate(config.model)
    assets = stored if resuming else {}
    if settings.base and not stored:
        base = BASES.read(settings.base)
        with torch.device("meta"):
            check_tensors(WaveRnn(settings), base.weights, str(base.source))
        assets = {FACTS: files.to_json({"notes": base.notes})}
    teacher = open_teacher(settings.mels_from) if settings.mels_from else None
    text_problem = unreadable(config, teacher.settings.text, teacher.facts) if teacher else None

    def rejection_reason(clip: Clip) -> str | None:
        problem = text_problem(clip) if text_problem else None
        return problem and f"for model.mels_from, {problem}"

    rate = settings.mel.sample_rate
    notes = json.loads(assets[FACTS])["notes"] if assets else []
    if settings.needs_fp32 and config.precision in ("bf16", "fp16"):
        notes.append(f"this WaveRNN trains in fp32, not {config.precision}: its samples have more than 9 bits.")
    limits = {"sample rate": f"{rate} Hz"}
    takes_phonemes = teacher is None or teacher.settings.text.reads_phonemes  # Only a teacher reads the texts.
    return Preparation(rate, assets, rejection_reason, notes, limits, reads_phonemes=takes_phonemes)


class Crops(NamedTuple):
    mels: Tensor  # (clips, frames with the context at both ends, bands)
    labels: Tensor  # (clips, samples + 1)
    groups: Tensor | None = None  # of batch norm


class Cropper:
    def __init__(self, settings: Settings, dataset: Dataset) -> None:
        self._settings = settings
        self._clips = dataset.clips
        self._output = output_of(settings)
        self._samples = settings.crop_frames * settings.mel.hop

    def labels(self, clip: int) -> Tensor:
        audio = self._audio(clip)
        return (self._output.labels(window(audio, 0, max(len(audio), self._samples + 1))) - _INT16).short()

    def mel(self, clip: int) -> Tensor:
        return self._settings.scale.write(self._settings.mel.levels(self._audio(clip)))

    def _audio(self, clip: int) -> Tensor:
        mel = self._settings.mel
        audio = self._settings.audio.apply(self._clips[clip].audio.read(mel.sample_rate), mel)
        return audio / audio.abs().max().clamp(min=1)

    def plan(self, draws: Sequence[Draw], shared: Randomness, features: Features) -> Plan:
        def load(micro_batch: Sequence[Draw]) -> Crops:
            mels, labels = map(torch.stack, zip(*(self._crop(draw, features) for draw in micro_batch), strict=True))
            return Crops(mels, labels, memberships(micro_batch, len(draws), self._settings.norm_clips))

        return Plan({"samples": len(draws) * self._samples}, load)

    def _crop(self, draw: Draw, features: Features) -> tuple[Tensor, Tensor]:
        settings = self._settings
        labels = features["labels"](draw.clip)
        hop = settings.mel.hop
        context = settings.context
        start = draw.randomness.random("crop").randint(0, (len(labels) - 1 - self._samples) // hop)
        # Beyond its ends a clip is silent, as when speaking.
        mel = window(F.pad(features["mel"](draw.clip).T, (context, 0)), start, settings.crop_frames + 2 * context).T
        return mel, labels[start * hop :][: self._samples + 1].long() + _INT16


def losses(settings: Settings, parts: Modules, crops: Crops) -> Terms:
    output = output_of(settings)
    predicted, moments = parts.wavernn(output.scaled(crops.labels[:, :-1]), crops.mels, crops.groups)
    return {"nll": Loss(output.nll(predicted, crops.labels[:, 1:]).sum(), "samples"), MOMENTS: Statistic(moments)}


def recipe(config: Config, assets: Assets, dataset: Dataset) -> Recipe:
    settings = Settings.model_validate(config.model)
    cropper = Cropper(settings, dataset)
    audio_version = f"wavernn {FEATURES_VERSION} {settings.mel!r} {settings.audio!r}"

    def load_base(network: nn.Module) -> None:
        base = BASES.read(str(settings.base))
        load_tensors(network, base.weights, str(base.source))

    components = {
        "wavernn": trained_component(
            config,
            BASES,
            torch.optim.Adam,
            partial(WaveRnn, settings),
            load_pretrained=load_base if settings.base else None,
            fp32=settings.needs_fp32,
            recomputed=lambda network: [network.rnn1, network.rnn2],
        )
    }
    features = {
        "labels": Feature(f"{audio_version} {settings.output} {settings.bits} {settings.crop_frames}", cropper.labels),
        "mel": Feature(f"{audio_version} {settings.scale!r}", cropper.mel),
    }
    if settings.mels_from:
        teacher = open_teacher(settings.mels_from)
        components["teacher"] = Component(
            partial(teacher.build, teacher.settings, teacher.facts.inventory),
            load_pretrained=partial(load_tensors, tensors=teacher.weights, source=str(teacher.source)),
        )
        features["mel"] = _teacher_forced_mels(teacher, dataset, settings.scale)
    phase = Phase((update_with_norms("wavernn", partial(losses, settings)),), cropper.plan, features, scored=False)
    # A clip costs the same whatever its length.
    return Recipe(components, (phase,) * len(config.phase_list), clip_overhead=1000, norm_clips=settings.norm_clips)


def _teacher_forced_mels(teacher: TacotronModel[Any], dataset: Dataset, scale: Scale) -> Feature:
    """They have the teacher's blur, and still match the recording frame by frame."""
    settings = teacher.settings
    examples = Examples(teacher.settings, teacher.facts.inventory, dataset)

    def keys() -> Collection[bytes]:
        parts = enumerate(zip(dataset.corpus().keys, examples.text_keys(), strict=True))
        return [xxhash.xxh3_128_digest(bytes(audio) + text, examples.speaker(clip)) for clip, (audio, text) in parts]

    def compute(network: nn.Module, example: Example) -> Tensor:
        refined = network(Batch.of([example], settings, settings.usual_reduction)).refined
        return scale.write(settings.scale.read(refined[0, : len(example.mel)]))

    return Feature(
        f"{examples.text_version} {examples.audio_version} {settings!r} {scale!r}",
        lambda clip: Example(examples.tokens(clip), examples.mel(clip), examples.speaker(clip)),
        "teacher",
        compute,
        keys,
    )
