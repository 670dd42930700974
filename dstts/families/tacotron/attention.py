"""Define the location-sensitive attention and the decoding loop that Tacotron and Tacotron2 share.

ZeRO-3 gathers a layer's weights from all ranks whenever the layer is called, but each rank's loop has a different
length. So no layer is called inside the loop. Each layer returns its weights once beforehand, and the steps are plain
functions of those weights.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dstts.nn.recurrent import LayerWeights, State, StepProduct, Steps

LOCATION_KERNEL = 31
_STEPS_PER_CHUNK = 16

Step = Callable[[int, State], State]  # This maps a step's index and the state before it to the state after it.


def xavier(inputs: int, outputs: int, bias: bool = True, before: str = "linear") -> nn.Linear:
    """Return a linear layer with Xavier initialisation, using the gain for the activation named by `before`."""
    layer = nn.Linear(inputs, outputs, bias)
    nn.init.xavier_uniform_(layer.weight, nn.init.calculate_gain(before))  # type: ignore[arg-type]
    return layer


class Attended(NamedTuple):
    context: Tensor  # (clips, width)
    latest: Tensor  # (clips, tokens)
    total: Tensor  # This is the cumulative attention of all steps so far.


# The arguments are the step, the query, and the last `latest` and `total`.
Attend = Callable[[int, Tensor, Tensor, Tensor], Attended]


class LocationAttention(nn.Module):
    """Score each token by the query, its content, and earlier attention weights (Chorowski et al., 2015).

    The steps run in fp32. In 16 bits, a small weight would add nothing to the cumulative attention, and one step would
    add nothing to a summed gradient.
    """

    def __init__(self, query: int, memory: int, width: int, filters: int, inner_bias: bool, softmax: bool) -> None:
        """Build the layers of location-sensitive attention.

        With `inner_bias`, the biases are added before the tanh, as in Tacotron. Otherwise, one is added after it.
        """
        super().__init__()
        self.softmax = softmax
        self.keys = xavier(memory, width, False, "tanh")
        self.query = LayerWeights(xavier(query, width, inner_bias, "tanh"))
        # The two input channels are the latest and the cumulative attention.
        self.filters = LayerWeights(nn.Conv1d(2, filters, LOCATION_KERNEL, bias=False))
        self.location = LayerWeights(xavier(filters, width, inner_bias, "tanh"))
        self.score = LayerWeights(xavier(width, 1, not inner_bias))

    def begin(self, memory: Tensor, mask: Tensor) -> tuple[Callable[[Steps], Attend], Attended]:
        """Prepare attention over the encoded text, by projecting its keys and fetching the layers' weights once.

        Return a factory that makes the attention function for a range of decoder steps, and the initial attention
        state.
        """
        keys = self.keys(memory).float()
        memory = memory.float()
        layers = (layer(memory.dtype) for layer in (self.query, self.filters, self.location, self.score))
        (from_query, *query_bias), (filters,), (location, *location_bias), (score, *score_bias) = layers
        kernel = (location @ filters.flatten(1)).T  # Two consecutive linear maps are merged into one.
        keys = keys + sum(query_bias + location_bias)
        zeros = torch.zeros_like(memory[..., 0])
        offsets = (zeros + sum(score_bias)).masked_fill(~mask, -torch.inf)

        @cache
        def first_clips(clips: int) -> tuple[Tensor, Tensor]:
            return keys[:clips].flatten(0, 1), offsets[:clips].flatten()

        def for_steps(steps: Steps) -> Attend:
            project_query = StepProduct(steps, from_query.T)
            weighted_sum = StepProduct(steps, memory)

            def attend(step: int, query: Tensor, latest: Tensor, total: Tensor) -> Attended:
                clips, tokens = latest.shape
                keys, offsets = first_clips(clips)
                history = F.pad(torch.stack([latest, total], dim=1), (LOCATION_KERNEL // 2,) * 2)
                nearby = history.unfold(2, LOCATION_KERNEL, 1).transpose(1, 2).reshape(clips * tokens, -1)
                energies = (
                    torch.addmm(keys, nearby, kernel).view(clips, tokens, -1) + project_query(step, query)[:, None]
                )
                scores = torch.addmv(offsets, energies.tanh_().flatten(0, 1), score[0]).view(clips, tokens)
                # Without `softmax`, the weights are the sigmoids of the scores, normalised to sum to 1.
                weights = (scores if self.softmax else F.logsigmoid(scores)).softmax(1)
                return Attended(weighted_sum(step, weights), weights, total + weights)

            return attend

        return for_steps, Attended(torch.zeros_like(memory[:, 0]), zeros, zeros)


class Loop(nn.Module):
    """Run a decoder's recurrence. This is a module only so that activation checkpointing can wrap its `forward`."""

    def run(self, step: Step, state: State, steps: Steps) -> tuple[Tensor, Tensor, State]:
        """Run the attention decoder's recurrence over all steps, and return its outputs, attention and final state.

        The state starts with the query, the context and the attention weights. An output is a query concatenated with
        its context. The outputs and the attention weights are packed over the steps.
        """
        outputs: list[State] = []
        numbered = list(enumerate(steps.sizes))
        for start in range(0, len(numbered), _STEPS_PER_CHUNK):
            # Calling the module would run ZeRO-3's hooks.
            chunk_outputs, state = self.forward(step, state, numbered[start : start + _STEPS_PER_CHUNK])
            outputs += chunk_outputs
        queries, contexts, attention = map(torch.cat, zip(*outputs, strict=True))
        return torch.cat([queries, contexts], dim=1), attention, state

    def forward(self, step: Step, state: State, chunk: list[tuple[int, int]]) -> tuple[list[State], State]:
        outputs = []
        for number, clips in chunk:
            if clips < len(state[0]):
                state = tuple(each[:clips] for each in state)
            state = step(number, state)
            outputs.append(state[:3])
        return outputs, state
