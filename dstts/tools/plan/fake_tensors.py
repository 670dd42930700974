"""Run a model on tensors that have shapes but no data, to measure its peak memory without computing anything.

A full-size phase runs tens of thousands of operators. Torch's FakeTensorMode gives the same estimates, but it makes a
plan for XTTS or StyleTTS2 four to seven times as slow.
"""

import weakref
from collections.abc import Callable, Collection, Hashable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from dstts.storage.tensors import map_tensors
from dstts.trainer.internals import ITEM, TorchDispatchMode

_META = torch.device("meta")
_Maker = Callable[["FakeTensors", tuple[Any, ...]], Any]  # It makes an operator's result from the arguments.


class Peak(NamedTuple):
    """Hold the peak memory of a traced pass, in bytes."""

    total: int
    activations: int  # This excludes tensors shaped like a weight, such as its gradient or its 16-bit copy.


class FakeTensors(TorchDispatchMode):
    """Replace torch's operators with ones that only compute shapes, and track the peak size of the live tensors.

    Every new tensor is a CPU tensor over one shared buffer of zeros. Nothing writes to it, so it takes no real memory.
    """

    def __init__(self) -> None:
        super().__init__()
        self._zeros = np.zeros(1, np.uint8)
        self._makers: dict[Hashable, _Maker | None] = {}  # None marks an operator that returns a view, and so can run.
        self.measure(())

    def measure(self, weights: Collection[Tensor]) -> None:
        """Reset the peak memory, so that it counts only the tensors that are created from now on."""
        self._weight_shapes = {_sorted_shape(weight.shape) for weight in weights}
        self._live = [0, 0]
        self.peak = Peak(0, 0)

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if operator.is_view or torch.Tag.inplace_view in operator.tags or _is_scalar_operation(args):
            return operator(*args, **kwargs)
        if operator is ITEM and args[0].dtype == torch.bool:  # Transformers checks whether its usual path applies.
            return True
        arguments = (*args, *kwargs.values())
        key = (operator, *kwargs, _signature(arguments))
        if key not in self._makers:
            self._makers[key] = _infer_result(operator, args, kwargs)
        maker = self._makers[key]
        return maker(self, arguments) if maker else operator(*args, **kwargs)

    def new(self, like: Tensor) -> Tensor:
        """Create a fake tensor shaped like a meta tensor, and count its bytes until it is freed."""
        size = like.untyped_storage().nbytes()
        if size > len(self._zeros):
            self._zeros = np.zeros(size, np.uint8)
        storage = torch.from_numpy(self._zeros[:size]).untyped_storage()
        counts = size, size * (_sorted_shape(like.shape) not in self._weight_shapes)
        _count(self._live, *counts)
        weakref.finalize(storage, _count, self._live, -counts[0], -counts[1])
        self.peak = Peak(*map(max, self.peak, self._live))
        return torch.empty(0, dtype=like.dtype).set_(storage, like.storage_offset(), like.shape, like.stride())


def _count(live: list[int], total: int, activations: int) -> None:
    live[:] = live[0] + total, live[1] + activations


def _sorted_shape(shape: torch.Size) -> tuple[int, ...]:
    return tuple(sorted(shape))


def _is_scalar_operation(args: Any) -> bool:
    """Return whether an operator gets only real scalar tensors, in which case it must really be computed.

    Some libraries compute a length with scalar tensors and then read it. A tensor is real if its storage is resizable.
    """
    tensors = [each for each in args if isinstance(each, Tensor)]
    scalars = bool(tensors) and tensors[0] is args[0] and not any(isinstance(each, list) for each in args)
    return scalars and all(tensor.ndim == 0 and tensor.untyped_storage().resizable() for tensor in tensors)


def _signature(value: Any) -> Any:
    """Reduce an operator's argument to a hashable key of everything that its result's shape and dtype depend on."""
    if isinstance(value, Tensor):
        return value.shape, value.stride(), value.dtype
    return tuple(map(_signature, value)) if isinstance(value, list | tuple) else (type(value), value)


def _infer_result(operator: Any, args: Any, kwargs: Any) -> _Maker | None:
    """Run an operator on the meta device, and return a function that fakes its result, or None if that is a view."""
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
    return lambda mode, arguments: map_tensors(mode.new, result)
