"""Provide the defaults of a Tacotron2 config, and the config that `dstts init` writes."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from dstts.api import (
    BatchSize,
    Clip,
    Config,
    Defaults,
    FirstConfig,
    InitOptions,
    OptimizerConfig,
    UserError,
    files,
    text,
)
from dstts.families.mel_models import (
    HUB_FILES,
    ScheduledPhase,
    ignored_settings_note,
    model_section,
    plain_config,
)
from dstts.families.tacotron.config import TacotronPhase
from dstts.families.tacotron.defaults import check_reductions, gradual, with_cleaner
from dstts.families.tacotron2 import convert, coqui_config
from dstts.families.tacotron2.config import COARSE_LOSS_WEIGHTS, LOSS_WEIGHTS, Settings
from dstts.storage.export import is_run

GRADUAL = (
    ScheduledPhase(reduction=6, steps=10_000, clips=64),
    ScheduledPhase(reduction=4, steps=40_000, clips=32),
    ScheduledPhase(reduction=3, steps=50_000, clips=32),
    ScheduledPhase(reduction=2, steps=300_000, clips=32),
)
_SMALL_GRADUAL = (ScheduledPhase(6, 600, 16), ScheduledPhase(4, 1000, 16))


def defaults(config: Config, settings: Settings) -> Defaults:
    """Return the default batch size, optimizer and phases of Tacotron2, which follow Coqui's LJSpeech recipe."""
    small = settings.is_small
    phase = {
        "name": "train",
        "steps": 1000 if small else 10_000,
        "reduction": settings.default_reduction,
        "lr": {"tacotron2": 5e-3 if small else 1e-4},
        "schedule": {"kind": "noam", "warmup": 200 if small else 4000},
        "clip_norm": {"tacotron2": 5.0},
        "losses": LOSS_WEIGHTS | (COARSE_LOSS_WEIGHTS if settings.coarse_reduction else {}),
    }
    return Defaults(
        model=with_cleaner(settings, config.data.language, for_english_letters="english"),
        batch=BatchSize(clips=16 if small else 32, micro_seconds=config.auto_or(720)),
        optimizers={"tacotron2": OptimizerConfig(betas=(0.9, 0.998), weight_decay=1e-6)},
        phases={"train": TacotronPhase.model_validate(phase)},
        recipe=gradual(config, settings, _SMALL_GRADUAL if small else GRADUAL),
        best="postnet",
        check=partial(check_reductions, settings.max_reduction),
    )


def first_config(options: InitOptions, clips: Sequence[Clip]) -> FirstConfig:
    """Return the config that `dstts init` writes for Tacotron2.

    The base may be absent, a dstts export, Coqui's weights, or a Coqui config or recipe without weights.
    """
    path = files.local(options.base, HUB_FILES) if options.base else None
    if path is None or files.is_export(path) or is_run(path):
        comment = "The phonemizer can also be gruut, or none to read the letters."
        return plain_config(convert.BASES, GRADUAL, options, clips, comment, text={"phonemizer": "espeak"})
    notes: list[str] = []
    weights = None if options.base_is_script else convert.find_weights(path)
    if weights:
        config, source = convert.config_beside(weights)
        settings = convert.BASES.settings({"base": options.base})
        model: dict[str, Any] = {"base": settings.base}
        reduction = settings.default_reduction
    else:
        source = path / convert.CONFIG if path.is_dir() else path
        unread: list[str] = []
        if options.base_is_script:
            config, unread = coqui_config.read_recipe(source)
        else:
            config = coqui_config.read_config(source)
        given, notes = convert.model_of(config, source)
        model = model_section(convert.BASES, given, source)
        reduction = None
        notes += [*ignored_settings_note(unread), "It trains from scratch, and takes its symbols from the data."]
        if convert.find_weights(source.parent):
            notes.append("To fine-tune the weights beside that config, give their folder as --base.")
    phases = coqui_config.phases_of(config, len(clips), reduction)
    values = {"model": model, **coqui_config.run_keys(config), "phases": phases}
    if options.language_is_assumed and config.use_phonemes and config.phoneme_language:
        values["data"] = {"language": text.primary_language(config.phoneme_language)}
    if sentences := coqui_config.sentences_of(config):
        values["evaluate"] = {"sentences": sentences}
    notes += coqui_config.training_notes(config, sum(phase["steps"] for phase in phases))
    return FirstConfig(values, warnings=[f"Converted from {source}.", *notes])


def refuse_coqui_config(tree: Mapping[str, Any]) -> None:
    if str(tree.get("model")).lower() == "tacotron2":
        raise UserError("this is Coqui's config. Convert it: dstts init --family tacotron2 --base CONFIG --data DATA")
