"""Choose the checkpoint that a run resumes from, and check what has changed in its config and data since then.

A change that would make it a different run is refused. A finished phase keeps the settings that it ran with. Any other
change applies from the next step, and is reported and recorded.
"""

import os
import uuid
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from dstts import files
from dstts.api.spec import Recipe
from dstts.config.evaluation import SCORES
from dstts.config.relocation import Relocation
from dstts.config.schema import AnyPhase, Config
from dstts.data.corpus import Corpus, Revision
from dstts.errors import UserError, short_list
from dstts.storage.checkpoint import Checkpoint, Manifest, Position, newest_intact, saved_steps, step_folder
from dstts.storage.run_folder import METRICS, require_no_lost_run
from dstts.trainer.cluster.ranks import Ranks, SharedError
from dstts.trainer.cluster.supervision import RankContext
from dstts.trainer.cluster.transfer import copy_files, listing
from dstts.trainer.sampler import ClipStream
from dstts.trainer.schedule import plan_phases

# After a change to these keys, the best checkpoint's metric can no longer be compared with new values.
_KEYS_AFFECTING_LOSSES = ("model.audio.", "model.training.")
_KEYS_AFFECTING_SCORES = (
    "evaluate.clips",
    "evaluate.sentences",
    "evaluate.voices",
    "evaluate.recogniser",
    "evaluate.digits_only",
    "evaluate.speaker_model",
    "model.decoding.",
)


def checkpoint_to_resume(run_dir: Path, context: RankContext, writer: bool) -> Checkpoint | None:
    """Find the newest undamaged checkpoint on any node, and copy it to the nodes that lack it."""
    ranks = context.ranks
    local, damage = ranks.run_on_all_ranks(lambda: newest_intact(run_dir) if writer else (None, []))
    manifests = ranks.gather(local.manifest if local else None)
    by_rank = {rank: manifest for rank, manifest in enumerate(manifests) if manifest}
    problems = [problem for each in ranks.gather(damage) for problem in each]
    if not by_rank:
        if problems:
            raise SharedError(f"{problems[0]} No other checkpoint is sound. Restore one, or choose another run_dir.")
        ranks.run_where(writer, partial(require_no_lost_run, run_dir))
        return None

    sender = max(by_rank, key=lambda rank: by_rank[rank].position.step)
    step = by_rank[sender].position.step
    for rank, manifest in by_rank.items():
        if not _same_history(manifest, by_rank[sender]):
            raise SharedError(
                f"{ranks.nodes[rank]} and {ranks.nodes[sender]} hold different runs in their run_dir. "
                "Move one of them away, and that node gets a copy of the other."
            )
    for problem in problems:
        context.console.warn(f"{problem} Its folder is set aside, and the run goes on from step {step}.")
    local_step = local.manifest.position.step if local else 0
    ranks.run_where(writer, partial(_set_aside, run_dir, after=local_step))
    behind = writer and local_step < step
    if lacking := [node for node, lacks in zip(ranks.nodes, ranks.gather(behind), strict=True) if lacks]:
        context.console.say(f"copying step {step} from {ranks.nodes[sender]} to {short_list(lacking)}")
        _copy_checkpoint(ranks, sender, step_folder(run_dir, step), behind)
    return ranks.run_on_all_ranks(partial(Checkpoint.open, step_folder(run_dir, step)))


def _same_history(one: Manifest, other: Manifest) -> bool:
    """Return whether two nodes' checkpoints belong to the same run."""
    if one.position.step == other.position.step:
        return one.files == other.files
    return len({(each.first_dataset or each.dataset, each.config["seed"]) for each in (one, other)}) == 1


def _set_aside(run_dir: Path, after: int) -> None:
    """Rename the checkpoint folders after a given step as damaged, so that the run can write those steps again."""
    with files.writing(run_dir):
        for step in saved_steps(run_dir):
            if step > after:
                step_folder(run_dir, step).rename(run_dir / f"damaged-step-{step}-{uuid.uuid4().hex[:4]}")


def _copy_checkpoint(ranks: Ranks, sender: int, folder: Path, receives: bool) -> None:
    draft = folder.with_name(f".{folder.name}{files.PARTIAL}")
    sends = ranks.rank == sender
    log = folder.parent / METRICS
    history = ranks.broadcast(log.read_bytes() if sends and log.exists() else b"", sender)
    sizes = ranks.broadcast(listing(folder) if sends else None, sender)
    copy_files(ranks, sender, sizes, folder, draft, receives)

    def finish() -> None:
        Checkpoint.open(draft).verify()
        files.write_bytes(log, history)
        with files.writing(folder):
            files.publish(draft, folder)

    ranks.run_where(receives, finish)


