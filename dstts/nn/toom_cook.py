"""Compute 1D convolutions with the Toom-Cook (Winograd) algorithm, as three batched matrix products.

The signal is cut into overlapping tiles. Tiles and kernels are evaluated as polynomials at a few points, the channels
are mixed once per point, and the results are interpolated. That takes about 2 multiplications per output and pair of
channels, where a direct convolution takes one for each tap of its kernel. Only eight points are real. The others lie on
the unit circle, as in an FFT, which keeps the rounding error of a long tile below that of a direct convolution.

Signals are channels-last here, (clips, time, channels), and are zero-padded to keep their length.
"""

import cmath
import math
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

Pointwise = Callable[[Tensor], Tensor]

_TILE_LENGTHS = (8, 12, 16, 20, 24, 32)
_REAL_POINTS = ((0, 1), (1, 0), (1, 1), (-1, 1), (0.5, 1), (-0.5, 1), (1, 0.5), (1, -0.5))  # numerator, denominator
# A chunk has enough tiles for an efficient matrix product, and few enough to stay in the CPU's cache.
_CHUNK_TILES = 112
_CHUNK_COLUMNS = 12_000  # A chunk of a narrow signal has more tiles: this many, divided by its channels.
# Transforming the weights takes as long as multiplying them with this many tiles.
_WEIGHT_COST = 40
# A small matrix is applied as slowly as if it had this many more columns.
_TRANSFORM_COST = 24
# Copying into and out of the tiles takes as long as this many multiplications for each output.
_COPY_COST = 50


class Tiling(NamedTuple):
    """Hold the matrices that compute a tile's outputs as `outputs @ ((kernel @ taps) * (inputs @ tile))`."""

    inputs: Tensor  # (products, tile length)
    kernel: Tensor  # (products, taps)
    outputs: Tensor  # (tile length - taps + 1, products)


def cheapest_tiling(signal: Tensor, weight: Tensor, dilation: int) -> Tiling | None:
    """Return the tiling that is estimated to be fastest, or None if a direct convolution is."""
    clips, steps, _ = signal.shape
    outputs, inputs, taps = weight.shape
    costs = {0: clips * steps * weight.numel()}
    for length in _TILE_LENGTHS:
        if 1 < taps < length:
            tiles = clips * dilation * math.ceil(steps / (dilation * (length - taps + 1)))
            mixing = (tiles + _WEIGHT_COST) * inputs * outputs
            transforms = tiles * (length + _TRANSFORM_COST) * (inputs + outputs)
            costs[length] = len(_points(length)) * (mixing + transforms) + _COPY_COST * clips * steps * outputs
    length = min(costs, key=costs.__getitem__)
    return tiling(taps, length) if length else None


