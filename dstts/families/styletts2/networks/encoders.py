"""Define the style encoder, which turns a mel spectrogram into a fixed-size style vector."""

import math
from collections.abc import Mapping
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from dstts.api import UserError
from dstts.families.styletts2.config import MIN_FRAMES, Settings

DOWNSAMPLINGS = 4
LAST_KERNEL = 5  # This covers all the mel bands that remain after the downsampling.
SLOPE = 0.2
INITIAL_POWER_ITERATIONS = 30

Kernels = Mapping[nn.Module, Tensor]  # This maps each convolution to its spectrally normalised weight.


class SpectralConv(nn.Module):
    """Apply a 2D convolution with spectral normalisation, whose power iteration is a separate method.

    Unlike in torch's spectral norm, a forward pass changes no state, so the number of micro-batches does not matter.
    """

    weight_u: Tensor
    weight_v: Tensor

    def __init__(
        self, inputs: int, outputs: int, size: int, padding: int = 0, downsamples: bool = False, bias: bool = True
    ) -> None:
        """Build the convolution. One that `downsamples` is depthwise and has a stride of 2."""
        super().__init__()
        self.padding = padding
        self.stride = 2 if downsamples else 1
        self.groups = inputs if downsamples else 1
        conv = nn.Conv2d(inputs, outputs, size, groups=self.groups, bias=bias)
        self.weight_orig = conv.weight
        self.bias = conv.bias
        self.register_buffer("weight_u", torch.randn(outputs))
        self.register_buffer("weight_v", torch.zeros(math.prod(conv.weight.shape[1:])))
        if not self.weight_orig.is_meta:
            for _ in range(INITIAL_POWER_ITERATIONS):
                self.advance()

    @torch.no_grad()
    def advance(self) -> None:
        """Run one power iteration, which refines the estimate of the weight's largest singular value."""
        matrix = self.weight_orig.flatten(1)
        with torch.autocast(matrix.device.type, enabled=False):
            self.weight_v.copy_(functional.normalize(self.weight_u @ matrix, dim=0))
            self.weight_u.copy_(functional.normalize(matrix @ self.weight_v, dim=0))

    def kernel(self) -> Tensor:
        """Return the convolution's weight, divided by its estimated largest singular value."""
        with torch.autocast(self.weight_orig.device.type, enabled=False):
            return self.weight_orig * (self.weight_u @ (self.weight_orig.flatten(1) @ self.weight_v)).reciprocal()

    def forward(self, x: Tensor, kernels: Kernels) -> Tensor:
        return functional.conv2d(x, kernels[self], self.bias, self.stride, self.padding, groups=self.groups)


class DownsamplingBlock(nn.Module):
    """Apply a residual block that halves the numbers of mel bands and frames, rounding up."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.conv1 = SpectralConv(inputs, inputs, 3, padding=1)
        self.downsample_res = nn.ModuleDict({"conv": SpectralConv(inputs, inputs, 3, padding=1, downsamples=True)})
        self.conv2 = SpectralConv(inputs, outputs, 3, padding=1)
        self.conv1x1 = SpectralConv(inputs, outputs, 1, bias=False) if inputs != outputs else None

    def forward(self, x: Tensor, kernels: Kernels) -> Tensor:
        skip = functional.avg_pool2d(x, 2, ceil_mode=True)
        if self.conv1x1 is not None:  # This commutes with the pooling, and costs a quarter as much after it.
            skip = self.conv1x1(skip, kernels)
        x = self.downsample_res["conv"](self.conv1(functional.leaky_relu(x, SLOPE), kernels), kernels)
        return (skip + self.conv2(functional.leaky_relu(x, SLOPE), kernels)) * math.sqrt(0.5)


class StyleEncoder(nn.Module):
    """Encode a mel spectrogram as a style vector. StyleTTS2 has one for the acoustic and one for the prosodic style."""

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        first = settings.style_channels
        widths = [first, *(min(first * 2**level, settings.width) for level in range(1, DOWNSAMPLINGS + 1))]
        self.shared = nn.ModuleDict(  # The keys match upstream's checkpoints.
            {
                "0": SpectralConv(1, first, 3, padding=1),
                **{str(level): DownsamplingBlock(*pair) for level, pair in enumerate(pairwise(widths), 1)},
                "6": SpectralConv(widths[-1], widths[-1], LAST_KERNEL),
            }
        )
        self.unshared = nn.Linear(widths[-1], settings.style_width)

    def advance(self) -> None:
        """Run one power iteration of every spectral norm. Call this once per step, after the backward passes."""
        for conv in self._convolutions():
            conv.advance()

    def forward(self, mels: Tensor, counts: tuple[int, ...] | None = None) -> Tensor:
        """Encode (clips, 80, frames) as (clips, style_width). `counts` gives each clip's unpadded number of frames."""
        counts = counts or (mels.shape[2],) * len(mels)
        if min(counts) < MIN_FRAMES:
            raise UserError(
                f"a clip has {min(counts)} mel frames, but a style needs at least {MIN_FRAMES}. Use a longer clip."
            )
        if len(set(counts)) == 1:
            groups = [mels[..., : counts[0]]]
        else:
            groups = [mel[None, :, :count] for mel, count in zip(mels, counts, strict=True)]
        kernels: Kernels = {conv: conv.kernel() for conv in self._convolutions()}
        patches = torch.cat([self._mean_patch(group, kernels) for group in groups])
        return self.unshared(functional.leaky_relu(self.shared["6"](patches, kernels).flatten(1), SLOPE))

    def _mean_patch(self, mels: Tensor, kernels: Kernels) -> Tensor:
        """Return the last convolution's input patches, averaged over time, as (clips, width, 5, 5).

        That convolution is linear, so its output on the mean patch equals the mean of its outputs over time.
        """
        x = mels[:, None]
        for level in range(DOWNSAMPLINGS + 1):
            x = self.shared[str(level)](x, kernels)
        return functional.leaky_relu(x, SLOPE).unfold(3, LAST_KERNEL, 1).mean(3)

    def _convolutions(self) -> list[SpectralConv]:
        return [module for module in self.modules() if isinstance(module, SpectralConv)]
