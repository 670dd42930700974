"""Implement `dstts init`, which writes a first config to suit the dataset, the base model and the GPUs."""

import re
import tempfile
import textwrap
import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import yaml

from dstts import files
from dstts.api import Clip, FirstConfig, InitOptions
from dstts.api.bases import located
from dstts.api.registry import family_named, require_family
from dstts.config.data import Data
from dstts.config.schema import DEFAULT_FAMILY, Config, merge_settings, validate_settings
from dstts.config.writing import LINE_WIDTH, YamlWriter, quoted
from dstts.console import Console
from dstts.data.dataset import read_listings
from dstts.errors import UserError, describe
from dstts.tools.plan import Hardware, make_recommendation
from dstts.tools.plan.estimator import Setting
from dstts.trainer.cluster.placement import training_gpus

_SETTING_LINES = re.compile(r"^(deepspeed|activation_checkpointing):.*\n", re.MULTILINE)
_BATCH_COMMENT = "per optimizer step, summed over all GPUs"
# A family's `FirstConfig.comments` take precedence over these.
_COMMENTS = {
    "model.lora": "Train small LoRA adapters instead of the whole model.",
    "data.held_out": "This fraction of the clips is held out for validation.",
    "batch.seconds": f"This is the audio {_BATCH_COMMENT}.",
    "batch.clips": f"This is the number of clips {_BATCH_COMMENT}.",
    "batch.micro_seconds": "This limits the audio in one forward pass on one GPU. `auto` finds what fits.",
    "evaluate": "The model generates samples at each checkpoint. Listen to them in the run's report.html.",
    "evaluate.recogniser": "It is downloaded once, to count word errors. Set it to null to skip that.",
}


def write_first_config(
    name: str | None,
    options: InitOptions,
    out: Path,
    /,
    *,
    gpus: int | None = None,
    gpu_memory: float | None = None,
    **flags: object,
) -> None:
    """Write a family's config for a dataset, with the ZeRO settings that `dstts plan` recommends for the GPUs.

    Without `gpu_memory`, this machine's GPUs are used. If it has none, the config keeps the default settings.
    """
    if out.exists():
        raise UserError(f"{out} already exists. Choose another --out, or delete it.")
    hardware = Hardware.described(gpus, gpu_memory) if gpu_memory or training_gpus() else None
    family = family_named(name or (options.base and require_family(options.base)) or DEFAULT_FAMILY)
    flags = family.own_flags(flags)
    data = validate_settings(Data, {"train": options.datasets, "language": options.language or "en"}, ("data",))
    listings = read_listings(data, progress=Console(visible=True).progress).require_enough(data.max_rejected)
    for listing in listings:
        for note in listing.notes:
            warnings.warn(note, stacklevel=2)
        if listing.rejected:
            lost = f"{len(listing.rejected)} of the {listing.rows} rows of {listing.source} are left out"
            warnings.warn(f"{lost}, which `dstts check` lists. The first: {listing.rejected[0]}", stacklevel=2)
    clips = listings.training_clips
    if not options.language:
        options = replace(options, language=clips[0].language, language_is_assumed=clips[0].language == "en")
    first = (family.first_config or _bare_config)(options, clips, **flags)
    text = first if isinstance(first, str) else config_text(family.bases.family, first, options, clips)
    validate_settings(Config, yaml.safe_load(text), (str(options.base),))  # A setting from another tool may be invalid.
    if hardware:
        text = _fit_to_hardware(text, hardware, out)
    else:
        text += "# Not planned for a GPU. For one, add the keys that `dstts plan --gpu-memory GB` recommends.\n"
    files.write_bytes(out, text.encode())


def config_text(family: str, first: FirstConfig, options: InitOptions, clips: Sequence[Clip]) -> str:
    """Return a family's first config as commented YAML, and show the family's warnings to the user."""
    for warning in first.warnings:
        warnings.warn(warning, stacklevel=2)
    minutes = sum(clip.audio.seconds for clip in clips) / 60
    summary = f"{len(clips)} clips, {minutes:.1f} minutes. The values below are starting points, which you may edit."
    lines = [
        f"# {line}"
        for paragraph in (summary, *first.header, *first.warnings)
        for line in textwrap.wrap(paragraph, LINE_WIDTH - 2, break_long_words=False, break_on_hyphens=False)
    ]
    tree = merge_settings({"family": family, "model": {}, **options.shared_values}, first.values)
    lines += YamlWriter({**_COMMENTS, **first.comments}, first.disabled).lines(tree)
    return "".join(f"{line}\n" for line in lines)


def _bare_config(options: InitOptions, clips: Sequence[Clip], **flags: object) -> FirstConfig:
    """Return the first config of a family that defines none, which names only the base model."""
    return FirstConfig({"model": {"base": located(options.required_base())}})


def _fit_to_hardware(text: str, hardware: Hardware, out: Path) -> str:
    """Add the settings that `dstts plan` recommends for the GPUs to a config's text, and report them."""
    with tempfile.TemporaryDirectory() as scratch:
        draft = Path(scratch, out.name)
        files.write_bytes(draft, text.encode())
        try:
            # The config's own run folder may hold another run, which the user has yet to move.
            recommendation = make_recommendation(draft, [f"run_dir={quoted(str(Path(scratch, 'run')))}"], hardware)
        except Exception as error:  # noqa: BLE001 (the config may only need an edit, or train but not be traceable)
            problem = describe(error).replace(str(draft), str(out))
            warnings.warn(f"{out} could not be planned for {hardware}: {problem}", stacklevel=3)
            return text
    if recommendation.fits:
        Console(visible=True).say(f"planned for {hardware}. {recommendation}")
        comment = f"the fastest setting that fits {hardware}"
    else:
        warnings.warn(str(recommendation), stacklevel=3)
        comment = f"the smallest setting, which is not expected to fit {hardware}"
    return _with_setting(text, recommendation.setting, f"{comment}; see `dstts plan`")


def _with_setting(text: str, setting: Setting, comment: str) -> str:
    """Write the ZeRO stage and activation checkpointing into a config's text, replacing the family's own values."""
    if setting.micro_seconds:  # Only a family whose default is not `auto` needs this. Its comments are lost.
        tree = merge_settings(yaml.safe_load(text), {"batch": {"micro_seconds": setting.micro_seconds}})
        text = "".join(f"{line}\n" for line in YamlWriter().lines(tree))
    lines = [
        _SETTING_LINES.sub("", text).rstrip(),
        f"deepspeed: {setting.deepspeed}  # {comment}",
        f"activation_checkpointing: {str(setting.activation_checkpointing).lower()}",
    ]
    return "".join(f"{line}\n" for line in lines)
