"""Steps of each phase on its largest batches before the run begins. They settle how its steps are cut up.

Their parts are thrown away, so they leave no trace.
"""

import gc
import math
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache

import torch
from torch import Tensor

from dstts.errors import UserError
from dstts.storage.checkpoint import Checkpoint
from dstts.storage.tensors import map_tensors
from dstts.trainer.assembly import assemble
from dstts.trainer.batches import BatchLoader, StepBatch
from dstts.trainer.engine.precision import LossScale
from dstts.trainer.features import uncached_features
from dstts.trainer.job import Job
from dstts.trainer.largest import Clips
from dstts.trainer.perf.flops import FlopCounter
from dstts.trainer.perf.memory import forget_peak, peak_memory
from dstts.trainer.perf.room import free_memory, held_memory, safe_growth
from dstts.trainer.preflight import gigabytes
from dstts.trainer.sampler import Assignment, ClipStream, MicroBatching, Shares
from dstts.trainer.schedule import PlannedPhase
from dstts.trainer.shares import device_kind, measure_shares
from dstts.trainer.sizing import Search, Sizes
from dstts.trainer.step import Stepper

STEPS_ON_THE_DEVICE = 2  # All micro-batches of a step are there at once, and those of the next.
# A turn counts with its best time. A slow one is not repeated.
TIMINGS = 3
ENOUGH_SECONDS = 5.0


def size_micro_batches(
    job: Job, stream: ClipStream, phases: Sequence[PlannedPhase], checkpoint: Checkpoint | None
) -> dict[int, MicroBatching]:
    """By the index of the phase. `auto` needs the trial, so only a phase with a number can do without."""
    sizes = {}
    for phase in phases:
        given = phase.batch.given_micro_seconds
        if given and not job.config.trial:
            sizes[phase.index] = MicroBatching(given, phase.batch.shares)
        else:
            sizes[phase.index] = _Trial(job, stream, phase, checkpoint).run()
            gc.collect()
    return sizes


