"""Define the checkpoint format and read checkpoints. The format is the same for every world size and ZeRO stage."""

import re
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import Annotated, Any, Literal

import xxhash
from pydantic import BaseModel, Field, ValidationError
from torch import Tensor

from dstts.config.evaluation import SCORES
from dstts.config.schema import Config, validate_cached
from dstts.errors import UserError, dotted, require_type, short_list
from dstts.files import checksum, read_json, read_versioned
from dstts.storage.origin import Origin
from dstts.storage.peft_names import without_peft_names
from dstts.storage.tensor_files import read_tensors

FORMAT = "dstts-checkpoint"
FORMAT_VERSION = 2
MANIFEST = "checkpoint.json"
ASSETS = "assets"
MARKS = "clips/training.bin"
PIN = "pinned"

Step = int | Literal["best"] | None  # None selects the newest checkpoint.

# A name is exactly one folder deep, so that a manifest cannot point outside its checkpoint.
FileName = Annotated[str, Field(pattern=r"^\w+/\w[\w.-]*$")]


class DamageError(UserError):
    """Signal that a checkpoint's files are missing or differ from what was written."""


class Best(BaseModel):
    """Record which checkpoint has the best value so far of the metric in `save.best`."""

    measure: str
    step: int
    value: float
    judge: str | None = None  # Values from different scoring models cannot be compared.
    # Losses of different kinds of phase cannot be compared either. This is None for a speech metric.
    phase: str | None = None


class Position(BaseModel):
    """Record a run's progress. Resuming needs only this, the weights and the optimizer state."""

    step: int = 0
    cursor: int = 0  # This counts the clips drawn from the data stream so far.
    phase_steps: list[tuple[str, int]] = []  # This lists each started phase with its number of steps so far.
    phase_cursor: int = 0  # This is the cursor at the start of the current phase.
    loss_scale: float = 2.0**16  # Only fp16 training uses this.
    steps_at_scale: int = 0
    best: Best | None = None
    evaluations_since_best: int = 0  # This counts only within the current phase.
    stopped_early: list[int] = []  # These are the indices of the earlier phases that stopped early.
    # A checkpoint is saved before it is scored. If the run ends in between, it is scored on resuming.
    unscored: bool = False
    # If this is set, a warm-up may be longer than its phase, as in runs of format version 1.
    whole_warmups: bool = False

    def phase_at(self, step: int) -> str:
        """Return the name of the training phase that a past step belongs to."""
        ends = accumulate(steps for _, steps in self.phase_steps)
        return next(name for (name, _), end in zip(self.phase_steps, ends, strict=True) if step <= end)


class StoredComponent(BaseModel):
    identity: dict[str, Any]
    weights: list[FileName]
    optimizer: dict[str, FileName] = {}  # The keys are kinds of optimizer state, such as "exp_avg".
    optimizer_steps: dict[str, int] = {}  # The keys are parameter names.


class StoredFile(BaseModel):
    bytes: int
    xxh3_128: str


class Lineage(BaseModel):
    """Record the weight hashes of a checkpoint's predecessors in its run.

    The record remains after those checkpoints are deleted, so a run can recognise its own earlier exports.
    """

    digests: list[str] = []
    since: int = 0  # The record is complete after this step. Earlier releases kept no lineage.

    @classmethod
    def after(cls, previous: "Checkpoint | None") -> "Lineage":
        """Return the lineage of the checkpoint that follows `previous`."""
        # A step of 0 means that it comes from `start_from`.
        if previous is None or previous.manifest.position.step == 0:
            return cls()
        manifest = previous.manifest
        earlier = manifest.lineage or cls(since=manifest.position.step)
        return cls(digests=[*earlier.digests, manifest.digest], since=earlier.since)


