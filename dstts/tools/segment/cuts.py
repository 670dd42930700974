"""Choose where to cut a recording: only at pauses, and at the longest ones that keep the clips within limits."""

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
# A stretch of speech must reach the first probability, and lasts while it stays above the second.
SPEECH_BEGINS = 0.5
SPEECH_ENDS = 0.35
MARGIN = 0.15  # A clip keeps at most this many seconds of a pause at each end.
CLEAR_PAUSE = 0.4  # A cut is rewarded at a longer pause, and penalised at a shorter one.
LONGEST_PAUSE = 1.5  # No clip contains a longer pause.
WHISPER_WINDOW_SECONDS = 30
_LOST_SPEECH_COST = 1000  # This cost per second outweighs any choice of pauses.


@dataclass(frozen=True)
class Limits:
    """Hold the shortest and longest allowed clip and the shortest pause to cut at, all in seconds."""

    shortest: float = SHORTEST
    longest: float = LONGEST
    pause: float = PAUSE

    def __post_init__(self) -> None:
        if not 0 < self.longest <= WHISPER_WINDOW_SECONDS:
            raise UserError(
                f"--max-seconds must be above 0 and at most {WHISPER_WINDOW_SECONDS}, which Whisper hears at once."
            )
        if not 0 <= self.shortest < self.longest:
            raise UserError(f"--min-seconds must be 0 or more, and less than --max-seconds ({self.longest:g}).")
        if not FRAME_SECONDS <= self.pause <= LONGEST_PAUSE:
            raise UserError(f"--min-pause must be between {FRAME_SECONDS} and {LONGEST_PAUSE} seconds.")


class Activity(NamedTuple):
    """Hold a recording's speech probability and power for each frame, from the voice activity detector."""

    speech: NDArray[np.float32]
    power: NDArray[np.float32]
    seconds: float


class Span(NamedTuple):
    start: float
    end: float
    problem: str = ""  # why this span cannot be a clip; empty if it can


class _Phrase(NamedTuple):
    """Hold the times of a stretch of speech without pauses, including its margins of silence."""

    start: float
    end: float
    pause_after: float


def choose_cuts(activity: Activity, limits: Limits) -> list[Span]:
    """Divide a recording into clips and rejected spans, in the order of time.

    Only pauses of at most `LONGEST_PAUSE` seconds, not counting the clips' margins, are covered by neither.
    """
    spans = _group_into_clips(list(_phrases(activity, limits.pause)), limits)
    edges = [Span(0, 0), *spans, Span(activity.seconds, activity.seconds)]
    gaps = [Span(before.end, after.start, "no speech was found in it.") for before, after in pairwise(edges)]
    return sorted(spans + [gap for gap in gaps if gap.end - gap.start > LONGEST_PAUSE or not spans])


def has_speech(activity: Activity) -> bool:
    return bool((activity.speech >= SPEECH_BEGINS).any())


def _speech_runs(speech: NDArray[np.float32], shortest_pause: float) -> list[tuple[int, int]]:
    """Return the start and end frame of each stretch of speech, bridging pauses shorter than `shortest_pause`."""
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


def _group_into_clips(phrases: Sequence[_Phrase], limits: Limits) -> list[Span]:
    """Join phrases into clips by dynamic programming, to lose the least speech and to cut at the longest pauses."""
    # For each phrase, these hold the least cost before it, and the first phrase of the span that ends with it.
    costs = [0.0]
    firsts = []
    for last, phrase in enumerate(phrases):
        options = []
        for first in range(last, -1, -1):
            seconds = phrase.end - phrases[first].start
            if first < last and (seconds > limits.longest or phrases[first].pause_after > LONGEST_PAUSE):
                break
            options.append(
                (costs[first] + (_LOST_SPEECH_COST * seconds if _length_problem(seconds, limits) else 0), first)
            )
        cost, first = min(options)
        costs.append(cost + CLEAR_PAUSE / min(phrase.pause_after, LONGEST_PAUSE) - 1)
        firsts.append(first)
    spans = []
    last = len(phrases) - 1
    while last >= 0:
        start = phrases[firsts[last]].start
        end = phrases[last].end
        spans.append(Span(start, end, _length_problem(end - start, limits)))
        last = firsts[last] - 1
    return spans[::-1]


def _length_problem(seconds: float, limits: Limits) -> str:
    if seconds > limits.longest:
        return f"it has no pause in {seconds:.1f} s. Raise --max-seconds, or lower --min-pause."
    if seconds < limits.shortest:
        return f"it lasts only {seconds:.2f} s, and fits with neither neighbour. Lower --min-seconds."
    return ""
