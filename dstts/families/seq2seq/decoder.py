"""The attention and the loop of a decoder that makes a few frames at a time.

ZeRO-3 gathers a layer's weights from all ranks whenever it is called, and each rank's loop has its own length. So no
layer is called in the loop. Each hands out its weights once before it, and the steps are plain functions of those.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import repeat
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

LOCATION_KERNEL = 31
_STEPS_PER_STRETCH = 16

State = tuple[Tensor, ...]
# (the prenet's output for one step, which units of the state dropout keeps, the state)
# -> (what the frames are made from, the attention, the next state)
Step = Callable[[Tensor, Tensor | None, State], tuple[Tensor, Tensor, State]]


class Lent(nn.Module):
    """A layer's weights, without its arithmetic. A call returns copies, which outlast ZeRO-3's release of them."""

    def __init__(self, layer: nn.Module) -> None:
        super().__init__()
        for name, parameter in layer.named_parameters():
            self.register_parameter(name, parameter)

    def forward(self) -> list[Tensor]:
        return [parameter.clone() for parameter in self.parameters()]


def xavier(inputs: int, outputs: int, bias: bool = True, before: str = "linear") -> nn.Linear:
    layer = nn.Linear(inputs, outputs, bias)
    nn.init.xavier_uniform_(layer.weight, nn.init.calculate_gain(before))  # type: ignore[arg-type]
    return layer


class Attending(NamedTuple):
    context: Tensor  # (clips, width)
    latest: Tensor  # (clips, tokens)
    total: Tensor  # of all steps so far


class LocationAttention(nn.Module):
    """Scores each token by the query, its content, and where the attention has been (Chorowski et al., 2015)."""

    def __init__(self, query: int, memory: int, width: int, filters: int, inner_bias: bool, softmax: bool) -> None:
        """Tacotron has biases before the tanh, and Tacotron2 one after it."""
        super().__init__()
        self.softmax = softmax
        self.keys = xavier(memory, width, False, "tanh")
        self.query = Lent(xavier(query, width, inner_bias, "tanh"))
        self.filters = Lent(nn.Conv1d(2, filters, LOCATION_KERNEL, bias=False))  # of the latest and the total
        self.location = Lent(xavier(filters, width, inner_bias, "tanh"))
        self.score = Lent(xavier(width, 1, not inner_bias))

    def begin(self, memory: Tensor, real: Tensor) -> tuple[Callable[[Tensor, Tensor, Tensor], Attending], Attending]:
        """A function of the query and the last step's `latest` and `total`, and what stands before the first step."""
        keys, query_layer, score_layer = self.keys(memory), self.query(), self.score()
        (filters,), (location, *location_bias) = self.filters(), self.location()
        kernel = location @ filters.flatten(1)  # Two linear maps in a row are one.
        keys = keys + sum(location_bias)
        barred = torch.zeros_like(real, dtype=memory.dtype).masked_fill(~real, -torch.inf)

        def attend(query: Tensor, latest: Tensor, total: Tensor) -> Attending:
            history = F.pad(torch.stack([latest, total], dim=2), (0, 0, LOCATION_KERNEL // 2, LOCATION_KERNEL // 2))
            nearby = F.linear(history.unfold(1, LOCATION_KERNEL, 1).flatten(2), kernel)
            scores = F.linear((keys + nearby + F.linear(query, *query_layer)[:, None]).tanh(), *score_layer).squeeze(2)
            # Otherwise each token gets its sigmoid's share of their sum.
            weights = ((scores if self.softmax else F.logsigmoid(scores)) + barred).softmax(1)
            return Attending(torch.bmm(weights[:, None], memory).squeeze(1), weights, total + weights)

        nowhere = torch.zeros_like(barred)
        return attend, Attending(memory.new_zeros(len(memory), memory.shape[2]), nowhere, nowhere)


class Loop(nn.Module):
    """It is a module only so that activation checkpointing can wrap its `forward`."""

    def teach(self, step: Step, state: State, inputs: Tensor, kept: Tensor | None) -> tuple[Tensor, Tensor]:
        """From the prenet's output for all steps to their outputs and attention, each (clips, steps, ...)."""
        outputs, attention = [], []
        steps = list(zip(inputs.unbind(1), repeat(None) if kept is None else kept.unbind(1), strict=False))
        for start in range(0, len(steps), _STEPS_PER_STRETCH):
            stretch = steps[start : start + _STEPS_PER_STRETCH]
            made, attended, state = self.forward(step, state, stretch)  # A call would run ZeRO-3's hooks.
            outputs += made
            attention += attended
        return torch.stack(outputs, dim=1), torch.stack(attention, dim=1)

    def forward(
        self, step: Step, state: State, steps: Sequence[tuple[Tensor, Tensor | None]]
    ) -> tuple[list[Tensor], list[Tensor], State]:
        outputs, attention = [], []
        for heard, kept in steps:
            output, weights, state = step(heard, kept, state)
            outputs.append(output)
            attention.append(weights)
        return outputs, attention, state


def loops_of(network: nn.Module) -> Sequence[nn.Module]:
    return [module for module in network.modules() if isinstance(module, Loop)]


def heard_before(mels: Tensor, reduction: int) -> Tensor:
    """Zeros for the first step, and then the last frame of each step. So there is one more than there are steps."""
    whole_steps = F.pad(mels, (0, 0, 0, -mels.shape[1] % reduction))
    return F.pad(whole_steps[:, reduction - 1 :: reduction], (0, 0, 1, 0))


def until_stopped(steps: Iterator[tuple[Tensor, bool]], most: int) -> tuple[Tensor, bool]:
    """From each step's (1, frames, bands) and whether it is the last, to all frames and whether it did stop."""
    made = []
    for frames, last in steps:
        made.append(frames)
        if last or len(made) >= most:
            break
    return torch.cat(made, dim=1), last
