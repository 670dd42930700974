"""Find this process's rank, node and GPU from the environment variables that its launcher has set."""

import os
import re
import socket
from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch.distributed import Store

from dstts.devices import count_gpus, disable_native_jit
from dstts.errors import UserError

LOOPBACK = "127.0.0.1"


@dataclass(frozen=True)
class Placement:
    """Hold this process's rank, the world size, its node, and the address at which rank 0 listens."""

    rank: int = 0
    size: int = 1
    local_rank: int = 0
    local_size: int = 1
    node: int = 0
    address: str = LOOPBACK  # Rank 0 listens here.
    port: int = 0

    @classmethod
    def read(cls, environment: Mapping[str, str]) -> "Placement":
        """Read the placement from the variables of deepspeed, torchrun or srun. Without them, there is one rank."""

        def text(name: str) -> str:
            if not environment.get(name):
                raise UserError(
                    f"the environment names a rank, but has no {name}. Start with deepspeed, torchrun or srun, "
                    "or unset RANK to run as one process."
                )
            return environment[name]

        def number(*names: str, default: int | None = None) -> int:
            name = next((name for name in names if environment.get(name)), None)
            if name is None and default is not None:
                return default
            if not (value := text(name or names[0])).isdecimal():
                raise UserError(f"the environment's {name} is '{value}', where a number is expected.")
            return int(value)

        if "RANK" in environment:
            if (size := number("WORLD_SIZE")) == 1:
                return cls(local_rank=number("LOCAL_RANK", default=0))
            return cls(
                rank=number("RANK"),
                size=size,
                local_rank=number("LOCAL_RANK"),
                local_size=number("LOCAL_SIZE", "LOCAL_WORLD_SIZE", default=1),
                node=number("CROSS_RANK", "GROUP_RANK", default=0),
                address=text("MASTER_ADDR"),
                port=number("MASTER_PORT"),
            )
        # A batch script has SLURM_NTASKS too, but only srun starts the other tasks, and only it sets this.
        if (size := number("SLURM_STEP_NUM_TASKS", default=1)) == 1:
            return cls()
        nodes = number("SLURM_STEP_NUM_NODES")
        first = first_host(text("SLURM_STEP_NODELIST")) if nodes > 1 else LOOPBACK
        return cls(
            rank=number("SLURM_PROCID"),
            size=size,
            local_rank=number("SLURM_LOCALID"),
            local_size=-(-size // nodes),
            node=number("SLURM_NODEID"),
            address=environment.get("MASTER_ADDR") or first,
            # The port depends on the job, since two jobs may share a node, and lies below Linux's ephemeral ports.
            port=number("MASTER_PORT", default=20000 + number("SLURM_JOB_ID") % 10000),
        )

    @property
    def on_loopback(self) -> bool:
        return self.address == "localhost" or self.address.startswith("127.")

    @property
    def listening_address(self) -> str:
        """Return the address to bind to, which is loopback for a job on one machine, and otherwise any interface."""
        return self.address.replace("localhost", LOOPBACK) if self.on_loopback else ""

    @property
    def node_name(self) -> str:
        return f"node {self.node} ({socket.gethostname()})"


def first_host(hosts: str) -> str:
    """Return the first host of a node list in Slurm's compressed form, such as gpu07 for `gpu[07-09,12],login`."""
    return re.sub(r"\[(\d+)[^\]]*\]", r"\1", hosts).split(",")[0]


def training_gpus() -> int:
    """Return the number of GPUs to train on. Raise a `UserError` if there are some that torch cannot use."""
    # The `deepspeed` command overwrites CUDA_VISIBLE_DEVICES, so there only DeepSpeed's own switch selects the CPU.
    if os.environ.get("DS_ACCELERATOR") == "cpu":
        return 0
    try:
        return count_gpus()
    except UserError as error:
        if "LOCAL_SIZE" not in os.environ:  # Only DeepSpeed's launcher sets it.
            raise
        raise UserError(f"{error} With the `deepspeed` command, set DS_ACCELERATOR=cpu.") from error


def own_device(place: Placement) -> torch.device:
    """Select and return this rank's device, which is its local rank modulo the number of visible GPUs, or the CPU.

    A rank may see all GPUs of its node, those of its socket, or only its own, and no Slurm variable says which.
    """
    count = training_gpus()
    if not count:
        return torch.device("cpu")
    disable_native_jit()
    index = place.local_rank % count
    torch.cuda.set_device(index)
    return torch.device("cuda", index)


def claim_device(place: Placement, store: Store) -> None:
    """Raise a `UserError` if another rank already uses this rank's GPU.

    GPUs are compared by UUID, because each rank numbers only the GPUs that it can see.
    """
    if (device := own_device(place)).type == "cpu":
        return
    if store.add(f"gpu/{place.node}/{torch.cuda.get_device_properties(device).uuid}", 1) > 1:
        raise UserError(
            f"rank {place.rank} has no GPU of its own: it sees {torch.cuda.device_count()}, and another rank has taken "
            f"{device}. Start one rank for each GPU of {place.node_name}."
        )
