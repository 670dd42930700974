"""Turning global batches into this rank's micro-batches, one step ahead of their use."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

import torch
from torch import Tensor

from dstts.api.spec import Batch, Features, Phase
from dstts.errors import UserError
from dstts.storage.tensors import map_tensors
from dstts.train.job import Job
from dstts.train.sampler import Assignment, ClipStream, MicroBatching, deal, draw
from dstts.train.schedule import PlannedPhase

T = TypeVar("T")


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
    size: MicroBatching

    @contextmanager
    def steps(self, stream: ClipStream, phase: PlannedPhase, done: int, cursor: int) -> Iterator[Iterator[StepBatch]]:
        """The phase's batches after step `done`."""
        yield ahead_of_time(self._in_turn(stream, phase, done, cursor), self.job.ranks.device)

    def _in_turn(self, stream: ClipStream, phase: PlannedPhase, done: int, cursor: int) -> Iterator[StepBatch]:
        for step in range(done + 1, phase.last_step + 1):
            clips = stream.batch(cursor, phase.batch)
            cursor += len(clips)
            yield self.load(clips, step)

    def load(self, clips: Sequence[int], step: int | str) -> StepBatch:
        job, size = self.job, self.size
        seconds = [job.corpus.seconds[clip] for clip in clips]
        assignments = deal(
            seconds, job.recipe.clip_overhead, job.ranks.size, size.seconds, size.shares, job.recipe.norm_clips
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
