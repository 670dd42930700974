"""The search behind `batch.micro_seconds: auto`. The trial measures for it, and `dstts plan` estimates.

A rank that runs out of memory in a collective takes the job with it. So the search begins with single clips, and
tries only what the last probe shows to be safe.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache

from dstts.api.spec import Recipe
from dstts.trainer.largest import CLIPS_LOOKED_AT, LargestBatch, Load, largest_batch
from dstts.trainer.sampler import ClipStream, MicroBatching, Shares, deal, relative
from dstts.trainer.schedule import PlannedPhase

# Sizes come from a coarse ladder, so that a little more or less free memory seldom cuts a step up otherwise.
LADDER = [float(f"{2 ** (rung / 4):.2g}") for rung in range(-40, 100)]
STEPS_FOR_A_WHOLE_SHARE = 100
WORTH_A_PROBE = 0.9  # of the micro-batches in a step

# Runs or estimates the largest batch of a size. For each rank, it tells by what factor that may grow.
Probe = Callable[[MicroBatching], Sequence[float]]


class Sizes:
    """The ways to cut up the steps of one phase."""

    def __init__(
        self, stream: ClipStream, phase: PlannedPhase, recipe: Recipe, ranks: int, looked_at: int = CLIPS_LOOKED_AT
    ) -> None:
        self._stream = stream
        self._phase = phase
        self._recipe = recipe
        self._ranks = ranks
        self._looked_at = looked_at
        self.largest = cache(self._largest)
        self.whole_share = cache(self._whole_share)
        self.smallest = _below(stream.seconds[stream.shortest])  # Every clip, or group of batch norm, goes alone.

    def tightened(self, size: MicroBatching) -> MicroBatching:
        """Steps of 240 s are halved by any size from 120 to 239. Only the lowest is safe for an odd step of 230 s."""
        if size.seconds == self.whole_share(size.shares):
            return size
        pairs = zip(self.largest(size).loads, relative(size.shares, self._ranks), strict=True)
        return MicroBatching(min(size.seconds, _above(max(load.seconds / part for load, part in pairs))), size.shares)

    def _largest(self, size: MicroBatching) -> LargestBatch:
        overhead = self._recipe.clip_overhead
        norm_clips = self._recipe.norm_clips
        return largest_batch(self._stream, self._phase, size, overhead, self._ranks, norm_clips, self._looked_at)

    def _whole_share(self, shares: Shares) -> float:
        """The size that makes a step one micro-batch. It ignores where the run stands, so resuming keeps it."""
        cursor = 0
        most = 0.0
        for _ in range(STEPS_FOR_A_WHOLE_SHARE):
            lengths = [self._stream.seconds[clip] for clip in self._stream.batch(cursor, self._phase.batch)]
            dealt = deal(lengths, self._recipe.clip_overhead, self._ranks, math.inf, shares)
            for part, (own,) in zip(relative(shares, self._ranks), dealt, strict=True):
                alone = len(own.slots) == 1  # which any size allows
                most = max(most, sum(lengths[slot] for slot in own.slots) / (1 if alone else part))
            cursor += len(lengths)
        return _above(most)


class Search:
    """It remembers its last probe, so a second search with other shares does not begin anew."""

    def __init__(self, sizes: Sizes, probe: Probe) -> None:
        self._sizes = sizes
        self._probe = probe
        self._last: list[tuple[Load, float]] = []  # what each rank was given, and by what factor that may grow

    def most_that_fits(self, shares: Shares) -> MicroBatching:
        """Or the smallest size, if none does."""
        sizes = self._sizes
        fitting = None
        limit = sizes.whole_share(shares)
        while True:
            size = self._expected_to_fit(limit, shares)
            if fitting and not self._is_worth_a_probe(size, fitting):
                return fitting
            loads = sizes.largest(size).loads
            if loads != [load for load, _ in self._last]:
                self._last = list(zip(loads, self._probe(size), strict=True))
            if all(growth >= 1 for _, growth in self._last):
                fitting = size
            elif size.seconds == sizes.smallest:
                return size
            else:
                limit = _below(size.seconds)

    def _expected_to_fit(self, limit: float, shares: Shares) -> MicroBatching:
        """Finding a size's largest batch takes a while, so this guesses in proportion, and then corrects the guess."""

        def excess(seconds: float) -> float:
            pairs = zip(self._sizes.largest(MicroBatching(seconds, shares)).loads, self._last, strict=True)
            return max(load.times(tried) / max(growth, 1e-9) for load, (tried, growth) in pairs)

        seconds = limit if self._last else self._sizes.smallest
        while seconds > self._sizes.smallest and excess(seconds) > 1:
            seconds = max(_below(seconds / excess(seconds)), self._sizes.smallest)
        while self._last and seconds < limit and excess(_above(seconds)) <= 1:
            seconds = _above(seconds)
        return self._sizes.tightened(MicroBatching(seconds, shares))

    def _is_worth_a_probe(self, size: MicroBatching, fitting: MicroBatching) -> bool:
        if size.seconds <= fitting.seconds:
            return False
        sizes = self._sizes
        far_from_full = all(growth > 2 for _, growth in self._last)
        fewer = sizes.largest(size).micro_batches <= WORTH_A_PROBE * sizes.largest(fitting).micro_batches
        return fewer or far_from_full or size.seconds == sizes.whole_share(size.shares)


def _above(seconds: float) -> float:
    return next(rung for rung in LADDER if rung > seconds)


def _below(seconds: float) -> float:
    return max((rung for rung in LADDER if rung < seconds), default=LADDER[0])
