"""Keeping a few of the GPT's attention heads on the aligner's path. The forward pass itself does not change."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from dstts.api import partly_padding
from dstts.api.nn import AlignerBatch
from dstts.families.xtts.networks.sequences import GptSequences

MEMORY = 0.95  # how much of a head's record is left after a step


@dataclass(frozen=True)
class AlignedPath:
    """Where in its text each code should look."""

    queries: Tensor  # (clips, codes): places in the packed sequence
    keys: Tensor  # (clips, tokens)
    padding: Tensor  # (clips, tokens)
    astray: Tensor  # (clips, codes, tokens): for how many of a code's frames that token is too far off
    useful: float  # the share of `astray` that is no padding

    @classmethod
    def of(
        cls, sequences: GptSequences, utterances: AlignerBatch, occupancy: Tensor, frames_per_code: int, tolerance: int
    ) -> "AlignedPath":
        """`occupancy` is the aligner's, (clips, frames, tokens). Rounding cannot move a soft path by a token."""
        _, frames, tokens = occupancy.shape
        by_code = F.pad(occupancy, (0, 0, 0, -frames % frames_per_code)).unflatten(1, (-1, frames_per_code)).sum(2)
        order = torch.arange(tokens, device=occupancy.device)
        queries, keys = (
            pad_sequence(list(s.indices.split(s.lengths)), True) for s in (sequences.codes, sequences.text)
        )
        real = sum(f * t for f, t in zip(utterances.frame_counts, utterances.token_counts, strict=True))
        return cls(
            queries=queries.narrow(1, 0, by_code.shape[1]),
            keys=keys.narrow(1, 1, tokens),  # Heads rest on the start token when they need nothing, and still may.
            padding=order >= utterances.sizes[0, :, None],
            astray=by_code @ ((order[:, None] - order).abs() > tolerance).float(),
            useful=real / occupancy.numel(),
        )

    def straying(self, qkv: Tensor) -> Tensor:
        """(tokens, 3, heads, size) -> (heads,): the share of the attention on the text that is off the path.

        It is summed over the frames. Fused attention never shows its scores, so these are computed on the side.
        """
        query, key = (
            qkv.select(1, role).index_select(0, places.flatten()).unflatten(0, places.shape).transpose(1, 2)
            for role, places in enumerate((self.queries, self.keys))
        )
        with partly_padding(self.useful):
            scores = (query @ key.mT).float() / qkv.shape[-1] ** 0.5  # (clips, heads, codes, tokens)
        attention = scores.masked_fill(self.padding[:, None, None], -torch.inf).softmax(dim=-1)
        return (attention * self.astray[:, None]).sum(dim=(0, 2, 3))


class Guide(nn.Module):
    """Chooses the heads that have strayed least of late. Once they are guided, they keep that lead."""

    record: Tensor

    def __init__(self, all_heads: int, guided_heads: int) -> None:
        super().__init__()
        self.guided_heads = min(guided_heads, all_heads)
        self.register_buffer("record", torch.zeros(all_heads))

    def forward(self, straying: Tensor) -> Tensor:
        """The mean over the chosen heads. It is zero in the first step, which has nothing to choose by."""
        chosen = self.record.argsort(stable=True).narrow(0, 0, self.guided_heads)
        return straying.index_select(0, chosen).mean() * self.record.any()

    def advance(self, straying: Tensor) -> None:
        self.record.mul_(MEMORY).add_(straying)
