"""The export format: a movable folder with fp32 weights, `config.json`, and a family's own files."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor

from dstts import files
from dstts.errors import UserError
from dstts.tensors import read_tensors, write_tensors

FORMAT = "dstts-export"
FORMAT_VERSION = 1
CONFIG = "config.json"
WEIGHTS = "model.safetensors"


@dataclass(frozen=True)
class Export:
    folder: Path
    config: dict[str, Any]

    @classmethod
    def open(cls, folder: Path) -> "Export":
        if not (folder / CONFIG).is_file():
            is_run = (folder / "config.yaml").is_file() or (folder / "checkpoint.json").is_file()
            remedy = "Make one with `dstts export RUN --out DIR`." if is_run else f"It has no {CONFIG}."
            raise UserError(f"{folder} is not a dstts export. {remedy}")
        config = files.read_versioned(folder / CONFIG, FORMAT, FORMAT_VERSION)
        if missing := [key for key in ("family", "model") if key not in config]:
            raise UserError(f"{folder / CONFIG} is damaged: it lacks '{missing[0]}'.")
        return cls(folder, config)

    def weights(self) -> dict[str, Tensor]:
        return read_tensors(self.folder / WEIGHTS)


@dataclass(frozen=True)
class ExportContent:
    config: dict[str, Any]
    weights: dict[str, Tensor]
    files: dict[str, bytes]

    def write(self, folder: Path) -> None:
        """An earlier export in this place is replaced, once the new one is whole. Nothing else is."""
        header = {"format": FORMAT, "format_version": FORMAT_VERSION}
        contents = self.files | {CONFIG: files.to_json(header | self.config)}
        if folder.exists():
            _require_replaceable(folder, {WEIGHTS, *contents})
        earlier = folder.with_name(f".{folder.name}.replaced")
        with files.drafting(folder) as draft:
            draft.mkdir()
            write_tensors(draft / WEIGHTS, self.weights)
            for name, content in contents.items():
                (draft / name).write_bytes(content)
            if folder.exists():
                files.remove(earlier)
                folder.rename(earlier)
        files.remove(earlier)


def _require_replaceable(folder: Path, ours: set[str]) -> None:
    problem = f"{folder} already exists, and holds more than a dstts export. Choose a new or empty folder."
    if not folder.is_dir() or (present := {path.name for path in folder.iterdir()}) - ours:
        raise UserError(problem)
    if present and (CONFIG not in present or files.read_json(folder / CONFIG).get("format") != FORMAT):
        raise UserError(problem)
