"""The micro-batches of a phase that need the most memory."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from dstts.train.sampler import Assignment, ClipStream, deal
from dstts.train.schedule import PlannedPhase

CLIPS_LOOKED_AT = 50_000
Clips = list[int]


@dataclass(frozen=True)
class LargestBatch:
    clips: list[int]
    assignments: list[list[Assignment]]  # equally many for each rank
    micro_batches: float  # in a usual step, on one rank
    seconds: float  # of audio in a usual step


def largest_batch(
    stream: ClipStream, phase: PlannedPhase, cursor: int, overhead: float, ranks: int, norm_clips: int | None = None
) -> LargestBatch:
    """The dearest micro-batch, the one with the most clips, and the longest clip.

    The sampler is deterministic, so they are known beforehand.
    """
    seconds, shares = stream.seconds, phase.batch.shares or (1,) * ranks
    micro_seconds = phase.batch.given_micro_seconds or 720
    measures: Sequence[Callable[[Clips], object]] = (
        lambda pile: sum(seconds[clip] + overhead for clip in pile),
        lambda pile: (len(pile), sum(seconds[clip] for clip in pile)),
    )
    piles: dict[float, list[Clips]] = {share: [] for share in shares}
    drawn: list[int] = []
    steps = rounds = 0
    while steps < phase.steps and len(drawn) < min(CLIPS_LOOKED_AT, 10 * len(stream)):
        clips = stream.batch(cursor + len(drawn), phase.batch)
        dealt = deal([seconds[clip] for clip in clips], overhead, ranks, micro_seconds, shares, norm_clips)
        for share, own in zip(shares, dealt, strict=True):
            piles[share] += [[clips[slot] for slot in assignment.slots] for assignment in own]
        drawn += clips
        steps, rounds = steps + 1, rounds + len(dealt[0])

    # A column holds a pile for each kind of rank.
    columns = [{share: max(own, key=measure) for share, own in piles.items()} for measure in measures]  # type: ignore[arg-type]
    longest = max(range(len(seconds)) if steps < phase.steps else drawn, key=seconds.__getitem__)
    if not any(all(longest in pile for pile in column.values()) for column in columns):
        columns.append({share: [longest] for share in piles})
    batch: list[int] = []
    assignments: dict[float, list[Assignment]] = {share: [] for share in piles}
    for index, column in enumerate(columns):
        for share, pile in column.items() if column not in columns[:index] else ():
            assignments[share].append(Assignment(tuple(range(len(batch), len(batch) + len(pile)))))
            batch += pile
    audio = sum(seconds[clip] for clip in drawn)
    return LargestBatch(batch, [assignments[share] for share in shares], rounds / steps, audio / steps)
