"""Predict durations, pitch and energy from the text and a style, and turn durations into losses and start times."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dstts.nn.dropout import NO_DROPOUT, Dropout
from dstts.nn.lengths import BiLstm, Lengths, run_bidirectional
from dstts.nn.styletts.adain import AdaptiveLayerNorm, FrameBlock
from dstts.nn.styletts.settings import NetworkSettings


class Durations(NamedTuple):
    logits: Tensor  # (clips, tokens, longest_duration). Their sigmoids add up to a token's duration.
    encoded: Tensor  # (clips, width + style_width, tokens), zero in the padding


class Contours(NamedTuple):
    pitch: Tensor  # (clips, 2n), in Hz
    energy: Tensor  # (clips, 2n)


def _lstm(settings: NetworkSettings) -> nn.LSTM:
    return BiLstm(settings.width + settings.style_width, settings.width)


def _contour_blocks(settings: NetworkSettings) -> nn.ModuleList:
    half = settings.width // 2
    shapes = ((settings.width, settings.width, False), (settings.width, half, True), (half, half, False))
    return nn.ModuleList(
        FrameBlock(inputs, outputs, settings.style_width, upsamples, settings.dropout)
        for inputs, outputs, upsamples in shapes
    )


class _DurationEncoder(nn.Module):
    """Encode text features for duration prediction, with bidirectional LSTMs that also read the style vector.

    The input is (clips, tokens, width), and the output is (clips, tokens, width + style_width).
    """

    def __init__(self, settings: NetworkSettings) -> None:
        super().__init__()
        self.lstms = nn.ModuleList()
        for _ in range(settings.layers):
            self.lstms.extend([_lstm(settings), AdaptiveLayerNorm(settings.width, settings.style_width)])
        self.dropout = settings.dropout

    def forward(self, text: Tensor, style: Tensor, lengths: Lengths, dropout: Dropout) -> Tensor:
        repeated_style = style[:, None].expand(-1, text.shape[1], -1)
        for index, layer in enumerate(self.lstms):
            if isinstance(layer, nn.LSTM):
                text = dropout[index](
                    run_bidirectional(layer, torch.cat([text, repeated_style], dim=2), lengths), self.dropout
                )
            else:
                text = layer(text, style)
        return torch.cat([text, repeated_style], dim=2) * lengths.real[..., None]


class ProsodyPredictor(nn.Module):
    """Predict phoneme durations and frame-level pitch and energy contours, conditioned on a prosodic style."""

    def __init__(self, settings: NetworkSettings) -> None:
        super().__init__()
        self.text_encoder = _DurationEncoder(settings)
        self.lstm = _lstm(settings)
        self.shared = _lstm(settings)
        self.dropout = settings.fixed_dropout(0.5)
        to_logits = nn.Linear(settings.width, settings.longest_duration)
        nn.init.xavier_uniform_(to_logits.weight)
        self.duration_proj = nn.ModuleDict({"linear_layer": to_logits})
        self.F0 = _contour_blocks(settings)
        self.F0_proj = nn.Conv1d(settings.width // 2, 1, 1)
        self.N = _contour_blocks(settings)
        self.N_proj = nn.Conv1d(settings.width // 2, 1, 1)

    def forward(
        self,
        style: Tensor,
        *,
        text: Tensor | None = None,
        lengths: Lengths | None = None,
        frames: Tensor | None = None,
        dropout: Dropout = NO_DROPOUT,
    ) -> Durations | Contours:
        """Predict phoneme durations from token features, or pitch and energy from frame-aligned features.

        Pass `text` for the former and `frames` for the latter. One method does both, since the trainer calls only
        `forward`.
        """
        dropout = dropout.if_training(self)
        if text is not None and lengths is not None and frames is None:
            return self.durations(style, text, lengths, dropout["durations"])
        if frames is not None and text is None:
            return self.contours(style, frames, lengths, dropout["contours"])
        raise TypeError("the predictor takes either `text` with `lengths`, or `frames`")

    def durations(self, style: Tensor, text: Tensor, lengths: Lengths, dropout: Dropout = NO_DROPOUT) -> Durations:
        """Predict each token's duration logits from a (clips, style_width) style and (clips, tokens, width) text."""
        encoded = self.text_encoder(text, style, lengths, dropout)
        logits = self.duration_proj["linear_layer"](
            dropout(run_bidirectional(self.lstm, encoded, lengths), self.dropout)
        )
        return Durations(logits, encoded.mT)

    def contours(
        self, style: Tensor, frames: Tensor, lengths: Lengths | None = None, dropout: Dropout = NO_DROPOUT
    ) -> Contours:
        """Predict the pitch and energy contours from text features that are aligned to the frames.

        `frames` is `Durations.encoded`, repeated by the durations to (clips, width + style_width, n). Pass `lengths` if
        it is padded.
        """
        shared = run_bidirectional(self.shared, frames.mT, lengths) if lengths else self.shared(frames.mT)[0]
        pitch = energy = shared.mT.contiguous()
        mask = lengths.real if lengths else None
        for index, (pitch_block, energy_block) in enumerate(zip(self.F0, self.N, strict=True)):
            pitch = pitch_block(pitch, style, mask, dropout[f"pitch {index}"])
            energy = energy_block(energy, style, mask, dropout[f"energy {index}"])
            if mask is not None and pitch_block.upsamples:
                mask = mask.repeat_interleave(2, dim=1)
        return Contours(self.F0_proj(pitch)[:, 0], self.N_proj(energy)[:, 0])


def duration_losses(logits: Tensor, durations: Tensor, lengths: Lengths) -> dict[str, Tensor]:
    """Return the L1 and binary cross-entropy losses of predicted durations, averaged per clip and summed over clips.

    Durations count pairs of mel frames. A token's logit k predicts whether the token lasts longer than k pairs.
    """
    longer = (durations[..., None] > torch.arange(logits.shape[2], device=logits.device)).float()
    entropy = F.binary_cross_entropy_with_logits(logits, longer, reduction="none").mean(2)
    error = (logits.sigmoid().sum(2) - durations).abs()
    # The pad tokens at both ends absorb the silence, whose length the text cannot predict.
    return {
        "duration": masked_means(error[:, 1:-1], lengths.real[:, 2:]),
        "duration_ce": masked_means(entropy, lengths.real),
    }


def masked_means(values: Tensor, mask: Tensor) -> Tensor:
    """Average (clips, length) values over each clip's unpadded positions, and sum these means over the clips."""
    return ((values * mask).sum(1) / mask.sum(1).clamp(min=1)).sum()


def phoneme_starts(symbols: Sequence[str], token_of_pair: Tensor, hop: int, early: int = 0) -> list[tuple[str, int]]:
    """Return each phoneme symbol with the audio sample at which it starts, shifted `early` samples earlier.

    `token_of_pair` gives the token index of each pair of mel frames. The tokens are the symbols with a pad token at
    each end. The last pad is returned as a space, which marks the end.
    """
    first_pairs = torch.searchsorted(token_of_pair.cpu(), torch.arange(1, len(symbols) + 2))
    starts = (2 * hop * first_pairs - early).clamp(min=0)
    return list(zip([*symbols, " "], starts.tolist(), strict=True))
