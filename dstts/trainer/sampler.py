"""Which clips make up a step, and which rank and micro-batch gets each. Only the second depends on the hardware."""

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

_TICKS = 10**6  # to a second. Whole numbers add up alike wherever a sum begins.
_SPAN = 4096  # The epochs of a small dataset are shuffled together, up to this many clips.

Shares = tuple[float, ...] | None  # of each rank. None: equal


class ClipStream:
    """An endless row of shuffled epochs. A cursor into it is the sampler's whole state."""

    def __init__(self, seconds: Sequence[float], seed: int, mix: Sequence[tuple[int, float]] = ()) -> None:
        """With a mix, an epoch is one pass over its first dataset, and the others' shares follow their weights."""
        self.seconds = seconds
        self._seed = seed
        self._sizes = [size for size, _ in mix] or [len(seconds)]
        self._shares = [max(1, round(mix[0][0] * weight / mix[0][1])) for _, weight in mix] or self._sizes
        self._epochs_in_span = max(1, _SPAN // len(self)) if len(self._sizes) == 1 else 1
        self._span_length = self._epochs_in_span * len(self)
        self._span = lru_cache(maxsize=2)(self._make_span)
        self._ticks = np.round(np.asarray(seconds, np.float64) * _TICKS).astype(np.int64)
        # clips
        self.shortest = int(self._ticks.argmin())
        self.longest = int(self._ticks.argmax())
        self._ends = lru_cache(maxsize=2)(self._make_ends)

    def __len__(self) -> int:
        """The clips in an epoch."""
        return sum(self._shares)

    def __getitem__(self, cursor: int) -> int:
        span, place = divmod(cursor, self._span_length)
        return int(self._span(span)[place])

    def batch(self, cursor: int, size: BatchSize) -> list[int]:
        """The clips from the cursor on that fit the size, and at least one."""
        return [self[place] for place in range(cursor, self.after(cursor, 1, size))]

    def after(self, cursor: int, steps: int, size: BatchSize) -> int:
        """The cursor after that many steps."""
        if size.clips:
            return cursor + steps * size.clips
        assert size.seconds is not None
        for _ in range(steps):
            cursor += self._fitting(cursor, size.seconds)
        return cursor

    def steps_to_draw(self, cursor: int, clips: int, size: BatchSize) -> tuple[int, int]:
        """The number of steps that draw at least this many clips, and the cursor after them."""
        end = cursor + clips
        steps = 0
        while cursor < end:
            cursor = self.after(cursor, 1, size)
            steps += 1
        return steps, cursor

    def _fitting(self, cursor: int, seconds: float) -> int:
        """By bisection, so that a plan of a million steps is quick to make."""
        room = round(seconds * _TICKS)
        taken = 0
        while True:
            span, place = divmod(cursor + taken, self._span_length)
            ends = self._ends(span)
            reach = int(ends.searchsorted(ends[place] + room, side="right")) - 1
            taken += reach - place
            if reach < self._span_length:
                return max(taken, 1)
            room -= int(ends[reach] - ends[place])

    def _make_ends(self, span: int) -> NDArray[np.int64]:
        return np.concatenate([[0], self._ticks[self._span(span)].cumsum()])

    def _make_span(self, span: int) -> NDArray[np.intp]:
        if len(self._sizes) > 1:
            return self._mixed_epoch(span)
        epochs = range(span * self._epochs_in_span, (span + 1) * self._epochs_in_span)
        return _permutations(len(self), [derive_seed(self._seed, "epoch", epoch) for epoch in epochs])

    def _mixed_epoch(self, epoch: int) -> NDArray[np.intp]:
        parts = []
        for dataset, (size, share) in enumerate(zip(self._sizes, self._shares, strict=True)):
            # Each dataset is a stream of its own, so none of its clips comes again before all have come.
            first, skipped = divmod(epoch * share, size)
            passes = range(first, first + math.ceil((skipped + share) / size))
            order = _permutations(size, [derive_seed(self._seed, dataset, number) for number in passes])
            parts.append(order[skipped : skipped + share] + sum(self._sizes[:dataset]))
        return np.concatenate(parts)[_permutations(len(self), [derive_seed(self._seed, "epoch", epoch)])]


def _permutations(size: int, seeds: Sequence[int]) -> NDArray[np.intp]:
    """One for each seed, end to end."""
    # SplitMix64, since numpy does not promise the same permutation in its next release.
    keys = np.arange(size, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15) + np.array(seeds, np.uint64)[:, None]
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        keys = (keys ^ (keys >> np.uint64(shift))) * np.uint64(factor)
    return np.argsort(keys ^ (keys >> np.uint64(31)), kind="stable").ravel()


def draw(clips: Sequence[int], seed: int, step: int | str) -> tuple[list[Draw], Randomness]:
    """A step's clips with the randomness of each, and the randomness that they share."""
    draws = [Draw(clip, slot, Randomness(derive_seed(seed, step, slot, clip))) for slot, clip in enumerate(clips)]
    return draws, Randomness(derive_seed(seed, step, "shared"))


@dataclass(frozen=True)
class Assignment:
    """The clips of one micro-batch, as places in the global batch."""

    slots: tuple[int, ...]
    weight: float = 1.0  # 0: a filler, so that this rank calls the same modules as the others


@dataclass(frozen=True)
class MicroBatching:
    """How a step is cut up on this hardware."""

    seconds: float  # the most in a micro-batch of the rank with the largest share
    shares: Shares = None


def relative(shares: Sequence[float] | None, ranks: int) -> list[float]:
    """Each rank's share as a part of the largest."""
    return [share / max(shares) for share in shares] if shares else [1.0] * ranks


def deal(
    seconds: Sequence[float],
    overhead: float,
    ranks: int,
    micro_seconds: float,
    shares: Sequence[float] | None = None,
    norm_clips: int | None = None,
) -> list[list[Assignment]]:
    """Split a global batch into equally many micro-batches for each rank, of a cost that follows its share.

    Ranks wait for each other in every micro-batch under ZeRO-2 and 3, so those are balanced, not just the totals.
    """
    parts = relative(shares, ranks)
    costs = {slot: length + overhead for slot, length in enumerate(seconds)}
    groups = [0] * len(seconds) if norm_clips is None else norm_groups(len(seconds), norm_clips)
    fewest = math.ceil(sum(min(length, micro_seconds) for length in seconds) / (sum(parts) * micro_seconds))
    rounds = max(1, fewest)
    while True:
        if norm_clips is None:
            dealt = _deal_rounds(costs, parts, rounds)
        else:
            dealt = _deal_groups(costs, parts, min(rounds, groups[-1] + 1), groups)
        loads = ((part, assignment.slots) for part, own in zip(parts, dealt, strict=True) for assignment in own)
        fits = all(
            len(pile) == 1 or sum(seconds[slot] for slot in pile) <= part * micro_seconds for part, pile in loads
        )
        if fits or (norm_clips is not None and rounds > groups[-1]):
            return dealt
        rounds += 1 + (rounds - fewest) // 4  # Where nearly every clip must go alone, the answer is far off.


def _deal_groups(
    costs: Mapping[int, float], parts: Sequence[float], rounds: int, groups: Sequence[int]
) -> list[list[Assignment]]:
    """A group of batch norm may span the ranks, which pool their statistics, but never two rounds."""
    by_group: dict[int, float] = defaultdict(float)
    for slot, cost in costs.items():
        by_group[groups[slot]] += cost
    dealt = [
        _deal_rounds({slot: cost for slot, cost in costs.items() if groups[slot] in together}, parts, 1)
        for together in _balance(by_group, [1.0] * rounds)[1.0]
    ]
    return [[assignment for (assignment,) in own] for own in zip(*dealt, strict=True)]


def _deal_rounds(costs: Mapping[int, float], parts: Sequence[float], rounds: int) -> list[list[Assignment]]:
    filler = Assignment((min(costs, key=costs.__getitem__),), weight=0.0)
    dealt: list[list[Assignment]] = [[] for _ in parts]
    for part, own in _balance(costs, [*parts] * rounds).items():
        takers = [rank for rank, own_part in enumerate(parts) if own_part == part]
        # Back and forth, so that no rank gets the heaviest pile of every round.
        for rank, pile in zip(cycle(takers + takers[::-1]), own):
            dealt[rank].append(Assignment(tuple(sorted(pile))) if pile else filler)
    return dealt


def _balance(costs: Mapping[int, float], parts: Sequence[float]) -> dict[float, list[list[int]]]:
    """A pile for each part. The dearest item goes where it is done soonest, and so on. The heaviest pile is first."""
    heaps: dict[float, list[tuple[float, int, list[int]]]] = defaultdict(list)
    for number, part in enumerate(parts):
        heaps[part].append((0.0, number, []))
    for item in sorted(costs, key=costs.__getitem__, reverse=True):
        _, part = min(((heap[0][0] + costs[item]) / part, part) for part, heap in heaps.items())
        load, number, pile = heaps[part][0]
        heapq.heapreplace(heaps[part], (load + costs[item], number, [*pile, item]))
    return {part: [entry[2] for entry in sorted(heap, key=lambda e: (-e[0], e[1]))] for part, heap in heaps.items()}
