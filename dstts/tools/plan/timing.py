"""How long a step takes on many ranks. docs/performance.md gives the model, and docs/measurements.md its check."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from dstts.tools.plan.budget import Zero
from dstts.trainer.components import Size
from dstts.trainer.engine.reduction import REPLICA_BUCKET
from dstts.trainer.preflight import FP32
from dstts.trainer.sampler import Assignment

HOST_SECONDS = 60e-6  # for each tensor of weights in a micro-batch. benchmarks/host.py measures it on XTTS's GPT.
FORWARD = 1 / 3  # of a micro-batch's time


@dataclass(frozen=True)
class Work:
    """A usual step's arithmetic, in seconds."""

    even: float  # if it were split perfectly
    dealt: float  # Ranks wait for each other, so every micro-batch lasts as long as the dearest of its round.
    micro_batches: float

    @classmethod
    def of(
        cls,
        steps: Sequence[tuple[Sequence[float], Sequence[Sequence[Assignment]]]],
        speeds: Sequence[float],
        flops: Callable[[Sequence[float]], float],
    ) -> "Work":
        """From each step's lengths of clips and how they are dealt, and each rank's operations in a second."""
        rounds = [
            max(flops([lengths[slot] for slot in own.slots]) / speed for own, speed in zip(each, speeds, strict=True))
            for lengths, dealt in steps
            for each in zip(*dealt, strict=True)
        ]
        even = sum(flops(lengths) for lengths, _ in steps) / sum(speeds)
        return cls(even / len(steps), sum(rounds) / len(steps), len(rounds) / len(steps))


@dataclass(frozen=True)
class StepTime:
    """In seconds."""

    host: float  # Python and launching kernels, beside the arithmetic
    communication: float
    total: float


def step_time(
    sizes: Mapping[str, Size], zero: Zero, work: Work, ranks: int, width: int, bytes_per_second: float, on_gpu: bool
) -> StepTime:
    """With ring collectives. The optimizer is left out, since its work is split evenly."""
    forward = backward = after = 0.0  # bytes that can travel beside either pass, and beside neither
    for size in sizes.values():
        gradients = FP32 * size.trained
        weights = width * size.total
        if not size.sharded:
            last_bucket: float = min(gradients, FP32 * REPLICA_BUCKET)
            backward += 2 * (gradients - last_bucket)
            after += 2 * last_bucket
        elif zero.stage == 1:
            after += 2 * gradients + width * size.trained
        else:
            last_bucket = min(gradients, FP32 * zero.bucket)
            gathered = work.micro_batches * weights * (zero.stage == 3)
            forward += gathered
            backward += gathered + work.micro_batches * gradients - last_bucket
            after += last_bucket + width * size.trained * (zero.stage == 2)
    forward, backward, after = (sent * (ranks - 1) / ranks / bytes_per_second for sent in (forward, backward, after))
    host = HOST_SECONDS * work.micro_batches * sum(size.tensors for size in sizes.values())
    communication = forward + backward + after
    if not on_gpu:  # The same cores do all three.
        return StepTime(host, communication, work.dealt + host + communication)
    passes = max(work.dealt, host)
    return StepTime(host, communication, max(FORWARD * passes, forward) + max((1 - FORWARD) * passes, backward) + after)
