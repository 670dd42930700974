"""Pack all tensors of a batch into one pinned byte buffer, so that moving the batch to a GPU takes a single copy."""

from typing import Any

import torch
from torch import Tensor

from dstts.storage.tensors import map_tensors

_ALIGNMENT = 256  # CUDA aligns its own allocations to this many bytes, and the fastest kernels need that.


def flatten_batch(value: Any) -> tuple[Any, list[Tensor]]:
    """Split a nested batch into a copy whose tensors are on the meta device, and the tensors' aligned bytes."""
    pieces: list[Tensor] = []

    def to_meta(tensor: Tensor) -> Tensor:
        # `contiguous` would leave a single element its stride, which `view` then refuses.
        flat = tensor.reshape(-1)
        pieces.append((flat if flat.stride() == (1,) else flat.new_empty(len(flat)).copy_(flat)).view(torch.uint8))
        pieces.append(torch.zeros(-tensor.nbytes % _ALIGNMENT, dtype=torch.uint8))
        return torch.empty(tensor.shape, dtype=tensor.dtype, device="meta")

    return map_tensors(to_meta, value), pieces


def staging_buffer(size: int, device: torch.device) -> Tensor:
    """Allocate a host byte buffer, pinned if the device is a GPU so that copying from it does not block."""
    return torch.empty(size, dtype=torch.uint8, pin_memory=device.type == "cuda" and torch.cuda.is_available())


def unflatten_batch(outline: Any, buffer: Tensor, device: torch.device) -> Any:
    """Copy a packed byte buffer to the device, and rebuild the nested batch with tensors that view that buffer."""
    buffer = buffer.to(device, non_blocking=True)
    start = 0

    def from_buffer(meta: Tensor) -> Tensor:
        nonlocal start
        piece = buffer.narrow(0, start, meta.nbytes)
        start += meta.nbytes + -meta.nbytes % _ALIGNMENT
        # `.data` hides the view from autograd, which would treat a change to one tensor as a change to all.
        return piece.view(meta.dtype).view(meta.shape).data

    return map_tensors(from_buffer, outline)


def to_device(value: Any, device: torch.device) -> Any:
    """Move all tensors of a nested batch to the device in a single copy."""
    if device.type == "cpu":
        return value
    outline, pieces = flatten_batch(value)
    buffer = staging_buffer(sum(map(len, pieces)), device)
    return unflatten_batch(outline, torch.cat(pieces, out=buffer) if pieces else buffer, device)
