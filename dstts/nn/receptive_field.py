"""Measure how many input frames a convolutional decoder reads for a sample, so that it can decode in chunks."""

import math

from torch import nn


def receptive_field(*networks: nn.Module) -> float:
    """Return the width, in input frames, of the receptive field of all 1-D convolutions, applied in their order.

    A causal network reads that far back. One with centred padding reads half as far in each direction.
    """
    width = 0.0
    rate = 1  # positions per input frame
    for layer in (layer for network in networks for layer in network.modules()):
        if isinstance(layer, nn.ConvTranspose1d):
            width += math.ceil(layer.kernel_size[0] / layer.stride[0]) / rate
            rate *= layer.stride[0]
        elif isinstance(layer, nn.Conv1d):
            width += (layer.kernel_size[0] - 1) * layer.dilation[0] / rate
    return width
