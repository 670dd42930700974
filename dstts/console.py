"""Show messages, tables and a progress bar on the first rank's terminal, and send other output to a log file."""

import io
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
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
    """Ignore write errors, so that a run can still save a checkpoint after its terminal or pipe has closed."""

    def write(self, data: Any) -> int:
        with suppress(OSError):
            return super().write(data)
        return len(data)


class Console:
    """Print messages and progress bars to standard error, unless `visible` is false, as on all ranks but the first."""

    def __init__(self, visible: bool) -> None:
        # A duplicate of the descriptor still reaches the user while `redirect_output` redirects standard error.
        self._terminal = io.TextIOWrapper(_Terminal(os.dup(_STDERR), "w"), errors="replace", write_through=True)
        self._rich = rich.console.Console(file=self._terminal, quiet=not visible, markup=False, highlight=False)
        self._live = False
        self.log_file: Path | None = None
        self.on_progress: Callable[[], None] = lambda: None

    def say(self, message: str) -> None:
        self._rich.print(message, soft_wrap=True, emoji=False)

    def warn(self, message: str) -> None:
        self.say(f"warning: {message}")

    def print_fatal_error(self, message: str) -> None:
        """Print and log a fatal error from any rank or thread, and silence all later messages.

        It takes no lock, since a stuck thread may hold the progress display's lock.
        """
        self._terminal.write(f"\n{_SHOW_CURSOR}{message}\n" if self._live else f"{message}\n")
        self._rich.quiet = True
        if self.log_file:
            with suppress(OSError), self.log_file.open("a") as file:
                file.write(f"{message}\n")

    def log(self, text: str) -> None:
        """Append text to this rank's log file, or write it to the terminal if there is no writable log file."""
        if self.log_file:
            with suppress(OSError), self.log_file.open("a") as file:
                file.write(text)
                return
        self._terminal.write(text)

    @contextmanager
    def progress(self, title: str, total: int, done: int = 0) -> Iterator["Bar"]:
        # Notebooks set FORCE_COLOR, for which rich takes a pipe for a terminal.
        live = self._rich.is_terminal and self._terminal.isatty() and not self._rich.quiet
        display = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(bar_width=20),
            TextColumn("{task.fields[detail]}", markup=False, table_column=Column(no_wrap=True, ratio=1)),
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
    """Show progress as a live bar on a terminal, or as an occasional plain line when the output goes to a file."""

    def __init__(self, console: Console, display: Progress, title: str, total: int, done: int) -> None:
        self._console = console
        self._display = display
        self._title = title
        self._total = total
        self._initial = self._done = done
        self._started = self._last_line = time.monotonic()
        self._task = display.add_task(title, total=total, completed=done, detail="")

    def advance(self, count: int, detail: str = "") -> None:
        self._console.on_progress()
        now = time.monotonic()
        self._done = min(self._total, self._done + count)
        seconds_left = (now - self._started) / (self._done - self._initial) * (self._total - self._done)
        status = f"{self._title} {self._done}/{self._total}, {timedelta(seconds=round(seconds_left))} left"
        self._display.update(self._task, description=status, completed=self._done, detail=detail)
        if self._display.disable and (now - self._last_line >= PLAIN_LINE_SECONDS or self._done == self._total):
            self._last_line = now
            self._console.say(f"{status}  {detail}".rstrip())


def format_table(rows: Iterable[Sequence[str]]) -> str:
    """Format rows as a plain-text table, with the first column aligned left and the others right.

    No row is wrapped or truncated, however narrow the terminal is.
    """
    table = Table.grid(padding=(0, 2))
    for row in rows:
        table.add_row(*row)
    for column in table.columns[1:]:
        column.justify = "right"
    plain = rich.console.Console(width=sys.maxsize, markup=False, emoji=False, force_terminal=False)
    lines = plain.render_lines(table, pad=False)
    return "\n".join("".join(segment.text for segment in line).rstrip() for line in lines)


@contextmanager
def redirect_output(log: Path) -> Iterator[None]:
    """Redirect this process's standard output and error to a log file, including what C++ libraries print."""
    with writing(log):
        log.parent.mkdir(exist_ok=True)
        file = log.open("a")
    with file, ExitStack() as restore:
        _flush()
        for descriptor in (_STDOUT, _STDERR):
            saved = os.dup(descriptor)
            restore.callback(os.close, saved)
            restore.callback(os.dup2, saved, descriptor)
            os.dup2(file.fileno(), descriptor)
        restore.callback(_flush)
        yield


def _flush() -> None:
    with suppress(OSError):  # The log's disk is full, or the terminal is gone.
        sys.stdout.flush()
        sys.stderr.flush()
