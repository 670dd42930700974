"""What the user sees: messages and one progress display, from the first rank. All else goes to a log file."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path

import rich.console
from rich.progress import BarColumn, Progress, TextColumn
from rich.table import Column

from dstts.files import writing

PLAIN_LINE_SECONDS = 15
_STDOUT, _STDERR = 1, 2


class Console:
    def __init__(self, visible: bool) -> None:
        # A descriptor of its own, which still reaches the user while `diverting` is on.
        self._rich = rich.console.Console(
            file=os.fdopen(os.dup(_STDERR), "w", errors="replace"), quiet=not visible, markup=False, highlight=False
        )

    def say(self, message: str) -> None:
        self._rich.print(message, soft_wrap=True, emoji=False)

    def warn(self, message: str) -> None:
        self.say(f"warning: {message}")

    @contextmanager
    def progress(self, title: str, total: int, done: int = 0) -> Iterator["Bar"]:
        columns = (
            TextColumn("{task.description}", markup=False),
            BarColumn(bar_width=20),
            TextColumn("{task.fields[detail]}", markup=False, table_column=Column(no_wrap=True, ratio=1)),
        )
        live = self._rich.is_terminal and not self._rich.quiet
        with Progress(
            *columns,
            console=self._rich,
            auto_refresh=live,
            refresh_per_second=2,
            disable=not live,
            expand=True,
            redirect_stdout=False,
            redirect_stderr=False,
        ) as display:
            yield Bar(self, display, title, total, done)


class Bar:
    """On a terminal a bar; in a file or a batch job's output, a plain line now and then."""

    def __init__(self, console: Console, display: Progress, title: str, total: int, done: int) -> None:
        self._console, self._display = console, display
        self._title, self._total = title, total
        self._first = self._done = done
        self._started = self._last_line = time.monotonic()
        self._task = display.add_task(title, total=total, completed=done, detail="")

    def advance(self, count: int, detail: str = "") -> None:
        now = time.monotonic()
        self._done = min(self._total, self._done + count)
        left = (now - self._started) / (self._done - self._first) * (self._total - self._done)
        status = f"{self._title} {self._done}/{self._total}, {timedelta(seconds=round(left))} left"
        self._display.update(self._task, description=status, completed=self._done, detail=detail)
        if self._display.disable and (now - self._last_line >= PLAIN_LINE_SECONDS or self._done == self._total):
            self._last_line = now
            self._console.say(f"{status}  {detail}".rstrip())


@contextmanager
def diverting(log: Path) -> Iterator[None]:
    """Send everything that this process prints to a file, also what DeepSpeed and its C++ libraries print."""
    with writing(log):
        log.parent.mkdir(exist_ok=True)
        file = log.open("a")
    saved = {descriptor: os.dup(descriptor) for descriptor in (_STDOUT, _STDERR)}

    def point(targets: dict[int, int]) -> None:
        sys.stdout.flush()
        sys.stderr.flush()
        for descriptor, target in targets.items():
            os.dup2(target, descriptor)

    with file:
        point(dict.fromkeys(saved, file.fileno()))
        try:
            yield
        finally:
            point(saved)
            for descriptor in saved.values():
                os.close(descriptor)
