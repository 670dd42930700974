"""What a WaveRNN config gets for the keys that it leaves out, and the one that `dstts init` writes."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from dstts.api.family import InitOptions, quoted
from dstts.config.defaults import Defaults
from dstts.config.schema import BatchSize, Config, OptimizerConfig, PhaseConfig
from dstts.data.clips import Clip
from dstts.families.fatchord import config_from_hparams
from dstts.families.mel_models import ScheduledPhase, plain_config
from dstts.families.wavernn.bases import BASES, TEACHERS
from dstts.families.wavernn.config import Settings
from dstts.families.wavernn.convert import config_of
from dstts.storage.export import is_export, read_config

SCHEDULE = ScheduledPhase(reduction=0, steps=1_000_000, clips=32)


def defaults(config: Config, settings: Settings) -> Defaults:
    small = settings.is_small
    phase = {
        "name": "train",
        "steps": 1500 if small else 100_000 if settings.base else SCHEDULE.steps,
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


def first_config(options: InitOptions, clips: Sequence[Clip]) -> str:
    """A Tacotron's export as the base means a new vocoder for it."""
    if options.base_is_script:
        return config_from_hparams(BASES, config_of, options, clips)
    teacher = "  # mels_from: my-tacotron  # an export, whose mels it learns"
    base = Path(options.base).absolute() if options.base else None
    if base and is_export(base) and read_config(base)["family"] in TEACHERS:
        teacher = f"  mels_from: {quoted(str(base))}  # It takes this model's mel settings too."
        options = replace(options, base=None)
    return plain_config(BASES, [SCHEDULE], options, clips, teacher)
