"""A run's metrics.jsonl as series, and small charts of them with the phases as bands."""

import io
import math
from array import array
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from dstts.storage.run_folder import read_metrics

_KEPT = ("loss/", "eval/", "lr/", "grad_norm/", "speed/", "peak_memory_bytes")
CURVE = "#2a63b8"
DOTS = "#d9631e"
LEVELS = {"recordings": "#23864f", "base": "#7a4fb5"}
RUN_COLOURS = (CURVE, DOTS, "#23864f", "#7a4fb5", "#b3261e", "#0f8b9e", "#8a6d1a", "#5b6472")
Unit = Literal["", "share", "GB"]
_BANDS = ("#eceff3", "#ffffff", "#fdf0d5", "#e3f1e8", "#f1e6f6", "#e1eff9")
_MOST_POINTS = 300
_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "dstts",
    "font.size": 9,
    "axes.edgecolor": "#c5cad2",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "xtick.color": "#5b6472",
    "ytick.color": "#5b6472",
}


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
        step = line["step"]
        phase = str(line.get("phase", ""))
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


def band_colours(phases: Sequence[Span]) -> dict[str, str]:
    names = dict.fromkeys(span.name for span in phases)
    return {name: _BANDS[index % len(_BANDS)] for index, name in enumerate(names)}


class Line(NamedTuple):
    """One run's part of a chart."""

    colour: str
    curve: Series | None
    dots: Series | None
    phases: Sequence[Span]

    @property
    def shown(self) -> list[Span]:
        """The phases from its first value to its last."""
        ends = [step for each in (self.curve, self.dots) if each for step in (each.steps[0], each.steps[-1])]
        return [span for span in self.phases if ends and span.last >= min(ends) and span.first <= max(ends)]


def chart(
    phases: Sequence[Span],
    curve: Series | None = None,
    dots: Series | None = None,
    levels: Mapping[str, float] | None = None,
    unit: Unit = "",
    marks: Sequence[int] = (),
) -> bytes:
    """Of one run. A dotted line stands at each of the `marks`."""
    line = Line(CURVE, curve, dots, phases)
    colours = band_colours(phases)

    def background(axes: Any) -> None:
        for span in line.shown:
            axes.axvspan(span.first - 1, span.last, facecolor=colours[span.name], edgecolor="#d5d9df", linewidth=0.6)
        for name, level in (levels or {}).items():
            axes.axhline(level, color=LEVELS[name], linewidth=1.2, linestyle="--")
        for step in set(marks):
            axes.axvline(step, color="#5b6472", linewidth=1, linestyle=":")

    return _svg([line], unit, background, DOTS)


def compared(lines: Sequence[Line], unit: Unit = "") -> bytes:
    return _svg([line for line in lines if line.shown], unit, lambda axes: None, None)


def _svg(lines: Sequence[Line], unit: Unit, background: Callable[[Any], None], of_dots: str | None) -> bytes:
    """Of the steps that have values. A long curve is averaged down, and a wide range gets a log scale."""
    # Importing matplotlib takes a second.
    from matplotlib import rc_context
    from matplotlib.figure import Figure
    from matplotlib.ticker import EngFormatter, MaxNLocator, PercentFormatter

    start = min(line.shown[0].first for line in lines) - 1
    scale = 2**-30 if unit == "GB" else 1
    last = max(each.steps[-1] for line in lines for each in (line.curve, line.dots) if each)
    with rc_context(_STYLE):  # type: ignore[arg-type]
        figure = Figure(figsize=(3.6, 1.9))
        axes = figure.add_axes((0.18, 0.13, 0.79, 0.83))
        background(axes)
        for line in lines:
            if line.curve:
                steps, values = _averaged(line.curve, line.shown)
                axes.plot(
                    steps, values * scale, color=line.colour, linewidth=1.2, marker="." if len(steps) < 30 else ""
                )
                if not unit and 0 < 30 * np.nanmin(values) < np.nanmax(values):
                    axes.set_yscale("log")
            if line.dots:
                style: Any = {"color": of_dots or line.colour, "markersize": 4, "linewidth": 1.2, "clip_on": False}
                axes.plot(line.dots.steps, line.dots.values, "o" if line.curve else "o-", **style)
        if axes.get_yscale() == "linear":
            axes.yaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
            axes.yaxis.set_major_formatter("{x:.4g}")  # The usual one puts a factor above the frame, out of sight.
        if unit:
            axes.set_ylim(0, max(1.05 * axes.get_ylim()[1], 0.1))
        if unit == "share":
            axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        axes.set_xlim(start, last)
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        if last - start >= 10_000:
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        svg = io.BytesIO()
        figure.savefig(svg, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    return svg.getvalue()


def _averaged(series: Series, phases: Sequence[Span]) -> tuple[np.ndarray, np.ndarray]:
    """No mean reaches across two phases, and a NaN breaks the line in a phase that has no values."""
    steps = np.asarray(series.steps)
    values = np.asarray(series.values)
    borders = steps.searchsorted([span.first for span in phases])
    starts = np.union1d(np.arange(0, len(steps), -(-len(steps) // _MOST_POINTS)), borders[borders < len(steps)])
    counts = np.diff([*starts, len(steps)])
    centres = np.add.reduceat(steps, starts) / counts
    means = np.add.reduceat(values, starts) / counts
    empty = [span.first for span in phases if not ((span.first <= steps) & (steps <= span.last)).any()]
    gaps = centres.searchsorted(empty)
    return np.insert(centres, gaps, empty), np.insert(means, gaps, np.nan)
