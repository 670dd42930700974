"""A phase's real losses and backward passes on fake tensors, which count bytes and operations but compute nothing."""

import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from dstts.api.spec import Batch, Feature, Features, Loss, Recipe
from dstts.storage.tensors import build_shell, map_tensors
from dstts.train.components import choose_trained, recompute_blocks, without_frozen
from dstts.train.engine.part import backward_through
from dstts.train.engine.tape import Tape, backward
from dstts.train.internals import FakeTensorMode, TorchDispatchMode
from dstts.train.perf.flops import FlopCounter
from dstts.train.schedule import PlannedPhase


@dataclass(frozen=True)
class Cost:
    """Of one micro-batch, through all updates."""

    activation_bytes: int  # at their peak
    flops: float


def blank_features(recipe: Recipe, features: Mapping[str, Feature]) -> Features:
    """Zeros in the right shapes."""

    def blank(feature: Feature) -> Callable[[int], Tensor]:
        if feature.component is None:
            return feature.load
        zeros_like = feature.blank
        if zeros_like:
            return lambda clip: zeros_like(feature.load(clip))
        mode = FakeTensorMode(allow_non_fake_inputs=True)
        module = _faked(build_shell(recipe.components[feature.component].build), mode, torch.float32).eval()

        def value(clip: int) -> Tensor:
            loaded = feature.load(clip)
            with mode, torch.no_grad():
                result = feature.compute(module, loaded)
            return torch.zeros(result.shape, dtype=result.dtype)

        return cache(value)

    return {name: blank(feature) for name, feature in features.items()}


def trace(recipe: Recipe, phase: PlannedPhase, batch: Batch, dtype: torch.dtype, recompute: bool) -> Cost:
    updates, mode = recipe.phases[phase.index].updates, FakeTensorMode(allow_non_fake_inputs=True)
    counter, in_blocks = FlopCounter(), FlopCounter(forward_only=True)
    parts: dict[str, Any] = {}
    for name in {name for update in updates for name in update.trains + update.reads}:
        component = recipe.components[name]
        module = build_shell(component.build)
        choose_trained(module, name, phase, updates)
        if recompute:
            for block in component.recomputed(module) if component.recomputed else ():
                block.forward = partial(_run_block, block.forward, in_blocks)
            recompute_blocks(module, component)
        parts[name] = _FakePart(module, mode, torch.float32 if component.fp32 else dtype, component.sharded)

    recomputed = 0.0
    with mode, _Kernels(), _MemoryMeter() as meter:
        for update in without_frozen(updates, {name for name, part in parts.items() if part.trained}):
            for name, part in parts.items():
                part.use(training=name in update.trains)
            tape = Tape(parts, update.trains)
            with counter:
                totals = [term.total for term in update.losses(tape, batch).values() if isinstance(term, Loss)]
            if update.trains:
                in_blocks.total = 0  # A block that runs from here on is being recomputed.
                backward(tape, torch.stack(totals).sum(), last_micro_batch=True)
                recomputed += in_blocks.total
            del tape, totals
    return Cost(meter.peak, counter.total + recomputed)


class _FakePart:
    """An engine has 16-bit weights, and a data-parallel part runs under autocast."""

    def __init__(self, module: nn.Module, mode: FakeTensorMode, dtype: torch.dtype, sharded: bool) -> None:
        self._dtype, self._engine = dtype, sharded and any(p.requires_grad for p in module.parameters())
        self._module = _faked(module, mode, dtype if self._engine else torch.float32)
        self.trained = [parameter for parameter in module.parameters() if parameter.requires_grad]
        with mode:
            for parameter in self.trained:  # Made now, so that they do not count as activations.
                parameter.grad = torch.empty_like(parameter)

    def use(self, training: bool) -> None:
        self._module.train(training)
        for parameter in self.trained:
            parameter.requires_grad_(training)

    def forward(self, args: Sequence[Any], kwargs: Mapping[str, Any], training: bool) -> Any:
        if self._engine:
            args, kwargs = map_tensors(self._cast, (args, kwargs), in_dataclasses=False)
        with torch.autocast("cpu", self._dtype, enabled=not self._engine and self._dtype != torch.float32):
            return self._module(*args, **kwargs)

    def backward(self, outputs: Sequence[Tensor], gradients: Sequence[Tensor], last: bool) -> None:
        backward_through(outputs, gradients)

    def _cast(self, tensor: Tensor) -> Tensor:
        return tensor.to(self._dtype) if tensor.is_floating_point() else tensor


def _faked(shell: nn.Module, mode: FakeTensorMode, dtype: torch.dtype) -> nn.Module:
    fakes: dict[Tensor, Tensor] = {}  # A tied weight is faked once.
    with mode:
        for module in shell.modules():
            for name, meta in list(module.named_parameters(recurse=False)):
                fake = nn.Parameter(torch.empty(meta.shape, dtype=dtype), meta.requires_grad)
                module.register_parameter(name, fakes.setdefault(meta, fake))  # type: ignore[arg-type]
            for name, buffer in list(module.named_buffers(recurse=False)):
                setattr(module, name, torch.empty(buffer.shape, dtype=buffer.dtype))
    return shell


def _run_block(forward: Callable[..., Any], counter: FlopCounter, /, *args: Any, **kwargs: Any) -> Any:
    """A backward pass leaves all function modes, so a block that it recomputes has to enter them again."""
    with counter, _Kernels():
        return forward(*args, **kwargs)


class _Kernels(TorchFunctionMode):
    """Where the fake CPU's kernels differ from those that will run."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = dict(kwargs or {})
        if function is F.ctc_loss:  # It has no fake kernel. The real one keeps about twice its input.
            return args[0].exp().exp().sum()
        if function in (torch.lstm, torch.gru):
            return unrolled(*args)
        return function(*args, **kwargs)


def unrolled(x: Tensor, first: Any, weights: Sequence[Tensor], *_: Any) -> tuple[Tensor, ...]:
    """The shapes, products and kept gates of an LSTM or GRU layer. Its recurrence would take minutes to trace."""
    outputs, width = [], weights[1].shape[1]
    for at in range(0, len(weights), 4):
        gates = F.linear(x, weights[at], weights[at + 2])
        gates = (gates + F.linear(gates[..., :width], weights[at + 1], weights[at + 3])).tanh()
        outputs.append(gates[..., :width])
    return torch.cat(outputs, dim=2), *([first] if isinstance(first, Tensor) else first)


def _storages(values: Any) -> list[torch.UntypedStorage]:
    found = []

    def note(tensor: Tensor) -> Tensor:
        found.append(tensor.untyped_storage())
        return tensor

    map_tensors(note, values)
    return found


class _MemoryMeter(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.peak = self._held = 0
        self._counted: set[int] = set()

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **kwargs or {})
        given = set(map(id, _storages((args, kwargs))))
        for storage in _storages(result):
            if id(storage) not in given and id(storage) not in self._counted:  # else it is a view
                self._counted.add(id(storage))
                self._held += storage.nbytes()
                weakref.finalize(storage, self._release, id(storage), storage.nbytes())
        self.peak = max(self.peak, self._held)
        return result

    def _release(self, storage: int, size: int) -> None:
        self._counted.remove(storage)
        self._held -= size
