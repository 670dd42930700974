"""Update a config's paths after its project folder has been moved or renamed."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

TUNED = ".recordings.json"  # This file marks the output folder of `dstts tune`.
TUNED_DATASET = "dataset"


@dataclass(frozen=True)
class Relocation:
    """Rewrite the paths under a folder that has moved from `old` to `new`."""

    old: Path
    new: Path

    @classmethod
    def of_run(cls, old: Path, new: Path) -> "Relocation":
        """Infer which folder has moved, by removing the common ending of a run's old and new paths."""
        while old != new and old.name and old.name == new.name:
            old = old.parent
            new = new.parent
        return cls(old, new)

    def apply(self, tree: Any) -> Any:
        """Return a copy of a config tree in which every path under the old folder points to the new one."""
        return _map_strings(self._move, tree)

    def mend(self, tree: Any) -> Any:
        """Return a copy of a config tree in which broken paths are moved to the new folder, if they exist there."""
        return _map_strings(self._move_if_broken, tree)

    def _move(self, path: str) -> str:
        return str(self.new / Path(path).relative_to(self.old)) if Path(path).is_relative_to(self.old) else path

    def _move_if_broken(self, path: str) -> str:
        moved = self._move(path)
        return moved if moved != path and os.path.exists(moved) and not os.path.exists(path) else path  # noqa: PTH110


def is_tuned_dataset(folder: Path) -> bool:
    """Tell whether a folder is the dataset of `dstts tune`, which also keeps the audio of excluded clips."""
    real = Path(os.path.realpath(folder))
    return real.name == TUNED_DATASET and os.path.exists(real.parent / TUNED)  # noqa: PTH110


def anchor_in_tuned_folder(tree: dict[str, Any], config: Path) -> None:
    """Point the paths of a config in a `dstts tune` folder at that folder, even after it was moved or copied.

    Such a config has either `run_dir: .` and `dataset/...`, or absolute paths into the folder where it was written. The
    tree is changed in place.
    """
    folder = config.parent.absolute()
    if not (folder / TUNED).exists():
        return
    written = tree.get("run_dir")
    data = tree.get("data")
    if not isinstance(written, str) or not isinstance(data, dict):  # Validation will report these mistakes.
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
