"""Provide the defaults of a Tacotron config, which follow fatchord/WaveRNN's schedule, and its first config."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from dstts.api import BatchSize, Clip, Config, ConfigError, Defaults, FirstConfig, InitOptions, OptimizerConfig, text
from dstts.families import fatchord, mel_models
from dstts.families.tacotron.config import Settings, SharedSettings, TacotronPhase
from dstts.families.tacotron.convert import BASES, config_of

GRADUAL = (
    mel_models.ScheduledPhase(reduction=7, steps=10_000, clips=32, lr=1e-3),
    mel_models.ScheduledPhase(reduction=5, steps=90_000, clips=32),
    mel_models.ScheduledPhase(reduction=2, steps=80_000, clips=16),
    mel_models.ScheduledPhase(reduction=2, steps=170_000, clips=8),
)
_SMALL_GRADUAL = (mel_models.ScheduledPhase(7, 1200, 16), mel_models.ScheduledPhase(5, 600, 16, 1e-3))


def defaults(config: Config, settings: Settings) -> Defaults:
    small = settings.is_small
    phase = {
        "name": "train",
        "steps": 1000 if small else 10_000,
        "reduction": settings.default_reduction,
        "lr": {"tacotron": 3e-3 if small else 1e-4},
        "clip_norm": {"tacotron": 1.0},
        "losses": {"decoder": 1.0, "postnet": 1.0, "guidance": 10.0 if small else 0.0},
    }
    return Defaults(
        model=with_cleaner(settings, config.data.language, for_english_letters="english_ascii"),
        batch=BatchSize(clips=16, micro_seconds=config.auto_or(720)),
        optimizers={"tacotron": OptimizerConfig(weight_decay=0)},
        phases={"train": TacotronPhase.model_validate(phase)},
        recipe=gradual(config, settings, _SMALL_GRADUAL if small else GRADUAL),
        best="postnet",
        check=partial(check_reductions, settings.max_reduction),
    )


def with_cleaner(settings: SharedSettings, language: str, for_english_letters: str) -> SharedSettings:
    """Return the settings with the text cleaner `auto` replaced by the one that suits the language."""
    if settings.text.cleaner != "auto":
        return settings
    english = text.primary_language(language) == "en"
    if settings.text.phonemizer == "none":
        cleaner = for_english_letters if english else "multilingual"
    else:
        cleaner = "phoneme" if english else "multilingual_phoneme"
    return settings.model_copy(update={"text": settings.text.model_copy(update={"cleaner": cleaner})})


def gradual(
    config: Config, settings: SharedSettings, schedule: Sequence[mel_models.ScheduledPhase]
) -> tuple[dict[str, Any], ...]:
    """Return Tacotron's default training phases, whose reduction factor (mel frames per decoder step) falls gradually.

    A run that starts from trained weights, or sets its own reduction factor, gets a single phase. If the user has set a
    batch size, that replaces the schedule's in every phase.
    """
    if settings.base or config.start_from or config.model.get("reduction"):
        return ({"name": "train"},)
    has_batch_size = config.batch.clips or config.batch.seconds
    fitted = (row._replace(reduction=min(row.reduction, settings.max_reduction)) for row in schedule)
    return tuple(row._replace(clips=0 if has_batch_size else row.clips).as_keys() for row in fitted)


def check_reductions(max_reduction: int, config: Config) -> None:
    """Raise an error if a phase's reduction factor is larger than the decoder supports."""
    for index, reduction in enumerate(phase.settings(TacotronPhase).reduction for phase in config.phase_list):
        if reduction and reduction > max_reduction:
            problem = f"the decoder makes at most {max_reduction} frames a step (model.max_reduction), not {reduction}."
            raise ConfigError(("phases", index, "reduction"), problem)


def first_config(options: InitOptions, clips: Sequence[Clip]) -> FirstConfig:
    if options.base_is_script:
        return fatchord.config_from_hparams(BASES, config_of, options)
    if all(text.primary_language(clip.language) == "en" for clip in clips):
        return mel_models.plain_config(BASES, GRADUAL, options, clips)
    comment = "This cleaner is needed because not all clips are in English."
    return mel_models.plain_config(BASES, GRADUAL, options, clips, comment, text={"cleaner": "multilingual"})
