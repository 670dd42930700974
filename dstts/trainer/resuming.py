"""Which checkpoint a run goes on from, and what may have changed since.

A change that would make it another run is refused. A phase that is over keeps the settings that it ran with. Any other
change holds from the next step on, and is named and recorded.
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
from dstts.errors import UserError, some
from dstts.storage.checkpoint import Checkpoint, Manifest, Position, newest_sound, saved_steps, step_folder
from dstts.storage.run_folder import METRICS, require_no_lost_run
from dstts.trainer.cluster.ranks import Ranks, SharedError
from dstts.trainer.cluster.supervision import RankContext
from dstts.trainer.cluster.transfer import copy_files, listing
from dstts.trainer.sampler import ClipStream
from dstts.trainer.schedule import plan_phases

# With these, the best checkpoint's value can no longer be compared with new ones.
_BEHIND_A_LOSS = ("model.audio.", "model.training.")
_BEHIND_A_SCORE = tuple(f"evaluate.{key}" for key in ("clips", "sentences", "voices", "recogniser", "digits_only"))
_BEHIND_A_SCORE += ("evaluate.speaker_model", "model.decoding.")


def checkpoint_to_resume(run_dir: Path, context: RankContext, writer: bool) -> Checkpoint | None:
    """The newest sound one on any node. Afterwards, every node has it."""
    ranks = context.ranks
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
        context.console.warn(f"{problem} Its folder is set aside, and the run goes on from step {step}.")
    own_step = own.manifest.position.step if own else 0
    ranks.together(lambda: _set_aside(run_dir, after=own_step) if writer else None)
    behind = writer and own_step < step
    if lacking := [node for node, lacks in zip(ranks.nodes, ranks.gather(behind), strict=True) if lacks]:
        context.console.say(f"copying step {step} from {ranks.nodes[sender]} to {some(lacking)}")
        _copy_checkpoint(ranks, sender, step_folder(run_dir, step), behind)
    return ranks.together(partial(Checkpoint.open, step_folder(run_dir, step)))


def _same_history(one: Manifest, other: Manifest) -> bool:
    if one.position.step == other.position.step:
        return one.files == other.files
    return len({(each.first_dataset or each.dataset, each.config["seed"]) for each in (one, other)}) == 1


def _set_aside(run_dir: Path, after: int) -> None:
    with files.writing(run_dir):
        for step in saved_steps(run_dir):
            if step > after:
                step_folder(run_dir, step).rename(run_dir / f"damaged-step-{step}-{uuid.uuid4().hex[:4]}")


def _copy_checkpoint(ranks: Ranks, sender: int, folder: Path, receives: bool) -> None:
    run_dir = folder.parent
    draft = folder.with_name(f".{folder.name}{files.PARTIAL}")
    sends = ranks.rank == sender
    log = run_dir / METRICS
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
    kept = {}
    dropped = {}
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
        update={"position": Position(), "components": kept, "changes": [], "former_run_dirs": [], "first_dataset": None}
    )
    notes = [f"{name} does not start from {source.folder}, since {change}." for name, change in dropped.items()]
    return Checkpoint(source.folder, manifest), notes


class Change(NamedTuple):
    key: str
    before: Any
    now: Any

    @property
    def appends(self) -> bool:
        return isinstance(self.before, list) and self.now[: len(self.before)] == self.before

    def __str__(self) -> str:
        return f"{self.key} was {self.before!s:.200} and is now {self.now!s:.200}"


class Continuation(NamedTuple):
    config: Config  # as the run really goes on
    checkpoint: Checkpoint  # with this launch's changes, in memory
    warnings: list[str]


def changes(before: Mapping[str, Any], now: Mapping[str, Any], prefix: str = "") -> Iterator[Change]:
    """Only stored keys count, since a later release may know more."""
    for key, value in before.items():
        if isinstance(value, Mapping) and isinstance(now.get(key), Mapping):
            yield from changes(value, now[key], f"{prefix}{key}.")
        elif value != now.get(key):
            yield Change(f"{prefix}{key}", value, now.get(key))


def other_weights(checkpoint: Checkpoint, component: str, recipe: Recipe) -> Iterator[Change]:
    """Why a component's stored weights are not those that the recipe means. A base may have moved, though."""
    stored = checkpoint.manifest.components[component].identity
    for change in _really(changes(stored, recipe.components[component].identity), checkpoint):
        was_a_path = change.key == "model.base" and Path(change.before or "").is_absolute()
        if not (was_a_path and change.now and not os.path.exists(change.before)):  # noqa: PTH110
            yield change


def check_same_run(checkpoint: Checkpoint, config: Config, corpus: Corpus, recipe: Recipe) -> None:
    stored = checkpoint.manifest
    found = list(map(str, changes({key: stored.config[key] for key in ("family", "seed")}, config.model_dump())))
    revision = _revision(checkpoint, corpus)
    if revision and revision.is_unrelated:
        found.append("none of its training clips is left, so this is another dataset")
    for name in stored.components.keys() & recipe.components.keys():
        grows = recipe.components[name].grows
        found += (str(each) for each in other_weights(checkpoint, name, recipe) if not (grows and each.appends))
    if found:
        raise UserError(
            f"cannot resume from {checkpoint.folder}: {'; '.join(sorted(set(found)))}. Undo the change, or begin "
            f"a new run from these weights: start_from={config.run_dir} run_dir=ANOTHER."
        )


