"""Write files and folders atomically, so that a crash never leaves a half-written one under its final name."""

import os
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from dstts.files.access import writing

PARTIAL = ".partial"  # The name of every unfinished file or folder ends in this suffix.


def sync(path: Path) -> None:
    """Flush a file or folder to disk with `fsync`."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def publish(draft: Path, target: Path) -> None:
    """Flush the finished file or folder `draft` to disk, and then rename it to `target`."""
    for path in [*draft.rglob("*"), draft]:
        sync(path)
    draft.replace(target)
    sync(target.parent)


def remove(path: Path) -> None:
    """Delete a file, or a folder with its contents, if it exists."""
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


@contextmanager
def drafting(target: Path) -> Iterator[Path]:
    """Yield a temporary path, which is renamed to `target` if the `with` block succeeds and is deleted otherwise."""
    draft = target.with_name(f".{target.name}.{uuid.uuid4().hex[:8]}{PARTIAL}")
    with writing(target):
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield draft
            publish(draft, target)
        finally:
            remove(draft)


@contextmanager
def scratch(parent: Path) -> Iterator[Path]:
    """Yield a temporary folder inside `parent`, from which files can be moved without crossing file systems."""
    folder = parent / f".draft.{uuid.uuid4().hex[:8]}{PARTIAL}"
    folder.mkdir(parents=True)
    try:
        yield folder
    finally:
        remove(folder)


def drafts_in(folder: Path) -> list[Path]:
    """Return the temporary files and folders that unfinished writes, including checkpoint saves, left in `folder`."""
    draft_name = re.compile(rf"\.(.+\.[0-9a-f]{{8}}|step-\d+){re.escape(PARTIAL)}")
    return [path for path in folder.iterdir() if draft_name.fullmatch(path.name)]


def write_bytes(path: Path, content: bytes) -> None:
    """Write a file atomically, and create its folder if necessary."""
    with drafting(path) as draft:
        draft.write_bytes(content)


def link_or_copy(source: Path, target: Path) -> None:
    """Hard-link `source` to `target`, or copy the file where the file system has no hard links."""
    try:
        os.link(source, target)
    except OSError:  # Object-store mounts and FAT have no hard links. A copy differs only in the space it takes.
        shutil.copyfile(source, target)
