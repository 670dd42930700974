"""Read a run's metrics.jsonl into time series, and draw them as small SVG charts."""

import io
import math
from array import array
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from dstts.storage.run_folder import read_metrics

_CHARTED = ("loss/", "eval/", "lr/", "grad_norm/", "speed/", "peak_memory_bytes")
CURVE = "#2a63b8"
DOTS = "#d9631e"
LEVELS = {"recordings": "#23864f", "base": "#7a4fb5"}
RUN_COLOURS = (CURVE, DOTS, "#23864f", "#7a4fb5", "#b3261e", "#0f8b9e", "#8a6d1a", "#5b6472")
Unit = Literal["", "fraction", "GB"]
_BANDS = ("#eceff3", "#ffffff", "#fdf0d5", "#e3f1e8", "#f1e6f6", "#e1eff9")
_MAX_POINTS = 300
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
    """Hold the first step of a training phase, and the last step that it has taken so far."""

    name: str
    first: int
    last: int


@dataclass
class History:
    """Hold a run's logged metrics as time series, with its phases and its total training time."""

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
        """Return the series whose names start with a prefix such as `loss/`, keyed by the rest of the name."""
        return {name.removeprefix(prefix): each for name, each in self.series.items() if name.startswith(prefix)}

    def phase_at(self, step: int) -> str:
        return next((span.name for span in self.phases if step <= span.last), "")


def read_history(run_dir: Path, so_far: History | None = None) -> History:
    """Read a run's metrics.jsonl. If an earlier result is given as `so_far`, add only the new lines to it."""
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
            if name.startswith(_CHARTED) and isinstance(value, int | float) and math.isfinite(value):
                history.series.setdefault(name, Series()).steps.append(step)
                history.series[name].values.append(value)
    return history


def band_colours(phases: Sequence[Span]) -> dict[str, str]:
    names = dict.fromkeys(span.name for span in phases)
    return {name: _BANDS[index % len(_BANDS)] for index, name in enumerate(names)}


class Line(NamedTuple):
    """Hold one run's data for a chart: a training curve, validation points, or both."""

    colour: str
    curve: Series | None
    dots: Series | None
    phases: Sequence[Span]

    @property
    def shown(self) -> list[Span]:
        """List the training phases that overlap the range of steps that this chart line covers."""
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
    """Draw one metric of one run as an SVG chart, with a coloured band for each training phase.

    Each of `levels` is a dashed horizontal line, and each step in `marks` is a dotted vertical line.
    """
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


def comparison_chart(lines: Sequence[Line], unit: Unit = "") -> bytes:
    """Draw one metric of several runs as an SVG chart."""
    return _svg([line for line in lines if line.shown], unit, lambda axes: None, None)


def _svg(lines: Sequence[Line], unit: Unit, background: Callable[[Any], None], dot_colour: str | None) -> bytes:
    """Draw lines as an SVG chart. Long curves are downsampled, and a wide range of values gets a log scale."""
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
                style: Any = {"color": dot_colour or line.colour, "markersize": 4, "linewidth": 1.2, "clip_on": False}
                axes.plot(line.dots.steps, line.dots.values, "o" if line.curve else "o-", **style)
        if axes.get_yscale() == "linear":
            axes.yaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
            axes.yaxis.set_major_formatter("{x:.4g}")  # The default's scale factor would be cut off.
        if unit:
            axes.set_ylim(0, max(1.05 * axes.get_ylim()[1], 0.1))
        if unit == "fraction":
            axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        axes.set_xlim(start, last)
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        if last - start >= 10_000:
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        svg = io.BytesIO()
        figure.savefig(svg, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    return svg.getvalue()


def _averaged(series: Series, phases: Sequence[Span]) -> tuple[np.ndarray, np.ndarray]:
    """Downsample a series by averaging neighbouring points, but never across two training phases.

    A NaN is inserted for each phase that has no values, which breaks the plotted line there.
    """
    steps = np.asarray(series.steps)
    values = np.asarray(series.values)
    borders = steps.searchsorted([span.first for span in phases])
    starts = np.union1d(np.arange(0, len(steps), -(-len(steps) // _MAX_POINTS)), borders[borders < len(steps)])
    counts = np.diff([*starts, len(steps)])
    centres = np.add.reduceat(steps, starts) / counts
    means = np.add.reduceat(values, starts) / counts
    empty = [span.first for span in phases if not ((span.first <= steps) & (steps <= span.last)).any()]
    gaps = centres.searchsorted(empty)
    return np.insert(centres, gaps, empty), np.insert(means, gaps, np.nan)
