"""Choose the clips of each training step, and assign them to ranks and micro-batches.

Only the assignment depends on the hardware.
"""

import heapq
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import cycle

import numpy as np
from numpy.typing import NDArray

from dstts.api.spec import Draw, Randomness, derive_seed, norm_groups
from dstts.config.schema import BatchSize

_TICKS_PER_SECOND = 10**6  # Durations are integers, whose sums do not depend on where they begin.
_SPAN = 4096  # The epochs of a small dataset are shuffled together, up to this many clips.
_SWAP_PASSES = 3
_FEW_ITEMS = 8  # Fuller bins are nearly even already, and the search for a swap is quadratic.

Shares = tuple[float, ...] | None  # These are the ranks' relative amounts of work. None means equal amounts.


class ClipStream:
    """Provide an endless sequence of clip indices, shuffled anew each epoch. A cursor into it is the only state."""

    def __init__(self, seconds: Sequence[float], seed: int, mix: Sequence[tuple[int, float]] = ()) -> None:
        """Create the stream. `mix` gives the size and the sampling weight of each dataset, if there are several.

        An epoch is then one pass over the first dataset, and the others contribute clips in proportion to their
        weights.
        """
        self.seconds = seconds
        self._seed = seed
        self._sizes = [size for size, _ in mix] or [len(seconds)]
        self._shares = [max(1, round(mix[0][0] * weight / mix[0][1])) for _, weight in mix] or self._sizes
        self._epochs_in_span = max(1, _SPAN // len(self)) if len(self._sizes) == 1 else 1
        self._span_length = self._epochs_in_span * len(self)
        self._span = lru_cache(maxsize=2)(self._make_span)
        self._ticks = np.round(np.asarray(seconds, np.float64) * _TICKS_PER_SECOND).astype(np.int64)
        self.shortest = int(self._ticks.argmin())
        self.longest = int(self._ticks.argmax())
        self._ends = lru_cache(maxsize=2)(self._make_ends)

    def __len__(self) -> int:
        """Return the number of clips in an epoch."""
        return sum(self._shares)

    def __getitem__(self, cursor: int) -> int:
        span, place = divmod(cursor, self._span_length)
        return int(self._span(span)[place])

    def batch(self, cursor: int, size: BatchSize) -> list[int]:
        """Return the global batch that starts at a cursor: as many clips as fit the batch size, and at least one."""
        return [self[place] for place in range(cursor, self.after(cursor, 1, size))]

    def after(self, cursor: int, steps: int, size: BatchSize) -> int:
        """Return the cursor's position after a number of training steps."""
        if size.clips:
            return cursor + steps * size.clips
        assert size.seconds is not None
        for _ in range(steps):
            cursor += self._fitting(cursor, size.seconds)
        return cursor

    def steps_to_draw(self, cursor: int, clips: int, size: BatchSize) -> tuple[int, int]:
        """Return the number of steps needed to consume at least this many clips, and the cursor after those steps."""
        end = cursor + clips
        steps = 0
        while cursor < end:
            cursor = self.after(cursor, 1, size)
            steps += 1
        return steps, cursor

    def _fitting(self, cursor: int, seconds: float) -> int:
        """Count the clips from a cursor that fit in a duration, using bisection so that long plans are fast."""
        ticks_left = round(seconds * _TICKS_PER_SECOND)
        taken = 0
        while True:
            span, place = divmod(cursor + taken, self._span_length)
            ends = self._ends(span)
            reach = int(ends.searchsorted(ends[place] + ticks_left, side="right")) - 1
            taken += reach - place
            if reach < self._span_length:
                return max(taken, 1)
            ticks_left -= int(ends[reach] - ends[place])

    def _make_ends(self, span: int) -> NDArray[np.int64]:
        return np.concatenate([[0], self._ticks[self._span(span)].cumsum()])

    def _make_span(self, span: int) -> NDArray[np.intp]:
        if len(self._sizes) > 1:
            return self._mixed_epoch(span)
        epochs = range(span * self._epochs_in_span, (span + 1) * self._epochs_in_span)
        return _permutations(len(self), [derive_seed(self._seed, "epoch", epoch) for epoch in epochs])

    def _mixed_epoch(self, epoch: int) -> NDArray[np.intp]:
        orders = []
        for dataset, (size, share) in enumerate(zip(self._sizes, self._shares, strict=True)):
            # Each dataset has its own stream, so none of its clips repeats before all have been used.
            first, skipped = divmod(epoch * share, size)
            passes = range(first, first + math.ceil((skipped + share) / size))
            order = _permutations(size, [derive_seed(self._seed, dataset, number) for number in passes])
            orders.append(order[skipped : skipped + share] + sum(self._sizes[:dataset]))
        return np.concatenate(orders)[_permutations(len(self), [derive_seed(self._seed, "epoch", epoch)])]


def _permutations(size: int, seeds: Sequence[int]) -> NDArray[np.intp]:
    """Return one random permutation of `range(size)` for each seed, concatenated."""
    # This uses SplitMix64, since numpy does not promise the same permutation in its next release.
    keys = np.arange(size, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15) + np.array(seeds, np.uint64)[:, None]
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        keys = (keys ^ (keys >> np.uint64(shift))) * np.uint64(factor)
    return np.argsort(keys ^ (keys >> np.uint64(31)), kind="stable").ravel()


def draw(clips: Sequence[int], seed: int, step: int | str) -> tuple[list[Draw], Randomness]:
    """Give each clip of a step its own random state, and also return a random state for the step as a whole."""
    draws = [Draw(clip, slot, Randomness(derive_seed(seed, step, slot, clip))) for slot, clip in enumerate(clips)]
    return draws, Randomness(derive_seed(seed, step, "shared"))


@dataclass(frozen=True)
class Assignment:
    """List the clips of one micro-batch, as indices into the global batch."""

    slots: tuple[int, ...]
    weight: float = 1.0  # A filler has the weight 0, and only makes this rank call the same modules as the others.


@dataclass(frozen=True)
class MicroBatching:
    """Describe how a global batch is split into micro-batches on the current hardware."""

    seconds: float  # This limits the audio in a micro-batch of the rank with the largest share.
    shares: Shares = None


def relative_shares(shares: Sequence[float] | None, ranks: int) -> list[float]:
    """Scale the ranks' shares of the batch so that the largest is 1. Without shares, every rank gets 1."""
    return [share / max(shares) for share in shares] if shares else [1.0] * ranks


def assign_micro_batches(
    seconds: Sequence[float],
    overhead: float,
    ranks: int,
    micro_seconds: float,
    shares: Sequence[float] | None = None,
    norm_clips: int | None = None,
) -> list[list[Assignment]]:
    """Split a global batch into equally many micro-batches per rank, with costs in proportion to the ranks' shares.

    Under ZeRO-2 and ZeRO-3 the ranks wait for each other in every micro-batch, so each micro-batch is balanced, not
    just the totals.
    """
    capacities = relative_shares(shares, ranks)
    costs = {slot: length + overhead for slot, length in enumerate(seconds)}
    groups = [0] * len(seconds) if norm_clips is None else norm_groups(len(seconds), norm_clips)
    min_rounds = math.ceil(sum(min(length, micro_seconds) for length in seconds) / (sum(capacities) * micro_seconds))
    rounds = max(1, min_rounds)
    while True:
        if norm_clips is None:
            dealt = _deal_rounds(costs, capacities, rounds)
        else:
            dealt = _deal_groups(costs, capacities, min(rounds, groups[-1] + 1), groups)
        loads = (
            (capacity, assignment.slots)
            for capacity, assigned in zip(capacities, dealt, strict=True)
            for assignment in assigned
        )
        fits = all(
            len(members) == 1 or sum(seconds[slot] for slot in members) <= capacity * micro_seconds
            for capacity, members in loads
        )
        if fits or (norm_clips is not None and rounds > groups[-1]):
            return dealt
        rounds += 1 + (rounds - min_rounds) // 4  # Search faster when nearly every clip needs its own micro-batch.


def _deal_groups(
    costs: Mapping[int, float], capacities: Sequence[float], rounds: int, groups: Sequence[int]
) -> list[list[Assignment]]:
    """Assign clips to micro-batches so that each batch-norm group stays within one gradient accumulation round.

    A group may span several ranks, since they pool their statistics.
    """
    by_group: dict[int, float] = defaultdict(float)
    for slot, cost in costs.items():
        by_group[groups[slot]] += cost
    dealt = [
        _deal_rounds({slot: cost for slot, cost in costs.items() if groups[slot] in round_groups}, capacities, 1)
        for round_groups in _balance(by_group, [1.0] * rounds)[1.0]
    ]
    return [[assignment for (assignment,) in assigned] for assigned in zip(*dealt, strict=True)]


def _deal_rounds(costs: Mapping[int, float], capacities: Sequence[float], rounds: int) -> list[list[Assignment]]:
    """Distribute clips over a fixed number of micro-batches per rank, balancing their compute costs.

    A micro-batch that would be empty gets the cheapest clip as a dummy, with a loss weight of 0.
    """
    filler = Assignment((min(costs, key=costs.__getitem__),), weight=0.0)
    dealt: list[list[Assignment]] = [[] for _ in capacities]
    for capacity, bins in _balance(costs, [*capacities] * rounds).items():
        receivers = [rank for rank, rank_capacity in enumerate(capacities) if rank_capacity == capacity]
        # The order alternates, so that no rank gets the heaviest micro-batch of every round.
        for rank, members in zip(cycle(receivers + receivers[::-1]), bins):
            dealt[rank].append(Assignment(tuple(sorted(members))) if members else filler)
    return dealt


def _balance(costs: Mapping[int, float], capacities: Sequence[float]) -> dict[float, list[list[int]]]:
    """Distribute items over bins of the given capacities by greedy bin packing, most expensive item first.

    Return the bins grouped by capacity, each group sorted from the heaviest bin to the lightest.
    """
    heaps: dict[float, list[tuple[float, int, list[int]]]] = defaultdict(list)
    for number, capacity in enumerate(capacities):
        heaps[capacity].append((0.0, number, []))
    for item in sorted(costs, key=costs.__getitem__, reverse=True):
        _, capacity = min(((heap[0][0] + costs[item]) / capacity, capacity) for capacity, heap in heaps.items())
        load, number, members = heaps[capacity][0]
        heapq.heapreplace(heaps[capacity], (load + costs[item], number, [*members, item]))
    return {capacity: _even_out([members for *_, members in heap], costs) for capacity, heap in heaps.items()}


def _even_out(bins: list[list[int]], costs: Mapping[int, float]) -> list[list[int]]:
    """Swap items between heavy and light bins, and return the bins from the heaviest to the lightest.

    Greedy packing leaves gaps of up to one item, which matter when a bin holds only a few.
    """

    def load(members: list[int]) -> float:
        return sum(map(costs.__getitem__, members))

    bins.sort(key=load, reverse=True)
    for _ in range(_SWAP_PASSES if max(map(len, bins)) <= _FEW_ITEMS else 0):
        for heavy, light in zip(bins[: len(bins) // 2], reversed(bins), strict=False):
            gap = load(heavy) - load(light)
            swaps = ((abs(gap - 2 * (costs[out] - costs[back])), out, back) for out in heavy for back in light)
            new_gap, out, back = min(swaps, default=(gap, 0, 0))
            if new_gap < gap:
                heavy[heavy.index(out)] = back
                light[light.index(back)] = out
        bins.sort(key=load, reverse=True)
    return bins
