"""Find the best hard alignment between text tokens and audio frames with monotonic alignment search."""

import numpy as np
import torch
from monotonic_alignment_search.core import maximum_path_c
from torch import Tensor

from dstts.errors import UserError


def monotonic_path(scores: Tensor, token_counts: tuple[int, ...], frame_counts: tuple[int, ...]) -> Tensor:
    """Return the highest-scoring alignment that takes the tokens in order and gives each one at least one frame.

    The scores and the result have shape (clips, tokens, frames). The result is in fp32, with 1 on the path and 0
    elsewhere, including the padding. The search runs on the host.
    """
    if scores.untyped_storage().device.type == "meta":  # The scores have no values, as in `dstts plan`.
        return torch.zeros_like(scores, dtype=torch.float32)
    # The compiled search checks no bounds.
    for _, tokens, frames in zip(range(len(scores)), token_counts, frame_counts, strict=True):
        if tokens > scores.shape[1] or frames > scores.shape[2]:
            raise ValueError(f"{tokens} tokens and {frames} frames exceed scores of shape {list(scores.shape)}")
        if not 0 < tokens <= frames:
            raise UserError(
                f"cannot align {tokens} tokens to {frames} frames: a clip needs a token, and each token a frame. "
                "Check that the transcripts belong to their clips."
            )
    sums = np.array(scores.detach().float().cpu().numpy(), np.float32, order="C")  # The search overwrites this copy.
    path = np.zeros(sums.shape, np.int32)
    maximum_path_c(path, sums, np.array(token_counts, np.int32), np.array(frame_counts, np.int32))
    return torch.from_numpy(path).to(scores.device).float()
