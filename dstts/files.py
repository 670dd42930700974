"""Reading files as people save them, writing files that a crash cannot leave half done, and locking."""

import io
import json
import os
import re
import shutil
import uuid
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import xxhash

from dstts.charsets import open_text
from dstts.errors import UserError

PARTIAL = ".partial"
LARGEST_TEXT = 100_000_000  # bytes, of a file that is read whole


class Locked(UserError):
    """Another process holds the lock."""


def read_text(path: Path) -> str:
    """Read a text file or a pipe in whichever encoding it has. Every kind of line end becomes a newline."""
    with reading(path), path.open("rb") as file:
        content = file.read(LARGEST_TEXT + 1)
    if len(content) > LARGEST_TEXT:
        raise UserError(f"{path} has more than {LARGEST_TEXT // 10**6} MB, which is the limit for a text file.")
    text, guess = open_text(io.BytesIO(content), path)
    if guess:
        warnings.warn(guess, stacklevel=2)
    return text.read()


def read_lines(path: Path) -> list[str]:
    """Return the lines that are not blank."""
    lines = [line.strip() for line in read_text(path).split("\n") if line.strip()]
    if not lines:
        raise UserError(f"{path} has no text.")
    return lines


@contextmanager
def reading(path: Path | str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror or error}.") from error


def read_json(path: Path) -> dict[str, Any]:
    return parse_json(read_text(path), path)


def parse_json(text: str, path: Path) -> dict[str, Any]:
    try:
        content = json.loads(text)
    except json.JSONDecodeError as error:
        raise UserError(f"{path}, line {error.lineno}: this is not valid JSON ({error.msg}).") from error
    except RecursionError as error:
        raise UserError(f"{path} is nested too deeply to be read as JSON.") from error
    if not isinstance(content, dict):
        raise UserError(f"{path} must hold a JSON object.")
    return content


def read_versioned(path: Path, kind: str, newest: int) -> dict[str, Any]:
    """The JSON file that heads one of our formats."""
    content = read_json(path)
    version = content.get("format_version")
    if content.get("format") != kind or not isinstance(version, int):
        raise UserError(f"{path} is not a {kind} file.")
    if version > newest:
        raise UserError(f"{path} has format version {version}, and this dstts reads up to {newest}. Upgrade dstts.")
    return content


def to_json(content: object) -> bytes:
    return (json.dumps(content, indent=2, ensure_ascii=False) + "\n").encode()


def checksum(path: Path) -> str:
    digest = xxhash.xxh3_128()
    with path.open("rb") as file:
        while block := file.read(1 << 22):
            digest.update(block)
    return digest.hexdigest()


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def publish(draft: Path, target: Path) -> None:
    """Bring a finished file or folder to the disk, and only then give it its name."""
    for path in [*draft.rglob("*"), draft]:
        sync(path)
    draft.replace(target)
    sync(target.parent)


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn a full disk or a missing permission into a message."""
    try:
        yield
    except OSError as error:
        raise UserError(
            f"cannot write to {path}: {error.strerror or error}. Choose another place, or check permissions and space."
        ) from error


def require_place(path: Path) -> None:
    """Check that a file can be written at this path."""
    with writing(path):
        folder = next(parent for parent in path.absolute().parents if parent.exists())
        if path.is_dir() or not folder.is_dir() or not os.access(folder, os.W_OK):
            raise UserError(f"cannot write to {path}. Choose another place, or check permissions.")


@contextmanager
def locked(path: Path, refusal: str, patience: float = 0) -> Iterator[None]:
    """Hold a lock that ends with the process. `refusal` is the error if another keeps it for `patience` seconds."""
    import filelock  # It takes longer to import than all else here.

    # Whoever may reach the file may try the lock, which takes the right to write it. A soft lock outlives a kill.
    lock = filelock.FileLock(path, mode=0o666, fallback_to_soft=False, preserve_lock_file=True)
    try:
        lock.acquire(timeout=patience)
    except filelock.Timeout as error:
        raise Locked(refusal) from error
    except OSError as error:
        locks = "This needs a file system with locks; on Lustre that is the mount option `flock`."
        remedy = "Choose another place, or check permissions and space." if error.filename else locks
        raise UserError(f"cannot lock {path}: {error.strerror}. {remedy}") from error
    try:
        yield
    finally:
        lock.release()


@contextmanager
def drafting(target: Path) -> Iterator[Path]:
    """A path to write a file or folder to. It becomes `target` if the block succeeds, and is removed otherwise."""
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
    """A new folder, for what is then moved to its place on the same file system."""
    folder = parent / f".draft.{uuid.uuid4().hex[:8]}{PARTIAL}"
    folder.mkdir(parents=True)
    try:
        yield folder
    finally:
        remove(folder)


def drafts_in(folder: Path) -> list[Path]:
    """Of `drafting`, of `scratch`, and of checkpoints."""
    ours = re.compile(rf"\.(.+\.[0-9a-f]{{8}}|step-\d+){re.escape(PARTIAL)}")
    return [path for path in folder.iterdir() if ours.fullmatch(path.name)]


def write_bytes(path: Path, content: bytes) -> None:
    with drafting(path) as draft:
        draft.write_bytes(content)


def link_or_copy(source: Path, target: Path) -> None:
    try:
        os.link(source, target)
    except OSError:  # Object-store mounts and FAT have no hard links. A copy differs only in the space it takes.
        shutil.copyfile(source, target)
