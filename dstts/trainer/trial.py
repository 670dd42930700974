"""Run trial steps on each phase's worst-case batches before training, to choose micro-batch sizes that fit.

The models used for the trial are discarded, so it does not affect the run.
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
from dstts.trainer import assembly, preflight
from dstts.trainer.batches import BatchLoader, StepBatch
from dstts.trainer.engine.precision import LossScale
from dstts.trainer.features import uncached_features
from dstts.trainer.job import Job
from dstts.trainer.perf import headroom, memory
from dstts.trainer.perf.flops import FlopCounter
from dstts.trainer.sampler import Assignment, ClipStream, MicroBatching, Shares
from dstts.trainer.schedule import PlannedPhase
from dstts.trainer.shares import device_kind, measure_shares
from dstts.trainer.sizing import Clips, MicroBatchSearch, MicroBatchSizes
from dstts.trainer.step import Stepper

STEPS_ON_THE_DEVICE = 2  # The device holds all micro-batches of the current step and of the next.
# Each device kind is timed this often, and its best time counts. A slow measurement is not repeated.
TIMINGS = 3
ENOUGH_SECONDS = 5.0


def size_micro_batches(
    job: Job, stream: ClipStream, phases: Sequence[PlannedPhase], checkpoint: Checkpoint | None
) -> dict[int, MicroBatching]:
    """Return the micro-batching for each phase by index, running trial steps unless the config makes that needless.

    A phase can skip the trial only if `trial` is off and its `batch.micro_seconds` is a number.
    """
    sizes = {}
    for phase in phases:
        if phase.batch.given_micro_seconds and not job.config.trial:
            sizes[phase.index] = MicroBatching(phase.batch.given_micro_seconds, phase.batch.shares)
        else:
            sizes[phase.index] = _Trial(job, stream, phase, checkpoint).run()
            gc.collect()
    return sizes


class _Trial:
    """Run the trial steps of one phase. Every rank makes each call, and all ranks reach the same result."""

    def __init__(self, job: Job, stream: ClipStream, phase: PlannedPhase, checkpoint: Checkpoint | None) -> None:
        self._job = job
        self._stream = stream
        self._phase = phase
        self._sizes = MicroBatchSizes(stream, phase, job.recipe, job.ranks.size)
        spec = job.recipe.phases[phase.index]
        smallest = MicroBatching(self._sizes.smallest)
        memory.reset_peak_memory(job.ranks.device)
        with explaining_out_of_memory(job, phase, smallest):
            features = {name: cache(value) for name, value in uncached_features(job, spec, checkpoint).items()}
            parts, updates = assembly.assemble(job, phase, checkpoint)
        self._loader = BatchLoader(job, spec, features, smallest)
        self._stepper = Stepper(phase, updates, parts, LossScale(False, 1, 0), job.ranks, job.watchdog.progress)
        self._peak = memory.peak_memory(job.ranks.device)

    def run(self) -> MicroBatching:
        batch = self._phase.batch
        search = MicroBatchSearch(self._sizes, self._probe)

        def settle(shares: Shares) -> MicroBatching:
            if batch.given_micro_seconds is None:
                return search.largest_that_fits(shares)
            size = MicroBatching(batch.given_micro_seconds, shares)
            self._probe(size)
            return size

        size = settle(batch.shares)
        kinds = self._job.ranks.gather(device_kind(self._job.ranks.device))
        if batch.shares is None and len(set(kinds)) > 1 and (shares := self._measure_shares(kinds, size)):
            size = settle(shares)
        self._report(size, kinds)
        for part in self._stepper.parts.values():
            part.close()
        return size

    def _probe(self, size: MicroBatching) -> list[float]:
        """Take a trial step on the worst-case batch for a micro-batch size, to measure its memory use.

        Return, for each rank, the factor by which its micro-batch could safely grow.
        """
        ranks = self._job.ranks
        largest = self._sizes.largest(size)
        counter = FlopCounter()
        memory.reset_peak_memory(ranks.device)
        # The steps whose FLOPs are counted run uncompiled during training too, and they need the most memory.
        with explaining_out_of_memory(self._job, self._phase, size), torch.compiler.set_stance("force_eager"):
            batch = self._loader.load(largest.clips, "trial", largest.assignments[ranks.rank])
            with counter:
                self._step(batch)
        peak = memory.peak_memory(ranks.device)
        count = len(batch.micro_batches)
        self._peak = max(self._peak, peak)
        waiting = STEPS_ON_THE_DEVICE * math.ceil(largest.micro_batches) * _bytes(batch) / count
        del batch
        memory.reset_peak_memory(ranks.device)
        ranks.barrier()  # A node's ranks share its memory, so all must have released their caches.
        free = headroom.free_memory(ranks.device, ranks.nodes.count(ranks.node)) - waiting
        used = peak - headroom.held_memory(ranks.device)
        return ranks.gather(headroom.safe_growth(free, used, counter.total / count, on_gpu=ranks.device.type == "cuda"))

    def _measure_shares(self, kinds: Sequence[str], size: MicroBatching) -> Shares:
        def time_turn(kind: str, clips: Clips) -> float:
            slots = range(len(clips)) if kinds[self._job.ranks.rank] == kind else [len(clips)]
            batch = self._loader.load([*clips, self._stream.shortest], "trial", [Assignment(tuple(slots))])
            times: list[float] = []
            while len(times) < TIMINGS and sum(times) < ENOUGH_SECONDS:
                started = time.perf_counter()
                self._step(batch)
                self._job.ranks.all_reduce_max(0)  # This waits for every rank's device.
                times.append(max(self._job.ranks.gather(time.perf_counter() - started)))
            return min(times)

        probe_clips = self._sizes.largest(size).clips_by_micro_batch(rank=0)[0]
        with explaining_out_of_memory(self._job, self._phase, size), torch.compiler.set_stance("force_eager"):
            return measure_shares(
                kinds, probe_clips, lambda clip: self._stream.seconds[clip] + self._job.recipe.clip_overhead, time_turn
            )

    def _step(self, batch: StepBatch) -> None:
        with self._job.watchdog.limiting(self._job.step_limit):
            self._stepper.step(batch, self._phase.steps_before + 1)

    def _report(self, size: MicroBatching, kinds: Sequence[str]) -> None:
        phase = self._phase
        say = self._job.console.say
        peak = max(self._job.ranks.gather(self._peak))
        count = self._sizes.largest(size).micro_batches
        say(f"tried {phase.config.name} (phase {phase.index + 1}) on its worst batch: {preflight.gigabytes(peak)}")
        if phase.batch.given_micro_seconds is None:
            say(f"  chose batch.micro_seconds={size.seconds:g}: {count:.3g} micro-batch(es) in a step on each rank")
        if size.shares and phase.batch.shares is None:
            say(f"  measured batch.shares=[{','.join(f'{share:g}' for share in size.shares)}]")
            for kind, share in dict(zip(kinds, size.shares, strict=True)).items():
                say(f"    {kind}: {share:g}, in micro-batches of up to {share * size.seconds:.3g} s")


def _bytes(batch: StepBatch) -> int:
    """Return the total size of the tensors in a step's micro-batches."""
    sizes = []

    def note(tensor: Tensor) -> Tensor:
        sizes.append(tensor.nbytes)
        return tensor

    map_tensors(note, batch.micro_batches)
    return sum(sizes)


@contextmanager
def explaining_out_of_memory(job: Job, phase: PlannedPhase, size: MicroBatching) -> Iterator[None]:
    """Turn an out-of-memory error inside this block into a `UserError` that lists the settings which would help."""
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
        advice = ", or ".join(remedy for remedy, applies in remedies.items() if applies) or "a machine with more memory"
        hint = "" if job.recipe.norm_clips is None else " A lower model.norm_clips allows smaller micro-batches."
        raise UserError(
            f"{job.watchdog.name(job.ranks.rank)} ran out of memory in the {phase.config.name} phase. Try "
            f"{advice}. None of that changes the result, and `dstts plan` shows what fits.{hint}"
        ) from error
