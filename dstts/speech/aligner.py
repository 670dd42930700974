"""A text-to-frame aligner, trained by the forward-sum loss of Badlani et al., "One TTS alignment to rule them all"."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

_IMPOSSIBLE = -1e4  # Not -inf, which gives CTC NaN gradients.
_BLANK_SCORE = -1.0


@dataclass(frozen=True)
class Utterances:
    tokens: Tensor  # (clips, most tokens)
    mels: Tensor  # (clips, most frames, bands), padded with zeros
    sizes: Tensor  # (2, clips): tokens and frames
    # The same on the host, where CTC reads them.
    token_counts: tuple[int, ...]
    frame_counts: tuple[int, ...]

    @classmethod
    def pad(cls, tokens: list[Tensor], mels: list[Tensor]) -> "Utterances":
        """From each clip's (tokens,) and (frames, bands)."""
        counts = tuple(map(len, tokens)), tuple(map(len, mels))
        return cls(pad_sequence(tokens, True), pad_sequence(mels, True), torch.tensor(counts), *counts)


class _Encoder(nn.Module):
    """Only its first layer looks at neighbours, and padding is zero there, so padding has no effect."""

    def __init__(self, before: int, width: int, reach: int) -> None:
        super().__init__()
        self.reach = reach
        # Not convolutions, whose kernels would be chosen anew for every new length.
        self.layers = nn.Sequential(nn.Linear(before * (2 * reach + 1), width), nn.ReLU(), nn.Linear(width, width))

    def forward(self, x: Tensor) -> Tensor:
        """(clips, time, before) -> (clips, time, width)"""
        padded = F.pad(x, (0, 0, self.reach, self.reach))
        return self.layers(torch.cat([padded.narrow(1, at, x.shape[1]) for at in range(2 * self.reach + 1)], dim=2))


class Aligner(nn.Module):
    def __init__(self, vocabulary: int, bands: int, width: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocabulary, width)
        self.keys = _Encoder(width, width, reach=1)
        self.queries = _Encoder(bands, width, reach=1)

    def forward(self, batch: Utterances) -> Tensor:
        """How well each frame fits each token: (clips, frames, tokens)."""
        keys = self.keys(self.embedding(batch.tokens) * _real_tokens(batch)[..., None]).mT
        # Minus the squared distance, without the query's own length, which the softmax over tokens ignores.
        return (2 * self.queries(batch.mels) @ keys - keys.square().sum(1, keepdim=True)) / keys.shape[1] ** 0.5


def forward_sum(scores: Tensor, batch: Utterances) -> Tensor:
    """The negative log-likelihood of all monotonic paths, summed over the clips."""
    padding = ~_real_tokens(batch)[:, None]
    log_attention = scores.masked_fill(padding, _IMPOSSIBLE).log_softmax(-1) + _diagonal_prior(batch)
    with_blank = F.pad(log_attention.masked_fill(padding, _IMPOSSIBLE), (1, 0), value=_BLANK_SCORE).log_softmax(-1)
    in_order = torch.arange(1, scores.shape[2] + 1, device=scores.device).expand(len(scores), -1)
    return F.ctc_loss(
        with_blank.transpose(0, 1),
        in_order,
        batch.frame_counts,
        batch.token_counts,
        reduction="sum",
        zero_infinity=True,
    )


def _real_tokens(batch: Utterances) -> Tensor:
    return torch.arange(batch.tokens.shape[1], device=batch.tokens.device) < batch.sizes[0][:, None]


def _diagonal_prior(batch: Utterances) -> Tensor:
    """A beta-binomial over the tokens for each frame, which moves from the first token to the last."""
    device = batch.tokens.device
    tokens, frames = batch.sizes.double()[..., None, None]
    last = tokens - 1
    token = torch.arange(batch.tokens.shape[1], device=device).minimum(last)
    before = torch.arange(1, batch.mels.shape[1] + 1, device=device)[:, None].minimum(frames)
    after = frames + 1 - before
    ways = tokens.lgamma() - (token + 1).lgamma() - (last - token + 1).lgamma()
    norm = (frames + 1).lgamma() - (frames + tokens).lgamma() - before.lgamma() - after.lgamma()
    return (ways + norm + (token + before).lgamma() + (last - token + after).lgamma()).float()
