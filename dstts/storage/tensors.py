"""List, check and load a module's tensors by name, and transform tensors inside nested containers."""

from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass, replace
from typing import Any

import torch
import xxhash
from torch import Tensor, nn

from dstts.errors import UserError, short_list
from dstts.storage.mapped import layout_of, release_pages


def stored_buffers(module: nn.Module) -> dict[str, Tensor]:
    """Return a module's persistent buffers by name."""
    persistent = module.state_dict().keys()
    return {name: buffer for name, buffer in module.named_buffers() if name in persistent}


def named_tensors(module: nn.Module) -> dict[str, Tensor]:
    """Return a module's parameters and persistent buffers by name, listing each tied parameter only once."""
    return {**dict(module.named_parameters()), **stored_buffers(module)}


def check_tensors(module: nn.Module, tensors: Mapping[str, Tensor], source: str, prefix: str = "") -> None:
    """Raise a `UserError` unless the tensors have exactly the module's names and shapes.

    The message names the `source`, and puts `prefix`, the module's location in that source, before each tensor's name.
    """
    start = f"{prefix}." if prefix else ""
    expected = {start + name: tensor for name, tensor in named_tensors(module).items()}
    tensors = {start + name: tensor for name, tensor in layout_of(tensors).items()}
    problems = {
        "lacks": [name for name in expected if name not in tensors],
        "has the unexpected": [name for name in tensors if name not in expected],
        "has the wrong shape for": [
            f"{name} ({list(tensors[name].shape)}, not {list(tensor.shape)})"
            for name, tensor in expected.items()
            if name in tensors and tensors[name].shape != tensor.shape
        ],
    }
    if found := [f"{problem} {short_list(names)}" for problem, names in problems.items() if names]:
        raise UserError(f"{source} does not fit the model: it {'; it '.join(found)}.")


@torch.no_grad()
def load_tensors(module: nn.Module, tensors: Mapping[str, Tensor], source: str) -> None:
    """Copy tensors into a module's parameters and buffers, after checking their names and shapes."""
    check_tensors(module, tensors, source)
    for name, tensor in named_tensors(module).items():
        given = tensors[name]
        tensor.copy_(given)
        release_pages(given)


def map_tensors(change: Callable[[Tensor], Tensor], value: Any, in_dataclasses: bool = True) -> Any:
    """Apply a function to every tensor in nested dicts, lists, tuples and dataclasses.

    A container in which no tensor changes is returned as the same object.
    """
    if isinstance(value, Tensor):
        return change(value)
    if is_dataclass(value) and not isinstance(value, type):
        items = {each.name: getattr(value, each.name) for each in fields(value)} if in_dataclasses else {}
    elif isinstance(value, dict | list | tuple):
        items = value if isinstance(value, dict) else dict(enumerate(value))  # type: ignore[arg-type]
    else:
        return value
    mapped = {key: map_tensors(change, item, in_dataclasses) for key, item in items.items()}
    if all(mapped[key] is item for key, item in items.items()):
        return value
    if isinstance(value, list | tuple):
        return getattr(value, "_make", type(value))(mapped.values())
    return replace(value, **mapped) if is_dataclass(value) and not isinstance(value, type) else mapped


def submodule_tensors(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Select the tensors whose names start with a submodule's prefix, and remove that prefix from their names."""
    return {name.removeprefix(f"{prefix}."): t for name, t in tensors.items() if name.startswith(f"{prefix}.")}


def not_finite(tensors: Mapping[str, Tensor]) -> list[str]:
    """Return the names of the tensors that contain an infinity or a NaN."""
    found = []
    for name, tensor in tensors.items():
        # A sum is ten times as fast, and is finite only if all its terms are. But it can also overflow.
        if not tensor.sum().isfinite() and not tensor.isfinite().all():
            found.append(name)
        release_pages(tensor)
    return found


def fingerprint(module: nn.Module) -> str:
    """Return a hash of the names and values of a module's parameters and persistent buffers."""
    digest = xxhash.xxh3_128()
    for name, tensor in named_tensors(module).items():
        digest.update(name.encode())
        digest.update(tensor.detach().cpu().numpy().tobytes())
    return digest.hexdigest()
