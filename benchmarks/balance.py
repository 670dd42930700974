"""How evenly the sampler spreads work: python benchmarks/balance.py

Ranks wait for each other in every micro-batch, so a step lasts as long as the dearest ones of its rounds together.
The figure is how much longer that is than a perfectly even split. Clips are as long as those of `dstts bench`.
"""

import random
import time

from dstts.tools.bench import clip_seconds
from dstts.trainer.sampler import deal

OVERHEAD = 1.5  # what XTTS-v2 adds to each clip's seconds
STEPS = 100


def measure(ranks: int, clips_each: int, micro_seconds: float) -> str:
    generator = random.Random(0)
    taken = 0.0
    even = 0.0
    spent = 0.0
    for _ in range(STEPS):
        seconds = [clip_seconds(generator) for _ in range(ranks * clips_each)]
        started = time.process_time()
        dealt = deal(seconds, OVERHEAD, ranks, micro_seconds)
        spent += time.process_time() - started
        for assignments in zip(*dealt, strict=True):
            taken += max(sum(seconds[slot] + OVERHEAD for slot in each.slots) for each in assignments)
        even += (sum(seconds) + OVERHEAD * len(seconds)) / ranks
    return f"{taken / even - 1:.1%} longer, {1000 * spent / STEPS:.1f} ms to deal"


if __name__ == "__main__":
    for ranks in (2, 8, 64):
        for clips_each in (8, 16):
            for micro_seconds in (30, 120):
                result = measure(ranks, clips_each, micro_seconds)
                print(f"{ranks} ranks, {clips_each} clips each, micro_seconds {micro_seconds}: {result}")
