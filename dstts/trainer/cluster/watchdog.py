"""End the whole job with a single message when a rank dies, fails or hangs.

Each rank has a thread that reports to the thread on rank 0, which decides how the job ends. If rank 0 is gone, each
rank decides for itself.
"""

import faulthandler
import os
import select
import sys
import threading
import time
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import NamedTuple, NoReturn

from dstts.console import Console
from dstts.errors import short_list
from dstts.trainer.cluster.rendezvous import Link, Rendezvous
from dstts.trainer.cluster.stopping import Stopped, StopRequests
from dstts.trainer.internals import collectives_begun

FAILED = 1
_TICK = 0.25
_PACKAGE = Path(__file__).parents[2]
RESUMING = "The same command resumes from the newest checkpoint."


class Limit(NamedTuple):
    """Hold the number of seconds that a job may go without progress, and the advice to show if it times out."""

    seconds: float
    remedy: str


UNLIMITED = Limit(float("inf"), "")


@dataclass(frozen=True)
class Verdict:
    """Hold the message and the exit status with which the watchdog ends a job."""

    message: str
    status: int = FAILED
    absent: Sequence[int] = ()  # These ranks cannot print the message.


@dataclass(frozen=True)
class _Report:
    collectives: int
    where: str
    received_at: float


class Watchdog:
    """Monitor the other ranks from a background thread, and exit this process if any rank dies, fails or hangs."""

    def __init__(self, rank: int, console: Console) -> None:
        self.stops = StopRequests()
        self._rank = rank
        self._console = console
        self._links: dict[int, Link] = {}
        self._nodes: Sequence[str] = ()
        self._reports: dict[int, _Report] = {}
        self._limit = UNLIMITED
        self._last_progress = time.monotonic()
        self._unsaved_work = self._closed = False
        self._own_verdict: Verdict | None = None
        self._thread = threading.Thread(target=self._watch, name="watchdog", daemon=True)
        self._thread.start()

    def link(self, rendezvous: Rendezvous) -> None:
        self._nodes = rendezvous.nodes
        self._links = rendezvous.links

    def progress(self) -> None:
        """Reset the time-out, because this rank has made progress."""
        self._last_progress = time.monotonic()

    @contextmanager
    def limiting(self, limit: Limit) -> Iterator[None]:
        """Apply a different time-out for making progress inside this block."""
        self.progress()
        outer = self._limit
        self._limit = limit
        try:
            yield
        finally:
            self.progress()
            self._limit = outer

    @contextmanager
    def unsaved_work(self, exists: bool) -> Iterator[None]:
        """Declare whether there is unsaved training progress inside this block.

        If there is, the trainer answers a request to stop by saving first. If not, such a request ends the job at once.
        """
        outer = self._unsaved_work
        self._unsaved_work = exists
        yield
        self._unsaved_work = outer  # An exception skips this, so that its own message is the one shown.

    def fail(self, problem: str, status: int = FAILED) -> NoReturn:
        """End the whole job because of an error that only this rank knows about."""
        self._own_verdict = Verdict(f"error: {problem}", status)
        self._thread.join()
        sys.exit(status)  # The thread ends the process, unless it has been closed.

    def close(self) -> None:
        self._closed = True
        self._thread.join()

    def name(self, *ranks: int) -> str:
        """Describe ranks for a message, adding their nodes if the job has more than one node."""
        many_nodes = len(set(self._nodes)) > 1
        return short_list([f"rank {rank} on {self._nodes[rank]}" if many_nodes else f"rank {rank}" for rank in ranks])

    def _watch(self) -> None:
        next_report = 0.0
        while not self._closed:
            ready, _, _ = select.select(list(self._links.values()), [], [], _TICK)
            verdict = self._listen(ready)
            if time.monotonic() >= next_report:
                next_report = time.monotonic() + _TICK
                self._report()
            verdict = verdict or self._ask_first_rank(self._own_reason()) or self._stuck()
            if verdict:
                self._end(verdict)

    def _listen(self, ready: Sequence[Link]) -> Verdict | None:
        messages = {rank: link.receive() for rank, link in self._links.items() if link in ready}
        if dead := [rank for rank, message in messages.items() if message is None]:
            return Verdict(
                f"error: {self.name(*dead)} has died. It was killed, perhaps for lack of memory, or its node is "
                f"lost. {RESUMING}",
                absent=dead,
            )
        for rank, message in messages.items():
            assert message is not None
            if "verdict" in message:
                return Verdict(**message["verdict"])
            self._reports[rank] = _Report(message["collectives"], message["where"], time.monotonic())
        return None

    def _report(self) -> None:
        report = _Report(collectives_begun(), _where(), time.monotonic())
        if self._rank in self._reports and report.collectives != self._reports[self._rank].collectives:
            self.progress()
        self._reports[self._rank] = report
        for link in self._links.values():
            link.send({"collectives": report.collectives, "where": report.where})

    def _own_reason(self) -> Verdict | None:
        if self._own_verdict:
            return self._own_verdict
        if self.stops.urgent or (self.stops.cause and not self._unsaved_work):
            outcome = "The steps since the last checkpoint are lost." if self._unsaved_work else "Nothing is lost."
            stopped = Stopped(self.stops.cause, outcome)
            return Verdict(str(stopped), stopped.status)
        return None

    def _ask_first_rank(self, reason: Verdict | None) -> Verdict | None:
        """Send this rank's reason for ending the job to rank 0, and return the decision of rank 0.

        Several ranks may have a reason at the same time, and the user should see only one.
        """
        if reason is None or self._rank == 0 or not self._links:
            return reason
        self._links[0].send({"verdict": asdict(reason)})
        deadline = time.monotonic() + 10
        while time.monotonic() < deadline:
            if verdict := self._listen(select.select([self._links[0]], [], [], _TICK)[0]):
                return verdict
        return Verdict(reason.message, reason.status, absent=[0])

    def _stuck(self) -> Verdict | None:
        """Return a verdict that names the rank at fault if the job has exceeded its time-out, and otherwise None."""
        seconds, remedy = self._limit
        now = time.monotonic()
        if now - self._last_progress < seconds:
            return None
        silent = [r for r in self._links if r not in self._reports or now - self._reports[r].received_at > seconds / 2]
        if silent:
            problem = f"{self.name(*silent)} does not answer"
        elif self._rank > 0:
            return None
        else:
            fewest = min(report.collectives for report in self._reports.values())
            behind = sorted(rank for rank, report in self._reports.items() if report.collectives == fewest)
            problem = f"{self.name(*behind)} is stuck in {self._reports[behind[0]].where}"
            if len(behind) == len(self._reports) > 1:
                problem = f"all ranks wait, the first in {self._reports[0].where}. Suspect the network or a shared disk"
        faulthandler.dump_traceback()
        return Verdict(f"error: no progress for {seconds:g} s: {problem}. {remedy} {RESUMING}", absent=silent)

    def _end(self, verdict: Verdict) -> NoReturn:
        if self._rank == 0:
            for link in self._links.values():
                link.send({"verdict": asdict(verdict)})
        # Each node may have a terminal of its own, so the first rank that is left on each shows the message.
        neighbours = (rank for rank, node in enumerate(self._nodes) if node == self._nodes[self._rank])
        if self._rank == next((rank for rank in neighbours if rank not in verdict.absent), self._rank):
            self._console.print_fatal_error(verdict.message)
        if self._links:
            time.sleep(2 * _TICK)  # Otherwise a rank might see this one's exit before it sees the verdict.
        os._exit(verdict.status)  # The main thread may be in a call that never returns.


def _where() -> str:
    """Return the function, file and line of dstts that the main thread is executing."""
    frame = sys._current_frames().get(threading.main_thread().ident or 0)
    for each, line in traceback.walk_stack(frame) if frame else ():
        if (file := each.f_code.co_filename).startswith(str(_PACKAGE)):
            return f"{each.f_code.co_name} ({Path(file).relative_to(_PACKAGE.parent)}:{line})"
    return "code outside dstts"
