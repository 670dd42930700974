"""Search for the largest micro-batch size that fits in memory, for `batch.micro_seconds: auto`.

Training measures the memory with trial steps, and `dstts plan` estimates it. A rank that runs out of memory during a
collective ends the whole job. So the search begins with single clips, and tries only sizes that the previous probe has
shown to be safe.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import NamedTuple

from dstts.api.spec import Recipe
from dstts.trainer.sampler import Assignment, ClipStream, MicroBatching, Shares, assign_micro_batches, relative_shares
from dstts.trainer.schedule import PlannedPhase

# Sizes come from a coarse geometric series, so that small changes in free memory seldom change how batches are split.
LADDER = [float(f"{2 ** (rung / 4):.2g}") for rung in range(-40, 100)]
STEPS_FOR_A_WHOLE_SHARE = 100
WORTH_A_PROBE = 0.9  # A larger size is worth probing if it needs at most this fraction of the micro-batches.
MAX_SIMULATED_CLIPS = 50_000
Clips = list[int]

# A probe runs or estimates the worst-case batch of a size, and returns the factor by which each rank's may grow.
Probe = Callable[[MicroBatching], Sequence[float]]


class Load(NamedTuple):
    """Hold a micro-batch's size as seconds of audio, as a number of clips, and as seconds including padding.

    Which of the three determines its memory use depends on the model family.
    """

    seconds: float
    clips: int
    padded_seconds: float

    @classmethod
    def of(cls, lengths: Sequence[float]) -> "Load":
        return cls(sum(lengths), len(lengths), len(lengths) * max(lengths))

    def memory_ratio(self, other: "Load") -> float:
        """Return an upper bound on the ratio of this micro-batch's memory use to another's."""
        return max(size / other_size for size, other_size in zip(self, other, strict=True))


@dataclass(frozen=True)
class LargestBatch:
    """Hold a synthetic global batch that gives every rank the phase's most memory-hungry micro-batches."""

    clips: Clips
    assignments: list[list[Assignment]]  # Each rank has equally many, with the most expensive first.
    loads: list[Load]  # These hold each rank's maximum of each measure.
    micro_batches: float  # One rank processes this many in an average step.
    seconds: float  # An average step has this much audio.

    def clips_by_micro_batch(self, rank: int) -> list[Clips]:
        """Return the clips of each of one rank's micro-batches."""
        return [[self.clips[slot] for slot in assignment.slots] for assignment in self.assignments[rank]]


def largest_batch(
    stream: ClipStream,
    phase: PlannedPhase,
    size: MicroBatching,
    overhead: float,
    ranks: int,
    norm_clips: int | None = None,
    looked_at: int = MAX_SIMULATED_CLIPS,
) -> LargestBatch:
    """Simulate a phase's sampling, and build a batch from its worst-case micro-batches.

    Those are the micro-batches with the most compute, the most clips and the largest padded size, and the longest clip.
    """
    seconds = stream.seconds
    shares = size.shares or (1,) * ranks
    measures: Sequence[Callable[[Load], tuple[float, ...]]] = (
        lambda load: (load.seconds + overhead * load.clips,),
        lambda load: (load.clips, load.seconds),
        lambda load: (load.padded_seconds, load.seconds),
    )
    candidates: dict[float, dict[Load, Clips]] = {share: {} for share in shares}
    drawn: Clips = []
    steps = rounds = 0
    while steps < phase.steps and len(drawn) < min(looked_at, 10 * len(stream)):
        clips = stream.batch(phase.cursor + len(drawn), phase.batch)
        lengths = [seconds[clip] for clip in clips]
        dealt = assign_micro_batches(lengths, overhead, ranks, size.seconds, shares, norm_clips)
        for share, assigned in zip(shares, dealt, strict=True):
            for slots in (assignment.slots for assignment in assigned):
                candidates[share][Load.of([lengths[slot] for slot in slots])] = [clips[slot] for slot in slots]
        drawn += clips
        steps += 1
        rounds += len(dealt[0])

    # Each worst case holds one micro-batch for each distinct value in `shares`.
    worst_cases = [
        {share: by_load[max(by_load, key=measure)] for share, by_load in candidates.items()} for measure in measures
    ]
    longest = stream.longest if steps < phase.steps else max(drawn, key=seconds.__getitem__)
    if not any(all(longest in micro_batch for micro_batch in worst_case.values()) for worst_case in worst_cases):
        worst_cases.append({share: [longest] for share in candidates})
    batch: Clips = []
    assignments: dict[float, list[Assignment]] = {share: [] for share in candidates}
    for index, worst_case in enumerate(worst_cases):
        for share, micro_batch in worst_case.items() if worst_case not in worst_cases[:index] else ():
            assignments[share].append(Assignment(tuple(range(len(batch), len(batch) + len(micro_batch)))))
            batch += micro_batch

    def max_load(share: float) -> Load:
        loads = (Load.of([seconds[clip] for clip in worst_case[share]]) for worst_case in worst_cases)
        return Load(*map(max, zip(*loads, strict=True)))

    audio = sum(seconds[clip] for clip in drawn)
    by_rank = [assignments[share] for share in shares]
    return LargestBatch(batch, by_rank, list(map(max_load, shares)), rounds / steps, audio / steps)


