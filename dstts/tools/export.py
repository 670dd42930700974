"""Exporting a run. This needs one checkpoint, and no GPU, DeepSpeed or dataset."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Literal

from pydantic import ValidationError

from dstts.api.registry import family_named
from dstts.config.schema import overlay
from dstts.config.source import ConfigSource
from dstts.errors import UserError, dotted, some, suggest
from dstts.storage.checkpoint import Position, find_checkpoint
from dstts.storage.run_folder import config_path, is_record
from dstts.storage.tensors import not_finite

NATIVE = "dstts"


def export_run(
    run: Path,
    out: Path,
    step: int | Literal["best"] | None = None,
    format: str = NATIVE,
    language_as: Mapping[str, str] | None = None,
) -> Position:
    """`run` is a run's folder or one of its checkpoints. Returns where in the run the exported one stands."""
    checkpoint, damage = find_checkpoint(run, step)
    for problem in damage:
        warnings.warn(problem, stacklevel=2)
    config, step = checkpoint.manifest.config, checkpoint.manifest.position.step
    out = out.resolve()
    base = config["model"].get("base")
    if base and out.is_relative_to(Path(base).resolve()):
        raise UserError(f"{base} is this run's base model, which dstts never writes to. Export to another folder.")
    family = family_named(config["family"])
    if format != NATIVE and format not in family.formats:
        raise UserError(f"unknown --format '{format}'. {suggest(format, [NATIVE, *family.formats])}")
    if format == NATIVE and language_as:
        raise UserError("--language-as is for other tools' formats. A dstts export keeps every language's own code.")
    flags = family.own_flags({"language_as": language_as or None})
    record = config_path(checkpoint.folder.parent)
    if is_record(record) and "decoding" in config["model"]:  # No weight depends on it, so the run's newest holds.
        config["model"] = overlay(config["model"], {"decoding": ConfigSource(record).tree["model"].get("decoding", {})})
    try:
        content = family.export(checkpoint)
    except ValidationError as error:
        first = error.errors()[0]
        raise UserError(f"{record}: model.{dotted(first['loc'])}: {first['msg']}.") from error
    broken = not_finite(content.weights)
    if broken:
        raise UserError(f"{checkpoint.folder} has weights that are not finite: {some(broken)}. Export an earlier step.")
    content = replace(content, config={"family": config["family"], "step": step} | content.config)
    folder = content.as_folder() if format == NATIVE else family.formats[format](content, **flags)
    folder.write(out)
    return checkpoint.manifest.position
