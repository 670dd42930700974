"""Provide the settings, training steps and config helpers that the Tacotron and WaveRNN families share.

Each of these models is one network with batch norm that predicts or reads mel spectrograms.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import torch
from pydantic import NonNegativeInt
from torch import Tensor, nn

from dstts.api import (
    Bases,
    Clip,
    Clue,
    Component,
    Config,
    FirstConfig,
    InitOptions,
    Mel,
    ModelSettings,
    Modules,
    OptimizerSpec,
    Probability,
    Terms,
    Update,
    merge_settings,
    validate_settings,
)
from dstts.api.nn import advance_norms
from dstts.audio.mels import Levelling

# Mels and labels are cached. Raise this version whenever the same audio and settings would give different ones.
FEATURES_VERSION = 1
MOMENTS = "moments"  # This names the `Statistic` that carries the batch norms' moments.
HUB_FILES = ("*.json", "*.safetensors", "*.pth", "*.pth.tar", "*.pyt", "*.npy", "hparams.py")
# All `tiny` and `small` presets use these mel settings, so that any such Tacotron fits any such WaveRNN.
SMALL_MEL = {"sample_rate": 16000, "fft": 1024, "window": 800, "hop": 200, "lowest": 0, "highest": None}

_LJSPEECH_CLIPS = 13_100  # The upstream training schedules are made for this many clips.
_MIN_STEPS = 100


class MelSettings(ModelSettings):
    """Define the `model` keys that the Tacotrons and WaveRNN have in common."""

    dropout: Probability = 0.5  # WaveRNN has no layer for it, but its stored configs have the key.
    norm_clips: NonNegativeInt = 8  # Batch norm normalises at most this many clips together. 0 means the whole batch.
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
    """Read the pretrained model and the settings that a Tacotron or WaveRNN run starts from.

    A resumed run keeps its earlier `norm_clips`, the number of clips that share batch norm statistics.
    """

    # These settings change no weight's shape, but the weights are only valid with their values.
    meanings: Sequence[str]

    def settings(self, given: Mapping[str, Any], resumed: Mapping[str, Any] | None = None) -> S:
        if resumed and "norm_clips" in resumed:  # A resumed run keeps its value, since the losses depend on it.
            given = {"norm_clips": resumed["norm_clips"], **given}
        return super().settings(given, resumed)


def names_family(clue: Clue, family: str) -> bool:
    """Return whether a config file names this family, as Coqui's `model` key or a dstts export's `family` key."""
    return bool(re.search(rf'"(model|family)"\s*:\s*"{family}"', clue.text, re.IGNORECASE))


def trained_component(
    config: Config,
    bases: MelBases[Any],
    optimizer: type[torch.optim.Optimizer],
    build: Callable[[], nn.Module],
    **options: Any,
) -> Component:
    """Describe the single trained network of a Tacotron or WaveRNN run as a ZeRO-sharded component."""
    identity = {"model": {key: config.model[key] for key in (*bases.sizes, *bases.meanings, "mel", "base")}}
    spec = OptimizerSpec(optimizer, config.optimizers[bases.family].model_dump())
    return Component(build, spec, sharded=True, identity=identity, **options)


def update_with_norms(component: str, losses: Callable[[Modules, Any], Terms]) -> Update:
    """Return an optimizer step that trains one network, and then updates its batch norm layers' running statistics."""

    def commit(modules: Mapping[str, nn.Module], totals: Mapping[str, Tensor]) -> None:
        advance_norms(modules[component], totals[MOMENTS])

    return Update((component,), losses, commit=commit)


class ScheduledPhase(NamedTuple):
    """Hold the reduction factor, steps, batch size and learning rate of one phase of an upstream training schedule.

    A value of 0 is left to the config's defaults.
    """

    reduction: int
    steps: int
    clips: int
    lr: float = 0

    def as_keys(self) -> dict[str, Any]:
        """Return this phase as an entry of a config's `phases` list."""
        batch = {"clips": self.clips} if self.clips else None
        keys = {"name": "train", "reduction": self.reduction, "steps": self.steps, "batch": batch, "lr": self.lr}
        return {key: value for key, value in keys.items() if value}


def plain_config(
    bases: Bases[Any],
    schedule: Sequence[ScheduledPhase],
    options: InitOptions,
    clips: Sequence[Clip],
    comment: str = "",
    **model: Any,
) -> FirstConfig:
    """Return a first config that fine-tunes `--base`, or trains from scratch if no base was given.

    Training from scratch follows the upstream `schedule`, scaled to the dataset. It also adds the keys in `model` to
    the `model` section, with `comment` beside them.
    """
    save = {"every": 1000, "keep": 5}
    if options.base:
        phases = [{"name": "train", "steps": min(10_000, max(_MIN_STEPS, 30 * len(clips)))}]
        base = bases.settings({"base": options.base}).base
        return FirstConfig({"model": {"base": base}, "save": save, "phases": phases})
    fraction = min(1.0, len(clips) / _LJSPEECH_CLIPS)
    phases = [
        row._replace(steps=max(_MIN_STEPS, round(fraction * row.steps)), clips=min(row.clips, len(clips))).as_keys()
        for row in schedule
    ]
    too_little = sum(clip.audio.seconds for clip in clips) < 3600
    return FirstConfig(
        values={"model": {"preset": "ljspeech", **model}, "save": save, "phases": phases},
        comments={
            "model.preset": "This preset has the sizes of the upstream model.",
            **{f"model.{key}": comment for key in model},
            "phases": "This is the upstream schedule, scaled to the size of the dataset.",
        },
        warnings=["Training from scratch takes hours of speech. With less, give a --base."] if too_little else [],
    )


def ignored_settings_note(names: Sequence[str]) -> list[str]:
    """Return a warning that lists the upstream settings which a converted config ignores, if there are any."""
    return [f"Not carried over: {', '.join(dict.fromkeys(names))}."] if names else []


def model_section(bases: Bases[Any], given: Mapping[str, Any], source: Path) -> dict[str, Any]:
    """Return a config's `model` section as the `ljspeech` preset plus the given settings that differ from it."""
    preset = bases.presets["ljspeech"]
    settings = validate_settings(bases.schema, merge_settings(preset, given), (str(source),))
    return {"preset": "ljspeech"} | _changes(bases.schema.model_validate(preset).lasting(), settings.lasting())


def _changes(before: Mapping[str, Any], now: Mapping[str, Any]) -> dict[str, Any]:
    """Return the parts of a nested config that differ from an earlier version of it."""
    return {
        key: _changes(before[key], value) if isinstance(value, dict) and before[key] else value
        for key, value in now.items()
        if value != before[key]
    }
