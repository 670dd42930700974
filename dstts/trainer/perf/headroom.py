"""Estimate how much more memory a rank can safely use."""

import resource
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil
import torch

# A step may fill these fractions of the free memory. The rest allows for fragmentation and other programs.
# A GPU that runs out raises an error, but on a CPU the kernel kills a process, perhaps an unrelated one.
GPU_FILL = 0.8
CPU_FILL = 0.5
# A larger micro-batch is no faster on a CPU, and could outlast `timeouts.step`. The limit is in FLOPs, because a
# measured time would differ between runs.
CPU_FLOPS = 3e12

# For cgroup v2 and v1, these are the controller, its folder, the limit and usage files, and the reclaimable cache.
_CGROUPS = (
    ("", ".", "memory.max", "memory.current", "inactive_file"),
    ("memory", "memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
)


def held_memory(device: torch.device) -> int:
    """Return the bytes in use now: of the tensors on a GPU, or of the whole process on a CPU."""
    return torch.cuda.memory_allocated(device) if device.type == "cuda" else int(psutil.Process().memory_info().rss)


def safe_growth(free: float, used: float, flops: float, on_gpu: bool) -> float:
    """Return the factor by which a micro-batch can safely grow, given the free memory and what it has just used.

    All the memory that it used is assumed to grow in proportion, which errs on the safe side. On a CPU, the
    micro-batch's FLOPs are limited too.
    """
    growth = (GPU_FILL if on_gpu else CPU_FILL) * free / max(used, 1)
    growth = min(growth, max(4, growth / 2))  # A large jump aims at only half of the free memory.
    return growth if on_gpu else min(growth, CPU_FLOPS / max(flops, 1))


def free_memory(device: torch.device, ranks_on_node: int) -> float:
    """Return how many more bytes this rank can allocate. Its allocator's cache counts as used, so release it first."""
    if device.type == "cuda":
        free, total = torch.cuda.mem_get_info(device)
        allowed = torch.cuda.get_per_process_memory_fraction(device) * total - torch.cuda.memory_reserved(device)
        return min(free, allowed)
    free = min([psutil.virtual_memory().available, *free_in_cgroups()]) // ranks_on_node
    address_space, _ = resource.getrlimit(resource.RLIMIT_AS)  # Some schedulers set this with `ulimit -v`.
    if address_space != resource.RLIM_INFINITY:
        free = min(free, address_space - psutil.Process().memory_info().vms)
    return float(free)


def free_in_cgroups(root: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")) -> Iterator[int]:
    """Yield the free bytes under each cgroup memory limit of this process, as set by a container or a Slurm job.

    The limits of parent cgroups are included.
    """
    lines = membership.read_text().splitlines() if membership.exists() else []
    groups = {controller: Path(group.lstrip("/")) for _, controller, group in (line.split(":", 2) for line in lines)}
    for controller, mount, limit, use, cache in _CGROUPS:
        for group in (groups[controller], *groups[controller].parents) if controller in groups else ():
            folder = root / mount / group
            with suppress(OSError):  # A container sees only its own group, as the root.
                if (max_bytes := (folder / limit).read_text().strip()) != "max":
                    counts = dict(line.split() for line in (folder / "memory.stat").read_text().splitlines())
                    yield int(max_bytes) - int((folder / use).read_text()) + int(counts.get(cache, 0))
