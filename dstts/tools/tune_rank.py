"""Train on one rank for `dstts tune`, and leave a marker file if training reaches its last step.

This module is outside the `tune` package so that a rank does not import Whisper and the screening models.
"""

from pathlib import Path

from dstts.run import train_rank
from dstts.trainer.cluster.supervision import RankContext, supervise

# This file marks a finished run. The exit status cannot, since it is also 0 after `dstts stop`.
FINISHED = ".finished"


def _work(context: RankContext) -> None:
    job = train_rank(None, context).job
    if job.writer:
        Path(job.config.run_dir, FINISHED).touch()


if __name__ == "__main__":
    supervise(_work)
