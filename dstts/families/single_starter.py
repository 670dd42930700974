"""What `dstts init` writes for the families with one network."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from dstts.api.family import InitOptions, quoted
from dstts.config.schema import overlay, validate
from dstts.data.clips import Clip
from dstts.errors import UserError
from dstts.families.first_config import as_yaml, remarks
from dstts.families.mel_models import Origins, Stage

_LJSPEECH_CLIPS = 13_100  # The originals' schedules are made for these.
_FEWEST_STEPS = 100


def opening(family: str, options: InitOptions, clips: Sequence[Clip]) -> list[str]:
    if vars(options)["lora"]:
        raise UserError(f"--lora is for XTTS. {family} is trained whole.")
    if vars(options)["all_phases"]:
        raise UserError(f"--all-phases adds adversarial phases, and {family} has none. Leave it out.")
    return [f"# {len(clips)} clips, {sum(clip.audio.seconds for clip in clips) / 60:.1f} minutes.", f"family: {family}"]


def plain_starter(
    origins: Origins[Any], schedule: Sequence[Stage], options: InitOptions, clips: Sequence[Clip], *from_nothing: str
) -> str:
    """`schedule` is the original's. `from_nothing` are more lines of `model` for a run without a base."""
    if options.base:
        model = [f"  base: {quoted(origins.settings({'base': options.base}, None).base)}"]
        steps = min(10_000, max(_FEWEST_STEPS, 30 * len(clips)))
        phases = ["phases:", f"  - {{name: train, steps: {steps}}}  # a starting point"]
    else:
        model = ["  preset: ljspeech  # the original's sizes", *from_nothing]
        share = min(1.0, len(clips) / _LJSPEECH_CLIPS)
        stages = [
            stage._replace(steps=max(_FEWEST_STEPS, round(share * stage.steps)), clips=min(stage.clips, len(clips)))
            for stage in schedule
        ]
        phases = [
            "# The original's schedule, for this many clips.",
            as_yaml({"phases": [stage.as_phase() for stage in stages]}),
        ]
        if sum(clip.audio.seconds for clip in clips) < 3600:
            phases += remarks(["It takes hours of speech to learn from nothing. With less, give a --base."])
    lines = [
        *opening(origins.family, options, clips),
        "model:",
        *model,
        *options.data_and_folder(),
        "save: {every: 1000, keep: 5}",
        *phases,
    ]
    return "".join(f"{line}\n" for line in lines)


def model_section(origins: Origins[Any], given: Mapping[str, Any], source: Path) -> dict[str, Any]:
    """What differs from the original's preset."""
    preset = origins.presets["ljspeech"]
    settings = validate(origins.schema, overlay(preset, given), (str(source),))
    return {"preset": "ljspeech"} | _changes(origins.schema.model_validate(preset).lasting(), settings.lasting())


def _changes(before: Mapping[str, Any], now: Mapping[str, Any]) -> dict[str, Any]:
    return {
        key: _changes(before[key], value) if isinstance(value, dict) and before[key] else value
        for key, value in now.items()
        if value != before[key]
    }
