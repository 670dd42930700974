"""Check the remaining phases and their disk space, and print the run's plan, before any model is built."""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from dstts.config.schema import Config, Save
from dstts.errors import UserError
from dstts.storage.checkpoint import Checkpoint, pinned_steps, saved_steps, step_folder
from dstts.trainer.components import ComponentSize, measure_phases
from dstts.trainer.job import Job
from dstts.trainer.schedule import PlannedPhase

FP32 = 4  # An fp32 number has this many bytes.


def check_phases(job: Job, remaining: Sequence[PlannedPhase], done: int) -> None:
    check_shares(remaining, job.ranks.size)
    if job.writer:
        sizes = measure_phases(job.recipe, remaining)
        if job.config.save.check_space:
            check_space(job.config, disk_use(job.config.save, remaining, sizes, done))


def check_shares(phases: Sequence[PlannedPhase], ranks: int) -> None:
    """Raise a `UserError` unless `batch.shares`, where it is set, has exactly one number per rank."""
    for phase in phases:
        if (shares := phase.batch.shares) and len(shares) != ranks:
            raise UserError(
                f"batch.shares has {len(shares)} number(s), and there are {ranks} rank(s). "
                "Give one for each rank, or batch.shares=null for equal shares."
            )


def announce(job: Job, phases: Sequence[PlannedPhase], checkpoint: Checkpoint | None) -> None:
    """Print the run's hardware and planned steps, and warn about settings that cannot take full effect."""
    done = checkpoint.manifest.position.step if checkpoint else 0
    nodes = f" on {len(set(job.ranks.nodes))} nodes" if len(set(job.ranks.nodes)) > 1 else ""
    zero = f"ZeRO-{job.deepspeed['zero_optimization']['stage']}"
    job.console.say(f"{job.ranks.size} {job.ranks.device.type} rank(s){nodes}, {zero}, {job.precision}")
    job.console.say(
        f"{phases[-1].last_step} steps planned: {', '.join(f'{phase.config.name} {phase.steps}' for phase in phases)}"
    )
    for phase in phases:
        if phase.last_step > done and phase.warmup < phase.config.schedule.warmup:
            job.console.say(
                f"the warm-up of phase {phase.index + 1} is shortened to {phase.warmup} steps, so that it ends in time"
            )
        for name, loss in phase.config.losses.items():
            if phase.last_step > done and loss.weight and loss.start >= phase.steps:
                job.console.warn(
                    f"the {name} loss starts after {loss.start} steps, but the {phase.config.name} phase has only "
                    f"{phase.steps}. Lower phases.{phase.index}.losses.{name}.start, or it has no effect."
                )
    if job.recipe.norm_clips is not None:
        _check_groups(job, phases[-1], job.recipe.norm_clips)
    if checkpoint:
        job.console.say(f"{'resuming' if done else 'starting with the weights'} from {checkpoint.folder}")


def _check_groups(job: Job, phase: PlannedPhase, max_clips: int) -> None:
    """Warn if batch-norm groups, which are never split, make micro-batches larger than `batch.micro_seconds`."""
    mean_seconds = fmean(job.corpus.seconds[:1000])
    clips = phase.batch.clips or (phase.batch.seconds or 0) / mean_seconds
    clips_per_rank = min(max_clips or clips, clips) / job.ranks.size
    limit = phase.batch.given_micro_seconds
    if clips_per_rank > 1 and limit and clips_per_rank * mean_seconds > limit:
        job.console.warn(
            f"micro-batches hold about {clips_per_rank * mean_seconds:.0f} s, more than batch.micro_seconds, since a "
            "group of batch norm is never split. Lower model.norm_clips for smaller ones."
        )


@dataclass(frozen=True)
class DiskUse:
    checkpoint: int  # This is the size of the largest checkpoint in bytes, without counting links as free.
    peak: int


def disk_use(
    save: Save, phases: Sequence[PlannedPhase], sizes: Sequence[Mapping[str, ComponentSize]], done: int = 0
) -> DiskUse:
    """Estimate the size of the largest checkpoint, and the peak disk use over all planned saves.

    A file that has not changed since the previous checkpoint is a hard link, and takes no space.
    """
    max_on_disk = save.keep + 1 + save.keeps_best  # A new checkpoint is complete before an old one is removed.
    stored: dict[str, int] = {}
    written: list[int] = []
    peak = 0
    for phase, parts in zip(phases, sizes, strict=True):
        changing = {name: FP32 * size.trained * (1 + size.state_kinds) for name, size in parts.items()}
        for name, size in parts.items():
            stored[name] = max(stored.get(name, 0), changing[name] + FP32 * (size.total - size.trained))
        native = sum(changing[name] + FP32 * size.total for name, size in parts.items() if size.sharded)
        count = (phase.last_step - 1) // save.every - max(done, phase.steps_before) // save.every + 1
        count = phase.steps if save.epochs else count
        written += [sum(changing.values()) + native * (save.deepspeed == "always")] * min(count, max_on_disk)
        if save.deepspeed == "last" and phase is phases[-1]:
            written[-1] += native
        unchanged = sum(stored.values()) - sum(changing.values())
        for end in range(len(written) - min(count, max_on_disk), len(written)):
            peak = max(peak, unchanged + sum(written[max(0, end + 1 - max_on_disk) : end + 1]))
    return DiskUse(sum(stored.values()), peak)


def check_space(config: Config, use: DiskUse) -> None:
    """Raise a `UserError` if the run's disk has too little free space for the planned checkpoints."""
    free = shutil.disk_usage(config.run_dir).free
    # The checkpoints that are there now will be pruned, but only after the next one has been written.
    needed = max(use.peak - _prunable_bytes(config.run_dir), min(use.peak, use.checkpoint))
    if free < needed:
        raise UserError(
            f"{config.run_dir} has {gigabytes(free)} free, and the checkpoints need {gigabytes(needed)}. Make room, "
            "lower save.keep, or set save.deepspeed=never. If this disk grows by itself, set save.check_space=false."
        )


def gigabytes(count: float) -> str:
    return f"{count / 2**30:.1f} GB" if count >= 2**30 else f"{count / 2**20:.1f} MB"


def _prunable_bytes(run_dir: Path) -> int:
    """Return the bytes used by the run's existing checkpoints that pruning may remove, counting hard links once."""
    prunable = set(saved_steps(run_dir)) - set(pinned_steps(run_dir))
    found = (path.stat() for step in prunable for path in step_folder(run_dir, step).rglob("*"))
    return sum({status.st_ino: status.st_size for status in found}.values())
