"""Predicts each token's duration, and each frame's pitch and energy, from the text and the prosodic style."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from dstts.nn.dropout import NO_DROPOUT, Dropout
from dstts.nn.lengths import BiLstm, Lengths, run_both_ways
from dstts.nn.styletts.adain import AdaptiveLayerNorm, FrameBlock
from dstts.nn.styletts.settings import NetworkSettings


class Durations(NamedTuple):
    logits: Tensor  # (clips, tokens, longest_duration): their sigmoids add up to a token's duration
    encoded: Tensor  # (clips, width + style_width, tokens), zero in the padding


class Contours(NamedTuple):
    pitch: Tensor  # (clips, 2n), in Hz
    energy: Tensor  # (clips, 2n)


def _lstm(settings: NetworkSettings) -> nn.LSTM:
    return BiLstm(settings.width + settings.style_width, settings.width)


def _contour_blocks(settings: NetworkSettings) -> nn.ModuleList:
    full = settings.width
    half = settings.width // 2
    shapes = ((full, full, False), (full, half, True), (half, half, False))
    return nn.ModuleList(FrameBlock(a, b, settings.style_width, doubles, settings.dropout) for a, b, doubles in shapes)


class _StyledText(nn.Module):
    """(clips, tokens, width) to (clips, tokens, width + style_width). Every layer reads the style beside the text."""

    def __init__(self, settings: NetworkSettings) -> None:
        super().__init__()
        self.lstms = nn.ModuleList()
        for _ in range(settings.layers):
            self.lstms.extend([_lstm(settings), AdaptiveLayerNorm(settings.width, settings.style_width)])
        self.dropout = settings.dropout

    def forward(self, text: Tensor, style: Tensor, lengths: Lengths, dropout: Dropout) -> Tensor:
        beside = style[:, None].expand(-1, text.shape[1], -1)
        for index, layer in enumerate(self.lstms):
            if isinstance(layer, nn.LSTM):
                text = dropout[index](run_both_ways(layer, torch.cat([text, beside], dim=2), lengths), self.dropout)
            else:
                text = layer(text, style)
        return torch.cat([text, beside], dim=2) * lengths.real[..., None]


class ProsodyPredictor(nn.Module):
    def __init__(self, settings: NetworkSettings) -> None:
        super().__init__()
        self.text_encoder = _StyledText(settings)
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
        """The trainer calls only this, so it leads to both `durations` and `contours`."""
        dropout = dropout.if_training(self)
        if text is not None and lengths is not None and frames is None:
            return self.durations(style, text, lengths, dropout["durations"])
        if frames is not None and text is None:
            return self.contours(style, frames, lengths, dropout["contours"])
        raise TypeError("the predictor takes either `text` with `lengths`, or `frames`")

    def durations(self, style: Tensor, text: Tensor, lengths: Lengths, dropout: Dropout = NO_DROPOUT) -> Durations:
        """`style` is (clips, style_width), and `text` is (clips, tokens, width)."""
        encoded = self.text_encoder(text, style, lengths, dropout)
        logits = self.duration_proj["linear_layer"](dropout(run_both_ways(self.lstm, encoded, lengths), self.dropout))
        return Durations(logits, encoded.mT)

    def contours(
        self, style: Tensor, frames: Tensor, lengths: Lengths | None = None, dropout: Dropout = NO_DROPOUT
    ) -> Contours:
        """`frames` is `Durations.encoded` spread over time: (clips, width + style_width, n). `lengths` if padded."""
        shared = run_both_ways(self.shared, frames.mT, lengths) if lengths else self.shared(frames.mT)[0]
        pitch = energy = shared.mT.contiguous()
        real = lengths.real if lengths else None
        for index, (pitch_block, energy_block) in enumerate(zip(self.F0, self.N, strict=True)):
            pitch = pitch_block(pitch, style, real, dropout[f"pitch {index}"])
            energy = energy_block(energy, style, real, dropout[f"energy {index}"])
            if real is not None and pitch_block.doubles:
                real = real.repeat_interleave(2, dim=1)
        return Contours(self.F0_proj(pitch)[:, 0], self.N_proj(energy)[:, 0])
