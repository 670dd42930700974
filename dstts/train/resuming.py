"""Which checkpoint a run goes on from, and whether it may."""

import uuid
from functools import partial
from pathlib import Path

from dstts import files
from dstts.api.spec import Recipe
from dstts.errors import UserError, some
from dstts.storage.checkpoint import Checkpoint, Manifest, Position, newest_sound, saved_steps, step_folder
from dstts.storage.run_folder import METRICS, require_no_lost_run
from dstts.train.cluster.ranks import Ranks, SharedError
from dstts.train.cluster.supervision import Crew
from dstts.train.cluster.transfer import copy_files, listing
from dstts.train.record import other_weights


def checkpoint_to_resume(run_dir: Path, crew: Crew, writer: bool) -> Checkpoint | None:
    """The newest sound one on any node. Afterwards, every node has it."""
    ranks = crew.ranks
    own, damage = ranks.together(lambda: newest_sound(run_dir) if writer else (None, []))
    manifests = ranks.gather(own.manifest if own else None)
    held = {rank: manifest for rank, manifest in enumerate(manifests) if manifest}
    problems = [problem for each in ranks.gather(damage) for problem in each]
    if not held:
        if problems:
            raise SharedError(f"{problems[0]} No other checkpoint is sound. Restore one, or choose another run_dir.")
        ranks.together(lambda: require_no_lost_run(run_dir) if writer else None)
        return None

    sender = max(held, key=lambda rank: held[rank].position.step)
    step = held[sender].position.step
    for rank, manifest in held.items():
        if not _same_history(manifest, held[sender]):
            raise SharedError(
                f"{ranks.nodes[rank]} and {ranks.nodes[sender]} hold different runs in their run_dir. "
                "Move one of them away, and that node gets a copy of the other."
            )
    for problem in problems:
        crew.console.warn(f"{problem} Its folder is set aside, and the run goes on from step {step}.")
    own_step = own.manifest.position.step if own else 0
    ranks.together(lambda: _set_aside(run_dir, after=own_step) if writer else None)
    behind = writer and own_step < step
    if lacking := [node for node, lacks in zip(ranks.nodes, ranks.gather(behind), strict=True) if lacks]:
        crew.console.say(f"copying step {step} from {ranks.nodes[sender]} to {some(lacking)}")
        _copy_checkpoint(ranks, sender, step_folder(run_dir, step), behind)
    return ranks.together(partial(Checkpoint.open, step_folder(run_dir, step)))


def _same_history(one: Manifest, other: Manifest) -> bool:
    if one.position.step == other.position.step:
        return one.files == other.files
    return (one.dataset, one.config["seed"]) == (other.dataset, other.config["seed"])


def _set_aside(run_dir: Path, after: int) -> None:
    with files.writing(run_dir):
        for step in saved_steps(run_dir):
            if step > after:
                step_folder(run_dir, step).rename(run_dir / f"damaged-step-{step}-{uuid.uuid4().hex[:4]}")


def _copy_checkpoint(ranks: Ranks, sender: int, folder: Path, receives: bool) -> None:
    run_dir, draft = folder.parent, folder.with_name(f".{folder.name}{files.PARTIAL}")
    sends, log = ranks.rank == sender, run_dir / METRICS
    history = ranks.broadcast(log.read_bytes() if sends and log.exists() else b"", sender)
    sizes = ranks.broadcast(listing(folder) if sends else None, sender)
    copy_files(ranks, sender, sizes, folder, draft if receives else None)

    def finish() -> None:
        Checkpoint.open(draft).verify()
        files.write_bytes(log, history)
        with files.writing(folder):
            files.publish(draft, folder)

    ranks.together(lambda: finish() if receives else None)


def weights_only(source: Checkpoint, recipe: Recipe) -> tuple[Checkpoint, list[str]]:
    """Another run's checkpoint as step 0 of this one, and which of its components no longer fit."""
    kept, dropped = {}, {}
    for name, stored in source.manifest.components.items():
        if change := next(other_weights(source, name, recipe), None):
            dropped[name] = str(change)
        else:
            kept[name] = stored.model_copy(update={"optimizer": {}, "optimizer_steps": {}})
    if not kept:
        raise UserError(
            f"start_from: none of the weights in {source.folder} fit, since {next(iter(dropped.values()))}. "
            "Undo that, or export that run and give the export as model.base."
        )
    manifest = source.manifest.model_copy(
        update={"position": Position(), "components": kept, "changes": [], "former_run_dirs": []}
    )
    notes = [f"{name} does not start from {source.folder}, since {change}." for name, change in dropped.items()]
    return Checkpoint(source.folder, manifest), notes
