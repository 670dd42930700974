"""Handle weights that take no memory until they are used, because they are memory-mapped or computed on demand.

Once a mapped page has been read, it counts towards the process's memory until it is released.
"""

import ctypes
import mmap
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress

import numpy as np
import torch
from torch import Tensor

_PAGE_MAP = "/proc/self/pagemap"  # Linux lists 64 bits of flags for each page here.
_PRESENT_OR_SWAPPED = np.uint64(0b11 << 62)
_FILE_BACKED = np.uint64(1 << 61)
_MIN_BYTES = 1 << 16


class LazyTensors(Mapping[str, Tensor]):
    """Map names to tensors that are computed on every access and never cached, to keep peak memory low."""

    def __init__(self, like: Mapping[str, Tensor], make: Callable[[str], Tensor]) -> None:
        """Record the names, shapes and dtypes of template tensors, and a function that computes a tensor by name."""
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
    """Return tensors with the same names, shapes and dtypes as the given ones, without computing any lazy tensor."""
    return tensors.layout if isinstance(tensors, LazyTensors) else tensors


def release_pages(tensor: Tensor) -> None:
    """Evict a memory-mapped tensor's pages from RAM. The tensor stays valid, and is read again from its file.

    Any other tensor is left alone, and so is a mapped one that was modified in place, since the file lacks that change.
    """
    storage = tensor.untyped_storage()
    if not tensor.is_cpu or storage.nbytes() < _MIN_BYTES:
        return
    first = -(-storage.data_ptr() // mmap.PAGESIZE)
    count = (storage.data_ptr() + storage.nbytes()) // mmap.PAGESIZE - first
    with suppress(OSError):  # Without the page map, the pages stay until the system needs the memory.
        pages = np.fromfile(_PAGE_MAP, np.uint64, count, offset=8 * first)
        if len(pages) == count and (pages[pages & _PRESENT_OR_SWAPPED != 0] & _FILE_BACKED).all():
            start = ctypes.c_void_p(first * mmap.PAGESIZE)
            length = ctypes.c_size_t(count * mmap.PAGESIZE)
            ctypes.CDLL(None).madvise(start, length, mmap.MADV_DONTNEED)
