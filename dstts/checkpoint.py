"""The checkpoint format, and reading it. It is the same whatever the ranks and the ZeRO stage were."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, Field, ValidationError
from torch import Tensor

from dstts.errors import UserError
from dstts.files import checksum, read_versioned
from dstts.tensors import read_tensors

FORMAT = "dstts-checkpoint"
FORMAT_VERSION = 1
MANIFEST = "checkpoint.json"
ASSETS = "assets"

# One folder down and no further, so that a manifest cannot point outside its checkpoint.
FileName = Annotated[str, Field(pattern=r"^\w+/\w[\w.-]*$")]


class Position(BaseModel):
    """Where a run stands. With the weights and the optimizers' state, this is all that resuming needs."""

    step: int = 0
    cursor: int = 0  # clips drawn from the stream so far
    phase_steps: list[tuple[str, int]] = []  # each phase begun, with the steps taken in it
    phase_cursor: int = 0  # the cursor when the last of them began
    loss_scale: float = 2.0**16  # used in fp16 only
    steps_at_scale: int = 0


class StoredComponent(BaseModel):
    identity: dict[str, Any]
    weights: list[FileName]
    optimizer: dict[str, FileName] = {}  # by kind of state, such as "exp_avg"
    optimizer_steps: dict[str, int] = {}  # by parameter


class StoredFile(BaseModel):
    bytes: int
    xxh3_128: str


class Manifest(BaseModel):
    format: str = FORMAT
    format_version: int = FORMAT_VERSION
    position: Position
    config: dict[str, Any]
    dataset: str  # its fingerprint
    components: dict[str, StoredComponent]
    files: dict[FileName, StoredFile]


@dataclass(frozen=True)
class Checkpoint:
    folder: Path
    manifest: Manifest

    @classmethod
    def open(cls, folder: Path) -> "Checkpoint":
        path = folder / MANIFEST
        try:
            return cls(folder, Manifest.model_validate(read_versioned(path, FORMAT, FORMAT_VERSION)))
        except ValidationError as error:
            problem = error.errors()[0]
            raise UserError(f"{path} is damaged: {problem['loc']}: {problem['msg']}.") from error

    def verify(self, skip: str | None = None) -> None:
        """Check the files against the manifest, but for those whose names begin with `skip`."""
        for name, stored in self.manifest.files.items():
            if skip and name.startswith(skip):
                continue
            path = self.folder / name
            if not path.is_file() or path.stat().st_size != stored.bytes or checksum(path) != stored.xxh3_128:
                raise UserError(
                    f"{path} is missing or damaged. Restore it, or move {self.folder} away to use an earlier step."
                )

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


def step_folder(run_dir: Path, step: int) -> Path:
    return run_dir / f"step-{step}"


def saved_steps(run_dir: Path) -> list[int]:
    found = (re.fullmatch(r"step-([1-9][0-9]*)", path.name) for path in run_dir.glob("step-*"))
    return sorted(int(match[1]) for match in found if match)


def newest_checkpoint(run_dir: Path) -> Checkpoint | None:
    steps = saved_steps(run_dir)
    return Checkpoint.open(step_folder(run_dir, steps[-1])) if steps else None
