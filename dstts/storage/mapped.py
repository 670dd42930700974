"""Tensors that are mapped from files. A page that has been read counts as the process's memory until it is released."""

import ctypes
import mmap
from contextlib import suppress

import numpy as np
from torch import Tensor

_PAGE_MAP = "/proc/self/pagemap"  # Linux's, with 64 bits for each page
_PRESENT_OR_SWAPPED, _OF_A_FILE = np.uint64(0b11 << 62), np.uint64(1 << 61)
_SMALL = 1 << 16  # bytes


def release_pages(tensor: Tensor) -> None:
    """Hand a mapped tensor's pages back. It stays valid, and is read from its file again if it is used again.

    Any other tensor is left alone, and so is one that was changed in place, since the file lacks that change.
    """
    storage = tensor.untyped_storage()
    if not tensor.is_cpu or storage.nbytes() < _SMALL:
        return
    first = -(-storage.data_ptr() // mmap.PAGESIZE)
    count = (storage.data_ptr() + storage.nbytes()) // mmap.PAGESIZE - first
    with suppress(OSError):  # Without that map they stay, until the system needs them.
        pages = np.fromfile(_PAGE_MAP, np.uint64, count, offset=8 * first)
        if len(pages) == count and (pages[pages & _PRESENT_OR_SWAPPED != 0] & _OF_A_FILE).all():
            start, length = ctypes.c_void_p(first * mmap.PAGESIZE), ctypes.c_size_t(count * mmap.PAGESIZE)
            ctypes.CDLL(None).madvise(start, length, mmap.MADV_DONTNEED)
