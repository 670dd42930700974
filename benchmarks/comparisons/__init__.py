"""Provide what the speed comparisons share. Each public module here has `compare(setup) -> list[Row]`."""

import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from statistics import median


@dataclass(frozen=True)
class Setup:
    """Tell a comparison where its recordings are, where it may write, and how often to repeat each side."""

    dataset: Path
    folder: Path  # This is kept between runs, so that models are made only once.
    rounds: int

    def alternate(self, sides: Mapping[str, Callable[[], float]]) -> dict[str, float]:
        """Measure the sides in turn, so that a drift in the machine's speed hits all alike, and return the medians."""
        figures: dict[str, list[float]] = {name: [] for name in sides}
        for _ in range(self.rounds):
            for name, measure in sides.items():
                figures[name].append(measure())
                print(f"{name}: {figures[name][-1]:.4g}", file=sys.stderr, flush=True)
        return {name: median(values) for name, values in figures.items()}


@dataclass(frozen=True)
class Row:
    """Hold one row of the table: a figure of dstts beside the same figure of a peer."""

    task: str
    unit: str
    ours: float
    peer: str
    theirs: float

    def __str__(self) -> str:
        cells = (self.task, self.unit, f"{self.ours:.3g}", self.peer, f"{self.theirs:.3g}")
        return f"| {' | '.join(cells)} | {self.ours / self.theirs:.2f} |"
