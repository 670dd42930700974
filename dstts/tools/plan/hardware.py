"""Describe the hardware that a run is planned for, from the user's flags or from this machine's GPUs."""

from dataclasses import dataclass
from typing import Self

import psutil
import torch

from dstts.errors import UserError
from dstts.tools.plan.budget import GB, Memory
from dstts.trainer.cluster.placement import training_gpus
from dstts.trainer.engine.precision import best_precision
from dstts.trainer.perf.headroom import free_in_cgroups

HEADROOM = 0.9  # A recommended setting may fill this fraction of the memory.


@dataclass(frozen=True)
class Hardware:
    """Hold the number, memory and speed of the GPUs or CPU ranks that a run is planned for."""

    ranks: int
    gigabytes: float  # of each rank
    tflops: float = 100
    bandwidth: float = 12
    on_gpu: bool = True
    gpu_precision: str = "bf16"  # the fastest precision that all the GPUs support
    host_gigabytes: float | None = None  # for each rank to offload to. None means that there is enough.

    @classmethod
    def described(
        cls, ranks: int | None, gigabytes: float | None, tflops: float = 100, bandwidth: float = 12, cpu: bool = False
    ) -> Self:
        """Build a hardware description from the user's flags, and fill in what they omit from this machine's GPUs."""
        if gigabytes is not None:
            ranks = ranks or (1 if cpu else max(1, torch.cuda.device_count()))
            return cls(ranks, gigabytes, tflops, bandwidth, on_gpu=not cpu)
        count = 0 if cpu else training_gpus()
        if not count:
            raise UserError("say how much memory each rank has, such as --gpu-memory 24.")
        ranks = ranks or count
        gpus = [torch.cuda.get_device_properties(index) for index in range(min(ranks, count))]
        host_bytes = min([psutil.virtual_memory().total, *free_in_cgroups()])  # A container or a Slurm job has less.
        return cls(
            ranks,
            min(gpu.total_memory for gpu in gpus) / GB,
            tflops,
            bandwidth,
            gpu_precision=best_precision((gpu.major, gpu.minor) for gpu in gpus),
            host_gigabytes=host_bytes / GB / len(gpus),
        )

    def __str__(self) -> str:
        return f"{self.ranks} {self.kind}(s) with {self.gigabytes:.3g} GB"

    @property
    def kind(self) -> str:
        return "GPU" if self.on_gpu else "CPU rank"

    @property
    def auto_precision(self) -> str:
        return self.gpu_precision if self.on_gpu else "fp32"

    def used(self, memory: Memory) -> float:
        """Return the part of a memory estimate that must fit on the device: GPU memory, or host memory on a CPU."""
        return memory.device if self.on_gpu else memory.host

    def holds(self, memory: Memory, offloaded: bool) -> bool:
        """Return whether a rank's memory fits with headroom, on the host too if the setting offloads."""
        if offloaded and self.host_gigabytes and memory.host > HEADROOM * self.host_gigabytes * GB:
            return False
        return self.used(memory) <= HEADROOM * self.gigabytes * GB
