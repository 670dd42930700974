"""Tensors that have shapes but no data, and operators that only work out the shapes of their results.

Torch's fake tensors do the same several times as slowly, and a full-size phase runs tens of thousands of operators.
"""

import weakref
from collections.abc import Callable, Collection, Hashable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from dstts.storage.tensors import map_tensors
from dstts.trainer.internals import ITEM, TorchDispatchMode

_META = torch.device("meta")
_Maker = Callable[["Hollow", tuple[Any, ...]], Any]  # an operator's result, from its arguments


class Peak(NamedTuple):
    """In bytes."""

    total: int
    of_clips: int  # without what has a weight's shape: its gradient, or its normalised or rounded copy


class Hollow(TorchDispatchMode):
    """Every new tensor is a CPU tensor over the same zeros, which nothing writes to. So they take no real memory."""

    def __init__(self) -> None:
        super().__init__()
        self._zeros = np.zeros(1, np.uint8)
        self._makers: dict[Hashable, _Maker | None] = {}  # None: the result is a view, so the operator itself can run
        self.measure(())

    def measure(self, weights: Collection[Tensor]) -> None:
        """Begin a new `peak`, of the tensors that are made from now on."""
        self._weight_shapes = {_sides(weight.shape) for weight in weights}
        self._held = [0, 0]
        self.peak = Peak(0, 0)

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if operator.is_view or torch.Tag.inplace_view in operator.tags or _on_constants(args):
            return operator(*args, **kwargs)
        if operator is ITEM and args[0].dtype == torch.bool:  # Transformers asks whether all is as usual.
            return True
        arguments = (*args, *kwargs.values())
        key = (operator, *kwargs, _signature(arguments))
        if key not in self._makers:
            self._makers[key] = _learn(operator, args, kwargs)
        maker = self._makers[key]
        return maker(self, arguments) if maker else operator(*args, **kwargs)

    def new(self, like: Tensor) -> Tensor:
        size = like.untyped_storage().nbytes()
        if size > len(self._zeros):
            self._zeros = np.zeros(size, np.uint8)
        storage = torch.from_numpy(self._zeros[:size]).untyped_storage()
        counts = size, size * (_sides(like.shape) not in self._weight_shapes)
        _add(self._held, *counts)
        weakref.finalize(storage, _add, self._held, -counts[0], -counts[1])
        self.peak = Peak(*map(max, self.peak, self._held))
        return torch.empty(0, dtype=like.dtype).set_(storage, like.storage_offset(), like.shape, like.stride())


def _add(held: list[int], total: int, of_clips: int) -> None:
    held[:] = held[0] + total, held[1] + of_clips


def _sides(shape: torch.Size) -> tuple[int, ...]:
    return tuple(sorted(shape))


def _on_constants(args: Any) -> bool:
    """Some libraries work out a length with scalar tensors, and then read it. Only a real storage can be resized."""
    tensors = [each for each in args if isinstance(each, Tensor)]
    scalars = bool(tensors) and tensors[0] is args[0] and not any(isinstance(each, list) for each in args)
    return scalars and all(tensor.ndim == 0 and tensor.untyped_storage().resizable() for tensor in tensors)


def _signature(value: Any) -> Any:
    """All that the shape and type of a result can depend on."""
    if isinstance(value, Tensor):
        return value.shape, value.stride(), value.dtype
    return tuple(map(_signature, value)) if isinstance(value, list | tuple) else (type(value), value)


def _learn(operator: Any, args: Any, kwargs: Any) -> _Maker | None:
    """By running the operator on the meta device."""
    storages = []

    def to_meta(tensor: Tensor) -> Tensor:
        meta = torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device=_META)
        storages.append(meta.untyped_storage())
        return meta

    args, kwargs = map_tensors(to_meta, (args, kwargs))
    result = operator(*args, **kwargs | ({"device": _META} if "device" in kwargs else {}))
    for place, argument in enumerate((*args, *kwargs.values())):
        if result is argument and isinstance(result, Tensor):  # It works in place.
            return lambda mode, arguments: arguments[place]
    first = result[0] if isinstance(result, list | tuple) and result else result
    if isinstance(first, Tensor) and any(first.untyped_storage() is storage for storage in storages):
        return None
    return partial(_like, result)


def _like(result: Any, mode: Hollow, arguments: Any) -> Any:
    return map_tensors(mode.new, result)
