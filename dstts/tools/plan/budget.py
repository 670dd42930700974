"""What a rank holds at each ZeRO stage, in bytes. docs/measurements.md compares this with measurements."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from dstts.trainer.components import Size
from dstts.trainer.engine.ds_config import CPU_BUCKET
from dstts.trainer.preflight import FP32

GB = 2**30
PROCESS = 0.9 * GB  # Python, torch and DeepSpeed
CUDA_CONTEXT = 1.5 * GB  # with the workspaces of cuBLAS, cuDNN and NCCL
FRAGMENTATION = 1.1
BUCKETS = 3  # one that fills, and two on their way
# Of the weights. ZeRO-3 gathers each layer into a new block, and activations then split the gap that it leaves.
HEAP_HOLES = 0.7


@dataclass(frozen=True)
class Zero:
    """The keys of a DeepSpeed config that decide memory, with DeepSpeed's defaults."""

    stage: int
    offloads_optimizer: bool
    offloads_parameters: bool
    bucket: float
    gathered: float
    sub_group: float

    @classmethod
    def of(cls, config: Mapping[str, Any], on_gpu: bool) -> "Zero":
        zero = config["zero_optimization"]
        optimizer, parameters = (
            zero.get(key, {}).get("device", "none") != "none" for key in ("offload_optimizer", "offload_param")
        )
        bucket = min(float(zero.get("reduce_bucket_size", 5e8)), math.inf if on_gpu else CPU_BUCKET)
        gathered = float(zero.get("stage3_max_live_parameters", 1e9))
        return cls(zero["stage"], optimizer, parameters, bucket, gathered, float(zero.get("sub_group_size", 1e9)))


@dataclass(frozen=True)
class Memory:
    device: float  # 0 for a rank on a CPU
    host: float  # of the rank that writes checkpoints, which needs the most
    at_rest: float  # between two steps, where the rank computes


@dataclass(frozen=True)
class _Held:
    device: float  # all through the phase
    host: float = 0
    in_backward: float = 0  # on the device, beside the activations
    in_step: float = 0
    in_building: float = 0


def memory(
    sizes: Mapping[str, Size], zero: Zero, ranks: int, width: int, activations: int, on_gpu: bool, recompute: bool
) -> Memory:
    """`width` is the bytes of a number in the compute precision."""
    held = [_engine(size, zero, ranks, width) if size.sharded else _replica(size) for size in sizes.values()]
    resident = sum(each.device for each in held)
    offloaded = sum(each.host for each in held)
    passing = max(
        activations + sum(each.in_backward for each in held),
        *(max(each.in_step, each.in_building) for each in held),
    )
    copy = FP32 * max(size.at_once for size in sizes.values())
    if on_gpu:
        at_rest = CUDA_CONTEXT + FRAGMENTATION * resident
        return Memory(at_rest + FRAGMENTATION * passing, 2 * PROCESS + offloaded + copy, at_rest)
    if zero.stage == 3 and not recompute:  # With that, a rank returns large blocks at once.
        passing += HEAP_HOLES * width * sum(size.total for size in sizes.values() if size.sharded)
    at_rest = PROCESS + resident + offloaded
    return Memory(0, at_rest + max(passing, copy), at_rest)


def with_speaker(training: Memory, parameters: int, on_gpu: bool) -> Memory:
    """For a model that speaks in 16 bits, whole, while its engines are away."""
    weights = 2 * parameters
    if on_gpu:
        return replace(training, device=max(training.device, CUDA_CONTEXT + FRAGMENTATION * weights))
    return replace(training, host=max(training.host, PROCESS + weights))


def _replica(size: Size) -> _Held:
    return _Held(FP32 * (size.total + size.trained * (1 + size.state_kinds)))


def _engine(size: Size, zero: Zero, ranks: int, width: int) -> _Held:
    share = FP32 * size.trained / ranks
    optimizer = share * (2 + size.state_kinds)  # masters, gradients and state
    weights = width * size.total / (ranks if zero.stage == 3 else 1)
    if zero.stage == 3 and width == FP32 and not zero.offloads_optimizer:
        weights -= share  # They are their own masters.
    offloaded = optimizer * zero.offloads_optimizer + weights * zero.offloads_parameters
    resident = weights + optimizer - offloaded
    buckets = FP32 * min(BUCKETS * zero.bucket, 2 * size.trained)
    if zero.stage == 3:
        gathered = width * min(max(zero.gathered, size.largest), size.total)
        return _Held(resident, offloaded, buckets + gathered, min(share, FP32 * zero.sub_group))
    # DeepSpeed copies the trained weights into a flat buffer, and leaves the frozen ones where they are.
    flattening = max(0, width * (size.total + size.trained) + 2 * share * (not zero.offloads_optimizer) - resident)
    if zero.stage == 2:
        return _Held(resident, offloaded, buckets, in_building=flattening)
    gradients = size.trained * (FP32 if width == FP32 else width + FP32)
    return _Held(resident, offloaded, buckets + gradients, share * (not zero.offloads_optimizer), flattening)
