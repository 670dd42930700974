"""The checkpoint format, and reading it. It is the same whatever the ranks and the ZeRO stage were."""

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
from dstts.errors import UserError, dotted, require_type, some
from dstts.files import checksum, read_json, read_versioned
from dstts.storage.origin import Origin
from dstts.storage.tensor_files import read_tensors

FORMAT = "dstts-checkpoint"
FORMAT_VERSION = 2
MANIFEST = "checkpoint.json"
ASSETS = "assets"
MARKS = "clips/training.bin"
PIN = "pinned"

Step = int | Literal["best"] | None  # None: the newest

# One folder down and no further, so that a manifest cannot point outside its checkpoint.
FileName = Annotated[str, Field(pattern=r"^\w+/\w[\w.-]*$")]


class DamageError(UserError):
    """A checkpoint is not what was written."""


class Best(BaseModel):
    """The checkpoint with the best value of `save.best` so far."""

    measure: str
    step: int
    value: float
    judge: str | None = None  # Values by different judges cannot be compared.
    phase: str | None = None  # Nor can the losses of different kinds of phase. None: it is a score.


class Position(BaseModel):
    """Where a run stands. With the weights and the optimizers' state, this is all that resuming needs."""

    step: int = 0
    cursor: int = 0  # clips drawn from the stream so far
    phase_steps: list[tuple[str, int]] = []  # each phase begun, with the steps taken in it
    phase_cursor: int = 0  # the cursor when the last of them began
    loss_scale: float = 2.0**16  # used in fp16 only
    steps_at_scale: int = 0
    best: Best | None = None
    evaluations_since_best: int = 0  # in this phase
    stopped_early: list[int] = []  # the indices of earlier phases that ran out of patience
    unscored: bool = False  # A checkpoint is saved before it is scored. A run that ends in between catches up.
    whole_warmups: bool = False  # True: a warm-up may outlast its phase, as it did when the run began

    def phase_at(self, step: int) -> str:
        ends = accumulate(steps for _, steps in self.phase_steps)
        return next(name for (name, _), end in zip(self.phase_steps, ends, strict=True) if step <= end)


class StoredComponent(BaseModel):
    identity: dict[str, Any]
    weights: list[FileName]
    optimizer: dict[str, FileName] = {}  # by kind of state, such as "exp_avg"
    optimizer_steps: dict[str, int] = {}  # by parameter


class StoredFile(BaseModel):
    bytes: int
    xxh3_128: str


class Lineage(BaseModel):
    """The checkpoints that one descends from. It outlasts them, so that a run recognises its own earlier exports."""

    digests: list[str] = []
    since: int = 0  # It is complete after this step. Earlier releases kept no lineage.

    @classmethod
    def after(cls, previous: "Checkpoint | None") -> "Lineage":
        """Return the lineage of the checkpoint that follows `previous`."""
        if previous is None or previous.manifest.position.step == 0:  # At step 0 it is another run's `start_from`.
            return cls()
        manifest = previous.manifest
        earlier = manifest.lineage or cls(since=manifest.position.step)
        return cls(digests=[*earlier.digests, manifest.digest], since=earlier.since)


class Manifest(BaseModel):
    format: str = FORMAT
    format_version: int = FORMAT_VERSION
    position: Position
    config: dict[str, Any]
    changes: list[tuple[int, str]] = []  # each with the last step before it
    former_run_dirs: list[str] = []  # Configs may still have the paths of those days.
    dataset: str  # the fingerprint of the training clips' names, lengths and texts
    audio: str | None = None  # of their samples. None: from version 1, which also read some datasets differently
    held_out: str | None = None  # of the other clips
    first_dataset: str | None = None  # `dataset` at the run's start
    unnamed: list[str] = []  # for each dataset, the speaker of the rows that name none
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
    folder: Path
    manifest: Manifest

    @classmethod
    def open(cls, folder: Path) -> "Checkpoint":
        path = folder / MANIFEST
        try:
            read_json(path)
        except UserError as error:
            raise DamageError(str(error)) from error
        try:
            return cls(folder, _migrated(Manifest.model_validate(read_versioned(path, FORMAT, FORMAT_VERSION))))
        except ValidationError as error:
            problem = error.errors()[0]
            raise DamageError(f"{path} is damaged: {dotted(problem['loc'])}: {problem['msg']}.") from error

    @property
    def config(self) -> Config:
        """Return the complete, typed config of the run that saved this checkpoint."""
        return validate_cached(Config, self.manifest.config)

    def verify(self, skip: str | None = None) -> None:
        """Check the files against the manifest, but for those whose names begin with `skip`."""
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
        return {name: tensor for file in files for name, tensor in read_tensors(self.folder / file).items()}

    def optimizer_state(self, component: str, kind: str) -> dict[str, Tensor]:
        file = self.manifest.components[component].optimizer.get(kind)
        return read_tensors(self.folder / file) if file else {}

    def assets(self) -> dict[str, bytes]:
        paths = (self.folder / name for name in self.manifest.files if name.startswith(f"{ASSETS}/"))
        return {path.name: path.read_bytes() for path in paths}

    def marks(self) -> bytes:
        """Of the clips that it was trained on. Version 1 has none."""
        return (self.folder / MARKS).read_bytes() if MARKS in self.manifest.files else b""


