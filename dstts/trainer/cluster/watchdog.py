"""Ending the whole job, with one message, when a rank dies, fails or is stuck.

Each rank has a thread that reports to the first rank's, which gives the verdict. If that one is gone, each gives it.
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
from dstts.errors import some
from dstts.trainer.cluster.rendezvous import Link, Rendezvous
from dstts.trainer.cluster.stopping import Stopped, StopRequests
from dstts.trainer.internals import collectives_begun

FAILED = 1
_TICK = 0.25
_PACKAGE = Path(__file__).parents[2]
RESUMING = "The same command resumes from the newest checkpoint."


class Limit(NamedTuple):
    """How long the job may make no progress."""

    seconds: float
    remedy: str


UNLIMITED = Limit(float("inf"), "")


@dataclass(frozen=True)
class Verdict:
    message: str
    status: int = FAILED
    absent: Sequence[int] = ()  # the ranks that cannot show it


@dataclass(frozen=True)
class _Report:
    collectives: int
    where: str
    heard: float


class Watchdog:
    def __init__(self, rank: int, console: Console) -> None:
        self.stops = StopRequests()
        self._rank = rank
        self._console = console
        self._links: dict[int, Link] = {}
        self._nodes: Sequence[str] = ()
        self._reports: dict[int, _Report] = {}
        self._limit = UNLIMITED
        self._moved = time.monotonic()
        self._unsaved_work = self._closed = False
        self._own_verdict: Verdict | None = None
        self._thread = threading.Thread(target=self._watch, name="watchdog", daemon=True)
        self._thread.start()

    def link(self, rendezvous: Rendezvous) -> None:
        self._nodes = rendezvous.nodes
        self._links = rendezvous.links

    def progress(self) -> None:
        self._moved = time.monotonic()

    @contextmanager
    def limiting(self, limit: Limit) -> Iterator[None]:
        self.progress()
        outer = self._limit
        self._limit = limit
        try:
            yield
        finally:
            self.progress()
            self._limit = outer

    @contextmanager
    def training(self) -> Iterator[None]:
        """In here, the trainer answers a request to stop. Elsewhere all is on disk, so the job just ends."""
        self._unsaved_work = True
        yield
        self._unsaved_work = False  # Not after an exception, whose own message should be the one that is shown.

    @contextmanager
    def all_saved(self) -> Iterator[None]:
        """For long work just after a checkpoint, which a request to stop need not wait for."""
        outer = self._unsaved_work
        self._unsaved_work = False
        yield
        self._unsaved_work = outer

    def fail(self, problem: str, status: int = FAILED) -> NoReturn:
        """End the job for something that only this rank knows of."""
        self._own_verdict = Verdict(f"error: {problem}", status)
        self._thread.join()
        sys.exit(status)  # The thread ends the process, unless it has been closed.

    def close(self) -> None:
        self._closed = True
        self._thread.join()

    def name(self, *ranks: int) -> str:
        apart = len(set(self._nodes)) > 1
        return some([f"rank {rank} on {self._nodes[rank]}" if apart else f"rank {rank}" for rank in ranks])

    def _watch(self) -> None:
        next_report = 0.0
        while not self._closed:
            ready, _, _ = select.select(list(self._links.values()), [], [], _TICK)
            verdict = self._listen(ready)
            if time.monotonic() >= next_report:
                next_report = time.monotonic() + _TICK
                self._report()
            if verdict := verdict or self._ask_first_rank(self._own_reason()) or self._stuck():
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
        own = _Report(collectives_begun(), _where(), time.monotonic())
        if self._rank in self._reports and own.collectives != self._reports[self._rank].collectives:
            self.progress()
        self._reports[self._rank] = own
        for link in self._links.values():
            link.send({"collectives": own.collectives, "where": own.where})

    def _own_reason(self) -> Verdict | None:
        if self._own_verdict:
            return self._own_verdict
        if self.stops.urgent or (self.stops.cause and not self._unsaved_work):
            outcome = "The steps since the last checkpoint are lost." if self._unsaved_work else "Nothing is lost."
            stopped = Stopped(self.stops.cause, outcome)
            return Verdict(str(stopped), stopped.status)
        return None

    def _ask_first_rank(self, reason: Verdict | None) -> Verdict | None:
        """Several ranks may have a reason at once, and the user should see one."""
        if reason is None or self._rank == 0 or not self._links:
            return reason
        self._links[0].send({"verdict": asdict(reason)})
        deadline = time.monotonic() + 10
        while time.monotonic() < deadline:
            if verdict := self._listen(select.select([self._links[0]], [], [], _TICK)[0]):
                return verdict
        return Verdict(reason.message, reason.status, absent=[0])

    def _stuck(self) -> Verdict | None:
        (seconds, remedy) = self._limit
        now = time.monotonic()
        if now - self._moved < seconds:
            return None
        silent = [r for r in self._links if r not in self._reports or now - self._reports[r].heard > seconds / 2]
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
        message = f"error: no progress for {seconds:g} s: {problem}. {remedy} {RESUMING}"
        faulthandler.dump_traceback()
        return Verdict(message, absent=silent)

    def _end(self, verdict: Verdict) -> NoReturn:
        if self._rank == 0:
            for link in self._links.values():
                link.send({"verdict": asdict(verdict)})
        # Each node may have a terminal of its own, so the first rank that is left on each shows the message.
        neighbours = (rank for rank, node in enumerate(self._nodes) if node == self._nodes[self._rank])
        if self._rank == next((rank for rank in neighbours if rank not in verdict.absent), self._rank):
            self._console.last_words(verdict.message)
        if self._links:
            time.sleep(2 * _TICK)  # Else a rank might see this one's exit before it sees the verdict.
        os._exit(verdict.status)  # The main thread may be in a call that never returns.


def _where() -> str:
    """The line of dstts that the main thread has reached."""
    frame = sys._current_frames().get(threading.main_thread().ident or 0)
    for each, line in traceback.walk_stack(frame) if frame else ():
        if (file := each.f_code.co_filename).startswith(str(_PACKAGE)):
            return f"{each.f_code.co_name} ({Path(file).relative_to(_PACKAGE.parent)}:{line})"
    return "code outside dstts"