class Manifest(BaseModel):
    """Define the content of checkpoint.json: the run's progress and config, and a checksum for each file."""

    format: str = FORMAT
    format_version: int = FORMAT_VERSION
    position: Position
    config: dict[str, Any]
    changes: list[tuple[int, str]] = []  # Each change to the config is stored with the last step before it.
    former_run_dirs: list[str] = []  # A config may still have paths in these earlier locations of the run.
    dataset: str  # This is a fingerprint of the training clips' names, lengths and texts.
    # This is a fingerprint of their audio. It is None in version 1, which also read some datasets differently.
    audio: str | None = None
    held_out: str | None = None  # This is a fingerprint of the validation clips.
    first_dataset: str | None = None  # This is the value of `dataset` when the run started.
    unnamed: list[str] = []  # For each dataset, this is the speaker of the rows that name none.
    origin: Origin | None = None
    lineage: Lineage | None = None
    components: dict[str, StoredComponent]
    files: dict[FileName, StoredFile]

    @property
    def digest(self) -> str:
        """Return a hash of the checkpoint's weights."""
        names = sorted(name for component in self.components.values() for name in component.weights)
        checksums = [self.files[name].xxh3_128 for name in names]
        return xxhash.xxh3_64_hexdigest(" ".join(checksums).encode())


@dataclass(frozen=True)
class Checkpoint:
    """Give access to the weights, optimizer state, assets and config in a checkpoint's folder."""

    folder: Path
    manifest: Manifest

    @classmethod
    def open(cls, folder: Path) -> "Checkpoint":
        """Read a checkpoint's manifest, and migrate it if it has an older format. No other file is checked."""
        path = folder / MANIFEST
        try:
            read_json(path)
        except UserError as error:
            raise DamageError(str(error)) from error
        try:
            return cls(folder, _migrate(Manifest.model_validate(read_versioned(path, FORMAT, FORMAT_VERSION))))
        except ValidationError as error:
            problem = error.errors()[0]
            raise DamageError(f"{path} is damaged: {dotted(problem['loc'])}: {problem['msg']}.") from error

    @property
    def config(self) -> Config:
        """Return the complete, typed config of the run that saved this checkpoint."""
        return validate_cached(Config, self.manifest.config)

    def verify(self, skip: str | None = None) -> None:
        """Check each file's size and checksum against the manifest, except for names that begin with `skip`."""
        for name, stored in self.manifest.files.items():
            if skip is not None and name.startswith(skip):
                continue
            path = self.folder / name
            if not path.is_file() or path.stat().st_size != stored.bytes or checksum(path) != stored.xxh3_128:
                raise DamageError(f"{path} is missing or damaged.")

    def has(self, component: str) -> bool:
        return component in self.manifest.components

    def weights(self, component: str) -> dict[str, Tensor]:
        files = self.manifest.components[component].weights
        tensors = {name: tensor for file in files for name, tensor in read_tensors(self.folder / file).items()}
        return without_peft_names(self.manifest.config["family"], tensors)

    def optimizer_state(self, component: str, kind: str) -> dict[str, Tensor]:
        file = self.manifest.components[component].optimizer.get(kind)
        return without_peft_names(self.manifest.config["family"], read_tensors(self.folder / file) if file else {})

    def assets(self) -> dict[str, bytes]:
        paths = (self.folder / name for name in self.manifest.files if name.startswith(f"{ASSETS}/"))
        return {path.name: path.read_bytes() for path in paths}

    def marks(self) -> bytes:
        """Return the per-clip fingerprints of the training data, which are empty in format version 1."""
        return (self.folder / MARKS).read_bytes() if MARKS in self.manifest.files else b""


def _migrate(manifest: Manifest) -> Manifest:
    """Upgrade a manifest of format version 1 in place, so that its run resumes with its original behaviour."""
    if manifest.format_version == 1:
        position = manifest.position
        config = manifest.config
        position.whole_warmups = True
        if position.best and position.best.measure not in SCORES:
            position.best.phase = position.phase_at(position.best.step)
        # Batch norm used a whole step's clips, unless the config asked for smaller micro-batches.
        if config["family"] in ("tacotron2", "tacotron", "wavernn") and config["batch"]["micro_seconds"] >= 720:
            config["model"]["norm_clips"] = 0
    for component in manifest.components.values():
        component.optimizer_steps = without_peft_names(manifest.config["family"], component.optimizer_steps)
    manifest.format_version = FORMAT_VERSION
    return manifest


