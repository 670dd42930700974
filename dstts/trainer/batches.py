"""Load this rank's micro-batches of each global batch, ahead of the step that uses them."""

from array import array
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import islice

from dstts.api.spec import Batch, Features, Phase
from dstts.errors import UserError
from dstts.trainer.cluster.ranks import SharedError
from dstts.trainer.job import Job
from dstts.trainer.packing import to_device
from dstts.trainer.sampler import Assignment, ClipStream, MicroBatching, assign_micro_batches, draw
from dstts.trainer.schedule import PlannedPhase
from dstts.trainer.workers import in_workers, worker_count


@dataclass(frozen=True)
class MicroBatch:
    batch: Batch
    weight: float  # This is 0 for a filler that only keeps the ranks in step, and otherwise 1.
    clips: Sequence[int]


@dataclass(frozen=True)
class StepBatch:
    """Hold this rank's micro-batches for one training step, together with the global batch's clips and counts."""

    clips: Sequence[int]  # These are the clips of all ranks.
    counts: Mapping[str, float]
    micro_batches: list[MicroBatch]
    problem: str | None = None  # This says why the batch could not be loaded.


@dataclass(frozen=True)
class BatchLoader:
    """Load this rank's micro-batches for one phase, and move them to the device."""

    job: Job
    phase: Phase
    features: Features
    size: MicroBatching

    @contextmanager
    def steps(self, stream: ClipStream, phase: PlannedPhase, done: int, cursor: int) -> Iterator[Iterator[StepBatch]]:
        """Yield an iterator over the phase's batches after step `done`, prefetched by any worker processes."""
        steps = range(done + 1, phase.last_step + 1)
        workers = min(worker_count(self.job.config.data.workers, self.job.ranks), len(steps))

        def every(nth: int, first: int) -> Iterator[StepBatch]:
            start = stream.after(cursor, first, phase.batch)
            for step in steps[first::nth]:
                # The clips go in an array, since `map_tensors` would search a long list item by item.
                yield self._on_host(array("q", stream.batch(start, phase.batch)), step)
                start = stream.after(start, nth, phase.batch)

        if workers:
            with in_workers(partial(every, workers), workers, self.job.ranks.device) as batches:
                yield islice(batches, len(steps))
        else:
            yield (to_device(batch, self.job.ranks.device) for batch in every(1, 0))

    def load(self, clips: Sequence[int], step: int | str, assignments: Sequence[Assignment] = ()) -> StepBatch:
        """Load this rank's micro-batches of a global batch onto the device. Every rank must call this.

        The clips are divided among the ranks as in training, unless `assignments` gives this rank's micro-batches.
        """
        batch = self._on_host(clips, step, assignments)
        if problem := self.job.ranks.first_problem(batch.problem):
            raise SharedError(problem)
        return to_device(batch, self.job.ranks.device)

    def _on_host(self, clips: Sequence[int], step: int | str, assignments: Sequence[Assignment] = ()) -> StepBatch:
        job = self.job
        if not assignments:
            seconds = [job.corpus.seconds[clip] for clip in clips]
            assignments = assign_micro_batches(
                seconds,
                job.recipe.clip_overhead,
                job.ranks.size,
                self.size.seconds,
                self.size.shares,
                job.recipe.norm_clips,
            )[job.ranks.rank]
        draws, shared = draw(clips, job.config.seed, step)
        try:
            plan = self.phase.plan(draws, shared, self.features)
            micro_batches = [
                MicroBatch(
                    plan.load([draws[slot] for slot in each.slots]), each.weight, [clips[slot] for slot in each.slots]
                )
                for each in assignments
            ]
        except UserError as error:  # Only this rank knows of the error, and all ranks must skip the step together.
            return StepBatch(clips, {}, [], problem=str(error))
        return StepBatch(clips, plan.counts, micro_batches)
