"""Telling whether an existing export came from a given run, which may then update it without `--overwrite`."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from dstts import files
from dstts.api.registry import family_named
from dstts.errors import UserError
from dstts.evaluation.records import FOLDER, before_and_after
from dstts.evaluation.scores import format_score
from dstts.storage.checkpoint import Checkpoint, Lineage, newest_checkpoint, saved_steps, step_folder
from dstts.storage.export import SOURCE
from dstts.storage.mapped import layout_of
from dstts.storage.origin import CARD
from dstts.tools.card import heritage

_STEP_IN_CARD = re.compile(r"with dstts, for ([\d,]+) step")
_SCORES_IN_CARD = re.compile(r"^\| after \|(.*)$", re.MULTILINE)  # as cards had them before exports named their source


def source_of(checkpoint: Checkpoint) -> dict[str, Any]:
    """Return what an export records of its checkpoint. It holds no path, so the run may move."""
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
    """Judge an export of an earlier release. Only a run of such a release, up to `last_step`, can have written it."""
    run = checkpoint.folder.resolve().parent
    if last_step and export.is_relative_to(run):  # as `dstts tune` exports
        return True
    in_card = _STEP_IN_CARD.search(_card(export))
    step = config.get("step") or (int(in_card[1].replace(",", "")) if in_card else None)
    kept = {each: step_folder(run, each) for each in saved_steps(run) if each <= last_step}
    if step is None:  # The format has no step, and the user has written the card.
        return any(_has_weights_of(export, Checkpoint.open(folder)) for folder in kept.values())
    if step not in range(1, last_step + 1):
        return False
    if step in kept and not _has_weights_of(export, Checkpoint.open(kept[step])):
        return False
    return _could_be_from_run(export, config, checkpoint, step)


def _has_weights_of(export: Path, checkpoint: Checkpoint) -> bool:
    """Compare the tensors that the format stores unchanged. Some formats pad others, or leave them out."""
    family = family_named(checkpoint.manifest.config["family"])
    try:
        found = family.bases.read(str(export)).weights
    except UserError:  # It is of another family.
        return False
    expected = family.export(checkpoint).weights
    shapes = {name: tensor.shape for name, tensor in layout_of(expected).items()}
    shared = [name for name, tensor in layout_of(found).items() if shapes.get(name) == tensor.shape]
    # Merging LoRA rounds differently on another machine.
    return bool(shared) and all(torch.allclose(found[name], expected[name], atol=1e-6) for name in shared)


def _could_be_from_run(export: Path, config: Mapping[str, Any], checkpoint: Checkpoint, step: int) -> bool:
    """Compare what outlasts a pruned checkpoint: the family, the base, and the scores in the model card."""
    family = checkpoint.manifest.config["family"]
    if config.get("family", family) != family:
        return False
    card = _card(export)
    if _STEP_IN_CARD.search(card) and f"{heritage(checkpoint)} with dstts" not in card:
        return False
    row = _SCORES_IN_CARD.search(card)
    if row is None:
        return True
    evaluation = before_and_after(checkpoint.folder.parent / FOLDER, step).get("after")
    scores = {format_score(name, value) for name, value in evaluation.held_out.items()} if evaluation else set()
    return set(row[1].replace("|", " ").split()) <= scores


def _card(export: Path) -> str:
    with files.reading(export / CARD):
        return (export / CARD).read_text("utf-8", errors="replace") if (export / CARD).is_file() else ""
