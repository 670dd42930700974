"""Choosing where to cut: only at pauses, and at the longest ones that keep the clips within their limits."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dstts.config.segmenting import LONGEST, PAUSE, SHORTEST
from dstts.errors import UserError

FRAME_SECONDS = 0.032
# probabilities
SPEECH_BEGINS = 0.5
SPEECH_ENDS = 0.35
MARGIN = 0.15  # the most of a pause that a clip keeps at each end
CLEAR_PAUSE = 0.4  # a cut is welcome at a longer pause, and avoided at a shorter one
LONGEST_PAUSE = 1.5  # inside a clip
WHISPERS_WINDOW = 30
_COST_OF_LOSS = 1000  # per second; more than any choice of pauses


@dataclass(frozen=True)
class Limits:
    """In seconds."""

    shortest: float = SHORTEST
    longest: float = LONGEST
    pause: float = PAUSE

    def __post_init__(self) -> None:
        if not 0 < self.longest <= WHISPERS_WINDOW:
            raise UserError(
                f"--max-seconds must be above 0 and at most {WHISPERS_WINDOW}, which Whisper hears at once."
            )
        if not 0 <= self.shortest < self.longest:
            raise UserError(f"--min-seconds must be 0 or more, and less than --max-seconds ({self.longest:g}).")
        if not FRAME_SECONDS <= self.pause <= LONGEST_PAUSE:
            raise UserError(f"--min-pause must be between {FRAME_SECONDS} and {LONGEST_PAUSE} seconds.")


class Activity(NamedTuple):
    speech: NDArray[np.float32]  # each frame's probability
    power: NDArray[np.float32]
    seconds: float


class Span(NamedTuple):
    start: float
    end: float
    problem: str = ""  # why it is no clip


class _Phrase(NamedTuple):
    """Speech with no pause in it, and its margins."""

    start: float
    end: float
    pause_after: float


def choose_cuts(activity: Activity, limits: Limits) -> list[Span]:
    """In order. All that they leave uncovered is pauses, and the margins of those no longer than LONGEST_PAUSE."""
    spans = _group(list(_phrases(activity, limits.pause)), limits)
    edges = [Span(0, 0), *spans, Span(activity.seconds, activity.seconds)]
    gaps = [Span(before.end, after.start, "no speech was found in it.") for before, after in pairwise(edges)]
    return sorted(spans + [gap for gap in gaps if gap.end - gap.start > LONGEST_PAUSE or not spans])


def has_speech(activity: Activity) -> bool:
    return bool((activity.speech >= SPEECH_BEGINS).any())


def _speech_runs(speech: NDArray[np.float32], shortest_pause: float) -> list[tuple[int, int]]:
    """The first frame of each, and the one after its last."""
    edges = np.diff(speech >= SPEECH_ENDS, prepend=False, append=False).nonzero()[0].tolist()
    runs: list[tuple[int, int]] = []
    for first, last in zip(edges[::2], edges[1::2], strict=True):
        if runs and (first - runs[-1][1]) * FRAME_SECONDS < shortest_pause:
            first = runs.pop()[0]
        runs.append((first, last))
    return [(first, last) for first, last in runs if speech[first:last].max() >= SPEECH_BEGINS]


def _phrases(activity: Activity, shortest_pause: float) -> Iterator[_Phrase]:
    runs = _speech_runs(activity.speech, shortest_pause)
    if not runs:
        return
    start = max(0, runs[0][0] * FRAME_SECONDS - MARGIN)
    for (_, first), (last, _) in pairwise(runs):
        end = first * FRAME_SECONDS + MARGIN
        next_start = last * FRAME_SECONDS - MARGIN
        if end > next_start:  # The margins would overlap, so they meet where the pause is quietest.
            end = next_start = (first + int(activity.power[first:last].argmin()) + 0.5) * FRAME_SECONDS
        yield _Phrase(start, end, (last - first) * FRAME_SECONDS)
        start = next_start
    yield _Phrase(start, min(activity.seconds, runs[-1][1] * FRAME_SECONDS + MARGIN), math.inf)


def _group(phrases: Sequence[_Phrase], limits: Limits) -> list[Span]:
    """Join phrases into clips, by dynamic programming: lose the least speech, and then cut at the best pauses."""
    # by phrase: the least cost before it, and where the span that ends with it begins
    costs = [0.0]
    firsts = []
    for last, phrase in enumerate(phrases):
        options = []
        for first in range(last, -1, -1):
            seconds = phrase.end - phrases[first].start
            if first < last and (seconds > limits.longest or phrases[first].pause_after > LONGEST_PAUSE):
                break
            options.append((costs[first] + (_COST_OF_LOSS * seconds if _problem(seconds, limits) else 0), first))
        cost, first = min(options)
        costs.append(cost + CLEAR_PAUSE / min(phrase.pause_after, LONGEST_PAUSE) - 1)
        firsts.append(first)
    spans = []
    last = len(phrases) - 1
    while last >= 0:
        start = phrases[firsts[last]].start
        end = phrases[last].end
        spans.append(Span(start, end, _problem(end - start, limits)))
        last = firsts[last] - 1
    return spans[::-1]


def _problem(seconds: float, limits: Limits) -> str:
    if seconds > limits.longest:
        return f"it has no pause in {seconds:.1f} s. Raise --max-seconds, or lower --min-pause."
    if seconds < limits.shortest:
        return f"it lasts only {seconds:.2f} s, and fits with neither neighbour. Lower --min-seconds."
    return ""
