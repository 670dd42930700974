"""What the ranks of `dstts doctor` run: they connect as in training, and add up a tensor."""

import json
import time

import torch

from dstts.errors import UserError
from dstts.trainer.cluster.supervision import RankContext, supervise
from dstts.trainer.cluster.watchdog import Limit

MARK = "all-reduce result: "
_ROUNDS = 3


def _probe(context: RankContext) -> None:
    ranks = context.ranks
    # Large enough for the bandwidth to matter, and not the latency.
    numbers = torch.empty(2**25 if ranks.device.type == "cuda" else 2**22, device=ranks.device)
    seconds = []
    with context.watchdog.limiting(
        Limit(120, "On one node, try NCCL_P2P_DISABLE=1; between nodes, NCCL_SOCKET_IFNAME.")
    ):
        for _ in range(_ROUNDS):
            numbers.fill_(ranks.rank + 1)
            ranks.barrier()
            started = time.perf_counter()
            right = bool((ranks.sum_in_place(numbers) == ranks.size * (ranks.size + 1) / 2).all())
            seconds.append(time.perf_counter() - started)
            if not right:
                raise UserError("an all-reduce gave a wrong sum. Try NCCL_P2P_DISABLE=1.")
        ranks.barrier()
    moved = 2 * numbers.nbytes * (ranks.size - 1) / ranks.size
    if ranks.rank == 0:
        result = {"ranks": ranks.size, "device": ranks.device.type, "bandwidth": moved / min(seconds) / 2**30}
        print(f"{MARK}{json.dumps(result)}", flush=True)


if __name__ == "__main__":
    supervise(_probe)
