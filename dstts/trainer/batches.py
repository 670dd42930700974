"""Turning global batches into this rank's micro-batches, ahead of their use."""

from array import array
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice

from dstts.api.spec import Batch, Features, Phase
from dstts.errors import UserError
from dstts.trainer.job import Job
from dstts.trainer.packing import to_device
from dstts.trainer.sampler import Assignment, ClipStream, MicroBatching, deal, draw
from dstts.trainer.schedule import PlannedPhase
from dstts.trainer.workers import default_workers, in_workers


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
        ranks = self.job.ranks
        wanted = self.job.config.data.workers
        steps = range(done + 1, phase.last_step + 1)
        workers = min(default_workers(ranks) if wanted == "auto" else wanted, len(steps))

        def every(nth: int, first: int) -> Iterator[StepBatch]:
            start = stream.after(cursor, first, phase.batch)
            for step in steps[first::nth]:
                # An array, since the rank would search a list of all ranks' clips for tensors.
                yield self._on_host(array("q", stream.batch(start, phase.batch)), step)
                start = stream.after(start, nth, phase.batch)

        if workers:
            with in_workers(partial(every, workers), workers, ranks.device) as batches:
                yield islice(batches, len(steps))
        else:
            yield map(self._to_device, every(1, 0))

    def load(self, clips: Sequence[int], step: int | str) -> StepBatch:
        return self._to_device(self._on_host(clips, step))

    def load_assigned(self, clips: Sequence[int], step: int | str, assignments: Sequence[Assignment]) -> StepBatch:
        return self._to_device(self._assigned_on_host(clips, step, assignments))

    def _to_device(self, batch: StepBatch) -> StepBatch:
        return replace(batch, micro_batches=to_device(batch.micro_batches, self.job.ranks.device))

    def _on_host(self, clips: Sequence[int], step: int | str) -> StepBatch:
        job = self.job
        size = self.size
        seconds = [job.corpus.seconds[clip] for clip in clips]
        assignments = deal(
            seconds, job.recipe.clip_overhead, job.ranks.size, size.seconds, size.shares, job.recipe.norm_clips
        )
        try:
            return self._assigned_on_host(clips, step, assignments[job.ranks.rank])
        except UserError as error:  # Only this rank knows, so it must not act alone.
            return StepBatch(clips, {}, [], problem=str(error))

    def _assigned_on_host(self, clips: Sequence[int], step: int | str, assignments: Sequence[Assignment]) -> StepBatch:
        draws, shared = draw(clips, self.job.config.seed, step)
        plan = self.phase.plan(draws, shared, self.features)
        micro_batches = [
            MicroBatch(
                plan.load([draws[slot] for slot in assignment.slots]),
                assignment.weight,
                [clips[slot] for slot in assignment.slots],
            )
            for assignment in assignments
        ]
        return StepBatch(clips, plan.counts, micro_batches)
