"""What each rank of `dstts bench` runs: the trainer, and then a note of what metrics.jsonl does not hold."""

import torch

from dstts import files
from dstts.run import train_rank
from dstts.tools.bench.figures import ABOUT
from dstts.train.cluster.supervision import RankContext, supervise


def _bench(context: RankContext) -> None:
    trainer, device = train_rank(None, context), context.ranks.device
    about = {
        "ranks": context.ranks.size,
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else "CPU",
        "precision": trainer.job.precision,
        "save_seconds": trainer.save_seconds,
    }
    if trainer.job.writer:
        files.write_bytes(trainer.job.config.run_dir / ABOUT, files.to_json(about))


if __name__ == "__main__":
    supervise(_bench)
