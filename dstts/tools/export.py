"""Exporting a run. This needs one checkpoint, and no GPU, DeepSpeed or dataset."""

import shutil
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from dstts.api.registry import family_named
from dstts.data.readers.locator import walk
from dstts.errors import UserError, suggest
from dstts.storage.checkpoint import Position, Step
from dstts.storage.export import INSIDE, NATIVE
from dstts.synthesis.models import checkpoint_at, model_of
from dstts.tools.card import model_card


def export_run(
    run: Path, out: Path, step: Step = None, format: str = NATIVE, language_as: Mapping[str, str] | None = None
) -> Position:
    """`run` is a run's folder or one of its checkpoints. Returns where in the run the exported one stands."""
    checkpoint = checkpoint_at(run, step)
    config, out = checkpoint.manifest.config, out.resolve()
    base = config["model"].get("base")
    if base and out.is_relative_to(Path(base).resolve()):
        raise UserError(f"{base} is this run's base model, which dstts never writes to. Export to another folder.")
    family = family_named(config["family"])
    if format != NATIVE and format not in family.formats:
        raise UserError(f"unknown --format '{format}'. {suggest(format, [NATIVE, *family.formats])}")
    if format == NATIVE and language_as:
        raise UserError("--language-as is for other tools' formats. A dstts export keeps every language's own code.")
    flags = family.own_flags({"language_as": language_as or None})
    model = model_of(checkpoint)
    settings, needed = _portable(model.config["model"], family.path_keys)
    model = replace(model, config=_without_paths(model.config) | {"model": settings})
    folder = model.as_folder() if format == NATIVE else family.formats[format](model, **flags)
    copies = {name: partial(_copy, source) for name, source in needed.items()}
    replace(folder, contents={**folder.contents, **copies}).write(out, model_card(checkpoint, model, format))
    return checkpoint.manifest.position


def _portable(settings: Mapping[str, Any], path_keys: Collection[str]) -> tuple[dict[str, Any], dict[str, Path]]:
    """The settings without this machine's paths, and the files of the folders that they need, such as a codec's."""
    folders = {key: Path(value) for key, value in settings.items() if key in path_keys and _is_path(value)}
    for key, folder in folders.items():
        if not folder.is_dir():
            raise UserError(f"the export takes a copy of model.{key}, and {folder} is gone. Bring it back.")
    needed = {f"{key}/{name}": folder / name for key, folder in folders.items() for name in walk(folder)}
    return _without_paths(settings) | {key: f"{INSIDE}{key}" for key in folders}, needed


def _without_paths(section: Mapping[str, Any]) -> dict[str, Any]:
    """Such as that of the SLM, which speaking does not need."""
    kept = (
        (key, value) for key, value in section.items() if not (key in ("name", "_name_or_path") and _is_path(value))
    )
    return {key: _without_paths(value) if isinstance(value, dict) else value for key, value in kept}


def _is_path(value: object) -> bool:
    return isinstance(value, str) and Path(value).is_absolute()


def _copy(source: Path, target: Path) -> None:
    shutil.copyfile(source, target)
