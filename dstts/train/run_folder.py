"""The run's folder: owning it, checking that its checkpoint belongs to this config, and metrics.jsonl."""

import fcntl
import json
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml

from dstts import files
from dstts.checkpoint import Checkpoint
from dstts.config.schema import Config
from dstts.errors import UserError
from dstts.spec import Corpus, Recipe

CONFIG = "config.yaml"
METRICS = "metrics.jsonl"
_HEADER = "# Written by dstts at each start, with every default filled in. It is itself valid for --config.\n"


@contextmanager
def owning(run_dir: Path) -> Iterator[None]:
    """Keep other runs out, and clear away what a killed one was writing. The lock ends with the process."""
    with files.writing(run_dir):
        lock = (run_dir / ".lock").open("w")
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError as error:
            raise UserError(f"another run is using {run_dir}. Wait for it, or choose another run_dir.") from error
        for draft in run_dir.glob(f".*{files.PARTIAL}"):
            files.remove(draft)
        yield


def check_same_run(checkpoint: Checkpoint, config: Config, corpus: Corpus, recipe: Recipe) -> None:
    stored = checkpoint.manifest
    changes = list(_changes({key: stored.config[key] for key in ("family", "seed")}, config.model_dump()))
    if stored.dataset != corpus.fingerprint:
        changes.append("the training clips or their texts are not the same")
    for name, component in stored.components.items():
        if name in recipe.components:
            changes += _changes(component.identity, recipe.components[name].identity)
    if changes:
        raise UserError(
            f"cannot resume from {checkpoint.folder}: {'; '.join(dict.fromkeys(changes))}. "
            "Undo the change, or choose another run_dir."
        )


def _changes(before: Mapping[str, Any], now: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    """Only stored keys count, since a later release may know more."""
    for key, value in before.items():
        if isinstance(value, Mapping) and isinstance(now.get(key), Mapping):
            yield from _changes(value, now[key], f"{prefix}{key}.")
        elif value != now.get(key):
            yield f"{prefix}{key} was {value} and is now {now.get(key)}"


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
        files.sync(self._path)


def _step_of(line: bytes) -> float:
    try:
        return json.loads(line)["step"] if line.endswith(b"\n") else math.inf
    except (ValueError, KeyError, TypeError):
        return math.inf
