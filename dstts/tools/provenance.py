"""Decide whether an existing export came from a given run, which may then update it without `--overwrite`."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from dstts import files
from dstts.api.registry import family_named
from dstts.errors import UserError
from dstts.evaluation import records, scores
from dstts.storage.checkpoint import Checkpoint, Lineage, newest_checkpoint, saved_steps, step_folder
from dstts.storage.export import SOURCE
from dstts.storage.mapped import layout_of
from dstts.storage.origin import CARD
from dstts.tools.card import origin_phrase

_STEP_IN_CARD = re.compile(r"with dstts, for ([\d,]+) step")
_SCORES_IN_CARD = re.compile(r"^\| after \|(.*)$", re.MULTILINE)  # Older model cards have this row of scores.


def source_of(checkpoint: Checkpoint) -> dict[str, Any]:
    """Return the step and weight hash by which an export identifies its checkpoint, even after the run has moved."""
    return {"step": checkpoint.manifest.position.step, "digest": checkpoint.manifest.digest}


def is_from_run(export: Path, config: Mapping[str, Any], checkpoint: Checkpoint) -> bool:
    """Return whether the export with this config.json came from the run that `checkpoint` belongs to."""
    run = checkpoint.folder.resolve().parent
    is_in_run = checkpoint.folder.resolve() == step_folder(run, checkpoint.manifest.position.step)
    lineage = Lineage.after(newest_checkpoint(run) if is_in_run else checkpoint)
    source = config.get(SOURCE)
    if not isinstance(source, dict):
        return _unmarked_is_from_run(export, config, checkpoint, lineage.since)
    if source.get("digest") in (*lineage.digests, checkpoint.manifest.digest):
        return True
    step = source.get("step", -1)
    if step not in range(lineage.since):
        return False
    # The checkpoint is older than the run's lineage.
    if step in saved_steps(run):
        return source == source_of(Checkpoint.open(step_folder(run, step)))
    return _could_be_from_run(export, config, checkpoint, step)


def _unmarked_is_from_run(export: Path, config: Mapping[str, Any], checkpoint: Checkpoint, last_step: int) -> bool:
    """Tell whether an export of an earlier release, which names no checkpoint, came from this run.

    Only the steps up to `last_step` were trained with such a release, so only they can have been exported that way.
    """
    run = checkpoint.folder.resolve().parent
    if last_step and export.is_relative_to(run):  # `dstts tune` exports into the run's folder.
        return True
    in_card = _STEP_IN_CARD.search(_card(export))
    step = config.get("step") or (int(in_card[1].replace(",", "")) if in_card else None)
    saved = {each: step_folder(run, each) for each in saved_steps(run) if each <= last_step}
    if step is None:  # The format has no step, and the user has written the card.
        return any(_has_weights_of(export, Checkpoint.open(folder)) for folder in saved.values())
    if step not in range(1, last_step + 1):
        return False
    if step in saved and not _has_weights_of(export, Checkpoint.open(saved[step])):
        return False
    return _could_be_from_run(export, config, checkpoint, step)


def _has_weights_of(export: Path, checkpoint: Checkpoint) -> bool:
    """Tell whether an export has the same weights as a checkpoint.

    Only tensors with the same name and shape are compared, because some formats pad tensors or omit them.
    """
    family = family_named(checkpoint.config.family)
    try:
        found = family.bases.read(str(export)).weights
    except UserError:  # The export belongs to another family.
        return False
    expected = family.export(checkpoint).weights
    shapes = {name: tensor.shape for name, tensor in layout_of(expected).items()}
    shared = [name for name, tensor in layout_of(found).items() if shapes.get(name) == tensor.shape]
    # Merging LoRA rounds differently on another machine.
    return bool(shared) and all(torch.allclose(found[name], expected[name], atol=1e-6) for name in shared)


def _could_be_from_run(export: Path, config: Mapping[str, Any], checkpoint: Checkpoint, step: int) -> bool:
    """Tell whether an export's family, base model and scores fit a run whose checkpoint may have been deleted."""
    if config.get("family", checkpoint.config.family) != checkpoint.config.family:
        return False
    card = _card(export)
    if _STEP_IN_CARD.search(card) and f"{origin_phrase(checkpoint)} with dstts" not in card:
        return False
    row = _SCORES_IN_CARD.search(card)
    if row is None:
        return True
    evaluation = records.before_and_after(checkpoint.folder.parent / records.FOLDER, step).get("after")
    measured = evaluation.held_out if evaluation else {}
    return set(row[1].replace("|", " ").split()) <= {
        scores.format_score(name, value) for name, value in measured.items()
    }


def _card(export: Path) -> str:
    with files.reading(export / CARD):
        return (export / CARD).read_text("utf-8", errors="replace") if (export / CARD).is_file() else ""
