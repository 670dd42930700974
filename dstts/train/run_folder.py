"""The run's own records: config.yaml and metrics.jsonl."""

import json
import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import yaml

from dstts import files
from dstts.config.schema import Config

CONFIG = "config.yaml"
METRICS = "metrics.jsonl"
_HEADER = "# Written by dstts at each start, with every default filled in. It is itself valid for --config.\n"


def write_config(config: Config) -> None:
    """A file of that name that someone else wrote is kept under another."""
    tree = config.model_dump(mode="json", exclude_none=True)
    text = yaml.safe_dump(tree, sort_keys=False, allow_unicode=True, default_flow_style=None, width=120)
    path = config.run_dir / CONFIG
    if path.is_file() and not (earlier := path.read_bytes()).startswith(_HEADER.encode()):
        files.write_bytes(config.run_dir / f"config.{files.checksum(path)[:8]}.yaml", earlier)
    files.write_bytes(path, (_HEADER + text).encode())


class MetricsLog:
    def __init__(self, run_dir: Path, resumed_step: int) -> None:
        """Opening drops the lines past the checkpoint, and a last line that a crash cut short."""
        self._path = run_dir / METRICS
        lines = self._path.read_bytes().splitlines(keepends=True) if self._path.exists() else []
        files.write_bytes(self._path, b"".join(line for line in lines if _step_of(line) <= resumed_step))

    def append(self, line: Mapping[str, Any]) -> None:
        # JSON has no NaN.
        plain = {key: None if isinstance(v, float) and not math.isfinite(v) else v for key, v in line.items()}
        with files.writing(self._path), self._path.open("a") as file:
            file.write(json.dumps(plain) + "\n")

    def sync(self) -> None:
        with files.writing(self._path):
            files.sync(self._path)


def read_metrics(run_dir: Path) -> Iterator[dict[str, Any]]:
    """Also while the run is writing its last line."""
    with files.reading(path := run_dir / METRICS), path.open("rb") as file:
        yield from filter(None, map(_parsed, file))


def _parsed(line: bytes) -> dict[str, Any] | None:
    try:
        values = json.loads(line) if line.endswith(b"\n") else None
    except ValueError:
        return None
    return values if isinstance(values, dict) and isinstance(values.get("step"), int) else None


def _step_of(line: bytes) -> float:
    return values["step"] if (values := _parsed(line)) else math.inf
