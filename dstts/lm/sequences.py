"""Batch token sequences for a transformers model, either padded or packed end to end without padding."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from dstts.api.nn import Packing

_PACKED_ATTENTION = "dstts_packed"


@dataclass(frozen=True)
class SequenceBatch:
    """Hold a micro-batch of token sequences, and the target tokens that a model must predict from them.

    A position may hold several tokens, such as one for each codebook. These form a last dimension of both tensors.
    """

    tokens: Tensor  # (1, all tokens) if packed, or else (sequences, longest length), padded on the right
    attention_inputs: dict[str, Any]  # Pass these keyword arguments to the transformers model.
    target_positions: Tensor  # (targets,): the positions in the flattened batch that predict the targets
    targets: Tensor
    target_counts: tuple[int, ...]  # one for each sequence

    @classmethod
    def of(cls, inputs: Sequence[Tensor], targets: Sequence[Tensor], packed: bool) -> Self:
        """Build a padded or packed batch from token sequences and the target tokens that each one must predict.

        A sequence with n targets predicts them from its last n positions. Padding needs no attention mask, because it
        comes last and the attention is causal.
        """
        lengths = torch.tensor([len(sequence) for sequence in inputs])
        attention_inputs = {}
        if packed:
            tokens = torch.cat(list(inputs))[None]
            ends = lengths.cumsum(0)
            positions = torch.cat([torch.arange(len(sequence)) for sequence in inputs])
            attention_inputs = {"position_ids": positions[None], "packing": Packing.of(lengths.tolist())}
        else:
            tokens = pad_sequence(list(inputs), batch_first=True)
            ends = lengths + lengths.max() * torch.arange(len(inputs))
        counts = tuple(map(len, targets))
        spans = [torch.arange(end - count, end) for end, count in zip(ends.tolist(), counts, strict=True)]
        return cls(tokens, attention_inputs, torch.cat(spans), torch.cat(list(targets)), counts)

    def target_states(self, states: Tensor) -> Tensor:
        """Select the hidden states that predict the targets from a model's output, as a (targets, width) tensor."""
        return states.flatten(0, 1).index_select(0, self.target_positions)

    def sum_per_sequence(self, values: Tensor) -> Tensor:
        """Sum per-target values, such as log-probabilities, into one value for each sequence of the batch."""
        return torch.stack([part.sum() for part in values.split(list(self.target_counts))])


def packed_attention() -> str:
    """Register attention over packed sequences with transformers, and return its `attn_implementation` name.

    The attention is causal, and no sequence sees another. It needs the `attention_inputs` of a packed `SequenceBatch`.
    """
    from transformers import AttentionInterface

    # Compiled code would depend on the lengths of the sequences.
    AttentionInterface.register(_PACKED_ATTENTION, torch.compiler.disable(_attend))
    return _PACKED_ATTENTION


def _attend(
    layer: nn.Module, query: Tensor, key: Tensor, value: Tensor, mask: None, *, scaling: float, **options: Any
) -> tuple[Tensor, None]:
    """Compute causal attention within each packed sequence, with the signature of a transformers attention function.

    The inputs are (1, heads, tokens, size), and the output is (1, tokens, heads, size). With grouped-query attention,
    the keys and values have fewer heads.
    """
    _, heads, _, size = query.shape
    if abs(scaling * size**0.5 - 1) > 1e-9:
        query = query * (scaling * size**0.5)
    by_token = [each[0].transpose(0, 1) for each in (query, key, value)]
    grouped = [each.unflatten(1, (key.shape[1], -1)).expand(-1, -1, heads // key.shape[1], -1) for each in by_token]
    return options["packing"].attend(torch.stack(grouped, dim=1).flatten(2, 3))[None], None
