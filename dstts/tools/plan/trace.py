"""Trace a phase's real forward and backward passes on fake tensors, to count activation memory and FLOPs."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from dstts.api.spec import Batch, Component, Feature, Loss, Recipe
from dstts.nn.convolution import plain_convolutions
from dstts.storage.meta_init import build_on_meta
from dstts.storage.tensors import map_tensors
from dstts.tools.plan.fake_tensors import FakeTensors, Peak
from dstts.trainer.components import choose_trained, recompute_blocks, without_frozen
from dstts.trainer.engine.precision import round_frozen
from dstts.trainer.engine.tape import Tape, backward
from dstts.trainer.perf.flops import FlopCounter
from dstts.trainer.sampler import ClipStream, draw
from dstts.trainer.schedule import PlannedPhase


@dataclass(frozen=True)
class _ClipCost:
    """Model a clip's cost, in bytes or FLOPs, as a linear function of its duration."""

    per_clip: float
    per_second: float

    @classmethod
    def fit(cls, two_long: float, long_and_short: float, long: float, short: float) -> "_ClipCost":
        """Fit the cost per clip and per second to two micro-batches: two long clips, and a long clip with a short one.

        A short clip costs at most as much as a long one, if it is padded, and at least its proportion of a long one.
        """
        long_cost = two_long / 2
        saved = max(0, two_long - long_and_short)
        per_second = min(saved / (long - short), long_cost / long) if short < long else 0
        return cls(long_cost - per_second * long, per_second)

    def __call__(self, lengths: Sequence[float]) -> float:
        return self.per_clip * len(lengths) + self.per_second * sum(lengths)


@dataclass(frozen=True)
class Cost:
    """Predict the activation memory and FLOPs of a micro-batch, over all of a step's updates, from its clip lengths."""

    fixed_bytes: int
    clip_bytes: _ClipCost
    flops: _ClipCost

    def activation_bytes(self, lengths: Sequence[float]) -> int:
        """Return the peak activation memory of a micro-batch whose clips have these durations in seconds."""
        return self.fixed_bytes + round(self.clip_bytes(lengths))