def continue_run(
    checkpoint: Checkpoint, given: Config, corpus: Corpus, clip_name: Callable[[int], str]
) -> Continuation:
    manifest = checkpoint.manifest.model_copy(deep=True)
    manifest.first_dataset = manifest.first_dataset or manifest.dataset
    position = manifest.position
    config, finished = _with_past_phases(manifest, given, corpus)
    taken = list(_really(changes(_tree(manifest.config), _tree(config.model_dump(mode="json"))), checkpoint))
    idle = list(changes(_tree(config.model_dump(mode="json")), _tree(given.model_dump(mode="json"))))
    # The size of micro-batches is the hardware's business, unless the config names one.
    taken, idle = ([change for change in found if not _is_left_to_the_trial(change)] for found in (taken, idle))
    if finished:  # Exports still follow model.decoding.
        idle += [change for change in taken if not change.key.startswith("model.decoding.")]
        taken = [change for change in taken if change not in idle]

    of_clips = list(_of_the_clips(checkpoint, corpus, clip_name))
    named = [*map(str, taken)]
    unused = [*map(str, idle)]
    (unused if finished else named).extend(of_clips)
    if manifest.config["run_dir"] not in (str(config.run_dir), *manifest.former_run_dirs):
        manifest.former_run_dirs.append(manifest.config["run_dir"])
    manifest.changes += [(position.step, change) for change in named]
    warnings = [f"changed since step {position.step}: {change}." for change in named]
    if unused:
        warnings.append(f"these changes have no effect, since their steps are over: {some(unused, 10)}.")
    if position.best and not finished and _best_is_stale(manifest, corpus, taken):
        warnings.append(f"the best checkpoint, step {position.best.step}, was measured otherwise. It is chosen anew.")
        position.best = None
        position.evaluations_since_best = 0
    return Continuation(config, Checkpoint(checkpoint.folder, manifest), warnings)


def _is_left_to_the_trial(change: Change) -> bool:
    return change.key.endswith("batch.micro_seconds") and change.now == "auto"


def _with_past_phases(manifest: Manifest, config: Config, corpus: Corpus) -> tuple[Config, bool]:
    """Also whether no step is left."""
    position = manifest.position
    stream = ClipStream(corpus.seconds[: corpus.training_clips], config.seed, corpus.mix)
    phases = plan_phases(config, stream, position)
    listed = list(config.phase_list)
    for phase in (phase for phase in phases if phase.last_step <= position.step):
        past = AnyPhase.model_validate(manifest.config["phases"][phase.index])
        if phase.index == len(position.phase_steps) - 1:  # Its length is what tells that it is over.
            steps = phase.config.steps and max(phase.config.steps, phase.steps)
            past = past.model_copy(update={"steps": steps, "epochs": phase.config.epochs})
        listed[phase.index] = past
    return config.model_copy(update={"phases": tuple(listed)}), phases[-1].last_step <= position.step


def _revision(checkpoint: Checkpoint, corpus: Corpus) -> Revision | None:
    marks = checkpoint.marks()
    return Revision(marks, corpus) if marks and marks != corpus.marks else None


def _of_the_clips(checkpoint: Checkpoint, corpus: Corpus, clip_name: Callable[[int], str]) -> Iterator[str]:
    stored = checkpoint.manifest
    revision = _revision(checkpoint, corpus)
    if revision:
        yield from list(revision.described(clip_name)) or ["the training clips have other names, or another order"]
    elif stored.dataset != corpus.fingerprint:
        yield "the training clips or their texts are not the same, or an earlier dstts read them differently"
    if stored.held_out not in (None, corpus.held_out):
        known = revision.trained_but_held_out if revision else 0
        flattered = f", and {known} of them have been trained on, which flatters the scores" if known else ""
        yield f"the held-out clips are not the same{flattered}"


def _best_is_stale(stored: Manifest, corpus: Corpus, taken: list[Change]) -> bool:
    assert stored.position.best is not None
    keys = _BEHIND_A_SCORE if stored.position.best.measure in SCORES else _BEHIND_A_LOSS
    if stored.held_out is None:
        keys += ("data.eval", "data.held_out")
    return stored.held_out not in (None, corpus.held_out) or any(change.key.startswith(keys) for change in taken)


def _really(found: Iterator[Change], checkpoint: Checkpoint) -> Iterator[Change]:
    """Without the paths that have only moved together with the run."""
    moved = Relocation.of_run(Path(checkpoint.manifest.config["run_dir"]), checkpoint.folder.parent)
    return (change for change in found if moved.apply(change.before) != change.now)


def _tree(config: Mapping[str, Any]) -> dict[str, Any]:
    return {**config, "phases": dict(enumerate(config["phases"]))}
