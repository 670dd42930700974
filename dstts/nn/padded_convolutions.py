"""Run a convolutional encoder on a padded batch, so that each clip gets the output that it would get alone."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

import torch
from torch import Tensor, nn


@contextmanager
def masking_padding(
    batch: Tensor, lengths: Sequence[int], zero_padded: Iterable[nn.Module], edge_padded: Iterable[nn.Module] = ()
) -> Iterator[None]:
    """Replace the batch's padding in the input of each given layer with what that layer would pad a lone clip with.

    `batch` is the encoder's input, (rows, ..., time), and its length must be a multiple of the encoder's total stride.
    `lengths` are those of its first rows. The `zero_padded` layers get zeros after the end of a clip, and the
    `edge_padded` layers get copies of its last frame.
    """
    ends = torch.tensor([*lengths, *[1] * (len(batch) - len(lengths))]).to(batch.device, non_blocking=True)

    def last_frames(x: Tensor) -> Tensor:
        return (ends[:, None, None] - 1) // (batch.shape[-1] // x.shape[2])

    def with_zeros(layer: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        x = inputs[0]
        return x * (torch.arange(x.shape[2], device=x.device) <= last_frames(x)), *inputs[1:]

    def with_edges(layer: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        x = inputs[0]
        return x.take_along_dim(torch.arange(x.shape[2], device=x.device).minimum(last_frames(x)), dim=2), *inputs[1:]

    with ExitStack() as hooks:
        for layer in zero_padded:
            hooks.enter_context(layer.register_forward_pre_hook(with_zeros))
        for layer in edge_padded:
            hooks.enter_context(layer.register_forward_pre_hook(with_edges))
        yield


def wide_convolutions(network: nn.Module) -> list[nn.Module]:
    """Return a network's 1D convolutions that read more than one frame, and can therefore reach into the padding."""
    return [layer for layer in network.modules() if isinstance(layer, nn.Conv1d) and layer.kernel_size[0] > 1]
