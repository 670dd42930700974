"""The shares of unequal devices, by measurement.

The time that a rank spends in collectives cannot be told from its own on a GPU, where the two overlap. So each kind of
device takes a turn at working while the others get next to nothing, and the step then lasts as long as that kind needs.
"""

from collections.abc import Callable, Sequence
from itertools import accumulate

import torch

from dstts.trainer.largest import Clips
from dstts.trainer.sampler import Shares

ROUNDS = 3
ALIKE = 1.1  # Times within this ratio count as equal.
FINEST_SHARE = 0.05


def device_kind(device: torch.device) -> str:
    """Ranks of one kind get equal shares unmeasured, so no noise can part them."""
    if device.type == "cuda":
        gpu = torch.cuda.get_device_properties(device)
        return f"{gpu.name} with {gpu.multi_processor_count} SMs"
    return f"{torch.backends.cpu.get_cpu_capability()} CPU with {torch.get_num_threads()} thread(s)"


def measure_shares(
    kinds: Sequence[str], pile: Clips, cost: Callable[[int], float], time_turn: Callable[[str, Clips], float]
) -> Shares:
    """`pile` fits every rank. `time_turn` takes a step in which only the ranks of one kind get these clips.

    A step's fixed costs make the kinds seem more alike than they are. So they are timed again on their new shares,
    until all take equally long.
    """
    shares = dict.fromkeys(kinds, 1.0)
    totals = list(accumulate(map(cost, pile)))
    for _ in range(ROUNDS):
        times = {}
        speeds = {}
        for kind, share in shares.items():
            misses = [abs(total - share * totals[-1]) for total in totals]
            last = misses.index(min(misses))
            times[kind] = time_turn(kind, pile[: last + 1])
            speeds[kind] = totals[last] / times[kind]
        if max(times.values()) < ALIKE * min(times.values()):
            break
        shares = {kind: speed / max(speeds.values()) for kind, speed in speeds.items()}
    rounded = tuple(round(max(1, round(shares[kind] / FINEST_SHARE)) * FINEST_SHARE, 2) for kind in kinds)
    return rounded if min(rounded) * ALIKE < 1 else None
