"""Manage a run's config.yaml and metrics.jsonl, in a folder that may also hold the user's own files."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import compress
from pathlib import Path
from typing import Any

import yaml

from dstts import files
from dstts.config.schema import Config
from dstts.errors import UserError
from dstts.storage.checkpoint import MANIFEST, saved_steps, step_folder
from dstts.storage.run_lock import LOCK_FILE

METRICS = "metrics.jsonl"
DROPPED = "logs/dropped-metrics.jsonl"
UNSAVED = ".unsaved"  # This file distinguishes a run that has not saved yet from one whose checkpoints were removed.
_CONFIG = "config.yaml"
_FALLBACK_CONFIG = "dstts-config.yaml"
_HEADER = "# Written by dstts at each start, with every default filled in. It is itself valid for --config.\n"
_REPLACED = (METRICS, _FALLBACK_CONFIG, "report.html", "rejected.txt", "evaluations")


def config_path(run_dir: Path) -> Path:
    """Return the path of a run's resolved config: config.yaml, or another name if the user has such a file there."""
    usual = run_dir / _CONFIG
    return usual if not usual.exists() or is_resolved_config(usual) else run_dir / _FALLBACK_CONFIG


def is_resolved_config(path: Path) -> bool:
    """Tell whether a file is a resolved config that dstts wrote into a run's folder."""
    with files.reading(path):
        return path.is_file() and path.read_bytes().startswith(_HEADER.strip().encode())


def write_config(config: Config, changes: Sequence[tuple[int, str]]) -> None:
    """Write the resolved config into the run's folder, with its history of changes as comments."""
    tree = config.model_dump(mode="json", exclude_none=True)
    text = yaml.safe_dump(tree, sort_keys=False, allow_unicode=True, default_flow_style=None, width=120)
    history = "".join(f"# After step {step}: {repr(change)[1:-1]}.\n" for step, change in changes)
    files.write_bytes(config_path(config.run_dir), (_HEADER + history + text).encode())


def require_no_foreign_files(run_dir: Path) -> None:
    """Raise an error if a run would overwrite the user's files in a folder that dstts has never used."""
    with files.writing(run_dir):
        steps = [step_folder(run_dir, step) for step in saved_steps(run_dir)]
        traces = [run_dir / LOCK_FILE, *(folder / MANIFEST for folder in steps)]
        if any(map(Path.exists, traces)) or is_resolved_config(config_path(run_dir)):
            return
        if taken := next(filter(Path.exists, [*(run_dir / name for name in _REPLACED), *steps]), None):
            raise UserError(f"dstts did not make {taken}, and a run would replace it. Choose another run_dir.")


def require_no_lost_run(run_dir: Path) -> None:
    """Raise an error if a folder without checkpoints holds the metrics of a run that once saved some."""
    if (run_dir / METRICS).is_file() and not (run_dir / UNSAVED).exists() and next(read_metrics(run_dir), None):
        raise UserError(
            f"{run_dir} has the {METRICS} of a run, but none of its checkpoints. To go on, put a step-N folder back. "
            "To start anew, choose another run_dir, or delete this one."
        )


class MetricsLog:
    """Append training metrics to a run's metrics.jsonl."""

    def __init__(self, run_dir: Path, resumed_step: int) -> None:
        """Open the metrics log, and move the lines after the resumed step to another file, as those steps run again."""
        self._path = run_dir / METRICS
        lines = self._path.read_bytes().splitlines(keepends=True) if self._path.exists() else []
        is_kept = [_step_of(line) <= resumed_step for line in lines]
        dropped = [line for line, keep in zip(lines, is_kept, strict=True) if not keep]
        with files.writing(run_dir):
            if dropped:
                (run_dir / DROPPED).parent.mkdir(exist_ok=True)
                with (run_dir / DROPPED).open("ab") as file:
                    file.writelines(line.rstrip() + b"\n" for line in dropped)
            if resumed_step:
                files.remove(run_dir / UNSAVED)
            else:
                (run_dir / UNSAVED).touch()
        files.write_bytes(self._path, b"".join(compress(lines, is_kept)))

    def append(self, line: Mapping[str, Any]) -> None:
        # JSON has no NaN.
        plain = {key: None if isinstance(v, float) and not math.isfinite(v) else v for key, v in line.items()}
        with files.writing(self._path), self._path.open("a") as file:
            file.write(json.dumps(plain) + "\n")

    def sync(self) -> None:
        with files.writing(self._path):
            files.sync(self._path)


def read_metrics(run_dir: Path, start: int = 0) -> Iterator[tuple[dict[str, Any], int]]:
    """Yield each complete line of metrics.jsonl from the byte offset `start`, with the offset at which it ends.

    An incomplete last line is skipped, because the run may still be writing it.
    """
    with files.reading(run_dir / METRICS), (run_dir / METRICS).open("rb") as file:
        file.seek(start)
        for line in file:
            start += len(line)
            if values := _parse_line(line):
                yield values, start


def _parse_line(line: bytes) -> dict[str, Any] | None:
    try:
        values = json.loads(line) if line.endswith(b"\n") else None
    except ValueError:
        return None
    return values if isinstance(values, dict) and isinstance(values.get("step"), int) else None


def _step_of(line: bytes) -> float:
    """Return the step of a line in metrics.jsonl, or infinity if the line is damaged."""
    return (_parse_line(line) or {}).get("step", math.inf)
