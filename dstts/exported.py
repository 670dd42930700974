"""The export format: a movable folder with fp32 weights, `config.json`, and a family's own files."""

from collections.abc import Callable, Mapping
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


def is_run(folder: Path) -> bool:
    """Or one of a run's checkpoints. People give both where an export is wanted."""
    return (folder / "config.yaml").is_file() or (folder / "checkpoint.json").is_file()


@dataclass(frozen=True)
class Export:
    folder: Path
    config: dict[str, Any]

    @classmethod
    def open(cls, folder: Path) -> "Export":
        if not (folder / CONFIG).is_file():
            remedy = "Make one with `dstts export RUN --out DIR`." if is_run(folder) else f"It has no {CONFIG}."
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

    def as_folder(self) -> "Folder":
        config = {"format": FORMAT, "format_version": FORMAT_VERSION} | self.config
        return Folder(config, {**self.files, WEIGHTS: lambda path: write_tensors(path, self.weights)})


@dataclass(frozen=True)
class Folder:
    """An export in any format, ready to be written."""

    config: dict[str, Any]  # with a `format` of ours, by which a later export knows that it may replace this one
    contents: Mapping[str, bytes | Callable[[Path], None]]

    def write(self, folder: Path) -> None:
        """An earlier export in this place is replaced, once the new one is whole. Nothing else is."""
        contents = {**self.contents, CONFIG: files.to_json(self.config)}
        if folder.exists() and not self._may_replace(folder, set(contents)):
            raise UserError(
                f"{folder} already exists, and holds more than a dstts export. Choose a new or empty folder."
            )
        earlier = folder.with_name(f".{folder.name}.replaced")
        with files.drafting(folder) as draft:
            draft.mkdir()
            for name, content in contents.items():
                (draft / name).parent.mkdir(exist_ok=True)
                if isinstance(content, bytes):
                    (draft / name).write_bytes(content)
                else:
                    content(draft / name)
            if folder.exists():
                files.remove(earlier)
                folder.rename(earlier)
        files.remove(earlier)

    def _may_replace(self, folder: Path, ours: set[str]) -> bool:
        ours |= {str(Path(name).parent) for name in ours}
        if not folder.is_dir() or any(str(path.relative_to(folder)) not in ours for path in folder.rglob("*")):
            return False
        present = {path.name for path in folder.iterdir()}
        return not present or (
            CONFIG in present and files.read_json(folder / CONFIG).get("format") == self.config["format"]
        )
