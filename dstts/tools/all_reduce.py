"""Check for `dstts doctor` that the ranks can connect as in training, and measure their all-reduce bandwidth."""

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
    # The tensor is large enough that bandwidth, not latency, decides the time.
    numbers = torch.empty(2**25 if ranks.device.type == "cuda" else 2**22, device=ranks.device)
    seconds = []
    with context.watchdog.limiting(
        Limit(120, "On one node, try NCCL_P2P_DISABLE=1; between nodes, NCCL_SOCKET_IFNAME.")
    ):
        for _ in range(_ROUNDS):
            numbers.fill_(ranks.rank + 1)
            ranks.barrier()
            started = time.perf_counter()
            is_correct = bool((ranks.sum_in_place(numbers) == ranks.size * (ranks.size + 1) / 2).all())
            seconds.append(time.perf_counter() - started)
            if not is_correct:
                raise UserError("an all-reduce gave a wrong sum. Try NCCL_P2P_DISABLE=1.")
        ranks.barrier()
    bytes_sent = 2 * numbers.nbytes * (ranks.size - 1) / ranks.size
    if ranks.rank == 0:
        result = {"ranks": ranks.size, "device": ranks.device.type, "bandwidth": bytes_sent / min(seconds) / 2**30}
        print(f"{MARK}{json.dumps(result)}", flush=True)


if __name__ == "__main__":
    supervise(_probe)
