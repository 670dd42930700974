"""A rank's memory: its peak, and the C library's allocator, which holds its tensors when it trains on a CPU."""

import ctypes
import platform
import resource
from contextlib import suppress
from pathlib import Path

import torch

_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_M_MMAP_MAX = -4
_LARGE = 1 << 20  # bytes


def peak_memory(device: torch.device) -> int:
    """Bytes since `forget_peak`: a GPU's tensors, or the whole resident process on a CPU."""
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    with suppress(OSError):  # Only Linux has a peak that can be reset.
        return 1024 * int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def forget_peak(device: torch.device) -> None:
    release_freed_memory()
    if device.type == "cuda":
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats(device)
    else:
        with suppress(OSError):
            Path("/proc/self/clear_refs").write_text("5")


def tune_allocator(device: torch.device, frugal: bool) -> None:
    """By default the kernel takes back and clears the same pages in every micro-batch, and the heap still has holes."""
    if _GLIBC is None or device.type != "cpu":
        return
    if frugal:  # Every large tensor goes back at once.
        _GLIBC.mallopt(_M_MMAP_THRESHOLD, _LARGE)
    else:  # Nothing goes back, as on a GPU.
        _GLIBC.mallopt(_M_MMAP_MAX, 0)
        _GLIBC.mallopt(_M_TRIM_THRESHOLD, -1)


def release_freed_memory() -> None:
    """For when what comes next has other sizes, and could not use it."""
    if _GLIBC:
        _GLIBC.malloc_trim(0)
