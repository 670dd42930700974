"""Measure a rank's peak memory, and tune glibc's allocator, which holds the tensors when training on a CPU."""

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
_LARGE_BYTES = 1 << 20


def peak_memory(device: torch.device) -> int:
    """Return the peak bytes since the last reset: of the tensors on a GPU, or of the whole process on a CPU."""
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    with suppress(OSError):  # Only Linux has a peak that can be reset.
        return 1024 * int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def reset_peak_memory(device: torch.device) -> None:
    """Release cached memory, and reset the device's peak memory statistic."""
    release_freed_memory()
    if device.type == "cuda":
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats(device)
    else:
        with suppress(OSError):
            Path("/proc/self/clear_refs").write_text("5")


def tune_allocator(device: torch.device, frugal: bool) -> None:
    """Configure glibc's allocator on a CPU to free large tensors at once if `frugal`, and otherwise to keep them.

    By default, the kernel takes back and clears the same pages in every micro-batch, and the heap still fragments.
    """
    if _GLIBC is None or device.type != "cpu":
        return
    if frugal:  # Return every large tensor's memory to the system at once.
        _GLIBC.mallopt(_M_MMAP_THRESHOLD, _LARGE_BYTES)
    else:  # Cache all freed memory, as torch does on a GPU.
        _GLIBC.mallopt(_M_MMAP_MAX, 0)
        _GLIBC.mallopt(_M_TRIM_THRESHOLD, -1)


def release_freed_memory() -> None:
    """Return the heap's free memory to the operating system, before work that needs blocks of other sizes."""
    if _GLIBC:
        _GLIBC.malloc_trim(0)
