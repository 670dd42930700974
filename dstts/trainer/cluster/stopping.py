"""Detect requests to stop training, which come from a signal, from `dstts stop`, or from the launcher's death."""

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
# The cause of a stop is a signal's number or one of these codes. The ranks agree on the highest.
COMMAND = 100
ORPHANED = 101
REQUEUE_FILE = "DSTTS_REQUEUE_FILE"  # A job script names its requeue file in this variable.
_POLL_SECONDS = 0.2
_PROGRAMS = {
    "deepspeed",
    "ds",
    "torchrun",
    "accelerate",
    "dstts",
    "torch.distributed.run",
    CLUSTER_LAUNCHER,
    NODE_LAUNCHER,
}
_INIT_PID = 1


class Stopped(Exception):
    """End a run on all ranks at once, after a request to stop, with a message and an exit status for its cause."""

    def __init__(self, cause: int, outcome: str) -> None:
        why = {COMMAND: "by `dstts stop`", ORPHANED: "because its launcher has ended"}.get(cause)
        super().__init__(f"stopped {why or f'by {signal.Signals(cause).name}'}. {outcome} The same command resumes.")
        self.status = {COMMAND: 0, ORPHANED: 128 + signal.SIGHUP}.get(cause, 128 + cause)


def set_requeue(wanted: bool) -> None:
    """Tell the Slurm job script, through a file, whether it should requeue the job.

    An exit status cannot do that: when one rank exits, srun kills the others and returns their status.
    """
    if path := os.environ.get(REQUEUE_FILE):
        # All ranks append, so none empties what another has written. Only the script's own node must see the file.
        with suppress(OSError), Path(path).open("a" if wanted else "w") as file:
            file.write("requeue\n" if wanted else "")


class StopRequests:
    """Watch for stop signals, the stop file and a dead launcher in a background thread, and record the cause.

    A thread is needed because Python runs no signal handler while the main thread waits for other ranks.
    """

    def __init__(self) -> None:
        self.cause = 0
        self.urgent = False  # This is set when Ctrl-C is pressed a second time.
        self.file: Path | None = None
        self._launchers_above = _LauncherChain()
        self._first_interrupt: float | None = None
        self._signal_pipe, write_end = os.pipe()
        os.set_blocking(write_end, False)
        signal.set_wakeup_fd(write_end)
        for number in SIGNALS:
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup ignores SIGHUP.
                signal.signal(number, lambda number, _: self._request(number))
        threading.Thread(target=self._poll, name="stop requests", daemon=True).start()
        signal.pthread_sigmask(signal.SIG_UNBLOCK, SIGNALS)  # `dstts train` holds them back until now.

    def _request(self, cause: int) -> None:
        if cause == signal.SIGUSR1 and not self.cause:  # Do this first, since the watchdog may exit at once.
            set_requeue(True)
        self.cause = self.cause or cause

    def _poll(self) -> None:
        while True:
            ready, _, _ = select.select([self._signal_pipe], [], [], _POLL_SECONDS)
            for number in os.read(self._signal_pipe, 64) if ready else b"":
                if number in SIGNALS:
                    self._request(number)
                if number == signal.SIGINT:
                    # One key press can arrive twice: from the terminal, and from a launcher that passes it on.
                    self._first_interrupt = self._first_interrupt or time.monotonic()
                    self.urgent = time.monotonic() - self._first_interrupt > 1
            if self._launchers_above.broken():
                self._request(ORPHANED)
            if self.file and os.path.exists(self.file):  # noqa: PTH110 (Path.exists raises when the disk fails)
                self._request(COMMAND)


class _LauncherChain:
    """Track the launcher processes above this rank, since some of them die of a signal without telling their ranks."""

    def __init__(self) -> None:
        # Skip any wrapper scripts between this rank and its launcher.
        above = list(dropwhile(lambda process: not _is_launcher(process), psutil.Process().parents()))
        self._launchers = list(takewhile(_is_launcher, above))
        if not self._launchers:
            self._orphaned = os.getppid() == _INIT_PID and "CROSS_RANK" in os.environ
            return
        top = _command(self._launchers[-1])
        rest = above[len(self._launchers) :]
        self._orphaned = has_parent_launcher(top) and [process.pid for process in rest] == [_INIT_PID]
        if NODE_LAUNCHER in top:  # Under pdsh, the ssh session stands for the launcher on the first node.
            self._launchers += [process for process in rest[:2] if "@notty" in " ".join(_command(process))]

    def broken(self) -> bool:
        """Return whether any launcher process above this rank has ended."""
        return self._orphaned or not all(map(_alive, self._launchers))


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
