"""A phase's real losses and backward passes on hollow tensors, which count bytes and operations but compute nothing."""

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
from dstts.storage.meta_init import build_shell
from dstts.storage.tensors import map_tensors
from dstts.tools.plan.hollow import Hollow, Peak
from dstts.trainer.components import choose_trained, recompute_blocks, without_frozen
from dstts.trainer.engine.part import backward_through
from dstts.trainer.engine.tape import Tape, backward
from dstts.trainer.perf.flops import FlopCounter
from dstts.trainer.sampler import ClipStream, draw
from dstts.trainer.schedule import PlannedPhase


@dataclass(frozen=True)
class _Line:
    """What one more clip costs, by its length."""

    per_clip: float
    per_second: float

    @classmethod
    def through(cls, two_long: float, long_and_short: float, long: float, short: float) -> "_Line":
        """A short clip costs as much as a long one where it is padded, and at the least its part of one."""
        of_long = two_long / 2
        saved = max(0, two_long - long_and_short)
        per_second = min(saved / (long - short), of_long / long) if short < long else 0
        return cls(of_long - per_second * long, per_second)

    def __call__(self, lengths: Sequence[float]) -> float:
        return self.per_clip * len(lengths) + self.per_second * sum(lengths)


@dataclass(frozen=True)
class Cost:
    """Of a micro-batch with clips of any lengths, through all updates."""

    fixed_bytes: int
    clip_bytes: _Line
    flops: _Line

    def activation_bytes(self, lengths: Sequence[float]) -> int:
        """At their peak."""
        return self.fixed_bytes + round(self.clip_bytes(lengths))


class Tracer:
    def __init__(self, recipe: Recipe, stream: ClipStream, seed: int) -> None:
        shells = {name: cache(partial(build_shell, each.build)) for name, each in recipe.components.items()}
        # The same recipe, but each component is built once, and without its weights.
        self.recipe = replace(recipe, components={n: replace(c, build=shells[n]) for n, c in recipe.components.items()})
        self._stream = stream
        self._seed = seed
        self._mode = Hollow()

    def cost(self, phase: PlannedPhase, recompute: bool, dtype: torch.dtype) -> Cost:
        """From two small micro-batches: the longest clip beside itself, and beside a short one."""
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
            peak.total - peak.of_clips,
            _Line.through(peak.of_clips, mixed_peak.of_clips, seconds[long], seconds[short]),
            _Line.through(flops, mixed_flops, seconds[long], seconds[short]),
        )

    def _blank(self, feature: Feature, clip: int) -> Any:
        """Zeros in the right shape."""
        loaded = feature.load(clip)
        if feature.component is None:
            return loaded
        if feature.blank:
            return feature.blank(loaded)
        module = self.recipe.components[feature.component].build().eval()
        with self._mode, torch.no_grad(), _hollow_weights(module):
            result = feature.compute(module, loaded)
        return torch.zeros(result.shape, dtype=result.dtype)

    def _trace(self, phase: PlannedPhase, batch: Batch, recompute: bool, dtype: torch.dtype) -> tuple[Peak, float]:
        updates = self.recipe.phases[phase.index].updates
        counter = FlopCounter()
        in_blocks = FlopCounter(forward_only=True)
        used = {name: self.recipe.components[name] for update in updates for name in update.trains + update.reads}
        modules = {name: component.build() for name, component in used.items()}
        parts: dict[str, Any] = {}
        recomputed = 0.0
        with self._mode, ExitStack() as stack:
            for name, component in used.items():
                stack.enter_context(_hollow_weights(modules[name]))
                choose_trained(modules[name], name, phase, updates)
                if recompute:
                    stack.enter_context(_recomputing(modules[name], component, in_blocks))
                parts[name] = _HollowPart(modules[name], torch.float32 if component.fp32 else dtype, component)
            self._mode.measure([weight for module in modules.values() for weight in module.parameters()])
            stack.enter_context(_Kernels())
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


class _HollowPart:
    """An engine has 16-bit weights, and a data-parallel part runs under autocast."""

    def __init__(self, module: nn.Module, dtype: torch.dtype, component: Component) -> None:
        self.trained = [parameter for parameter in module.parameters() if parameter.requires_grad]
        self._module = module
        self._dtype = dtype
        self._engine = component.sharded and bool(self.trained)
        for parameter in module.parameters() if self._engine else ():
            parameter.data = parameter.data.to(dtype)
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


@contextmanager
def _hollow_weights(shell: nn.Module) -> Iterator[None]:
    """Afterwards the shell is as it was, for the next trace."""
    places = [(module, *each) for module in shell.modules() for each in module.named_parameters(recurse=False)]
    hollow = {meta: nn.Parameter(torch.empty(meta.shape), meta.requires_grad) for meta in shell.parameters()}
    for module, name, meta in places:
        setattr(module, name, hollow[meta])
    yield
    for module, name, meta in places:
        setattr(module, name, meta)


@contextmanager
def _recomputing(module: nn.Module, component: Component, counter: FlopCounter) -> Iterator[None]:
    forwards = {block: block.forward for block in (component.recomputed(module) if component.recomputed else ())}
    for block, forward in forwards.items():
        block.forward = partial(_run_block, forward, counter)
    recompute_blocks(module, component)
    yield
    for block, forward in forwards.items():
        block.forward = forward


def _run_block(forward: Callable[..., Any], counter: FlopCounter, /, *args: Any, **kwargs: Any) -> Any:
    """A backward pass leaves all function modes, so a block that it recomputes has to enter them again."""
    with counter, _Kernels():
        return forward(*args, **kwargs)


class _Kernels(TorchFunctionMode):
    """Stand-ins for kernels that cannot be traced."""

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
    """The shapes, products and kept gates of an LSTM or GRU layer. Its recurrence would take minutes to trace."""
    outputs = []
    width = weights[1].shape[1]
    for at in range(0, len(weights), 4):
        gates = F.linear(x, weights[at], weights[at + 2])
        gates = (gates + F.linear(gates[..., :width], weights[at + 1], weights[at + 3])).tanh()
        outputs.append(gates[..., :width])
    return torch.cat(outputs, dim=2), *([first] if isinstance(first, Tensor) else first)
