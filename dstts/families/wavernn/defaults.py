"""Provide the defaults of a WaveRNN config, and the config that `dstts init` writes."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from dstts.api import BatchSize, Clip, Config, Defaults, FirstConfig, InitOptions, OptimizerConfig, PhaseConfig, files
from dstts.families import fatchord, mel_models
from dstts.families.wavernn import bases
from dstts.families.wavernn.config import Settings
from dstts.storage.export import read_config

SCHEDULE = mel_models.ScheduledPhase(reduction=0, steps=1_000_000, clips=32)


def defaults(config: Config, settings: Settings) -> Defaults:
    small = settings.is_small
    steps = 100_000 if settings.base else SCHEDULE.steps
    phase = {
        "name": "train",
        "steps": 1500 if small else steps,
        "lr": {"wavernn": 3e-3 if small else 1e-4},
        "schedule": {"kind": "linear", "warmup": 20, "hold": 0.5, "floor": 0.05} if small else {},
        "clip_norm": {"wavernn": 4.0},
        "losses": {"nll": 1.0},
    }
    return Defaults(
        model=settings,
        batch=BatchSize(clips=SCHEDULE.clips, micro_seconds=config.auto_or(720)),
        optimizers={"wavernn": OptimizerConfig(weight_decay=0)},
        phases={"train": PhaseConfig.model_validate(phase)},
        recipe=({"name": "train"},),
        best="nll",
    )


def first_config(options: InitOptions, clips: Sequence[Clip]) -> FirstConfig:
    """Return the config that `dstts init` writes for WaveRNN. If the base is a Tacotron, it trains a vocoder for it."""
    if options.base_is_script:
        return fatchord.config_from_hparams(bases.BASES, bases.config_of, options)
    base = Path(options.base).absolute() if options.base else None
    comment = "Train on this Tacotron export's mels, with its mel settings."
    if base and files.is_export(base) and read_config(base)["family"] in bases.TEACHERS:
        return mel_models.plain_config(
            bases.BASES, [SCHEDULE], replace(options, base=None), clips, comment, mels_from=str(base)
        )
    first = mel_models.plain_config(bases.BASES, [SCHEDULE], options, clips, comment, mels_from="my-tacotron")
    return replace(first, disabled=["model.mels_from"])
