"""A step of each phase on its largest batch before the run begins. Its parts are thrown away, so it leaves no trace."""

import gc
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch

from dstts.errors import UserError
from dstts.storage.checkpoint import Checkpoint
from dstts.train.assembly import assemble
from dstts.train.batches import BatchLoader, StepBatch
from dstts.train.engine.precision import LossScale
from dstts.train.features import uncached_features
from dstts.train.job import Job
from dstts.train.largest import largest_batch
from dstts.train.perf.memory import forget_peak, peak_memory
from dstts.train.preflight import gigabytes
from dstts.train.sampler import ClipStream, MicroBatching
from dstts.train.schedule import PlannedPhase
from dstts.train.step import Stepper


def size_micro_batches(
    job: Job, stream: ClipStream, phases: Sequence[PlannedPhase], checkpoint: Checkpoint | None
) -> dict[int, MicroBatching]:
    sizes = {phase.index: _configured(phase) for phase in phases}
    for phase in phases if job.config.trial else ():
        forget_peak(job.ranks.device)
        with explaining_out_of_memory(job, phase, sizes[phase.index]):
            _try_phase(job, stream, phase, checkpoint)
        peak = max(job.ranks.gather(peak_memory(job.ranks.device)))
        job.console.say(f"tried {phase.config.name} (phase {phase.index + 1}) on its worst batch: {gigabytes(peak)}")
        gc.collect()
    return sizes


def _configured(phase: PlannedPhase) -> MicroBatching:
    return MicroBatching(phase.batch.given_micro_seconds or 720, phase.batch.shares)


def _try_phase(job: Job, stream: ClipStream, phase: PlannedPhase, checkpoint: Checkpoint | None) -> None:
    ranks, batch = job.ranks, _largest(job, stream, phase, checkpoint)
    parts, updates = assemble(job, phase, checkpoint)
    stepper = Stepper(phase, updates, parts, LossScale(False, 1, 0), ranks, job.context.watchdog.progress)
    with job.context.watchdog.limiting(job.step_limit):
        stepper.step(batch, phase.steps_before + 1)
    for part in parts.values():
        part.close()


def _largest(job: Job, stream: ClipStream, phase: PlannedPhase, checkpoint: Checkpoint | None) -> StepBatch:
    spec, ranks = job.recipe.phases[phase.index], job.ranks
    largest = largest_batch(stream, phase, phase.cursor, job.recipe.clip_overhead, ranks.size, job.recipe.norm_clips)
    loader = BatchLoader(job, spec, uncached_features(job, spec, checkpoint), _configured(phase))
    return ranks.together(lambda: loader.load_assigned(largest.clips, "trial", largest.assignments[ranks.rank]))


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
            f"a batch.micro_seconds below {size.seconds:g}": True,
            "activation_checkpointing=true": not job.config.activation_checkpointing,
            "deepspeed=zero3": zero["stage"] < 3 and job.ranks.size > 1,
            "deepspeed=zero3_offload": "offload_param" not in zero and job.ranks.device.type == "cuda",
        }
        smaller_groups = (
            "" if job.recipe.norm_clips is None else " A lower model.norm_clips allows smaller micro-batches."
        )
        raise UserError(
            f"{job.context.watchdog.name(job.ranks.rank)} ran out of memory in the {phase.config.name} phase. Try "
            f"{', or '.join(remedy for remedy, open_ in remedies.items() if open_)}. None of that changes the result, "
            f"and `dstts plan` shows what fits.{smaller_groups}"
        ) from error
