"""Lock a run's folder while a process uses it, and ask that process to stop."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from dstts import files
from dstts.errors import UserError

STOP_FILE = ".stop"
LOCK_FILE = ".lock"
_TUNE_LOCK_FILE = ".tune.lock"


@contextmanager
def owning(run_dir: Path) -> Iterator[None]:
    """Lock a run's folder against other runs, and delete the temporary files that a killed run left behind.

    The lock is released when the process ends.
    """
    refusal = f"another run is using {run_dir}. End it with `dstts stop {run_dir}`, or choose another run_dir."
    # Wait briefly, because `dstts stop` holds the lock for an instant, and so may a job that was just killed.
    with files.locked(run_dir / LOCK_FILE, refusal, patience=1):
        for leftover in files.drafts_in(run_dir):
            files.remove(leftover)
        if not _is_held(run_dir / _TUNE_LOCK_FILE):  # Under `dstts tune`, a stop request may precede the ranks.
            files.remove(run_dir / STOP_FILE)
        yield


@contextmanager
def tuning(run_dir: Path) -> Iterator[None]:
    """Mark a run's folder as in use for the whole of `dstts tune`, whose stages lock it one after another."""
    refusal = f"another `dstts tune` is using {run_dir}. Choose another --out."
    with files.locked(run_dir / _TUNE_LOCK_FILE, refusal, patience=1):
        with owning(run_dir):
            files.remove(run_dir / STOP_FILE)
        yield


def in_use(run_dir: Path) -> bool:
    """Tell whether a training run or `dstts tune` currently holds the lock on a run's folder."""
    try:
        (run_dir / LOCK_FILE).stat()
    except OSError as error:
        raise UserError(f"{run_dir} is not a run's folder: {error.strerror}. Give the config's run_dir.") from error
    return _is_held(run_dir / LOCK_FILE) or _is_held(run_dir / _TUNE_LOCK_FILE)


def _is_held(lock: Path) -> bool:
    if not lock.exists():
        return False
    try:
        with files.locked(lock, "", patience=0.1):  # Another `dstts stop` may be probing the lock too.
            return False
    except files.Locked:
        return True


def request_stop(run_dir: Path) -> None:
    with files.writing(run_dir):
        (run_dir / STOP_FILE).touch()


def wait_for_end(run_dir: Path) -> None:
    """Block until the run that was asked to stop has ended, and then remove the stop request."""
    # If the run was restarted in the meantime, it has removed the request.
    while in_use(run_dir) and (run_dir / STOP_FILE).exists():
        time.sleep(0.2)
    files.remove(run_dir / STOP_FILE)
