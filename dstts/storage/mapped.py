"""Weights that take no memory until they are used: mapped from files, or made on demand.

A mapped page that has been read counts as the process's memory until it is released.
"""

import ctypes
import mmap
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress

import numpy as np
import torch
from torch import Tensor

_PAGE_MAP = "/proc/self/pagemap"  # Linux's, with 64 bits for each page
_PRESENT_OR_SWAPPED = np.uint64(0b11 << 62)
_OF_A_FILE = np.uint64(1 << 61)
_SMALL = 1 << 16  # bytes


class LazyTensors(Mapping[str, Tensor]):
    """Tensors by name, of which each is made whenever it is asked for, and not kept."""

    def __init__(self, like: Mapping[str, Tensor], make: Callable[[str], Tensor]) -> None:
        """`like` gives the names, and the shapes and types in which they are stored."""
        self.layout = {name: torch.empty(each.shape, dtype=each.dtype, device="meta") for name, each in like.items()}
        self._make = make

    def __getitem__(self, name: str) -> Tensor:
        if name not in self.layout:
            raise KeyError(name)
        return self._make(name)

    def __contains__(self, name: object) -> bool:
        return name in self.layout

    def __iter__(self) -> Iterator[str]:
        return iter(self.layout)

    def __len__(self) -> int:
        return len(self.layout)


def layout_of(tensors: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
    """For a look at the shapes and types, which makes no tensor."""
    return tensors.layout if isinstance(tensors, LazyTensors) else tensors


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
            start = ctypes.c_void_p(first * mmap.PAGESIZE)
            length = ctypes.c_size_t(count * mmap.PAGESIZE)
            ctypes.CDLL(None).madvise(start, length, mmap.MADV_DONTNEED)
