"""Take file locks that the operating system releases when their process ends."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from dstts.errors import UserError


class Locked(UserError):
    """Signal that another process holds a file lock."""


@contextmanager
def locked(path: Path, refusal: str, patience: float = 0) -> Iterator[None]:
    """Hold a file lock, or raise `Locked` with the message `refusal` after waiting `patience` seconds for it."""
    import filelock  # It takes longer to import than the rest of this package.

    # Trying the lock needs write access, so every user gets that. A soft lock would outlive a killed process.
    lock = filelock.FileLock(path, mode=0o666, fallback_to_soft=False, preserve_lock_file=True)
    try:
        acquired = lock.acquire(timeout=patience)
    except filelock.Timeout as error:
        raise Locked(refusal) from error
    except OSError as error:
        locks = "This needs a file system with locks; on Lustre that is the mount option `flock`."
        remedy = "Choose another place, or check permissions and space." if error.filename else locks
        raise UserError(f"cannot lock {path}: {error.strerror}. {remedy}") from error
    with acquired:
        yield
