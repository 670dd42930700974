"""A run's metrics.jsonl as series."""

import math
from array import array
from dataclasses import dataclass, field
from pathlib import Path

from dstts.storage.run_folder import read_metrics

_KEPT = ("loss/", "eval/", "grad_norm/", "speed/", "peak_memory_bytes")


@dataclass
class Series:
    steps: array = field(default_factory=lambda: array("q"))
    values: array = field(default_factory=lambda: array("d"))


@dataclass
class Span:
    """A phase, as far as it has come."""

    name: str
    first: int
    last: int


@dataclass
class History:
    series: dict[str, Series] = field(default_factory=dict)
    phases: list[Span] = field(default_factory=list)
    seconds: float = 0.0
    audio_seconds: float = 0.0
    skipped: int = 0
    bytes_read: int = 0

    @property
    def step(self) -> int:
        return self.phases[-1].last if self.phases else 0

    def under(self, prefix: str) -> dict[str, Series]:
        return {name.removeprefix(prefix): each for name, each in self.series.items() if name.startswith(prefix)}

    def phase_at(self, step: int) -> str:
        return next((span.name for span in self.phases if step <= span.last), "")


def read_history(run_dir: Path, so_far: History | None = None) -> History:
    """With `so_far`, only the lines since then are read into it."""
    history = so_far or History()
    for line, history.bytes_read in read_metrics(run_dir, history.bytes_read):  # noqa: B020
        step, phase = line["step"], str(line.get("phase", ""))
        if not history.phases or history.phases[-1].name != phase:
            history.phases.append(Span(phase, step, step))
        history.phases[-1].last = step
        history.seconds += line.get("step_seconds") or 0
        history.audio_seconds += line.get("audio_seconds") or 0
        history.skipped += bool(line.get("skipped"))
        for name, value in line.items():
            if name.startswith(_KEPT) and isinstance(value, int | float) and math.isfinite(value):
                history.series.setdefault(name, Series()).steps.append(step)
                history.series[name].values.append(value)
    return history
