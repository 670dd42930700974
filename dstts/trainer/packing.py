"""A batch's many tensors as one run of bytes, which takes one buffer of pinned memory and one copy to the device."""

from typing import Any

import torch
from torch import Tensor

from dstts.storage.tensors import map_tensors

_ALIGNMENT = 256  # bytes, as CUDA's own allocations have. The fastest kernels need it.


def take_apart(value: Any) -> tuple[Any, list[Tensor]]:
    """The value with its tensors on the meta device, and their bytes in pieces that belong end to end."""
    pieces: list[Tensor] = []

    def hollow(tensor: Tensor) -> Tensor:
        # `contiguous` would leave a single element its stride, which `view` then refuses.
        flat = tensor.reshape(-1)
        pieces.append((flat if flat.stride() == (1,) else flat.new_empty(len(flat)).copy_(flat)).view(torch.uint8))
        pieces.append(torch.zeros(-tensor.nbytes % _ALIGNMENT, dtype=torch.uint8))
        return torch.empty(tensor.shape, dtype=tensor.dtype, device="meta")

    return map_tensors(hollow, value), pieces


def staging_buffer(size: int, device: torch.device) -> Tensor:
    """A copy from memory that is not pinned would wait for all that the GPU has yet to do."""
    return torch.empty(size, dtype=torch.uint8, pin_memory=device.type == "cuda" and torch.cuda.is_available())


def put_together(outline: Any, buffer: Tensor, device: torch.device) -> Any:
    """The reverse of `take_apart`, on the device."""
    buffer = buffer.to(device, non_blocking=True)
    start = 0

    def fill(hollow: Tensor) -> Tensor:
        nonlocal start
        own = buffer.narrow(0, start, hollow.nbytes)
        start += hollow.nbytes + -hollow.nbytes % _ALIGNMENT
        # Not a view to autograd, which would take a change of one tensor for a change of all.
        return own.view(hollow.dtype).view(hollow.shape).data

    return map_tensors(fill, outline)


def to_device(value: Any, device: torch.device) -> Any:
    if device.type == "cpu":
        return value
    outline, pieces = take_apart(value)
    buffer = staging_buffer(sum(map(len, pieces)), device)
    return put_together(outline, torch.cat(pieces, out=buffer) if pieces else buffer, device)