class MicroBatchSizes:
    """Compute and cache how one phase's batches are split at each candidate micro-batch size."""

    def __init__(
        self, stream: ClipStream, phase: PlannedPhase, recipe: Recipe, ranks: int, looked_at: int = MAX_SIMULATED_CLIPS
    ) -> None:
        self._stream = stream
        self._phase = phase
        self._recipe = recipe
        self._ranks = ranks
        self.largest = cache(
            partial(
                largest_batch,
                stream,
                phase,
                overhead=recipe.clip_overhead,
                ranks=ranks,
                norm_clips=recipe.norm_clips,
                looked_at=looked_at,
            )
        )
        self.whole_share = cache(self._whole_share)
        # At this size, each clip or batch-norm group is a micro-batch of its own.
        self.smallest = _next_size_below(stream.seconds[stream.shortest])

    def tightened(self, size: MicroBatching) -> MicroBatching:
        """Lower a micro-batch size to the smallest one that splits the phase's batches in the same way.

        Any size from 120 s to 239 s halves a batch of 240 s, but only the lowest is safe for an unusual batch of 230 s.
        """
        if size.seconds == self.whole_share(size.shares):
            return size
        pairs = zip(self.largest(size).loads, relative_shares(size.shares, self._ranks), strict=True)
        return MicroBatching(
            min(size.seconds, _next_size_above(max(load.seconds / part for load, part in pairs))), size.shares
        )

    def _whole_share(self, shares: Shares) -> float:
        """Return the micro-batch size at which no gradient accumulation is needed.

        It does not depend on the run's position, so a resumed run finds the same size.
        """
        cursor = 0
        max_seconds = 0.0
        for _ in range(STEPS_FOR_A_WHOLE_SHARE):
            lengths = [self._stream.seconds[clip] for clip in self._stream.batch(cursor, self._phase.batch)]
            dealt = assign_micro_batches(lengths, self._recipe.clip_overhead, self._ranks, math.inf, shares)
            for part, (assignment,) in zip(relative_shares(shares, self._ranks), dealt, strict=True):
                alone = len(assignment.slots) == 1  # A single clip is allowed at any size.
                max_seconds = max(max_seconds, sum(lengths[slot] for slot in assignment.slots) / (1 if alone else part))
            cursor += len(lengths)
        return _next_size_above(max_seconds)


class MicroBatchSearch:
    """Search for a micro-batch size by probing memory use. A later search with other shares reuses the last probe."""

    def __init__(self, sizes: MicroBatchSizes, probe: Probe) -> None:
        self._sizes = sizes
        self._probe = probe
        self._last: list[tuple[Load, float]] = []  # This holds each rank's last load and its safe growth factor.

    def largest_that_fits(self, shares: Shares) -> MicroBatching:
        """Return the largest micro-batch size that fits in memory on every rank, or the smallest size if none does."""
        fitting = None
        limit = self._sizes.whole_share(shares)
        while True:
            size = self._expected_to_fit(limit, shares)
            if fitting and not self._is_worth_a_probe(size, fitting):
                return fitting
            loads = self._sizes.largest(size).loads
            if loads != [load for load, _ in self._last]:
                self._last = list(zip(loads, self._probe(size), strict=True))
            if all(growth >= 1 for _, growth in self._last):
                fitting = size
            elif size.seconds == self._sizes.smallest:
                return size
            else:
                limit = _next_size_below(size.seconds)

    def _expected_to_fit(self, limit: float, shares: Shares) -> MicroBatching:
        """Return the largest size up to `limit` that the last probe shows to be safe.

        Finding the worst-case batch for a size is slow, so this extrapolates linearly first and then corrects the
        guess.
        """

        def excess(seconds: float) -> float:
            pairs = zip(self._sizes.largest(MicroBatching(seconds, shares)).loads, self._last, strict=True)
            return max(load.memory_ratio(tried) / max(growth, 1e-9) for load, (tried, growth) in pairs)

        seconds = limit if self._last else self._sizes.smallest
        while seconds > self._sizes.smallest and excess(seconds) > 1:
            seconds = max(_next_size_below(seconds / excess(seconds)), self._sizes.smallest)
        while self._last and seconds < limit and excess(_next_size_above(seconds)) <= 1:
            seconds = _next_size_above(seconds)
        return self._sizes.tightened(MicroBatching(seconds, shares))

    def _is_worth_a_probe(self, size: MicroBatching, fitting: MicroBatching) -> bool:
        if size.seconds <= fitting.seconds:
            return False
        far_from_full = all(growth > 2 for _, growth in self._last)
        fewer = self._sizes.largest(size).micro_batches <= WORTH_A_PROBE * self._sizes.largest(fitting).micro_batches
        return fewer or far_from_full or size.seconds == self._sizes.whole_share(size.shares)


def _next_size_above(seconds: float) -> float:
    return next(rung for rung in LADDER if rung > seconds)


def _next_size_below(seconds: float) -> float:
    return max((rung for rung in LADDER if rung < seconds), default=LADDER[0])
