"""The loop that both decoders have: a recurrent layer makes a query, which attends to the text.

ZeRO-3 gathers a layer's weights from all ranks whenever it is called, and each rank's loop has its own length. So no
layer is called in the loop. Each returns its weights once before it, and the steps are plain functions of those.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dstts.nn.recurrent import LayerWeights, State, StepProduct, Steps

LOCATION_KERNEL = 31
_STEPS_PER_STRETCH = 16

Step = Callable[[int, State], State]  # (its number, the state before it) -> the state after it


def xavier(inputs: int, outputs: int, bias: bool = True, before: str = "linear") -> nn.Linear:
    layer = nn.Linear(inputs, outputs, bias)
    nn.init.xavier_uniform_(layer.weight, nn.init.calculate_gain(before))  # type: ignore[arg-type]
    return layer


class Attended(NamedTuple):
    context: Tensor  # (clips, width)
    latest: Tensor  # (clips, tokens)
    total: Tensor  # of all steps so far


Attend = Callable[[int, Tensor, Tensor, Tensor], Attended]  # (step, query, the last step's `latest` and `total`)


class LocationAttention(nn.Module):
    """Scores each token by the query, its content, and where the attention has been (Chorowski et al., 2015).

    Its steps are in fp32. In 16 bits a small weight would add nothing to the total, nor one step to a gradient's sum.
    """

    def __init__(self, query: int, memory: int, width: int, filters: int, inner_bias: bool, softmax: bool) -> None:
        """Tacotron has biases before the tanh, and Tacotron2 one after it."""
        super().__init__()
        self.softmax = softmax
        self.keys = xavier(memory, width, False, "tanh")
        self.query = LayerWeights(xavier(query, width, inner_bias, "tanh"))
        self.filters = LayerWeights(nn.Conv1d(2, filters, LOCATION_KERNEL, bias=False))  # of the latest and the total
        self.location = LayerWeights(xavier(filters, width, inner_bias, "tanh"))
        self.score = LayerWeights(xavier(width, 1, not inner_bias))

    def begin(self, memory: Tensor, real: Tensor) -> tuple[Callable[[Steps], Attend], Attended]:
        """What attends during given steps, and what stands before the first."""
        keys = self.keys(memory).float()
        memory = memory.float()
        layers = (layer(memory.dtype) for layer in (self.query, self.filters, self.location, self.score))
        (from_query, *query_bias), (filters,), (location, *location_bias), (score, *score_bias) = layers
        kernel = (location @ filters.flatten(1)).T  # Two linear maps in a row are one.
        keys = keys + sum(query_bias + location_bias)
        score = score[0]
        nowhere = torch.zeros_like(memory[..., 0])
        offsets = (nowhere + sum(score_bias)).masked_fill(~real, -torch.inf)

        @cache
        def of_first(clips: int) -> tuple[Tensor, Tensor]:
            return keys[:clips].flatten(0, 1), offsets[:clips].flatten()

        def for_steps(steps: Steps) -> Attend:
            asked = StepProduct(steps, from_query.T)
            read = StepProduct(steps, memory)

            def attend(step: int, query: Tensor, latest: Tensor, total: Tensor) -> Attended:
                (clips, tokens) = latest.shape
                (keys, offsets) = of_first(len(latest))
                history = F.pad(torch.stack([latest, total], dim=1), (LOCATION_KERNEL // 2,) * 2)
                nearby = history.unfold(2, LOCATION_KERNEL, 1).transpose(1, 2).reshape(clips * tokens, -1)
                energies = torch.addmm(keys, nearby, kernel).view(clips, tokens, -1) + asked(step, query)[:, None]
                scores = torch.addmv(offsets, energies.tanh_().flatten(0, 1), score).view(clips, tokens)
                # Otherwise each token gets its sigmoid's share of their sum.
                weights = (scores if self.softmax else F.logsigmoid(scores)).softmax(1)
                return Attended(read(step, weights), weights, total + weights)

            return attend

        return for_steps, Attended(torch.zeros_like(memory[:, 0]), nowhere, nowhere)


class Loop(nn.Module):
    """It is a module only so that activation checkpointing can wrap its `forward`."""

    def run(self, step: Step, state: State, steps: Steps) -> tuple[Tensor, Tensor, State]:
        """A state begins with the query, the context and the attention.

        It returns the first two side by side and the third, each packed, and the last state.
        """
        made: list[State] = []
        numbered = list(enumerate(steps.sizes))
        for start in range(0, len(numbered), _STEPS_PER_STRETCH):
            stretch = numbered[start : start + _STEPS_PER_STRETCH]
            more, state = self.forward(step, state, stretch)  # A call would run ZeRO-3's hooks.
            made += more
        queries, contexts, attention = map(torch.cat, zip(*made, strict=True))
        return torch.cat([queries, contexts], dim=1), attention, state

    def forward(self, step: Step, state: State, stretch: list[tuple[int, int]]) -> tuple[list[State], State]:
        made = []
        for number, clips in stretch:
            if clips < len(state[0]):
                state = tuple(each[:clips] for each in state)
            state = step(number, state)
            made.append(state[:3])
        return made, state
