"""Following a project whose folder has been moved or renamed since its run was saved."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Relocation:
    """The folder that has moved: what is left of the run's old and new paths without their common end."""

    old: Path
    new: Path

    @classmethod
    def of_run(cls, old: Path, new: Path) -> "Relocation":
        while old != new and old.name and old.name == new.name:
            old, new = old.parent, new.parent
        return cls(old, new)

    def apply(self, value: Any) -> Any:
        """To every path in a tree."""
        if isinstance(value, dict):
            return {key: self.apply(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(self.apply, value))
        if isinstance(value, str) and Path(value).is_relative_to(self.old):
            return str(self.new / Path(value).relative_to(self.old))
        return value

    def mend(self, value: Any) -> Any:
        """Only the paths that lead nowhere now, and to something once they are moved."""
        if isinstance(value, dict):
            return {key: self.mend(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(self.mend, value))
        moved = self.apply(value)
        return moved if moved != value and os.path.exists(moved) and not os.path.exists(value) else value  # noqa: PTH110
