"""Layers that a style steers through adaptive instance normalisation (AdaIN)."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.parametrizations import weight_norm

from dstts.nn.dropout import NO_DROPOUT, Dropout

_MOST_GROUPS = 65_535  # A group norm's backward pass lays them along the second axis of a CUDA grid, which ends there.


def normed_conv(inputs: int, outputs: int, kernel: int, dilation: int = 1, bias: bool = True) -> nn.Module:
    """Keeps the length."""
    padding = dilation * (kernel // 2)
    return weight_norm(nn.Conv1d(inputs, outputs, kernel, padding=padding, dilation=dilation, bias=bias))


class AdaptiveInstanceNorm(nn.Module):
    """Normalises each channel of (clips, width, time) over time, to a gain and shift that the style chooses."""

    eps = 1e-5  # This is torch's default.

    def __init__(self, width: int, style_width: int) -> None:
        super().__init__()
        self.fc = nn.Linear(style_width, 2 * width)

    def forward(self, x: Tensor, style: Tensor, mask: Tensor | None = None) -> Tensor:
        """`real`, (clips, time), is False in the padding, which then counts for nothing and comes out as zeros."""
        gain, shift = self.fc(style).to(x.dtype).chunk(2, dim=1)
        if mask is not None:
            return (_standardised(x, mask) * (1 + gain[..., None]) + shift[..., None]) * mask[:, None]
        if torch.onnx.is_in_onnx_export():  # ONNX's own norm must know the width, which a trace loses.
            centred = x - x.mean(2, keepdim=True)
            scale = (1 + gain[..., None]) * (centred.square().mean(2, keepdim=True) + AdaptiveInstanceNorm.eps).rsqrt()
            return centred * scale + shift[..., None]
        # With the clips side by side as channels, one kernel does it all and keeps only its input.
        rows = x.reshape(1, -1, x.shape[2])
        gain = (1 + gain).flatten()
        shift = shift.flatten()
        if len(gain) <= _MOST_GROUPS:
            return _norm_rows(rows, gain, shift).view_as(x)
        pieces = map(_norm_rows, rows.split(_MOST_GROUPS, dim=1), gain.split(_MOST_GROUPS), shift.split(_MOST_GROUPS))
        return torch.cat(list(pieces), dim=1).view_as(x)


def _norm_rows(rows: Tensor, gain: Tensor, shift: Tensor) -> Tensor:
    return torch.group_norm(rows, rows.shape[1], gain, shift)


def _standardised(x: Tensor, mask: Tensor) -> Tensor:
    shares = (mask / mask.sum(1, keepdim=True))[:, None]  # in fp32, and so is all that follows
    centred = x - (x * shares).sum(2, keepdim=True)
    return (centred * ((centred.square() * shares).sum(2, keepdim=True) + AdaptiveInstanceNorm.eps).rsqrt()).to(x.dtype)


class AdaptiveLayerNorm(nn.Module):
    """Normalises each token of (clips, tokens, width), to a gain and shift that the style chooses."""

    def __init__(self, width: int, style_width: int) -> None:
        super().__init__()
        self.width = width
        self.fc = nn.Linear(style_width, 2 * width)

    def forward(self, x: Tensor, style: Tensor) -> Tensor:
        gain, shift = self.fc(style)[:, None].chunk(2, dim=2)
        return F.layer_norm(x, (self.width,)) * (1 + gain) + shift


class _Snake(torch.autograd.Function):
    """y = x + sin(ax)² / a. It keeps only x, and y, which the convolution after it keeps anyway."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, alpha: Tensor) -> Tensor:
        y = (x * alpha).sin_().square_()
        torch.addcdiv(x, y, alpha, out=y)
        ctx.save_for_backward(x, alpha, y)
        return y

    @staticmethod
    def backward(ctx: Any, by_y: Tensor) -> tuple[Tensor, Tensor | None]:
        x, alpha, y = ctx.saved_tensors
        by_x = (x * (2 * alpha)).sin_()
        torch.addcmul(by_y, by_y, by_x, out=by_x)
        if not ctx.needs_input_grad[1]:
            return by_x, None
        # dy/da = (x dy/dx - y) / a
        return by_x, (by_x * x).addcmul_(by_y, y, value=-1).sum((0, 2), keepdim=True) / alpha


class Snakes(nn.Module):
    """Numbered snake activations. Unlike a ParameterList it is called, so ZeRO-3 gathers its frequencies."""

    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        for index, width in enumerate(widths):
            self.register_parameter(str(index), nn.Parameter(torch.ones(1, width, 1)))

    def forward(self, x: Tensor, index: int) -> Tensor:
        alpha = getattr(self, str(index))
        if torch.onnx.is_in_onnx_export():
            return x + (x * alpha).sin().square() / alpha
        return _Snake.apply(x, alpha)


class FrameBlock(nn.Module):
    """A residual block at the rate of frames: (clips, inputs, n) to (clips, outputs, n), or to 2n if it `doubles`."""

    def __init__(self, inputs: int, outputs: int, style_width: int, doubles: bool = False, dropout: float = 0) -> None:
        super().__init__()
        self.doubles = doubles
        self.norm1 = AdaptiveInstanceNorm(inputs, style_width)
        self.conv1 = normed_conv(inputs, outputs, 3)
        self.norm2 = AdaptiveInstanceNorm(outputs, style_width)
        self.conv2 = normed_conv(outputs, outputs, 3)
        self.conv1x1 = nn.Identity() if inputs == outputs else normed_conv(inputs, outputs, 1, bias=False)
        if doubles:
            self.pool = weight_norm(nn.ConvTranspose1d(inputs, inputs, 3, 2, 1, output_padding=1, groups=inputs))
        self.dropout = dropout

    def forward(self, x: Tensor, style: Tensor, mask: Tensor | None = None, dropout: Dropout = NO_DROPOUT) -> Tensor:
        """With `real`, (clips, n), no clip depends on its padding. What comes out there means nothing."""
        skip = self.conv1x1(x)
        x = F.leaky_relu(self.norm1(x, style, mask), 0.2)
        if self.doubles:
            skip = skip.repeat_interleave(2, dim=2)
            x = self.pool(x)
            if mask is not None:
                mask = mask.repeat_interleave(2, dim=1)
                x = x * mask[:, None]
        x = self.conv1(dropout[1].channels_first(x, self.dropout))
        x = F.leaky_relu(self.norm2(x, style, mask), 0.2)
        return (skip + self.conv2(dropout[2].channels_first(x, self.dropout))) * 0.5**0.5


class SnakeBlock(nn.Module):
    """A generator's residual layers, one for each dilation. Keeps the shape (clips, width, time)."""

    def __init__(self, width: int, kernel: int, dilations: Sequence[int], style_width: int) -> None:
        super().__init__()
        self.adain1, self.adain2 = (
            nn.ModuleList(AdaptiveInstanceNorm(width, style_width) for _ in dilations) for _ in range(2)
        )
        self.alpha1, self.alpha2 = (Snakes([width] * len(dilations)) for _ in range(2))
        self.convs1 = nn.ModuleList(normed_conv(width, width, kernel, dilation) for dilation in dilations)
        self.convs2 = nn.ModuleList(normed_conv(width, width, kernel) for _ in dilations)

    def forward(self, x: Tensor, style: Tensor) -> Tensor:
        for layer in range(len(self.convs1)):
            wide = self.convs1[layer](self.alpha1(self.adain1[layer](x, style), layer))
            x = x + self.convs2[layer](self.alpha2(self.adain2[layer](wide, style), layer))
        return x
