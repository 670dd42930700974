"""Guide a few of the GPT's attention heads to follow the aligner's text-to-audio alignment, with an extra loss.

The GPT's forward pass itself does not change.
"""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from dstts.api import partly_padding
from dstts.api.nn import AlignerBatch
from dstts.families.xtts.networks.sequences import GptSequences

DECAY = 0.95  # Each step multiplies a head's running total of off-path attention by this.


@dataclass(frozen=True)
class AlignedPath:
    """Hold which text tokens each audio code should attend to, according to the aligner."""

    queries: Tensor  # (clips, codes): indices into the packed sequences
    keys: Tensor  # (clips, tokens)
    padding: Tensor  # (clips, tokens)
    penalty: Tensor  # (clips, codes, tokens): for how many of a code's frames that token is off the path
    useful: float  # This is the fraction of `penalty` that is not padding.

    @classmethod
    def of(
        cls, sequences: GptSequences, batch: AlignerBatch, alignment: Tensor, frames_per_code: int, tolerance: int
    ) -> "AlignedPath":
        """Build the attention targets from the aligner's soft alignment, which has shape (clips, frames, tokens).

        A soft alignment is used because a rounding error could move a hard one by a whole token.
        """
        _, frames, tokens = alignment.shape
        by_code = F.pad(alignment, (0, 0, 0, -frames % frames_per_code)).unflatten(1, (-1, frames_per_code)).sum(2)
        order = torch.arange(tokens, device=alignment.device)
        queries, keys = (
            pad_sequence(list(s.indices.split(s.lengths)), True) for s in (sequences.codes, sequences.text)
        )
        real = sum(f * t for f, t in zip(batch.frame_counts, batch.token_counts, strict=True))
        return cls(
            queries=queries.narrow(1, 0, by_code.shape[1]),
            keys=keys.narrow(1, 1, tokens),  # This skips the start token, which heads use as an attention sink.
            padding=order >= batch.sizes[0, :, None],
            penalty=by_code @ ((order[:, None] - order).abs() > tolerance).float(),
            useful=real / alignment.numel(),
        )

    def off_path(self, qkv: Tensor) -> Tensor:
        """Return how much of each head's audio-to-text attention falls on tokens far from the one that is being spoken.

        That fraction is summed over all audio frames. `qkv` stacks the queries, keys and values as (tokens, 3, heads,
        size). Fused attention does not expose its scores, so they are recomputed here.
        """
        query, key = (
            qkv.select(1, role).index_select(0, places.flatten()).unflatten(0, places.shape).transpose(1, 2)
            for role, places in enumerate((self.queries, self.keys))
        )
        with partly_padding(self.useful):
            scores = (query @ key.mT).float() / qkv.shape[-1] ** 0.5  # (clips, heads, codes, tokens)
        attention = scores.masked_fill(self.padding[:, None, None], -torch.inf).softmax(dim=-1)
        return (attention * self.penalty[:, None]).sum(dim=(0, 2, 3))


class Guide(nn.Module):
    """Choose which attention heads get the guidance loss: those that have recently followed the alignment best.

    Once a head is guided, it keeps its lead over the others.
    """

    record: Tensor

    def __init__(self, all_heads: int, guided_heads: int) -> None:
        super().__init__()
        self.guided_heads = min(guided_heads, all_heads)
        self.register_buffer("record", torch.zeros(all_heads))

    def forward(self, off_path: Tensor) -> Tensor:
        """Return the guided attention loss: the attention on wrong text tokens, averaged over the best-aligned heads.

        `off_path` holds that amount for every head. The heads are ranked by a moving average of it over earlier
        training steps, so the loss is zero in the first step.
        """
        chosen = self.record.argsort(stable=True).narrow(0, 0, self.guided_heads)
        return off_path.index_select(0, chosen).mean() * self.record.any()

    def advance(self, off_path: Tensor) -> None:
        self.record.mul_(DECAY).add_(off_path)
