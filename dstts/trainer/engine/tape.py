"""Record a micro-batch's calls to components, so that each call gets a backward pass of its own.

DeepSpeed expects one backward pass per forward pass, started by the engine itself. So the autograd graph is cut at the
inputs and outputs of every call, and the pieces are differentiated in reverse order. This is exact for any number of
engines and calls.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor

from dstts.storage.tensors import map_tensors
from dstts.trainer.engine.part import Part


@dataclass
class _Cut:
    """Cut the autograd graph by replacing tensors with detached leaves, and remember each (tensor, leaf) pair."""

    pairs: list[tuple[Tensor, Tensor]] = field(default_factory=list)

    def __call__(self, tensor: Tensor) -> Tensor:
        if not tensor.requires_grad:
            return tensor
        self.pairs.append((tensor, tensor.detach().requires_grad_()))
        return self.pairs[-1][1]

    def reached(self) -> tuple[list[Tensor], list[Tensor]]:
        """Return the original tensors whose detached leaves have received a gradient, and those gradients."""
        pairs = [(tensor, leaf.grad) for tensor, leaf in self.pairs if leaf.grad is not None]
        return [tensor for tensor, _ in pairs], [gradient for _, gradient in pairs]


class Tape:
    """Forward a loss function's calls, such as `parts.gpt(...)`, to the components, and record them for `backward`."""

    def __init__(self, parts: Mapping[str, Part], trains: Collection[str]) -> None:
        self._parts = parts
        self._trains = trains
        self._calls: list[tuple[str, _Cut, _Cut]] = []

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name not in self._parts:
            raise AttributeError(f"the update calls '{name}', which is in neither its `trains` nor its `reads`")
        return partial(self._call, name)

    def _call(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        inputs = _Cut()
        outputs = _Cut()
        args, kwargs = map_tensors(inputs, (args, kwargs))
        result = self._parts[name].forward(args, kwargs, training=name in self._trains and torch.is_grad_enabled())
        result = map_tensors(lambda t: outputs(t).float() if t.is_floating_point() else t, result)
        if outputs.pairs:
            self._calls.append((name, inputs, outputs))
        return result


def backward(tape: Tape, loss: Tensor, last_micro_batch: bool) -> None:
    """Backpropagate a loss through the calls recorded on a tape, in reverse order and one call at a time.

    This is not a method, because any attribute name on a tape could be the name of a component.
    """
    calls = tape._calls
    if idle := set(tape._trains) - {name for name, _, _ in calls}:
        raise RuntimeError(f"the update trains {sorted(idle)}, but its losses never call them")
    # Only the graph between the calls is retained, because it may feed both a loss and another call.
    loss.backward(retain_graph=True)
    while calls:
        name, inputs, outputs = calls.pop()
        tensors, gradients = outputs.reached()
        if name in tape._trains:
            if not tensors:  # An engine still needs its backward pass.
                tensors = [outputs.pairs[0][0]]
                gradients = [torch.zeros_like(outputs.pairs[0][0])]
            last = last_micro_batch and all(name != earlier for earlier, _, _ in calls)
            tape._parts[name].backward(tensors, gradients, last)
        else:
            torch.autograd.backward(tensors, gradients)
        torch.autograd.backward(*inputs.reached(), retain_graph=True)
