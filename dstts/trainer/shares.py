"""Measure how a batch should be divided among devices of different speeds.

On a GPU, communication overlaps with compute, so a rank's own time cannot be measured directly. Instead, each kind of
device takes a turn at working while the others get almost nothing, and the step then lasts as long as that kind needs.
"""

from collections.abc import Callable, Sequence
from itertools import accumulate

import torch

from dstts.trainer.sampler import Shares
from dstts.trainer.sizing import Clips

ROUNDS = 3
EQUAL_TIME_RATIO = 1.1  # Times within this ratio count as equal.
FINEST_SHARE = 0.05


def device_kind(device: torch.device) -> str:
    """Describe a device's model. Ranks of the same kind always get equal shares, so timing noise cannot split them."""
    if device.type == "cuda":
        gpu = torch.cuda.get_device_properties(device)
        return f"{gpu.name} with {gpu.multi_processor_count} SMs"
    return f"{torch.backends.cpu.get_cpu_capability()} CPU with {torch.get_num_threads()} thread(s)"


def measure_shares(
    kinds: Sequence[str], clips: Clips, cost: Callable[[int], float], time_turn: Callable[[str, Clips], float]
) -> Shares:
    """Time each kind of device, and return each rank's share of the batch, or None if all are about equally fast.

    `clips` must fit on every rank. `time_turn` times a step in which only the ranks of one kind get the given clips.

    A step's fixed costs make the kinds seem more alike than they are. So they are timed again with their new shares,
    until all take equally long.
    """
    shares = dict.fromkeys(kinds, 1.0)
    totals = list(accumulate(map(cost, clips)))
    for _ in range(ROUNDS):
        times = {}
        speeds = {}
        for kind, share in shares.items():
            misses = [abs(total - share * totals[-1]) for total in totals]
            last = misses.index(min(misses))
            times[kind] = time_turn(kind, clips[: last + 1])
            speeds[kind] = totals[last] / times[kind]
        if max(times.values()) < EQUAL_TIME_RATIO * min(times.values()):
            break
        shares = {kind: speed / max(speeds.values()) for kind, speed in speeds.items()}
    rounded = tuple(round(max(1, round(shares[kind] / FINEST_SHARE)) * FINEST_SHARE, 2) for kind in kinds)
    return rounded if min(rounded) * EQUAL_TIME_RATIO < 1 else None