class _Trial:
    """Of one phase. Every rank makes each call, and all come to the same answers."""

    def __init__(self, job: Job, stream: ClipStream, phase: PlannedPhase, checkpoint: Checkpoint | None) -> None:
        self._job = job
        self._ranks = job.ranks
        self._stream = stream
        self._phase = phase
        self._sizes = Sizes(stream, phase, job.recipe, job.ranks.size)
        spec = job.recipe.phases[phase.index]
        smallest = MicroBatching(self._sizes.smallest)
        forget_peak(job.ranks.device)
        with explaining_out_of_memory(job, phase, smallest):
            features = {name: cache(value) for name, value in uncached_features(job, spec, checkpoint).items()}
            parts, updates = assemble(job, phase, checkpoint)
        self._loader = BatchLoader(job, spec, features, smallest)
        self._stepper = Stepper(phase, updates, parts, LossScale(False, 1, 0), job.ranks, job.context.watchdog.progress)
        self._peak = peak_memory(job.ranks.device)

    def run(self) -> MicroBatching:
        batch = self._phase.batch
        search = Search(self._sizes, self._probe)

        def settle(shares: Shares) -> MicroBatching:
            if batch.given_micro_seconds is None:
                return search.most_that_fits(shares)
            self._probe(size := MicroBatching(batch.given_micro_seconds, shares))
            return size

        size = settle(batch.shares)
        kinds = self._ranks.gather(device_kind(self._ranks.device))
        if batch.shares is None and len(set(kinds)) > 1 and (shares := self._measure_shares(kinds, size)):
            size = settle(shares)
        self._report(size, kinds)
        for part in self._stepper.parts.values():
            part.close()
        return size

    def _probe(self, size: MicroBatching) -> list[float]:
        """A step on the largest batch of that size. By what factor could each rank's micro-batches grow?"""
        ranks = self._ranks
        largest = self._sizes.largest(size)
        counter = FlopCounter()
        forget_peak(ranks.device)
        # A run's counted steps are not compiled either, and they need the most memory.
        with explaining_out_of_memory(self._job, self._phase, size), torch.compiler.set_stance("force_eager"):
            batch = self._load(largest.clips, largest.assignments[ranks.rank])
            with counter:
                self._step(batch)
        peak = peak_memory(ranks.device)
        count = len(batch.micro_batches)
        self._peak = max(self._peak, peak)
        waiting = STEPS_ON_THE_DEVICE * math.ceil(largest.micro_batches) * _bytes(batch) / count
        del batch
        forget_peak(ranks.device)
        ranks.barrier()  # A node's ranks share its memory, so all must have given theirs back.
        free = free_memory(ranks.device, ranks.nodes.count(ranks.nodes[ranks.rank])) - waiting
        used = peak - held_memory(ranks.device)
        on_gpu = ranks.device.type == "cuda"
        return ranks.gather(safe_growth(free, used, counter.total / count, on_gpu))

    def _measure_shares(self, kinds: Sequence[str], size: MicroBatching) -> Shares:
        def time_turn(kind: str, clips: Clips) -> float:
            slots = range(len(clips)) if kinds[self._ranks.rank] == kind else [len(clips)]
            batch = self._load([*clips, self._stream.shortest], [Assignment(tuple(slots))])
            times: list[float] = []
            while len(times) < TIMINGS and sum(times) < ENOUGH_SECONDS:
                started = time.perf_counter()
                self._step(batch)
                self._ranks.highest(0)  # waits for every rank's device
                times.append(max(self._ranks.gather(time.perf_counter() - started)))
            return min(times)

        pile = self._sizes.largest(size).piles(rank=0)[0]
        overhead = self._job.recipe.clip_overhead
        with explaining_out_of_memory(self._job, self._phase, size), torch.compiler.set_stance("force_eager"):
            return measure_shares(kinds, pile, lambda clip: self._stream.seconds[clip] + overhead, time_turn)

    def _load(self, clips: Clips, assignments: Sequence[Assignment]) -> StepBatch:
        return self._ranks.together(lambda: self._loader.load_assigned(clips, "trial", assignments))

    def _step(self, batch: StepBatch) -> None:
        with self._job.context.watchdog.limiting(self._job.step_limit):
            self._stepper.step(batch, self._phase.steps_before + 1)

    def _report(self, size: MicroBatching, kinds: Sequence[str]) -> None:
        phase = self._phase
        say = self._job.console.say
        peak = max(self._ranks.gather(self._peak))
        count = self._sizes.largest(size).micro_batches
        say(f"tried {phase.config.name} (phase {phase.index + 1}) on its worst batch: {gigabytes(peak)}")
        if phase.batch.given_micro_seconds is None:
            say(f"  chose batch.micro_seconds={size.seconds:g}: {count:.3g} micro-batch(es) in a step on each rank")
        if size.shares and phase.batch.shares is None:
            say(f"  measured batch.shares=[{','.join(f'{share:g}' for share in size.shares)}]")
            for kind, share in dict(zip(kinds, size.shares, strict=True)).items():
                say(f"    {kind}: {share:g}, in micro-batches of up to {share * size.seconds:.3g} s")


def _bytes(batch: StepBatch) -> int:
    sizes = []

    def note(tensor: Tensor) -> Tensor:
        sizes.append(tensor.nbytes)
        return tensor

    map_tensors(note, batch.micro_batches)
    return sum(sizes)


@contextmanager
def explaining_out_of_memory(job: Job, phase: PlannedPhase, size: MicroBatching) -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if not isinstance(error, MemoryError | torch.OutOfMemoryError) and "can't allocate memory" not in str(error):
            raise
        job.console.log(f"{error}\n")
        zero = job.deepspeed["zero_optimization"]
        remedies = {
            f"a batch.micro_seconds below {size.seconds:g}": size.seconds > min(job.corpus.seconds),
            "activation_checkpointing=true": not job.config.activation_checkpointing,
            "deepspeed=zero3": zero["stage"] < 3 and job.ranks.size > 1,
            "deepspeed=zero3_offload": "offload_param" not in zero and job.ranks.device.type == "cuda",
        }
        advice = ", or ".join(remedy for remedy, open_ in remedies.items() if open_) or "a machine with more memory"
        smaller_groups = (
            "" if job.recipe.norm_clips is None else " A lower model.norm_clips allows smaller micro-batches."
        )
        raise UserError(
            f"{job.context.watchdog.name(job.ranks.rank)} ran out of memory in the {phase.config.name} phase. Try "
            f"{advice}. None of that changes the result, and `dstts plan` shows what fits.{smaller_groups}"
        ) from error
