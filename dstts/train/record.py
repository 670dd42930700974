"""What may change between the launches of a run, and how its record stays true.

A change that would make it another run is refused. A phase that is over keeps the settings that it ran with. Any other
change holds from the next step on, and is named and recorded.
"""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from dstts.api.spec import Corpus, Recipe
from dstts.config.evaluation import SCORES
from dstts.config.relocation import Relocation
from dstts.config.schema import Config, PhaseConfig
from dstts.errors import UserError, some
from dstts.storage.checkpoint import Checkpoint, Manifest
from dstts.train.sampler import ClipStream
from dstts.train.schedule import plan_stages

# With these, the best checkpoint's value can no longer be compared with new ones.
_BEHIND_A_LOSS = ("model.audio.", "model.training.")
_BEHIND_A_SCORE = tuple(f"evaluate.{key}" for key in ("clips", "sentences", "voices", "recogniser", "digits_only"))
_BEHIND_A_SCORE += ("evaluate.speaker_model", "model.decoding.")


class Change(NamedTuple):
    key: str
    before: Any
    now: Any

    def __str__(self) -> str:
        return f"{self.key} was {self.before!s:.200} and is now {self.now!s:.200}"


@dataclass(frozen=True)
class Continuation:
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
    if stored.dataset != corpus.fingerprint and stored.audio is not None:
        found.append("the training clips or their texts are not the same")
    for name in stored.components.keys() & recipe.components.keys():
        found += map(str, other_weights(checkpoint, name, recipe))
    if found:
        raise UserError(
            f"cannot resume from {checkpoint.folder}: {'; '.join(sorted(set(found)))}. Undo the change, or begin "
            f"a new run from these weights: start_from={config.run_dir} run_dir=ANOTHER."
        )


def continue_run(checkpoint: Checkpoint, given: Config, corpus: Corpus) -> Continuation:
    manifest = checkpoint.manifest.model_copy(deep=True)
    position = manifest.position
    config, finished = _with_past_phases(manifest, given, corpus)
    taken = list(_really(changes(_tree(manifest.config), _tree(config.model_dump(mode="json"))), checkpoint))
    idle = list(changes(_tree(config.model_dump(mode="json")), _tree(given.model_dump(mode="json"))))
    if finished:  # Exports still follow model.decoding.
        idle += [change for change in taken if not change.key.startswith("model.decoding.")]
        taken = [change for change in taken if change not in idle]

    named = [*map(str, taken), *([] if finished else _of_the_clips(manifest, corpus))]
    if manifest.config["run_dir"] not in (str(config.run_dir), *manifest.former_run_dirs):
        manifest.former_run_dirs.append(manifest.config["run_dir"])
    manifest.changes += [(position.step, change) for change in named]
    warnings = [f"changed since step {position.step}: {change}." for change in named]
    if idle:
        warnings.append(f"these changes have no effect, since their steps are over: {some(list(map(str, idle)), 10)}.")
    if position.best and not finished and _best_is_stale(manifest, corpus, taken):
        warnings.append(f"the best checkpoint, step {position.best.step}, was measured otherwise. It is chosen anew.")
        position.best, position.evaluations_since_best = None, 0
    return Continuation(config, Checkpoint(checkpoint.folder, manifest), warnings)


def _with_past_phases(manifest: Manifest, config: Config, corpus: Corpus) -> tuple[Config, bool]:
    """Also whether no step is left."""
    position, stream = manifest.position, ClipStream(corpus.seconds[: corpus.training_clips], config.seed, corpus.mix)
    stages, phases = plan_stages(config, stream, position), list(config.phase_list)
    for stage in (stage for stage in stages if stage.last_step <= position.step):
        past = PhaseConfig.model_validate(manifest.config["phases"][stage.index])
        if stage.index == len(position.phase_steps) - 1:  # Its length is what tells that it is over.
            steps = stage.phase.steps and max(stage.phase.steps, stage.steps)
            past = past.model_copy(update={"steps": steps, "epochs": stage.phase.epochs})
        phases[stage.index] = past
    return config.model_copy(update={"phases": tuple(phases)}), stages[-1].last_step <= position.step


def _of_the_clips(stored: Manifest, corpus: Corpus) -> Iterator[str]:
    if stored.dataset != corpus.fingerprint and stored.audio is None:
        yield "the training clips or their texts are not the same, or an earlier dstts read them differently"
    elif stored.audio not in (None, corpus.audio):
        yield "the training clips have other audio under the same names"
    if stored.held_out not in (None, corpus.held_out):
        yield "the held-out clips are not the same"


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
