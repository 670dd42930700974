"""The recipe that the trainer gets. Each clip of a step gives one short crop."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dstts.api.family import Assets
from dstts.api.spec import Draw, Feature, Features, Loss, Modules, Phase, Plan, Randomness, Recipe, Statistic, Terms
from dstts.audio.files import window
from dstts.config.schema import Config
from dstts.data.dataset import Dataset
from dstts.families.mel_models import MOMENTS
from dstts.families.wavernn.bases import TEACHER, as_component, forced_mels, open_teacher
from dstts.families.wavernn.config import Settings
from dstts.families.wavernn.networks import WaveRnn
from dstts.families.wavernn.origins import ORIGINS
from dstts.families.wavernn.outputs import output_of
from dstts.nn.batch_norm import memberships
from dstts.storage.tensors import load_tensors

_INT16 = 2**15  # Labels are cached as 16-bit numbers, less this.


class Crops(NamedTuple):
    mels: Tensor  # (clips, frames with the context at both ends, bands)
    labels: Tensor  # (clips, samples + 1)
    groups: Tensor | None = None  # of batch norm


class Cropper:
    def __init__(self, settings: Settings, dataset: Dataset) -> None:
        self._settings, self._clips, self._output = settings, dataset.clips, output_of(settings)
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
        def load(hand: Sequence[Draw]) -> Crops:
            mels, labels = map(torch.stack, zip(*(self._crop(draw, features) for draw in hand), strict=True))
            return Crops(mels, labels, memberships(hand, len(draws), self._settings.norm_clips))

        return Plan({"samples": len(draws) * self._samples}, load)

    def _crop(self, draw: Draw, features: Features) -> tuple[Tensor, Tensor]:
        settings, labels = self._settings, features["labels"](draw.clip)
        hop, context = settings.mel.hop, settings.context
        start = draw.randomness.random("crop").randint(0, (len(labels) - 1 - self._samples) // hop)
        # Beyond its ends a clip is silent, as when speaking.
        mel = window(F.pad(features["mel"](draw.clip).T, (context, 0)), start, settings.crop_frames + 2 * context).T
        return mel, labels[start * hop :][: self._samples + 1].long() + _INT16


def losses(settings: Settings, parts: Modules, crops: Crops) -> Terms:
    output = output_of(settings)
    predicted, moments = parts.wavernn(output.spread(crops.labels[:, :-1]), crops.mels, crops.groups)
    return {"nll": Loss(output.surprise(predicted, crops.labels[:, 1:]).sum(), "samples"), MOMENTS: Statistic(moments)}


def make_recipe(config: Config, assets: Assets, dataset: Dataset) -> Recipe:
    settings = Settings.model_validate(config.model)
    cropper, of_audio = Cropper(settings, dataset), f"wavernn {settings.mel!r} {settings.audio!r}"

    def load_base(network: nn.Module) -> None:
        base = ORIGINS.open(str(settings.base))
        load_tensors(network, base.tensors, str(base.source))

    components = {
        "wavernn": ORIGINS.component(
            config,
            torch.optim.Adam,
            ("depth_db",),
            partial(WaveRnn, settings),
            load_pretrained=load_base if settings.base else None,
            recomputed=lambda network: [network.rnn1, network.rnn2],
        )
    }
    features = {
        "labels": Feature(f"{of_audio} {settings.output} {settings.bits} {settings.crop_frames}", cropper.labels),
        "mel": Feature(f"{of_audio} {settings.scale!r}", cropper.mel),
    }
    if settings.mels_from:
        teacher = open_teacher(settings.mels_from)
        components[TEACHER], features["mel"] = as_component(teacher), forced_mels(teacher, dataset, settings.scale)
    phase = Phase((ORIGINS.update(partial(losses, settings)),), cropper.plan, features, scored=False)
    # A clip costs the same whatever its length.
    return Recipe(components, (phase,) * len(config.phase_list), clip_overhead=1000, norm_clips=settings.norm_clips)
