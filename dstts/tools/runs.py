"""Provide `dstts.train` and `dstts.Run`, the Python API for training and for working with a run's folder."""

import json
import os
import re
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dstts import files
from dstts.errors import UserError, require_type
from dstts.evaluation.report import write_report
from dstts.run.config import resolve_config
from dstts.storage.checkpoint import PIN, Step, newest_checkpoint, require_step, saved_steps
from dstts.storage.export import NATIVE
from dstts.synthesis.models import checkpoint_at
from dstts.tools.export import export_run

Place = str | os.PathLike[str]


@dataclass(init=False)
class Run:
    """Represent a training run's folder. It can also be passed to `dstts.load`."""

    folder: Path

    def __init__(self, folder: Place) -> None:
        require_type("folder", folder, str | os.PathLike, "a path")
        self.folder = Path(folder).absolute()

    def __fspath__(self) -> str:
        return str(self.folder)

    @property
    def steps(self) -> list[int]:
        """Return the steps for which the run has a checkpoint, in ascending order."""
        return saved_steps(self.folder)

    @property
    def best_step(self) -> int | None:
        """Return the step of the checkpoint with the best `save.best` value, or None if there is none yet."""
        newest = newest_checkpoint(self.folder)
        best = newest.manifest.position.best if newest else None
        return best.step if best else None

    def export(
        self,
        out: Place,
        *,
        step: Step = None,
        format: str = NATIVE,
        overwrite: bool = False,
        include_recordings: bool = False,
    ) -> Path:
        """Export a checkpoint as `dstts export` does, and return the folder."""
        require_type("out", out, str | os.PathLike, "a path")
        require_type("overwrite", overwrite, bool, "True or False")
        require_type("include_recordings", include_recordings, bool, "True or False")
        require_step(step)
        export_run(self.folder, Path(out), step, format, overwrite=overwrite, include_recordings=include_recordings)
        return Path(out)

    def pin(self, step: Step = None, *, pinned: bool = True) -> int:
        """Protect a checkpoint from deletion under `save.keep`, or with `pinned=False` undo that. Return its step."""
        require_step(step)
        checkpoint = checkpoint_at(self.folder, step)
        with files.writing(checkpoint.folder):
            if pinned:
                (checkpoint.folder / PIN).touch()
            else:
                files.remove(checkpoint.folder / PIN)
        return checkpoint.manifest.position.step

    def report(self) -> Path:
        """Write the run's report.html, and return its path."""
        return write_report(self.folder)


def train(config: Place | Mapping[str, Any], *overrides: str, ranks: int | None = None) -> Run:
    """Train or resume a run as `dstts train` does, and return the `Run` when it has ended.

    Each override has the form `dotted.key=value`. The ranks run in subprocesses, so the caller may already have used
    the GPU. A keyboard interrupt makes them save a checkpoint and stop.
    """
    require_type("config", config, str | os.PathLike | Mapping, "a path or a dict")
    require_type("ranks", ranks, int | None, "a whole number")
    for override in overrides:
        require_type("overrides", override, str, "strings such as 'seed=1'")
    if ranks is not None and ranks < 1:
        raise UserError(f"`ranks` must be 1 or more, not {ranks}.")
    if not isinstance(config, Mapping):
        return _train(Path(config), overrides, ranks)
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "config.yaml")
        path.write_text(json.dumps(config, default=_as_text, ensure_ascii=False), encoding="utf-8")
        try:
            return _train(path, overrides, ranks)
        except UserError as error:
            raise UserError(re.sub(rf"{re.escape(str(path))}(, line \d+)?", "the config", str(error))) from None


def _as_text(value: object) -> object:
    """Convert a mapping or path in a config dict to a value that `json` can write."""
    if isinstance(value, Mapping):
        return dict(value)
    require_type("config", value, os.PathLike, "made of dicts, lists, numbers, strings and paths")
    return os.fspath(value)  # type: ignore[call-overload]


def _train(path: Path, overrides: Sequence[str], ranks: int | None) -> Run:
    run = Run(resolve_config(path, overrides).run_dir)
    command = [sys.executable, "-m", "dstts", "train", f"--config={path}", *([f"--ranks={ranks}"] if ranks else [])]
    # Relay the output through a pipe, because a notebook may show only what its own process prints.
    piped: dict[str, Any] = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "errors": "replace"}
    failure = ""
    with subprocess.Popen([*command, "--", *overrides], **piped) as process:

        def show() -> None:
            nonlocal failure
            for line in process.stdout or ():
                print(line, end="", flush=True)
                if failure or line.startswith("error: "):
                    failure += line.removeprefix("error: ")

        try:
            show()
        except KeyboardInterrupt:
            process.send_signal(signal.SIGINT)
            show()
            raise
    if process.returncode:
        raise UserError(failure.strip() or f"training ended with status {process.returncode}. See {run.folder}/logs.")
    return run
