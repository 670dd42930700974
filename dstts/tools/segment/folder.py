"""The folder of a dataset in the making. It gets its list last, and loses nothing that it held."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from dstts import files
from dstts.errors import UserError

CLIPS, LEFT_OUT, LIST = OUTPUTS = "wavs", "left_out.txt", "metadata.csv"
_DRAFT, _LOCK = f".segment{files.PARTIAL}", ".lock"


def require_unused(out: Path) -> None:
    for name in reversed(OUTPUTS):
        if os.path.lexists(out / name):
            raise UserError(f"{out / name} exists, and is never overwritten. Choose another --out, or move it away.")


@contextmanager
def drafting_dataset(out: Path) -> Iterator[Path]:
    """A folder to write the OUTPUTS to. It lies inside `out`, which may be a mount point and so cannot be replaced."""
    draft, is_new = out / _DRAFT, not os.path.lexists(out)
    with files.writing(out):
        draft.mkdir(parents=True, exist_ok=True)
        with (draft / _LOCK).open("w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError as error:
                raise UserError(f"another `dstts segment` is writing to {out}. Choose another --out.") from error
            try:
                _clear(draft)  # of what a killed command left
                (draft / CLIPS).mkdir()
                yield draft
                require_unused(out)
                _publish(draft, out)
            finally:
                _clear(draft)
                files.remove(draft / _LOCK)
                lock.close()  # NFS keeps a folder while a deleted file in it is open.
                draft.rmdir()
                if is_new and not any(out.iterdir()):
                    out.rmdir()


def _clear(draft: Path) -> None:
    for path in draft.iterdir():
        if path.name != _LOCK:
            files.remove(path)


def _publish(draft: Path, out: Path) -> None:
    # All is on the disk before the first rename, so that the renames follow each other at once.
    for path in draft.rglob("*"):
        files.sync(path)
    for name in OUTPUTS:
        if (draft / name).exists():
            (draft / name).rename(out / name)
    files.sync(out)
