"""Which clips make up a step, and which rank and micro-batch gets each. Only the second depends on the hardware."""

import heapq
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from dstts.config.schema import BatchSize
from dstts.spec import Chance, Draw, derive_seed


class ClipStream:
    """An endless row of shuffled epochs. A cursor into it is the sampler's whole state."""

    def __init__(self, seconds: Sequence[float], seed: int, mix: Sequence[tuple[int, float]] = ()) -> None:
        """With a mix, an epoch is one pass over its first dataset, and the others' shares follow their weights."""
        self._seconds, self._seed = seconds, seed
        self._sizes = [size for size, _ in mix] or [len(seconds)]
        self._shares = [max(1, round(mix[0][0] * weight / mix[0][1])) for _, weight in mix] or self._sizes
        self._epoch = lru_cache(maxsize=2)(self._make_epoch)

    def __len__(self) -> int:
        """The clips in an epoch."""
        return sum(self._shares)

    def __getitem__(self, cursor: int) -> int:
        epoch, place = divmod(cursor, len(self))
        return int(self._epoch(epoch)[place])

    def batch(self, cursor: int, size: BatchSize) -> list[int]:
        """The clips from the cursor on that fit the size, and at least one."""
        if size.clips:
            return [self[cursor + offset] for offset in range(size.clips)]
        assert size.seconds is not None
        clips: list[int] = []
        room = size.seconds
        while (room := room - self._seconds[clip := self[cursor + len(clips)]]) >= 0 or not clips:
            clips.append(clip)
        return clips

    def steps_to_draw(self, cursor: int, clips: int, size: BatchSize) -> tuple[int, int]:
        """The number of steps that draw at least this many clips, and the cursor after them."""
        end, steps = cursor + clips, 0
        while cursor < end:
            cursor += len(self.batch(cursor, size))
            steps += 1
        return steps, cursor

    def _make_epoch(self, epoch: int) -> NDArray[np.intp]:
        if len(self._sizes) == 1:
            return _permutation(len(self), derive_seed(self._seed, "epoch", epoch))
        parts = []
        for dataset, (size, share) in enumerate(zip(self._sizes, self._shares, strict=True)):
            # Each dataset is a stream of its own, so none of its clips comes again before all have come.
            first, skipped = divmod(epoch * share, size)
            passes = range(first, first + math.ceil((skipped + share) / size))
            order = np.concatenate([_permutation(size, derive_seed(self._seed, dataset, number)) for number in passes])
            parts.append(order[skipped : skipped + share] + sum(self._sizes[:dataset]))
        return np.concatenate(parts)[_permutation(len(self), derive_seed(self._seed, "epoch", epoch))]


def _permutation(size: int, seed: int) -> NDArray[np.intp]:
    # SplitMix64, since numpy does not promise the same permutation in its next release.
    keys = np.arange(size, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(seed)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        keys = (keys ^ (keys >> np.uint64(shift))) * np.uint64(factor)
    return np.argsort(keys ^ (keys >> np.uint64(31)), kind="stable")


def draw(clips: Sequence[int], seed: int, step: int | str) -> tuple[list[Draw], Chance]:
    """A step's clips with the randomness of each, and the randomness that they share."""
    draws = [Draw(clip, slot, Chance(derive_seed(seed, step, slot, clip))) for slot, clip in enumerate(clips)]
    return draws, Chance(derive_seed(seed, step, "shared"))


@dataclass(frozen=True)
class Hand:
    """The clips of one micro-batch, as places in the global batch."""

    slots: tuple[int, ...]
    counts: bool = True  # False: a repeat with no weight, so that this rank calls the same modules as the others


def deal(seconds: Sequence[float], overhead: float, ranks: int, micro_seconds: float) -> list[list[Hand]]:
    """Split a global batch into equally many micro-batches for each rank, of nearly equal cost.

    Ranks wait for each other in every micro-batch under ZeRO-2 and 3, so those are balanced, not just the totals.
    """
    rounds = math.ceil(sum(min(length, micro_seconds) for length in seconds) / (ranks * micro_seconds))
    while True:
        piles = _balance([length + overhead for length in seconds], ranks * rounds)
        if all(len(pile) < 2 or sum(seconds[slot] for slot in pile) <= micro_seconds for pile in piles):
            break
        rounds += 1
    filler = Hand((min(range(len(seconds)), key=seconds.__getitem__),), counts=False)
    hands = [Hand(tuple(sorted(pile))) if pile else filler for pile in piles]
    # Back and forth, so that no rank gets the heaviest pile of every round.
    by_round = [
        hands[start : start + ranks][:: -1 if start // ranks % 2 else 1] for start in range(0, len(hands), ranks)
    ]
    return [[round_[rank] for round_ in by_round] for rank in range(ranks)]


def _balance(costs: Sequence[float], count: int) -> list[list[int]]:
    """The dearest item goes on the lightest pile, and so on. Returns the heaviest pile first."""
    heap: list[tuple[float, int, list[int]]] = [(0.0, number, []) for number in range(count)]
    for item in sorted(range(len(costs)), key=costs.__getitem__, reverse=True):
        load, number, pile = heap[0]
        heapq.heapreplace(heap, (load + costs[item], number, [*pile, item]))
    return [pile for _, _, pile in sorted(heap, key=lambda entry: (-entry[0], entry[1]))]
