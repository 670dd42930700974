"""Reading files as people save them, writing files that a crash cannot leave half done, and locking."""

import codecs
import io
import json
import math
import os
import re
import shutil
import uuid
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import filterfalse
from pathlib import Path
from typing import Any, BinaryIO

import charset_normalizer
import xxhash

from dstts.errors import UserError

PARTIAL = ".partial"
WESTERN = "Windows-1252"
_BLOCK = 1 << 20
_UNMARKED = ["utf_16_le", "utf_16_be", "utf_32_le", "utf_32_be"]
_MOST_CHAOS = 1.2  # The library's own limit, 0.2, refuses a short line with many accents.

codecs.register_error("dstts.zero", lambda error: ("\0", error.end))


class Locked(UserError):
    """Another process holds the lock."""


def read_text(path: Path) -> str:
    """UTF-8, -16 or -32, or with a warning Windows-1252. Every kind of line end becomes a newline."""
    with reading(path):
        raw = io.BytesIO(path.read_bytes())  # A pipe can be read only once.
    text, guess = open_text(raw, path)
    if guess:
        warnings.warn(guess, stacklevel=2)
    return text.read()


def read_lines(path: Path) -> list[str]:
    """Those that have text."""
    lines = [line.strip() for line in read_text(path).split("\n") if line.strip()]
    if not lines:
        raise UserError(f"{path} has no text.")
    return lines


def open_text(
    raw: BinaryIO, path: Path, encoding: str | None = None, code_page: str = WESTERN, remedy: str = "save it as UTF-8"
) -> tuple[io.TextIOWrapper, str]:
    """The file as text, all of which is known to decode, and a warning if its encoding is a guess."""
    certain = True
    if not encoding:
        encoding, certain = _encoding_of(_sample(raw), code_page)
    if not encoding:
        raise UserError(f"{path} is not UTF-8 text, and its encoding cannot be told. Please {remedy}.")
    text = io.TextIOWrapper(raw, encoding, errors="dstts.zero")
    bad_line = _first_bad_line(text)
    if bad_line:
        name = encoding.removesuffix("-sig").upper()
        raise UserError(f"{path}, line {bad_line}: this is not {name} text. Please {remedy}.")
    shown = "" if certain else _unusual_lines(text, path, remedy)
    text.seek(0)
    return text, f"{path} is not UTF-8, and is read as {encoding}. If {shown}, {remedy}." if shown else ""


def _encoding_of(sample: bytes, code_page: str) -> tuple[str | None, bool]:
    """The encoding, and whether it is certain.

    Left to itself, the library takes some valid UTF-8, such as phonemes or a short line, for UTF-16 or a code page.
    So it gets few candidates, and UTF-8 counts however odd it looks.
    """
    many_zeros = 25 * sample.count(0) > len(sample)
    candidates = ["utf_16", "utf_32", *(_UNMARKED if many_zeros else ["utf_8", code_page])]
    matches = charset_normalizer.from_bytes(
        sample, cp_isolation=candidates, threshold=math.inf, preemptive_behaviour=False
    )
    for match in matches:
        if match.encoding == "utf_8" or match.bom:
            return "utf-8-sig" if match.encoding == "utf_8" else codecs.lookup(match.encoding).name, True
    best = matches.best()
    if best is None or best.chaos > _MOST_CHAOS:
        return None, False
    return codecs.lookup(best.encoding).name if best.encoding in _UNMARKED else code_page, False


def _sample(raw: BinaryIO) -> bytes:
    """The first line that is not ASCII, and a little before it. A whole list would take thrice its size in memory."""
    line = next(filterfalse(bytes.isascii, iter(partial(raw.readline, _BLOCK), b"")), b"")
    end = raw.tell()
    # It begins and ends between two characters, whatever the encoding.
    start = raw.seek(max(0, end - len(line) - 256) // 4 * 4)
    sample = bytearray(raw.read(4 * math.ceil((end - start) / 4)))
    while not sample[-2:].isascii() and (more := raw.read(4)):
        sample += more
    return bytes(sample)


def _first_bad_line(text: io.TextIOWrapper) -> int | None:
    """The first with a zero, which also stands for the bytes that do not decode."""
    text.seek(0)
    line = 1
    try:
        while block := text.read(_BLOCK):
            good, zero, _ = block.partition("\0")
            line += good.count("\n")
            if zero:
                return line
    except UnicodeError:  # `utf-16` insists on a byte-order mark.
        return line
    return None


def _unusual_lines(text: io.TextIOWrapper, path: Path, remedy: str) -> str:
    """The first and the last that are not ASCII, for a person to check."""
    text.seek(0)
    shown: list[str] = []
    for number, line in enumerate(text, start=1):
        if not line.isascii():
            if text.encoding == WESTERN and "\ufffd" not in line.encode(WESTERN).decode(errors="replace"):
                raise UserError(f"{path}: line {number} is UTF-8 text, and an earlier one is not. Please {remedy}.")
            shown[1:] = [f"line {number} should not read '{line.strip()[:120]}'"]
    return ", or ".join(shown)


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
