"""Turn the operating system's file errors into messages that name the file and the cause."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from dstts.errors import UserError


@contextmanager
def reading(path: Path | str) -> Iterator[None]:
    """Turn an `OSError` inside the `with` block into a `UserError` that says why `path` cannot be read."""
    try:
        yield
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror or error}.") from error


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn an `OSError` inside the `with` block, such as a full disk, into a `UserError` about writing to `path`."""
    try:
        yield
    except OSError as error:
        raise UserError(
            f"cannot write to {path}: {error.strerror or error}. Choose another place, or check permissions and space."
        ) from error


def require_writable_path(path: Path) -> None:
    """Raise a `UserError` unless a file can be written at `path`."""
    with writing(path):
        folder = next(parent for parent in path.absolute().parents if parent.exists())
        if path.is_dir() or not folder.is_dir() or not os.access(folder, os.W_OK):
            raise UserError(f"cannot write to {path}. Choose another place, or check permissions.")
