"""Rows of unequal length, packed end to end, and causal attention in which no row sees another."""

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

SHORTEST_IN_BUCKET = 0.75  # as a share of its longest row
Numbers = Sequence[int] | NDArray[np.integer]


def ranges(starts: Numbers, lengths: Numbers) -> NDArray[np.int64]:
    """range(start, start + length) for each pair, end to end."""
    ends = np.cumsum(lengths)
    return np.arange(ends[-1]) + np.repeat(np.add(starts, lengths) - ends, lengths)


@dataclass(frozen=True)
class Packing:
    """Where the rows lie in one long sequence. No row sees another."""

    lengths: tuple[int, ...]
    bounds: Tensor  # (rows + 1,)
    buckets: tuple[tuple[int, ...], ...]  # the lengths of rows that are padded to the first of them
    to_buckets: Tensor  # (padded tokens,), into the packed sequence
    from_buckets: Tensor  # (tokens,), into the padded one

    @classmethod
    def of(cls, lengths: Sequence[int]) -> "Packing":
        bounds = np.cumsum([0, *lengths])
        longest_first = np.argsort(np.negative(lengths), kind="stable")
        buckets: list[list[int]] = []
        for row in longest_first:
            if not buckets or lengths[row] < SHORTEST_IN_BUCKET * buckets[-1][0]:
                buckets.append([])
            buckets[-1].append(lengths[row])
        padded = np.array([bucket[0] for bucket in buckets for _ in bucket])
        # Padding repeats a row's last token.
        to_buckets = np.minimum(ranges(bounds[longest_first], padded), np.repeat(bounds[longest_first + 1] - 1, padded))
        from_buckets = ranges((padded.cumsum() - padded)[longest_first.argsort()], lengths)
        indices = map(torch.from_numpy, (to_buckets, from_buckets))
        return cls(tuple(lengths), torch.from_numpy(bounds).int(), tuple(map(tuple, buckets)), *indices)

    def attend(self, qkv: Tensor, dropout: Dropout = NO_DROPOUT, rate: float = 0.0) -> Tensor:
        """(tokens, 3, heads, size) -> (tokens, heads, size)"""
        if dropout.drops(rate):  # A fused kernel would draw masks of its own, which depend on the hardware.
            rows = map(slice, [0, *accumulate(self.lengths)], accumulate(self.lengths))
            return torch.cat([_unfused(qkv[row], dropout.of_clips(row), rate) for row in rows])
        if qkv.device.type == "cpu":
            return self.row_by_row(qkv)
        return self.variable_length(qkv) if _has_flash_kernel(qkv) else self.bucketed(qkv)

    def row_by_row(self, qkv: Tensor) -> Tensor:
        """No wasted arithmetic, at the price of a kernel for each row."""
        return torch.cat([_causal(row[None])[0] for row in qkv.split(self.lengths)])

    def bucketed(self, qkv: Tensor) -> Tensor:
        """A kernel for each bucket. Padding comes last, so causality already hides it and no mask is needed."""
        grids = qkv.index_select(0, self.to_buckets).split([len(bucket) * bucket[0] for bucket in self.buckets])
        mixed = []
        for bucket, grid in zip(self.buckets, grids, strict=True):
            with partly_padding(useful=sum((length / bucket[0]) ** 2 for length in bucket) / len(bucket)):
                mixed.append(_causal(grid.unflatten(0, (len(bucket), -1))).flatten(0, 1))
        return torch.cat(mixed).index_select(0, self.from_buckets)

    def variable_length(self, qkv: Tensor) -> Tensor:
        from torch.nn.attention.varlen import varlen_attn

        query, key, value = qkv.unbind(1)
        longest = max(self.lengths)
        mixed = varlen_attn(query, key, value, self.bounds, self.bounds, longest, longest, window_size=(-1, 0))
        assert isinstance(mixed, Tensor)
        return mixed


def _has_flash_kernel(qkv: Tensor) -> bool:
    fits = qkv.dtype != torch.float32 and qkv.shape[-1] % 8 == 0 and qkv.shape[-1] <= 128
    return fits and qkv.is_cuda and _runs_flash(qkv.device)


@cache
def _runs_flash(device: torch.device) -> bool:
    is_ampere = torch.cuda.is_available() and torch.cuda.get_device_capability(device) >= (8, 0)
    return is_ampere and torch.__version__ >= "2.11"


def _causal(qkv: Tensor) -> Tensor:
    """(rows, tokens, 3, heads, size) -> (rows, tokens, heads, size)"""
    query, key, value = qkv.permute(2, 0, 3, 1, 4).unbind()
    return F.scaled_dot_product_attention(query, key, value, is_causal=True).transpose(1, 2)


def _unfused(qkv: Tensor, dropout: Dropout, rate: float) -> Tensor:
    """One row, with dropout on its attention weights."""
    query, key, value = qkv.permute(1, 2, 0, 3).unbind()
    _, tokens, size = query.shape
    future = qkv.new_full((tokens, tokens), -torch.inf).triu(1)
    weights = torch.baddbmm(future, query, key.mT, alpha=size**-0.5).softmax(2)
    return (dropout.of_attention(weights, rate) @ value).transpose(0, 1)