def step_folder(run_dir: Path, step: int) -> Path:
    return run_dir / f"step-{step}"


def saved_steps(run_dir: Path) -> list[int]:
    found = (re.fullmatch(r"step-([1-9][0-9]*)", path.name) for path in run_dir.glob("step-*"))
    return sorted(int(match[1]) for match in found if match)


def pinned_steps(run_dir: Path) -> list[int]:
    """Return the steps of the pinned checkpoints, which a run never deletes."""
    return [step for step in saved_steps(run_dir) if (step_folder(run_dir, step) / PIN).exists()]


def require_step(step: object) -> None:
    """Raise an error unless a `step` argument of the Python API is an integer, "best" or None."""
    if step != "best":
        require_type("step", step, int | None, "a whole number or 'best'")


def best_or_newest(run: Path) -> Step:
    """Return "best" if a run has a best checkpoint, and otherwise None, which selects the newest one."""
    newest = newest_checkpoint(run)
    return "best" if newest and newest.manifest.position.best else None


def newest_intact(run_dir: Path, skip: str | None = None) -> tuple[Checkpoint | None, list[str]]:
    """Return a run's newest undamaged checkpoint, and an error message for each newer, damaged one."""
    damage: list[str] = []
    for step in reversed(saved_steps(run_dir)):
        try:
            checkpoint = Checkpoint.open(step_folder(run_dir, step))
            checkpoint.verify(skip)
            return checkpoint, damage
        except DamageError as error:
            damage.append(str(error))
    return None, damage


def newest_checkpoint(run_dir: Path) -> Checkpoint | None:
    """Return a run's newest checkpoint whose manifest is readable, without checking its other files."""
    return newest_intact(run_dir, skip="")[0]


def find_checkpoint(run: Path, step: Step = None) -> tuple[Checkpoint, list[str]]:
    """Return a checkpoint with undamaged weights, and a warning for each damaged one that was skipped.

    `run` may be a run's folder or a checkpoint's own folder.
    """
    skip = "optimizer/"
    damage = list[str]()
    steps = saved_steps(run)
    if step == "best" and steps:
        step, damage = _best_step(run)
    if (run / MANIFEST).is_file() and step is None:
        folder = run
    elif not steps:
        raise UserError(f"{run} holds no checkpoint. Give the run_dir of a run that has saved one.")
    elif step is None:
        checkpoint, damage = _require_intact(run, skip)
        return checkpoint, [f"{problem} Step {checkpoint.manifest.position.step} is used." for problem in damage]
    elif isinstance(step, int) and step in steps:
        folder = step_folder(run, step)
    else:
        raise UserError(f"{run} has no checkpoint at step {step}. It has: {short_list(list(map(str, steps)), 20)}.")
    checkpoint = Checkpoint.open(folder)
    checkpoint.verify(skip)
    return checkpoint, damage


def _require_intact(run: Path, skip: str) -> tuple[Checkpoint, list[str]]:
    """Return a run's newest undamaged checkpoint and the damage to newer ones, or raise if all are damaged."""
    checkpoint, damage = newest_intact(run, skip)
    if checkpoint is None:
        raise DamageError(f"{damage[0]} No other checkpoint is sound.")
    return checkpoint, damage


def _best_step(run: Path) -> tuple[int, list[str]]:
    newest, damage = _require_intact(run, skip="")
    position = newest.manifest.position
    if position.best is None:
        raise UserError(f"{run} has no best checkpoint: it has not yet measured what its save.best names.")
    return position.best.step, [f"{problem} The best up to step {position.step} is used." for problem in damage]
