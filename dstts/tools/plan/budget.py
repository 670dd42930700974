"""Compute the bytes of weights, gradients, optimizer state and buffers that a rank holds at each ZeRO stage."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from dstts.trainer.components import ComponentSize
from dstts.trainer.engine.ds_config import CPU_BUCKET
from dstts.trainer.preflight import FP32

GB = 2**30
PROCESS = 0.9 * GB  # Python, torch and DeepSpeed
CUDA_CONTEXT = 1.5 * GB  # with the workspaces of cuBLAS, cuDNN and NCCL
FRAGMENTATION = 1.1
BUCKETS = 3  # One gradient bucket fills while two others are being reduced.
# On a CPU, heap fragmentation wastes this fraction of the weights' size under ZeRO-3. Each layer is gathered into a new
# block, and activations then split the gap that the block leaves.
HEAP_HOLES = 0.7


@dataclass(frozen=True)
class ZeroConfig:
    """Hold the keys of a DeepSpeed config that affect memory use, with DeepSpeed's defaults filled in."""

    stage: int
    offloads_optimizer: bool
    offloads_parameters: bool
    bucket: float  # reduce_bucket_size
    gathered: float  # stage3_max_live_parameters
    sub_group: float  # sub_group_size

    @classmethod
    def of(cls, config: Mapping[str, Any], on_gpu: bool) -> "ZeroConfig":
        zero = config["zero_optimization"]
        optimizer, parameters = (
            zero.get(key, {}).get("device", "none") != "none" for key in ("offload_optimizer", "offload_param")
        )
        bucket = min(float(zero.get("reduce_bucket_size", 5e8)), math.inf if on_gpu else CPU_BUCKET)
        gathered = float(zero.get("stage3_max_live_parameters", 1e9))
        return cls(zero["stage"], optimizer, parameters, bucket, gathered, float(zero.get("sub_group_size", 1e9)))


@dataclass(frozen=True)
class Memory:
    """Hold the estimated peak device and host memory of one rank, in bytes."""

    device: float  # 0 for a rank on a CPU
    host: float  # of the rank that writes checkpoints, which needs the most
    at_rest: float  # what the rank's device holds without activations and temporary buffers


@dataclass(frozen=True)
class _ComponentMemory:
    """Hold the bytes that one component occupies throughout a phase, and the extra bytes that it needs at times."""

    device: float
    host: float = 0
    in_backward: float = 0  # on the device, in addition to the activations
    in_step: float = 0
    in_building: float = 0


def rank_memory(
    sizes: Mapping[str, ComponentSize],
    zero: ZeroConfig,
    ranks: int,
    width: int,
    activations: int,
    on_gpu: bool,
    recompute: bool,
) -> Memory:
    """Estimate a rank's peak memory in one phase. `width` is the bytes per number in the compute precision."""
    held = [_engine(size, zero, ranks, width) if size.sharded else _replica(size, width) for size in sizes.values()]
    resident = sum(each.device for each in held)
    offloaded = sum(each.host for each in held)
    temporary = max(
        activations + sum(each.in_backward for each in held),
        *(max(each.in_step, each.in_building) for each in held),
    )
    copy = FP32 * max(size.at_once for size in sizes.values())
    if on_gpu:
        at_rest = CUDA_CONTEXT + FRAGMENTATION * resident
        return Memory(at_rest + FRAGMENTATION * temporary, 2 * PROCESS + offloaded + copy, at_rest)
    if zero.stage == 3 and not recompute:  # With activation checkpointing, large blocks are unmapped at once.
        temporary += HEAP_HOLES * width * sum(size.total for size in sizes.values() if size.sharded)
    at_rest = PROCESS + resident + offloaded
    return Memory(0, at_rest + max(temporary, copy), at_rest)


def with_generation(training: Memory, parameters: int, on_gpu: bool) -> Memory:
    """Raise a memory estimate to cover evaluation, which replaces the ZeRO engines with a full 16-bit model copy."""
    weights = 2 * parameters
    if on_gpu:
        return replace(training, device=max(training.device, CUDA_CONTEXT + FRAGMENTATION * weights))
    return replace(training, host=max(training.host, PROCESS + weights))


def _replica(size: ComponentSize, width: int) -> _ComponentMemory:
    """Estimate the memory of a data-parallel or frozen component, of which every rank holds a full copy."""
    weights = FP32 * (size.total - size.rounded) + width * size.rounded
    return _ComponentMemory(weights + FP32 * size.trained * (1 + size.state_kinds))


def _engine(size: ComponentSize, zero: ZeroConfig, ranks: int, width: int) -> _ComponentMemory:
    """Estimate the memory that one rank needs for a component that a ZeRO engine shards."""
    shard = FP32 * size.trained / ranks
    optimizer = shard * (2 + size.state_kinds)  # master weights, gradients and optimizer state
    weights = width * size.total / (ranks if zero.stage == 3 else 1)
    if zero.stage == 3 and width == FP32 and not zero.offloads_optimizer:
        weights -= shard  # In fp32, the weights are also the master weights.
    offloaded = optimizer * zero.offloads_optimizer + weights * zero.offloads_parameters
    resident = weights + optimizer - offloaded
    buckets = FP32 * min(BUCKETS * zero.bucket, 2 * size.trained)
    if zero.stage == 3:
        gathered = width * min(max(zero.gathered, size.largest), size.total)
        return _ComponentMemory(resident, offloaded, buckets + gathered, min(shard, FP32 * zero.sub_group))
    # DeepSpeed copies the trained weights into a flat buffer, and leaves the frozen ones where they are.
    flattening = max(0, width * (size.total + size.trained) + 2 * shard * (not zero.offloads_optimizer) - resident)
    if zero.stage == 2:
        return _ComponentMemory(resident, offloaded, buckets, in_building=flattening)
    gradients = size.trained * (FP32 if width == FP32 else width + FP32)
    return _ComponentMemory(resident, offloaded, buckets + gradients, shard * (not zero.offloads_optimizer), flattening)
