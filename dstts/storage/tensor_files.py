"""Read and write safetensors files without holding all their tensors in memory."""

import json
import struct
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch
import xxhash
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file
from torch import Tensor

from dstts.errors import UserError
from dstts.storage.mapped import layout_of, release_pages

_CONVERTED_AT_ONCE = 1 << 24  # This many elements are converted to the file's dtype at a time.
_SAFETENSORS_TYPES = {
    torch.float64: "F64",
    torch.float32: "F32",
    torch.float16: "F16",
    torch.bfloat16: "BF16",
    torch.complex64: "C64",
    torch.int64: "I64",
    torch.int32: "I32",
    torch.int16: "I16",
    torch.int8: "I8",
    torch.uint8: "U8",
    torch.bool: "BOOL",
}


def read_tensors(path: Path) -> dict[str, Tensor]:
    """Memory-map the tensors of a safetensors file, so that each is read from disk only when it is used."""
    try:
        return load_file(path)
    except (OSError, SafetensorError) as error:
        raise UserError(f"cannot read {path}: {error}. The file is missing or damaged.") from error


def tensor_names(path: Path) -> set[str]:
    with safe_open(path, framework="pt") as file:
        return set(file.keys())


def write_tensors(path: Path, tensors: Mapping[str, Tensor]) -> None:
    stream_tensors(path, dict(sorted(layout_of(tensors).items())), tensors.__getitem__)


def stream_tensors(path: Path, layout: Mapping[str, Tensor], fetch: Callable[[str], Tensor]) -> str:
    """Write a safetensors file with only one tensor in memory at a time, and return the file's checksum.

    The safetensors library cannot do that. `layout` gives only the shapes and dtypes. Tensors with the same element
    size are fetched in the layout's order.
    """
    names = sorted(layout, key=lambda name: -layout[name].element_size())  # This order keeps every tensor aligned.
    entries: dict[str, Any] = {"__metadata__": {"format": "pt"}}  # Older transformers refuse a file without it.
    end = 0
    for name in names:
        like = layout[name]
        start = end
        end += like.nbytes
        entries[name] = {"dtype": _SAFETENSORS_TYPES[like.dtype], "shape": like.shape, "data_offsets": (start, end)}
    header = json.dumps(entries, separators=(",", ":"), ensure_ascii=False).encode()
    header += b" " * (-len(header) % 8)
    digest = xxhash.xxh3_128()
    with path.open("wb") as file:

        def write(content: Any) -> None:
            file.write(content)
            digest.update(content)

        def write_tensor(tensor: Tensor, like: Tensor) -> None:
            assert tensor.shape == like.shape, f"{path} was laid out for {like.shape}, and got {tensor.shape}"
            for piece in tensor.detach().reshape(-1).split(_CONVERTED_AT_ONCE):
                dense = piece.to("cpu", like.dtype).contiguous()
                write(dense.as_strided([dense.numel()], [1]).view(torch.uint8).numpy())
            release_pages(tensor)

        write(struct.pack("<Q", len(header)) + header)
        for name in names:
            write_tensor(fetch(name), layout[name])
    return digest.hexdigest()