def _migrated(manifest: Manifest) -> Manifest:
    """A run of version 1 goes on as it began."""
    if manifest.format_version == 1:
        position = manifest.position
        config = manifest.config
        position.whole_warmups = True
        if (best := position.best) and best.measure not in SCORES:
            best.phase = position.phase_at(best.step)
        # Batch norm took a whole step, unless smaller micro-batches had been asked for.
        if config["family"] in ("tacotron2", "tacotron", "wavernn") and config["batch"]["micro_seconds"] >= 720:
            config["model"]["norm_clips"] = 0
    manifest.format_version = FORMAT_VERSION
    return manifest


def step_folder(run_dir: Path, step: int) -> Path:
    return run_dir / f"step-{step}"


def saved_steps(run_dir: Path) -> list[int]:
    found = (re.fullmatch(r"step-([1-9][0-9]*)", path.name) for path in run_dir.glob("step-*"))
    return sorted(int(match[1]) for match in found if match)


def pinned_steps(run_dir: Path) -> list[int]:
    """A run never removes these."""
    return [step for step in saved_steps(run_dir) if (step_folder(run_dir, step) / PIN).exists()]


def require_step(step: object) -> None:
    if step != "best":
        require_type("step", step, int | None, "a whole number or 'best'")


def best_or_newest(run: Path) -> Step:
    newest = newest_checkpoint(run)
    return "best" if newest and newest.manifest.position.best else None


def newest_sound(run_dir: Path, skip: str | None = None) -> tuple[Checkpoint | None, list[str]]:
    """The newest checkpoint that passes `verify`, and what is wrong with each newer one."""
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
    """A quick look, which checks no more than the manifest."""
    return newest_sound(run_dir, skip="")[0]


def find_checkpoint(run: Path, step: Step = None) -> tuple[Checkpoint, list[str]]:
    """A checkpoint with sound weights, from a run's folder or its own, and the damage that was passed over."""
    skip = "optimizer/"
    damage = list[str]()
    if step == "best" and saved_steps(run):
        step, damage = _best_step(run)
    if (run / MANIFEST).is_file() and step is None:
        folder = run
    elif not (steps := saved_steps(run)):
        raise UserError(f"{run} holds no checkpoint. Give the run_dir of a run that has saved one.")
    elif step is None:
        checkpoint, damage = _require_sound(run, skip)
        return checkpoint, [f"{problem} Step {checkpoint.manifest.position.step} is used." for problem in damage]
    elif isinstance(step, int) and step in steps:
        folder = step_folder(run, step)
    else:
        raise UserError(f"{run} has no checkpoint at step {step}. It has: {some(list(map(str, steps)), 20)}.")
    checkpoint = Checkpoint.open(folder)
    checkpoint.verify(skip)
    return checkpoint, damage


def _require_sound(run: Path, skip: str) -> tuple[Checkpoint, list[str]]:
    """Of a run that has saved."""
    checkpoint, damage = newest_sound(run, skip)
    if checkpoint is None:
        raise DamageError(f"{damage[0]} No other checkpoint is sound.")
    return checkpoint, damage


def _best_step(run: Path) -> tuple[int, list[str]]:
    newest, damage = _require_sound(run, skip="")
    position = newest.manifest.position
    if position.best is None:
        raise UserError(f"{run} has no best checkpoint: it has not yet measured what its save.best names.")
    return position.best.step, [f"{problem} The best up to step {position.step} is used." for problem in damage]