def weights_only(source: Checkpoint, recipe: Recipe) -> tuple[Checkpoint, list[str]]:
    """Turn another run's checkpoint into step 0 of this run, without optimizer state.

    Also return a warning for each component that is left out because its weights no longer fit.
    """
    fitting = {}
    dropped = {}
    for name, stored in source.manifest.components.items():
        if change := next(_identity_changes(source, name, recipe), None):
            dropped[name] = str(change)
        else:
            fitting[name] = stored.model_copy(update={"optimizer": {}, "optimizer_steps": {}})
    if not fitting:
        raise UserError(
            f"start_from: none of the weights in {source.folder} fit, since {next(iter(dropped.values()))}. "
            "Undo that, or export that run and give the export as model.base."
        )
    manifest = source.manifest.model_copy(
        update={
            "position": Position(),
            "components": fitting,
            "changes": [],
            "former_run_dirs": [],
            "first_dataset": None,
        }
    )
    notes = [f"{name} does not start from {source.folder}, since {change}." for name, change in dropped.items()]
    return Checkpoint(source.folder, manifest), notes


class Change(NamedTuple):
    """Record that a setting, named by its dotted key, has a different value now than in a checkpoint."""

    key: str
    before: Any
    now: Any

    @property
    def appends(self) -> bool:
        """Return whether the setting is a list that has only gained items at its end."""
        return isinstance(self.before, list) and self.now[: len(self.before)] == self.before

    def __str__(self) -> str:
        return f"{self.key} was {self.before!s:.200} and is now {self.now!s:.200}"


class Continuation(NamedTuple):
    """Hold the config and checkpoint with which a run resumes, and the warnings about what has changed."""

    config: Config  # Finished phases have the settings that they ran with.
    checkpoint: Checkpoint  # Its manifest, in memory only, includes this launch's changes.
    warnings: list[str]


def changes(before: Mapping[str, Any], now: Mapping[str, Any], prefix: str = "") -> Iterator[Change]:
    """Yield the differences between a stored and a current config. Keys that only a later release has are ignored."""
    for key, value in before.items():
        if isinstance(value, Mapping) and isinstance(now.get(key), Mapping):
            yield from changes(value, now[key], f"{prefix}{key}.")
        elif value != now.get(key):
            yield Change(f"{prefix}{key}", value, now.get(key))


def _identity_changes(checkpoint: Checkpoint, component: str, recipe: Recipe) -> Iterator[Change]:
    """Yield the changed settings that make a component's stored weights unfit for the current recipe.

    A base model whose old path no longer exists is taken to have moved, and does not count as a change.
    """
    stored = checkpoint.manifest.components[component].identity
    for change in _without_moved_paths(changes(stored, recipe.components[component].identity), checkpoint):
        was_a_path = change.key == "model.base" and Path(change.before or "").is_absolute()
        if not (was_a_path and change.now and not os.path.exists(change.before)):  # noqa: PTH110
            yield change


def check_same_run(checkpoint: Checkpoint, config: Config, corpus: Corpus, recipe: Recipe) -> None:
    """Refuse to resume if the family, the seed, a component's architecture or the whole dataset has changed."""
    found = list(
        map(str, changes({key: checkpoint.manifest.config[key] for key in ("family", "seed")}, config.model_dump()))
    )
    revision = _revision(checkpoint, corpus)
    if revision and revision.is_unrelated:
        found.append("none of its training clips is left, so this is another dataset")
    for name in checkpoint.manifest.components.keys() & recipe.components.keys():
        grows = recipe.components[name].grows
        found += (str(each) for each in _identity_changes(checkpoint, name, recipe) if not (grows and each.appends))
    if found:
        raise UserError(
            f"cannot resume from {checkpoint.folder}: {'; '.join(sorted(set(found)))}. Undo the change, or begin "
            f"a new run from these weights: start_from={config.run_dir} run_dir=ANOTHER."
        )


