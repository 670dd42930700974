"""Define the layers that are conditioned on a style vector through adaptive normalisation (AdaIN)."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.parametrizations import weight_norm

from dstts.nn.convolution import Conv1d, has_fast_path
from dstts.nn.dropout import NO_DROPOUT, Dropout

# The backward pass of `group_norm` lays the groups along a CUDA grid's second axis, which has this limit.
_MAX_GROUPS = 65_535
_CHUNK_STEPS = 1024


class Moments(NamedTuple):
    """Hold each channel's mean and standard deviation over time, both with shape (clips, channels, 1)."""

    mean: Tensor
    std: Tensor


MomentsHook = Callable[["AdaptiveInstanceNorm", Moments], Moments]
_MOMENTS_HOOK = ContextVar[MomentsHook | None]("moments hook", default=None)


@contextmanager
def adjusting_moments(hook: MomentsHook) -> Iterator[None]:
    """Let a function see and replace the moments by which each AdaIN normalises an unpadded input, in this thread."""
    token = _MOMENTS_HOOK.set(hook)
    try:
        yield
    finally:
        _MOMENTS_HOOK.reset(token)


def normed_conv(inputs: int, outputs: int, kernel: int, dilation: int = 1, bias: bool = True) -> nn.Module:
    """Return a weight-normalised 1D convolution that is padded to keep the sequence length."""
    return weight_norm(Conv1d(inputs, outputs, kernel, padding=dilation * (kernel // 2), dilation=dilation, bias=bias))


class AdaptiveInstanceNorm(nn.Module):
    """Normalise each channel of (clips, width, time) over time, and apply a gain and shift predicted from a style."""

    eps = 1e-5  # This is torch's default.

    def __init__(self, width: int, style_width: int) -> None:
        super().__init__()
        self.fc = nn.Linear(style_width, 2 * width)

    def forward(self, x: Tensor, style: Tensor, mask: Tensor | None = None) -> Tensor:
        """Apply AdaIN. Frames where the (clips, time) `mask` is False are padding: they are ignored and set to zero."""
        if mask is None and (has_fast_path(x) or _MOMENTS_HOOK.get()):
            scale, offset = self.affine(x, style)
            return torch.addcmul(offset, x, scale)
        gain, shift = self.fc(style).to(x.dtype).chunk(2, dim=1)
        if mask is not None:
            return (_masked_standardise(x, mask) * (1 + gain[..., None]) + shift[..., None]) * mask[:, None]
        if torch.onnx.is_in_onnx_export():  # ONNX's instance norm must know the width, which tracing loses.
            centred = x - x.mean(2, keepdim=True)
            scale = (1 + gain[..., None]) * (centred.square().mean(2, keepdim=True) + AdaptiveInstanceNorm.eps).rsqrt()
            return centred * scale + shift[..., None]
        # With the clips concatenated as channels, one fused kernel does all the work and saves only its input.
        channels = x.reshape(1, -1, x.shape[2])
        if gain.numel() <= _MAX_GROUPS:
            return _instance_norm(channels, gain.flatten(), shift.flatten()).view_as(x)
        gains = gain.flatten().split(_MAX_GROUPS)
        pieces = map(_instance_norm, channels.split(_MAX_GROUPS, dim=1), gains, shift.flatten().split(_MAX_GROUPS))
        return torch.cat(list(pieces), dim=1).view_as(x)

    def affine(self, x: Tensor, style: Tensor) -> tuple[Tensor, Tensor]:
        """Return the scale and offset, both (clips, width, 1), that apply AdaIN to `x`, which may be channels-last."""
        mean, variance = _MeanVariance.apply(x) if x.is_cpu else torch.var_mean(x, 2, correction=0, keepdim=True)[::-1]
        moments = Moments(mean, (variance + self.eps).sqrt())
        if hook := _MOMENTS_HOOK.get():
            moments = hook(self, moments)
        gain, shift = self.fc(style)[..., None].chunk(2, dim=1)
        scale = (1 + gain) / moments.std
        return scale, shift - moments.mean * scale


class _MeanVariance(torch.autograd.Function):
    """Compute the mean and variance over time. On a CPU, `torch.var_mean` takes more than ten times as long."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> tuple[Tensor, Tensor]:
        mean, variance = (torch.stack(each)[..., None] for each in zip(*map(_mean_variance, x.mT), strict=True))
        ctx.save_for_backward(x, mean)
        return mean, variance

    @staticmethod
    def backward(ctx: Any, grad_mean: Tensor, grad_variance: Tensor) -> Tensor:
        x, mean = ctx.saved_tensors
        slope = grad_variance * (2 / x.shape[2])
        return torch.addcmul(grad_mean / x.shape[2] - mean * slope, x, slope)


def _mean_variance(clip: Tensor) -> tuple[Tensor, Tensor]:
    """Reduce (time, width) in chunks, which stay in the cache for both passes and keep the fp32 sums short."""
    chunks = clip.contiguous().split(_CHUNK_STEPS)
    moments = (torch.batch_norm_update_stats(chunk, None, None, 0) for chunk in chunks)
    means, variances = map(torch.stack, zip(*moments, strict=True))
    weights = clip.new_tensor([len(chunk) / len(clip) for chunk in chunks])[:, None]
    mean = (weights * means).sum(0)
    return mean, (weights * (variances + (means - mean).square())).sum(0)


def _instance_norm(channels: Tensor, gain: Tensor, shift: Tensor) -> Tensor:
    return torch.group_norm(channels, channels.shape[1], 1 + gain, shift)


def _masked_standardise(x: Tensor, mask: Tensor) -> Tensor:
    weights = (mask / mask.sum(1, keepdim=True))[:, None]  # These are fp32, which promotes the statistics to fp32 too.
    centred = x - (x * weights).sum(2, keepdim=True)
    return (centred * ((centred.square() * weights).sum(2, keepdim=True) + AdaptiveInstanceNorm.eps).rsqrt()).to(
        x.dtype
    )


class AdaptiveLayerNorm(nn.Module):
    """Apply layer norm to (clips, tokens, width), with a gain and shift that are predicted from a style vector."""

    def __init__(self, width: int, style_width: int) -> None:
        super().__init__()
        self.width = width
        self.fc = nn.Linear(style_width, 2 * width)

    def forward(self, x: Tensor, style: Tensor) -> Tensor:
        gain, shift = self.fc(style)[:, None].chunk(2, dim=2)
        return F.layer_norm(x, (self.width,)) * (1 + gain) + shift


class _Snake(torch.autograd.Function):
    """Compute the snake activation y = x + sin(ax)² / a, with a backward pass that needs little memory.

    Only x and y are saved for the backward pass, and the next convolution saves y anyway.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, alpha: Tensor) -> Tensor:
        y = (x * alpha).sin_().square_()
        torch.addcdiv(x, y, alpha, out=y)
        ctx.save_for_backward(x, alpha, y)
        return y

    @staticmethod
    def backward(ctx: Any, grad_y: Tensor) -> tuple[Tensor, Tensor | None]:
        x, alpha, y = ctx.saved_tensors
        grad_x = (x * (2 * alpha)).sin_()
        torch.addcmul(grad_y, grad_y, grad_x, out=grad_x)
        if not ctx.needs_input_grad[1]:
            return grad_x, None
        # dy/da = (x dy/dx - y) / a
        return grad_x, (grad_x * x).addcmul_(grad_y, y, value=-1).sum((0, 2), keepdim=True) / alpha


def snake(x: Tensor, alpha: Tensor) -> Tensor:
    if torch.onnx.is_in_onnx_export():
        return x + (x * alpha).sin().square() / alpha
    return _Snake.apply(x, alpha)


class Snakes(nn.Module):
    """Hold the frequencies of several snake activations, and return a copy of one when called with its index.

    This is a module rather than a ParameterList because ZeRO-3 gathers only the parameters of modules that are called.
    """

    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        for index, width in enumerate(widths):
            self.register_parameter(str(index), nn.Parameter(torch.ones(1, width, 1)))

    def forward(self, index: int) -> Tensor:
        return getattr(self, str(index)).clone()


class FrameBlock(nn.Module):
    """Apply a residual AdaIN block at the frame rate, from (clips, inputs, n) to (clips, outputs, n).

    A block that `upsamples` returns 2n frames.
    """

    def __init__(
        self, inputs: int, outputs: int, style_width: int, upsamples: bool = False, dropout: float = 0
    ) -> None:
        super().__init__()
        self.upsamples = upsamples
        self.norm1 = AdaptiveInstanceNorm(inputs, style_width)
        self.conv1 = normed_conv(inputs, outputs, 3)
        self.norm2 = AdaptiveInstanceNorm(outputs, style_width)
        self.conv2 = normed_conv(outputs, outputs, 3)
        self.conv1x1 = nn.Identity() if inputs == outputs else normed_conv(inputs, outputs, 1, bias=False)
        if upsamples:
            self.pool = weight_norm(nn.ConvTranspose1d(inputs, inputs, 3, 2, 1, output_padding=1, groups=inputs))
        self.dropout = dropout

    def forward(self, x: Tensor, style: Tensor, mask: Tensor | None = None, dropout: Dropout = NO_DROPOUT) -> Tensor:
        """Apply a style-conditioned residual block of two convolutions, each after AdaIN and a leaky ReLU.

        With a (clips, n) `mask`, padding affects no real frame, and the outputs in the padding are undefined.
        """
        skip = self.conv1x1(x)
        x = F.leaky_relu(self.norm1(x, style, mask), 0.2)
        if self.upsamples:
            skip = skip.repeat_interleave(2, dim=2)
            x = self.pool(x)
            if mask is not None:
                mask = mask.repeat_interleave(2, dim=1)
                x = x * mask[:, None]
        x = self.conv1(dropout[1].channels_first(x, self.dropout))
        x = F.leaky_relu(self.norm2(x, style, mask), 0.2)
        return (skip + self.conv2(dropout[2].channels_first(x, self.dropout))) * 0.5**0.5


class SnakeBlock(nn.Module):
    """Apply the waveform generator's dilated residual convolutions, each preceded by AdaIN and a snake activation."""

    def __init__(self, width: int, kernel: int, dilations: Sequence[int], style_width: int) -> None:
        super().__init__()
        self.adain1 = nn.ModuleList(AdaptiveInstanceNorm(width, style_width) for _ in dilations)
        self.adain2 = nn.ModuleList(AdaptiveInstanceNorm(width, style_width) for _ in dilations)
        self.alpha1 = Snakes([width] * len(dilations))
        self.alpha2 = Snakes([width] * len(dilations))
        self.convs1 = nn.ModuleList(normed_conv(width, width, kernel, dilation) for dilation in dilations)
        self.convs2 = nn.ModuleList(normed_conv(width, width, kernel) for _ in dilations)

    def forward(self, x: Tensor, style: Tensor) -> Tensor:
        dilated = None
        for layer in range(len(self.convs1)):
            dilated = _apply_layer(self.adain1[layer], self.alpha1(layer), self.convs1[layer], x, style, spare=dilated)
            spare = x if layer else None  # The block's input belongs to the caller.
            norm = self.adain2[layer]
            x = _apply_layer(norm, self.alpha2(layer), self.convs2[layer], dilated, style, residual=x, spare=spare)
        return x


def _apply_layer(norm: Any, alpha: Tensor, conv: nn.Module, x: Tensor, style: Tensor, **options: Any) -> Tensor:
    """Apply AdaIN, a snake activation and a convolution, which gets the options."""
    if not has_fast_path(x):
        return conv(snake(norm(x, style), alpha), **options)
    scale, offset = norm.affine(x, style)
    return conv(x, lambda chunk: snake(torch.addcmul(offset, chunk, scale), alpha), **options)
