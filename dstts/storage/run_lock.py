"""Who is using a run's folder, and asking them to stop."""

import fcntl
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from dstts import files
from dstts.errors import UserError

STOP_FILE = ".stop"
LOCK_FILE = ".lock"


@contextmanager
def owning(run_dir: Path) -> Iterator[None]:
    """Keep other runs out, and clear away what a killed one left. The lock ends with the process."""
    with files.writing(run_dir):
        lock = (run_dir / LOCK_FILE).open("w")
    with lock:
        # `dstts stop` holds it for an instant when it looks, and a job that was just killed for a little longer.
        deadline = time.monotonic() + 1
        while not _take(lock, fcntl.LOCK_EX):
            if time.monotonic() > deadline:
                raise UserError(
                    f"another run is using {run_dir}. End it with `dstts stop {run_dir}`, or choose another run_dir."
                )
            time.sleep(0.1)
        for leftover in [*files.drafts_in(run_dir), run_dir / STOP_FILE]:
            files.remove(leftover)
        yield


def in_use(run_dir: Path) -> bool:
    try:
        lock = (run_dir / LOCK_FILE).open()
    except OSError as error:
        raise UserError(f"{run_dir} is not a run's folder: {error.strerror}. Give the config's run_dir.") from error
    with lock:
        return not _take(lock, fcntl.LOCK_SH)


def request_stop(run_dir: Path) -> None:
    with files.writing(run_dir):
        (run_dir / STOP_FILE).touch()


def wait_for_end(run_dir: Path) -> None:
    # A run that has been started again since then has removed the request.
    while in_use(run_dir) and (run_dir / STOP_FILE).exists():
        time.sleep(0.2)
    files.remove(run_dir / STOP_FILE)


def _take(lock: IO[str], kind: int) -> bool:
    try:
        fcntl.flock(lock, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError as error:
        raise UserError(
            f"cannot lock {lock.name}: {error.strerror}. A run needs a file system with locks; on Lustre that is the "
            "mount option `flock`."
        ) from error
    return True
