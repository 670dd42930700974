"""What can be checked and said about the phases ahead and their checkpoints, before any model is built."""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from dstts.config.schema import Config, Save
from dstts.errors import UserError
from dstts.storage.checkpoint import Checkpoint, pinned_steps, saved_steps, step_folder
from dstts.trainer.components import Size, measure_phases
from dstts.trainer.job import Job
from dstts.trainer.schedule import PlannedPhase

FP32 = 4  # bytes


def check_phases(job: Job, remaining: Sequence[PlannedPhase], done: int) -> None:
    check_shares(remaining, job.ranks.size)
    if job.writer:
        sizes = measure_phases(job.recipe, remaining)
        if job.config.save.check_space:
            check_space(job.config, disk_use(job.config.save, remaining, sizes, done))


def check_shares(phases: Sequence[PlannedPhase], ranks: int) -> None:
    for phase in phases:
        if (shares := phase.batch.shares) and len(shares) != ranks:
            raise UserError(
                f"batch.shares has {len(shares)} number(s), and there are {ranks} rank(s). "
                "Give one for each rank, or batch.shares=null for equal shares."
            )


def announce(job: Job, phases: Sequence[PlannedPhase], checkpoint: Checkpoint | None) -> None:
    say = job.console.say
    done = checkpoint.manifest.position.step if checkpoint else 0
    nodes = f" on {count} nodes" if (count := len(set(job.ranks.nodes))) > 1 else ""
    zero = f"ZeRO-{job.deepspeed['zero_optimization']['stage']}"
    say(f"{job.ranks.size} {job.ranks.device.type} rank(s){nodes}, {zero}, {job.precision}")
    say(f"{phases[-1].last_step} steps planned: {', '.join(f'{phase.config.name} {phase.steps}' for phase in phases)}")
    for phase in phases:
        if phase.last_step > done and phase.warmup < phase.config.schedule.warmup:
            say(f"the warm-up of phase {phase.index + 1} is shortened to {phase.warmup} steps, so that it ends in time")
        for name, loss in phase.config.losses.items():
            if phase.last_step > done and loss.weight and loss.start >= phase.steps:
                job.console.warn(
                    f"the {name} loss starts after {loss.start} steps, but the {phase.config.name} phase has only "
                    f"{phase.steps}. Lower phases.{phase.index}.losses.{name}.start, or it has no effect."
                )
    if (most := job.recipe.norm_clips) is not None:
        _check_groups(job, phases[-1], most)
    if checkpoint:
        say(f"{'resuming' if done else 'starting with the weights'} from {checkpoint.folder}")


def _check_groups(job: Job, phase: PlannedPhase, most: int) -> None:
    usual = fmean(job.corpus.seconds[:1000])
    clips = phase.batch.clips or (phase.batch.seconds or 0) / usual
    own = min(most or clips, clips) / job.ranks.size
    limit = phase.batch.given_micro_seconds
    if own > 1 and limit and own * usual > limit:
        job.console.warn(
            f"micro-batches hold about {own * usual:.0f} s, more than batch.micro_seconds, since a group of batch norm "
            "is never split. Lower model.norm_clips for smaller ones."
        )


@dataclass(frozen=True)
class DiskUse:
    checkpoint: int  # bytes of the largest, taken by itself
    peak: int


def disk_use(save: Save, phases: Sequence[PlannedPhase], sizes: Sequence[Mapping[str, Size]], done: int = 0) -> DiskUse:
    """Follows the saves that are planned. What a save does not change is a link, and takes no room."""
    room = save.keep + 1 + save.keeps_best  # A new checkpoint is whole before an old one goes.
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
        written += [sum(changing.values()) + native * (save.deepspeed == "always")] * min(count, room)
        if save.deepspeed == "last" and phase is phases[-1]:
            written[-1] += native
        at_rest = sum(stored.values()) - sum(changing.values())
        for end in range(len(written) - min(count, room), len(written)):
            peak = max(peak, at_rest + sum(written[max(0, end + 1 - room) : end + 1]))
    return DiskUse(sum(stored.values()), peak)


def check_space(config: Config, use: DiskUse) -> None:
    free = shutil.disk_usage(config.run_dir).free
    # The checkpoints that are there now will make room, but only after the next one has been written.
    needed = max(use.peak - _taken(config.run_dir), min(use.peak, use.checkpoint))
    if free < needed:
        raise UserError(
            f"{config.run_dir} has {gigabytes(free)} free, and the checkpoints need {gigabytes(needed)}. Make room, "
            "lower save.keep, or set save.deepspeed=never. If this disk grows by itself, set save.check_space=false."
        )


def gigabytes(count: float) -> str:
    return f"{count / 2**30:.1f} GB" if count >= 2**30 else f"{count / 2**20:.1f} MB"


def _taken(run_dir: Path) -> int:
    passing = set(saved_steps(run_dir)) - set(pinned_steps(run_dir))
    found = (path.stat() for step in passing for path in step_folder(run_dir, step).rglob("*"))
    return sum({status.st_ino: status.st_size for status in found}.values())
