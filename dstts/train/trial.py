"""A step of each phase on its worst batch before the run begins. Its parts are thrown away, so it leaves no trace."""

import gc
from collections.abc import Sequence

from dstts.storage.checkpoint import Checkpoint
from dstts.train.assembly import assemble
from dstts.train.batches import Feeder, Work
from dstts.train.disk import gigabytes
from dstts.train.engine.precision import LossScale
from dstts.train.features import uncached_features
from dstts.train.job import Job
from dstts.train.perf.memory import advising, forget_peak, peak_memory
from dstts.train.sampler import ClipStream
from dstts.train.schedule import Stage
from dstts.train.step import Stepper
from dstts.train.worst import worst_batch


def try_phases(job: Job, stream: ClipStream, stages: Sequence[Stage], checkpoint: Checkpoint | None) -> None:
    for stage in stages:
        forget_peak(job.ranks.device)
        with advising(job, stage):
            _try_phase(job, stream, stage, checkpoint)
        peak = max(job.ranks.gather(peak_memory(job.ranks.device)))
        job.console.say(f"tried {stage.phase.name} (phase {stage.index + 1}) on its worst batch: {gigabytes(peak)}")
        gc.collect()


def _try_phase(job: Job, stream: ClipStream, stage: Stage, checkpoint: Checkpoint | None) -> None:
    ranks, work = job.ranks, _worst_work(job, stream, stage, checkpoint)
    parts, updates = assemble(job, stage, checkpoint)
    stepper = Stepper(stage, updates, parts, LossScale(False, 1, 0), ranks, job.crew.watchdog.progress)
    with job.crew.watchdog.limiting(job.step_limit):
        stepper.step(work, stage.steps_before + 1)
    for part in parts.values():
        part.close()


def _worst_work(job: Job, stream: ClipStream, stage: Stage, checkpoint: Checkpoint | None) -> Work:
    phase, ranks = job.recipe.phases[stage.index], job.ranks
    worst = worst_batch(stream, stage, stage.cursor, job.recipe.clip_overhead, ranks.size, job.recipe.norm_clips)
    feeder = Feeder(job, phase, uncached_features(job, phase, checkpoint), stage.batch)
    return ranks.together(lambda: feeder.load_hands(worst.clips, "trial", worst.hands[ranks.rank]))