def continue_run(
    checkpoint: Checkpoint, given: Config, corpus: Corpus, clip_name: Callable[[int], str]
) -> Continuation:
    """Apply the current config's changes to a resumed run, record them, and collect the warnings about them."""
    manifest = checkpoint.manifest.model_copy(deep=True)
    manifest.first_dataset = manifest.first_dataset or manifest.dataset
    position = manifest.position
    config, finished = _with_past_phases(manifest, given, corpus)
    resumed = config.model_dump(mode="json")
    effective = list(_without_moved_paths(_config_changes(manifest.config, resumed), checkpoint))
    ineffective = list(_config_changes(resumed, given.model_dump(mode="json")))
    if finished:  # Exports still follow model.decoding.
        ineffective += [change for change in effective if not change.key.startswith("model.decoding.")]
        effective = [change for change in effective if change not in ineffective]

    reported = [*map(str, effective)]
    unused = [*map(str, ineffective)]
    (unused if finished else reported).extend(_clip_changes(checkpoint, corpus, clip_name))
    if manifest.config["run_dir"] not in (str(config.run_dir), *manifest.former_run_dirs):
        manifest.former_run_dirs.append(manifest.config["run_dir"])
    manifest.changes += [(position.step, change) for change in reported]
    warnings = [f"changed since step {position.step}: {change}." for change in reported]
    if unused:
        warnings.append(f"these changes have no effect, since their steps are over: {short_list(unused, 10)}.")
    if position.best and not finished and _best_is_stale(manifest, corpus, effective):
        warnings.append(f"the best checkpoint, step {position.best.step}, was measured otherwise. It is chosen anew.")
        position.best = None
        position.evaluations_since_best = 0
    return Continuation(config, Checkpoint(checkpoint.folder, manifest), warnings)


def _config_changes(before: Mapping[str, Any], now: Mapping[str, Any]) -> Iterator[Change]:
    """Yield the differences between two configs, comparing their phases one by one."""
    trees = [{**config, "phases": dict(enumerate(config["phases"]))} for config in (before, now)]
    # The micro-batch size depends on the hardware, so a change to `auto` is not worth reporting.
    return (
        each
        for each in changes(trees[0], trees[1])
        if not (each.key.endswith("batch.micro_seconds") and each.now == "auto")
    )


def _with_past_phases(manifest: Manifest, config: Config, corpus: Corpus) -> tuple[Config, bool]:
    """Restore the stored settings of every finished phase in a config, and also return whether the run is finished."""
    position = manifest.position
    stream = ClipStream(corpus.seconds[: corpus.training_clips], config.seed, corpus.mix)
    phases = plan_phases(config, stream, position)
    listed = list(config.phase_list)
    for phase in (phase for phase in phases if phase.last_step <= position.step):
        past = AnyPhase.model_validate(manifest.config["phases"][phase.index])
        if phase.index == len(position.phase_steps) - 1:  # Its current length is what marks it as finished.
            steps = phase.config.steps and max(phase.config.steps, phase.steps)
            past = past.model_copy(update={"steps": steps, "epochs": phase.config.epochs})
        listed[phase.index] = past
    return config.model_copy(update={"phases": tuple(listed)}), phases[-1].last_step <= position.step


def _revision(checkpoint: Checkpoint, corpus: Corpus) -> Revision | None:
    marks = checkpoint.marks()
    return Revision(marks, corpus) if marks and marks != corpus.marks else None


def _clip_changes(checkpoint: Checkpoint, corpus: Corpus, clip_name: Callable[[int], str]) -> Iterator[str]:
    """Yield descriptions of how the training and validation clips have changed since a checkpoint."""
    revision = _revision(checkpoint, corpus)
    if revision:
        yield from list(revision.described(clip_name)) or ["the training clips have other names, or another order"]
    elif checkpoint.manifest.dataset != corpus.fingerprint:
        yield "the training clips or their texts are not the same, or an earlier dstts read them differently"
    if checkpoint.manifest.held_out not in (None, corpus.held_out):
        leaked = revision.trained_but_held_out if revision else 0
        leak_note = f", and {leaked} of them have been trained on, which flatters the scores" if leaked else ""
        yield f"the held-out clips are not the same{leak_note}"


def _best_is_stale(stored: Manifest, corpus: Corpus, effective: list[Change]) -> bool:
    """Return whether the data or settings have changed so that the best checkpoint's metric is not comparable."""
    assert stored.position.best is not None
    keys: tuple[str, ...] = _KEYS_AFFECTING_SCORES if stored.position.best.measure in SCORES else _KEYS_AFFECTING_LOSSES
    if stored.held_out is None:
        keys += ("data.eval", "data.held_out")
    return stored.held_out not in (None, corpus.held_out) or any(change.key.startswith(keys) for change in effective)


def _without_moved_paths(found: Iterator[Change], checkpoint: Checkpoint) -> Iterator[Change]:
    """Filter out the changes that are only paths which have moved together with the run's folder."""
    moved = Relocation.of_run(Path(checkpoint.manifest.config["run_dir"]), checkpoint.folder.parent)
    return (change for change in found if moved.apply(change.before) != change.now)
