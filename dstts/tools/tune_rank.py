"""What each rank of `dstts tune` runs: training, which leaves a marker if it reaches its last step.

It is outside the `tune` package so that a rank does not import Whisper and the screening models.
"""

from pathlib import Path

from dstts.run import train_rank
from dstts.trainer.cluster.supervision import RankContext, supervise

FINISHED = ".finished"  # in the run's folder. The exit status cannot tell, since it is also 0 after `dstts stop`.


def _work(context: RankContext) -> None:
    job = train_rank(None, context).job
    if job.writer:
        Path(job.config.run_dir, FINISHED).touch()


if __name__ == "__main__":
    supervise(_work)
