"""How much more memory a rank may take."""

import resource
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil
import torch

# The shares of the free memory that a step may fill. The rest is for holes in the allocator and for other programs.
# A GPU that runs out raises an error, but on a CPU the kernel kills, and perhaps another program.
GPU_FILL = 0.8
CPU_FILL = 0.5
# A larger micro-batch is no faster on a CPU, and could outlast `timeouts.step`. A time would differ between runs.
CPU_FLOPS = 3e12

# For versions 2 and 1: the controller, its folder, the files of the limit and the use, and the cache that can go.
_CGROUPS = (
    ("", ".", "memory.max", "memory.current", "inactive_file"),
    ("memory", "memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
)


def held_memory(device: torch.device) -> int:
    """Now, counted as `peak_memory` counts."""
    return torch.cuda.memory_allocated(device) if device.type == "cuda" else int(psutil.Process().memory_info().rss)


def safe_growth(free: float, used: float, flops: float, on_gpu: bool) -> float:
    """By what factor a micro-batch of so many operations may grow, if its step has used so many of the free bytes.

    It takes all of them to grow with the micro-batch, which errs on the safe side.
    """
    growth = (GPU_FILL if on_gpu else CPU_FILL) * free / max(used, 1)
    growth = min(growth, max(4, growth / 2))  # A long leap aims at half of the room.
    return growth if on_gpu else min(growth, CPU_FLOPS / max(flops, 1))


def free_memory(device: torch.device, ranks_on_node: int) -> float:
    """Bytes that this rank can add to `held_memory`. What its allocator has cached is missing, so release that."""
    if device.type == "cuda":
        free, total = torch.cuda.mem_get_info(device)
        allowed = torch.cuda.get_per_process_memory_fraction(device) * total - torch.cuda.memory_reserved(device)
        return min(free, allowed)
    free = min([psutil.virtual_memory().available, *free_in_cgroups()]) // ranks_on_node
    address_space, _ = resource.getrlimit(resource.RLIMIT_AS)  # `ulimit -v`, which some schedulers set
    if address_space != resource.RLIM_INFINITY:
        free = min(free, address_space - psutil.Process().memory_info().vms)
    return float(free)


def free_in_cgroups(root: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")) -> Iterator[int]:
    """Under each limit of a container or a Slurm job. A group is bound by those above it too."""
    lines = membership.read_text().splitlines() if membership.exists() else []
    groups = {controller: Path(group.lstrip("/")) for _, controller, group in (line.split(":", 2) for line in lines)}
    for controller, mount, limit, use, cache in _CGROUPS:
        for group in (groups[controller], *groups[controller].parents) if controller in groups else ():
            folder = root / mount / group
            with suppress(OSError):  # A container sees only its own group, as the root.
                if (most := (folder / limit).read_text().strip()) != "max":
                    counts = dict(line.split() for line in (folder / "memory.stat").read_text().splitlines())
                    yield int(most) - int((folder / use).read_text()) + int(counts.get(cache, 0))
