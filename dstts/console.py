"""What the user sees: messages, tables and one progress display, from the first rank. All else goes to a log file."""

import io
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from datetime import timedelta
from pathlib import Path
from typing import Any

import rich.console
from rich.progress import BarColumn, Progress, TextColumn
from rich.table import Column, Table

from dstts.files import writing

PLAIN_LINE_SECONDS = 15
_STDOUT = 1
_STDERR = 2
_SHOW_CURSOR = "\x1b[?25h"


class _Terminal(io.FileIO):
    """A run must still save when its terminal or its launcher's pipe has gone."""

    def write(self, data: Any) -> int:
        with suppress(OSError):
            return super().write(data)
        return len(data)


class Console:
    def __init__(self, visible: bool) -> None:
        # A descriptor of its own, which still reaches the user while `diverting` is on.
        self._terminal = io.TextIOWrapper(_Terminal(os.dup(_STDERR), "w"), errors="replace", write_through=True)
        self._rich = rich.console.Console(file=self._terminal, quiet=not visible, markup=False, highlight=False)
        self._live = False
        self.log_file: Path | None = None
        self.on_progress: Callable[[], None] = lambda: None

    def say(self, message: str) -> None:
        self._rich.print(message, soft_wrap=True, emoji=False)

    def warn(self, message: str) -> None:
        self.say(f"warning: {message}")

    def last_words(self, message: str) -> None:
        """From any rank and any thread. It takes no lock, since a stuck thread may hold the display's."""
        self._terminal.write(f"\n{_SHOW_CURSOR}{message}\n" if self._live else f"{message}\n")
        self._rich.quiet = True
        if self.log_file:
            with suppress(OSError), self.log_file.open("a") as file:
                file.write(f"{message}\n")

    def log(self, text: str) -> None:
        """To this rank's log file. Without one that can be written, to the terminal."""
        if self.log_file:
            with suppress(OSError), self.log_file.open("a") as file:
                file.write(text)
                return
        self._terminal.write(text)

    @contextmanager
    def progress(self, title: str, total: int, done: int = 0) -> Iterator["Bar"]:
        columns = (
            TextColumn("{task.description}", markup=False),
            BarColumn(bar_width=20),
            TextColumn("{task.fields[detail]}", markup=False, table_column=Column(no_wrap=True, ratio=1)),
        )
        # Notebooks set FORCE_COLOR, for which rich takes a pipe for a terminal.
        live = self._rich.is_terminal and self._terminal.isatty() and not self._rich.quiet
        display = Progress(
            *columns,
            console=self._rich,
            auto_refresh=live,
            refresh_per_second=2,
            disable=not live,
            expand=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        with display if live else nullcontext():  # An older rich ends even a disabled one with an empty line.
            self._live = live
            try:
                yield Bar(self, display, title, total, done)
            finally:
                self._live = False


class Bar:
    """On a terminal a bar; in a file or a batch job's output, a plain line now and then."""

    def __init__(self, console: Console, display: Progress, title: str, total: int, done: int) -> None:
        self._console = console
        self._display = display
        self._title = title
        self._total = total
        self._first = self._done = done
        self._started = self._last_line = time.monotonic()
        self._task = display.add_task(title, total=total, completed=done, detail="")

    def advance(self, count: int, detail: str = "") -> None:
        self._console.on_progress()
        now = time.monotonic()
        self._done = min(self._total, self._done + count)
        left = (now - self._started) / (self._done - self._first) * (self._total - self._done)
        status = f"{self._title} {self._done}/{self._total}, {timedelta(seconds=round(left))} left"
        self._display.update(self._task, description=status, completed=self._done, detail=detail)
        if self._display.disable and (now - self._last_line >= PLAIN_LINE_SECONDS or self._done == self._total):
            self._last_line = now
            self._console.say(f"{status}  {detail}".rstrip())


def format_table(rows: Iterable[Sequence[str]]) -> str:
    """As plain text, names to the left and figures to the right. No row is wrapped or cut, whatever the terminal."""
    table = Table.grid(padding=(0, 2))
    for row in rows:
        table.add_row(*row)
    for column in table.columns[1:]:
        column.justify = "right"
    plain = rich.console.Console(width=sys.maxsize, markup=False, emoji=False, force_terminal=False)
    lines = plain.render_lines(table, pad=False)
    return "\n".join("".join(segment.text for segment in line).rstrip() for line in lines)


@contextmanager
def diverting(log: Path) -> Iterator[None]:
    """Send everything that this process prints to a file, also what DeepSpeed and its C++ libraries print."""
    with writing(log):
        log.parent.mkdir(exist_ok=True)
        file = log.open("a")
    saved = {descriptor: os.dup(descriptor) for descriptor in (_STDOUT, _STDERR)}

    def point(targets: dict[int, int]) -> None:
        with suppress(OSError):  # The log's disk is full, or the terminal is gone.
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
