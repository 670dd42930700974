"""Read and write other tools' `torch.save` files. Reading a file never runs code from it."""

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

_MALFORMED = (
    *(OSError, RuntimeError, ValueError, EOFError, LookupError, TypeError, AttributeError, AssertionError),
    *(pickle.UnpicklingError, zipfile.BadZipFile, struct.error),
)


class Inert(dict[Any, Any]):
    """Replace any class or function that a pickle names with a harmless dict of its items and attributes."""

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
        """Discard the items that pickle adds to a subclass of `list`."""

    append = extend


def _number(kind: Inert, raw: Any) -> Any:
    """Rebuild a pickled numpy scalar as a Python number, or return None if its dtype is not numeric."""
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
    """Unpickle tensors and plain containers, and replace every other class with `Inert`.

    Torch's own safe unpickler accepts no substitutes for dict subclasses, and none at all in files from before torch
    1.6.
    """

    def find_class(self, module: str, name: str) -> Any:
        if function := _HARMLESS.get(f"{module}.{name}"):
            # Return a new function each time, because a pickle can set attributes on it.
            return lambda *arguments: function(*arguments)
        return type("Inert", (Inert,), {})


_PICKLE = SimpleNamespace(
    __name__="dstts", Unpickler=_Unpickler, load=lambda file, **options: _Unpickler(file, **options).load()
)


def read_pickle(path: Path) -> Any:
    """Load a `torch.save` file without running its code. Tensors in the zip format are memory-mapped."""
    with reading(path), path.open("rb") as file:
        start = file.read(32)
    if start.startswith(b"version https://git-lfs"):
        raise UserError(f"{path} is a Git LFS pointer, not the weights themselves. Run `git lfs pull`.")
    if path.suffix == ".py":
        raise UserError(f"{path} is a program, and holds no weights. `dstts init --base {path}` makes a config of it.")
    is_zip = start.startswith(b"PK")
    try:
        if is_zip:
            with zipfile.ZipFile(path) as archive:
                if any(name.endswith("constants.pkl") for name in archive.namelist()):
                    raise ValueError("it is a TorchScript program")
        elif not start.startswith(b"\x80"):
            raise ValueError("torch did not write it")
        return torch.load(path, map_location="cpu", pickle_module=_PICKLE, weights_only=False, mmap=is_zip)
    except _MALFORMED as error:
        raise UserError(
            f"cannot read {path} as weights ({first_line(error)}). It may be cut short: download it again."
        ) from error


def write_pickle(value: Any, path: Path) -> None:
    with path.open("wb") as file:  # With a Python file object, a full disk raises OSError.
        torch.save(value, file)
