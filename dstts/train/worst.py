"""The micro-batches that will take the most memory. The sampler is deterministic, so they are known beforehand."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from dstts.train.sampler import ClipStream, Hand, deal
from dstts.train.schedule import Stage

CLIPS_LOOKED_AT = 50_000

Pile = list[int]


@dataclass(frozen=True)
class Worst:
    clips: list[int]
    hands: list[list[Hand]]  # equally many for each rank
    micro_batches: float  # in a usual step, on one rank
    seconds: float  # of audio in a usual step


def worst_batch(
    stream: ClipStream, stage: Stage, cursor: int, overhead: float, ranks: int, norm_clips: int | None = None
) -> Worst:
    """The dearest micro-batch, the one with the most clips, and the longest clip."""
    seconds, shares = stream.seconds, stage.batch.shares or (1,) * ranks
    assert stage.batch.micro_seconds is not None
    measures: Sequence[Callable[[Pile], object]] = (
        lambda pile: sum(seconds[clip] + overhead for clip in pile),
        lambda pile: (len(pile), sum(seconds[clip] for clip in pile)),
    )
    piles: dict[float, list[Pile]] = {share: [] for share in shares}
    drawn: list[int] = []
    steps = rounds = 0
    while steps < stage.steps and len(drawn) < min(CLIPS_LOOKED_AT, 10 * len(stream)):
        clips = stream.batch(cursor + len(drawn), stage.batch)
        dealt = deal([seconds[clip] for clip in clips], overhead, ranks, stage.batch.micro_seconds, shares, norm_clips)
        for share, own in zip(shares, dealt, strict=True):
            piles[share] += [[clips[slot] for slot in hand.slots] for hand in own]
        drawn += clips
        steps, rounds = steps + 1, rounds + len(dealt[0])

    # A column holds a pile for each kind of rank.
    columns = [{share: max(own, key=measure) for share, own in piles.items()} for measure in measures]  # type: ignore[arg-type]
    longest = max(range(len(seconds)) if steps < stage.steps else drawn, key=seconds.__getitem__)
    if not any(all(longest in pile for pile in column.values()) for column in columns):
        columns.append({share: [longest] for share in piles})
    batch: list[int] = []
    hands: dict[float, list[Hand]] = {share: [] for share in piles}
    for index, column in enumerate(columns):
        for share, pile in column.items() if column not in columns[:index] else ():
            hands[share].append(Hand(tuple(range(len(batch), len(batch) + len(pile)))))
            batch += pile
    audio = sum(seconds[clip] for clip in drawn)
    return Worst(batch, [hands[share] for share in shares], rounds / steps, audio / steps)
