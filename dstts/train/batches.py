"""Turning global batches into this rank's micro-batches, one step ahead of their use."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeVar

import torch
from torch import Tensor

from dstts.api.spec import Batch, Features, Phase
from dstts.config.schema import BatchSize
from dstts.errors import UserError
from dstts.storage.tensors import map_tensors
from dstts.train.job import Job
from dstts.train.sampler import Assignment, ClipStream, deal, draw
from dstts.train.schedule import PlannedPhase

T = TypeVar("T")
CLIPS_LOOKED_AT = 50_000  # for the largest batch
Clips = list[int]


@dataclass(frozen=True)
class MicroBatch:
    batch: Batch
    weight: float  # 1, or 0 for a filler
    clips: Sequence[int]


@dataclass(frozen=True)
class StepBatch:
    """This rank's part of one global batch."""

    clips: Sequence[int]  # of all ranks
    counts: Mapping[str, float]
    micro_batches: list[MicroBatch]
    problem: str | None = None  # why it could not be loaded


@dataclass(frozen=True)
class BatchLoader:
    job: Job
    phase: Phase
    features: Features
    size: BatchSize

    def load(self, clips: Sequence[int], step: int | str) -> StepBatch:
        job, size = self.job, self.size
        assert size.micro_seconds is not None
        seconds = [job.corpus.seconds[clip] for clip in clips]
        assignments = deal(
            seconds, job.recipe.clip_overhead, job.ranks.size, size.micro_seconds, size.shares, job.recipe.norm_clips
        )
        try:
            return self.load_assigned(clips, step, assignments[job.ranks.rank])
        except UserError as error:  # Only this rank knows, so it must not act alone.
            return StepBatch(clips, {}, [], problem=str(error))

    def load_assigned(self, clips: Sequence[int], step: int | str, assignments: Sequence[Assignment]) -> StepBatch:
        draws, shared = draw(clips, self.job.config.seed, step)
        plan = self.phase.plan(draws, shared, self.features)
        micro_batches = [
            MicroBatch(
                to_device(plan.load([draws[slot] for slot in assignment.slots]), self.job.ranks.device),
                assignment.weight,
                [clips[slot] for slot in assignment.slots],
            )
            for assignment in assignments
        ]
        return StepBatch(clips, plan.counts, micro_batches)


def to_device(batch: Batch, device: torch.device) -> Batch:
    def move(tensor: Tensor) -> Tensor:
        # A copy from memory that is not pinned would wait for all that the GPU has yet to do.
        return (tensor.contiguous().pin_memory() if torch.cuda.is_available() else tensor).to(device, non_blocking=True)

    return batch if device.type == "cpu" else map_tensors(move, batch)


def ahead_of_time(items: Iterable[T], device: torch.device) -> Iterator[T]:
    """Make the next item in a thread while a GPU works on this one. On a CPU that would only compete for the cores."""
    if device.type == "cpu":
        yield from items
        return
    source = iter(items)
    with ThreadPoolExecutor(1, initializer=torch.cuda.set_device, initargs=(device,)) as thread:
        upcoming = thread.submit(next, source, None)
        while (item := upcoming.result()) is not None:
            upcoming = thread.submit(next, source, None)
            yield item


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
    assert phase.batch.micro_seconds is not None
    measures: Sequence[Callable[[Clips], object]] = (
        lambda pile: sum(seconds[clip] + overhead for clip in pile),
        lambda pile: (len(pile), sum(seconds[clip] for clip in pile)),
    )
    piles: dict[float, list[Clips]] = {share: [] for share in shares}
    drawn: list[int] = []
    steps = rounds = 0
    while steps < phase.steps and len(drawn) < min(CLIPS_LOOKED_AT, 10 * len(stream)):
        clips = stream.batch(cursor + len(drawn), phase.batch)
        dealt = deal([seconds[clip] for clip in clips], overhead, ranks, phase.batch.micro_seconds, shares, norm_clips)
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
