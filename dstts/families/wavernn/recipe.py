"""Train WaveRNN on one short crop of each clip, conditioned on the clip's real mels or a teacher Tacotron's."""

import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
import xxhash
from torch import Tensor, nn

from dstts.api import (
    Assets,
    Clip,
    Component,
    Config,
    Dataset,
    Draw,
    Feature,
    Features,
    Loss,
    Modules,
    Phase,
    Plan,
    Preparation,
    Randomness,
    Recipe,
    Statistic,
    Terms,
    files,
)
from dstts.api.audio import crop_and_pad
from dstts.api.nn import build_on_meta, check_tensors, memberships
from dstts.audio.mels import Scale
from dstts.families.mel_models import FEATURES_VERSION, MOMENTS, trained_component, update_with_norms
from dstts.families.tacotron import batches, data
from dstts.families.tacotron.bases import TacotronModel
from dstts.families.wavernn.bases import BASES, open_teacher
from dstts.families.wavernn.config import Settings
from dstts.families.wavernn.networks import WaveRnn, output_of

_INT16 = 2**15  # This is subtracted from the labels, so that they can be cached as int16.


def prepare(config: Config, clips: Sequence[Clip], stored: Assets, resuming: bool) -> Preparation:
    """Check a WaveRNN run's base model, and the Tacotron that supplies its mels if there is one, before training.

    The only file that this adds to the checkpoints holds the warnings about the base model.
    """
    settings = config.settings(Settings)
    assets = stored if resuming else {}
    if settings.base and not stored:
        base = BASES.read(settings.base)
        check_tensors(build_on_meta(lambda: WaveRnn(settings)), base.weights, str(base.source))
        assets = {files.METADATA_ASSET: files.to_json({"notes": base.notes})}
    teacher = open_teacher(settings.mels_from) if settings.mels_from else None
    text_problem = data.make_text_check(config, teacher.settings.text, teacher.facts) if teacher else None

    def rejection_reason(clip: Clip) -> str | None:
        problem = text_problem(clip) if text_problem else None
        return problem and f"for model.mels_from, {problem}"

    notes = json.loads(assets[files.METADATA_ASSET])["notes"] if assets else []
    if settings.needs_fp32 and config.precision in ("bf16", "fp16"):
        notes.append(f"this WaveRNN trains in fp32, not {config.precision}: its samples have more than 9 bits.")
    limits = {"sample rate": f"{settings.mel.sample_rate} Hz"}
    takes_phonemes = teacher is None or teacher.settings.text.reads_phonemes  # Only a teacher reads the texts.
    return Preparation(settings.mel.sample_rate, assets, rejection_reason, notes, limits, reads_phonemes=takes_phonemes)


class Crops(NamedTuple):
    mels: Tensor  # (clips, frames, bands), including the context frames at both ends
    labels: Tensor  # (clips, samples + 1)
    groups: Tensor | None = None  # This assigns the clips to batch norm groups.


@dataclass
class Cropper:
    """Compute each clip's mels and quantised samples for WaveRNN, and cut a random crop of them for each step."""

    settings: Settings
    clips: Sequence[Clip]

    @property
    def _samples(self) -> int:
        return self.settings.crop_frames * self.settings.mel.hop

    def labels(self, clip: int) -> Tensor:
        audio = self._audio(clip)
        padded = crop_and_pad(audio, 0, max(len(audio), self._samples + 1))
        return (output_of(self.settings).labels(padded) - _INT16).short()

    def mel(self, clip: int) -> Tensor:
        return self.settings.scale.write(self.settings.mel.levels(self._audio(clip)))

    def _audio(self, clip: int) -> Tensor:
        audio = self.settings.audio.apply(self.clips[clip].audio.read(self.settings.mel.sample_rate), self.settings.mel)
        return audio / audio.abs().max().clamp(min=1)

    def plan(self, draws: Sequence[Draw], shared: Randomness, features: Features) -> Plan:
        def load(micro_batch: Sequence[Draw]) -> Crops:
            mels, labels = map(torch.stack, zip(*(self._crop(draw, features) for draw in micro_batch), strict=True))
            return Crops(mels, labels, memberships(micro_batch, len(draws), self.settings.norm_clips))

        return Plan({"samples": len(draws) * self._samples}, load)

    def _crop(self, draw: Draw, features: Features) -> tuple[Tensor, Tensor]:
        labels = features["labels"](draw.clip)
        context = self.settings.context
        start = draw.randomness.random("crop").randint(0, (len(labels) - 1 - self._samples) // self.settings.mel.hop)
        # A clip is padded with silence at both ends, as in generation.
        mel = crop_and_pad(
            F.pad(features["mel"](draw.clip).T, (context, 0)), start, self.settings.crop_frames + 2 * context
        )
        return mel.T, labels[start * self.settings.mel.hop :][: self._samples + 1].long() + _INT16


def losses(settings: Settings, parts: Modules, crops: Crops) -> Terms:
    output = output_of(settings)
    predicted, moments = parts.wavernn(output.scaled(crops.labels[:, :-1]), crops.mels, crops.groups)
    return {"nll": Loss(output.nll(predicted, crops.labels[:, 1:]).sum(), "samples"), MOMENTS: Statistic(moments)}


def recipe(config: Config, assets: Assets, dataset: Dataset) -> Recipe:
    settings = config.settings(Settings)
    cropper = Cropper(settings, dataset.clips)
    audio_version = f"wavernn {FEATURES_VERSION} {settings.mel!r} {settings.audio!r}"
    components = {
        "wavernn": trained_component(
            config,
            BASES,
            torch.optim.Adam,
            partial(WaveRnn, settings),
            pretrained=(lambda shell: BASES.read(str(settings.base)).weights) if settings.base else None,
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
            pretrained=lambda shell: teacher.network().state_dict(),
        )
        features["mel"] = _teacher_forced_mels(teacher, dataset, settings.scale)
    phase = Phase((update_with_norms("wavernn", partial(losses, settings)),), cropper.plan, features, scored=False)
    # Every clip costs the same compute, whatever its length.
    return Recipe(components, (phase,) * len(config.phase_list), clip_overhead=1000, norm_clips=settings.norm_clips)


def _teacher_forced_mels(teacher: TacotronModel[Any], dataset: Dataset, scale: Scale) -> Feature:
    """Return a cached feature with a Tacotron's teacher-forced (ground-truth-aligned) mels for each clip.

    These mels are as blurred as the Tacotron's generated ones, but still match the recording frame by frame.
    """
    settings = teacher.settings
    examples = batches.Examples(teacher.settings, teacher.facts.inventory, dataset.clips)

    def keys() -> Collection[bytes]:
        parts = enumerate(zip(dataset.corpus().keys, examples.text_keys(), strict=True))
        return [xxhash.xxh3_128_digest(bytes(audio) + text, examples.speaker(clip)) for clip, (audio, text) in parts]

    def compute(network: nn.Module, example: batches.Example) -> Tensor:
        refined = network(batches.Batch.of([example], settings, settings.default_reduction)).refined
        return scale.write(settings.scale.read(refined[0, : len(example.mel)]))

    return Feature(
        f"{examples.text_version} {examples.audio_version} {settings!r} {scale!r}",
        lambda clip: batches.Example(examples.tokens(clip), examples.mel(clip), examples.speaker(clip)),
        "teacher",
        compute,
        keys,
    )
