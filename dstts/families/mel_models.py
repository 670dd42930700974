"""What the Tacotrons and WaveRNN share. Each is one network with batch norm, which makes mels or reads them."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import torch
from pydantic import NonNegativeInt
from torch import Tensor, nn

from dstts.api.bases import Bases, Clue, ModelSettings
from dstts.api.family import InitOptions, quoted
from dstts.api.spec import Batch, Component, Modules, OptimizerSpec, Terms, Update
from dstts.audio.mels import Levelling, Mel
from dstts.config.schema import Config, overlay, validate
from dstts.config.values import Probability
from dstts.data.clips import Clip
from dstts.families.first_config import as_yaml, remarks
from dstts.nn.batch_norm import advance_norms

# Mels and labels are cached. Raise this when the same audio and settings give other ones.
FEATURES_VERSION = 1
FACTS = "facts.json"  # their one asset
MOMENTS = "moments"  # the `Statistic` of the batch norms
HUB_FILES = ("*.json", "*.safetensors", "*.pth", "*.pth.tar", "*.pyt", "*.npy", "hparams.py")
# The `tiny` and `small` presets all have it, so that any two of them make a pair.
SMALL_MEL = {"sample_rate": 16000, "fft": 1024, "window": 800, "hop": 200, "lowest": 0, "highest": None}

_LJSPEECH_CLIPS = 13_100  # The originals' schedules are made for these.
_FEWEST_STEPS = 100


class MelSettings(ModelSettings):
    dropout: Probability = 0.5  # WaveRNN has no layer for it, but its stored configs have the key.
    norm_clips: NonNegativeInt = 8  # the most clips that batch norm takes together. 0: the whole step
    mel: Mel = Mel()
    audio: Levelling = Levelling()

    @property
    def is_small(self) -> bool:
        return self.preset in ("tiny", "small")

    def lasting(self) -> dict[str, Any]:
        return {key: value for key, value in super().lasting().items() if key not in ("norm_clips", "mels_from")}


S = TypeVar("S", bound=MelSettings)


@dataclass(frozen=True, kw_only=True)
class MelBases(Bases[S]):
    meanings: Sequence[str]  # the settings that do not shape the weights, but decide what they stand for

    def settings(self, given: Mapping[str, Any], resumed: Mapping[str, Any] | None = None) -> S:
        if resumed and "norm_clips" in resumed:  # A run keeps its own, since the losses depend on it.
            given = {"norm_clips": resumed["norm_clips"], **given}
        return super().settings(given, resumed)


def names_family(clue: Clue, family: str) -> bool:
    """Coqui's config names its model, and an export's its family."""
    return bool(re.search(rf'"(model|family)"\s*:\s*"{family}"', clue.text, re.IGNORECASE))


def trained_component(
    config: Config,
    bases: MelBases[Any],
    optimizer: type[torch.optim.Optimizer],
    build: Callable[[], nn.Module],
    **options: Any,
) -> Component:
    """It has the name of its family."""
    identity = {"model": {key: config.model[key] for key in (*bases.sizes, *bases.meanings, "mel", "base")}}
    spec = OptimizerSpec(optimizer, config.optimizers[bases.family].model_dump())
    return Component(build, spec, sharded=True, identity=identity, **options)


def update_with_norms(component: str, losses: Callable[[Modules, Batch], Terms]) -> Update:
    def commit(modules: Mapping[str, nn.Module], totals: Mapping[str, Tensor]) -> None:
        advance_norms(modules[component], totals[MOMENTS])

    return Update((component,), losses, commit=commit)


class ScheduledPhase(NamedTuple):
    """A row of an original's schedule. What is 0 is left to the config's defaults."""

    reduction: int
    steps: int
    clips: int
    lr: float = 0

    def as_keys(self) -> dict[str, Any]:
        batch = {"clips": self.clips} if self.clips else None
        keys = {"name": "train", "reduction": self.reduction, "steps": self.steps, "batch": batch, "lr": self.lr}
        return {key: value for key, value in keys.items() if value}


def config_text(family: str, clips: Sequence[Clip], *lines: str) -> str:
    """What `dstts init` writes: these lines, under a heading."""
    heading = f"# {len(clips)} clips, {sum(clip.audio.seconds for clip in clips) / 60:.1f} minutes."
    return "".join(f"{line}\n" for line in (heading, f"family: {family}", *lines))


def plain_config(
    bases: Bases[Any], schedule: Sequence[ScheduledPhase], options: InitOptions, clips: Sequence[Clip], *model_keys: str
) -> str:
    """A config that converts nothing. Without a base, it has the original's `schedule` and the lines `model_keys`."""
    if options.base:
        model = [f"  base: {quoted(bases.settings({'base': options.base}).base)}"]
        steps = min(10_000, max(_FEWEST_STEPS, 30 * len(clips)))
        phases = ["phases:", f"  - {{name: train, steps: {steps}}}  # a starting point"]
    else:
        model = ["  preset: ljspeech  # the original's sizes", *model_keys]
        share = min(1.0, len(clips) / _LJSPEECH_CLIPS)
        scaled = [
            row._replace(steps=max(_FEWEST_STEPS, round(share * row.steps)), clips=min(row.clips, len(clips))).as_keys()
            for row in schedule
        ]
        phases = ["# The original's schedule, for this many clips.", as_yaml({"phases": scaled})]
        if sum(clip.audio.seconds for clip in clips) < 3600:
            phases += remarks(["It takes hours of speech to learn from nothing. With less, give a --base."])
    saving = "save: {every: 1000, keep: 5}"
    return config_text(bases.family, clips, "model:", *model, *options.data_and_folder(), saving, *phases)


def model_section(bases: Bases[Any], given: Mapping[str, Any], source: Path) -> dict[str, Any]:
    """The original's preset, and what differs from it."""
    preset = bases.presets["ljspeech"]
    settings = validate(bases.schema, overlay(preset, given), (str(source),))
    return {"preset": "ljspeech"} | _changes(bases.schema.model_validate(preset).lasting(), settings.lasting())


def _changes(before: Mapping[str, Any], now: Mapping[str, Any]) -> dict[str, Any]:
    return {
        key: _changes(before[key], value) if isinstance(value, dict) and before[key] else value
        for key, value in now.items()
        if value != before[key]
    }
