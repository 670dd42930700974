"""The micro-batches of a phase that need the most memory. The sampler tells them beforehand."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from dstts.trainer.sampler import Assignment, ClipStream, MicroBatching, deal
from dstts.trainer.schedule import PlannedPhase

CLIPS_LOOKED_AT = 50_000
Clips = list[int]


class Load(NamedTuple):
    """What a micro-batch's memory can follow. Which of these it does follow depends on the family."""

    seconds: float
    clips: int
    padded_seconds: float

    @classmethod
    def of(cls, lengths: Sequence[float]) -> "Load":
        return cls(sum(lengths), len(lengths), len(lengths) * max(lengths))

    def times(self, other: "Load") -> float:
        """How many times the other's memory this needs at the most."""
        return max(own / others for own, others in zip(self, other, strict=True))


@dataclass(frozen=True)
class LargestBatch:
    clips: Clips
    assignments: list[list[Assignment]]  # equally many for each rank. The dearest is first.
    loads: list[Load]  # of each rank, with the highest of each measure
    micro_batches: float  # in a usual step, on one rank
    seconds: float  # of audio in a usual step

    def piles(self, rank: int) -> list[Clips]:
        return [[self.clips[slot] for slot in assignment.slots] for assignment in self.assignments[rank]]


def largest_batch(
    stream: ClipStream,
    phase: PlannedPhase,
    size: MicroBatching,
    overhead: float,
    ranks: int,
    norm_clips: int | None = None,
    looked_at: int = CLIPS_LOOKED_AT,
) -> LargestBatch:
    """The dearest micro-batch, the one with the most clips, the largest when padded, and the longest clip."""
    seconds = stream.seconds
    shares = size.shares or (1,) * ranks
    measures: Sequence[Callable[[Load], tuple[float, ...]]] = (
        lambda load: (load.seconds + overhead * load.clips,),
        lambda load: (load.clips, load.seconds),
        lambda load: (load.padded_seconds, load.seconds),
    )
    piles: dict[float, dict[Load, Clips]] = {share: {} for share in shares}
    drawn: Clips = []
    steps = rounds = 0
    while steps < phase.steps and len(drawn) < min(looked_at, 10 * len(stream)):
        clips = stream.batch(phase.cursor + len(drawn), phase.batch)
        lengths = [seconds[clip] for clip in clips]
        dealt = deal(lengths, overhead, ranks, size.seconds, shares, norm_clips)
        for share, own in zip(shares, dealt, strict=True):
            for slots in (assignment.slots for assignment in own):
                piles[share][Load.of([lengths[slot] for slot in slots])] = [clips[slot] for slot in slots]
        drawn += clips
        steps = steps + 1
        rounds = rounds + len(dealt[0])

    # A column holds a pile for each kind of rank.
    columns = [{share: own[max(own, key=measure)] for share, own in piles.items()} for measure in measures]
    longest = stream.longest if steps < phase.steps else max(drawn, key=seconds.__getitem__)
    if not any(all(longest in pile for pile in column.values()) for column in columns):
        columns.append({share: [longest] for share in piles})
    batch: Clips = []
    assignments: dict[float, list[Assignment]] = {share: [] for share in piles}
    for index, column in enumerate(columns):
        for share, pile in column.items() if column not in columns[:index] else ():
            assignments[share].append(Assignment(tuple(range(len(batch), len(batch) + len(pile)))))
            batch += pile

    def highest(share: float) -> Load:
        loads = (Load.of([seconds[clip] for clip in column[share]]) for column in columns)
        return Load(*map(max, zip(*loads, strict=True)))

    audio = sum(seconds[clip] for clip in drawn)
    by_rank = [assignments[share] for share in shares]
    return LargestBatch(batch, by_rank, list(map(highest, shares)), rounds / steps, audio / steps)
