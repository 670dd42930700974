"""What can be checked and said about the phases ahead, before any model is built."""

from collections.abc import Sequence
from statistics import fmean

from dstts.errors import UserError
from dstts.storage.checkpoint import Checkpoint
from dstts.train.disk import check_space, disk_use
from dstts.train.job import Job
from dstts.train.schedule import Stage
from dstts.train.sizes import measure_stages


def check_stages(job: Job, remaining: Sequence[Stage], done: int) -> None:
    check_shares(remaining, job.ranks.size)
    if job.writer:
        sizes = measure_stages(job.recipe, remaining)
        if job.config.save.check_space:
            check_space(job.config, disk_use(job.config.save, remaining, sizes, done))


def check_shares(stages: Sequence[Stage], ranks: int) -> None:
    for stage in stages:
        if (shares := stage.batch.shares) and len(shares) != ranks:
            raise UserError(
                f"batch.shares has {len(shares)} number(s), and there are {ranks} rank(s). "
                "Give one for each rank, or batch.shares=null for equal shares."
            )


def announce(job: Job, stages: Sequence[Stage], checkpoint: Checkpoint | None) -> None:
    say, done = job.console.say, checkpoint.manifest.position.step if checkpoint else 0
    nodes = f" on {count} nodes" if (count := len(set(job.ranks.nodes))) > 1 else ""
    zero = f"ZeRO-{job.deepspeed['zero_optimization']['stage']}"
    say(f"{job.ranks.size} {job.ranks.device.type} rank(s){nodes}, {zero}, {job.precision}")
    say(f"{stages[-1].last_step} steps planned: {', '.join(f'{stage.phase.name} {stage.steps}' for stage in stages)}")
    for stage in stages:
        if stage.last_step > done and stage.warmup < stage.phase.schedule.warmup:
            say(f"the warm-up of phase {stage.index + 1} is shortened to {stage.warmup} steps, so that it ends in time")
        for name, loss in stage.phase.losses.items():
            if stage.last_step > done and loss.weight and loss.start >= stage.steps:
                job.console.warn(
                    f"the {name} loss starts after {loss.start} steps, but the {stage.phase.name} phase has only "
                    f"{stage.steps}. Lower phases.{stage.index}.losses.{name}.start, or it has no effect."
                )
    if (most := job.recipe.norm_clips) is not None:
        _check_groups(job, stages[-1], most)
    if checkpoint:
        say(f"{'resuming' if done else 'starting with the weights'} from {checkpoint.folder}")


def _check_groups(job: Job, stage: Stage, most: int) -> None:
    usual = fmean(job.corpus.seconds[:1000])
    clips = stage.batch.clips or (stage.batch.seconds or 0) / usual
    if (own := min(most or clips, clips) / job.ranks.size) > 1 and own * usual > (stage.batch.micro_seconds or 0):
        job.console.warn(
            f"micro-batches hold about {own * usual:.0f} s, more than batch.micro_seconds, since a group of batch norm "
            "is never split. Lower model.norm_clips for smaller ones."
        )
