"""Other tools' `torch.save` files. Reading one runs none of its code."""

import pickle
import re
import struct
import zipfile
from collections import OrderedDict
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Self

import numpy as np
import torch

from dstts.errors import UserError, first_line
from dstts.files import reading

_MALFORMED = (OSError, RuntimeError, ValueError, EOFError, LookupError, TypeError, AttributeError, AssertionError)
_MALFORMED += (pickle.UnpicklingError, zipfile.BadZipFile, struct.error)  # type: ignore[assignment]


class Inert(dict[Any, Any]):
    """Stands in for every class and function that the file names. It keeps their items and attributes as its items."""

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __new__(cls, *arguments: Any, **options: Any) -> Self:
        return super().__new__(cls)

    def __setstate__(self, state: Any) -> None:
        if isinstance(state, dict):
            self.update(state)

    def __hash__(self) -> int:  # type: ignore[override]
        return id(self)

    def extend(self, items: Any) -> None:
        """For a list's subclass."""

    append = extend


def _number(kind: Inert, raw: Any) -> Any:
    """numpy's scalar."""
    code = kind.arguments[0]
    return np.frombuffer(raw, code).item() if re.fullmatch("[iufb][1248]", code) else None


def _tensor(storage: Any, offset: int, shape: Any, strides: Any, *rest: Any) -> torch.Tensor:
    return torch.empty(0, dtype=storage.dtype).set_(storage, offset, shape, strides)


_HARMLESS: dict[str, Callable[..., Any]] = {
    "torch._utils._rebuild_tensor": _tensor,
    "torch._utils._rebuild_tensor_v2": _tensor,
    "torch._utils._rebuild_parameter": lambda tensor, *rest: tensor,
    "torch._utils._rebuild_parameter_with_state": lambda tensor, *rest: tensor,
    "torch._tensor._rebuild_from_type_v2": lambda rebuild, kind, arguments, state: rebuild(*arguments),
    "collections.OrderedDict": OrderedDict,
    "_codecs.encode": lambda text, encoding: text.encode("latin1"),
    "numpy.core.multiarray.scalar": _number,
    "numpy._core.multiarray.scalar": _number,
}


class _Unpickler(pickle.Unpickler):
    """Torch's own safe one takes no stand-ins for dictionaries, nor any in files from before its version 1.6."""

    def find_class(self, module: str, name: str) -> Any:
        if function := _HARMLESS.get(f"{module}.{name}"):
            return lambda *arguments: function(*arguments)  # A new one, since a file can set its attributes.
        return type("Inert", (Inert,), {})


_PICKLE = SimpleNamespace(
    __name__="dstts", Unpickler=_Unpickler, load=lambda file, **options: _Unpickler(file, **options).load()
)


def read_pickle(path: Path) -> Any:
    """Tensors are mapped, not read, so a look at a large file is quick."""
    with reading(path), path.open("rb") as file:
        start = file.read(32)
    if start.startswith(b"version https://git-lfs"):
        raise UserError(f"{path} is a Git LFS pointer, not the weights themselves. Run `git lfs pull`.")
    if path.suffix == ".py":
        raise UserError(f"{path} is a program, and holds no weights. `dstts init --base {path}` makes a config of it.")
    try:
        if modern := start.startswith(b"PK"):
            with zipfile.ZipFile(path) as archive:
                if any(name.endswith("constants.pkl") for name in archive.namelist()):
                    raise ValueError("it is a TorchScript program")
        elif not start.startswith(b"\x80"):
            raise ValueError("torch did not write it")
        return torch.load(path, map_location="cpu", pickle_module=_PICKLE, weights_only=False, mmap=modern)
    except _MALFORMED as error:
        raise UserError(
            f"cannot read {path} as weights ({first_line(error)}). It may be cut short: download it again."
        ) from error


def write_pickle(value: Any, path: Path) -> None:
    with path.open("wb") as file:  # Through Python, a full disk is an OSError.
        torch.save(value, file)
