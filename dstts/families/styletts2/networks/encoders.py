"""Define the style encoder, which turns a mel spectrogram into a fixed-size style vector."""

import math
from collections.abc import Mapping
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from dstts.api import UserError
from dstts.families.styletts2.config import MIN_FRAMES, Settings
from dstts.families.styletts2.networks.timeline import Timeline

DOWNSAMPLINGS = 4
STRIDE = 2**DOWNSAMPLINGS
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

    def forward(self, x: Tensor, real: Tensor, kernels: Kernels) -> Tensor:
        """Downsample the clips of a timeline. `real` is 1 at their frames, and 0 in the gaps, where `x` is zero too."""
        halved = real[::2]
        # The last frame of an odd number is not averaged with the gap.
        filled = functional.avg_pool1d(real[None], 2, ceil_mode=True).clamp(min=0.5)
        skip = functional.avg_pool2d(x, 2, ceil_mode=True).div_(filled)
        if self.conv1x1 is not None:  # This commutes with the pooling, and costs a quarter as much after it.
            skip = self.conv1x1(skip, kernels)
        x = self.conv1(functional.leaky_relu(x, SLOPE), kernels).mul_(real)
        x = self.downsample_res["conv"](x, kernels).mul_(halved)
        return (skip + self.conv2(functional.leaky_relu(x, SLOPE), kernels)).mul_(halved * math.sqrt(0.5))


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
        if len(set(counts)) == 1:  # Crops of equal length need no gaps.
            x = mels[..., : counts[0]]
            membership = torch.ones(1, counts[0], dtype=torch.bool, device=mels.device)
        else:
            # Each clip starts at a multiple of the stride, and one frame of its gap remains after the downsampling.
            timeline = Timeline.of(counts, [STRIDE * (math.ceil(count / STRIDE) + 1) for count in counts], mels.device)
            x = timeline.pack(mels)
            membership = timeline.membership()
        real = membership.any(0).to(mels.dtype)
        kernels: Kernels = {conv: conv.kernel() for conv in self._convolutions()}
        x = self.shared["0"](x[:, None], kernels).mul_(real)
        for level in range(DOWNSAMPLINGS):
            x = self.shared[str(level + 1)](x, real[:: 2**level], kernels)
        patches = _mean_patches(functional.leaky_relu(x, SLOPE), membership[:, ::STRIDE])
        return self.unshared(functional.leaky_relu(self.shared["6"](patches, kernels).flatten(1), SLOPE))

    def _convolutions(self) -> list[SpectralConv]:
        return [module for module in self.modules() if isinstance(module, SpectralConv)]


def _mean_patches(x: Tensor, membership: Tensor) -> Tensor:
    """Average the last convolution's input patches over each clip, as (clips, width, 5, 5).

    That convolution is linear, so its output on the mean patch equals the mean of its outputs over time. `x` is
    (timelines, width, 5, time), and `membership` is (clips on each timeline, time).
    """
    inside = membership.unfold(1, LAST_KERNEL, 1).all(2).to(x.dtype)
    sums = torch.einsum("ct,nwbtk->ncwbk", inside, x.unfold(3, LAST_KERNEL, 1))
    return (sums / inside.sum(1)[:, None, None, None]).flatten(0, 1)
