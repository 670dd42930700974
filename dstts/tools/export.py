"""Export a run's checkpoint as a model. This needs no GPU or DeepSpeed, and the dataset only to include recordings."""

import re
import shutil
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import Any

from dstts import files
from dstts.api import Assets, Family
from dstts.api.registry import family_named
from dstts.config.data import Data
from dstts.config.flags import option_name
from dstts.config.relocation import Relocation
from dstts.config.writing import quoted
from dstts.errors import UserError, short_list, suggest
from dstts.run.config import resolve_config
from dstts.run.data import read_data
from dstts.storage.checkpoint import Checkpoint, Position, Step
from dstts.storage.export import INSIDE, NATIVE, SOURCE, Folder, Model
from dstts.storage.run_folder import config_path
from dstts.synthesis.models import checkpoint_at, model_of
from dstts.text.lexicon import STORED, Lexicon
from dstts.tools import card, provenance

_PATH_KEY = re.compile(r"(^|_)(name|path|dir|folder|file|root|checkpoint|model|tokenizer)$")


def export_run(
    run: Path,
    out: Path,
    step: Step = None,
    format: str = NATIVE,
    *,
    overwrite: bool = False,
    include_recordings: bool = False,
    lexicon: Lexicon | None = None,
    **flags: Any,
) -> Position:
    """Export a checkpoint from a run's folder or a checkpoint's folder, and return its position in the run.

    A given `lexicon` replaces the one in the checkpoint. `flags` are the family's own export options.
    """
    checkpoint = checkpoint_at(run, step)
    out = out.resolve()
    base = checkpoint.config.model.get("base")
    if base and out.is_relative_to(Path(base).resolve()):
        raise UserError(f"{base} is this run's base model, which dstts never writes to. Export to another folder.")
    family = family_named(checkpoint.config.family)
    if format != NATIVE and format not in family.formats:
        raise UserError(f"unknown --format '{format}'. {suggest(format, [NATIVE, *family.formats])}")
    flags = family.own_flags(flags)
    for name, value in flags.items():
        if value and format == NATIVE:
            raise UserError(f"{option_name(name)} is for other tools' formats. Add --format, or leave it out.")
    model = model_of(checkpoint)
    if include_recordings:
        if model.recordings is None:
            raise UserError("--include-recordings is for a language model that clones. This model needs none.")
        model = model_of(_with_current_clips(checkpoint)).with_recordings()
    model = _with_lexicon(model, Lexicon.stored_in(checkpoint.assets()) if lexicon is None else lexicon, format)
    settings, copies = _portable(model.config["model"], family)
    model = replace(model, config=_without_paths(model.config) | {"model": settings})
    folder = model.as_folder() if format == NATIVE else family.formats[format](model, **flags)
    folder = Folder(folder.config | {SOURCE: provenance.source_of(checkpoint)}, {**folder.contents, **copies})
    earlier = folder.earlier_config(out)
    if earlier and not overwrite and not provenance.is_from_run(out, earlier, checkpoint):
        raise UserError(f"{out} holds the export of another run. Choose another --out, or replace it with --overwrite.")
    folder.write(out, card.model_card(checkpoint, model, format, include_recordings))
    _warn_of_recordings(model, include_recordings)
    return checkpoint.manifest.position


@dataclass(frozen=True)
class _Refreshed(Checkpoint):
    """Present a checkpoint with its assets recomputed from the current dataset, as resuming the run would do."""

    current: Assets

    def assets(self) -> dict[str, bytes]:
        return dict(self.current)


def _with_current_clips(checkpoint: Checkpoint) -> Checkpoint:
    """Choose a checkpoint's reference clips again, because the user may have deleted or corrected the stored ones."""
    folder = checkpoint.folder.absolute()
    try:
        config = resolve_config(config_path(folder.parent), [f"run_dir={quoted(str(folder.parent))}"])
        # If the run was copied with its dataset, that copy is the one that the user has edited.
        moved = Relocation.of_run(checkpoint.config.run_dir, folder.parent)
        moved_data = Data.model_validate(moved.apply(config.data.model_dump(mode="json")))
        if all(source.path.exists() for source in moved_data.sources):
            config = config.model_copy(update={"data": moved_data})
        assets, _, _ = read_data(config, Checkpoint(folder, checkpoint.manifest))
    except UserError as error:
        raise UserError(f"--include-recordings takes its clips from the run's dataset as it is now: {error}") from error
    return _Refreshed(checkpoint.folder, checkpoint.manifest, assets)


def _with_lexicon(model: Model, lexicon: Lexicon, format: str) -> Model:
    """Add the lexicon to the model's files, or warn that another tool's export format cannot hold it."""
    others = {name: content for name, content in model.files.items() if name != STORED}
    if format == NATIVE:
        return replace(model, files=others | lexicon.as_files())
    if lexicon:
        note = f"the format {format} has no place for the run's lexicon. Give that tool the same pronunciations."
        warnings.warn(note, stacklevel=1)
    return replace(model, files=others)


def _warn_of_recordings(model: Model, included: bool) -> None:
    voices = list(model.config.get("voices", ()))
    if included:
        note = (
            f"the export holds a recording of {short_list(voices)}, with its transcript. "
            "Anyone who gets it can hear that."
        )
    elif model.recordings:
        effect = "speaks without a reference clip" if voices else "has no voices of its own"
        note = (
            f"this model clones, and the export holds no recordings, so it {effect}. "
            "Give `dstts speak` a recording with --voice, or export with --include-recordings."
        )
    else:
        return
    warnings.warn(note, stacklevel=1)


def _portable(settings: Mapping[str, Any], family: Family) -> tuple[dict[str, Any], dict[str, Callable[[Path], None]]]:
    """Remove local paths from a model's settings, and also return functions that copy the needed files to the export.

    Such files are, for example, those of a codec.
    """
    portable = _without_paths(settings)
    copies: dict[str, Callable[[Path], None]] = {}
    for key in family.path_keys:
        value = settings.get(key)
        if not (isinstance(value, str) and Path(value).is_absolute()):
            continue
        folder = Path(value)
        if not folder.is_dir():
            raise UserError(f"the export takes a copy of model.{key}, and {folder} is gone. Bring it back.")
        portable[key] = f"{INSIDE}{key}"
        copies |= {f"{key}/{name}": partial(_copy, folder / name) for name in family.bases.files_to_copy(key, folder)}
    return portable, copies


def _without_paths(section: Mapping[str, Any]) -> dict[str, Any]:
    """Remove the local paths that inference does not need from a config section, such as the SLM's path."""
    settings = {key: value for key, value in section.items() if not _is_path(key, value)}
    return {key: _without_paths(value) if isinstance(value, dict) else value for key, value in settings.items()}


def _is_path(key: str, value: object) -> bool:
    """Tell whether a config value is a local path.

    The key must suggest a path too, because a symbol or a transcript may also begin with a slash.
    """
    if not isinstance(value, str) or not _PATH_KEY.search(key):
        return False
    return key == "_name_or_path" or value.startswith(("/", "~")) or PureWindowsPath(value).is_absolute()


def _copy(source: Path, target: Path) -> None:
    if source.name.endswith("config.json"):  # transformers records the model's local path in this file.
        target.write_bytes(files.to_json(_without_paths(files.read_json(source))))
    else:
        shutil.copyfile(source, target)
