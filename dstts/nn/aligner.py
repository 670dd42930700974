"""Align text tokens to mel frames with the forward-sum loss of Badlani et al., "One TTS alignment to rule them all"."""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from dstts.api.family import Alignment
from dstts.api.spec import partly_padding

_LOG_ZERO = -1e4  # This stands in for -inf, which would give CTC NaN gradients.
NO_PATH = 1000.0  # This is the mismatch of a clip with more tokens than frames.


@dataclass(frozen=True)
class AlignerBatch:
    """Hold a padded batch of text tokens and mel spectrograms, which is the input of the text-to-audio aligner."""

    tokens: Tensor  # (clips, max tokens)
    mels: Tensor  # (clips, max frames, bands), padded with zeros
    sizes: Tensor  # (2, clips): each clip's number of tokens and of frames
    # These repeat `sizes` on the host, where CTC reads them.
    token_counts: tuple[int, ...]
    frame_counts: tuple[int, ...]

    @classmethod
    def pad(cls, tokens: list[Tensor], mels: list[Tensor]) -> "AlignerBatch":
        """Build a batch by padding each clip's tokens, of shape (tokens,), and its mel spectrogram, (frames, bands)."""
        counts = tuple(map(len, tokens)), tuple(map(len, mels))
        return cls(pad_sequence(tokens, True), pad_sequence(mels, True), torch.tensor(counts), *counts)

    def forward_sum_loss(self, scores: Tensor) -> Tensor:
        """Return the negative log-likelihood of all monotonic alignments under `scores`, summed over the clips."""
        return _monotonic_nll(_with_prior(scores, self), self)

    def soft_alignment(self, scores: Tensor) -> Tensor:
        """Return the posterior probability that each frame belongs to each token, over all monotonic alignments.

        `scores` are the aligner's. The result has their shape, (clips, frames, tokens), and is zero in the padding.
        """
        # CTC's gradient equals the attention minus these posteriors. So one kernel finds them, whereas the Viterbi
        # algorithm would launch several kernels for each frame.
        with torch.enable_grad():
            attention = _with_prior(scores.detach(), self).requires_grad_()
            (gradient,) = torch.autograd.grad(_monotonic_nll(attention, self), attention)
        return (attention.detach().softmax(-1) - gradient).clamp(min=0) * _length_mask(self.mels, self.sizes[1])[
            ..., None
        ]


class Aligner(nn.Module):
    """Learn which text token each mel frame belongs to, with attention from the frames to the tokens' embeddings."""

    def __init__(self, vocabulary: int, bands: int, width: int) -> None:
        super().__init__()
        # A token's key ignores its neighbours, or the whole alignment could slip by a token at no cost.
        self.embedding = nn.Embedding(vocabulary, width)
        # Linear layers take the place of a convolution, whose GPU kernel would be selected again for every new length.
        self.queries = nn.Sequential(nn.Linear(3 * bands, width), nn.ReLU(), nn.Linear(width, width))

    def forward(self, batch: AlignerBatch) -> Tensor:
        """Return a score for how well each mel frame fits each text token, of shape (clips, frames, tokens)."""
        mels = F.pad(_standardised(batch), (0, 0, 1, 1))  # Padding is zero too, so it has no effect.
        with partly_padding(useful=sum(batch.frame_counts) / batch.mels.shape[:2].numel()):
            queries = self.queries(torch.cat([mels[:, :-2], mels[:, 1:-1], mels[:, 2:]], dim=2))
            fit = (queries @ self.embedding(batch.tokens).mT).float() / queries.shape[2] ** 0.5
        # Every token gets the same total over the clip. Otherwise a few tokens learn to take nearly all frames.
        return fit.masked_fill(~_length_mask(batch.mels, batch.sizes[1])[..., None], _LOG_ZERO).log_softmax(dim=1)

    @torch.no_grad()
    def align(self, tokens: Tensor, mel: Tensor) -> Alignment:
        """Align one clip's tokens to its mel spectrogram, (frames, bands), and measure how badly the two match."""
        batch = AlignerBatch.pad([tokens], [mel])
        scores = self(batch)
        attention = scores[0].softmax(-1)
        if len(tokens) > len(mel):
            return Alignment(attention, NO_PATH)
        # The training loss only asks which of the tokens fits best, and one always does, even in a wrong text.
        fit = _with_prior(scores + math.log(len(mel)), batch)
        log_likelihood = fit.logsumexp(-1).sum() - _monotonic_nll(fit, batch)
        by_chance = -batch.forward_sum_loss(torch.zeros_like(scores))
        return Alignment(attention, min(NO_PATH, ((by_chance - log_likelihood) / len(mel)).exp().item()))


def _standardised(batch: AlignerBatch) -> Tensor:
    """Normalise each clip's mel spectrogram to zero mean and unit variance.

    On raw mels, some seeds converge to an alignment that ignores the words.
    """
    mask = _length_mask(batch.mels, batch.sizes[1])[..., None]
    frames = batch.sizes.select(0, 1).view(-1, 1, 1)
    centred = (batch.mels - batch.mels.sum(1, keepdim=True) / frames) * mask
    return centred * (centred.square().mean(2, keepdim=True).sum(1, keepdim=True) / frames + 1e-5).rsqrt()


def _with_prior(scores: Tensor, batch: AlignerBatch) -> Tensor:
    return (scores + _diagonal_prior(batch)).masked_fill(
        ~_length_mask(batch.tokens, batch.sizes[0])[:, None], _LOG_ZERO
    )


def _monotonic_nll(attention: Tensor, batch: AlignerBatch) -> Tensor:
    # CTC sums over the paths. Its blank is ruled out, or it would absorb nearly every frame.
    with_blank = F.pad(attention, (1, 0), value=_LOG_ZERO).log_softmax(-1)
    in_order = torch.arange(1, attention.shape[2] + 1, device=attention.device).expand(len(attention), -1)
    frames, tokens = torch.tensor([batch.frame_counts, batch.token_counts])
    return F.ctc_loss(with_blank.transpose(0, 1), in_order, frames, tokens, reduction="sum", zero_infinity=True)


def _length_mask(padded: Tensor, lengths: Tensor) -> Tensor:
    """Return a boolean mask of shape (clips, time) that is False in the padding."""
    return torch.arange(padded.shape[1], device=padded.device) < lengths[:, None]


def _diagonal_prior(batch: AlignerBatch) -> Tensor:
    """Return the log of a beta-binomial alignment prior, whose peak moves from the first token to the last."""
    device = batch.tokens.device
    tokens, frames = batch.sizes.double()[..., None, None]
    last = tokens - 1
    token = torch.arange(batch.tokens.shape[1], device=device).minimum(last)
    before = torch.arange(1, batch.mels.shape[1] + 1, device=device)[:, None].minimum(frames)
    after = frames + 1 - before
    log_binomial = tokens.lgamma() - (token + 1).lgamma() - (last - token + 1).lgamma()
    norm = (frames + 1).lgamma() - (frames + tokens).lgamma() - before.lgamma() - after.lgamma()
    return (log_binomial + norm + (token + before).lgamma() + (last - token + after).lgamma()).float()