@cache
def _points(length: int) -> list[tuple[complex, float, complex]]:
    """List the numerator, denominator and rotation of the point at which each real product is evaluated.

    A pair of conjugate points needs one complex product, which three real projections determine.
    """
    order = length - len(_REAL_POINTS) + 2  # The roots 1 and -1 are among the real points.
    roots = [cmath.rect(1, math.tau * index / order) for index in range(1, order // 2)]
    rotations = [cmath.rect(1, math.pi * third / 3) for third in range(3)]
    real = [(complex(top), float(bottom), complex(1)) for top, bottom in _REAL_POINTS]
    return real + [(root, 1, rotation) for root in roots for rotation in rotations]


@cache
@torch.inference_mode(False)  # The cached tensors are also used in training.
def tiling(taps: int, length: int) -> Tiling:
    """Derive the matrices for a kernel of `taps` and tiles of an even `length`, in double precision."""

    def evaluation(size: int) -> np.ndarray:
        powers = np.arange(size)
        return np.array([turn * top**powers * bottom ** powers[::-1] for top, bottom, turn in _points(length)]).real

    hop = length - taps + 1
    outputs = evaluation(hop).T
    kernel = evaluation(taps)
    # Output i must multiply tap j with input i + j, and with no other.
    wanted = np.eye(length)[np.add.outer(np.arange(hop), np.arange(taps)).ravel()]
    inputs = np.linalg.lstsq((outputs[:, None] * kernel.T).reshape(hop * taps, -1), wanted, rcond=None)[0]
    return Tiling(*(torch.from_numpy(np.ascontiguousarray(each, np.float32)) for each in (inputs, kernel, outputs)))


def convolve(
    signal: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    dilation: int,
    tiling: Tiling,
    activation: Pointwise | None = None,
    residual: Tensor | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """Return `residual + conv(activation(signal))` without autograd, working on one cache-sized chunk at a time."""
    return _convolve(signal, _kernels(weight, tiling.kernel).mT, dilation, tiling, bias, activation, residual, out)


def _kernels(weight: Tensor, matrix: Tensor) -> Tensor:
    """Transform a weight to (products, outputs, inputs). That is no slower than reading a stored copy from memory."""
    kernels = _empty(len(matrix), *weight.shape[:2])
    torch.mm(matrix, weight.flatten(0, 1).T, out=kernels.flatten(1))
    return kernels


def _convolve(
    signal: Tensor,
    kernels: Tensor,
    dilation: int,
    tiling: Tiling,
    bias: Tensor | None = None,
    activation: Pointwise | None = None,
    residual: Tensor | None = None,
    out: Tensor | None = None,
) -> Tensor:
    clips, steps, _ = signal.shape
    outputs = kernels.shape[2]
    result = _empty(clips, steps, outputs) if out is None else out
    hop = len(tiling.outputs)
    for start, stop in _chunks(signal, hop, dilation):
        mixed = torch.bmm(_transformed(signal, start, stop, tiling.inputs, hop, dilation, activation), kernels)
        tiles = torch.bmm(tiling.outputs.expand(mixed.shape[1], -1, -1), mixed.transpose(0, 1))
        chunk = tiles.view(clips, -1, dilation, hop, outputs).transpose(2, 3).reshape(clips, -1, outputs)
        target = result[:, start:stop]
        chunk = chunk[:, : target.shape[1]]
        if residual is not None:
            chunk += residual[:, start:stop]
        torch.add(chunk, 0 if bias is None else bias, out=target)
    return result


class Convolution(torch.autograd.Function):
    """Make `convolve` differentiable. Both gradients are Toom-Cook convolutions too, and only the inputs are saved."""

    @staticmethod
    def forward(ctx: Any, signal: Tensor, weight: Tensor, bias: Tensor | None, dilation: int, tiling: Tiling) -> Tensor:
        ctx.save_for_backward(signal if ctx.needs_input_grad[1] else None, weight)
        ctx.dilation = dilation
        ctx.tiling = tiling
        return convolve(signal, weight, bias, dilation, tiling)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        signal, weight = ctx.saved_tensors
        grad = grad.contiguous()
        grad_signal = grad_weight = grad_bias = None
        if ctx.needs_input_grad[0]:
            grad_signal = _convolve(grad, _kernels(weight, ctx.tiling.kernel.flip(1)), ctx.dilation, ctx.tiling)
        if ctx.needs_input_grad[1]:
            grad_weight = _weight_gradient(signal, grad, ctx.dilation, ctx.tiling)
        if ctx.needs_input_grad[2]:
            grad_bias = grad.sum((0, 1))
        return grad_signal, grad_weight, grad_bias, None, None


def _weight_gradient(signal: Tensor, grad: Tensor, dilation: int, tiling: Tiling) -> Tensor:
    hop = len(tiling.outputs)
    grad_kernels = _empty(len(tiling.kernel), grad.shape[2], signal.shape[2])
    for start, stop in _chunks(signal, hop, dilation):
        grad_mixed = _transformed(grad, start, stop, tiling.outputs.T, hop, dilation)
        inputs = _transformed(signal, start, stop, tiling.inputs, hop, dilation)
        grad_kernels.baddbmm_(grad_mixed.mT, inputs, beta=1 if start else 0)
    return torch.bmm(tiling.kernel.T.expand(grad.shape[2], -1, -1), grad_kernels.transpose(0, 1)).mT.contiguous()


def _chunks(signal: Tensor, hop: int, dilation: int) -> Iterator[tuple[int, int]]:
    """Split the time axis into about equal ranges of whole tiles. The last may reach beyond the signal's end."""
    clips, steps, channels = signal.shape
    span = hop * dilation
    spans = math.ceil(steps / span)
    count = math.ceil(spans * clips * dilation / max(_CHUNK_TILES, _CHUNK_COLUMNS // channels))
    size = math.ceil(spans / count)
    for first in range(0, spans, size):
        yield first * span, min(first + size, spans) * span


def _transformed(
    signal: Tensor, start: int, stop: int, matrix: Tensor, hop: int, dilation: int, activation: Pointwise | None = None
) -> Tensor:
    """Apply a matrix to each tile that is centred in a range of time, and return (products, tiles, channels).

    A dilated convolution is an ordinary one on each of `dilation` interleaved signals.
    """
    length = matrix.shape[1]
    reach = (length - hop) // 2 * dilation
    chunk = signal[:, max(0, start - reach) : stop + reach]
    if activation:
        chunk = activation(chunk)
    padding = max(0, reach - start), max(0, stop + reach - signal.shape[1])
    if any(padding):
        chunk = F.pad(chunk, (0, 0, *padding))
    tiles = chunk.unflatten(1, (-1, dilation)).unfold(1, length, hop).mT.flatten(0, 2)
    return torch.bmm(matrix.expand(len(tiles), -1, -1), tiles).transpose(0, 1)


def _empty(*shape: int) -> Tensor:
    """Allocate through NumPy, which asks Linux for huge pages, since faulting in small ones is slow."""
    return torch.from_numpy(np.empty(shape, np.float32))
