"""Exporting a run. This needs one checkpoint, and no GPU, DeepSpeed or dataset."""

from dataclasses import replace
from pathlib import Path

from dstts.checkpoint import MANIFEST, Checkpoint, saved_steps, step_folder
from dstts.errors import UserError, some
from dstts.families import family_named


def export_run(run: Path, out: Path, step: int | None = None) -> int:
    """`run` is a run's folder or one of its checkpoints. Returns the step that was exported."""
    checkpoint = find_checkpoint(run, step)
    config, step = checkpoint.manifest.config, checkpoint.manifest.position.step
    out = out.resolve()
    if (base := config["model"].get("base")) and Path(base).resolve() == out:
        raise UserError(f"{out} is this run's base model. Export to another folder.")
    checkpoint.verify(skip="optimizer/")
    content = family_named(config["family"]).export(checkpoint)
    if broken := [name for name, tensor in content.weights.items() if not tensor.isfinite().all()]:
        raise UserError(f"{checkpoint.folder} has weights that are not finite: {some(broken)}. Export an earlier step.")
    replace(content, config={"family": config["family"], "step": step} | content.config).write(out)
    return step


def find_checkpoint(run: Path, step: int | None) -> Checkpoint:
    if (run / MANIFEST).is_file() and step is None:
        return Checkpoint.open(run)
    if not (steps := saved_steps(run)):
        raise UserError(f"{run} holds no checkpoint. Give the run_dir of a run that has saved one.")
    if step is not None and step not in steps:
        raise UserError(f"{run} has no checkpoint at step {step}. It has: {some(list(map(str, steps)), 20)}.")
    return Checkpoint.open(step_folder(run, step or steps[-1]))
