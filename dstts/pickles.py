"""Other tools' `torch.save` files. Reading one runs none of its code."""

import pickle
import zipfile
from pathlib import Path
from typing import Any

import torch

from dstts.errors import UserError, first_line


class Inert:
    """Stands in for every class and function that the file names, and only keeps their attributes."""

    def __init__(self, *arguments: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        if isinstance(state, dict):
            self.__dict__.update(state)


def _stand_in(name: str) -> Any:
    # A pickled optimizer has a defaultdict, and torch sets items only in plain dictionaries.
    return (lambda *factory: {}) if name == "collections.defaultdict" else type("Inert", (Inert,), {})


def read_pickle(path: Path) -> Any:
    """Tensors are mapped, not read, so a look at a large file is quick."""
    try:
        modern = zipfile.is_zipfile(path)
        foreign = torch.serialization.get_unsafe_globals_in_checkpoint(path) if modern else []
        with torch.serialization.safe_globals([(_stand_in(name), name) for name in foreign]):
            return torch.load(path, map_location="cpu", weights_only=True, mmap=modern)
    except (OSError, RuntimeError, ValueError, EOFError, IndexError, KeyError, pickle.UnpicklingError) as error:
        cause = (
            "it holds more than tensors and settings"
            if isinstance(error, pickle.UnpicklingError)
            else first_line(error)
        )
        raise UserError(
            f"cannot read {path} as weights ({cause}). It may be cut short, or a Git LFS pointer: download it again."
        ) from error


def write_pickle(value: Any, path: Path) -> None:
    with path.open("wb") as file:  # Through Python, a full disk is an OSError.
        torch.save(value, file)
