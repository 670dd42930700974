"""A text-to-frame aligner, trained by the forward-sum loss of Badlani et al., "One TTS alignment to rule them all"."""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from dstts.api.family import Alignment
from dstts.api.spec import partly_padding

_IMPOSSIBLE = -1e4  # Not -inf, which gives CTC NaN gradients.
NO_PATH = 1000.0  # the mismatch of a clip with more tokens than frames


@dataclass(frozen=True)
class AlignerBatch:
    tokens: Tensor  # (clips, most tokens)
    mels: Tensor  # (clips, most frames, bands), padded with zeros
    sizes: Tensor  # (2, clips): tokens and frames
    # The same on the host, where CTC reads them.
    token_counts: tuple[int, ...]
    frame_counts: tuple[int, ...]

    @classmethod
    def pad(cls, tokens: list[Tensor], mels: list[Tensor]) -> "AlignerBatch":
        """From each clip's (tokens,) and (frames, bands)."""
        counts = tuple(map(len, tokens)), tuple(map(len, mels))
        return cls(pad_sequence(tokens, True), pad_sequence(mels, True), torch.tensor(counts), *counts)

    def forward_sum_loss(self, scores: Tensor) -> Tensor:
        return forward_sum(scores, self)

    def soft_alignment(self, scores: Tensor) -> Tensor:
        return occupancy(scores, self)


class Aligner(nn.Module):
    def __init__(self, vocabulary: int, bands: int, width: int) -> None:
        super().__init__()
        # A token's key ignores its neighbours, or the whole alignment could slip by a token at no cost.
        self.embedding = nn.Embedding(vocabulary, width)
        # Not a convolution, whose kernel would be chosen anew for every new length.
        self.queries = nn.Sequential(nn.Linear(3 * bands, width), nn.ReLU(), nn.Linear(width, width))

    def forward(self, batch: AlignerBatch) -> Tensor:
        """How well each frame fits each token: (clips, frames, tokens)."""
        mels = F.pad(_standardised(batch), (0, 0, 1, 1))  # Padding is zero too, so it has no effect.
        with partly_padding(useful=sum(batch.frame_counts) / batch.mels.shape[:2].numel()):
            queries = self.queries(torch.cat([mels[:, :-2], mels[:, 1:-1], mels[:, 2:]], dim=2))
            fit = (queries @ self.embedding(batch.tokens).mT).float() / queries.shape[2] ** 0.5
        # Every token gets the same total over the clip. Otherwise a few tokens learn to take nearly all frames.
        return fit.masked_fill(~_real(batch.mels, batch.sizes[1])[..., None], _IMPOSSIBLE).log_softmax(dim=1)

    def align(self, tokens: Tensor, mel: Tensor) -> Alignment:
        return align(self, tokens, mel)


def forward_sum(scores: Tensor, batch: AlignerBatch) -> Tensor:
    """The negative log-likelihood of all monotonic paths, summed over the clips."""
    return _all_paths(_with_prior(scores, batch), batch)


def occupancy(scores: Tensor, batch: AlignerBatch) -> Tensor:
    """How likely each frame is to belong to each token, over all monotonic paths. Zero in the padding."""
    # CTC's gradient is the attention less this. So one kernel does it, where Viterbi would launch several a frame.
    with torch.enable_grad():
        attention = _with_prior(scores.detach(), batch).requires_grad_()
        (gradient,) = torch.autograd.grad(_all_paths(attention, batch), attention)
    return (attention.detach().softmax(-1) - gradient).clamp(min=0) * _real(batch.mels, batch.sizes[1])[..., None]


@torch.no_grad()
def align(aligner: Aligner, tokens: Tensor, mel: Tensor) -> Alignment:
    """One clip, from its (tokens,) and (frames, bands)."""
    batch = AlignerBatch.pad([tokens], [mel])
    scores = aligner(batch)
    attention = scores[0].softmax(-1)
    frames = len(mel)
    if len(tokens) > frames:
        return Alignment(attention, NO_PATH)
    # The loss itself would only ask which of these tokens fits best, and one of them always does.
    fit = _with_prior(scores + math.log(frames), batch)
    by_sound = fit.logsumexp(-1).sum() - _all_paths(fit, batch)
    by_chance = -forward_sum(torch.zeros_like(scores), batch)
    return Alignment(attention, min(NO_PATH, ((by_chance - by_sound) / frames).exp().item()))


def _standardised(batch: AlignerBatch) -> Tensor:
    """Each clip by itself. On raw mels, some seeds settle on an alignment that ignores the words."""
    real = _real(batch.mels, batch.sizes[1])[..., None]
    frames = batch.sizes.select(0, 1).view(-1, 1, 1)
    centred = (batch.mels - batch.mels.sum(1, keepdim=True) / frames) * real
    return centred * (centred.square().mean(2, keepdim=True).sum(1, keepdim=True) / frames + 1e-5).rsqrt()


def _with_prior(scores: Tensor, batch: AlignerBatch) -> Tensor:
    return (scores + _diagonal_prior(batch)).masked_fill(~_real(batch.tokens, batch.sizes[0])[:, None], _IMPOSSIBLE)


def _all_paths(attention: Tensor, batch: AlignerBatch) -> Tensor:
    # CTC sums over the paths. Its blank is ruled out, or it would take nearly every frame and leave them unaligned.
    with_blank = F.pad(attention, (1, 0), value=_IMPOSSIBLE).log_softmax(-1)
    in_order = torch.arange(1, attention.shape[2] + 1, device=attention.device).expand(len(attention), -1)
    frames, tokens = torch.tensor([batch.frame_counts, batch.token_counts])
    return F.ctc_loss(with_blank.transpose(0, 1), in_order, frames, tokens, reduction="sum", zero_infinity=True)


def _real(padded: Tensor, lengths: Tensor) -> Tensor:
    """(clips, time): False in the padding."""
    return torch.arange(padded.shape[1], device=padded.device) < lengths[:, None]


def _diagonal_prior(batch: AlignerBatch) -> Tensor:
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
