"""What a WaveRNN config gets for the keys that it leaves out, and which configs cannot work."""

from collections.abc import Mapping
from typing import Any

from dstts.config.defaults import Defaults
from dstts.config.evaluation import SCORES
from dstts.config.schema import BatchSize, Config, OptimizerConfig, PhaseConfig, overlay, validate
from dstts.errors import ConfigError, UserError
from dstts.families.mel_models import WHOLE_STEP_SECONDS, Stage
from dstts.families.wavernn.bases import open_teacher
from dstts.families.wavernn.config import Settings
from dstts.families.wavernn.origins import ORIGINS

SCHEDULE = Stage(reduction=0, steps=1_000_000, clips=32)


def defaults(config: Config, resumed: Mapping[str, Any] | None) -> Defaults:
    settings = settings_for(config.model, resumed)
    small = settings.preset in ("tiny", "small")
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
        batch=BatchSize(clips=SCHEDULE.clips, micro_seconds=WHOLE_STEP_SECONDS),
        optimizers={"wavernn": OptimizerConfig(weight_decay=0)},
        phases={"train": PhaseConfig.model_validate(phase)},
        recipe=({"name": "train"},),
        best="nll",
        fp32_only=True,
    )


def settings_for(given: Mapping[str, Any], resumed: Mapping[str, Any] | None) -> Settings:
    """A new vocoder takes the mel settings of its teacher. Any vocoder hears the recordings as its teacher does."""
    if not (source := validate(Settings, {"mels_from": given.get("mels_from")}, ("model",)).mels_from):
        return ORIGINS.settings(given, resumed)
    try:
        teacher = open_teacher(source).settings
    except UserError as error:
        raise ConfigError(("model", "mels_from"), str(error)) from error
    adopted = teacher.model_dump(mode="json", include={"audio"} if given.get("base") else {"audio", "mel"})
    settings = ORIGINS.settings(overlay(adopted, given), resumed)
    if differences := teacher.mel.differences(settings.mel):
        problem = f"the mel settings of {source} are not those of this vocoder: {', '.join(differences)}."
        raise ConfigError(("model", "mels_from"), problem)
    if settings.audio != teacher.audio:
        raise ConfigError(
            ("model", "audio"), f"the mels of {source} fit only the audio as it prepares it. Remove this."
        )
    return settings


def check(config: Config) -> None:
    if config.save.best in SCORES:
        raise ConfigError(("save", "best"), "a vocoder says no sentences, so it has no scores. Use `nll`.")
