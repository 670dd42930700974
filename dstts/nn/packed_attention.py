"""Compute causal attention over sequences of unequal length that are packed end to end without padding."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import accumulate

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from dstts.api.spec import partly_padding
from dstts.nn.dropout import NO_DROPOUT, Dropout

MIN_LENGTH_IN_BUCKET = 0.75  # This is a fraction of the length of the bucket's longest sequence.
Numbers = Sequence[int] | NDArray[np.integer]


def concat_ranges(starts: Numbers, lengths: Numbers) -> NDArray[np.int64]:
    """Return the concatenation of `range(start, start + length)` for each pair of a start and a length."""
    ends = np.cumsum(lengths)
    return np.arange(ends[-1]) + np.repeat(np.add(starts, lengths) - ends, lengths)


@dataclass(frozen=True)
class Packing:
    """Describe where each sequence lies in a packed batch, and run causal attention within each sequence."""

    lengths: tuple[int, ...]
    bounds: Tensor  # (sequences + 1,)
    buckets: tuple[tuple[int, ...], ...]  # Each holds the lengths of sequences that are padded to the first one.
    to_buckets: Tensor  # (padded tokens,): indices into the packed tokens
    from_buckets: Tensor  # (tokens,): indices into the padded tokens

    @classmethod
    def of(cls, lengths: Sequence[int]) -> "Packing":
        """Pack sequences of the given lengths, and group those of similar length into buckets for padded attention."""
        bounds = np.cumsum([0, *lengths])
        longest_first = np.argsort(np.negative(lengths), kind="stable")
        buckets: list[list[int]] = []
        for sequence in longest_first:
            if not buckets or lengths[sequence] < MIN_LENGTH_IN_BUCKET * buckets[-1][0]:
                buckets.append([])
            buckets[-1].append(lengths[sequence])
        padded = np.array([bucket[0] for bucket in buckets for _ in bucket])
        # Padding repeats a sequence's last token.
        to_buckets = np.minimum(
            concat_ranges(bounds[longest_first], padded), np.repeat(bounds[longest_first + 1] - 1, padded)
        )
        from_buckets = concat_ranges((padded.cumsum() - padded)[longest_first.argsort()], lengths)
        indices = map(torch.from_numpy, (to_buckets, from_buckets))
        return cls(tuple(lengths), torch.from_numpy(bounds).int(), tuple(map(tuple, buckets)), *indices)

    def attend(self, qkv: Tensor, dropout: Dropout = NO_DROPOUT, rate: float = 0.0) -> Tensor:
        """Run causal attention within each packed sequence, with the fastest kernel that the device supports.

        `qkv` has shape (tokens, 3, heads, head size), and the result has shape (tokens, heads, head size).
        """
        if dropout.drops(rate):  # A fused kernel would draw masks of its own, which depend on the hardware.
            sequences = map(slice, [0, *accumulate(self.lengths)], accumulate(self.lengths))
            return torch.cat([_unfused(qkv[sequence], dropout.of_clips(sequence), rate) for sequence in sequences])
        if qkv.device.type == "cpu":
            return self.row_by_row(qkv)
        return self.variable_length(qkv) if _has_flash_kernel(qkv) else self.bucketed(qkv)

    def row_by_row(self, qkv: Tensor) -> Tensor:
        """Run attention on one sequence at a time, which wastes no compute on padding but launches more kernels."""
        return torch.cat([_causal(sequence[None])[0] for sequence in qkv.split(self.lengths)])

    def bucketed(self, qkv: Tensor) -> Tensor:
        """Run attention on padded buckets of sequences of similar length, with one kernel for each bucket.

        Padding comes last in a sequence, so the causal mask already hides it.
        """
        batches = qkv.index_select(0, self.to_buckets).split([len(bucket) * bucket[0] for bucket in self.buckets])
        output = []
        for bucket, batch in zip(self.buckets, batches, strict=True):
            with partly_padding(useful=sum((length / bucket[0]) ** 2 for length in bucket) / len(bucket)):
                output.append(_causal(batch.unflatten(0, (len(bucket), -1))).flatten(0, 1))
        return torch.cat(output).index_select(0, self.from_buckets)

    def variable_length(self, qkv: Tensor) -> Tensor:
        """Run attention on all packed sequences at once with FlashAttention's variable-length kernel."""
        from torch.nn.attention.varlen import varlen_attn

        query, key, value = qkv.unbind(1)
        longest = max(self.lengths)
        output = varlen_attn(query, key, value, self.bounds, self.bounds, longest, longest, window_size=(-1, 0))
        assert isinstance(output, Tensor)
        return output


def _has_flash_kernel(qkv: Tensor) -> bool:
    fits = qkv.dtype != torch.float32 and qkv.shape[-1] % 8 == 0 and qkv.shape[-1] <= 128
    return fits and qkv.is_cuda and _runs_flash(qkv.device)


@cache
def _runs_flash(device: torch.device) -> bool:
    is_ampere = torch.cuda.is_available() and torch.cuda.get_device_capability(device) >= (8, 0)
    return is_ampere and torch.__version__ >= "2.11"


def _causal(qkv: Tensor) -> Tensor:
    """Run causal attention on a batch, from (batch, tokens, 3, heads, size) to (batch, tokens, heads, size)."""
    query, key, value = qkv.permute(2, 0, 3, 1, 4).unbind()
    return F.scaled_dot_product_attention(query, key, value, is_causal=True).transpose(1, 2)


def _unfused(qkv: Tensor, dropout: Dropout, rate: float) -> Tensor:
    """Run causal attention on one sequence without a fused kernel, so that dropout can mask the attention weights."""
    query, key, value = qkv.permute(1, 2, 0, 3).unbind()
    _, tokens, size = query.shape
    future = qkv.new_full((tokens, tokens), -torch.inf).triu(1)
    weights = torch.baddbmm(future, query, key.mT, alpha=size**-0.5).softmax(2)
    return (dropout.of_attention(weights, rate) @ value).transpose(0, 1)
