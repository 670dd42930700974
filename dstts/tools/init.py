"""Writing a first config, from a look at the data, the base and the GPUs."""

import re
import tempfile
import warnings
from dataclasses import replace
from pathlib import Path

import yaml

from dstts import files
from dstts.api.bases import located
from dstts.api.family import Family, InitOptions, quoted
from dstts.api.registry import family_named, require_family
from dstts.config.data import Data
from dstts.config.schema import DEFAULT_FAMILY, Config, overlay, validate
from dstts.console import Console
from dstts.data.dataset import read_listings
from dstts.errors import UserError, describe
from dstts.families.first_config import as_yaml
from dstts.tools.plan import Hardware, make_recommendation
from dstts.tools.plan.estimator import Setting
from dstts.trainer.cluster.placement import training_gpus

_SETTING_LINES = re.compile(r"^(deepspeed|activation_checkpointing):.*\n", re.MULTILINE)


def write_first_config(
    name: str | None,
    options: InitOptions,
    out: Path,
    *,
    gpus: int | None = None,
    gpu_memory: float | None = None,
    **flags: object,
) -> None:
    """Write a family's config for a dataset, with the setting that `dstts plan` recommends for the GPUs.

    Without `gpu_memory` they are this machine's. If it has none, the config keeps the default setting.
    """
    if out.exists():
        raise UserError(f"{out} already exists. Choose another --out, or delete it.")
    hardware = Hardware.described(gpus, gpu_memory) if gpu_memory or training_gpus() else None
    family = family_named(name or (options.base and require_family(options.base)) or DEFAULT_FAMILY)
    flags = family.own_flags(flags)
    data = validate(Data, {"train": options.datasets, "language": options.language or "en"}, ("data",))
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
    text = family.first_config(options, clips, **flags) if family.first_config else _plain(family, options)
    validate(Config, yaml.safe_load(text), (str(options.base),))  # A converted setting may be one that cannot work.
    if hardware:
        text = _fit_to_hardware(text, hardware, out)
    else:
        text += "# Not planned for a GPU. For one, add the keys that `dstts plan --gpu-memory GB` recommends.\n"
    files.write_bytes(out, text.encode())


def _fit_to_hardware(text: str, hardware: Hardware, out: Path) -> str:
    """Return the config with the recommended setting, and tell the user about that."""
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
    """Put a setting into a config's text, in place of any that the family has written."""
    if setting.micro_seconds:  # Only a family that does not default to `auto` needs this, which drops its comments.
        text = as_yaml(overlay(yaml.safe_load(text), {"batch": {"micro_seconds": setting.micro_seconds}}))
    lines = [
        _SETTING_LINES.sub("", text).rstrip(),
        f"deepspeed: {setting.deepspeed}  # {comment}",
        f"activation_checkpointing: {quoted(setting.activation_checkpointing)}",
    ]
    return "".join(f"{line}\n" for line in lines)


def _plain(family: Family, options: InitOptions) -> str:
    model = f"model: {quoted({'base': located(options.required_base())})}"
    return "".join(f"{line}\n" for line in [f"family: {family.bases.family}", model, *options.data_and_folder()])
