"""Estimate how long a training step takes on many ranks.

A micro-batch lasts as long as the slowest rank's, or as long as the host needs to launch its kernels. Communication
that does not overlap with the forward and backward passes is added, and so is the last gradient bucket.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from dstts.tools.plan.budget import ZeroConfig
from dstts.trainer.components import ComponentSize
from dstts.trainer.engine.reduction import REPLICA_BUCKET
from dstts.trainer.preflight import FP32
from dstts.trainer.sampler import Assignment

HOST_SECONDS = 60e-6  # This is the launch time per weight tensor and micro-batch, measured on XTTS's GPT.
FORWARD = 1 / 3  # The forward pass takes this fraction of a micro-batch's time.


@dataclass(frozen=True)
class Work:
    """Hold the compute time of a typical step in seconds, both with perfect load balance and as really split."""

    even: float  # with perfect load balance
    actual: float  # Ranks wait for each other, so each round of micro-batches lasts as long as its slowest one.
    micro_batches: float

    @classmethod
    def of(
        cls,
        steps: Sequence[tuple[Sequence[float], Sequence[Sequence[Assignment]]]],
        speeds: Sequence[float],
        flops: Callable[[Sequence[float]], float],
    ) -> "Work":
        """Average the compute time, given each step's clip lengths and micro-batches, and each rank's FLOP/s."""
        rounds = [
            max(flops([lengths[slot] for slot in part.slots]) / speed for part, speed in zip(each, speeds, strict=True))
            for lengths, by_rank in steps
            for each in zip(*by_rank, strict=True)
        ]
        even = sum(flops(lengths) for lengths, _ in steps) / sum(speeds)
        return cls(even / len(steps), sum(rounds) / len(steps), len(rounds) / len(steps))


@dataclass(frozen=True)
class StepTime:
    """Hold the estimated duration of a training step and of its overheads, in seconds."""

    host: float  # running Python and launching kernels
    communication: float
    total: float


def step_time(
    sizes: Mapping[str, ComponentSize],
    zero: ZeroConfig,
    work: Work,
    ranks: int,
    width: int,
    bytes_per_second: float,
    on_gpu: bool,
) -> StepTime:
    """Estimate a step's duration with ring collectives. The optimizer is left out, since its work is split evenly."""
    forward = backward = after = 0.0  # These bytes overlap with the forward pass, the backward pass, or neither.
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
    if not on_gpu:  # On a CPU, the same cores compute, launch and communicate, so nothing overlaps.
        return StepTime(host, communication, work.actual + host + communication)
    passes = max(work.actual, host)
    return StepTime(host, communication, max(FORWARD * passes, forward) + max((1 - FORWARD) * passes, backward) + after)
