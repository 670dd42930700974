"""Steps that cannot be taken. All ranks skip them together, and several in a row end the run."""

from dataclasses import dataclass

from dstts.errors import some
from dstts.storage.checkpoint import Position
from dstts.train.batches import Work
from dstts.train.job import Job
from dstts.train.step import StepResult

MOST_IN_A_ROW = 5


@dataclass
class Streak:
    """Skipped steps in a row."""

    before: Position  # where the run stood when it began
    length: int = 0
    only_unreadable: bool = True  # Then no weight has changed since, and none is suspect.


def not_finite(job: Job, work: Work, result: StepResult) -> str:
    """Every rank calls this."""
    suspects = sorted(set().union(*job.ranks.gather(result.suspect_clips))) or work.clips
    names = list(dict.fromkeys(map(job.clip_name, suspects)))
    problem = f"{' and '.join(result.not_finite())} was not finite"
    job.console.log(f"{problem}, with the clips {', '.join(names)}\n")
    return f"{problem}, with the clips {some(names, 8)}."
