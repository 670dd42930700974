"""Requests to stop: a signal, `dstts stop`, or the death of the launcher."""

import os
import select
import signal
import threading
import time
from contextlib import suppress
from itertools import dropwhile, takewhile
from pathlib import Path, PurePath

import psutil

from dstts.trainer.internals import CLUSTER_LAUNCHER, NODE_LAUNCHER, has_parent_launcher

# Slurm warns with the signal that the job script names, by custom SIGUSR1.
SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)
# A cause is a signal's number, or one of these. The ranks settle on the highest.
COMMAND = 100
ORPHANED = 101
REQUEUE_FILE = "DSTTS_REQUEUE_FILE"  # the variable in which a job script names it
_LOOK_SECONDS = 0.2
_PROGRAMS = {"deepspeed", "ds", "torchrun", "accelerate", "dstts", "torch.distributed.run"}
_PROGRAMS |= {CLUSTER_LAUNCHER, NODE_LAUNCHER}
_INIT = 1


class Stopped(Exception):
    """Raised on all ranks together, once their work is saved."""

    def __init__(self, cause: int, outcome: str) -> None:
        why = {COMMAND: "by `dstts stop`", ORPHANED: "because its launcher has ended"}.get(cause)
        super().__init__(f"stopped {why or f'by {signal.Signals(cause).name}'}. {outcome} The same command resumes.")
        self.status = {COMMAND: 0, ORPHANED: 128 + signal.SIGHUP}.get(cause, 128 + cause)


def set_requeue(wanted: bool) -> None:
    """Tell the job script. A status cannot: when one rank exits, srun kills the rest, and returns theirs."""
    if path := os.environ.get(REQUEUE_FILE):
        # All ranks append, so none empties what another has written. Only the script's own node must see the file.
        with suppress(OSError), Path(path).open("a" if wanted else "w") as file:
            file.write("requeue\n" if wanted else "")


class StopRequests:
    """A thread looks out for them, since Python runs no signal handler while the main thread waits for other ranks."""

    def __init__(self) -> None:
        self.cause = 0
        self.urgent = False  # Ctrl-C was pressed again
        self.file: Path | None = None
        self._lineage = Lineage()
        self._first_interrupt: float | None = None
        self._numbers, write_end = os.pipe()
        os.set_blocking(write_end, False)
        signal.set_wakeup_fd(write_end)
        for number in SIGNALS:
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                signal.signal(number, lambda number, _: self._request(number))
        threading.Thread(target=self._look_out, name="stop requests", daemon=True).start()
        signal.pthread_sigmask(signal.SIG_UNBLOCK, SIGNALS)  # `dstts train` holds them back until now.

    def _request(self, cause: int) -> None:
        if cause == signal.SIGUSR1 and not self.cause:  # First, since the watchdog may end the process at once.
            set_requeue(True)
        self.cause = self.cause or cause

    def _look_out(self) -> None:
        while True:
            ready, _, _ = select.select([self._numbers], [], [], _LOOK_SECONDS)
            for number in os.read(self._numbers, 64) if ready else b"":
                if number in SIGNALS:
                    self._request(number)
                if number == signal.SIGINT:
                    # One key press can arrive twice: from the terminal, and from a launcher that passes it on.
                    self._first_interrupt = self._first_interrupt or time.monotonic()
                    self.urgent = time.monotonic() - self._first_interrupt > 1
            if self._lineage.broken():
                self._request(ORPHANED)
            if self.file and os.path.exists(self.file):  # noqa: PTH110 (Path.exists raises when the disk fails)
                self._request(COMMAND)


class Lineage:
    """The launchers above this rank. Several of them die of a signal without telling their ranks."""

    def __init__(self) -> None:
        ancestors = psutil.Process().parents()
        above = list(dropwhile(lambda process: not _is_launcher(process), ancestors))  # past wrapper scripts
        self._launchers = list(takewhile(_is_launcher, above))
        if not self._launchers:
            self._adopted = os.getppid() == _INIT and "CROSS_RANK" in os.environ
            return
        top = _command(self._launchers[-1])
        rest = above[len(self._launchers) :]
        self._adopted = has_parent_launcher(top) and [process.pid for process in rest] == [_INIT]
        if NODE_LAUNCHER in top:  # Under pdsh, the ssh session stands for the launcher on the first node.
            self._launchers += [process for process in rest[:2] if "@notty" in " ".join(_command(process))]

    def broken(self) -> bool:
        return self._adopted or not all(map(_alive, self._launchers))


def _is_launcher(process: psutil.Process) -> bool:
    program, *arguments = _command(process) or [""]
    script = next((word for word in arguments if not word.startswith("-")), "")
    return PurePath(program).name.startswith("python") and PurePath(script).name in _PROGRAMS


def _command(process: psutil.Process) -> list[str]:
    with suppress(psutil.Error):  # It has just ended, or it is another user's.
        return process.cmdline()
    return []


def _alive(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False