class Tracer:
    """Measure what a recipe's micro-batches cost by running its losses on fake tensors."""

    def __init__(self, recipe: Recipe, stream: ClipStream, seed: int) -> None:
        shells = {name: cache(partial(build_on_meta, each.build)) for name, each in recipe.components.items()}
        # This copy of the recipe builds each component only once, and without its weights.
        self.recipe = replace(recipe, components={n: replace(c, build=shells[n]) for n, c in recipe.components.items()})
        self._stream = stream
        self._seed = seed
        self._mode = FakeTensors()

    def cost(self, phase: PlannedPhase, recompute: bool, dtype: torch.dtype) -> Cost:
        """Estimate a phase's cost by tracing two micro-batches: the longest clip twice, and with a short clip."""
        seconds = self._stream.seconds
        spec = self.recipe.phases[phase.index]
        long = self._stream.longest
        short = sorted(range(len(seconds)), key=seconds.__getitem__)[len(seconds) // 4]
        features = {name: cache(partial(self._blank, feature)) for name, feature in spec.features.items()}
        traced = []
        for clips in ([long, long], [long, short]):
            draws, shared = draw(clips, self._seed, "plan")
            traced.append(self._trace(phase, spec.plan(draws, shared, features).load(draws), recompute, dtype))
        (peak, flops), (mixed_peak, mixed_flops) = traced
        return Cost(
            peak.total - peak.activations,
            _ClipCost.fit(peak.activations, mixed_peak.activations, seconds[long], seconds[short]),
            _ClipCost.fit(flops, mixed_flops, seconds[long], seconds[short]),
        )

    def _blank(self, feature: Feature, clip: int) -> Any:
        """Return a placeholder with the shape of a clip's cached feature, without computing the feature."""
        loaded = feature.load(clip)
        if feature.component is None:
            return loaded
        if feature.blank:
            return feature.blank(loaded)
        module = self.recipe.components[feature.component].build().eval()
        with self._mode, torch.no_grad(), plain_convolutions(), _fake_weights(module):
            result = feature.compute(module, loaded)
        return torch.zeros(result.shape, dtype=result.dtype)

    def _trace(self, phase: PlannedPhase, batch: Batch, recompute: bool, dtype: torch.dtype) -> tuple[Peak, float]:
        """Run one micro-batch forward and backward on fake tensors, and return its peak memory and its FLOPs."""
        updates = self.recipe.phases[phase.index].updates
        counter = FlopCounter()
        in_blocks = FlopCounter(forward_only=True)
        used = {name: self.recipe.components[name] for update in updates for name in update.trains + update.reads}
        modules = {name: component.build() for name, component in used.items()}
        parts: dict[str, Any] = {}
        recomputed = 0.0
        with self._mode, ExitStack() as stack:
            for name, component in used.items():
                stack.enter_context(_fake_weights(modules[name]))
                choose_trained(modules[name], name, phase, updates)
                if recompute:
                    stack.enter_context(_recomputing(modules[name], component, in_blocks))
                parts[name] = _FakePart(modules[name], torch.float32 if component.fp32 else dtype, component)
            self._mode.measure([weight for module in modules.values() for weight in module.parameters()])
            stack.enter_context(_TraceableKernels())
            stack.enter_context(plain_convolutions())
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
        return self._mode.peak, counter.total + recomputed


class _FakePart:
    """Run a component on fake tensors in the dtypes of real training.

    A ZeRO engine casts its weights to 16 bits, and a data-parallel component runs under autocast.
    """

    def __init__(self, module: nn.Module, dtype: torch.dtype, component: Component) -> None:
        self.trained = [parameter for parameter in module.parameters() if parameter.requires_grad]
        self._module = module
        self._dtype = dtype
        self._engine = component.sharded and bool(self.trained)
        for parameter in module.parameters() if self._engine else ():
            parameter.data = parameter.data.to(dtype)
        if not self.trained:
            round_frozen(module, dtype)
        for parameter in self.trained:  # Create the gradients now, so that they do not count as activations.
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
        torch.autograd.backward(outputs, gradients)

    def _cast(self, tensor: Tensor) -> Tensor:
        return tensor.to(self._dtype) if tensor.is_floating_point() else tensor


@contextmanager
def _fake_weights(shell: nn.Module) -> Iterator[None]:
    """Temporarily replace a module's meta-device parameters with fake tensors, so that the module can be traced."""
    places = [(module, *each) for module in shell.modules() for each in module.named_parameters(recurse=False)]
    fake = {meta: nn.Parameter(torch.empty(meta.shape), meta.requires_grad) for meta in shell.parameters()}
    for module, name, meta in places:
        setattr(module, name, fake[meta])
    classes = {module: type(module) for module in shell.modules()}
    yield
    for module, name, meta in places:
        module.__class__ = classes[module]  # `round_frozen` changes the classes, and the next trace reuses the shell.
        setattr(module, name, meta)


@contextmanager
def _recomputing(module: nn.Module, component: Component, counter: FlopCounter) -> Iterator[None]:
    """Temporarily turn on activation checkpointing in a module, and count the FLOPs of its recomputed blocks."""
    forwards = {block: block.forward for block in (component.recomputed(module) if component.recomputed else ())}
    for block, forward in forwards.items():
        block.forward = partial(_run_block, forward, counter)
    recompute_blocks(module, component)
    yield
    for block, forward in forwards.items():
        block.forward = forward


def _run_block(forward: Callable[..., Any], counter: FlopCounter, /, *args: Any, **kwargs: Any) -> Any:
    """Run a checkpointed block inside the tracing modes, which torch disables during the backward pass."""
    with counter, _TraceableKernels():
        return forward(*args, **kwargs)


class _TraceableKernels(TorchFunctionMode):
    """Replace the kernels that cannot run on fake tensors with operations of about the same cost."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = dict(kwargs or {})
        if function is F.ctc_loss:  # It reads its lengths. The real one keeps about twice its input.
            return args[0].exp().exp().sum()
        if function is F.one_hot:  # It reads its input to check it.
            return (args[0][..., None] == torch.arange(*args[1:], *kwargs.values())).long()
        if function in (torch.lstm, torch.gru):
            return unrolled(*args)
        return function(*args, **kwargs)


def unrolled(x: Tensor, first: Any, weights: Sequence[Tensor], *_: Any) -> tuple[Tensor, ...]:
    """Imitate the FLOPs, output shapes and saved gates of an LSTM or GRU layer, without its loop over time steps.

    The loop would take minutes to trace.
    """
    outputs = []
    width = weights[1].shape[1]
    for at in range(0, len(weights), 4):
        gates = F.linear(x, weights[at], weights[at + 2])
        gates = (gates + F.linear(gates[..., :width], weights[at + 1], weights[at + 3])).tanh()
        outputs.append(gates[..., :width])
    return torch.cat(outputs, dim=2), *([first] if isinstance(first, Tensor) else first)
