"""Following a project whose folder has been moved or renamed since its run was saved."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

TUNED = ".recordings.json"  # marks the folder of a `dstts tune`
TUNED_DATASET = "dataset"


@dataclass(frozen=True)
class Relocation:
    """The folder that has moved: what is left of the run's old and new paths without their common end."""

    old: Path
    new: Path

    @classmethod
    def of_run(cls, old: Path, new: Path) -> "Relocation":
        while old != new and old.name and old.name == new.name:
            old = old.parent
            new = new.parent
        return cls(old, new)

    def apply(self, tree: Any) -> Any:
        """To every path in it."""
        return _map_strings(self._moved, tree)

    def mend(self, tree: Any) -> Any:
        """Only the paths that lead nowhere now, and to something once they are moved."""
        return _map_strings(self._mended, tree)

    def _moved(self, path: str) -> str:
        return str(self.new / Path(path).relative_to(self.old)) if Path(path).is_relative_to(self.old) else path

    def _mended(self, path: str) -> str:
        moved = self._moved(path)
        return moved if moved != path and os.path.exists(moved) and not os.path.exists(path) else path  # noqa: PTH110


def is_tuned_dataset(folder: Path) -> bool:
    """Tell whether this is the dataset of a `dstts tune`, which also keeps the audio of the clips that are left out."""
    real = Path(os.path.realpath(folder))
    return real.name == TUNED_DATASET and os.path.exists(real.parent / TUNED)  # noqa: PTH110


def anchor_in_tuned_folder(tree: dict[str, Any], config: Path) -> None:
    """Make a config inside the folder of a `dstts tune` mean that folder, even after a move or a copy.

    Such a config says `run_dir: .` and `dataset/...`, or has the absolute paths of the place where it was written.
    """
    folder = config.parent.absolute()
    if not (folder / TUNED).exists():
        return
    written = tree.get("run_dir")
    data = tree.get("data")
    if not isinstance(written, str) or not isinstance(data, dict):  # Validation reports these.
        return
    former = Path(written)
    dataset = folder / TUNED_DATASET
    trains_on_own_dataset = Relocation(former / TUNED_DATASET, dataset).apply(data) != data
    if former.is_absolute() and trains_on_own_dataset:
        data = Relocation(former, folder).apply(data)
    if former == Path() or trains_on_own_dataset:
        tree["run_dir"] = str(folder)
    anchored = Relocation(Path(TUNED_DATASET), dataset)
    tree["data"] = data | {key: anchored.apply(data[key]) for key in ("train", "eval") if key in data}


def _map_strings(change: Callable[[str], str], tree: Any) -> Any:
    if isinstance(tree, dict):
        return {key: _map_strings(change, item) for key, item in tree.items()}
    if isinstance(tree, list):
        return [_map_strings(change, item) for item in tree]
    return change(tree) if isinstance(tree, str) else tree
