"""The C library's allocator, which holds a rank's tensors when it trains on a CPU."""

import ctypes
import os
import platform

import torch

_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_MMAP_MAX = -1, -3, -4
_LARGE = 1 << 20  # bytes


def with_huge_pages() -> dict[str, str]:
    """The environment for a CPU rank, which then takes far fewer page faults. It is read only at the start."""
    tunables = filter(None, ["glibc.malloc.hugetlb=1", os.environ.get("GLIBC_TUNABLES")])  # The last one wins.
    return {**os.environ, "GLIBC_TUNABLES": ":".join(tunables)}


def tune_allocator(device: torch.device, ranks: int, frugal: bool) -> None:
    """By default the kernel takes back and clears the same pages in every micro-batch, and the heap still has holes."""
    if _GLIBC is None or device.type != "cpu":
        return
    if frugal:  # Every large tensor goes back at once.
        _GLIBC.mallopt(_M_MMAP_THRESHOLD, _LARGE)
    elif ranks == 1:  # Nothing goes back. With several ranks, the holes then grow by gigabytes.
        _GLIBC.mallopt(_M_MMAP_MAX, 0)
        _GLIBC.mallopt(_M_TRIM_THRESHOLD, -1)


def release_freed_memory() -> None:
    """For when what comes next has other sizes, and could not use it."""
    if _GLIBC:
        _GLIBC.malloc_trim(0)
