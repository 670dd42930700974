"""Provide 1D convolution layers that are several times as fast as torch's on a CPU in fp32, and the same elsewhere.

They take and return (clips, channels, time) as usual, but on a CPU the result may be channels-last in memory. Pointwise
operators keep that layout, so a chain of these layers never transposes its signal.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils import parametrize
from torch.overrides import wrap_torch_function

from dstts.nn import toom_cook
from dstts.nn.toom_cook import Pointwise
from dstts.storage.mapped import release_pages

Network = TypeVar("Network", bound=nn.Module)

_PLAIN = ContextVar("plain convolutions", default=False)


@contextmanager
def plain_convolutions() -> Iterator[None]:
    """Make the layers run torch's own convolutions on a CPU too, as they do on a GPU."""
    token = _PLAIN.set(True)
    try:
        yield
    finally:
        _PLAIN.reset(token)


def has_fast_path(x: Tensor) -> bool:
    """Return whether the layers use their own algorithms for an input. Its shape does not matter."""
    if not x.is_cpu or x.dtype != torch.float32 or torch.compiler.is_compiling() or torch.jit.is_tracing():
        return False
    return not torch.is_autocast_enabled("cpu") and not _PLAIN.get()


class Conv1d(nn.Conv1d):
    """Replace `nn.Conv1d`, with a cheaper algorithm for an odd kernel that is padded to keep the length."""

    def forward(
        self,
        x: Tensor,
        activation: Pointwise | None = None,
        residual: Tensor | None = None,
        spare: Tensor | None = None,
    ) -> Tensor:
        """Return `residual + conv(activation(x))`.

        Without autograd, the activation may be called on one stretch of time after another, while that is in the CPU's
        cache. So it must treat each time step alone, and must neither change its input nor call a module. The result
        may then also be written into `spare`, a tensor of its shape other than `x`, which saves faulting in new memory.
        """
        taps = self.kernel_size[0]
        keeps_length = self.stride == (1,) and taps % 2 and self.padding == (self.dilation[0] * (taps // 2),)
        if keeps_length and self.groups == 1 and self.padding_mode == "zeros" and has_fast_path(x):
            return _fast_conv1d(x, self.weight, self.bias, self.dilation[0], activation, residual, spare)
        return _added(super().forward(activation(x) if activation else x), residual)


@wrap_torch_function(lambda x, weight, *_: (x, weight))
def _fast_conv1d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    dilation: int,
    activation: Pointwise | None,
    residual: Tensor | None,
    spare: Tensor | None,
) -> Tensor:
    tiling = toom_cook.cheapest_tiling(x.mT, weight, dilation)
    if tiling and not torch.is_grad_enabled():
        chunkwise = (lambda chunk: activation(chunk.mT).mT) if activation else None
        skip, out = (None if each is None else each.mT for each in (residual, spare))
        return toom_cook.convolve(x.mT.contiguous(), weight, bias, dilation, tiling, chunkwise, skip, out).mT
    if activation:
        x = activation(x)
    if tiling:
        return _added(toom_cook.Convolution.apply(x.mT.contiguous(), weight, bias, dilation, tiling).mT, residual)
    return _added(_direct(x, weight, bias, dilation), residual)


# The trainer counts its FLOPs as those of a direct convolution.
_fast_conv1d.counts_as = F.conv1d  # type: ignore[attr-defined]


def _direct(x: Tensor, weight: Tensor, bias: Tensor | None, dilation: int) -> Tensor:
    reach = dilation * (weight.shape[2] // 2)
    if len(x) * x.shape[2] > len(weight):
        image = x.mT.contiguous()[:, None].permute(0, 3, 1, 2)  # Only the 2D convolution keeps channels last.
        return F.conv2d(image, weight[:, :, None], bias, padding=(0, reach), dilation=(1, dilation))[:, :, 0]
    # For a short signal, oneDNN would spend most of its time on reordering the weights.
    windows = F.pad(x, (reach, reach)).unfold(2, 2 * reach + 1, 1)[..., ::dilation]
    return F.linear(windows.transpose(1, 2).flatten(2), weight.flatten(1), bias).mT


class ConvTranspose1d(nn.ConvTranspose1d):
    """Replace `nn.ConvTranspose1d`, with one matrix product for a kernel that is twice as long as its stride."""

    def forward(self, x: Tensor) -> Tensor:  # type: ignore[override]
        (stride,) = self.stride
        start = int(self.padding[0])
        stop = (x.shape[2] + 1) * stride - start + self.output_padding[0]
        is_upsampling = self.kernel_size == (2 * stride,) and self.dilation == (1,) and self.output_padding[0] <= start
        if not (is_upsampling and self.groups == 1 and has_fast_path(x)):
            return super().forward(x)
        # Each run of `stride` outputs depends on one input through the kernel's first half, and on the one before it.
        padded = F.pad(x.mT, (0, 0, 1, 1))
        pairs = torch.cat([padded[:, 1:], padded[:, :-1]], dim=2)
        matrix = self.weight.unflatten(2, (2, stride)).permute(2, 0, 3, 1).reshape(2 * self.in_channels, -1)
        bias = None if self.bias is None else self.bias.repeat(stride)
        return F.linear(pairs, matrix.T, bias).view(len(x), -1, self.out_channels)[:, start:stop].mT


def _added(x: Tensor, residual: Tensor | None) -> Tensor:
    return x if residual is None else x + residual


@torch.no_grad()
def fold_weight_norm(network: Network) -> Network:
    """Replace each weight-normalised weight of a network by its value, so that inference does not recompute it."""
    for layer in list(network.modules()):
        if parametrize.is_parametrized(layer, "weight"):
            gain, direction = layer.get_submodule("parametrizations.weight").parameters()
            scale = gain / torch.norm_except_dim(direction)
            parametrize.remove_parametrizations(layer, "weight")
            if (scale == 1).all():  # Weights that were stored folded need no second copy.
                layer.weight = direction
            else:
                release_pages(direction)
    return network


def use_fast_convolutions(network: nn.Module) -> None:
    """Turn the 1D convolutions of another library's network into the layers of this module, for inference."""
    replacements: dict[type, type] = {nn.Conv1d: Conv1d, nn.ConvTranspose1d: ConvTranspose1d}
    for layer in fold_weight_norm(network).modules():
        if type(layer) in replacements:
            layer.__class__ = replacements[type(layer)]
